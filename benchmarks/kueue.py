"""Kueue's topology-aware placement of like pods with a preferred level, written from its description."""

from collections.abc import Sequence

import numpy as np

from huddle_placement.model.cluster import Ints, Tree


def place(tree: Tree, room_for: Ints, pods: int) -> dict[int, int] | None:
    """Pods by node. The preferred level is the one above the node.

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
    """The roomiest first, until one could hold the rest: then the tightest that does."""
    room = held.tolist()
    ordered = sorted(domains, key=lambda domain: -room[domain])
    taken: dict[int, int] = {}
    for i, domain in enumerate(ordered):
        if room[domain] >= pods:
            return taken | {min((d for d in ordered[i:] if room[d] >= pods), key=room.__getitem__): pods}
        taken[domain] = room[domain]
        pods -= room[domain]
    raise ValueError("the domains do not hold the pods")
