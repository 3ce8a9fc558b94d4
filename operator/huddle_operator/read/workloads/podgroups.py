"""The objects that pods name as their group: PodGroups, Kubernetes 1.35's Workload, and Grove's PodGang.

A group asks for a least number of pods, and may ask that they share a domain. It is also the gang of any pods
that no larger workload claims.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads import koordinator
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
)
from huddle_operator.read.workloads.job import INDEX

VOLCANO = ResourceKind("scheduling.volcano.sh", "PodGroup", "podgroups")
COSCHEDULING = ResourceKind("scheduling.x-k8s.io", "PodGroup", "podgroups")
NATIVE = ResourceKind("scheduling.k8s.io", "PodGroup", "podgroups")
WORKLOAD = ResourceKind("scheduling.k8s.io", "Workload", "workloads")  # holds the groups in Kubernetes 1.35
KAI = ResourceKind("scheduling.run.ai", "PodGroup", "podgroups")
GROVE = ResourceKind("scheduler.grove.io", "PodGang", "podgangs")
KINDS = (VOLCANO, COSCHEDULING, NATIVE, WORKLOAD, KAI, GROVE)
API_GROUPS = {kind.group for kind in KINDS}

_TASK, _SUBGROUP, _CLIQUE = "volcano.sh/task-spec", "kai.scheduler/subgroup-name", "grove.io/podclique"
_INDEXES = ("volcano.sh/task-index", "grove.io/podclique-pod-index", INDEX)
#: Volcano and KAI make a group for any workload that has none, with a name that begins so.
_GENERATED = {VOLCANO: "podgroup-", KAI: "pg-"}


class Group(NamedTuple):
    kind: ResourceKind
    name: str
    entry: str = ""  # which of a Workload's groups it is
    replica: str = ""

    @property
    def generated(self) -> bool:
        """Whether a scheduler made it to mirror a workload, which then is the gang."""
        return self.name.startswith(_GENERATED.get(self.kind, ()))

    @property
    def title(self) -> str:
        return f"{self.kind.kind} {self.name} ({self.kind.group})"


class Demand(NamedTuple):
    """A rule about some of a gang's pods: how many there must be, and a level at which they share a domain."""

    source: str  # what a message calls it
    least: int = 0
    level: str = ""
    group: Group | None = None  # if set, it is only about the pods of this group
    key: str = ""  # if set, it is only about the pods with one of `values` in this label or annotation
    values: tuple[str, ...] = ()

    def selects(self, pod: Json) -> bool:
        if self.key:
            return mark(pod, self.key) in self.values and (
                not self.group or group_of(pod) in (None, self.group)
            )
        return not self.group or group_of(pod) == self.group


def volcano_group(pod: Json) -> str:
    return mark(pod, "scheduling.k8s.io/group-name") or mark(pod, "scheduling.volcano.sh/group-name")


def group_of(pod: Json) -> Group | None:
    """Return the group that a pod or a template names."""
    if name := dig(pod, "spec", "schedulingGroup", "podGroupName"):
        return Group(NATIVE, name)
    if named := dig(pod, "spec", "workloadRef"):
        return Group(WORKLOAD, named["name"], named["podGroup"], named.get("podGroupReplicaKey") or "")
    if name := mark(pod, "scheduling.x-k8s.io/pod-group"):
        return Group(COSCHEDULING, name)
    if name := mark(pod, "grove.io/podgang"):
        return Group(GROVE, name)
    if name := volcano_group(pod):
        return Group(VOLCANO, name)
    name = dig(pod, "metadata", "annotations", "pod-group-name")
    return Group(KAI, name) if name else None


def member(pod: Json, owner: Owner | None) -> Member | None:
    group = group_of(pod)
    if group is None or group.generated:
        return None
    part = "-".join(filter(None, (group.entry, group.replica)))
    gang = GangId(
        pod["metadata"]["namespace"], group.kind.kind, group.name, group.entry or group.kind.group, part
    )
    role = mark(pod, _TASK) or (owner.name if owner else "")
    index = index_in(pod, next((key for key in _INDEXES if mark(pod, key)), INDEX))
    return Member(gang, sys.modules[__name__], role, index)


def expected_pods(gang: GangId, pods: Sequence[Json], lookup: Lookup) -> ExpectedPods:
    kind = WORKLOAD if gang.kind == "Workload" else next(kind for kind in KINDS if kind.group == gang.run)
    group = Group(kind, gang.workload, gang.run if kind is WORKLOAD else "")
    if (obj := lookup(kind, gang.workload)) is None:
        return ExpectedPods(missing=group.title)
    whole, *parts = demands_in(group, obj)
    by_part = any(part.key and part.least for part in parts)  # then not just any pods make up the minimum
    return ExpectedPods(
        size=whole.least or 1, least=None if by_part else whole.least or None, owner=obj, required=whole.level
    )


def demands_in(group: Group, obj: Json) -> Iterator[Demand]:
    """Yield what the group asks of all its pods, and then what it asks of some of them."""
    spec, whole = obj.get("spec") or {}, Demand(f"the {group.kind.kind} {group.name}", group=group)
    if group.kind == WORKLOAD:
        entry = next((each for each in spec.get("podGroups") or () if each["name"] == group.entry), None)
        yield whole._replace(least=number(entry, "policy", "gang", "minCount", default=0))
    elif group.kind == NATIVE:
        least = number(spec, "schedulingPolicy", "gang", "minCount", default=0)
        keys = [each["key"] for each in dig(spec, "schedulingConstraints", "topology") or ()]
        yield from (whole._replace(least=least, level=key) for key in keys or [""])
    elif group.kind == KAI:
        yield from _of_kai(whole, spec)
    elif group.kind == GROVE:
        yield from _of_grove(whole, spec)
    else:
        yield whole._replace(least=number(spec, "minMember", default=0), level=hard_tier(spec))
        for task in spec.get("minTaskMember") or ():
            yield whole._replace(
                least=number(spec, "minTaskMember", task, default=0), key=_TASK, values=(task,)
            )


def _of_kai(whole: Demand, spec: Json) -> Iterator[Demand]:
    def level(part: Json) -> str:
        return dig(part, "topologyConstraint", "requiredTopologyLevel") or ""

    yield whole._replace(least=number(spec, "minMember", default=0), level=level(spec))
    children: dict[str, list[str]] = {}
    for part in spec.get("subGroups") or ():
        children.setdefault(part.get("parent") or "", []).append(part["name"])
    for part in spec.get("subGroups") or ():
        family = [part["name"]]
        for name in family:  # subgroups nest, and a pod names only the innermost
            family += (child for child in children.get(name, ()) if child != family[0])
            del family[len(spec["subGroups"]) :]
        least = number(part, "minMember", default=0) if len(family) == 1 else 0
        yield whole._replace(least=least, level=level(part), key=_SUBGROUP, values=tuple(family))


def _of_grove(whole: Demand, spec: Json) -> Iterator[Demand]:
    def level(part: Json) -> str:
        return dig(part, "topologyConstraint", "packConstraint", "required") or ""

    cliques = spec.get("podgroups") or ()
    least = [number(clique, "minReplicas", default=1) for clique in cliques]
    yield whole._replace(least=sum(least), level=level(spec))
    for clique, count in zip(cliques, least, strict=True):
        yield whole._replace(least=count, level=level(clique), key=_CLIQUE, values=(clique["name"],))
    for part in spec.get("topologyConstraintGroupConfigs") or ():
        yield whole._replace(level=level(part), key=_CLIQUE, values=tuple(part.get("podGroupNames") or ()))


def unread_in(obj: Json) -> tuple[str, ...]:
    """Name the rules of a group that Huddle does not apply."""
    tied = (f"{koordinator.GROUPS} on a PodGroup (put it on the pods)",) * bool(mark(obj, koordinator.GROUPS))
    return unread_topology(obj.get("spec")) + tied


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
