"""The objects other than pods, nodes and Gangs, kept by kind and name."""

from collections import Counter
from collections.abc import Iterator
from typing import TypeVar, cast

from huddle_operator.api import names
from huddle_operator.api.base import CustomResource
from huddle_operator.errors import InputError
from huddle_operator.raw import Json, describe
from huddle_operator.read.kinds import (
    CLUSTER_SCOPED,
    MODELS,
    key_of,
)
from huddle_operator.read.workloads.base import ResourceKind
from huddle_operator.read.workloads.table import ADDED_KINDS, BUILT_IN

R = TypeVar("R", bound=CustomResource)


class Store:
    def __init__(self) -> None:
        self._objects: dict[tuple[str, str], dict[tuple[str, str], Json]] = {}
        self._models: dict[str, dict[str, CustomResource]] = {kind: {} for kind in MODELS}
        #: Why a resource of Huddle's is invalid, by kind and name. Its last valid spec stays in force.
        self.refused: dict[tuple[str, str], str] = {}
        self._changes: Counter[tuple[str, str]] = Counter()
        self.kinds = BUILT_IN  # of workload, with those that an administrator has added

    def put(self, obj: Json) -> Json | None:
        """Store the object, and return the one that it replaces.

        An invalid resource of Huddle's is stored too, and then raises InputError.
        """
        group, kind, namespace, name = key_of(obj)
        self._changes[group, kind] += 1
        obj["metadata"].pop("managedFields", None)
        objects = self._objects.setdefault((group, kind), {})
        old, objects[namespace, name] = objects.get((namespace, name)), obj
        if group == names.GROUP and kind in MODELS:
            try:
                self._models[kind][name] = MODELS[kind].parse(obj)
            except InputError as error:
                self.refused[kind, name] = str(error)
                raise
            self.refused.pop((kind, name), None)
        elif (group, kind, namespace, name) == ADDED_KINDS:
            self.kinds, faults = self.kinds.with_added(obj)
            if faults:
                raise InputError(f"{describe(obj)}: {'; '.join(faults)}")
        return old

    def drop(self, obj: Json) -> None:
        group, kind, namespace, name = key_of(obj)
        self._changes[group, kind] += 1
        self._objects.get((group, kind), {}).pop((namespace, name), None)
        if group == names.GROUP and kind in MODELS:
            self._models[kind].pop(name, None)
            self.refused.pop((kind, name), None)
        elif (group, kind, namespace, name) == ADDED_KINDS:
            self.kinds = BUILT_IN

    def get(self, kind: ResourceKind, namespace: str, name: str) -> Json | None:
        return self._objects.get(kind[:2], {}).get(("" if kind.kind in CLUSTER_SCOPED else namespace, name))

    def all(self, kind: ResourceKind) -> Iterator[Json]:
        return iter(self._objects.get(kind[:2], {}).values())

    def changes(self, kind: ResourceKind) -> int:
        """Return a number that grows whenever an object of this kind is stored or dropped."""
        return self._changes[kind[:2]]

    def models(self, model: type[R]) -> dict[str, R]:
        """Return a copy of the valid resources of one of Huddle's kinds, by name."""
        return cast("dict[str, R]", self._models[model.__name__].copy())
