"""Kueue's groups of plain pods."""

import sys
from collections.abc import Mapping, Sequence

from huddle_operator.raw import Json
from huddle_operator.read.workloads.base import (
    ExpectedPods,
    GangId,
    Lookup,
    Member,
    Owner,
    index_in,
    mark,
    stated_size,
)

PREFIX = "kueue.x-k8s.io/"


def manages(labels: Mapping[str, str]) -> bool:
    """Return whether the labels of a pod or a workload show that Kueue admits it."""
    return any(PREFIX + key in labels for key in ("queue-name", "podset", "managed"))


def member(pod: Json, owner: Owner | None) -> Member | None:
    if not (name := mark(pod, PREFIX + "pod-group-name")):
        return None
    index = index_in(pod, mark(pod, PREFIX + "pod-group-pod-index-label") or PREFIX + "pod-group-pod-index")
    gang = GangId(pod["metadata"]["namespace"], "Pod", name, "kueue")
    return Member(gang, sys.modules[__name__], mark(pod, PREFIX + "role-hash"), index)


def expected_pods(gang: GangId, pods: Sequence[Json], lookup: Lookup) -> ExpectedPods:
    return ExpectedPods(size=stated_size(pods, PREFIX + "pod-group-total-count"))
