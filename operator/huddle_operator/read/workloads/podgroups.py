"""The PodGroups of Volcano, of coscheduling and of Kubernetes itself. Each gives a least size."""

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
    index_in,
    mark,
    number,
    optional_number,
)
from huddle_operator.read.workloads.job import INDEX

VOLCANO = ResourceKind("scheduling.volcano.sh", "PodGroup", "podgroups")
COSCHEDULING = ResourceKind("scheduling.x-k8s.io", "PodGroup", "podgroups")
NATIVE = ResourceKind("scheduling.k8s.io", "PodGroup", "podgroups")
WORKLOAD = ResourceKind("scheduling.k8s.io", "Workload", "workloads")  # holds the groups in Kubernetes 1.35
KINDS = (VOLCANO, COSCHEDULING, NATIVE, WORKLOAD)
API_GROUPS = {kind.group for kind in KINDS}


def volcano_group(pod: Json) -> str:
    return mark(pod, "scheduling.k8s.io/group-name") or mark(pod, "scheduling.volcano.sh/group-name")


def member(pod: Json, owner: Owner | None) -> Member | None:
    namespace = pod["metadata"]["namespace"]
    if name := dig(pod, "spec", "schedulingGroup", "podGroupName"):
        gang = GangId(namespace, "PodGroup", name, NATIVE.group)
    elif reference := dig(pod, "spec", "workloadRef"):
        part = "-".join(filter(None, (reference["podGroup"], reference.get("podGroupReplicaKey"))))
        gang = GangId(namespace, "Workload", reference["name"], reference["podGroup"], part)
    elif name := mark(pod, "scheduling.x-k8s.io/pod-group"):
        gang = GangId(namespace, "PodGroup", name, COSCHEDULING.group)
    elif (name := volcano_group(pod)) and not name.startswith("podgroup-"):  # Volcano makes those for any pod
        gang = GangId(namespace, "PodGroup", name, VOLCANO.group)
    else:
        return None
    role = mark(pod, "volcano.sh/task-spec") or (owner.name if owner else "")
    index = index_in(pod, "volcano.sh/task-index" if mark(pod, "volcano.sh/task-index") else INDEX)
    return Member(gang, sys.modules[__name__], role, index)


def expected_pods(gang: GangId, pods: Sequence[Json], lookup: Lookup) -> ExpectedPods:
    kind = WORKLOAD if gang.kind == "Workload" else next(kind for kind in KINDS if kind.group == gang.run)
    if (obj := lookup(kind, gang.workload)) is None:
        return ExpectedPods(missing=f"{kind.kind} {gang.workload} ({kind.group})")
    if kind is WORKLOAD:
        group = next((g for g in dig(obj, "spec", "podGroups") or () if g["name"] == gang.run), None)
        least = optional_number(group, "policy", "gang", "minCount")
        return ExpectedPods(size=least or 1, least=least, owner=obj)
    if kind is NATIVE:
        keys = [each["key"] for each in dig(obj, "spec", "schedulingConstraints", "topology") or ()]
        least = optional_number(obj, "spec", "schedulingPolicy", "gang", "minCount")
        return ExpectedPods(size=least or 1, least=least, owner=obj, required=keys[0] if keys else "")
    return ExpectedPods(
        size=number(obj, "spec", "minMember", default=1),
        least=None if dig(obj, "spec", "minTaskMember") else optional_number(obj, "spec", "minMember"),
        owner=obj,
        required=hard_tier(obj.get("spec")),
        unmodelled=unread_topology(obj.get("spec")),
    )


def _hard(spec: Json | None) -> Json:
    topology = dig(spec, "networkTopology") or {}
    return topology if topology.get("mode", "hard") == "hard" else {}


def hard_tier(spec: Json | None) -> str:
    """Return the level that Volcano's networkTopology requires by name."""
    return str(_hard(spec).get("highestTierName") or "")


def unread_topology(*specs: Json | None) -> tuple[str, ...]:
    numbered = any(_hard(spec).get("highestTierAllowed") is not None for spec in specs)
    grouped = any(dig(spec, "subGroupPolicy") for spec in specs)
    return ("Volcano's highestTierAllowed (use highestTierName)",) * numbered + (
        "Volcano's subGroupPolicy",
    ) * grouped
