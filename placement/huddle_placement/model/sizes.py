"""The sizes at which an elastic gang can run.

Take a gang of 8 pods in segments of 2, with a minimum of 3. It can run with 4, 6 or 8 pods. Ranks 0 to 3 are its
*core*, and each of the other two segments is a *step*. The gang gains and loses whole steps, at the top.

The queue sees only the core, and any step that has room already. So nothing is evicted or held for the rest.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from huddle_placement.model.gang import Elastic, Gang, Pod, Together


class Group(NamedTuple):
    """Ranks that are of use only together, such as a segment. It is incomplete with fewer than `size`."""

    ranks: Sequence[int]
    size: int


class Quorum(NamedTuple):
    """The gang needs at least so many of these ranks."""

    ranks: Sequence[int]
    pods: int


def with_min_size(gang: Gang, least: int, resized_at: float = -math.inf) -> Gang:
    """Return a whole gang as the queue is to see it, if it may run with `least` pods and rank 0 leads it.

    For a gang that runs, set `fixed` on the pods that have nodes.
    """
    width, ranks = gang.pipeline_size, range(len(gang.pods))
    pipelines = [Group(ranks[first : first + width], width) for first in ranks[::width]] if width else []
    elastic = divide(gang.pods, gang.together, [Quorum([0], 1), Quorum(ranks, least)], pipelines)
    if elastic is None:
        return gang
    pods, together = elastic.with_steps(0)
    return replace(gang, pods=pods, together=together, elastic=replace(elastic, resized_at=resized_at))


def divide(
    pods: Sequence[Pod], together: Sequence[Together], quorums: Iterable[Quorum], groups: Iterable[Group]
) -> Elastic | None:
    """Divide a whole gang into its core and its steps. Return None if it needs all its pods.

    The quorums are met in turn, by the pods that have nodes and then by the lowest ranks.
    """
    segments = (Group(run, rule.segment) for rule in together if rule.segment for run in rule.runs())
    groups = [*groups, *segments]
    unit_of = linked_ranks(len(pods), (group.ranks for group in groups))
    units = sorted({unit[0]: unit for unit in unit_of}.values())
    has_room = {unit[0] for unit in units if any(pods[rank].node for rank in unit)}
    core: set[int] = set()
    for ranks, least in quorums:
        members = set(ranks)
        lacking = least - len(core & members)
        for rank in sorted(members, key=lambda rank: (unit_of[rank][0] not in has_room, rank)):
            if lacking > 0 and rank not in core:
                core.update(unit_of[rank])
                lacking -= len(members.intersection(unit_of[rank]))
    if not (steps := [unit for unit in units if unit[0] not in core]):
        return None
    incomplete = {unit_of[ranks[0]][0] for ranks, size in groups if len(ranks) < size}
    taken = [unit for unit in steps if unit[0] in has_room]
    return Elastic(
        tuple(pods),
        tuple(together),
        least=len(core),
        present=frozenset(chain(core, *taken)),
        surplus=tuple(reversed(taken)),
        steps=tuple(unit for unit in steps if unit[0] not in has_room and unit[0] not in incomplete),
    )


def linked_ranks(count: int, groups: Iterable[Sequence[int]]) -> list[tuple[int, ...]]:
    """Return, for each rank, all the ranks that share a group with it. Groups that overlap count as one."""
    members = [[rank] for rank in range(count)]
    for ranks in groups:
        largest, *others = sorted({id(members[r]): members[r] for r in ranks}.values(), key=len, reverse=True)
        for rank in chain(*others):
            largest.append(rank)
            members[rank] = largest
    units = {key: tuple(sorted(unit)) for key, unit in {id(unit): unit for unit in members}.items()}
    return [units[id(unit)] for unit in members]
