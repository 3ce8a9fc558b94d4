"""Prefers the domains whose loss does least harm to the gangs that are likely to come.

Suppose that much of the demand comes as gangs of 64 nodes. Taking 8 nodes from a block with 100 free does
them no harm, and taking 8 from one with 70 free leaves them no place there. The sizes come from the history.
"""

import numpy as np
from numpy.typing import NDArray

from huddle_placement.model.cluster import Ints
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.price import scarce_resource
from huddle_placement.model.state import State

#: The cost of each node of harm in a rack, and in a coarser domain, beside the costs of `tight_fit`.
_IN_A_RACK, _IN_A_BLOCK = 32, 10


def later_gangs(state: State, gang: Gang, shape: Shape, room_for: Ints, costs: list[Ints]) -> None:
    grouping = state.cluster.tree(gang.policy.levels).distinct[:-1]
    resource = scarce_resource(name for name, _ in shape.requests)
    for depth in grouping:
        if len(costs[depth]) > 1:
            weight = _IN_A_RACK if depth == grouping[-1] else _IN_A_BLOCK
            costs[depth] += np.rint(weight * harm(state, gang, resource, room_for, depth)).astype(np.int64)


def harm(state: State, gang: Gang, resource: str, room_for: Ints, depth: int) -> NDArray[np.float64]:
    """Return, for each domain, how many nodes of later gangs would lose their place if this gang went there."""
    cluster, tree = state.cluster, state.cluster.tree(gang.policy.levels)

    def largest() -> tuple[int, int]:
        offered = cluster.allocatable(resource)
        return max(int(offered.max()), 1), int(tree.totals(depth, offered).max())

    per_node, per_domain = cluster.memo(("largest", resource, gang.policy.levels, depth), largest)
    demand = [each for each in state.snapshot.history.demand(resource, per_node) if each[0] <= per_domain]
    if not demand:
        return np.zeros(len(tree.starts[depth]))
    sizes, weights = np.array(demand).T
    free = np.maximum(tree.totals(depth, state.room.free(resource) * (room_for > 0)), 0.0)[:, None]
    before, after = (
        np.floor(free / sizes),
        np.floor(np.maximum(free - float(gang.demand[resource]), 0) / sizes),
    )
    lost = 2 * (np.exp2(-after) - np.exp2(-before))  # each further place is half as likely to be wanted
    nodes: NDArray[np.float64] = lost.dot(sizes * weights) / (per_node * weights.sum())
    return nodes
