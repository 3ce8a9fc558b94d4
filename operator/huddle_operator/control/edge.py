"""Times the upkeep of running pods with latency bounds: when backups are chosen again, and which pod may move."""

import math
from collections.abc import Mapping

from huddle_operator.api import values
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.read.pods import PodRecord
from huddle_placement.model.snapshot import Snapshot

#: Backups are chosen again at most this often. It can take most of a solve's time limit.
_REOPTIMISE_SECONDS = 15.0
#: How long the next move waits for the last one's replacement to be placed.
_MOVE_SECONDS = 60.0


class Edge:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._drifted_since: dict[str, float] = {}  # by pod UID
        self._optimised: tuple[object, float] = (None, -math.inf)  # for what, and when
        self._moving: tuple[PodRecord, float] | None = None  # the last pod moved, and when
        self._reoptimise_at = math.inf
        self._asked_at = -math.inf  # when `movable` was last called

    @property
    def wake_at(self) -> float:
        """When time alone will next allow a move, or a new choice of backups."""
        times = [*self._move_times().values(), self._moving[1] + _MOVE_SECONDS if self._moving else math.inf]
        return min([self._reoptimise_at, *(when for when in times if when > self._asked_at)])

    def wants_reoptimising(self, snapshot: Snapshot, now: float) -> bool:
        """Return whether this pass should choose the backups again."""
        hosts = frozenset(
            (p.claim.id, p.claim.node) for p in snapshot.monitored if p.shape.backup is not False
        )
        inputs = hosts, snapshot.room.cluster, snapshot.round_trips
        outdated, due = bool(hosts) and inputs != self._optimised[0], self._optimised[1] + _REOPTIMISE_SECONDS
        self._reoptimise_at = due if outdated and now < due else math.inf
        if outdated and now >= due:
            self._optimised = inputs, now
            return True
        return False

    def abandoned(self, snapshot: Snapshot) -> None:
        """Take note that the pass over this snapshot ended before it came to the backups."""
        if snapshot.reoptimise:
            self._optimised = None, -math.inf

    def note_drifted(self, drifted: Mapping[str, object], now: float) -> set[str]:
        """Record which pods are out of bounds. Return the gangs for which that has changed."""
        changed = self._cache.live_pods(drifted.keys() ^ self._drifted_since.keys())
        self._drifted_since = {uid: self._drifted_since.get(uid, now) for uid in drifted}
        return {pod.holder for pod in changed}

    def note_move(self, pod: PodRecord, now: float) -> None:
        self._moving = pod, now

    def movable(self, now: float) -> frozenset[str]:
        """Return the UIDs of the pods that may be moved now.

        There are none until the last moved pod is replaced, so two never count on the same place or budget.
        """
        self._asked_at = now
        if self._moving and (now >= self._moving[1] + _MOVE_SECONDS or self._is_replaced(*self._moving)):
            self._moving = None
        return frozenset(uid for uid, when in self._move_times().items() if when <= now and not self._moving)

    def _move_times(self) -> dict[str, float]:
        """Return when each drifted pod will have been out of bounds for long enough, if it may be moved."""
        cache, times = self._cache, {}
        for pod in cache.live_pods(self._drifted_since):
            applied = gang_state.applied if (gang_state := cache.gang_states.get(pod.holder)) else None
            allowed = applied and applied.policy.moves_pods and not applied.policy.shadow
            if applied and allowed and pod.holder not in cache.victims and cache.can_evict([pod]):
                times[pod.uid] = self._drifted_since[pod.uid] + values.duration(applied.spec.edge.move_after)
        return times

    def _is_replaced(self, moved: PodRecord, since: float) -> bool:
        claims = (pod.claim for pods in self._cache.monitored.values() for pod in pods)
        peers = (c.id for c in claims if (c.namespace, c.workload) == (moved.namespace, moved.workload))
        return any(
            p.uid != moved.uid and p.created >= math.floor(since) for p in self._cache.live_pods(peers)
        )
