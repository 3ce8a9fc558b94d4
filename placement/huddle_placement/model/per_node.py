"""Caches values that follow from one node and what is on it.

Placing a pod makes a new LedgerView that differs in one node. Only that node's value is worked out again.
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
    """Return `derive` of each node. Do not change the list.

    `key` must stand for all that the value depends on, besides the node and its load.
    """
    nodes = room.cluster.nodes
    loads = room.loads()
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
