"""Finds the exact optimum for pods that are all alike, by dynamic programming over the tree.

A domain's *offer* lists the least cost of each number of pods that it could hold. A cost is one integer, in
which a domain of any level outweighs everything below it and tie-breaks come last. A parent combines its
children's offers as a knapsack. A child is left out only if no placement on the fewest domains can use it.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from huddle_placement.model.cluster import Ints, Tree

Costs = NDArray[Any]  # int64, or Python integers for a tree too deep for that
_NONE: Ints = np.empty(0, np.int64)


class _Offer(NamedTuple):
    amounts: Ints  # ascending; each is the most that its cost buys
    costs: Costs


def holdings(tree: Tree, room_for: Ints, quanta: Mapping[int, int]) -> list[Ints]:
    """Return how many pods each domain holds, by depth. `quanta` gives the size of a segment, by depth."""
    held = [room_for[tree.order]]
    for depth in reversed(range(len(tree.levels))):
        if depth < len(tree.levels) - 1:
            held.insert(
                0, np.add.reduceat(held[0], np.searchsorted(tree.starts[depth + 1], tree.starts[depth]))
            )
        if depth in quanta:
            held[0] = held[0] // quanta[depth] * quanta[depth]
    return held


def fewest_domains(
    tree: Tree,
    room_for: Ints,
    need: int,
    quanta: Mapping[int, int],
    anchors: Ints = _NONE,
    tie_breaks: Sequence[Ints] | None = None,
) -> dict[int, int] | None:
    """Return the pods by node, in network order, or None if they do not fit.

    `quanta` gives segment sizes by depth; each must divide the coarser ones and `need`. The domains of the
    nodes in `anchors` cost nothing. `tie_breaks` are costs by depth and domain, which choose among equal spreads.
    """
    if not len(room_for):
        return None
    held = holdings(tree, np.minimum(room_for, need), quanta)
    if held[0].sum() < need:
        return None
    if tie_breaks is None:
        tie_breaks = [np.zeros(len(starts), np.int64) for starts in tree.starts]
    if not len(anchors) and len(places := np.flatnonzero(held[-1] >= need)):
        return {cheapest_node(tree, places, tie_breaks): need}
    program = _Program(tree, held, need, quanta, anchors, tie_breaks)
    _, shares = program.best(-1, 0, need)
    return {int(tree.order[place]): pods for place, pods in sorted(shares)}


def cheapest_node(tree: Tree, places: Ints, tie_breaks: Sequence[Ints]) -> int:
    """Return the node that costs least with its domains, among those at these places in network order."""
    nodes = tree.order[places]
    total = tie_breaks[-1][places]
    for costs, domain in zip(tie_breaks[:-1], tree.domain, strict=False):
        total += costs[domain[nodes]]
    return int(nodes[total.argmin()])


class _Program:
    """One run of the program. A tier is a distinct level of the tree, from the root (-1) to the nodes."""

    def __init__(
        self,
        tree: Tree,
        held: list[Ints],
        need: int,
        quanta: Mapping[int, int],
        anchors: Ints,
        tie_breaks: Sequence[Ints],
    ) -> None:
        self.need = need
        self.last = len(tree.distinct) - 1
        self.quantum, self.held, self.anchored, extras = [], [], [], []
        for above, depth in zip([-1, *tree.distinct], tree.distinct, strict=False):
            same = range(above + 1, depth + 1)  # levels that divide the nodes just as this one does
            self.quantum.append(max(quanta.get(d, 1) for d in same))
            self.held.append(np.minimum(held[same[0]], need))
            self.anchored.append(np.zeros(len(held[depth]), np.bool_))
            self.anchored[-1][tree.domain[depth][anchors]] = True
            extras.append(np.where(self.held[-1] > 0, tie_breaks[depth], 0))
        starts = [np.zeros(1, np.int64), *(tree.starts[depth] for depth in tree.distinct)]
        #: By tier + 1: where each domain's children begin.
        self.children = [[*np.searchsorted(b, a).tolist(), len(b)] for a, b in pairwise(starts)]

        # Where nodes are all of one size, the fewest are used anyway, and a rack has a single offer.
        useful = self.held[-1] > 0
        sizes = self.held[-1][useful]
        nodes_alike = (
            sizes.min() == sizes.max()
            and not (self.anchored[-1] & useful).any()
            and all(q % sizes[0] == 0 for q in quanta.values() if q < need)
        )
        if nodes_alike:
            extras[-1] = np.where(useful, extras[-1] - extras[-1][useful].min(), 0)
        self.flat = bool(nodes_alike and not extras[-1].any())
        weights: list[int] = []
        ceiling = 1 + sum(int(h.max()) * min(need, len(h)) for h in extras)
        for tier in reversed(range(self.last + 1)):
            weights.insert(0, 0 if tier == self.last and nodes_alike else ceiling)
            ceiling += weights[0] * min(need, len(extras[tier]))
        self.never = ceiling
        self.dtype: Any = np.int64 if ceiling < 2**60 else object
        self.cost = [
            (h.astype(self.dtype) + weight) * ~free
            for h, weight, free in zip(extras, weights, self.anchored, strict=True)
        ]
        self._offers: dict[tuple[int, int], _Offer] = {}

    def best(self, tier: int, domain: int, pods: int) -> tuple[int, list[tuple[int, int]]]:
        """Return the least cost of so many pods in a domain, and the pods by place in network order."""
        if tier + 1 == self.last:
            return self._fill(domain, pods)
        children, least, count = self._candidates(tier, domain, pods)
        if least == pods and count == 1:  # one child takes all, so no offer is needed for less
            cost = self.cost[tier + 1]
            if self.flat and tier + 2 == self.last:
                children = [children[int(np.argmin(cost[children]))]]
            elif len(children) > 1:  # a domain more outweighs all tie-breaks
                counts = [self._candidates(tier + 1, child, pods)[2] for child in children]
                fewest = min(counts)
                children = [child for child, below in zip(children, counts, strict=True) if below == fewest]
            options = ((self.best(tier + 1, child, pods), cost[child]) for child in children)
            (below, shares), own = min(options, key=lambda option: option[0][0] + option[1])
            return below + own, shares
        offers = self._undominated(tier + 1, children, least, count)
        tables = self._knapsack(list(offers.values()), pods, floor=pods)
        total, shares = int(tables[-1][pods]), []
        for (child, offer), before, after in zip(
            reversed(offers.items()), tables[-2::-1], tables[::-1], strict=False
        ):
            if pods < len(before) and before[pods] == after[pods]:
                continue
            rest = np.maximum(pods - offer.amounts, 0)
            costs = np.where(
                rest < len(before), before[np.minimum(rest, len(before) - 1)] + offer.costs, self.never
            )
            left = int(rest[np.argmin(costs)])
            shares += self.best(tier + 1, child, pods - left)[1]
            pods = left
        return total, shares

    def _candidates(self, tier: int, domain: int, pods: int) -> tuple[list[int], int, int]:
        """Return the children that can be among the fewest that hold the pods.

        With them come the fewest pods that a child with no anchor must take, and how many such are needed.
        """
        begin, end = self.children[tier + 1][domain : domain + 2]
        held, free = self.held[tier + 1][begin:end], self.anchored[tier + 1][begin:end]
        anchored = (begin + np.flatnonzero(free & (held > 0))).tolist()
        beyond = pods - int(held[free].sum())
        if beyond <= 0:
            return anchored, 1, 0
        largest = np.cumsum(np.sort(held[~free])[::-1])
        count = int(np.searchsorted(largest, beyond)) + 1
        least = beyond - (int(largest[count - 2]) if count > 1 else 0)
        return anchored + (begin + np.flatnonzero(~free & (held >= least))).tolist(), least, count

    def _undominated(self, tier: int, children: list[int], least: int, count: int) -> dict[int, _Offer]:
        """Return offers by child. Of children that differ only in their own cost, the cheapest `count` stay."""
        offers: dict[int, _Offer] = {}
        twins: dict[object, int] = {}
        for child in sorted(children, key=self.cost[tier].__getitem__):
            offer = self._offer(tier, child)
            if not self.anchored[tier][child]:
                skip = int(offer.amounts.searchsorted(least))
                offer = _Offer(offer.amounts[skip:], offer.costs[skip:])
                key = (offer.amounts.tobytes(), tuple((offer.costs - self.cost[tier][child]).tolist()))
                twins[key] = twins.get(key, 0) + 1
                if twins[key] > count:
                    continue
            offers[child] = offer
        return offers

    def _offer(self, tier: int, domain: int) -> _Offer:
        if self.flat and tier + 1 == self.last:
            return _Offer(self.held[tier][domain : domain + 1], self.cost[tier][domain : domain + 1])
        if (tier, domain) not in self._offers:
            most = int(self.held[tier][domain])
            if tier + 1 == self.last:
                places = self._nodes(domain)
                amounts, costs = self.held[-1][places].cumsum(), self.cost[-1][places].cumsum()
            else:
                begin, end = self.children[tier + 1][domain : domain + 2]
                children = (begin + np.flatnonzero(self.held[tier + 1][begin:end])).tolist()
                costs = self._knapsack([self._offer(tier + 1, child) for child in children], most)[-1]
                amounts = np.arange(len(costs))
            amounts = np.minimum(amounts, most) // self.quantum[tier] * self.quantum[tier]
            keep = np.ones(len(costs), np.bool_)
            keep[:-1] = costs[:-1] < costs[1:]  # the most for each cost
            amounts, costs = amounts[keep], costs[keep]
            keep = amounts > 0
            keep[1:] &= amounts[1:] > amounts[:-1]  # and the cheapest for each amount
            self._offers[tier, domain] = _Offer(amounts[keep], costs[keep] + self.cost[tier][domain])
        return self._offers[tier, domain]

    def _knapsack(self, offers: list[_Offer], top: int, floor: int = 0) -> list[Costs]:
        """Return a table after each offer, of the least cost of k pods or more, for k up to `top`.

        Entries from which the remaining offers cannot reach `floor` are not worked out.
        """
        tables: list[Costs] = [np.zeros(1, self.dtype)]
        to_come = sum(int(offer.amounts[-1]) for offer in offers)
        for amounts, costs in offers:
            before, most = tables[-1], int(amounts[-1])
            to_come -= most
            size = min(len(before) + most, top + 1)
            low = min(max(floor - to_come, 0), size - 1)
            padded = np.full(most + max(size, len(before)), self.never, self.dtype)
            padded[:most] = 0
            padded[most : most + len(before)] = before
            after = padded[most : most + size].copy()
            if len(amounts) == 1:
                shifted = padded[low:size] + costs[0]
            else:
                windows = np.lib.stride_tricks.as_strided(
                    padded[low:], (most + 1, size - low), padded.strides * 2
                )
                shifted = (windows[most - amounts] + costs[:, None]).min(axis=0)
            np.minimum(after[low:], shifted, out=after[low:])
            tables.append(after)
        return tables

    def _nodes(self, domain: int) -> Ints:
        """Return the places of a domain's nodes that have room, in the order in which they are filled."""
        begin, end = self.children[self.last][domain : domain + 2]
        places = begin + np.flatnonzero(self.held[-1][begin:end])
        if self.flat:
            return places
        order = np.argsort(self.cost[-1][places], kind="stable")
        places = places[order]
        return places[np.lexsort((-self.held[-1][places], ~self.anchored[-1][places]))]

    def _fill(self, domain: int, pods: int) -> tuple[int, list[tuple[int, int]]]:
        places = self._nodes(domain)
        held, cost = self.held[-1][places], self.cost[-1][places]
        if self.flat:
            each = int(held[0])
            return 0, [
                (p, min(each, left)) for p, left in zip(places.tolist(), range(pods, 0, -each), strict=False)
            ]
        full = int(held.cumsum().searchsorted(pods))
        rest = pods - int(held[:full].sum())
        last = full + int(np.argmin(np.where(held[full:] >= rest, cost[full:], self.never)))
        shares = [*zip(places[:full].tolist(), held[:full].tolist(), strict=True), (int(places[last]), rest)]
        return int(cost[:full].sum() + cost[last]), shares
