"""Small clusters and gangs for tests. A node's name spells its place: b1-r2-n3."""

import time

from huddle_placement.admit import state_of
from huddle_placement.cycle import decide
from huddle_placement.model.cluster import NODE, Cluster, Level, Node, resources
from huddle_placement.model.gang import Gang, Pod, Policy, Shape, Together
from huddle_placement.model.ledger import Claim, LedgerView
from huddle_placement.model.snapshot import Snapshot

GPU = "nvidia.com/gpu"
BLOCK, RACK = Level("block", "block"), Level("rack", "rack")
POLICY = Policy(levels=(BLOCK, RACK, NODE), time_limit=30)


def nodes(*blocks, gpus=8):
    """`nodes([2, 1], [3])`: a block with racks of 2 nodes and 1, and a block with a rack of 3."""
    return [
        Node(f"b{b}-r{r}-n{n}", {"block": f"b{b}", "rack": f"r{r}"}, {GPU: gpus, "cpu": 64_000, "pods": 110})
        for b, racks in enumerate(blocks, 1)
        for r, count in enumerate(racks, 1)
        for n in range(1, count + 1)
    ]


def shape(gpus=8, cpu=0, **rules):
    return Shape(resources({GPU: gpus, "cpu": cpu * 1000, "pods": 1}), **rules)


def gang(name, shapes, required=None, segment=None, policy=POLICY, **fields):
    """`shapes` is a shape for each rank, or a number of whole-node pods."""
    shapes = [shape()] * shapes if isinstance(shapes, int) else shapes
    ranks = tuple(range(len(shapes)))
    together = [Together(required, ranks, len(ranks))] if required else []
    together += [Together(segment[1], ranks, segment[0], segment[0])] if segment else []
    pods = tuple(s if isinstance(s, Pod) else Pod(str(rank), s) for rank, s in enumerate(shapes))
    return Gang(name, "ml", name, pods, policy, name, (*together, *fields.pop("together", ())), **fields)


def busy(holder, *names, gpus=8, **fields):
    return [
        Claim(f"{holder}@{name}", name, resources({GPU: gpus, "pods": 1}), holder, **fields) for name in names
    ]


def state(cluster_nodes, claims=(), now=0.0, **fields):
    return state_of(
        Snapshot(LedgerView(Cluster(cluster_nodes)).change(claims), (), time.perf_counter, **fields), now
    )


def plan(cluster_nodes, gangs, claims=(), now=0.0, **fields):
    """Decisions by gang name."""
    snapshot = Snapshot(state(cluster_nodes, claims).room, tuple(gangs), time.perf_counter, **fields)
    return by_name(decide(snapshot, now))


def by_name(decisions):
    """Fails on any exception that the pass caught."""
    for error in (*decisions.errors, *(getattr(decision, "error", None) for decision in decisions.gangs)):
        if error:
            raise error
    return {decision.gang.name: decision for decision in decisions.gangs}


def where(placed):
    return [spot.node for spot in placed.spots]
