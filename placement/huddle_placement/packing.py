"""How many pods fit on a node."""

from collections.abc import Mapping

import numpy as np

from huddle_placement import sharing
from huddle_placement.model.cluster import Ints, Node, Resources
from huddle_placement.model.gang import Shape
from huddle_placement.model.ledger import LedgerView, Load
from huddle_placement.model.per_node import per_node

#: More than any gang needs of one node; the capacity for a pod that asks for nothing.
PLENTY = 1 << 20


def has_in_total(room: LedgerView, demand: Mapping[str, int]) -> bool:
    """Whether that much is free on all nodes together."""

    def free(name: str) -> float:
        return room.memo(("all free", name), lambda: float(np.maximum(room.free(name), 0).sum(dtype=float)))

    return all(amount <= free(name) for name, amount in demand.items())


def by_resources(room: LedgerView, requests: Resources) -> Ints:
    def derive() -> Ints:
        pods: Ints = np.full(len(room.cluster), PLENTY)
        for name, amount in requests:
            np.minimum(pods, room.free(name) // amount, out=pods)
        return pods.clip(min=0)

    return room.memo(("by resources", requests), derive)


def capacity(room: LedgerView, shape: Shape) -> Ints:
    """How many pods of one shape each node has room for. Callers must not change the array."""

    def most(node: Node, load: Load) -> int:
        return sharing.most_pods(node.cards, sharing.remaining(node.cards, load.grants), shape.asks, PLENTY)

    def with_cards() -> Ints:
        by_cards = np.array(per_node(room, ("most pods", shape.asks), most), np.int64)
        return np.minimum(by_resources(room, shape.requests), by_cards)

    if shape.asks:
        return room.memo(("with cards", shape.requests, shape.asks), with_cards)
    return by_resources(room, shape.requests)


def cards_left(room: LedgerView, index: int) -> tuple[sharing.Left, ...]:
    node = room.cluster.nodes[index]
    return sharing.remaining(node.cards, room.load(node.name).grants) if node.cards else ()
