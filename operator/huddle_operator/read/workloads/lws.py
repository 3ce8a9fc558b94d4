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

LEADER_WORKER_SET = ResourceKind("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "leaderworkersets")
KINDS = (LEADER_WORKER_SET,)
_PREFIX = "leaderworkerset.sigs.k8s.io/"


def member(pod: Json, owner: Owner | None) -> Member | None:
    if not (name := mark(pod, _PREFIX + "name")):
        return None
    run, group = mark(pod, _PREFIX + "template-revision-hash"), mark(pod, _PREFIX + "group-index")
    gang = GangId(pod["metadata"]["namespace"], "LeaderWorkerSet", name, run, group)
    index = index_in(pod, _PREFIX + "worker-index")
    return Member(gang, sys.modules[__name__], "leader" if index == 0 else "worker", index)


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
    return ExpectedPods(roles, owner=obj, staged=staged, required=exclusive)
