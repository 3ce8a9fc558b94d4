"""Pods that name their own gang, and pods that belong to nothing Huddle knows."""

import sys
from collections.abc import Sequence

from huddle_operator.api import names
from huddle_operator.raw import Json
from huddle_operator.read.workloads.base import (
    ExpectedPods,
    GangId,
    Lookup,
    Member,
    Owner,
    mark,
    workload_of,
)

_ALONE = "alone-"


def named(pod: Json) -> Member | None:
    name = mark(pod, names.GANG)
    if len(name) > names.MAX_ANNOTATION_LENGTH:  # the gang is refused, and its name is printed with the cause
        name = name[:60] + "..."
    return Member(GangId(pod["metadata"]["namespace"], "Pod", name), sys.modules[__name__]) if name else None


def member(pod: Json, owner: Owner | None) -> Member:
    """The pods of an unknown controller are one gang. A bare pod, or a Deployment's, is a gang of one."""
    meta = pod["metadata"]
    kind, name = workload_of(pod, owner)
    if owner and (owner.kind not in ("ReplicaSet", "DaemonSet") or mark(pod, names.GANG_SIZE)):
        run = "" if kind == "Deployment" else owner.uid  # all its revisions are one gang
        return Member(GangId(meta["namespace"], kind, name, run), sys.modules[__name__])
    part = meta["name"].removeprefix(f"{name}-") if owner else ""
    return Member(GangId(meta["namespace"], kind, name, _ALONE + meta["uid"], part), sys.modules[__name__])


def expected_pods(gang: GangId, pods: Sequence[Json], lookup: Lookup) -> ExpectedPods:
    if not gang.run.startswith(_ALONE):
        known = gang.kind in ("Pod", "Job", "Deployment") or any(mark(pod, names.GANG_SIZE) for pod in pods)
        return ExpectedPods(unmodelled=() if known else (f"the size and rules that its {gang.kind} states",))
    return ExpectedPods(size=1, owner={"apiVersion": "v1", "kind": "Pod", **pods[0]} if pods else None)
