"""Rule 3: among placements of equal spread, the one that leaves most for later jobs. A heuristic.

In order of weight: the fullest nodes; the fullest and smallest racks, so that large ones stay whole; the
fullest blocks. The weights come from replays such as those of `benchmarks/replays.py`, on other seeds.
Amounts are in eighths of a node.
"""

import math

import numpy as np
from numpy.typing import NDArray

from huddle_placement.model.cluster import Ints, Node, is_accelerator
from huddle_placement.model.ledger import Load
from huddle_placement.model.per_node import per_node
from huddle_placement.solver.fragmentation import share_harm
from huddle_placement.solver.problem import Batch, Problem

_STEPS = 8

#: The cost of a rack, for each step that is free now, that comes free during the run, and that it has.
_RACK_FREE, _RACK_IDLE, _RACK_SIZE = 4, 4, 1.5
#: The cost of a coarser domain, for the first two of those, and for each step of the largest power of two
#: that it would no longer hold. Gangs tend to come in such sizes.
_BLOCK_FREE, _BLOCK_IDLE, _BLOCK_LOST = 0.125, 0.0625, 0.3


def placement_cost(problem: Problem, batch: Batch) -> list[Ints]:
    """By depth and domain, what using it costs."""
    room, tree = problem.state.room, problem.tree
    requests = dict(batch.shape.requests)
    scarce = next(filter(is_accelerator, requests), "cpu" if "cpu" in requests else "memory")
    offered = room.cluster.allocatable(scarce)
    share = room.free(scarce).clip(0) / np.maximum(offered, 1)
    free = np.ceil(share * _STEPS).astype(np.int64) * (batch.room_for > 0)

    costs = [np.zeros(len(starts), np.int64) for starts in tree.starts]
    grouping = tree.distinct[:-1]
    idle = _idle_during_run(problem, scarce, share) if grouping else free
    for depth in grouping:
        now, during = tree.totals(depth, free), tree.totals(depth, idle)
        if depth == grouping[-1]:
            size = tree.totals(depth, _STEPS * (offered > 0))
            cost = _RACK_FREE * now + _RACK_IDLE * during + _RACK_SIZE * size
        else:
            taken = _STEPS * problem.gang.demand[scarce] / max(int(offered.max()), 1)
            cost = _BLOCK_FREE * now + _BLOCK_IDLE * during + _BLOCK_LOST * _power_lost(now, taken)
        costs[depth] = np.rint(cost).astype(np.int64)
    scale = 1 + sum(int(cost.max(initial=0)) for cost in costs)
    costs[-1] = _by_node(problem, batch, free)[tree.order] * scale
    return costs


def _by_node(problem: Problem, batch: Batch, free: Ints) -> Ints:
    room, shape = problem.state.room, batch.shape
    cost = share_harm(problem, batch) if shape.asks else free.copy()
    for name in room.cluster.accelerators():
        if name not in dict(shape.requests) and not shape.asks:  # its CPU and memory could strand them
            cost += (room.free(name) > 0) * 2 * _STEPS
    if problem.gang.policy.cloud is not None and not shape.bounds:
        cost += ~room.cluster.matching(problem.gang.policy.cloud) * (1 + cost.max(initial=0))
    return cost


def _idle_during_run(problem: Problem, scarce: str, share: NDArray[np.floating]) -> Ints:
    """By node, how much would be free on average while the gang runs; zero if it declares no duration.

    A gang beside others that end sooner keeps their domain from becoming whole again.
    """
    state, duration = problem.state, problem.gang.duration
    if problem.what_if or not 0 < duration < math.inf:
        return np.zeros(len(share), np.int64)

    def last_end(node: Node, load: Load) -> float:
        takers = (c for c in load.claims if not c.permanent and any(r == scarce for r, _ in c.resources))
        return max((c.ends_at for c in takers), default=-math.inf if node.offers(scarce) else math.inf)

    ends = np.array(per_node(state.room, ("last end", scarce), last_end))
    busy = (1 - share) * ((ends - state.now) / duration).clip(0, 1)
    idle: Ints = np.rint((1 - busy) * _STEPS).astype(np.int64)
    return idle


def _power_lost(free: Ints, taken: float) -> NDArray[np.floating]:
    """The largest power of two that each domain holds now, where it would not after taking the gang."""
    power = 2.0 ** np.floor(np.log2(np.maximum(free, 1)))
    return np.where((taken <= free) & (free - taken < power), power, 0.0)
