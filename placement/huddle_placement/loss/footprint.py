"""A gang reduced to a number of like pods, which is enough to price a placement and to guess at others."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from huddle_placement.diagnose import at_best
from huddle_placement.model.cluster import Ints, Mask, Tree, is_accelerator
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.plan import Cause, Placed
from huddle_placement.model.price import least_domains, price, scarce_resource
from huddle_placement.model.state import State, allowed

#: What an empty cluster would not cure. Affinities and bounds depend on other pods, and so are left out.
_LASTING = (Cause.SELECTOR, Cause.TAINT, Cause.RESERVED)


@dataclass(frozen=True, slots=True, eq=False)
class Footprint:
    """Only the pods that take the scarce resource count. A launcher with no GPU slows nobody."""

    gang: Gang
    tree: Tree
    resource: str
    shape: Shape  # of the pods that take most of the resource
    pods: int  # how many of those would take as much as the whole gang
    if_empty: Ints  # how many of them each node of an empty cluster holds
    least: tuple[int, ...]  # the fewest domains that hold them there, by level

    @property
    def gpus(self) -> int:
        return self.gang.demand[self.resource] if is_accelerator(self.resource) else 0

    def usable(self, state: State) -> Mask:
        return allowed(state.cluster, state.exclusions(self.gang, self.shape))

    def room_for(self, state: State) -> Ints:
        return np.minimum(state.capacity(self.shape), self.if_empty) * self.usable(state)

    def spread(self, plan: Placed) -> tuple[int, ...]:
        if len(self.gang.by_shape) == 1:
            return plan.spread
        return self.spread_on([spot.node for spot in plan.spots])

    def price_now(self, state: State) -> float:
        """Return the price that the gang pays where it runs."""
        return self.price(self.spread_on(state.snapshot.evictable[self.gang.key].nodes))

    def spread_on(self, by_rank: Sequence[str]) -> tuple[int, ...]:
        index, kinds = self.tree.cluster.index, self.gang.by_shape.items()
        ranks = {rank for shape, its in kinds if self.resource in dict(shape.requests) for rank in its}
        nodes = [index[node] for rank, node in enumerate(by_rank) if rank in ranks and node in index]
        return self.tree.spread(np.array(nodes, np.int64))

    def price(self, spread: Iterable[int]) -> float:
        return price(self.gang.slowdown, tuple(spread), self.least)

    def likely_spreads(self, rooms: Ints) -> Ints:
        """Return, for each row of room by node, the domains by level that a greedy placement would use.

        A level has more than there are nodes where the gang does not fit.
        """
        tree, left, spreads = self.tree, rooms[:, self.tree.order], []
        whole = left.copy()
        for starts, domain in zip(tree.starts, tree.domain, strict=True):
            held = np.add.reduceat(left, starts, axis=1)
            roomiest = np.argsort(-held, axis=1, kind="stable")
            enough = np.take_along_axis(held, roomiest, axis=1).cumsum(axis=1) >= self.pods
            used = np.where(enough[:, -1], 1 + enough.argmax(axis=1), 1 + left.shape[1])
            spreads.append(np.where(np.add.reduceat(whole, starts, axis=1).max(axis=1) >= self.pods, 1, used))
            if len(spreads) == len(tree.levels) - 1 and not any(self.gang.slowdown[-1:]):
                return np.stack([*spreads, np.maximum(used, self.least[-1])], axis=1)  # nodes cost nothing
            left = left * (roomiest.argsort(axis=1) < used[:, None])[:, domain[tree.order]]
        return np.stack(spreads, axis=1)

    def likely_price_afresh(self, state: State) -> float:
        """Return about the price that the running gang would pay after a restart. This is quicker than a solve."""
        index, own = state.cluster.index, state.snapshot.evictable[self.gang.key].nodes
        freed = np.bincount(
            np.array([index[node] for node in own if node in index], np.int64), minlength=len(index)
        )
        room_for = np.minimum(self.room_for(state) + freed * self.usable(state), self.if_empty)
        return self.price(self.likely_spreads(room_for[None])[0].tolist())


def footprint_of(state: State, gang: Gang) -> Footprint:
    """Return the footprint of a gang that has no running pod."""
    resource, tree = scarce_resource(gang.demand), state.cluster.tree(gang.policy.levels)
    each = {shape: dict(shape.requests).get(resource, 0) for shape in gang.by_shape}
    shape = max(each, key=lambda shape: (each[shape] * len(gang.by_shape[shape]), len(gang.by_shape[shape])))
    pods = -(-gang.demand[resource] // each[shape]) if each[shape] else len(gang.by_shape[shape])
    ideal = at_best(state, gang)

    def on_empty_cluster() -> tuple[Ints, tuple[int, ...]]:
        barred = (found for found in ideal.exclusions(gang, shape) if found.cause in _LASTING)
        room_for = ideal.capacity(shape).clip(0, 1 if gang.one_per_node else pods)
        room_for *= allowed(ideal.cluster, barred)
        return room_for, least_domains(tree, room_for, pods)

    key = ("footprint", shape, pods, gang.one_per_node, gang.policy.levels, gang.reservation)
    return Footprint(gang, tree, resource, shape, pods, *ideal.room.memo(key, on_empty_cluster))
