"""The kinds of object that a ClusterCache is made of, and where to list them."""

from typing import NamedTuple

from huddle_operator.api import names
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import CONFIG_MAPS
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
from huddle_operator.read.workloads.table import ADDED_KINDS, BUILT_IN, Table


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
_FIXED = (
    *map(Source, ESSENTIAL),
    *(Source(ResourceKind(names.GROUP, kind, model.plural)) for kind, model in MODELS.items()),
    *map(Source, (NAMESPACE, VOLUME, VOLUME_CLAIM, STORAGE_CLASS, BUDGET, QUOTA)),
    Source(CONFIG_MAP, names.SYSTEM_NAMESPACE),
    Source(CONFIG_MAP, *devices.UPSTREAM_CONFIG_MAP),
    *map(Source, DEVICE_KINDS),
)


def sources(table: Table) -> tuple[Source, ...]:
    return (*_FIXED, *map(Source, workloads.watched(table)))


def is_dispensable(source: Source) -> bool:
    """Return whether it is a workload's CRD.

    Its list fails for as long as a conversion webhook is down, which must not stop other workloads.
    """
    return "." in source.kind.group and source not in _FIXED


async def read_kinds(kube: Kube) -> Table:
    """Return the cluster's table of kinds. A user who may not read the added ones gets those that are built in."""
    try:
        config_map = await kube.get(CONFIG_MAPS, *ADDED_KINDS[2:])
    except ApiError as error:
        if error.status != 403:
            raise
        return BUILT_IN
    return BUILT_IN.with_added(config_map)[0]
