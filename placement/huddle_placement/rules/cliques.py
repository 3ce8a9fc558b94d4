"""The pods of a gang that joins an NVIDIA ComputeDomain keep to one clique, if they could fit in one.

A clique is a set of nodes whose GPUs are joined by NVLink, such as an NVL72 rack.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from huddle_placement.model.cluster import CLIQUE, NODE, Cluster, Ints
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.plan import Cause
from huddle_placement.model.seams import Rule, Seated
from huddle_placement.model.state import State
from huddle_placement.model.ties import Apart, Barred, Exclusion, Runs, Tie


class Channel(NamedTuple):
    """The need of a pod that claims a ComputeDomain's channel."""

    own: bool  # its claim is not shared, so it has the node's only channel


class _Members(NamedTuple):
    ranks: list[int]  # those that have been released are included
    alone: frozenset[int]  # the ranks that need a node's channel for themselves
    in_cliques: bool  # some clique has nodes that suit them
    fit_in_one: bool


class Cliques(Rule):
    def ties(self, state: State, gang: Gang) -> Iterator[Tie]:
        if (members := _members(state.cluster, gang)) is None:
            return
        cluster, clique = state.cluster, state.cluster.partition(CLIQUE.label)
        new = tuple(rank for rank in members.ranks if not gang.pods[rank].fixed)
        running = cluster.named(gang.pods[rank].fixed for rank in members.ranks)
        if alone := members.alone.intersection(new):
            yield Apart(alone, alone, NODE.label)
        if members.in_cliques:
            yield Barred(frozenset(new), Exclusion(Cause.SELECTOR, "NVLink cliques", clique < 0))
        if members.fit_in_one and (beside := clique[running & (clique >= 0)]).size:
            away = ~np.isin(clique, beside)
            yield Barred(frozenset(new), Exclusion(Cause.SELECTOR, "clique of its running pods", away))
        elif members.fit_in_one and len(new) > 1:
            tree = cluster.tree(gang.policy.levels)
            depth = cluster.memo(("clique depth", tree.levels), lambda: tree.depth_like(CLIQUE.label))
            yield Runs([new], clique if depth is None else tree.domain[depth], depth)

    def check(self, state: State, gang: Gang, new: Seated) -> Iterator[str]:
        if (members := _members(state.cluster, gang)) is None:
            return

        def clique_of(name: str) -> str | None:
            return node.labels.get(CLIQUE.label) if (node := state.cluster.node(name)) else None

        nodes = [(need, spot.node) for pod, spot in new if (need := _channel(pod.shape))]
        old = {clique_of(gang.pods[rank].fixed) for rank in members.ranks} - {None}
        added = {clique_of(node) for _, node in nodes}
        if members.in_cliques and None in added:
            yield "a pod of its ComputeDomain is outside the NVLink cliques"
        if members.fit_in_one and (added - old if old else len(added) > 1):
            yield "the pods of its ComputeDomain are not in one clique"
        channels = Counter(node for need, node in nodes if need.own)
        yield from (f"{node} has only one channel" for node, pods in channels.items() if pods > 1)


def _channel(shape: Shape) -> Channel | None:
    return next((need for need in shape.needs if isinstance(need, Channel)), None)


def _members(cluster: Cluster, gang: Gang) -> _Members | None:
    """Return the pods that claim a channel, or None if none of those is still to be placed."""
    if not (shapes := [shape for shape in gang.by_shape if _channel(shape)]):
        return None
    needs = {rank: need for rank, pod in enumerate(gang.pods) if (need := _channel(pod.shape))}
    alone = frozenset(rank for rank, need in needs.items() if need.own or gang.one_per_node)
    clique = cluster.partition(CLIQUE.label)
    room_for = np.max([_room_when_empty(cluster, shape) for shape in shapes], axis=0) * (clique >= 0)
    room_for = room_for.clip(max=1) if len(alone) == len(needs) else room_for
    largest = np.bincount(clique + 1, room_for).max(initial=0)
    return _Members(list(needs), alone, largest > 0, largest >= len(needs))


def _room_when_empty(cluster: Cluster, shape: Shape) -> Ints:
    by_resource = [cluster.allocatable(name) // amount for name, amount in shape.requests]
    room_for: Ints = shape.selected_nodes(cluster) * np.min(by_resource, axis=0)
    return room_for
