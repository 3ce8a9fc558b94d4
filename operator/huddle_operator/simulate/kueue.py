"""Kueue's rule for placing like pods with a preferred level, written from its description.

Only the choice of nodes is Kueue's. The queue is taken in Huddle's order, and a gang that does not fit blocks
nobody, as with Kueue's BestEffortFIFO.
"""

from collections.abc import Sequence

import numpy as np

from huddle_placement.admit import state_of
from huddle_placement.decisions import Decisions
from huddle_placement.model.cluster import Ints, Tree
from huddle_placement.model.gang import PodPlacement
from huddle_placement.model.plan import Decision, Placed
from huddle_placement.model.snapshot import Snapshot
from huddle_placement.model.state import allowed
from huddle_placement.queue.order import in_order

NAME = "Kueue's rule"


def decide(snapshot: Snapshot, now: float) -> Decisions:
    """Stand in for Huddle's `decide`. It knows node rules and required levels, and no other setting."""
    state, nodes = state_of(snapshot, now), snapshot.room.cluster.nodes
    decisions: list[Decision] = []
    for gang in in_order(snapshot.gangs, now):
        if not state.room.has_in_total(gang.demand):
            continue
        tree, shape = state.cluster.tree(gang.policy.levels), gang.pods[0].shape
        room_for = state.capacity(shape) * allowed(state.cluster, state.exclusions(gang, shape))
        if counts := place(tree, room_for, len(gang.pods)):
            spots = tuple(
                PodPlacement(nodes[node].name) for node, pods in counts.items() for _ in range(pods)
            )
            placed = Placed(gang, spots, tree.spread(np.array(list(counts))), (), False)
            if all(placed.spread[tree.depth(rule.level)] == 1 for rule in gang.together):
                decisions.append(placed)
                state = state.change(placed.claims(now))
    return Decisions(state, decisions)


def place(tree: Tree, room_for: Ints, pods: int) -> dict[int, int] | None:
    """Return pods by node, or None if they do not fit. The preferred level is the one above the node.

    The gang takes the tightest domain of the finest level that holds it all, or else the roomiest
    top-level domains. Each level below then picks among the children of all those chosen.
    """
    held = [tree.totals(depth, room_for) for depth in range(len(tree.levels))]
    if held[0].sum() < pods:
        return None
    whole = [depth for depth in range(len(held) - 1) if held[depth].max() >= pods]
    start = max(whole, default=0)
    chosen = _best_fit(range(len(held[start])), held[start], pods)
    for depth in range(start + 1, len(held)):
        parents = tree.domain[depth - 1][tree.order[tree.starts[depth]]]
        chosen = _best_fit(np.flatnonzero(np.isin(parents, list(chosen))).tolist(), held[depth], pods)
    return {int(tree.order[place]): count for place, count in sorted(chosen.items())}


def _best_fit(domains: Sequence[int], held: Ints, pods: int) -> dict[int, int]:
    """Take the roomiest domains until one could hold the rest, and then the tightest that does."""
    room = held.tolist()
    ordered = sorted(domains, key=lambda domain: -room[domain])
    taken: dict[int, int] = {}
    for i, domain in enumerate(ordered):
        if room[domain] >= pods:
            return taken | {min((d for d in ordered[i:] if room[d] >= pods), key=room.__getitem__): pods}
        taken[domain] = room[domain]
        pods -= room[domain]
    raise ValueError("the domains do not hold the pods")
