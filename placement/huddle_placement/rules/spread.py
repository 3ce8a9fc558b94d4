"""Topology spread constraints with `DoNotSchedule`, with kube-scheduler's meaning."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from huddle_placement.model.cluster import NODE, Cluster, Mask
from huddle_placement.model.gang import Gang, Shape, SpreadConstraint
from huddle_placement.model.seams import Rule, Seated
from huddle_placement.model.state import State, allowed
from huddle_placement.model.ties import Even, Ranks, Tie
from huddle_placement.rules.nodes import untolerated
from huddle_placement.rules.other_pods import barred, domain_of, selected_claims, selected_ranks


class SpreadConstraints(Rule):
    def ties(self, state: State, gang: Gang) -> Iterator[Tie]:
        for shape, ranks in gang.by_shape.items():
            for skew in shape.spread_constraints:
                yield from _ties(state, gang, frozenset(ranks), shape, skew)

    def check(self, state: State, gang: Gang, new: Seated) -> Iterator[str]:
        for shape in gang.by_shape:
            for skew in shape.spread_constraints:
                if not _holds(state, gang, new, shape, skew):
                    yield f"the spread constraint on {skew.term.key} is broken"

    def relies_on(self, state: State, gang: Gang) -> Iterator[str]:
        for term in {skew.term for shape in gang.by_shape for skew in shape.spread_constraints}:
            yield from (claim.holder for claim in selected_claims(state, term))


def _counted_nodes(cluster: Cluster, shape: Shape, skew: SpreadConstraint) -> Mask:
    """Return the nodes whose domains the constraint compares."""
    mask = allowed(cluster, untolerated(cluster, shape) if skew.honours_taints else ())
    if skew.honours_affinity:
        mask &= shape.selected_nodes(cluster)
    for other in shape.spread_constraints:
        mask &= cluster.partition(other.term.key) >= 0
    return mask


def _ties(state: State, gang: Gang, these: Ranks, shape: Shape, skew: SpreadConstraint) -> Iterator[Tie]:
    cluster, those = state.cluster, selected_ranks(gang, skew.term)
    domain, counted = cluster.partition(skew.term.key), _counted_nodes(cluster, shape, skew)
    yield barred(these, f"a spread constraint, which needs the label {skew.term.key}", domain < 0)
    there = [(cluster.index[claim.node], claim.leaving) for claim in selected_claims(state, skew.term)]
    existing = Counter(int(domain[node]) for node, leaving in there if counted[node] and not leaving)
    yield Even(these, those, skew, {number: existing[number] for number in domain[counted].tolist()})
    if skew.honours_affinity and skew.min_domains > 1:
        # Once pinned, the pod sees its own node as the only domain, and the emptiest as holding none.
        alone = SpreadConstraint(replace(skew.term, key=NODE.label), skew.most, 2**31)
        on_node = Counter(node for node, _ in there)
        yield Even(these, those, alone, {node: on_node[node] for node in np.flatnonzero(counted).tolist()})


def _holds(state: State, gang: Gang, new: Seated, shape: Shape, skew: SpreadConstraint) -> bool:
    counted = set(state.cluster.names(_counted_nodes(state.cluster, shape, skew)))
    matching = [claim.node for claim in selected_claims(state, skew.term) if not claim.leaving]
    matching += [spot.node for pod, spot in new if skew.term.selects(gang.namespace, pod.labels)]
    mine = [spot.node for pod, spot in new if pod.shape == shape]
    pinned_alone = skew.honours_affinity and skew.min_domains > 1
    for key in (skew.term.key, NODE.label)[: 1 + pinned_alone]:
        counts = Counter(domain_of(state, node, key) for node in matching if node in counted)
        domains = {domain_of(state, node, key) for node in counted}
        enough = key == skew.term.key and len(domains) >= skew.min_domains
        most = skew.most + (min(counts[domain] for domain in domains) if enough else 0)
        if any(node not in counted or counts[domain_of(state, node, key)] > most for node in mine):
            return False
    return True
