"""Nodes, and the tree that the network's levels make of them.

A Cluster never changes, so it caches what it derives. Arrays are indexed by a node's place in `nodes`.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import count, groupby
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from huddle_placement.model.cards import Card
from huddle_placement.model.devices import NO_DEVICES, NodeDevices, Outfit
from huddle_placement.model.selectors import NODE_NAME, Selector, Taint

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
T = TypeVar("T")

#: Amounts by name, sorted and without zeros. CPU is in millicores, all else in its own unit.
Resources = tuple[tuple[str, int], ...]

#: A host port is a resource that every node has this much of. A bind to all addresses takes it all.
PORT_PREFIX, PORT_ROOM = "host port ", 1000


def resources(amounts: Mapping[str, int]) -> Resources:
    return tuple(sorted(item for item in amounts.items() if item[1]))


def is_accelerator(resource: str) -> bool:
    """Return whether a resource counts whole GPUs or the like."""
    vendor, _, name = resource.partition("/")
    return bool(vendor) and (
        name in ("gpu", "tpu", "neuron", "gaudi") or (name[:6] == "Ascend" and "-" not in name)
    )


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    labels: Mapping[str, str]
    allocatable: Mapping[str, int]
    taints: tuple[Taint, ...] = ()
    ready: bool = True
    cordoned: bool = False
    fault: str = ""  # why nothing may be placed here, such as that its record cannot be read
    cards: tuple[Card, ...] = ()
    card_fault: str = ""  # why some or all of its cards are left out
    created: float = 0.0
    devices: NodeDevices = NO_DEVICES  # those that pods claim through DRA

    def offers(self, resource: str) -> int:
        if (amount := self.allocatable.get(resource)) is not None:
            return amount
        return PORT_ROOM if resource.startswith(PORT_PREFIX) else 0

    def mended(self) -> "Node":
        """Return the node as it would be if it were healthy and not cordoned."""
        taints = tuple(taint for taint in self.taints if not taint.key.startswith("node.kubernetes.io/"))
        return replace(self, ready=True, cordoned=False, fault="", taints=taints)

    def matches(self, selector: Selector) -> bool:
        return all(r.admits(self.name if r.key == NODE_NAME else self.labels.get(r.key)) for r in selector)


@dataclass(frozen=True, slots=True)
class Level:
    name: str
    label: str


NODE = Level("node", "kubernetes.io/hostname")
#: The nodes whose GPUs are joined by NVLink, such as those of one NVL72 rack.
CLIQUE = Level("clique", "nvidia.com/gpu.clique")


class Memo:
    """Remembers what is derived from something that never changes."""

    _MOST = 4096

    def __init__(self) -> None:
        self._derived: dict[Hashable, Any] = {}

    def memo(self, key: Hashable, derive: Callable[[], T]) -> T:
        try:
            value: T = self._derived[key]
        except KeyError:
            if len(self._derived) >= self._MOST:
                self._derived = {}
            value = self._derived[key] = derive()
        return value


def _natural(text: str) -> tuple[int, str]:
    return len(text), text  # puts n2 before n10


class Cluster(Memo):
    def __init__(self, nodes: Iterable[Node]) -> None:
        super().__init__()
        self.nodes = tuple(sorted(nodes, key=lambda node: _natural(node.name)))
        self.index = {node.name: i for i, node in enumerate(self.nodes)}

    def __len__(self) -> int:
        return len(self.nodes)

    def node(self, name: str) -> Node | None:
        return self.nodes[self.index[name]] if name in self.index else None

    def where(self, test: Callable[[Node], object]) -> Mask:
        return np.fromiter(map(test, self.nodes), np.bool_, len(self))

    def named(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(len(self), np.bool_)
        mask[[self.index[name] for name in names if name in self.index]] = True
        return mask

    def names(self, mask: Mask) -> tuple[str, ...]:
        return tuple(self.nodes[i].name for i in np.flatnonzero(mask).tolist())

    def matching(self, selector: Selector) -> Mask:
        if len(selector) == 1 and (selector[0].key, selector[0].operator) == (NODE_NAME, "In"):
            return self.named(selector[0].values)
        return self.memo(("matching", selector), lambda: self.where(lambda node: node.matches(selector)))

    def allocatable(self, resource: str) -> Ints:
        def derive() -> Ints:
            default = Node("", {}, {}).offers(resource)
            return np.array([node.allocatable.get(resource, default) for node in self.nodes], np.int64)

        return self.memo(("allocatable", resource), derive)

    def accelerators(self) -> list[str]:
        def derive() -> list[str]:
            return sorted(filter(is_accelerator, set().union(*(node.allocatable for node in self.nodes))))

        return self.memo("accelerators", derive)

    def outfits(self) -> dict[Outfit, list[Node]]:
        """Return the nodes, grouped by their sort of DRA devices."""

        def derive() -> dict[Outfit, list[Node]]:
            groups: defaultdict[Outfit, list[Node]] = defaultdict(list)
            for devices, run in groupby(self.nodes, attrgetter("devices")):  # most clusters are one run
                groups[devices.outfit] += run
            return dict(groups)

        return self.memo("outfits", derive)

    def partition(self, label: str) -> Ints:
        """Return a number for each node's value of the label, or -1 where it has none."""

        def derive() -> Ints:
            if label == NODE.label:
                return np.arange(len(self))
            met: defaultdict[str | None, int] = defaultdict(count().__next__)  # numbered as they are met
            found = np.array([met[node.labels.get(label)] for node in self.nodes], np.int64)
            values = sorted((value for value in met if value is not None), key=_natural)
            number = np.full(len(met), -1)
            number[[met[value] for value in values]] = np.arange(len(values))
            return number[found]

        return self.memo(("partition", label), derive)

    def tree(self, levels: tuple[Level, ...]) -> "Tree":
        return self.memo(("tree", levels), lambda: Tree(self, levels))


class Tree:
    """The domains of each level, numbered in network order. The last level is the node.

    Rack `r1` of block `b1` is not rack `r1` of block `b2`: a domain is its whole path of labels. A node that has
    no label from some level down is a domain of its own at those levels.
    """

    def __init__(self, cluster: Cluster, levels: tuple[Level, ...]) -> None:
        self.cluster, self.levels = cluster, levels
        size = len(cluster)
        keys, unlabelled = [np.arange(size)], np.ones(size, np.bool_)
        for level in reversed(levels[:-1]):
            values = cluster.partition(level.label)
            unlabelled = unlabelled & (values < 0)
            keys.append(np.where(unlabelled, size + keys[0], values))
        #: Nodes in network order.
        self.order: Ints = np.lexsort(keys)
        #: By level: where in `order` each domain begins, and each node's domain.
        self.starts: list[Ints] = []
        self.domain: list[Ints] = []
        begins = np.arange(size) == 0
        for key in reversed(keys):
            begins[1:] |= np.diff(key[self.order]) != 0
            self.starts.append(np.flatnonzero(begins))
            self.domain.append(np.empty(size, np.int64))
            self.domain[-1][self.order] = np.cumsum(begins) - 1
        #: The levels that divide the nodes differently from the one below, and the node level.
        self.distinct = [
            depth
            for depth in range(len(levels))
            if depth == len(levels) - 1 or len(self.starts[depth]) < len(self.starts[depth + 1])
        ]

    def depth(self, level: Level) -> int:
        return self.levels.index(level)

    def depth_like(self, label: str) -> int | None:
        """Return a level whose domains divide the nodes that have the label just as its values do."""
        values = self.cluster.partition(label)
        for depth in reversed(range(len(self.levels))):
            pairs = set(
                zip(values[values >= 0].tolist(), self.domain[depth][values >= 0].tolist(), strict=True)
            )
            if len(pairs) == len(dict(pairs)) == len({domain for _, domain in pairs}):
                return depth
        return None

    def totals(self, depth: int, amounts: Ints) -> Ints:
        """Return the nodes' amounts, summed by domain."""
        sums: Ints = np.add.reduceat(amounts[self.order], self.starts[depth]) if len(amounts) else amounts
        return sums

    def path(self, depth: int, domain: int) -> str:
        """Return a domain's name, such as `b2/r7`. Levels that are the same for every node are left out."""
        node = self.cluster.nodes[int(self.order[self.starts[depth][domain]])]
        if depth == len(self.levels) - 1 or self.levels[depth].label not in node.labels:
            return node.name
        telling = [d for d in range(depth + 1) if d == depth or len(self.starts[d]) > 1]
        return "/".join(node.labels.get(self.levels[d].label, "-") for d in telling)

    def spread(self, nodes: Ints) -> tuple[int, ...]:
        """Return how many domains of each level the nodes touch."""
        return tuple(len(set(domain[nodes].tolist())) for domain in self.domain)
