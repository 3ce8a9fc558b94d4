"""What pods ask of their gang through another scheduler's API. This does not depend on who owns them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads import koordinator, podgroups
from huddle_operator.read.workloads.base import Lookup, mark
from huddle_operator.read.workloads.podgroups import Demand

KAI_REQUIRED = "kai.scheduler/topology-required-placement"
#: Annotations with which other schedulers are told where a gang must go, or how large it is.
_UNREAD = {
    "gang.scheduling.koordinator.sh/network-topology-spec",
    "pod-group.scheduling.sigs.k8s.io/min-available",
    "volcano.sh/network-topology-highest-tier",
    "yunikorn.apache.org/task-groups",
}


@dataclass(slots=True)
class Demands:
    rules: list[Demand] = field(default_factory=list)
    unmodelled: list[str] = field(default_factory=list)
    missing: str = ""  # a group without which kube-scheduler binds none of the pods


def demands_of(
    pods: Sequence[Json], templates: Sequence[Json], owner: Json | None, lookup: Lookup
) -> Demands:
    """Return what a gang's pods, their templates and their workload ask for, in groups and in annotations."""
    found = Demands()
    for group in dict.fromkeys(filter(None, map(podgroups.group_of, (*pods, *templates)))):
        if (obj := lookup(group.kind, group.name)) is not None:
            rules = list(podgroups.demands_in(group, obj))
            found.rules += (rule._replace(least=0) if group.generated else rule for rule in rules)
            if group.generated and not templates and rules[0].least > len(pods):
                found.unmodelled.append(f"the minimum of the generated {group.title}")
            found.unmodelled += podgroups.unread_in(obj)
        elif group.kind.group == podgroups.NATIVE.group:
            found.missing = group.title
        elif not group.generated:
            found.unmodelled.append(f"the rules of the {group.title}, which was not found")
    least, elsewhere = koordinator.minimums(pods)
    for name, count in least.items():
        found.rules.append(Demand("Koordinator's gang group", count, key=koordinator.NAME, values=(name,)))
    found.unmodelled += (f"the tie to Koordinator's gang {name}, in another namespace" for name in elsewhere)
    if level := mark(owner or {}, KAI_REQUIRED):
        found.rules.append(Demand(KAI_REQUIRED, level=level))
    keys = {key for each in (*pods, owner) for key in dig(each, "metadata", "annotations") or ()}
    found.unmodelled += sorted(keys & _UNREAD)
    return found
