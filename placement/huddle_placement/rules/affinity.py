"""Required pod affinity and anti-affinity, with kube-scheduler's meaning.

Against pods that are already there, a term rules out nodes. Among the pods being placed, it is a tie.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from huddle_placement.model.cluster import Mask
from huddle_placement.model.gang import Gang, PodTerm, Shape
from huddle_placement.model.seams import Rule, Seated
from huddle_placement.model.state import State
from huddle_placement.model.ties import Apart, Near, Ranks, Runs, Tie
from huddle_placement.rules.other_pods import barred, domain_of, selected_claims, selected_ranks

T = TypeVar("T")


class PodAffinity(Rule):
    def ties(self, state: State, gang: Gang) -> Iterator[Tie]:
        for term, nodes in _repellers(state).items():
            if repelled := selected_ranks(gang, term):
                yield barred(repelled, "another pod's anti-affinity", _beside(state, nodes, term.key))
        for term, these in _ranks_with(gang, lambda shape: shape.anti_affinity):
            nodes = [claim.node for claim in selected_claims(state, term)]
            yield barred(these, "pod anti-affinity", _beside(state, nodes, term.key))
            if those := selected_ranks(gang, term):
                yield Apart(these, those, term.key)
        for terms, these in _ranks_with(gang, lambda shape: (shape.affinity,) if shape.affinity else ()):
            for term in terms:
                yield from _attraction(state, gang, these, term, terms)

    def check(self, state: State, gang: Gang, new: Seated) -> Iterator[str]:
        for term, nodes in _repellers(state).items():
            mine = {
                domain_of(state, s.node, term.key) for p, s in new if term.selects(gang.namespace, p.labels)
            }
            if mine and mine & {domain_of(state, node, term.key) for node in nodes} - {None}:
                yield "another pod's anti-affinity is broken"
        for term in {term for shape in gang.by_shape for term in shape.anti_affinity}:
            yield from _check_apart(state, gang, new, term)
        for terms in {shape.affinity for shape in gang.by_shape}:
            for term in terms:
                yield from _check_near(state, gang, new, term, terms)

    def relies_on(self, state: State, gang: Gang) -> Iterator[str]:
        for term in {term for shape in gang.by_shape for term in shape.affinity}:
            yield from (claim.holder for claim in selected_claims(state, term))


def _ranks_with(gang: Gang, traits: Callable[[Shape], Iterable[T]]) -> list[tuple[T, Ranks]]:
    """Return each trait that some shape has, with the ranks of all such shapes."""
    found: dict[T, list[int]] = {}
    for shape, ranks in gang.by_shape.items():
        for trait in traits(shape):
            found.setdefault(trait, []).extend(ranks)
    return [(trait, frozenset(ranks)) for trait, ranks in found.items()]


def _repellers(state: State) -> dict[PodTerm, list[str]]:
    """Return the anti-affinity terms of pods already there, each with those pods' nodes."""

    def derive() -> dict[PodTerm, list[str]]:
        nodes: dict[PodTerm, list[str]] = {}
        for claim in state.room.special_claims.values():
            for term in claim.repels if claim.is_pod else ():
                nodes.setdefault(term, []).append(claim.node)
        return nodes

    return state.room.memo("repellers", derive)


def _beside(state: State, nodes: Iterable[str], key: str) -> Mask:
    """Return the nodes that share a domain with one of these."""
    domain = state.cluster.partition(key)
    return np.isin(domain, domain[state.cluster.named(nodes)]) & (domain >= 0)


def _attracting(state: State, terms: Sequence[PodTerm]) -> list[str]:
    """Return the nodes of the pods that count for an affinity. Such a pod must match every term."""
    claims = selected_claims(state, terms[0])
    return [claim.node for claim in claims if all(t.selects(claim.namespace, claim.labels) for t in terms)]


def _attraction(
    state: State, gang: Gang, these: Ranks, term: PodTerm, terms: Sequence[PodTerm]
) -> Iterator[Tie]:
    domain = state.cluster.partition(term.key)
    satisfied, those = _beside(state, _attracting(state, terms), term.key), selected_ranks(gang, *terms)
    yield barred(these, f"pod affinity, which needs the label {term.key}", domain < 0)
    if leaders := frozenset(rank for rank in those if not gang.pods[rank].shape.affinity):
        yield Near(these, leaders, term.key, satisfied)
    elif those and not satisfied.any():  # the first to bind is let through, and the rest follow it
        yield Runs([tuple(sorted(these | those))], domain, None)
    else:
        yield barred(these, "pod affinity", ~satisfied)


def _check_apart(state: State, gang: Gang, new: Seated, term: PodTerm) -> Iterator[str]:
    matching = [claim.node for claim in selected_claims(state, term)]
    matching += [spot.node for pod, spot in new if term.selects(gang.namespace, pod.labels)]
    counts = Counter(domain_of(state, node, term.key) for node in matching)
    for pod, spot in new:
        here = domain_of(state, spot.node, term.key) if term in pod.shape.anti_affinity else None
        if here is not None and counts[here] > term.selects(gang.namespace, pod.labels):
            yield f"the anti-affinity of {pod.seat} is broken"


def _check_near(
    state: State, gang: Gang, new: Seated, term: PodTerm, terms: Sequence[PodTerm]
) -> Iterator[str]:
    peers = [(pod, spot) for pod, spot in new if all(t.selects(gang.namespace, pod.labels) for t in terms)]
    leaders = [spot.node for pod, spot in peers if not pod.shape.affinity]
    good = {domain_of(state, node, term.key) for node in _attracting(state, terms) + leaders} - {None}
    if not good and len(together := {domain_of(state, spot.node, term.key) for _, spot in peers}) == 1:
        good = together - {None}
    if any(pod.shape.affinity == terms and domain_of(state, s.node, term.key) not in good for pod, s in new):
        yield f"a pod affinity on {term.key} is broken"
