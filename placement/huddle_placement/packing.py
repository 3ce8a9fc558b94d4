"""How many pods fit on a node."""

import numpy as np

from huddle_placement import sharing
from huddle_placement.cluster import Ints, Resources
from huddle_placement.gang import Shape
from huddle_placement.ledger import Room

#: More than any gang needs of one node; the capacity for a pod that asks for nothing.
PLENTY = 1 << 20


def by_resources(room: Room, requests: Resources) -> Ints:
    def derive() -> Ints:
        pods: Ints = np.full(len(room.cluster), PLENTY)
        for name, amount in requests:
            np.minimum(pods, room.free(name) // amount, out=pods)
        return pods.clip(min=0)

    return room.memo(("by resources", requests), derive)


def capacity(room: Room, shape: Shape) -> Ints:
    """How many pods of one shape each node has room for. Callers must not change the array."""

    def with_cards() -> Ints:
        pods = by_resources(room, shape.requests).copy()
        for i in np.flatnonzero(pods).tolist():
            cards, left, limit = room.cluster.nodes[i].cards, cards_left(room, i), int(pods[i])
            known = room.cluster.memo(("card room", shape.asks), dict[object, int])
            if (i, left, limit) not in known:
                if len(known) > 8 * len(pods):
                    known.clear()
                known[i, left, limit] = sharing.most_pods(cards, left, shape.asks, limit)
            pods[i] = known.get((i, left, limit), 0)
        return pods

    if shape.asks:
        return room.memo(("with cards", shape.requests, shape.asks), with_cards)
    return by_resources(room, shape.requests)


def cards_left(room: Room, index: int) -> tuple[sharing.Left, ...]:
    node = room.cluster.nodes[index]
    return sharing.remaining(node.cards, room.load(node.name).grants) if node.cards else ()
