"""Rules between pods: affinity, anti-affinity and hard spread constraints.

Against pods that are already there, a rule excludes nodes. Among the pods being placed, it is a tie.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from huddle_placement.eligibility import Exclusion, allowed, satisfying, untolerated
from huddle_placement.model.cluster import NODE, Ints, Mask
from huddle_placement.model.gang import Gang, PodTerm, Shape, SpreadConstraint
from huddle_placement.model.ledger import Claim
from huddle_placement.model.plan import Cause
from huddle_placement.model.state import State

Ranks = frozenset[int]


@dataclass(frozen=True, slots=True, eq=False)
class Apart:
    """None of `these` shares a domain with another pod of `those`."""

    these: Ranks
    those: Ranks
    key: str


@dataclass(frozen=True, slots=True, eq=False)
class Near:
    """Each of `these` shares a domain with one of `those`, or is on a `satisfied` node."""

    these: Ranks
    those: Ranks
    key: str
    satisfied: Mask


@dataclass(frozen=True, slots=True, eq=False)
class Even:
    """A domain that takes one of `these` ends with at most `skew.most` more of `those` than the emptiest."""

    these: Ranks
    those: Ranks
    skew: SpreadConstraint
    existing: dict[int, int]  # pods already there, for each domain that counts

    @property
    def key(self) -> str:
        return self.skew.term.key


@dataclass(slots=True)
class Ties:
    excluded: defaultdict[int, list[Exclusion]] = field(default_factory=lambda: defaultdict(list))  # by rank
    same_domain: list[tuple[Ranks, str]] = field(default_factory=list)
    apart: list[Apart] = field(default_factory=list)
    near: list[Near] = field(default_factory=list)
    even: list[Even] = field(default_factory=list)

    def exclude(self, ranks: Iterable[int], detail: str, nodes: Mask) -> None:
        exclusion = Exclusion(Cause.OTHER_PODS, detail, nodes)
        for rank in ranks:
            self.excluded[rank].append(exclusion)


def selected_claims(state: State, term: PodTerm) -> list[Claim]:
    def derive() -> list[Claim]:
        claims = (claim for claim in state.room.claims() if claim.node in state.cluster.index)
        return [claim for claim in claims if claim.is_pod and term.selects(claim.namespace, claim.labels)]

    return state.room.memo(("selected", term), derive)


def repellers(state: State) -> dict[PodTerm, list[str]]:
    """The anti-affinity terms of pods already there, each with those pods' nodes."""

    def derive() -> dict[PodTerm, list[str]]:
        nodes: dict[PodTerm, list[str]] = {}
        for claim in state.room.special_claims.values():
            for term in claim.repels if claim.is_pod else ():
                nodes.setdefault(term, []).append(claim.node)
        return nodes

    return state.room.memo("repellers", derive)


def counted_nodes(state: State, shape: Shape, skew: SpreadConstraint) -> Mask:
    """The nodes whose domains a spread constraint compares."""
    cluster = state.cluster
    mask = allowed(cluster, list(untolerated(cluster, shape)) if skew.honours_taints else [])
    for rule in shape.node_rules if skew.honours_affinity else ():
        mask &= satisfying(cluster, rule)
    for other in shape.skews:
        mask &= cluster.partition(other.term.key) >= 0
    return mask


def ties_of(state: State, gang: Gang, by_shape: dict[Shape, list[int]]) -> Ties:
    ties = Ties()
    cluster = state.cluster
    ranks = [rank for group in by_shape.values() for rank in group]

    def selected(*terms: PodTerm) -> Ranks:
        return frozenset(
            r for r in ranks if all(t.selects(gang.namespace, gang.pods[r].labels) for t in terms)
        )

    def beside(nodes: Iterable[str], key: str) -> Mask:
        domain: Ints = cluster.partition(key)
        return np.isin(domain, domain[cluster.named(nodes)]) & (domain >= 0)

    if gang.one_per_node:
        ties.apart.append(Apart(frozenset(ranks), frozenset(ranks), NODE.label))
        if taken := [pod.fixed for pod in gang.pods if pod.fixed]:
            ties.exclude(ranks, "one pod a node", cluster.named(taken))
    for term, nodes in repellers(state).items():
        if repelled := selected(term):
            ties.exclude(repelled, "another pod's anti-affinity", beside(nodes, term.key))
    for shape, group in by_shape.items():
        if not shape.minds_other_pods:
            continue
        these = frozenset(group)
        for term in shape.anti_affinity:
            ties.exclude(
                these, "pod anti-affinity", beside((c.node for c in selected_claims(state, term)), term.key)
            )
            if those := selected(term):
                ties.apart.append(Apart(these, those, term.key))
        for term in shape.affinity:  # as in kube-scheduler, a pod counts only if it matches every term
            matching = [
                claim.node
                for claim in selected_claims(state, term)
                if all(other.selects(claim.namespace, claim.labels) for other in shape.affinity)
            ]
            satisfied, those = beside(matching, term.key), selected(*shape.affinity)
            ties.exclude(
                these, f"pod affinity, which needs the label {term.key}", cluster.partition(term.key) < 0
            )
            leaders = frozenset(r for r in those if not gang.pods[r].shape.affinity)
            if leaders:
                ties.near.append(Near(these, leaders, term.key, satisfied))
            elif those and not satisfied.any():  # the first to bind is let through, and the rest follow it
                ties.same_domain.append((these | those, term.key))
            else:
                ties.exclude(these, "pod affinity", ~satisfied)
        for skew in shape.skews:
            domain, counted = cluster.partition(skew.term.key), counted_nodes(state, shape, skew)
            ties.exclude(these, f"a spread constraint, which needs the label {skew.term.key}", domain < 0)
            existing = dict.fromkeys(domain[counted].tolist(), 0)
            for claim in selected_claims(state, skew.term):
                if counted[node := cluster.index[claim.node]] and not claim.leaving:
                    existing[int(domain[node])] += 1
            ties.even.append(Even(these, selected(skew.term), skew, existing))
            if skew.honours_affinity and skew.min_domains > 1:
                # Once pinned, the pod sees its own node as the only domain, and the emptiest as holding none.
                alone = SpreadConstraint(
                    PodTerm(skew.term.selector, skew.term.namespaces, NODE.label), skew.most, 2**31
                )
                on_node = dict.fromkeys(np.flatnonzero(counted).tolist(), 0)
                for claim in selected_claims(state, skew.term):
                    if (node := cluster.index[claim.node]) in on_node:
                        on_node[node] += 1
                ties.even.append(Even(these, selected(skew.term), alone, on_node))
    return ties
