"""Finds the pods that an affinity term or a spread constraint selects."""

from huddle_placement.model.cluster import NODE, Mask
from huddle_placement.model.gang import Gang, PodTerm
from huddle_placement.model.ledger import Claim
from huddle_placement.model.plan import Cause
from huddle_placement.model.state import State
from huddle_placement.model.ties import Barred, Exclusion, Ranks


def selected_claims(state: State, term: PodTerm) -> list[Claim]:
    """Return the claims of the pods already in the cluster that the term selects."""

    def derive() -> list[Claim]:
        claims = (claim for claim in state.room.claims() if claim.node in state.cluster.index)
        return [claim for claim in claims if claim.is_pod and term.selects(claim.namespace, claim.labels)]

    return state.room.memo(("selected", term), derive)


def selected_ranks(gang: Gang, *terms: PodTerm) -> Ranks:
    """Return the ranks still to be placed that all the terms select."""
    return frozenset(
        r for r in gang.unplaced if all(t.selects(gang.namespace, gang.pods[r].labels) for t in terms)
    )


def domain_of(state: State, node: str, key: str) -> str | None:
    """Return the node's value of the label that divides the domains, if it has one."""
    found = state.cluster.node(node)
    return node if key == NODE.label else found.labels.get(key) if found else None


def barred(ranks: Ranks, detail: str, nodes: Mask) -> Barred:
    return Barred(ranks, Exclusion(Cause.OTHER_PODS, detail, nodes))
