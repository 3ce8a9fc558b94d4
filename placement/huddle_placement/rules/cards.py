"""A pod that asks for shares of cards is granted them on cards of its node that have the room."""

from collections.abc import Iterator, Sequence

import numpy as np

from huddle_placement.model.cards import CardGrant
from huddle_placement.model.cluster import Ints, Mask, Node
from huddle_placement.model.gang import Gang, Pod, PodPlacement, Shape
from huddle_placement.model.ledger import PLENTY, Load
from huddle_placement.model.per_node import per_node
from huddle_placement.model.plan import Cause
from huddle_placement.model.seams import Rule, Seated
from huddle_placement.model.state import State
from huddle_placement.model.ties import Exclusion
from huddle_placement.packing import card_fitting


class SharedCards(Rule):
    def capacity(self, state: State, shape: Shape) -> Ints | None:
        if not shape.card_requests:
            return None

        def most(node: Node, load: Load) -> int:
            left = card_fitting.remaining(node.cards, load.grants)
            return card_fitting.most_pods(node.cards, left, shape.card_requests, PLENTY)

        key = ("most pods", shape.card_requests)
        return state.room.memo(key, lambda: np.array(per_node(state.room, key, most), np.int64))

    def packs(self, state: State, shape: Shape) -> bool:
        return bool(shape.card_requests)

    def fit_together(self, state: State, node: Node, load: Load, shapes: Sequence[Shape]) -> bool:
        if not (shares := [request for shape in shapes for request in shape.card_requests]):
            return True
        return (
            card_fitting.fit(node.cards, card_fitting.remaining(node.cards, load.grants), shares) is not None
        )

    def why_full(self, state: State, shape: Shape, nodes: Mask) -> list[Exclusion]:
        names: dict[str, list[str]] = {}
        for i in np.flatnonzero(nodes).tolist() if shape.card_requests else ():
            node = state.cluster.nodes[i]
            why = card_fitting.why_not(
                node.cards, card_fitting.cards_left(state.room, i), shape.card_requests
            )
            names.setdefault(f"{why} ({node.card_fault})" if node.card_fault else why, []).append(node.name)
        return [Exclusion(Cause.CARDS, why, state.cluster.named(them)) for why, them in names.items()]

    def grant(self, state: State, gang: Gang, spots: list[PodPlacement]) -> None:
        """Add the card grants to the spots. Where no cards are found, the spots stay bare and `check` refuses them."""
        sharers: dict[str, list[int]] = {}
        for rank in (rank for shape, ranks in gang.by_shape.items() if shape.card_requests for rank in ranks):
            sharers.setdefault(spots[rank].node, []).append(rank)
        for name, ranks in sharers.items():
            cards, wanted = (
                state.cluster.nodes[state.cluster.index[name]].cards,
                [gang.pods[r].shape.card_requests for r in ranks],
            )
            grants = card_fitting.grant_all(cards, state.room.load(name).grants, wanted)
            for rank, granted in zip(ranks, grants or (), strict=False):
                spots[rank] = PodPlacement(name, granted)

    def check(self, state: State, gang: Gang, new: Seated) -> Iterator[str]:
        granted: dict[str, list[CardGrant]] = {}
        for pod, spot in new:
            if pod.shape.card_requests:
                earlier = granted.setdefault(spot.node, state.room.load(spot.node).grants)
                yield from _check_pod(state.cluster.nodes[state.cluster.index[spot.node]], pod, spot, earlier)


def _check_pod(node: Node, pod: Pod, spot: PodPlacement, earlier: list[CardGrant]) -> Iterator[str]:
    """Check one pod's grants against those that are `earlier` on its node, and add them to that list."""
    cards = {card.id: card for card in node.cards}
    for request in pod.shape.card_requests:
        mine = [grant for grant in spot.cards if grant.container == request.container and grant.card in cards]
        if len({grant.card for grant in mine}) != request.count or len(mine) != request.count:
            yield f"{pod.seat} does not have {request.count} cards on {node.name}"
        for grant in mine:
            card = cards[grant.card]
            (left,) = card_fitting.remaining([card], earlier)
            if card_fitting.share(card, request) != grant._replace(slot=0):
                yield f"{pod.seat} is not granted what it asks of card {card.id}"
            if not card_fitting.takes(card, left, grant):
                yield f"card {card.id} of {node.name} is overcommitted"
            earlier.append(grant)
