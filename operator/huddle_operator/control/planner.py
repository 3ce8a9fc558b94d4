"""The planning loop. It sleeps until something changes, or until a deadline that a pass has named.

A pass decides on a thread, and sees only a snapshot. It runs in slices, and each slice's decisions are checked
against the live ledger and carried out at once. Only this loop gives out room, and it charges each plan to
the ledger before it checks the next, so no room is promised twice.
"""

import asyncio
import logging
import math
from dataclasses import replace

from huddle_placement.queue.reservations import reserved_claims
from huddle_placement.verify import violations

from huddle_operator import clock
from huddle_operator.cache.evictable import Evictable, pods_to_evict
from huddle_operator.cache.snapshot import gangs_to_plan, may_evict, snapshot_for
from huddle_operator.control import metrics
from huddle_operator.control.agenda import Agenda
from huddle_operator.control.commit import Commits
from huddle_operator.control.edge import Edge
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs.gang_objects import GangObjects
from huddle_operator.control.outputs.publisher import Publisher
from huddle_operator.control.outputs.reservations import Reservations
from huddle_operator.control.recording import Recorder
from huddle_operator.control.refresh import rebuild, refresh
from huddle_operator.gangs.state import GangState
from huddle_operator.kube.slices import sliced
from huddle_placement.cycle import decide
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Decision, Placed, Waiting
from huddle_placement.model.snapshot import Decisions, Snapshot
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache

log = logging.getLogger(__name__)

#: After a pass, changes wait this many times as long as it took, so that a busy cluster with a long queue
#: does not keep the planner running. A gang that becomes ready to place does not wait.
_REST_RATIO = 8
_LONGEST_REST = 1.0  # seconds
_BREATHER = 0.05  # seconds; the longest that the planner pauses only to let events in


class Planner:
    def __init__(self, leader: Leader, objects: GangObjects, commits: Commits, interval: float) -> None:
        self._leader, self._cache, self._commits = leader, leader.cache, commits
        self._interval = interval
        self._memory = RefusalCache()
        self._agenda = Agenda(leader.cache, commits.busy)
        self._reservations, self._edge = Reservations(leader), Edge(leader)
        self._publisher = Publisher(leader, objects)
        self._recorder = Recorder(leader, commits, self._publisher)
        self._evictable: Evictable | None = None  # made when a pass first needs it
        self._outdated = False  # whether events have overtaken part of the last pass
        self._placed = 0  # gangs placed since the queue was last short
        leader.cache.on_rebuilt = self._rebuilt
        leader.cache.failures.on_report = metrics.INTERNAL_ERRORS.inc

    async def run(self) -> None:
        watches = self._leader.watches
        self._leader.spawn(self._publisher.run())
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
            else:
                await self._rest(min(took * _REST_RATIO, _LONGEST_REST))
                wake_at = min(wake_at, self._cache.wake_at, self._edge.wake_at, self._agenda.full_at)
                await clock.wait(watches.changed, wake_at - clock.now())
            await clock.sleep(began + self._interval - clock.elapsed())

    async def _rest(self, seconds: float) -> None:
        """Keep the cache fresh for this long, or until a gang is ready to be placed."""
        watches, until = self._leader.watches, clock.elapsed() + seconds
        while not self._agenda.arrived and clock.elapsed() < until:
            if not (await clock.wait(watches.urgent, until - clock.elapsed()) and watches.current):
                return
            watches.urgent.clear()
            began = clock.elapsed()
            await self._refresh()
            if not self._agenda.arrived:
                await clock.sleep(min(clock.elapsed() - began, _BREATHER))

    async def _refresh(self) -> None:
        if self._cache.wake_at <= clock.now():  # no event will tell of a deadline that is used up here
            self._leader.watches.changed.set()
        await refresh(self._cache, self._commits.busy)

    def _rebuilt(self, key: str) -> None:
        self._agenda.rebuilt(key)
        self._publisher.changed(key)
        if key not in self._cache.gang_states:
            self._commits.forget(key)

    async def _pass(self) -> float:
        """Decide and carry out. Return when time alone would change a decision."""
        cache, agenda = self._cache, self._agenda
        agenda.begin_full_pass()
        snapshot, epoch = await self._snapshot(None), cache.epoch
        decisions = await asyncio.to_thread(decide, snapshot, clock.now(), self._memory)
        await self._refresh()
        if cache.epoch != epoch:  # a policy or reservation changed meanwhile
            self._outdated = True
            return math.inf
        self._reservations.publish(decisions.bookings, clock.now())
        async for decision in sliced(decisions.gangs):
            await self._carry_out(decision, decisions)
        self._publisher.drifted = decisions.drifted
        self._publisher.changed(*self._edge.apply(decisions, clock.now()))
        self._recorder.follow_victims()
        await self._refresh()
        agenda.full_at = math.inf
        return decisions.wake_at

    async def _snapshot(self, keys: set[str] | None) -> Snapshot:
        cache, busy = self._cache, self._commits.busy
        gangs = gangs_to_plan(cache, cache.queue if keys is None else sorted(keys), busy)
        evicting = may_evict(cache, gangs)
        if evicting and self._evictable is None:
            self._evictable = Evictable(cache)
        async for _ in sliced(self._evictable.update() if self._evictable else ()):
            pass
        snapshot = snapshot_for(cache, gangs, self._evictable if evicting else None, busy)
        return replace(
            snapshot,
            reservations=self._reservations.with_current_nodes(snapshot.reservations),
            reoptimise=self._edge.wants_reoptimising(snapshot, clock.now()),
        )

    async def _carry_out(self, decision: Decision, decisions: Decisions) -> None:
        key = decision.gang.key
        await rebuild(self._cache, key)
        if (gang_state := self._unchanged(decision.gang)) is None:
            self._outdated = True
            return
        try:
            if isinstance(decision, Waiting):
                self._recorder.wait(gang_state, decision)
            elif self._still_fits(decision, decisions, clock.now()):
                await self._recorder.place(gang_state, decision, backlog=False)
            else:
                metrics.REJECTED_PLANS.inc()
                self._outdated = True
        except Exception as error:
            self._leader.fail(key, error, "carrying out this gang's decision")

    def _unchanged(self, gang: Gang) -> GangState | None:
        """Return the gang's state, or None if the gang has changed since the snapshot."""
        live = self._cache.queue.get(gang.key)
        return self._cache.gang_states[gang.key] if live and live.pods is gang.pods else None

    def _still_fits(self, placed: Placed, decisions: Decisions, now: float) -> bool:
        cache = self._cache
        state = State(cache.room, now, clock.elapsed, cache.round_trips).without_replaced(placed.gang)
        pods = pods_to_evict(cache, placed.victims)
        victims = [cache.ledger.claims[p.uid] for p in pods if p.uid in cache.ledger.claims]
        victims += [claim for claim in cache.room.special_claims.values() if claim.holder in placed.victims]
        state = (state.after_evictions() if placed.waits_for_room else state).change(
            reserved_claims(decisions.bookings), victims
        )
        if problem := next(violations(state, placed.gang, placed.spots), None):
            log.debug("a plan no longer holds: %s", problem, extra={"gang": placed.gang.key})
        return problem is None
