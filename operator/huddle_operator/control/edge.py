"""Latency-bounded pods once they run: fresh round-trip times, new backups, and moving those that drift."""

import logging
import math
import time
from dataclasses import replace

from huddle_placement.queue.backups import assign_backups

from huddle_operator.api import values
from huddle_operator.api.gang import Victim
from huddle_operator.cache.evictable import eviction_candidates
from huddle_operator.control.leader import Leader
from huddle_operator.gangs import records
from huddle_operator.read.pods import PodRecord
from huddle_placement.diagnose import with_short_limit
from huddle_placement.model.gang import LatencyBound, PodPlacement
from huddle_placement.model.plan import Placed
from huddle_placement.model.snapshot import Decisions, Snapshot
from huddle_placement.model.state import State
from huddle_placement.solver.solve import solve

log = logging.getLogger(__name__)

#: Backups are chosen again at most this often. It can take most of a solve's time limit.
_REOPTIMISE_SECONDS = 15.0
#: How long the next move waits for the last one's replacement to be placed.
_MOVE_SECONDS = 60.0


class Edge:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self.drifted: dict[str, LatencyBound] = {}  # by pod UID
        self._since: dict[str, float] = {}
        self._optimised: tuple[object, float] = (None, -math.inf)
        self._moving: tuple[PodRecord, float] | None = None  # the last pod moved, and when
        self._deadlines = [math.inf, math.inf]  # of re-optimising, and of moving

    @property
    def wake_at(self) -> float:
        return min(self._deadlines)

    def wants_reoptimising(self, snapshot: Snapshot, now: float) -> bool:
        hosts = frozenset(
            (r.claim.id, r.claim.node) for r in snapshot.monitored if r.shape.backup is not False
        )
        state, due = (
            (hosts, snapshot.room.cluster, snapshot.round_trips),
            self._optimised[1] + _REOPTIMISE_SECONDS,
        )
        outdated = bool(hosts) and state != self._optimised[0]
        self._deadlines = [due if outdated and now < due else math.inf, math.inf]
        if outdated and now >= due:
            self._optimised = state, now
            return True
        return False

    def apply(self, decisions: Decisions, now: float) -> set[str]:
        """Returns the gangs whose records or status have changed."""
        cache = self._leader.cache
        touched = (*decisions.backups, *(decisions.drifted.keys() ^ self.drifted.keys()))
        changed = {cache.pods[uid].holder for uid in touched if uid in cache.pods}
        for pod in cache.live_pods(decisions.backups):
            record, gang_state = cache.records.get(pod.holder), cache.gang_states.get(pod.holder)
            if record and gang_state and (seat := next((s for s in gang_state.seats if s.pod is pod), None)):
                entry = record.entries.get(seat.key) or records.entry_of(PodPlacement(pod.place), pod.uid)
                record.assign(record.entries | {seat.key: entry._replace(backup=decisions.backups[pod.uid])})
                cache.touch(pod.holder)
        self.drifted = decisions.drifted
        self._since = {uid: self._since.get(uid, now) for uid in self.drifted}
        return changed | self._move(self._due(now), now)

    def _due(self, now: float) -> list[PodRecord]:
        """The pods that may be moved, and have been out of bounds for long enough."""
        cache, due = self._leader.cache, []
        for pod in cache.live_pods(self.drifted):
            applied = gang_state.applied if (gang_state := cache.gang_states.get(pod.holder)) else None
            if applied and applied.policy.moves_pods and not applied.policy.shadow and cache.can_evict([pod]):
                when = self._since[pod.uid] + values.duration(applied.spec.edge.move_after)
                if when <= now:
                    due.append(pod)
                else:
                    self._deadlines[1] = min(self._deadlines[1], when)
        return due

    def _move(self, pods: list[PodRecord], now: float) -> set[str]:
        """Dooms one pod, once the last has been replaced: so two never count on the same place or budget."""
        cache = self._leader.cache
        if not pods or self._move_under_way(now):
            return set()
        tracked = cache.changed_holders
        evictable, budgets = eviction_candidates(cache)
        cache.changed_holders = tracked
        for pod in pods:
            record, tenant = cache.records.get(pod.holder), evictable.get(pod.holder)
            if not record or not tenant or record.status.victims:
                continue
            if all(budgets[name] > 0 for name in tenant.disruptions) and self._has_a_place(pod, now):
                record.update(victims=[Victim(namespace=pod.namespace, name=pod.name, uid=pod.uid)])
                cache.touch(pod.holder)
                self._moving = pod, now
                self._deadlines[1] = min(self._deadlines[1], now + _MOVE_SECONDS)
                return {pod.holder}
        return set()

    def _move_under_way(self, now: float) -> bool:
        if self._moving is None:
            return False
        cache, (moved, began) = self._leader.cache, self._moving
        peers = (
            p for p in cache.pods.values() if (p.namespace, p.workload) == (moved.namespace, moved.workload)
        )
        replaced = any(p.place and p.uid != moved.uid and p.created >= math.floor(began) for p in peers)
        if replaced or now >= began + _MOVE_SECONDS:
            self._moving = None
            return False
        self._deadlines[1] = min(self._deadlines[1], began + _MOVE_SECONDS)
        return True

    def _has_a_place(self, mover: PodRecord, now: float) -> bool:
        """A pod is not evicted only to wait, for a host or for a backup."""
        cache = self._leader.cache
        gang_state = cache.gang_states[mover.holder]
        if gang_state.gang is None or mover.uid not in gang_state.claims:
            return False
        seated = zip(gang_state.seats, gang_state.gang.pods, strict=True)
        pods = tuple(replace(pod, fixed="") if seat.pod is mover else pod for seat, pod in seated)
        state = State(cache.room, now, time.perf_counter, cache.round_trips)
        state = state.change(remove=[gang_state.claims[mover.uid]])
        gang = with_short_limit(replace(gang_state.gang, pods=pods, repair=len(pods) > 1))
        placed = solve(state, gang, first_fit=True)
        return isinstance(placed, Placed) and isinstance(assign_backups(state, placed), Placed)
