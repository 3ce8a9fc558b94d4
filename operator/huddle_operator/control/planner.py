"""The one planning loop. It sleeps until something changes, or until a deadline that a pass has named.

Only `decide` leaves the event loop, and it sees only a snapshot. Between checking a plan against the live
ledger and holding its room there is no `await`, so no room is promised twice.
"""

import asyncio
import logging
import math
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from huddle_operator.api.gang import MAX_ASSIGNMENT_BYTES, Victim
from huddle_operator.control import metrics, status
from huddle_operator.control.commit import Commits
from huddle_operator.control.edge import Edge
from huddle_operator.control.gang_objects import GangObjects
from huddle_operator.control.leader import Leader
from huddle_operator.control.reservations import Reservations
from huddle_operator.translate import records
from huddle_operator.translate.pods import PodRecord
from huddle_operator.translate.records import Record
from huddle_operator.translate.report import victims_of
from huddle_operator.translate.snapshots import snapshot_of
from huddle_operator.translate.view import View
from huddle_operator.translate.wording import listed
from huddle_placement.cycle import decide
from huddle_placement.memory import Memory
from huddle_placement.plan import Decision, Placed, Waiting
from huddle_placement.queue.reservations import fences
from huddle_placement.scene import Scene
from huddle_placement.snapshot import Decisions
from huddle_placement.verify import violations

log = logging.getLogger(__name__)


class Planner:
    def __init__(self, leader: Leader, objects: GangObjects, commits: Commits, interval: float) -> None:
        self._leader, self._world, self._objects, self._commits = leader, leader.world, objects, commits
        self._interval = interval
        self._memory = Memory()
        self._reservations, self._edge = Reservations(leader), Edge(leader)
        self._decided: dict[str, Decision] = {}
        self._changed: set[str] = set()  # gangs whose status is to be worked out again

    async def run(self) -> None:
        changed = self._leader.mirror.changed
        while True:
            changed.clear()
            began = time.monotonic()
            wake_at = await self._pass() if self._leader.mirror.current else math.inf
            # Resting as long as a short pass took batches events, and leaves the loop to the watches.
            took = time.monotonic() - began
            await asyncio.sleep(max(self._interval - took, min(took, 0.05)))
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    changed.wait(), None if math.isinf(wake_at) else max(wake_at - time.time(), 0)
                )

    async def _pass(self) -> float:
        world, now = self._world, time.time()
        self._refresh(now)
        epoch, wake_at = world.epoch, math.inf
        snapshot = snapshot_of(world, self._commits.busy)
        snapshot = replace(
            snapshot,
            reservations=self._reservations.with_current_nodes(snapshot.reservations),
            reoptimise=self._edge.wants_reoptimising(snapshot, now),
        )
        if snapshot.gangs or snapshot.reservations or snapshot.residents:
            decisions = await asyncio.to_thread(decide, snapshot, now, self._memory)
            self._refresh(time.time())
            if world.epoch != epoch:  # a policy or reservation changed meanwhile
                return now
            wake_at = self._carry_out(decisions)
        else:
            self._reservations.publish([], now)
        self._publish()
        return min(wake_at, world.wake_at, self._edge.wake_at)

    def _refresh(self, now: float) -> None:
        self._changed |= self._world.refresh(now)

    def _carry_out(self, decisions: Decisions) -> float:
        now = time.time()
        self._reservations.publish(decisions.bookings, now)
        for decision in decisions.gangs:
            key = decision.gang.key
            view = self._world.views.get(key)
            if not view or not view.gang or view.stall or view.gang.pods is not decision.gang.pods:
                self._leader.wake()  # it changed during the solve
                continue
            if isinstance(decision, Placed) and not self._still_fits(decision, decisions, now):
                metrics.REJECTED_PLANS.inc()
                self._leader.wake()
                continue
            before, self._decided[key] = self._decided.get(key), decision
            if before is None or _gist(before) != _gist(decision):
                self._changed.add(key)
            record = self._world.records.setdefault(key, Record())
            if isinstance(decision, Placed):
                self._hold_and_commit(view, record, decision, now)
            else:
                self._give_up(view, record, decision)
        self._changed |= self._edge.apply(decisions, now)
        self._refresh(now)
        return decisions.wake_at

    def _still_fits(self, placed: Placed, decisions: Decisions, now: float) -> bool:
        world = self._world
        scene = Scene(world.room, now, time.perf_counter, world.round_trips).lifted(placed.gang)
        victims = [
            world.ledger.claims[p.uid] for p in victims_of(world, placed) if p.uid in world.ledger.claims
        ]
        victims += [claim for claim in world.room.notable.values() if claim.holder in placed.victims]
        scene = (scene.vacated() if placed.awaits else scene).change(fences(decisions.bookings), victims)
        if problem := next(violations(scene, placed.gang, placed.spots), None):
            log.debug("a plan no longer holds: %s", problem, extra={"gang": placed.gang.key})
        return problem is None

    def _hold_and_commit(self, view: View, record: Record, placed: Placed, now: float) -> None:
        world, gang = self._world, placed.gang
        seated = list(zip(view.seats, gang.pods, placed.spots, strict=True))
        by_pod = {entry.pod: entry for entry in record.entries.values()}
        entries = {}
        for seat, pod, spot in seated:
            uid = seat.pod.uid if seat.pod else ""
            known = by_pod.get(uid[: records.UID_PREFIX]) if pod.fixed else None
            entries[seat.key] = known._replace(node=spot.node) if known else records.entry_of(spot, uid)
        ready = not (placed.awaits or gang.policy.shadow)
        releases = [
            (seat.pod, pod, spot) for seat, pod, spot in seated if ready and seat.pod and seat.pod.gated
        ]
        stuck = [seat.pod for seat, pod, _ in seated if seat.pod and not seat.pod.gated and not pod.fixed]
        victims = [] if gang.policy.shadow else victims_of(world, placed) + stuck
        if entries == record.entries and not releases and not victims:
            return

        before = record.status, record.entries

        def undo() -> None:
            record.status, record.entries = before
            self._decided.pop(gang.key, None)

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
        status.update(world, view, record, placed, self._edge.drifted, now)
        for claim_id in gang.lifts:
            world.backups.use_up(claim_id)
        world.touch(gang.key)
        self._refresh(now)  # now the ledger holds it
        self._commits.start(gang.key, releases, undo)

    def _give_up(self, view: View, record: Record, waiting: Waiting) -> None:
        """A gang with no pod running lets go of what it held. One that is stuck half bound is withdrawn."""
        world, key = self._world, view.id.key
        if view.overdue and world.can_evict(view.overdue) and not waiting.gang.policy.shadow:
            whole = not record.started and world.can_evict(view.released)
            self._doom(record, view.released if whole else view.overdue)
            stuck = listed([f"{pod.name} on {pod.pin}" for pod in view.overdue])
            message = f"{stuck} could not be bound, and there is no other place for it"
            record.update(
                phase="Withdrawn" if whole else "Degraded", reason="BindDeadlineExceeded", message=message
            )
            if whole:
                record.assign({})
            world.touch(key)
            self._commits.start(key, [])
        elif record.entries and not view.released:
            record.assign({})
            world.touch(key)
            self._leader.wake()  # others may use that room

    @staticmethod
    def _doom(record: Record, pods: list[PodRecord]) -> None:
        added = [Victim(namespace=pod.namespace, name=pod.name, uid=pod.uid) for pod in pods]
        record.update(victims=list(dict.fromkeys([*record.status.victims, *added])))

    def _publish(self) -> None:
        world, commits, now = self._world, self._commits, time.time()
        for key, record in world.records.items():
            if record.status.victims and key in world.views and key not in commits.busy:
                if commits.pending_victims(key):
                    commits.start(key, [])
                elif not world.live_pods(victim.uid for victim in record.status.victims):
                    record.update(victims=[])
                    self._changed.add(key)
        changed, self._changed = self._changed, set()
        for key in changed:
            if view := world.views.get(key):
                self._describe(view, world.records.setdefault(key, Record()), now)
            else:
                for forgotten in (world.records, self._decided, commits.refusals):
                    forgotten.pop(key, None)
            self._objects.save_soon(key)
        if changed:
            phases = Counter(record.status.phase for record in world.records.values())
            for phase in status.PHASES:
                metrics.GANGS.labels(phase).set(phases[phase])
            oldest = min(
                (d.gang.created for d in self._decided.values() if isinstance(d, Waiting)), default=None
            )
            metrics.OLDEST_WAIT.set_function(lambda: time.time() - oldest if oldest else 0)

    def _describe(self, view: View, record: Record, now: float) -> None:
        key = view.id.key
        decision = self._decided.get(key)
        if decision and not (
            view.needs_placing
            and view.gang
            and (
                key in self._commits.busy
                or isinstance(decision, Placed)
                or view.gang.pods is decision.gang.pods
            )
        ):
            decision = None
            del self._decided[key]
        if record.entries and view.stall and not view.claims:  # it holds nothing, and the record must agree
            record.assign({})
        held = record.status.held_nodes
        status.update(self._world, view, record, decision, self._edge.drifted, now)
        if (refusal := self._commits.refusals.get(key)) and view.needs_placing:
            record.update(
                phase="Degraded" if view.released else "Waiting", reason="CommitRefused", message=refusal
            )
        if held != record.status.held_nodes:
            self._world.touch(key)


def _gist(decision: Decision) -> object:
    if isinstance(decision, Placed):
        return decision.awaits, decision.spots
    return decision.reason, decision.shortage, decision.detail, decision.held_nodes, decision.expected_start
