"""The objects other than pods, nodes and Gangs, kept by kind and name."""

from collections.abc import Iterator
from typing import TypeVar

from huddle_operator.api import names
from huddle_operator.api.base import CustomResource
from huddle_operator.errors import InputError
from huddle_operator.raw import Json
from huddle_operator.read.kinds import (
    CLUSTER_SCOPED,
    MODELS,
    key_of,
)
from huddle_operator.read.workloads.base import ResourceKind

R = TypeVar("R", bound=CustomResource)


class Store:
    def __init__(self) -> None:
        self._objects: dict[tuple[str, str], dict[tuple[str, str], Json]] = {}
        self._models: dict[str, dict[str, CustomResource]] = {kind: {} for kind in MODELS}
        #: Why a resource of Huddle's is invalid, by kind and name. Its last valid spec stays in force.
        self.refused: dict[tuple[str, str], str] = {}

    def put(self, obj: Json) -> Json | None:
        """Returns what it replaces. An invalid resource of Huddle's is kept, and raises InputError."""
        group, kind, namespace, name = key_of(obj)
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
        return old

    def drop(self, obj: Json) -> None:
        group, kind, namespace, name = key_of(obj)
        self._objects.get((group, kind), {}).pop((namespace, name), None)
        if group == names.GROUP and kind in MODELS:
            self._models[kind].pop(name, None)
            self.refused.pop((kind, name), None)

    def get(self, kind: ResourceKind, namespace: str, name: str) -> Json | None:
        return self._objects.get(kind[:2], {}).get(("" if kind.kind in CLUSTER_SCOPED else namespace, name))

    def all(self, kind: ResourceKind) -> Iterator[Json]:
        return iter(self._objects.get(kind[:2], {}).values())

    def models(self, model: type[R]) -> dict[str, R]:
        return {name: each for name, each in self._models[model.__name__].items() if isinstance(each, model)}
