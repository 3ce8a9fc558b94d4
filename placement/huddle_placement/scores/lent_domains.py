"""A gang that must use another team's promised domain prefers the owner that is least likely to miss it.

That is the owner with most room left in its domains, as its next gang then fits without a reclaim.
"""

import numpy as np

from huddle_placement.model.cluster import Ints
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.price import scarce_resource
from huddle_placement.model.state import State

#: The cost of taking all the room that an owner has left, beside the costs of `tight_fit`.
_ALL_ITS_ROOM = 512


def lent_domains(state: State, gang: Gang, shape: Shape, room_for: Ints, costs: list[Ints]) -> None:
    teams, cluster = state.snapshot.teams, state.cluster
    if not (teams and teams.owners):
        return
    resource, path, tree = scarce_resource(gang.demand), state.team_of(gang), cluster.tree(gang.policy.levels)
    free, risk = np.maximum(state.room.free(resource), 0), np.zeros(len(cluster))
    for owner in (name for name in teams.owners if name not in path):
        nodes = teams.promised_to(cluster, (owner,))
        risk[nodes] = min(gang.demand[resource] / max(free[nodes].sum(), 1), 1)
    depth = tree.distinct[-2:][0]
    summed, sizes = (
        tree.totals(depth, each.astype(np.int64)) for each in (risk * _ALL_ITS_ROOM, np.ones_like(risk))
    )
    costs[depth] += summed // np.maximum(sizes, 1)
