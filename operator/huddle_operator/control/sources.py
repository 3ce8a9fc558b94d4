"""The kinds of object that a World is made of, and where to list them."""

from typing import NamedTuple

from huddle_operator.api import names
from huddle_operator.translate import devices, store, workloads
from huddle_operator.translate.workloads.base import Kind


class Source(NamedTuple):
    kind: Kind
    namespace: str | None = None
    name: str | None = None

    @property
    def params(self) -> dict[str, str]:
        return {"fieldSelector": f"metadata.name={self.name}"} if self.name else {}


POD = Kind("", "Pod", "pods")
GANG = Kind(names.GROUP, "Gang", "gangs")
#: Nothing can be planned safely without these.
ESSENTIAL = (Kind("", "Node", "nodes"), POD, GANG)
#: Their lists fail for as long as a conversion webhook is down, which must not stop other workloads.
DISPENSABLE = tuple(kind for kind in workloads.KINDS if "." in kind.group)
SOURCES = (
    *map(Source, ESSENTIAL),
    *(Source(Kind(names.GROUP, kind, model.plural)) for kind, model in store.MODELS.items()),
    *map(Source, (store.NAMESPACE, store.VOLUME, store.VOLUME_CLAIM, store.STORAGE_CLASS, store.BUDGET)),
    Source(store.CONFIG_MAP, names.SYSTEM_NAMESPACE),
    Source(store.CONFIG_MAP, *devices.UPSTREAM_CONFIG_MAP),
    *map(Source, workloads.KINDS),
)
