"""Prefers the placement that leaves most for later jobs. This is a heuristic.

It prefers the fullest nodes first. Next come the fullest and smallest racks, so that large ones stay whole,
and then the fullest blocks. The weights come from replays such as those of `benchmarks/replays.py`, on
other seeds. Amounts are in eighths of a node.
"""

import math

import numpy as np
from numpy.typing import NDArray

from huddle_placement.model.cluster import Ints, Node
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.ledger import Load
from huddle_placement.model.per_node import per_node
from huddle_placement.model.price import scarce_resource
from huddle_placement.model.state import State

_STEPS = 8

#: The cost of a rack, for each step that is free now, that comes free during the run, and that it has.
_RACK_FREE, _RACK_IDLE, _RACK_SIZE = 4, 4, 1.5
#: The cost of a coarser domain, for the first two of those.
_BLOCK_FREE, _BLOCK_IDLE = 0.125, 0.0625


def tight_fit(state: State, gang: Gang, shape: Shape, room_for: Ints, costs: list[Ints]) -> None:
    room, tree = state.room, state.cluster.tree(gang.policy.levels)
    requests = dict(shape.requests)
    scarce = scarce_resource(requests)
    offered = room.cluster.allocatable(scarce)
    share = np.maximum(room.free(scarce), 0) / np.maximum(offered, 1)
    free = np.ceil(share * _STEPS).astype(np.int64) * (room_for > 0)

    grouping = tree.distinct[:-1]
    timed = grouping and 0 < gang.duration < math.inf
    idle = _idle_during_run(state, gang.duration, scarce, share) if timed else None
    for depth in grouping:
        now, during = tree.totals(depth, free), 0 if idle is None else tree.totals(depth, idle)
        if depth == grouping[-1]:
            size = tree.totals(depth, _STEPS * (offered > 0))
            cost = _RACK_FREE * now + _RACK_IDLE * during + _RACK_SIZE * size
        else:
            cost = _BLOCK_FREE * now + _BLOCK_IDLE * during
        costs[depth] += np.rint(cost).astype(np.int64)
    if not shape.card_requests:  # nodes for shares of cards have a score of their own
        costs[-1] += free
        for name in room.cluster.accelerators():
            if name not in requests:  # the pod's CPU and memory could strand them
                costs[-1] += (room.free(name) > 0) * 2 * _STEPS


def _idle_during_run(state: State, duration: float, scarce: str, share: NDArray[np.floating]) -> Ints:
    """Return how much of each node would be free on average while the gang runs.

    A gang that runs beside others that end sooner keeps their domain from becoming whole again.
    """

    def last_end(node: Node, load: Load) -> float:
        ends = [c.ends_at for c in load.claims if not c.permanent and scarce in dict(c.resources)]
        return max(ends) if ends else -math.inf if node.offers(scarce) else math.inf

    ends = np.array(per_node(state.room, ("last end", scarce), last_end))
    ends[np.isfinite(ends) & (ends < state.now)] = math.inf  # an overdue pod's end is unknown
    busy = (1 - share) * ((ends - state.now) / duration).clip(0, 1)
    idle: Ints = np.rint((1 - busy) * _STEPS).astype(np.int64)
    return idle
