"""Checks the node labels from which Huddle learns the network."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import pairwise

from huddle_operator.doctor.findings import Finding, ok, problem, warning
from huddle_operator.doctor.site import Site, own_kind
from huddle_operator.read.kinds import DEVICE_CLASS, DEVICE_SLICE
from huddle_operator.report.usage import Meter
from huddle_operator.words import counted, listed
from huddle_placement.model.cluster import CLIQUE, Level, Node

#: Only some types of machine have these labels, so a node that lacks one is not at fault.
_BY_HARDWARE = (
    CLIQUE.label,
    "topology.k8s.aws/network-node-layer-4",
    "ds.coreweave.com/nvlink.domain",
    "network.topology.nvidia.com/accelerator",
    "accelerator.topograph.run/",
)
_LABEL_THEM = (
    "`huddle import topology` makes the labels from a description of the network (docs/topology.md)."
)


async def topology(site: Site) -> AsyncIterator[Finding]:
    """Check the nodes that have GPUs. On a cluster with none, check all nodes, and only warn."""
    cache = await site.cache(own_kind("PlacementPolicy"))  # a policy may list the levels
    meter, levels = Meter(cache.cluster), cache.levels[:-1]
    has_gpus = meter.unit == "GPU"
    nodes = [node for node in cache.cluster.nodes if not has_gpus or meter.capacity(node)]
    noun, fault = ("GPU node", problem) if has_gpus else ("node", warning)
    if not has_gpus:
        await site.cache(DEVICE_CLASS, DEVICE_SLICE)  # there may be GPUs that the user cannot see
        yield warning(
            "No node offers a GPU.", "If there are GPU nodes, install their device plugin or DRA driver."
        )
    if not levels:
        if len(nodes) > 1:
            yield fault(
                "No node has a topology label that Huddle knows, so it cannot tell which nodes are near each other.",
                f"If the nodes have labels of your own, list them in a PlacementPolicy's `levels`. {_LABEL_THEM}",
            )
        yield ok("One node needs no topology labels.")
        return
    for message in _gaps(nodes, levels, noun):
        yield fault(message, f"Label them. {_LABEL_THEM}")
    for coarse, fine in pairwise(level for level in levels if level != CLIQUE):
        for finding in _nesting(nodes, coarse, fine):
            yield finding
    yield ok(f"Every {noun} has the labels of these levels: {', '.join(level.name for level in levels)}.")


def _gaps(nodes: Sequence[Node], levels: Sequence[Level], noun: str) -> Iterator[str]:
    """Yield a sentence about the nodes that have no level's label, and one for each label that others lack."""
    labels = [level.label for level in levels]
    bare = {node.name: None for node in nodes if node.labels.keys().isdisjoint(labels)}
    if bare:
        yield (
            f"There is no topology label on {counted(len(bare), noun)}: {listed(list(bare))}. Such a node is "
            f"near no other. The labels in use are {listed(labels, len(labels))}."
        )
    for label in (label for label in labels if not label.startswith(_BY_HARDWARE)):
        if lacking := [node.name for node in nodes if label not in node.labels and node.name not in bare]:
            yield f"The label {label} is missing on {counted(len(lacking), noun)}: {listed(lacking)}."


def _nesting(nodes: Sequence[Node], coarse: Level, fine: Level) -> Iterator[Finding]:
    """Yield a finding if the domains of the finer level do not lie inside those of the coarser one."""
    labelled = [node for node in nodes if coarse.label in node.labels and fine.label in node.labels]
    parents: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for node in labelled:
        parents[node.labels[fine.label]][node.labels[coarse.label]] += 1
    split = {value: its for value, its in parents.items() if len(its) > 1}
    every_parent = [parent for its in parents.values() for parent in its]
    if len(split) == len(parents) > 1 and len(every_parent) == len(set(every_parent)):
        yield problem(
            f"Each {fine.name} holds several of the level {coarse.name}, which is listed above it.",
            "List a PlacementPolicy's `levels` from coarse to fine, or swap the two labels' values.",
        )
    elif split and 2 * len(split) <= len(parents):  # otherwise names such as r1 are reused on purpose
        usual = {value: its.most_common(1)[0][0] for value, its in split.items()}
        odd = [
            node.name
            for node in labelled
            if usual.get(node.labels[fine.label]) not in (None, node.labels[coarse.label])
        ]
        yield warning(
            f"The nodes of {fine.name} {listed(list(split))} disagree about their {coarse.name}, so Huddle "
            f"splits that {fine.name}. The odd ones are {listed(odd)}.",
            f"Correct {coarse.label} or {fine.label} on them, unless they really are in another {coarse.name}.",
        )
