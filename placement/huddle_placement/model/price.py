"""The price of a placement: by what share its spread lengthens a run.

With `block=10%,rack=3%`, two blocks in place of one cost 10%, and 18 racks in place of 16 cost 0.375%.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from huddle_placement.model.cluster import Ints, Tree, is_accelerator


def price(slowdown: Sequence[float], used: Sequence[int], least: Sequence[int]) -> float:
    """Return the share by which a run on `used` domains is longer.

    Each argument is by level. `least` is the fewest domains that could hold the gang on an empty cluster.
    """
    return sum(share * excess(n, fewest) for share, n, fewest in zip(slowdown, used, least, strict=False))


def excess(used: int, least: int) -> float:
    """Return how much of a level's slowdown a gang suffers, from 0 to 1."""
    return min(1.0, max(0.0, used / least - 1))


def least_domains(tree: Tree, room_for: Ints, pods: int) -> tuple[int, ...]:
    """Return the fewest domains of each level that hold the pods. `room_for` is by node."""
    roomiest = (np.sort(tree.totals(depth, room_for))[::-1] for depth in range(len(tree.levels)))
    return tuple(1 + int(held.cumsum().searchsorted(pods)) for held in roomiest)


def scarce_resource(requested: Iterable[str]) -> str:
    """Return the resource by which a gang's size is counted."""
    names = list(requested)
    return next(filter(is_accelerator, names), "cpu" if "cpu" in names else "memory")
