"""Works out the room that a pod takes on its node."""

import math

from huddle_operator.cache.nodes import Inventory
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.selectors import Namespaces, pod_term
from huddle_operator.read.teams import queue_in
from huddle_placement.model.cards import CardGrant
from huddle_placement.model.ledger import Claim, ClaimKind

_LATE_SECONDS = 30.0  # how long past its grace period a terminating pod is still expected to go


def claim_of(pod: PodRecord, nodes: Inventory, namespaces: Namespaces, *, evicted: bool) -> Claim | None:
    """Return the pod's claim, or None if it has no node or has finished."""
    if pod.finished or not pod.place:
        return None
    grants, milli_cards = _cards_of(pod, nodes) if pod.granted else ((), 0)
    leaving = evicted or math.isfinite(pod.deleted_at)
    return Claim(
        pod.uid,
        pod.place,
        pod.requests,
        pod.holder,
        ClaimKind.BOUND if pod.node else ClaimKind.PINNED,
        pod.namespace,
        pod.workload,
        pod.labels,
        tuple(pod_term(term, pod.namespace, pod.labels, namespaces) for term in pod.repels or ()),
        grants,
        milli_cards=milli_cards,
        ends_at=pod.deleted_at + _LATE_SECONDS if leaving else pod.ends_at,
        leaving=leaving,
        permanent=pod.permanent,
        team=queue_in(pod.labels),
    )


def _cards_of(pod: PodRecord, nodes: Inventory) -> tuple[tuple[CardGrant, ...], int]:
    """Return the pod's shares of cards, and their sum in thousandths of a card."""
    if (node := nodes.cluster.node(pod.place)) is None:
        return (), 0
    grants = pod.grants_on(node)
    cores = {card.id: card.cores for card in node.cards if card.hard and card.cores}
    return grants, sum(1000 * grant.cores // cores.get(grant.card, 100) for grant in grants)
