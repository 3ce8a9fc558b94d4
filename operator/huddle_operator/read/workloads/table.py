"""The table of workload kinds, which drives the watches, `huddle plan`, `huddle inject` and suspension.

`kinds.yaml` has the built-in entries. An administrator adds others in the ConfigMap `huddle-kinds`.
A path is field names joined by dots, in which `*` is every item of a list or every value of a mapping.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import yaml
from pydantic import Field, StringConstraints, ValidationError, model_validator

from huddle_operator.api import names
from huddle_operator.api.base import Model, causes_of
from huddle_operator.api.crds import custom_resources
from huddle_operator.api.values import shown
from huddle_operator.errors import InputError, within
from huddle_operator.raw import Json, dig, group_of
from huddle_operator.read.workloads.base import (
    ExpectedPods,
    GangId,
    Lookup,
    Member,
    Owner,
    ResourceKind,
    Role,
    current,
    index_in,
    mark,
    number,
    optional_number,
)

#: The group, kind, namespace and name of the object that holds the added kinds.
ADDED_KINDS = ("", "ConfigMap", names.SYSTEM_NAMESPACE, "huddle-kinds")
MOST_NESTED = 5  # workloads inside workloads
#: With these readers, a running gang needs nothing from the workload's own object.
_UNWATCHED = ("none", "manifest", "deployment", "trainjob")

_Path = Annotated[str, StringConstraints(pattern=r"^(([\w-]+|\*)(\.([\w-]+|\*))*)?$")]
_Field = Annotated[str, StringConstraints(pattern=r"^([\w-]+(\.[\w-]+)*)?$")]  # a path with no `*`


class Found(NamedTuple):
    path: str  # as a message shows it, such as `spec.tasks[0]`
    key: str  # the last key that a `*` stood for, if it was in a mapping
    value: Any


def steps(path: str) -> list[str]:
    return path.split(".") if path else []


def follow(value: Any, path: Sequence[str], at: str = "", key: str = "") -> Iterator[Found]:
    """Yield each value at the path. It is part of `value`, and not a copy."""
    if value is None:
        return
    if not path:
        yield Found(at, key, value)
    elif path[0] == "*" and isinstance(value, list):
        for index, item in enumerate(value):
            yield from follow(item, path[1:], f"{at}[{index}]", key)
    elif not isinstance(value, dict):
        raise InputError(f"{at} must be a mapping, not {shown(value)}")
    else:
        for step in value if path[0] == "*" else path[:1]:
            last = str(step) if path[0] == "*" else key
            yield from follow(value.get(step), path[1:], f"{at}.{step}".lstrip("."), last)


def mappings(value: Any, path: str, at: str = "") -> Iterator[Found]:
    """Yield each value at the path, and raise InputError if one is not a mapping."""
    for found in follow(value, steps(path), at):
        if not isinstance(found.value, dict):
            raise InputError(f"{found.path} must be a mapping, not {shown(found.value)}")
        yield found


class RoleFields(Model):
    """Where a kind describes one role, or several. The other fields are paths from each match of `path`."""

    path: _Path = "spec"
    name: str = ""  # if not the match's `name` field, or its key in a mapping
    replicas: _Field = "replicas"
    template: _Field = "template"
    pod_spec: _Field = ""  # in place of `template`, where the match itself has the labels and annotations
    container: str = ""  # if the template is optional: the container of the one that `inject` adds

    def template_in(self, item: Json) -> Json | None:
        if not self.pod_spec:
            template: Json | None = dig(item, *steps(self.template))
            return template
        meta = {key: item[key] for key in ("labels", "annotations") if key in item}
        return {"metadata": meta, "spec": dig(item, *steps(self.pod_spec))}


class RunFields(Model):
    """Where a kind describes another workload that it makes."""

    path: _Path
    spec: _Field = "spec"  # from each match of `path`
    api_version: str = ""  # these two, if the match does not state them
    kind: str = ""
    copies: _Field = ""  # how many it makes of each
    named: _Field = ""  # the status field that names it once it is made


class PodLabels(Model):
    """The labels or annotations that a kind's controller puts on its pods."""

    workload: str = ""
    role: str = ""
    index: str = ""
    selector: dict[str, str] = Field(default_factory=dict)  # picks out pods that it does not own


class KindFields(Model):
    """What any entry may say of its kind, whether it is built in or added."""

    group: str
    kind: Annotated[str, StringConstraints(pattern=r"^[A-Z][A-Za-z0-9]*$")]
    plural: Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9-]*$")]
    roles: tuple[RoleFields, ...] = ()
    runs: tuple[RunFields, ...] = ()
    pod_labels: PodLabels = PodLabels()
    staged: bool = False  # some pods are made only after others run
    deadline: _Field = ""
    suspend: Literal["", "spec.suspend", "spec.runPolicy.suspend"] = ""
    replaces_pods: bool = False  # its controller makes a new pod for one that is evicted
    unread: tuple[_Path, ...] = ()  # fields that bear on placement, and that Huddle does not read

    @property
    def resource(self) -> ResourceKind:
        return ResourceKind(self.group, self.kind, self.plural)

    def unread_in(self, obj: Json) -> list[str]:
        return [found.path for path in self.unread for found in follow(obj, steps(path)) if found.value]


#: The kinds that the operator knows by their name alone, whatever the group.
_NAMES_IN_USE = {"Pod", "Node", "Namespace", "ConfigMap", *(model.__name__ for model in custom_resources())}


class _AddedKind(KindFields):
    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        labels = self.pod_labels
        if "." not in self.group or self.group == names.GROUP:
            raise ValueError("group: must be the API group of the kind's CRD")
        if BUILT_IN.get(self.group, self.kind):
            raise ValueError(f"kind: {self.kind} is built in")
        if self.kind in _NAMES_IN_USE:
            raise ValueError(f"kind: Huddle would confuse it with the {self.kind} that it already reads")
        if bool(self.roles) == bool(self.runs):
            raise ValueError("give either roles or runs")
        if not labels.role and (len(self.roles) > 1 or any("*" in role.path for role in self.roles)):
            raise ValueError("podLabels.role: is needed to tell the pods of several roles apart")
        if labels.selector and not labels.workload:
            raise ValueError("podLabels.selector: needs podLabels.workload")
        return self


class Entry(KindFields):
    """A kind in the table. Only a built-in one may set these further fields."""

    #: The module that reads what paths cannot say. With `fields` or `manifest`, the paths are all there is.
    reader: str = "fields"
    gangs: _Field = ""  # how many alike gangs it makes
    min_workers: _Field = ""  # the fewest pods of the role `worker` with which it can run
    suspend_needs: _Field = ""  # a field that must be true, or its controller rejects a suspension

    @property
    def wraps(self) -> bool:
        """Whether it runs as workloads of other kinds, which own the pods."""
        return bool(self.runs) or self.reader == "trainjob"

    @property
    def watched(self) -> bool:
        return not self.wraps and self.reader not in _UNWATCHED


@dataclass(frozen=True, eq=False)
class FieldReader:
    """The adapter for a kind that its entry describes in full."""

    entry: Entry

    def member(self, pod: Json, owner: Owner | None) -> Member | None:
        entry, labels = self.entry, self.entry.pod_labels
        if owner and owner[:2] == (entry.group, entry.kind):
            name, run = owner.name, owner.uid
        elif labels.selector and all(mark(pod, key) == value for key, value in labels.selector.items()):
            name, run = mark(pod, labels.workload), ""
        else:
            return None
        role = (mark(pod, labels.role) if labels.role else entry.roles[0].name).lower()
        gang = GangId(pod["metadata"]["namespace"], entry.kind, name, run)
        return Member(gang, self, role, index_in(pod, labels.index)) if name else None

    def expected_pods(self, gang: GangId, pods: Sequence[Json], lookup: Lookup) -> ExpectedPods:
        entry = self.entry
        if (obj := current(lookup, entry.resource, gang.workload, gang.run)) is None:
            hint = (
                f"its {entry.kind}, which was not found; Huddle must be able to list and watch {entry.plural}"
            )
            return ExpectedPods(unmodelled=() if BUILT_IN.get(entry.group, entry.kind) else (hint,))
        if not (roles := [role for fields in entry.roles for role in self._roles(fields, obj)]):
            raise InputError(f"{entry.roles[0].path}: is missing, so the {entry.kind} describes no pods")
        deadline = number(obj, *steps(entry.deadline), default=0) if entry.deadline else 0
        return ExpectedPods(
            roles,
            owner=obj,
            staged=entry.staged,
            deadline=deadline or None,
            unmodelled=tuple(f"the {entry.kind}'s {path}" for path in entry.unread_in(obj)),
        )

    def _roles(self, fields: RoleFields, obj: Json) -> Iterator[Role]:
        """Yield the roles in the order of their list. Those of a mapping go by name, with the workers last."""
        matches = sorted(mappings(obj, fields.path), key=lambda m: (m.key.lower() == "worker", m.key))
        labels, min_workers = self.entry.pod_labels, steps(self.entry.min_workers)
        for path, key, item in matches:
            name = fields.name or key or (item.get("name") if "*" in fields.path else "") or ""
            try:
                replicas = number(item, *steps(fields.replicas), default=1) if fields.replicas else 1
            except InputError as error:
                raise InputError(f"{path}.{error}") from None
            least = optional_number(obj, *min_workers) if min_workers and name.lower() == "worker" else None
            template = fields.template_in(item)
            yield Role(name.lower(), range(replicas), template, numbered=bool(labels.index), least=least)


class Table:
    """The built-in kinds and those that an administrator has added. It never changes."""

    def __init__(self, entries: Iterable[Entry], added: Mapping[str, Entry] | None = None) -> None:
        self.added = dict(added or {})  # by their keys in the ConfigMap
        self._entries = {(each.group, each.kind): each for each in (*entries, *self.added.values())}
        self.readers = {key: FieldReader(each) for key, each in self._entries.items()}

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries.values())

    def get(self, group: str, kind: str) -> Entry | None:
        return self._entries.get((group, kind))

    def of(self, obj: Json) -> Entry | None:
        return self.get(group_of(obj), str(obj.get("kind")))

    @cached_property
    def _by_owner(self) -> dict[tuple[str, str], FieldReader]:
        return {key: r for key, r in self.readers.items() if r.entry.watched and r.entry.reader == "fields"}

    @cached_property
    def _by_selector(self) -> list[FieldReader]:
        return [reader for reader in self._by_owner.values() if reader.entry.pod_labels.selector]

    def member(self, pod: Json, owner: Owner | None) -> Member | None:
        """Return the pod's place in a workload that the table describes in full, if it has one."""
        if owner and (reader := self._by_owner.get(owner[:2])):
            return reader.member(pod, owner)
        return next(filter(None, (reader.member(pod, owner) for reader in self._by_selector)), None)

    def is_added(self, pod: Json, owner: Owner | None) -> bool:
        """Return whether the pod belongs to a kind that an administrator has added."""
        return any(
            self.readers[each.resource[:2]].member(pod, owner) for each in self.added.values() if each.roles
        )

    @cached_property
    def named_by(self) -> dict[str, list[str]]:
        """The kinds whose name a pod may have in each label."""
        found: dict[str, list[str]] = {}
        for entry in self:
            found.setdefault(entry.pod_labels.workload, []).append(entry.kind)
        return found

    def with_added(self, config_map: Json | None) -> tuple["Table", list[str]]:
        """Return the table with just this ConfigMap's kinds added, and what is wrong with any of them.

        An entry that has become invalid keeps its last valid form.
        """
        added: dict[str, Entry] = {}
        faults = []
        for key, text in sorted((dig(config_map, "data") or {}).items()):
            try:
                with within(f"data.{key}"):
                    added[key] = _parse(text, added)
            except InputError as error:
                faults.append(str(error))
                added |= {key: self.added[key]} if key in self.added else {}
        return self if added == self.added else Table(BUILT_IN, added), faults

    def children(self, obj: Json) -> Iterator[tuple[RunFields, Found, Json]]:
        """Yield each workload that the object describes and makes. Its spec is part of `obj`, and not a copy."""
        entry = self.of(obj)
        for fields in entry.runs if entry else ():
            for found in mappings(obj, fields.path):
                item = found.value
                for path, _, spec in mappings(item, fields.spec, found.path):
                    whole = not fields.kind and fields.spec == "spec"
                    child = (
                        item
                        if whole
                        else {
                            "apiVersion": fields.api_version or item.get("apiVersion"),
                            "kind": fields.kind or item.get("kind"),
                            "metadata": item.get("metadata") or {},
                            "spec": spec,
                        }
                    )
                    yield fields, found._replace(path=path), child


def _parse(text: Any, earlier: Mapping[str, Entry]) -> Entry:
    try:
        data = yaml.safe_load(text) if isinstance(text, str) else None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(data, dict):
        raise InputError("must be the text of a YAML mapping with group, kind, plural and roles")
    try:
        entry = Entry(**dict(_AddedKind.model_validate(data)))
    except ValidationError as error:
        raise InputError(causes_of(error)) from None
    for key, other in earlier.items():
        if other.resource[:2] == entry.resource[:2]:
            raise InputError(f"kind: {entry.kind} is also in data.{key}")
    return entry


def makes_pods(obj: Json) -> bool:
    """Return whether an object seems to be a workload, because it has containers or asks for GPUs."""
    return group_of(obj) != names.GROUP and obj.get("kind") != "DaemonSet" and _has_pods(obj.get("spec"))


def _has_pods(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_pods, value))
    if not isinstance(value, dict):
        return False
    asks = "image" in value and "gpu" in str(value).lower()
    return asks or isinstance(value.get("containers"), list) or any(map(_has_pods, value.values()))


BUILT_IN = Table(
    map(Entry.model_validate, yaml.load(Path(__file__).with_name("kinds.yaml").read_text(), yaml.CSafeLoader))
)
