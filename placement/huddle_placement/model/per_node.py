"""Values that follow from one node and what is on it, worked out again only where that has changed.

Placing a pod makes a new Room that differs in one node, and judging cards is too slow to repeat for all.
"""

from collections.abc import Callable, Hashable
from itertools import compress, count
from operator import is_not
from typing import Any, TypeVar

from huddle_placement.model.cluster import Node
from huddle_placement.model.ledger import LedgerView, Load

T = TypeVar("T")

_MOST_KEYS = 256


def per_node(room: LedgerView, key: Hashable, derive: Callable[[Node, Load], T]) -> list[T]:
    """`derive` of each node. `key` stands for all else that it depends on. Do not change the list."""
    nodes = room.cluster.nodes
    loads = room.memo("loads", lambda: [room.load(node.name) for node in nodes])
    latest = room.cluster.memo("per node", dict[Hashable, tuple[list[Load], list[Any]]])
    if (known := latest.get(key)) is None:
        values = list(map(derive, nodes, loads))
        if len(latest) >= _MOST_KEYS:
            latest.clear()
    elif known[0] is loads:
        return known[1]
    else:
        values = known[1].copy()
        for i in compress(count(), map(is_not, loads, known[0])):
            values[i] = derive(nodes[i], loads[i])
    latest[key] = loads, values
    return values
