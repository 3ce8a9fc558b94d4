"""LeaderWorkerSet. Each group of a leader and its workers is a gang."""

import sys
from collections.abc import Callable, Sequence
from functools import cache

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
from huddle_operator.read.workloads.stamps import Stamp, unit_key
from huddle_operator.read.workloads.statefulset import STATEFUL_SET

LEADER_WORKER_SET = ResourceKind("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "leaderworkersets")
_PREFIX = "leaderworkerset.sigs.k8s.io/"
_GROUP_KEY, _SUBGROUP_KEY = _PREFIX + "group-key", _PREFIX + "subgroup-key"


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
    return ExpectedPods(
        roles,
        owner=obj,
        staged=staged,
        required=exclusive,
        dropped=dropped,
        stamps=_stamps(gang, obj or {}, pods, size),
    )


def _stamps(
    gang: GangId, obj: Json, pods: Sequence[Json], size: int
) -> Callable[[Role, int, int], tuple[Stamp, ...]]:
    """Every pod gets the keys of its group and its subgroup, and the affinities that keep either exclusive."""
    policy = dig(obj, "spec", "leaderWorkerTemplate", "subGroupPolicy")
    width = number(policy, "subGroupSize", default=0)
    leader_apart = dig(policy, "subGroupPolicyType") == "LeaderExcluded"
    group_key = (mark(pods[0], _GROUP_KEY) if pods else "") or unit_key(gang.namespace, gang.name)
    keys = cache(lambda: {mark(pod, _PREFIX + "subgroup-index"): mark(pod, _SUBGROUP_KEY) for pod in pods})

    def stamps(role: Role, index: int, priority: int) -> tuple[Stamp, ...]:
        group = Stamp(_GROUP_KEY, group_key, "" if index else mark(obj, _PREFIX + "exclusive-topology"))
        if not width or (leader_apart and not index):
            return (group,)
        extra = bool(size % width) and not (size - 1) % width  # the leader is one more in the first subgroup
        subgroup = str(max(index - extra, 0) // width)
        key = keys().get(subgroup) or unit_key(gang.name, subgroup)
        return group, Stamp(
            _SUBGROUP_KEY, key, mark(obj, _PREFIX + "subgroup-exclusive-topology"), attracts=True
        )

    return stamps


def _groups(gang: GangId, obj: Json | None, lookup: Lookup) -> int:
    """Return how many groups there should be. The leaders' StatefulSet also counts those of a surge."""
    return number(lookup(STATEFUL_SET, gang.workload) or obj, "spec", "replicas", default=1)
