"""The GPU nodes as they change through a file of runs, and how scattered a run is on them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from huddle_operator.api.names import TOPOLOGY_PREFIX
from huddle_operator.files.faults import Fault
from huddle_operator.files.runs import Host, NodesLine
from huddle_operator.simulate.site import GPU, GPU_MODEL, Site
from huddle_placement.model.cluster import NODE, Cluster, Level, Node
from huddle_placement.model.price import least_domains

#: A replay's nodes have a thousand of this for each GPU, so that whole GPUs and shares of them compete.
THOUSANDTHS = "cpu"


class Spread(NamedTuple):
    """Both are by level."""

    used: tuple[int, ...]
    least: tuple[int, ...]  # the fewest domains that could hold the run on an empty cluster


class Network:
    def __init__(self) -> None:
        self.levels: tuple[Level, ...] = ()  # none until the nodes are known
        #: How many GPUs are in service from each of these times on.
        self.changes: list[tuple[float, int]] = []
        self._present: dict[str, Host] = {}
        self._ever: dict[str, Host] = {}  # a node that has gone keeps its place
        self._domains: dict[str, tuple[object, ...]] = {}  # of each node in `_ever`, by level
        self._nodes: dict[str, Node] = {}
        self._service: defaultdict[str, list[tuple[float, bool]]] = defaultdict(list)
        self._least: dict[tuple[str | None, int, int], tuple[int, ...]] = {}

    def update(self, line: NodesLine) -> None:
        changes = line.hosts
        if line.levels is not None:
            levels = (*(Level(name, TOPOLOGY_PREFIX + name) for name in line.levels), NODE)
            if levels != self.levels:
                self.levels, self._domains, self._nodes = levels, {}, {}
                self._forget_shape()
            changes = dict.fromkeys(self._present) | changes
        self.levels = self.levels or (NODE,)
        time = line.time if self.changes else -math.inf  # the first nodes were there all along
        gpus = self.changes[-1][1] if self.changes else 0
        for name, host in changes.items():
            gpus += self._set(name, host, time)
        self.changes.append((time, gpus))

    def _set(self, name: str, host: Host | None, time: float) -> int:
        """Replace or remove a node, and return how many more GPUs are then in service."""
        old = self._present.pop(name, None)
        if host:
            self._present[name] = self._ever[name] = host
        before, after = (each.gpus if each and each.in_service else 0 for each in (old, host))
        if bool(before) != bool(after):
            self._service[name].append((time, bool(after)))
        if (old and (old.gpus, old.domains, old.model)) != (host and (host.gpus, host.domains, host.model)):
            self._domains.pop(name, None)
            self._nodes.pop(name, None)
            self._forget_shape()
        return after - before

    def _forget_shape(self) -> None:
        self._least = {}
        self.__dict__.pop("_cluster", None)

    @cached_property
    def _cluster(self) -> Cluster:
        return Cluster(self._nodes.get(name) or self._node(name) for name in self._present)

    def _node(self, name: str) -> Node:
        host = self._ever[name]
        labels = {level.label: d for level, d in zip(self.levels[:-1], host.domains, strict=False) if d}
        offers = {GPU: host.gpus, THOUSANDTHS: 1000 * host.gpus, "pods": 1000 * host.gpus}
        self._nodes[name] = Node(name, labels | ({GPU_MODEL: host.model} if host.model else {}), offers)
        return self._nodes[name]

    def stranger_among(self, nodes: Sequence[str]) -> str | None:
        """Return one of these nodes that the network has never had, if there is one."""
        return next((name for name in nodes if name not in self._ever), None)

    def model_of(self, nodes: Sequence[str]) -> str | None:
        """Return the model of GPU that all these known nodes have, if they have one in common."""
        models = {self._ever[name].model for name in nodes}
        return models.pop() if len(models) == 1 else None

    def spread(self, nodes: Sequence[str], gpus: float, model: str | None) -> Spread:
        """Return the spread of a run on these known nodes. It could have run on any nodes of that model."""
        places = [self._domains.get(name) or self._locate(name) for name in nodes]
        used = tuple(len(set(level)) for level in zip(*places, strict=True))
        kind = model, max(math.ceil(gpus / used[-1]), 1), used[-1]
        if kind not in self._least:
            cluster = self._cluster
            room_for = cluster.allocatable(GPU) // kind[1]
            if model:
                room_for *= cluster.memo(
                    model, lambda: cluster.where(lambda n: n.labels.get(GPU_MODEL) == model)
                )
            self._least[kind] = least_domains(cluster.tree(self.levels), room_for, used[-1])
        return Spread(used, self._least[kind])

    def _locate(self, name: str) -> tuple[object, ...]:
        """As in a Tree, a domain is its whole path, and a node with no finer label is a domain of its own."""
        path = self._ever[name].domains
        domains = (path[: depth + 1] if any(path[depth:]) else name for depth in range(len(self.levels) - 1))
        self._domains[name] = (*domains, name)
        return self._domains[name]

    def between(self, start: float, end: float) -> tuple[Site, list[Fault]]:
        """Return the nodes that were ever in service between these times, and when they were not.

        The outages' times count from `start`.
        """
        nodes, outages = [], []
        for name, flips in self._service.items():
            times = [start, *(min(max(time, start), end) for time, _ in flips), end]
            out = list(zip(times[::2], times[1::2], strict=False))  # the flips go in, out, in and so on
            if (start, end) not in out or start == end:
                nodes.append(self._node(name))
                outages += [Fault(name, a - start, b - start) for a, b in out if a < b]
        return Site(Cluster(nodes), self.levels), outages
