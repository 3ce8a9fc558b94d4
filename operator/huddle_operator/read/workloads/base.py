"""What a workload's adapter says: which gang a pod is in, and who should be in that gang."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from huddle_operator.api import values
from huddle_operator.errors import InputError
from huddle_operator.raw import Json, dig, group_of, has_condition
from huddle_operator.read.workloads.stamps import Stamp

_VOLCANO_ENDS = ("Completing", "Completed", "Failed", "Aborting", "Aborted", "Terminating", "Terminated")


class ResourceKind(NamedTuple):
    group: str
    kind: str
    plural: str


class Owner(NamedTuple):
    group: str
    kind: str
    name: str
    uid: str
    api_version: str


class GangId(NamedTuple):
    namespace: str
    kind: str  # of the workload
    workload: str
    run: str = ""  # tells the workload from an earlier one of the same name
    part: str = ""  # where a workload makes several gangs

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}/{self.run}"

    @property
    def name(self) -> str:
        return f"{self.workload}-{self.part}" if self.part else self.workload


@dataclass(frozen=True, slots=True)
class Member:
    gang: GangId
    adapter: "Adapter"
    role: str = ""
    index: int | None = None  # within the role; None if its pods are not numbered
    base: "Member | None" = None  # what it would be, had it not joined a group that spans workloads
    #: What it would be, had Huddle not read its group. A gang that was stored under that key keeps it.
    former: "Member | None" = None
    attempt: str = ""  # the restart or revision that the pod belongs to
    precedence: int = 0  # the newest pod of the highest precedence tells which attempt is the current one

    def role_in_group(self, role: str) -> str:
        """Return what one of its workload's roles is called in a group that spans workloads."""
        return f"{self.gang.name} {role}".strip()

    def joining(self, base: "Member | None") -> "Member":
        """Return this member of a group with the role and index that its own workload gives it, if any."""
        if base is None:
            return self
        return Member(self.gang, self.adapter, base.role_in_group(base.role), base.index, base)


@dataclass(frozen=True, slots=True)
class Role:
    name: str
    indices: Sequence[int]  # of the pods that should exist now; only their number counts if they have none
    template: Json | None = None
    group: str = ""  # what Kueue calls a pod set, if that is several roles
    first: int = 0  # the index of its lowest rank
    width: int | None = None  # how many ranks it spans, if not as many as `indices`
    numbered: bool = True
    completions: int | None = None  # if a pod that succeeds is followed by another: how many there are in all
    within: str = ""  # a node label whose value its pods must share
    segment: tuple[str, int] | None = None  # a level, and how many consecutive pods share a domain of it
    least: int | None = None  # the fewest pods with which it can run, if the workload says that it is elastic
    hosts: int = 1  # how many of its pods make one replica, which is of use only whole
    #: If set, this stands for many alike roles, `name-0`, `name-1` and so on, as a JobSet's replicas are.
    copies: range | None = None

    @property
    def size(self) -> int:
        """How many pods one copy should have now. Unlike `len`, this takes a range of any length."""
        indices = self.indices
        return max(indices.stop - indices.start, 0) if isinstance(indices, range) else len(indices)

    @property
    def ranks(self) -> int:
        return self.width or self.size

    @property
    def times(self) -> int:
        return 1 if self.copies is None else len(self.copies)

    def copy(self, number: int) -> "Role":
        return replace(self, name=f"{self.name}-{number}", copies=None)

    def unfolded(self) -> Iterator["Role"]:
        """Yield each role that this one stands for."""
        return iter((self,)) if self.copies is None else map(self.copy, self.copies)


def unfold(roles: Sequence[Role], names: Iterable[str]) -> list[Role]:
    """Return the roles in order, with each copy that has one of these names as a role of its own."""
    numbers: dict[str, set[int]] = {}
    for name in names:
        stem, _, digits = name.rpartition("-")
        if digits.isdecimal() and len(digits) < 10:
            numbers.setdefault(stem, set()).add(int(digits))
    found = []
    for role in roles:
        if (rest := role.copies) is None:
            found.append(role)
            continue
        for number in sorted(filter(rest.__contains__, numbers.get(role.name, ()))):
            found += [replace(role, copies=range(rest.start, number)), role.copy(number)]
            rest = range(number + 1, rest.stop)
        found.append(replace(role, copies=rest))
    return [role for role in found if role.times]


@dataclass(frozen=True, slots=True)
class ExpectedPods:
    roles: Sequence[Role] = ()
    size: int | None = None  # where there are no roles to count; None if it cannot be known
    owner: Json | None = None
    staged: bool = False  # some pods are made only after others run, so room is held from the templates
    required: str = ""  # a level that the workload's own spec requires
    deadline: float | None = None
    missing: str = ""  # the object that must exist before the gang can be judged
    unmodelled: tuple[str, ...] = ()
    least: int | None = None  # the fewest pods with which it can run, whatever their roles
    shrinks: bool = True  # False: its controller stops all its pods if one is evicted
    since: float = math.inf  # its age, if the workload is only one run of another that outlives it
    dropped: bool = False  # the workload lives on, but has been scaled down and no longer wants this gang
    #: Returns what admission will add to the pod of a role with an index and a priority.
    stamps: Callable[[Role, int, int], tuple[Stamp, ...]] = lambda role, index, priority: ()

    @property
    def count(self) -> int | None:
        return sum(role.size * role.times for role in self.roles) if self.roles else self.size


#: An object of the gang's namespace, by kind and name.
Lookup = Callable[[ResourceKind, str], Json | None]


class Adapter(Protocol):
    """A module of this package, or a `table.FieldReader`."""

    def member(self, pod: Json, owner: Owner | None) -> Member | None:
        """Return the pod's gang, role and index, or None if it is not of this kind of workload."""

    def expected_pods(self, gang: GangId, pods: Sequence[Json], lookup: Lookup) -> ExpectedPods:
        """Return the pods that the gang should have. The size is unchecked, so do no work for each pod."""


def owner_of(obj: Json) -> Owner | None:
    references = obj["metadata"].get("ownerReferences")
    if not references:
        return None
    chosen = next((each for each in references if each.get("controller")), references[0])
    return Owner(
        group_of(chosen), chosen["kind"], chosen["name"], chosen.get("uid", ""), chosen.get("apiVersion", "")
    )


def workload_of(pod: Json, owner: Owner | None) -> tuple[str, str]:
    """Return the kind and name that a person would know the pod by."""
    if owner is None:
        return "Pod", pod["metadata"]["name"]
    if owner.kind == "ReplicaSet" and (suffix := mark(pod, "pod-template-hash")):
        return "Deployment", owner.name.removesuffix(f"-{suffix}")
    return owner.kind, owner.name


def mark(obj: Json, key: str) -> str:
    """Return the annotation with this key, or else the label, or else an empty string."""
    meta = obj.get("metadata") or {}
    return (meta.get("annotations") or {}).get(key) or (meta.get("labels") or {}).get(key) or ""


def index_in(pod: Json, key: str) -> int | None:
    text = mark(pod, key)
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


def number(obj: Json | None, *path: str, default: int) -> int:
    """Return a count from a workload's spec."""
    value = dig(obj, *path)
    try:
        if isinstance(value, str) and value.isdigit():
            raise InputError(f"{value!r} is text; write it without quotes")
        return default if value is None else values.count(value)
    except InputError as error:
        raise InputError(f"{'.'.join(path)}: {error}") from None


def optional_number(obj: Json | None, *path: str) -> int | None:
    return None if dig(obj, *path) is None else number(obj, *path, default=0)


def stated_size(pods: Sequence[Json], key: str) -> int | None:
    """Return the size that the pods give under this key. They must agree."""
    first_with = {text: pod["metadata"]["name"] for pod in reversed(pods) if (text := mark(pod, key))}
    if len(first_with) > 1:
        sides = [f"{values.shown(text)} on pod {name}" for text, name in sorted(first_with.items())[:2]]
        raise InputError(f"{key}: the pods disagree: {' but '.join(sides)}")
    try:
        return values.count(next(iter(first_with)), least=1) if first_with else None
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def has_ended(obj: Json) -> bool:
    """Return whether the workload makes no pods now, because it is suspended or over."""
    return is_suspended(obj) or is_over(obj)


def is_suspended(obj: Json) -> bool:
    return bool(dig(obj, "spec", "suspend") or dig(obj, "spec", "runPolicy", "suspend"))


def is_over(obj: Json) -> bool:
    """Return whether the workload has finished or is being deleted."""
    return bool(
        obj["metadata"].get("deletionTimestamp")
        or has_succeeded(obj)
        or has_condition(obj, "Failed", "FailureTarget")
        or dig(obj, "status", "terminalState")  # JobSet
        or (isinstance(state := dig(obj, "status", "state"), dict) and state.get("phase") in _VOLCANO_ENDS)
    )


def has_succeeded(obj: Json) -> bool:
    return has_condition(obj, "Complete", "Completed", "Succeeded", "SuccessCriteriaMet")


def current(lookup: Lookup, kind: ResourceKind, name: str, uid: str) -> Json | None:
    """Return the object, unless it is a later one of the same name."""
    obj = lookup(kind, name)
    return obj if obj and (not uid or obj["metadata"].get("uid", uid) == uid) else None
