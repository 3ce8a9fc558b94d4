"""Partly full clusters, gangs, and one timed placement."""

import gc
import random
import time
from collections.abc import Mapping, Sequence
from typing import Any

from huddle_operator.simulate.site import GPU, Site
from huddle_placement.cycle import decide
from huddle_placement.model.cluster import Cluster, resources
from huddle_placement.model.gang import Gang, Pod, Policy, Shape
from huddle_placement.model.ledger import Claim, LedgerView
from huddle_placement.model.plan import Decision, Placed
from huddle_placement.model.snapshot import Snapshot


def shape(gpus: int, cpus: int = 0) -> Shape:
    """By default, with 12 CPUs a GPU."""
    return Shape(resources({GPU: gpus, "cpu": 1000 * (cpus or 12 * gpus), "pods": 1}))


def gang(site: Site, shapes: Sequence[Shape], **fields: Any) -> Gang:
    pods = tuple(Pod(str(rank), one) for rank, one in enumerate(shapes))
    return Gang("bench/gang", "bench", "gang", pods, Policy(site.levels), **fields)


def occupied(site: Site, busy: Mapping[str, int]) -> LedgerView:
    """`busy` is GPUs by node. The room is cold: it has a Cluster of its own, with nothing derived yet."""
    requests = {gpus: shape(gpus).requests for gpus in set(busy.values())}
    claims = (Claim(node, node, requests[gpus], node) for node, gpus in busy.items())
    return LedgerView(Cluster(site.cluster.nodes)).change(claims)


def scattered(site: Site, seed: int, amounts: Sequence[int] = (8,)) -> dict[str, int]:
    """Busy GPUs by node. Each rack draws how busy it is, and then each node whether it is: 40% are."""
    rng, tree = random.Random(seed), site.cluster.tree(site.levels)
    shares = [rng.betavariate(1, 1.5) for _ in tree.starts[-2]]
    nodes = zip(site.cluster.nodes, tree.domain[-2].tolist(), strict=True)
    return {node.name: rng.choice(amounts) for node, rack in nodes if rng.random() < shares[rack]}


def planned(room: LedgerView, job: Gang, **fields: Any) -> Decision:
    """Its `seconds` is `solveSeconds`, in CPU time. What the benchmark itself has built is not collected."""
    gc.freeze()
    try:
        return decide(Snapshot(room, (job,), time.process_time, **fields), 0.0).gangs[0]
    finally:
        gc.unfreeze()


def placed(room: LedgerView, job: Gang, **fields: Any) -> Placed:
    if not isinstance(decision := planned(room, job, **fields), Placed):
        raise RuntimeError(f"a gang of {len(job.pods)} pods was not placed: {decision.reason}")
    return decision


def cold_and_warm(room: LedgerView, job: Gang) -> tuple[Placed, Placed]:
    """The first placement on a cold room, and the same again after a pod has come and gone."""
    cold = placed(room, job)
    visitor = cold.claims(0)[:1]
    return cold, placed(room.change(visitor).change(remove=visitor), job)
