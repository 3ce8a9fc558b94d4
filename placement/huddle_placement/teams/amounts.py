"""Turns pods and nodes into the amounts that teams are charged and offered. Nothing else counts accelerators."""

from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from huddle_placement.model.cluster import Cluster, Ints, Mask, Node
from huddle_placement.model.devices import use_in
from huddle_placement.model.gang import Shape
from huddle_placement.model.ledger import Claim
from huddle_placement.model.teams import Teams, is_card

#: Amounts by cell and resource.
Charge = Counter[tuple[int, str]]


def taken_by(claim: Claim, node: Node) -> dict[str, int]:
    """Return what a claim takes. A share of a card counts as the larger of its cores and its memory."""
    amounts = {name: 1000 * n if is_card(name) else n for name, n in claim.resources}
    if claim.cards:
        cards = {card.id: card for card in node.cards}
        shares = (
            max(1000 * g.cores // max(c.cores if c.hard else 100, 1), 1000 * g.memory // max(c.memory, 1), 1)
            for g in claim.cards
            if (c := cards.get(g.card))
        )
        return _with_cards(amounts, sum(shares) or claim.milli_gpus)
    return _with_parts(amounts, claim.needs) if claim.needs else amounts


def asked_by(shape: Shape) -> dict[str, int]:
    """Return the least that a pod will take. Only its card decides how much its memory or its template is."""
    amounts = {name: 1000 * n if is_card(name) else n for name, n in shape.requests}
    if shape.card_requests:
        return _with_cards(amounts, sum(ask.count * max(10 * ask.cores, 1) for ask in shape.card_requests))
    return _with_parts(amounts, shape.needs) if shape.needs else amounts


def _with_parts(amounts: dict[str, int], needs: Iterable[Hashable]) -> dict[str, int]:
    """Add the parts of GPUs that a pod's device claims take, such as MIG devices."""
    return amounts | {name: amounts.get(name, 0) + n for name, n in use_in(needs).parts}


def _with_cards(amounts: dict[str, int], thousandths: int) -> dict[str, int]:
    return {name: min(n, thousandths) if is_card(name) else n for name, n in amounts.items()}


def offered(cluster: Cluster, resource: str) -> Ints:
    """Return what each node has in all. A node that shares its cards advertises slots, so its cards count."""

    def derive() -> Ints:
        stated, cards = (
            cluster.allocatable(resource),
            np.array([len(n.cards) for n in cluster.nodes], np.int64),
        )
        return 1000 * np.where((cards > 0) & (stated > 0), cards, np.minimum(stated, 2**32))

    return cluster.memo(("offered", resource), derive) if is_card(resource) else cluster.allocatable(resource)


def capacity(cluster: Cluster, resource: str) -> float:
    """Return what the nodes that are in service have together."""

    def derive() -> float:
        return float(offered(cluster, resource)[in_service(cluster)].sum(dtype=float))

    return cluster.memo(("capacity", resource), derive)


def in_service(cluster: Cluster) -> Mask:
    return cluster.memo(
        "in service", lambda: cluster.where(lambda n: n.ready and not (n.cordoned or n.fault))
    )


def charge_of(teams: Teams, cluster: Cluster, claims: Iterable[Claim]) -> Charge:
    """Return what these claims take together. One on a node that has gone takes nothing."""
    cells, charge = teams.cells(cluster), Charge()
    for claim in claims:
        if (index := cluster.index.get(claim.node)) is not None:
            for name, amount in taken_by(claim, cluster.nodes[index]).items():
                charge[cells[index], name] += amount
    return charge
