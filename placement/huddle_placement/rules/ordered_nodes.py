"""Nodes that are kept for a gang which has asked an autoscaler for more take no other gang's pods.

No autoscaler says which nodes it added for whom. So each order in turn gets the nodes that were made
after it and that suit the pods which it lacks, until it has enough. This is worked out from the snapshot
itself, so a node is kept from the first pass that sees it.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from huddle_placement.model.cluster import NODE, Cluster, Ints, Mask
from huddle_placement.model.gang import Gang, NodeOrder, Shape
from huddle_placement.model.ledger import LedgerView
from huddle_placement.model.plan import Cause
from huddle_placement.model.seams import Rule, Seated
from huddle_placement.model.snapshot import Snapshot
from huddle_placement.model.state import State, allowed
from huddle_placement.model.ties import Exclusion
from huddle_placement.rules.nodes import out_of_service, untolerated


class Delivery(NamedTuple):
    """What has come of one gang's order so far."""

    gang: Gang
    order: NodeOrder
    new: tuple[str, ...]
    pods: int  # how many of the pods that it lacks have room on the new nodes
    unusable: tuple[str, ...]  # the new nodes that are out of service, or have a taint that keeps it off

    @property
    def kept(self) -> tuple[str, ...]:
        return self.order.counted_on + self.new


class OrderedNodes(Rule):
    def exclusions(self, state: State, gang: Gang, shape: Shape) -> Iterator[Exclusion]:
        for owner, nodes in _closed_to(state, gang):
            yield Exclusion(Cause.ORDERED, owner, state.cluster.named(nodes))

    def cache_key(self, state: State, gang: Gang) -> Hashable:
        return _closed_to(state, gang)

    def check(self, state: State, gang: Gang, new: Seated) -> Iterator[str]:
        """A place that a pod already holds stays the pod's."""
        for owner, kept in _closed_to(state, gang):
            nodes = {spot.node for pod, spot in new if not (pod.held and pod.held.node == spot.node)}
            if taken := nodes.intersection(kept):
                yield f"{min(taken)} is kept for {owner}"


def _closed_to(state: State, gang: Gang) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """Return each owner whose nodes the gang may not use, with them. A gang that could preempt the owner may."""
    if not state.snapshot.ordering:
        return ()
    own = gang.order.name if gang.order else None
    return tuple(
        (each.gang.key, each.kept)
        for each in deliveries(state.snapshot)
        if each.order.name != own and not (gang.policy.preempts and gang.priority > each.gang.priority)
    )


def deliveries(snapshot: Snapshot) -> list[Delivery]:
    """Return what has come of each open order. No new node is in two deliveries."""
    room, cluster = snapshot.room, snapshot.room.cluster

    def derive() -> list[Delivery]:
        orders = [(gang, gang.order) for gang in snapshot.ordering if gang.order]
        created = cluster.memo("created", lambda: np.array([node.created for node in cluster.nodes], float))
        unclaimed = ~cluster.named(node for _, order in orders for node in order.counted_on)
        found = []
        for gang, order in sorted(orders, key=lambda each: _turn(*each)):
            found.append(_deliver(room, gang, order, unclaimed & (created >= order.since)))
            unclaimed &= ~cluster.named(found[-1].new)
        return found

    return room.memo(("deliveries", snapshot.ordering), derive)


def _turn(gang: Gang, order: NodeOrder) -> tuple[bool, int, float, str]:
    """Put first the orders that the autoscaler has accepted, then those that need the largest domain.

    Otherwise a small gang could start in the rack that is being filled for a large one.
    """
    in_one_domain = max((rule.size for rule in gang.together if rule.level != NODE), default=0)
    return not order.provisioned, -in_one_domain, order.since, gang.key


def _deliver(room: LedgerView, gang: Gang, order: NodeOrder, new: Mask) -> Delivery:
    """Choose among the new nodes: first those that can be used, and then those of the fullest domain."""
    cluster, pods = room.cluster, 0
    chosen, unusable = np.zeros_like(new), np.zeros_like(new)
    used: dict[str, Ints] = {}  # by the pods of the earlier shapes
    for shape, count in order.lacking if new.any() else ():
        alone = gang.one_per_node or any(term.key == NODE.label for term in shape.anti_affinity)
        suits = new & shape.selected_nodes(cluster)
        room_for = (suits & ~(chosen & gang.one_per_node)) * (1 if alone else count)
        for name, amount in shape.requests:
            room_for = np.minimum(room_for, (room.free(name) - used.get(name, 0)).clip(0) // amount)
        usable = allowed(cluster, [*out_of_service(cluster), *untolerated(cluster, shape)])
        best = np.lexsort((*_by_domain(cluster, gang, room_for), ~usable))
        taken = np.zeros_like(room_for)
        taken[best] = np.diff(room_for[best].cumsum().clip(max=count), prepend=0)
        used |= {name: used.get(name, 0) + taken * amount for name, amount in shape.requests}
        chosen, unusable, pods = chosen | (taken > 0), unusable | ((taken > 0) & ~usable), pods + taken.sum()
    return Delivery(gang, order, cluster.names(chosen), int(pods), cluster.names(unusable))


def _by_domain(cluster: Cluster, gang: Gang, room_for: Ints) -> Iterator[Ints]:
    """Yield sort keys, the weakest first, that put the nodes of the domains with the most room first."""
    tree = cluster.tree(gang.policy.levels)
    for depth in reversed(range(len(tree.levels))):
        yield tree.domain[depth]
        yield -tree.totals(depth, room_for)[tree.domain[depth]]
