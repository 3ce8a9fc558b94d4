"""Volcano's Job."""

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
    optional_number,
)
from huddle_operator.read.workloads.podgroups import hard_tier, unread_topology

VOLCANO_JOB = ResourceKind("batch.volcano.sh", "Job", "jobs")


def member(pod: Json, owner: Owner | None) -> Member | None:
    if owner is None or (owner.group, owner.kind) != VOLCANO_JOB[:2]:
        return None
    gang = GangId(pod["metadata"]["namespace"], "Job", owner.name, owner.uid)
    version = index_in(pod, "volcano.sh/job-version") or 0
    role, index = mark(pod, "volcano.sh/task-spec"), index_in(pod, "volcano.sh/task-index")
    return Member(gang, sys.modules[__name__], role, index, attempt=str(version), precedence=version)


def _acts_on_eviction(spec: Json) -> bool:
    """Return whether a policy of this Job or task restarts or ends more than the pod that was evicted."""
    return any(
        {"*", "PodEvicted", "PodFailed"}.intersection([each.get("event"), *(each.get("events") or ())])
        and each.get("action") != "RestartPod"
        for each in spec.get("policies") or ()
    )


def expected_pods(gang: GangId, pods: Sequence[Json], lookup: Lookup) -> ExpectedPods:
    if (obj := lookup(VOLCANO_JOB, gang.workload)) is None:
        return ExpectedPods()
    tasks = dig(obj, "spec", "tasks") or ()
    roles, least = [], optional_number(obj, "spec", "minAvailable")
    fewest = [number(task, "minAvailable", default=number(task, "replicas", default=0)) for task in tasks]
    by_task = least is None or least >= sum(fewest)  # otherwise Volcano ignores the tasks' minimums
    for index, task in enumerate(tasks):
        parts = task.get("partitionPolicy")
        segment = (level, number(parts, "partitionSize", default=1)) if (level := hard_tier(parts)) else None
        indices = range(number(task, "replicas", default=0))
        name, its_least = task.get("name") or f"default{index}", fewest[index] if by_task else None
        roles.append(Role(name, indices, task.get("template"), segment=segment, least=its_least))
    return ExpectedPods(
        roles,
        owner=obj,
        least=least,
        shrinks=not any(map(_acts_on_eviction, (obj["spec"], *tasks))),
        staged=any(task.get("dependsOn") for task in tasks),
        required=hard_tier(obj["spec"]),
        unmodelled=unread_topology(obj["spec"], *(task.get("partitionPolicy") for task in tasks)),
    )
