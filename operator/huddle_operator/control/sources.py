"""The kinds of object that a ClusterCache is made of, and where to list them."""

from typing import NamedTuple

from huddle_operator.api import names
from huddle_operator.read import devices, workloads
from huddle_operator.read.kinds import (
    BUDGET,
    CONFIG_MAP,
    DEVICE_KINDS,
    MODELS,
    NAMESPACE,
    QUOTA,
    STORAGE_CLASS,
    VOLUME,
    VOLUME_CLAIM,
)
from huddle_operator.read.workloads.base import ResourceKind


class Source(NamedTuple):
    kind: ResourceKind
    namespace: str | None = None
    name: str | None = None

    @property
    def params(self) -> dict[str, str]:
        return {"fieldSelector": f"metadata.name={self.name}"} if self.name else {}


POD = ResourceKind("", "Pod", "pods")
GANG = ResourceKind(names.GROUP, "Gang", "gangs")
#: Nothing can be planned safely without these.
ESSENTIAL = (ResourceKind("", "Node", "nodes"), POD, GANG)
#: Their lists fail for as long as a conversion webhook is down, which must not stop other workloads.
DISPENSABLE = tuple(kind for kind in workloads.KINDS if "." in kind.group)
SOURCES = (
    *map(Source, ESSENTIAL),
    *(Source(ResourceKind(names.GROUP, kind, model.plural)) for kind, model in MODELS.items()),
    *map(Source, (NAMESPACE, VOLUME, VOLUME_CLAIM, STORAGE_CLASS, BUDGET, QUOTA)),
    Source(CONFIG_MAP, names.SYSTEM_NAMESPACE),
    Source(CONFIG_MAP, *devices.UPSTREAM_CONFIG_MAP),
    *map(Source, DEVICE_KINDS),
    *map(Source, workloads.KINDS),
)
