"""Reads ResourceQuotas, and what a pod would use of them, by the API server's rules."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from huddle_operator.api import values
from huddle_operator.errors import within
from huddle_operator.raw import Json, dig
from huddle_operator.read.requests import totals_of
from huddle_operator.read.selectors import required_terms
from huddle_placement.model.selectors import Requirement

#: A quota can bound the limits of these resources only, and may name their requests without a prefix.
_STANDARD = ("cpu", "memory", "ephemeral-storage")


@dataclass(frozen=True, slots=True)
class Usage:
    """What one pod counts for in a quota."""

    amounts: Mapping[str, int]  # by the names that `spec.hard` uses
    scopes: Mapping[str, str]  # the scopes that the pod is in; only PriorityClass has a value


@dataclass(frozen=True, slots=True)
class Quota:
    name: str
    hard: Mapping[str, int]
    left: Mapping[str, int]  # `hard` less `used`
    scopes: tuple[Requirement, ...]

    def covers(self, usage: Usage) -> bool:
        return all(scope.admits(usage.scopes.get(scope.key)) for scope in self.scopes)

    def counting(self, pods: Sequence[tuple[Usage, int]]) -> "Quota":
        """Return the quota with at least these pods as used. Each entry is one pod's usage and a number of pods."""
        covered = [(usage.amounts, count) for usage, count in pods if self.covers(usage)]
        left = {
            name: min(left, self.hard[name] - sum(each.get(name, 0) * count for each, count in covered))
            for name, left in self.left.items()
        }
        return replace(self, left=left)


class Headroom:
    """What is left of one namespace's quotas, as pods are counted against them."""

    def __init__(self, quotas: list[Quota]) -> None:
        self._left = [(quota, Counter(quota.left)) for quota in quotas]

    def admits(self, usage: Usage, pods: int) -> tuple[int, str]:
        """Return how many of these pods fit. If not all do, also return which quota stops the rest."""
        cause = ""
        for quota, left in self._left:
            for name in quota.left if quota.covers(usage) else ():
                if (each := usage.amounts.get(name)) and (fit := max(left[name], 0) // each) < pods:
                    pods, cause = fit, f"the ResourceQuota {quota.name} has too little {name} left"
        return pods, cause

    def take(self, usage: Usage, pods: int) -> None:
        """Count these pods as admitted. A negative number gives their share back."""
        for quota, left in self._left:
            if quota.covers(usage):
                left.subtract({name: pods * usage.amounts.get(name, 0) for name in quota.left})

    def left(self) -> dict[str, Mapping[str, int]]:
        """Return the amounts that remain, by the quota's name."""
        return {quota.name: left for quota, left in self._left}


def quota_of(obj: Json) -> Quota:
    """Read a ResourceQuota. One that has no `status.used` counts as unused."""
    hard = _amounts(dig(obj, "spec", "hard"), "spec.hard")
    used = _amounts(dig(obj, "status", "used"), "status.used")
    scopes = [Requirement(name, "Exists") for name in dig(obj, "spec", "scopes") or ()]
    for test in dig(obj, "spec", "scopeSelector", "matchExpressions") or ():
        scopes.append(Requirement(test["scopeName"], test["operator"], tuple(test.get("values") or ())))
    left = {name: amount - used.get(name, 0) for name, amount in hard.items()}
    return Quota(obj["metadata"]["name"], hard, left, tuple(scopes))


def _amounts(quantities: Json | None, field: str) -> dict[str, int]:
    with within(field):
        return {name: values.quantity(value, scale_of(name)) for name, value in (quantities or {}).items()}


def scale_of(name: str) -> int:
    """Return how many of Huddle's units make one of the quota's. CPU is counted in millicores."""
    return 1000 if name in ("cpu", "requests.cpu", "limits.cpu") else 1


def usage_of(pod: Json) -> Usage:
    requests, limits = totals_of(pod), totals_of(pod, limits=True)
    amounts = {"pods": 1, "count/pods": 1}
    amounts |= {f"requests.{name}": amount for name, amount in requests.items()}
    amounts |= {n: amount for n, amount in requests.items() if n in _STANDARD or n.startswith("hugepages-")}
    amounts |= {f"limits.{name}": amount for name, amount in limits.items() if name in _STANDARD}

    spec = pod["spec"]
    sized = any(each.get(name) for each in (requests, limits) for name in ("cpu", "memory"))
    scopes = {
        "NotBestEffort" if sized else "BestEffort": "",
        "NotTerminating" if spec.get("activeDeadlineSeconds") is None else "Terminating": "",
    }
    if name := spec.get("priorityClassName"):
        scopes["PriorityClass"] = name
    if _looks_across_namespaces(spec):
        scopes["CrossNamespacePodAffinity"] = ""
    return Usage(amounts, scopes)


def _looks_across_namespaces(spec: Json) -> bool:
    terms = []
    for kind in ("podAffinity", "podAntiAffinity"):
        preferred = dig(spec, "affinity", kind, "preferredDuringSchedulingIgnoredDuringExecution") or ()
        terms += [*required_terms(spec, kind), *(each["podAffinityTerm"] for each in preferred)]
    return any(term.get("namespaces") or term.get("namespaceSelector") is not None for term in terms)
