"""The one planning loop. It sleeps until something changes, or until a deadline that a pass has named.

Only `decide` leaves the event loop, and it sees only a snapshot. Between checking a plan against the live
ledger and holding its room there is no `await`, so no room is promised twice.
"""

import asyncio
import logging
import math
import time
from contextlib import suppress
from dataclasses import replace

from huddle_operator.api.gang import MAX_ASSIGNMENT_BYTES, Victim
from huddle_operator.cache.snapshot import snapshot_of
from huddle_operator.control import metrics
from huddle_operator.control.commit import Commits
from huddle_operator.control.edge import Edge
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs import status
from huddle_operator.control.outputs.gang_objects import GangObjects
from huddle_operator.control.outputs.publisher import Publisher
from huddle_operator.control.outputs.reservations import Reservations
from huddle_operator.gangs import records
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.state import GangState
from huddle_operator.read.pods import PodRecord
from huddle_operator.report.plan import victims_of
from huddle_operator.words import listed
from huddle_placement.cycle import decide
from huddle_placement.model.plan import Placed, Waiting
from huddle_placement.model.snapshot import Decisions
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.queue.reservations import reserved_claims
from huddle_placement.verify import violations

log = logging.getLogger(__name__)

#: After a pass, changes wait this many times as long as it took, so that a busy cluster with a long queue
#: does not keep the planner running. A gang that becomes ready to place does not wait.
_REST_RATIO = 8
_LONGEST_REST = 1.0  # seconds


class Planner:
    def __init__(self, leader: Leader, objects: GangObjects, commits: Commits, interval: float) -> None:
        self._leader, self._cache, self._commits = leader, leader.cache, commits
        self._interval = interval
        self._memory = RefusalCache()
        self._reservations, self._edge = Reservations(leader), Edge(leader)
        self._publisher = Publisher(leader, objects, commits, self._edge)
        self._outdated = False  # whether part of the last pass was overtaken by events

    async def run(self) -> None:
        watches = self._leader.watches
        while True:
            await watches.until_current()
            watches.changed.clear()
            watches.urgent.clear()
            began = time.monotonic()
            wake_at = await self._pass()
            took = time.monotonic() - began
            metrics.PASS_SECONDS.observe(took)
            if self._outdated:
                await asyncio.sleep(min(took, 0.05))
            else:
                await self._rest(time.time() + min(took * _REST_RATIO, _LONGEST_REST))
                await _wait(watches.changed, min(wake_at, self._cache.wake_at))
            await asyncio.sleep(began + self._interval - time.monotonic())

    async def _rest(self, until: float) -> None:
        """Keeps statuses up to date, and returns early for a gang that is ready to be placed."""
        watches = self._leader.watches
        while await _wait(watches.urgent, until) and watches.current:
            watches.urgent.clear()
            self._refresh(began := time.time())
            if self._any_ready():
                return
            self._publisher.publish()
            await asyncio.sleep(min(time.time() - began, 0.05))  # leaves the loop to the watches

    def _any_ready(self) -> bool:
        views = map(self._cache.gang_states.get, self._publisher.changed - self._commits.busy)
        return any(gang_state.needs_placing for gang_state in views if gang_state)

    async def _pass(self) -> float:
        cache, now = self._cache, time.time()
        self._refresh(now)
        self._outdated = False
        epoch, wake_at = cache.epoch, math.inf
        snapshot = snapshot_of(cache, self._commits.busy)
        snapshot = replace(
            snapshot,
            reservations=self._reservations.with_current_nodes(snapshot.reservations),
            reoptimise=self._edge.wants_reoptimising(snapshot, now),
        )
        if snapshot.gangs or snapshot.reservations or snapshot.monitored:
            decisions = await asyncio.to_thread(decide, snapshot, now, self._memory)
            self._refresh(time.time())
            if cache.epoch != epoch:  # a policy or reservation changed meanwhile
                self._outdated = True
                return now
            wake_at = self._carry_out(decisions)
        else:
            self._reservations.publish([], now)
        self._publisher.publish()
        return min(wake_at, self._edge.wake_at)

    def _refresh(self, now: float) -> None:
        self._outdated |= self._cache.wake_at <= now  # no event will tell of a deadline that is used up here
        self._publisher.changed |= self._cache.refresh(now)

    def _carry_out(self, decisions: Decisions) -> float:
        now = time.time()
        self._reservations.publish(decisions.bookings, now)
        for decision in decisions.gangs:
            key = decision.gang.key
            gang_state = self._cache.gang_states.get(key)
            if (
                not gang_state
                or not gang_state.gang
                or gang_state.not_ready
                or gang_state.gang.pods is not decision.gang.pods
            ):
                self._outdated = True  # it changed during the solve
                continue
            if isinstance(decision, Placed) and not self._still_fits(decision, decisions, now):
                metrics.REJECTED_PLANS.inc()
                self._outdated = True
                continue
            self._publisher.note(decision)
            record = self._cache.records.get(key) or self._cache.records.setdefault(key, GangRecord())
            if isinstance(decision, Placed):
                self._hold_and_commit(gang_state, record, decision, now)
            else:
                self._give_up(gang_state, record, decision)
        self._publisher.changed |= self._edge.apply(decisions, now)
        self._refresh(now)
        return decisions.wake_at

    def _still_fits(self, placed: Placed, decisions: Decisions, now: float) -> bool:
        cache = self._cache
        state = State(cache.room, now, time.perf_counter, cache.round_trips).without_replaced(placed.gang)
        victims = [
            cache.ledger.claims[p.uid] for p in victims_of(cache, placed) if p.uid in cache.ledger.claims
        ]
        victims += [claim for claim in cache.room.special_claims.values() if claim.holder in placed.victims]
        state = (state.after_evictions() if placed.waits_for_room else state).change(
            reserved_claims(decisions.bookings), victims
        )
        if problem := next(violations(state, placed.gang, placed.spots), None):
            log.debug("a plan no longer holds: %s", problem, extra={"gang": placed.gang.key})
        return problem is None

    def _hold_and_commit(self, gang_state: GangState, record: GangRecord, placed: Placed, now: float) -> None:
        cache, gang = self._cache, placed.gang
        seated = list(zip(gang_state.seats, gang.pods, placed.spots, strict=True))
        by_pod = {entry.pod: entry for entry in record.entries.values()}
        entries = {}
        for seat, pod, spot in seated:
            uid = seat.pod.uid if seat.pod else ""
            known = by_pod.get(uid[: records.UID_PREFIX]) if pod.fixed else None
            entries[seat.key] = known._replace(node=spot.node) if known else records.entry_of(spot, uid)
        ready = not (placed.waits_for_room or gang.policy.shadow)
        releases = [
            (seat.pod, pod, spot) for seat, pod, spot in seated if ready and seat.pod and seat.pod.gated
        ]
        stuck = [seat.pod for seat, pod, _ in seated if seat.pod and not seat.pod.gated and not pod.fixed]
        victims = [] if gang.policy.shadow else victims_of(cache, placed) + stuck
        if entries == record.entries and not releases and not victims:
            return

        before = record.status, record.entries

        def undo() -> None:
            record.status, record.entries = before
            self._publisher.forget(gang.key)

        record.assign(entries)
        if len(record.status.assignment) > MAX_ASSIGNMENT_BYTES:
            undo()
            self._commits.refusals[gang.key] = (
                "its pods' and nodes' names are too long to record in one object"
            )
            return
        self._doom(record, victims)
        record.update(reservation=gang.reservation)
        record.may_move = frozenset()
        if not placed.kept or gang.failover:
            labels = [level.label for level in gang.policy.levels]
            bound = {} if placed.kept else dict(zip(labels, placed.lower_bound, strict=True))
            record.update(optimal=placed.optimal, lower_bound=bound, solve_seconds=round(placed.seconds, 4))
            status.note_spread(record, gang.policy.levels, placed.spread)
            metrics.PLACEMENTS.labels(str(placed.optimal).lower()).inc()
            metrics.SOLVE_SECONDS.observe(placed.seconds)
        self._publisher.describe(gang_state, record, now)
        for claim_id in gang.replaces:
            cache.backups.use_up(claim_id)
        cache.touch(gang.key)
        self._refresh(now)  # now the ledger holds it
        self._commits.start(gang.key, releases, undo)

    def _give_up(self, gang_state: GangState, record: GangRecord, waiting: Waiting) -> None:
        """A gang with no pod running lets go of what it held. One that is stuck half bound is withdrawn."""
        cache, key = self._cache, gang_state.id.key
        if self._commits.refusals.pop(key, None):
            self._publisher.changed.add(key)
        if gang_state.overdue and cache.can_evict(gang_state.overdue) and not waiting.gang.policy.shadow:
            whole = not record.started and cache.can_evict(gang_state.released)
            self._doom(record, gang_state.released if whole else gang_state.overdue)
            stuck = listed([f"{pod.name} on {pod.pin}" for pod in gang_state.overdue])
            message = f"{stuck} could not be bound, and there is no other place for it"
            record.update(
                phase="Withdrawn" if whole else "Degraded", reason="BindDeadlineExceeded", message=message
            )
            if whole:
                record.assign({})
            cache.touch(key)
            self._commits.start(key, [])
        elif record.entries and not gang_state.released:
            record.assign({})
            cache.touch(key)
            self._outdated = True  # others may use that room

    @staticmethod
    def _doom(record: GangRecord, pods: list[PodRecord]) -> None:
        added = [Victim(namespace=pod.namespace, name=pod.name, uid=pod.uid) for pod in pods]
        record.update(victims=list(dict.fromkeys([*record.status.victims, *added])))


async def _wait(event: asyncio.Event, until: float) -> bool:
    """Whether the event is set before that time."""
    if time.time() >= until:
        return False
    with suppress(TimeoutError):
        async with asyncio.timeout(None if math.isinf(until) else until - time.time()):
            return await event.wait()
    return False
