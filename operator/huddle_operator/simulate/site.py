"""The cluster that a replay runs on."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from pathlib import Path

from huddle_operator.api.names import TOPOLOGY_PREFIX
from huddle_operator.api.values import shown
from huddle_operator.cache.objects import Store
from huddle_operator.cache.pools import Pools
from huddle_operator.cache.settings import cluster_levels
from huddle_operator.errors import MALFORMED, InputError
from huddle_operator.files import traces
from huddle_operator.files.fabrics import parse_wiring
from huddle_operator.files.fabrics.slurm import is_yaml
from huddle_operator.files.fabrics.wiring import as_tree
from huddle_operator.files.manifests import read_objects
from huddle_operator.files.runs import MOST_GPUS, Host, NodesLine
from huddle_operator.files.tables import read_table_text
from huddle_operator.files.text import MANIFEST_SUFFIXES, name_of, read_text
from huddle_operator.offline import schema
from huddle_operator.read.dra.slices import slice_of
from huddle_operator.read.levels import find_level
from huddle_operator.read.nodes import node_of
from huddle_placement.model.cards import Card
from huddle_placement.model.cluster import NODE, Cluster, Level, Node, is_accelerator
from huddle_placement.model.devices import NO_DEVICES

GPU = "nvidia.com/gpu"
GPU_MODEL = "nvidia.com/gpu.product"
CARD_FAMILY = "simulated"
MIB = 1 << 20

_MOST_NODES = 200_000
_HOST = {"cpu": 128_000, "memory": 1 << 40, "pods": 110}  # of a node that the input says nothing about
_MODEL_LABELS = (GPU_MODEL, "cloud.google.com/gke-accelerator")
_LEVEL_NAMES = ("zone", "block", "rack")


@dataclass(frozen=True)
class Site:
    cluster: Cluster
    levels: tuple[Level, ...]
    remarks: Sequence[str] = ()  # on how its file was read

    @cached_property
    def gpu(self) -> str:
        """The accelerator that jobs ask for: the one that the cluster has most of."""
        return max(self.cluster.accelerators(), key=lambda r: self.cluster.allocatable(r).sum(), default=GPU)

    @property
    def gpus(self) -> int:
        return int(self.cluster.allocatable(self.gpu).sum())

    @cached_property
    def gpus_per_node(self) -> int:
        """The GPUs of one node, of the size that provides most of the cluster's GPUs."""
        nodes = Counter(self.cluster.allocatable(self.gpu).tolist())
        return int(max(nodes, key=lambda gpus: (gpus * nodes[gpus], gpus)))

    def level(self, name: str, field: str = "level") -> Level:
        return find_level(self.levels, name, field)

    def as_line(self, time: float = 0.0) -> NodesLine:
        """Return the nodes that have GPUs, as a line of a file of runs."""
        nodes = (node for node in self.cluster.nodes if node.offers(self.gpu))
        return NodesLine(
            time=time,
            levels=tuple(level.name for level in self.levels[:-1]),
            hosts={node.name: host_of(node, self.levels, node.offers(self.gpu)) for node in nodes},
        )

    def with_cards(self) -> "Site":
        """The same nodes, with each GPU a card that pods can share."""
        gpu = self.gpu

        def cards(node: Node) -> tuple[Card, ...]:
            return tuple(Card(str(i), i, CARD_FAMILY, "", 100, 100, 100) for i in range(node.offers(gpu)))

        return replace(self, cluster=Cluster(replace(n, cards=cards(n)) for n in self.cluster.nodes))


def host_of(node: Node, levels: Sequence[Level], gpus: int, *, in_service: bool = True) -> Host:
    """Return the node as a file of runs describes it. With no label for its model, another vendor's is its resource."""
    others = (name for name in node.allocatable if name != GPU and is_accelerator(name) and node.offers(name))
    model = next(filter(None, (*map(node.labels.get, _MODEL_LABELS), *others)), None)
    domains = tuple(node.labels.get(level.label) for level in levels[:-1])
    return Host(gpus=min(gpus, MOST_GPUS), domains=domains, model=model, in_service=in_service)


def slowdown_text(shares: Mapping[str, float], levels: Sequence[Level]) -> str | None:
    """Return a slowdown as a file of runs states it. That file knows a level by its name, and not by its label."""
    names = {level.label: level.name for level in levels}
    percents = {names.get(word, word): f"{100 * share:f}" for word, share in shares.items()}
    return ",".join(f"{name}={text.rstrip('0').rstrip('.')}%" for name, text in percents.items()) or None


def is_layout(text: str) -> bool:
    return bool(re.fullmatch(r"\d{1,9}(x\d{1,9})*", text, re.ASCII))


def is_manifests(source: str) -> bool:
    if Path(source).is_dir():
        return True
    return Path(source).suffix.lower() in MANIFEST_SUFFIXES and not is_yaml(read_text(source))


def generated(layout: str, gpus: int) -> Site:
    """`4x16x8` is 4 blocks of 16 racks of 8 nodes."""
    counts = [int(count) for count in layout.split("x")]
    if len(counts) > len(_LEVEL_NAMES) + 1 or not 0 < prod(counts) <= _MOST_NODES:
        raise InputError(f"{shown(layout)} must have at most 4 numbers, and make 1 to {_MOST_NODES:,} nodes")
    names = _LEVEL_NAMES[len(_LEVEL_NAMES) + 1 - len(counts) :]
    hosts = []
    for place in product(*(range(1, count + 1) for count in counts)):
        parts = [f"{name[0]}{number}" for name, number in zip((*names, "node"), place, strict=True)]
        hosts.append(traces.Host("-".join(parts), tuple(parts[:-1])))
    return of_hosts(names, hosts, gpus)


def from_file(source: str, gpus: int) -> Site:
    """Read anything that `huddle import topology` does, or openb's node list."""
    text, name = read_table_text(source), name_of(source)
    if wiring := parse_wiring(text, name):
        tree, remarks = as_tree(wiring.without_doubtful())
        return replace(of_hosts(tree.levels, tree.hosts, gpus), remarks=remarks)
    table = traces.parse_trace(text, name)
    if traces.format_of(table) == "openb-nodes":
        return Site(Cluster(map(_openb_node, traces.openb_nodes(table))), (NODE,))
    topology = traces.topology(table)
    return of_hosts(topology.levels, topology.hosts, gpus)


def from_manifests(source: str) -> Site:
    """Return the nodes that are in service, without their taints.

    A PlacementPolicy may give the levels. The GPUs in a node's ResourceSlices count as a device plugin's would.
    """
    nodes: dict[str, Node] = {}
    store, pools = Store(), Pools()
    for where, obj in read_objects([source]):
        if obj["kind"] not in ("Node", "PlacementPolicy", "ResourceSlice"):
            continue
        try:
            schema.check(obj)
            if not (name := obj["metadata"].get("name")):
                raise InputError("metadata.name: is missing")
            if obj["kind"] == "Node":
                nodes[name] = replace(node_of(obj), taints=())
            elif obj["kind"] == "ResourceSlice":
                pools.set_slice(name, slice_of(obj))
            else:
                store.put(obj)
        except InputError as error:
            raise InputError(f"{where}: {obj['kind']}: {error}") from None
        except MALFORMED as error:
            cause = f"a field is missing or of the wrong type: {error}"
            raise InputError(f"{where}: {obj['kind']}: {cause}") from None
    pools.refresh(nodes)
    in_service = (node for node in nodes.values() if node.ready and not node.cordoned)
    cluster = Cluster(replace(pools.equip(node), devices=NO_DEVICES) for node in in_service)
    return Site(cluster, cluster_levels(store, cluster))


def of_hosts(names: Sequence[str], hosts: Sequence[traces.Host], gpus: int) -> Site:
    levels = [Level(name, TOPOLOGY_PREFIX + name) for name in names]
    labels, offers = [level.label for level in levels], {**_HOST, GPU: gpus}
    nodes = (Node(host.name, dict(zip(labels, host.path, strict=True)), offers) for host in hosts)
    return Site(Cluster(nodes), (*levels, NODE))


def _openb_node(node: traces.OpenbNode) -> Node:
    offers = {**_HOST, "cpu": node.cpu_milli, "memory": min(node.memory_mib * MIB, 2**62), GPU: node.gpus}
    return Node(node.name, {GPU_MODEL: node.gpu_model} if node.gpu_model else {}, offers)
