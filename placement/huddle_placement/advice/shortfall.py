"""Finds which of a waiting gang's pods need new nodes.

A gang of 8 whole-node pods that finds 5 free nodes lacks 3, and counts on the 5. Pods that must share a domain
are lacking together, because nobody can ask an autoscaler to fill up one particular rack. So if the 8 must
be in one rack, all 8 are lacking.
"""

import bisect
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import NamedTuple

from huddle_placement.model.cluster import NODE, Cluster, is_accelerator
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.plan import Placed, Reason
from huddle_placement.model.selectors import NODE_NAME, Selector
from huddle_placement.model.sizes import linked_ranks
from huddle_placement.model.state import State
from huddle_placement.solver.solve import solve

#: The ranks of pods that rules on levels tie to each other.
_Group = tuple[int, ...]


class Shortfall(NamedTuple):
    lacking: dict[int, int]  # how many pods lack room, by the rank of one pod of each shape
    counted_on: tuple[str, ...]  # the nodes that have room for the other pods


class UnprovenError(Exception):
    """A solve ran out of time, so it is not known what the gang lacks."""


def shortfall(state: State, gang: Gang, closed: Collection[str] = ()) -> Shortfall:
    """Return what the gang lacks once as much of it as fits is in free room, off the `closed` nodes."""
    gang = replace(gang, pipeline_size=0)
    if closed:
        gang = gang.confined(state.cluster.names(~state.cluster.named(closed)), "nodes that are not held")
    state = state.seen_by(gang).after_evictions()
    fitting = [rank for rank, pod in enumerate(gang.pods) if pod.fixed]
    placed, left = None, list[int]()
    for groups in _groups_by_kind(gang):
        count, found = _most_that_fit(state, gang, fitting, groups)
        fitting, placed = [*fitting, *chain(*groups[:count])], found or placed
        left += chain(*groups[count:])
    lacking = Counter(gang.pods[rank].shape for rank in left)
    seated = zip(placed.gang.pods, placed.spots, strict=True) if placed else ()
    return Shortfall(
        {gang.by_shape[shape][0]: count for shape, count in lacking.items()},
        tuple(dict.fromkeys(spot.node for pod, spot in seated if not pod.fixed)),
    )


def obstacle(gang: Gang, ranks: Iterable[int]) -> str:
    """Return why new nodes cannot be relied on to take pods like these, or nothing if they can."""
    if gang.reservation:
        return "it runs in a reservation"
    shapes = {gang.pods[rank].shape for rank in ranks}
    for group in (g for g in _groups(gang) if any(gang.pods[rank].fixed for rank in g)):
        if any(not gang.pods[rank].fixed and gang.pods[rank].shape in shapes for rank in group):
            return "its pods must join running ones in their domain"
    for shape in shapes:
        if not replace(shape, anti_affinity=(), spread_constraints=()).needs_only_room:
            return "its pods need more than free room: pod affinity, a latency bound, shared cards or device claims"
        for rule in shape.node_rules:
            if not any(map(admits_new_nodes, rule.any_of)):
                return f"its {rule.source} allows only nodes that it names"
    return ""


def admits_new_nodes(selector: Selector) -> bool:
    """Return whether a node whose name is not known yet could match."""
    return not any(test.key in (NODE_NAME, NODE.label) and test.operator == "In" for test in selector)


def large_enough(cluster: Cluster, shape: Shape) -> tuple[str, ...]:
    """Return the nodes that would take a pod of this shape if they were empty and in service."""
    return cluster.names(shape.large_enough_nodes(cluster))


def _groups(gang: Gang) -> list[_Group]:
    runs = (run for rule in gang.together for run in rule.runs())
    return [group for rank, group in enumerate(linked_ranks(len(gang.pods), runs)) if group[0] == rank]


def _groups_by_kind(gang: Gang) -> list[list[_Group]]:
    """Return the groups of pods still to be placed, with like groups together and the dearest kind first."""
    kinds: dict[tuple[Shape, ...], list[_Group]] = {}
    for group in _groups(gang):
        if unplaced := tuple(rank for rank in group if not gang.pods[rank].fixed):
            kinds.setdefault(tuple(gang.pods[rank].shape for rank in unplaced), []).append(unplaced)

    def accelerators(kind: tuple[Shape, ...]) -> int:
        return sum(amount for shape in kind for name, amount in shape.requests if is_accelerator(name))

    return [kinds[kind] for kind in sorted(kinds, key=accelerators, reverse=True)]


def _most_that_fit(
    state: State, gang: Gang, fitting: list[int], groups: list[_Group]
) -> tuple[int, Placed | None]:
    """Return how many of the groups fit beside the ranks in `fitting`, and a placement if any do."""

    @cache
    def fit(count: int) -> Placed | None:
        result = solve(state, _part(gang, sorted(chain(fitting, *groups[:count]))), first_fit=True)
        if not isinstance(result, Placed) and result.reason is not Reason.NO_ROOM:
            raise UnprovenError
        return result if isinstance(result, Placed) else None

    count = bisect.bisect_left(range(1, len(groups) + 1), True, key=lambda count: fit(count) is None)
    return count, fit(count) if count else None


def _part(gang: Gang, ranks: list[int]) -> Gang:
    """Return the gang with only these pods."""
    position = {rank: i for i, rank in enumerate(ranks)}
    together = []
    for rule in gang.together:
        runs = [run for run in rule.runs() if all(rank in position for rank in run)]
        if runs:
            together.append(replace(rule, ranks=tuple(position[r] for r in chain(*runs))))
    return replace(gang, pods=tuple(gang.pods[rank] for rank in ranks), together=tuple(together))
