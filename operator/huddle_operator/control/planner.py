"""The planning loop. It sleeps until something changes, or until a deadline that a pass has named.

A pass decides on a thread, and sees only a snapshot. It runs in slices, and each slice's decisions are checked
against the live ledger and carried out at once. Only this loop gives out room, and it charges each slice to
the ledger before it checks the next, so no room is promised twice.
"""

import asyncio
import logging
import math
import sys
from dataclasses import replace
from functools import partial

from huddle_operator import clock
from huddle_operator.cache.evictable import Evictable
from huddle_operator.cache.snapshot import gangs_to_plan, may_evict, may_move_running, snapshot_for
from huddle_operator.control import metrics
from huddle_operator.control.agenda import Agenda
from huddle_operator.control.autoscale.buyer import Buyer
from huddle_operator.control.autoscale.marks import Marks
from huddle_operator.control.autoscale.protection import Protection
from huddle_operator.control.commit import Commits
from huddle_operator.control.edge import Edge
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs.gang_objects import GangObjects
from huddle_operator.control.outputs.publisher import Publisher
from huddle_operator.control.outputs.reservations import Reservations
from huddle_operator.control.outputs.spares import record_spares
from huddle_operator.control.recording import Recorder
from huddle_operator.control.refresh import rebuild, refresh, sized
from huddle_operator.control.searches import SearchWorker
from huddle_operator.control.stopping.kueue_quota import QuotaReturns
from huddle_operator.gangs.state import GangState
from huddle_operator.kube.slices import sliced
from huddle_placement.admit import admit, state_of
from huddle_placement.cycle import Pass
from huddle_placement.decisions import Decisions
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Proposal, Waiting
from huddle_placement.model.snapshot import Booking, Snapshot
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache

log = logging.getLogger(__name__)

#: After a pass, changes wait this many times as long as it took, so that a busy cluster with a long queue
#: does not keep the planner running. A gang that becomes ready to place does not wait.
_REST_RATIO = 8
_LONGEST_REST = 1.0  # seconds
_SLICE = 0.1  # seconds; a pass can rearrange only the plans of one slice, so this is not shorter
_BACKLOG = 32  # a pass that has placed this many gangs is draining a backlog
_FIRST_TRY = 0.02  # seconds; a solve that needs longer goes on in the background
_PODS_A_PLAN = 10  # checking any plan costs about as much as checking this many more pods
#: The event loop waits this many seconds for the interpreter after each system call.
_SWITCH_INTERVAL = 0.0005
_RIGHT_OF_WAY = 0.05  # seconds for which background work stops, to let a new gang be placed and pinned
_BREATHER = 0.05  # seconds; the longest that the planner pauses only to let events in
#: Seconds to wait for pods that kopf has yet to send. Building their gang without them would only slow kopf down.
_KOPF_PATIENCE = 0.2


class Planner:
    def __init__(
        self, leader: Leader, objects: GangObjects, commits: Commits, marks: Marks, interval: float
    ) -> None:
        self._leader, self._cache, self._commits = leader, leader.cache, commits
        self._interval = interval
        self._memory = RefusalCache()
        self._agenda = Agenda(leader.cache, commits.busy)
        self._reservations, self._edge = Reservations(leader), Edge(leader.cache)
        self._publisher = Publisher(leader, objects)
        self._recorder = Recorder(leader, commits, self._publisher)
        self._quota_returns = QuotaReturns(leader, commits.stopper.resumer, self._publisher.decision)
        self._buyer, self._protection = Buyer(leader, objects), Protection(leader, marks)
        self._evictable: Evictable | None = None  # made when a pass first needs it
        self._outdated = False  # whether events have overtaken part of the last pass
        self._placed = 0  # gangs that the current pass has placed
        self._searches = SearchWorker(leader.background, self._search_ended)
        leader.cache.on_rebuilt = self._rebuilt

    async def run(self) -> None:
        watches = self._leader.watches
        sys.setswitchinterval(_SWITCH_INTERVAL)
        # A standby builds the gangs without their records. A status written from those would give up their room.
        await self._refresh()
        self._leader.spawn(self._publisher.run())
        if not self._cache.shadow:
            self._leader.spawn(self._commits.stopper.resumer.run())
            self._leader.spawn(self._quota_returns.run())
            self._leader.spawn(self._buyer.run())
            self._leader.spawn(self._protection.run())
        while True:
            await watches.until_current()
            watches.changed.clear()
            watches.urgent.clear()
            began = clock.elapsed()
            await self._refresh()
            self._outdated = False
            wake_at = await self._pass()
            took = clock.elapsed() - began
            metrics.PASS_SECONDS.observe(took)
            if self._outdated:
                await clock.sleep(min(took, _BREATHER))
            elif wake_at > -math.inf:  # otherwise the pass was cut short, and the next follows at once
                await self._rest(min(took * _REST_RATIO, _LONGEST_REST))
                wake_at = min(wake_at, self._cache.wake_at, self._edge.wake_at, self._agenda.full_at)
                await clock.wait(watches.changed, 0 if self._agenda.arrived else wake_at - clock.now())
            await clock.sleep(began + self._interval - clock.elapsed())

    async def _rest(self, seconds: float) -> None:
        """Keep the cache fresh for this long, or until a gang is ready to be placed."""
        watches, until = self._leader.watches, clock.elapsed() + seconds
        while not self._agenda.arrived and clock.elapsed() < until:
            if not (await clock.wait(watches.urgent, until - clock.elapsed()) and watches.current):
                return
            await clock.wait(watches.pods.caught_up, _KOPF_PATIENCE)
            watches.urgent.clear()
            began = clock.elapsed()
            await self._refresh()
            if not self._agenda.arrived:
                await clock.sleep(min(clock.elapsed() - began, _BREATHER))

    async def _refresh(self) -> None:
        """Refresh the cache, and ask for another pass if that changes something of which no event will tell."""
        cache, busy = self._cache, self._commits.busy
        due = cache.wake_at <= clock.now()
        await refresh(cache, busy)
        if due or any(key not in busy for key in cache.stale):
            self._leader.watches.changed.set()

    def _rebuilt(self, key: str) -> None:
        self._agenda.rebuilt(key)
        if key in self._agenda.arrived:
            self._leader.background.pause(_RIGHT_OF_WAY)
        self._publisher.changed(key)

    def _search_ended(self, key: str) -> None:
        self._agenda.put_first(key)
        self._leader.wake()

    async def _pass(self) -> float:
        """Decide and carry out, slice by slice. Return when time alone would change a decision."""
        agenda, began, epoch = self._agenda, clock.elapsed(), self._cache.epoch
        snapshot = await self._snapshot(agenda.begin_pass())
        planning, wake_at, self._placed = Pass(snapshot, clock.now(), self._memory), math.inf, 0
        while True:
            decisions = await asyncio.to_thread(planning.run, _SLICE)
            self._searches.submit(decisions.searches)
            await self._refresh()
            if self._cache.epoch != epoch or agenda.is_upset_by(decisions.gangs):
                break  # a policy or a reservation has changed, or a short pass will not do
            await self._carry_out(decisions)
            wake_at = min(wake_at, decisions.wake_at)
            if decisions.complete:
                agenda.end_pass(clock.elapsed() - began)
                self._recorder.follow_victims()
                await self._refresh()
                return wake_at
            if agenda.gives_way(clock.elapsed() - began):
                break
            if self._placed >= _BACKLOG:
                await self._commits.catch_up()
        self._edge.abandoned(snapshot)
        self._recorder.follow_victims()
        return -math.inf

    async def _snapshot(self, keys: set[str] | None) -> Snapshot:
        """Return a snapshot of these gangs, or of the whole queue."""
        cache, busy, now = self._cache, self._commits.busy, clock.now()
        gangs = gangs_to_plan(cache, cache.queue if keys is None else keys, busy)
        movable = self._edge.movable(now)
        evicting = bool(movable) or may_move_running(cache) or may_evict(gangs)
        if evicting and self._evictable is None:
            self._evictable = Evictable(cache)
        await self._update_evictable()
        snapshot = snapshot_for(cache, gangs, self._evictable if evicting else None, busy)
        return replace(
            snapshot,
            reservations=self._reservations.with_current_nodes(snapshot.reservations),
            reoptimise=self._edge.wants_reoptimising(snapshot, now),
            movable=movable,
            first_try=_FIRST_TRY,
            partial=keys is not None,
        )

    async def _update_evictable(self) -> None:
        async for _ in sliced(self._evictable.update() if self._evictable else ()):
            pass

    async def _carry_out(self, decisions: Decisions) -> None:
        self._reservations.publish(decisions.bookings, clock.now())
        record_spares(self._cache, decisions.spares)
        for error in decisions.errors:
            self._cache.failures.report("", error, "looking after the running pods")
        async for proposal in sliced(await self._admitted(decisions)):
            if not await self._record(proposal):
                self._outdated = True
                break  # the later proposals were admitted beside this one, and may rely on it
        async for decision in sliced(decisions.gangs):
            self._agenda.decided(decision)
            if isinstance(decision, Waiting):
                self._record_waiting(decision)
        if decisions.complete:
            self._protection.passed(decisions.bookings)
            self._publisher.drifted = decisions.drifted
            self._publisher.changed(*self._edge.note_drifted(decisions.drifted, clock.now()))

    async def _admitted(self, decisions: Decisions) -> list[Proposal]:
        """Return the proposals that the live ledger still allows."""
        if not (offered := decisions.proposals):
            return []
        cache, current = self._cache, [p for p in offered if all(self._unchanged(x.gang) for x in p.plans)]
        evicting = any(proposal.all_evictions for proposal in current)
        if evicting:
            await self._update_evictable()
        live = snapshot_for(cache, (), self._evictable if evicting else None, self._commits.busy)
        check = partial(_admit_all, live, clock.now(), decisions.bookings, current)
        pods = sum(len(plan.spots) + _PODS_A_PLAN for p in current for plan in p.plans)
        results = await sized(pods + len(live.evictable), check)  # a guard may look at every holder
        for proposal, result in zip(current, results, strict=True):
            key = proposal.gang.key if proposal.gang else ""
            if isinstance(result, Exception):
                self._leader.fail(key, result, "checking this gang's placement")
            elif result:
                metrics.REJECTED_PLANS.inc()
                log.debug("a plan no longer holds: %s", result.detail, extra={"gang": key})
        admitted = [proposal for proposal, result in zip(current, results, strict=True) if result is None]
        self._outdated |= len(admitted) < len(offered)
        return admitted

    async def _record(self, proposal: Proposal) -> bool:
        """Carry out an admitted proposal. Return False if its gang has changed meanwhile, or it failed."""
        try:
            for plan in proposal.plans:
                await rebuild(self._cache, plan.gang.key)
                if (gang_state := self._unchanged(plan.gang)) is None:
                    return False
                await self._recorder.place(gang_state, plan, backlog=self._placed >= _BACKLOG)
                self._placed += not plan.kept
            if proposal.gang and proposal.evictions:
                await self._recorder.evict(proposal.gang.key, proposal.evictions)
            for pod in self._cache.live_pods(
                c.id for e in proposal.evictions if not e.whole for c in e.claims
            ):
                self._edge.note_move(pod, clock.now())
            self._recorder.set_backups(proposal.revised)
        except Exception as error:
            self._leader.fail(
                proposal.gang.key if proposal.gang else "", error, "recording this gang's placement"
            )
            return False
        return True

    def _record_waiting(self, waiting: Waiting) -> None:
        try:
            if gang_state := self._unchanged(waiting.gang):
                self._recorder.wait(gang_state, waiting)
                self._quota_returns.note(gang_state, waiting)
                self._buyer.note(gang_state, waiting)
            else:
                self._outdated = True
        except Exception as error:
            self._leader.fail(waiting.gang.key, error, "recording why this gang waits")

    def _unchanged(self, gang: Gang) -> GangState | None:
        """Return the gang's state, or None if the gang has changed since the snapshot."""
        live = self._cache.queue.get(gang.key) or self._cache.growing.get(gang.key)
        current = live and live.pods is gang.queued_pods and gang.key not in self._commits.busy
        return self._cache.gang_states[gang.key] if current else None


def _admit_all(
    live: Snapshot, now: float, bookings: list[Booking], proposals: list[Proposal]
) -> list[Waiting | Exception | None]:
    """Admit the proposals in turn. Return None for each that is accepted, and otherwise why it is not."""
    state, results = state_of(live, now, bookings), list[Waiting | Exception | None]()
    for proposal in proposals:
        try:
            result: State | Waiting | Exception = admit(state, proposal)
        except Exception as error:
            result = error
        state = result if isinstance(result, State) else state
        results.append(None if isinstance(result, State) else result)
    return results
