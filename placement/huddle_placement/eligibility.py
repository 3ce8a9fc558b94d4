"""Which nodes a pod may use, and why not the others. Capacity is `packing`'s concern."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from huddle_placement.model.cluster import Cluster, Mask
from huddle_placement.model.gang import Gang, NodeRule, Shape
from huddle_placement.model.ledger import ClaimKind
from huddle_placement.model.plan import Cause
from huddle_placement.model.round_trips import radius
from huddle_placement.model.selectors import Taint
from huddle_placement.model.state import State


class Exclusion(NamedTuple):
    cause: Cause
    detail: str
    nodes: Mask


def exclusions(state: State, gang: Gang, shape: Shape) -> list[Exclusion]:
    cluster = state.cluster
    found = [
        *(Exclusion(Cause.SELECTOR, rule.source, ~satisfying(cluster, rule)) for rule in shape.node_rules),
        *cluster.memo("out of service", lambda: list(out_of_service(cluster))),
        *untolerated(cluster, shape),
        *_reserved(state, gang),
    ]
    for bound in shape.bounds:
        near = radius(bound, gang.namespace, state.room, state.round_trips)
        found.append(
            Exclusion(Cause.OUT_OF_RANGE, f"{bound.microseconds / 1000:g} ms from {bound.origin}", ~near)
        )
    return found


def allowed(cluster: Cluster, excluded: list[Exclusion]) -> Mask:
    mask = np.ones(len(cluster), np.bool_)
    for exclusion in excluded:
        mask &= ~exclusion.nodes
    return mask


def satisfying(cluster: Cluster, rule: NodeRule) -> Mask:
    mask = np.zeros(len(cluster), np.bool_)
    for selector in rule.any_of:
        mask |= cluster.matching(selector)
    return mask


def out_of_service(cluster: Cluster) -> Iterator[Exclusion]:
    down = [node for node in cluster.nodes if node.cordoned or not node.ready or node.fault]
    yield Exclusion(Cause.CORDONED, "", cluster.named(node.name for node in down if node.cordoned))
    yield Exclusion(Cause.NOT_READY, "", cluster.named(node.name for node in down if not node.ready))
    for fault in sorted({node.fault for node in down} - {""}):
        yield Exclusion(Cause.FAULT, fault, cluster.named(node.name for node in down if node.fault == fault))


def untolerated(cluster: Cluster, shape: Shape) -> Iterator[Exclusion]:
    def by_taint() -> dict[Taint, Mask]:
        names: dict[Taint, list[str]] = {}
        for node in cluster.nodes:
            for taint in node.taints:
                names.setdefault(taint, []).append(node.name)
        return {taint: cluster.named(nodes) for taint, nodes in names.items()}

    for taint, nodes in cluster.memo("taints", by_taint).items():
        if not any(toleration.tolerates(taint) for toleration in shape.tolerations):
            yield Exclusion(Cause.TAINT, taint.key, nodes)


def _reserved(state: State, gang: Gang) -> Iterator[Exclusion]:
    def windows() -> dict[tuple[str, float, float], Mask]:
        names: dict[tuple[str, float, float], list[str]] = {}
        for claim in state.room.special_claims.values():
            if claim.kind is ClaimKind.RESERVED:
                names.setdefault((claim.holder, claim.starts_at, claim.ends_at), []).append(claim.node)
        return {window: state.cluster.named(nodes) for window, nodes in sorted(names.items())}

    for (name, start, end), nodes in state.room.memo("reserved", windows).items():
        if name == gang.reservation:
            yield Exclusion(Cause.SELECTOR, f"reservation {name}", ~nodes)
        elif state.now < end and start < state.now + gang.duration:
            yield Exclusion(Cause.RESERVED, name, nodes)
