"""A gang with `spread-level` prefers the domains that have the fewest other gangs of its workload."""

import numpy as np

from huddle_placement.model.cluster import Ints, Node
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.ledger import Load
from huddle_placement.model.per_node import per_node
from huddle_placement.model.state import State


def replicas_apart(state: State, gang: Gang, shape: Shape, room_for: Ints, costs: list[Ints]) -> None:
    """Charge for the other gangs of the workload in each domain.

    This outweighs the scores before it. Gangs of another revision count only in a tie, as they will go.
    """
    if (own := gang.replica) is None:
        return

    def siblings(node: Node, load: Load) -> set[tuple[str, str]]:
        staying = (claim for claim in load.claims if claim.is_pod and not claim.leaving)
        return {(c.holder, c.replica.revision) for c in staying if c.replica and c.replica.of == own.of}

    tree = state.cluster.tree(gang.policy.levels)
    depth = tree.depth(own.level)
    by_node = per_node(state.room, ("replicas", own.of), siblings)
    found = {(tree.domain[depth][node], *each) for node, its in enumerate(by_node) if its for each in its}
    crowding = np.zeros(len(tree.starts[depth]), np.int64)
    for domain, holder, revision in found:
        if holder != gang.key:
            crowding[domain] += len(found) if revision == own.revision else 1
    rank = np.unique(crowding, return_inverse=True)[1]
    costs[-1] += rank[tree.domain[depth]] * (1 + costs[-1].max(initial=0))
