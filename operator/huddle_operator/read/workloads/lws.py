"""LeaderWorkerSet. Each group of a leader and its workers is a gang."""

import sys
from collections.abc import Sequence

from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads.base import (
    ExpectedPods,
    GangId,
    Lookup,
    Member,
    Owner,
    ResourceKind,
    Role,
    index_in,
    mark,
    number,
    stated_size,
)
from huddle_operator.read.workloads.statefulset import STATEFUL_SET

LEADER_WORKER_SET = ResourceKind("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "leaderworkersets")
KINDS = (LEADER_WORKER_SET, STATEFUL_SET)
_PREFIX = "leaderworkerset.sigs.k8s.io/"


def member(pod: Json, owner: Owner | None) -> Member | None:
    if not (name := mark(pod, _PREFIX + "name")):
        return None
    revision, group = mark(pod, _PREFIX + "template-revision-hash"), mark(pod, _PREFIX + "group-index")
    gang = GangId(pod["metadata"]["namespace"], "LeaderWorkerSet", name, part=group)
    index = index_in(pod, _PREFIX + "worker-index")
    role = "leader" if index == 0 else "worker"  # workers are made from their leader's revision
    return Member(gang, sys.modules[__name__], role, index, attempt=revision, precedence=int(index == 0))


def expected_pods(gang: GangId, pods: Sequence[Json], lookup: Lookup) -> ExpectedPods:
    obj = lookup(LEADER_WORKER_SET, gang.workload)
    group = dig(obj, "spec", "leaderWorkerTemplate") or {}
    size = stated_size(pods, _PREFIX + "size") or number(group, "size", default=1)
    worker = group.get("workerTemplate")
    roles = [
        Role("leader", [0], group.get("leaderTemplate") or worker),
        Role("worker", range(1, size), worker, first=1),
    ]
    exclusive = mark(obj or {}, _PREFIX + "exclusive-topology")
    staged = bool(exclusive) or dig(obj, "spec", "startupPolicy") == "LeaderReady"
    dropped = gang.part.isdecimal() and int(gang.part[:10]) >= _groups(gang, obj, lookup)
    return ExpectedPods(roles, owner=obj, staged=staged, required=exclusive, dropped=dropped)


def _groups(gang: GangId, obj: Json | None, lookup: Lookup) -> int:
    """Return how many groups there should be. The leaders' StatefulSet also counts those of a surge."""
    return number(lookup(STATEFUL_SET, gang.workload) or obj, "spec", "replicas", default=1)
