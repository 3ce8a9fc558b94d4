"""Lower bounds and start solutions for any gang, from the exact program for uniform ones.

A bound gives each batch a weight, so that the gang becomes one amount and a node holds at most some of
it. A start places a simplified gang, and may break a rule: the caller verifies it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import gcd

import numpy as np

from huddle_placement.model.cluster import Ints, Mask, is_accelerator
from huddle_placement.model.gang import PodPlacement
from huddle_placement.model.ledger import claim_for_seat
from huddle_placement.solver import pipeline
from huddle_placement.solver.problem import Assignment, Batch, Problem, placement_costs
from huddle_placement.solver.reduce import heaviest
from huddle_placement.solver.uniform import fewest_domains

_MOST_WEIGHTINGS = 6


@dataclass(frozen=True, slots=True)
class Relaxation:
    room_for: Ints
    need: int
    counts: dict[int, int]  # its optimum, by node
    spread: tuple[int, ...]


def quanta_for(problem: Problem, ranks: Sequence[int], need: int) -> dict[int, int]:
    """The rules on these ranks that the uniform program can enforce: sizes by depth, each dividing the last.

    A rank is listed as many times as it weighs, and `need` is the sum.
    """
    weight = Counter(ranks)
    wanted: dict[int, int] = {}
    for rule in problem.together:
        runs = [sum(weight.get(rank, 0) for rank in run) for run in rule.runs]
        if rule.depth is not None and sum(runs) == need:
            wanted[rule.depth] = max(wanted.get(rule.depth, 1), gcd(*runs))
    quanta, coarser = {}, need
    for depth, size in sorted(wanted.items()):
        if size > 1 and coarser % size == 0:
            quanta[depth] = coarser = size
    return quanta


def _place(
    problem: Problem, batch: Batch, need: int, anchors: Ints, tile: dict[int, int] | None = None
) -> dict[int, int] | None:
    """The uniform optimum for a batch. A domain that is not of the tree is chosen by trying each."""
    quanta = (tile or {}) | quanta_for(problem, batch.ranks, need)
    sizes = [size for _, size in sorted(quanta.items())]
    if any(coarse % fine for coarse, fine in zip([need, *sizes], sizes, strict=False)):
        return None
    choices = [batch.room_for]
    for rule in problem.together:
        if rule.depth is None and set(rule.runs[0]).issuperset(batch.ranks):
            totals = np.bincount(rule.domain + 1, batch.room_for)
            choices = [batch.room_for * (rule.domain + 1 == d) for d in np.flatnonzero(totals >= need)]
    harms = placement_costs(problem, batch)
    found = (fewest_domains(problem.tree, room_for, need, quanta, anchors, harms) for room_for in choices)
    options = [counts for counts in found if counts]
    if len(options) < 2:
        return options[0] if options else None
    return min(options, key=lambda c: (_spread(problem, c), int(batch.room_for[list(c)].sum())))


def _spread(problem: Problem, counts: dict[int, int]) -> tuple[int, ...]:
    return problem.tree.spread(np.array([*counts, *problem.fixed.values()]))


def _weightings(batches: Sequence[Batch]) -> list[tuple[int, ...]]:
    found = [(1,) * len(batches)]
    if len(batches) > 1:
        for name in sorted({n for batch in batches for n, _ in batch.shape.requests if is_accelerator(n)}):
            amounts = [dict(batch.shape.requests).get(name, 0) for batch in batches]
            if max(amounts) <= 64 * gcd(*amounts):
                found.insert(0, tuple(amount // gcd(*amounts) for amount in amounts))
        largest = sorted(batches, key=lambda batch: -len(batch.ranks))
        found += [tuple(int(batch is one) for batch in batches) for one in largest]
    return list(dict.fromkeys(found))[:_MOST_WEIGHTINGS]


def relax(problem: Problem) -> list[Relaxation] | None:
    """Easier problems, none with a worse optimum; the strongest first. None proves that nothing fits."""
    if any(batch.room_for.sum() < len(batch.ranks) for batch in problem.batches):
        return None
    found = []
    for weights in _weightings(problem.batches):
        counted = [(w, batch) for w, batch in zip(weights, problem.batches, strict=True) if w]
        need = sum(w * len(batch.ranks) for w, batch in counted)
        whole = replace(
            max((batch for _, batch in counted), key=lambda batch: len(batch.ranks)),
            ranks=tuple(rank for w, batch in counted for rank in batch.ranks * w),
            room_for=heaviest(problem, weights),
        )
        if (counts := _place(problem, whole, need, problem.anchors)) is None:
            return None
        found.append(Relaxation(whole.room_for, need, counts, _spread(problem, counts)))
    return sorted(found, key=lambda relaxation: relaxation.spread, reverse=True)


def _slots(counts: dict[int, int]) -> list[int]:
    return [node for node, pods in counts.items() for _ in range(pods)]


def around(problem: Problem, nodes: Sequence[int], depth: int) -> Mask:
    """The nodes that share a domain with these, or with a survivor."""
    domain = problem.tree.domain[depth]
    return np.isin(domain, domain[[*nodes, *problem.fixed.values()]])


def starts(problem: Problem, relaxations: Sequence[Relaxation]) -> Iterator[Assignment]:
    """Candidate placements, the likeliest first. For pipelines, those by rows and by columns lead."""
    ranks = sorted(rank for batch in problem.batches for rank in batch.ranks)
    as_one = replace(  # a node with room for n of each batch has room for any n of them
        max(problem.batches, key=lambda batch: len(batch.ranks)),
        ranks=tuple(ranks),
        room_for=np.min([batch.room_for for batch in problem.batches], axis=0),
    )
    uniform = len(problem.batches) == 1
    counts = relaxations[0].counts if uniform else _place(problem, as_one, len(ranks), problem.anchors)
    if counts:
        yield dict(zip(ranks, _slots(counts), strict=True))
    if (width := problem.gang.pipeline_size) and counts:
        yield dict(zip(sorted(ranks, key=lambda rank: rank % width), _slots(counts), strict=True))
        yield from _tiled(problem, as_one, counts)
    if not uniform:
        for depth in reversed(problem.tree.distinct):
            yield from _batch_by_batch(problem.confined(around(problem, list(relaxations[0].counts), depth)))
        yield from _batch_by_batch(problem)


def _tiled(problem: Problem, as_one: Batch, tightest: dict[int, int]) -> Iterator[Assignment]:
    """Every layout on the tightest nodes, then on nodes whose domains hold whole tiles."""
    layouts = list(pipeline.layouts(problem))
    seen: list[list[int]] = []
    depths = pipeline.measured_depths(problem)
    largest = {depth: problem.tree.totals(depth, as_one.room_for).max() for depth in depths}
    tiles = [
        {d: size} for d in depths for size in reversed(pipeline.tile_sizes(problem)) if size <= largest[d]
    ]
    for tile in [None, *tiles]:
        counts = _place(problem, as_one, problem.size, problem.anchors, tile) if tile else tightest
        if counts and (slots := _slots(counts)) not in seen:
            seen.append(slots)
            yield from (dict(zip(order, slots, strict=True)) for order in layouts)


def _batch_by_batch(problem: Problem) -> Iterator[Assignment]:
    """Places each batch beside those before it: the hardest to fit first, then the largest first."""

    def nodes_needed(batch: Batch) -> float:
        return len(batch.ranks) / max(int(batch.room_for.max()), 1)

    by_bulk = sorted(
        problem.batches, key=lambda batch: (int(batch.room_for.max()), int(batch.room_for.sum()))
    )
    by_size = sorted(problem.batches, key=nodes_needed, reverse=True)
    for order in (by_bulk, by_size) if by_bulk != by_size else (by_bulk,):
        assignment: Assignment = {}
        state, gang = problem.state, problem.gang
        for batch in order:
            room_for = np.minimum(batch.room_for, state.capacity(batch.shape))
            for rule in problem.together:
                if len(rule.runs) == 1 and batch.ranks[0] in rule.runs[0]:
                    for node in [assignment[rank] for rank in rule.runs[0] if rank in assignment][:1]:
                        room_for = room_for * (rule.domain == rule.domain[node])
            for tie in problem.apart:
                others = tie.those if batch.ranks[0] in tie.these else frozenset()
                others |= tie.these if batch.ranks[0] in tie.those else frozenset()
                domain = state.cluster.partition(tie.key)
                taken = domain[[assignment[rank] for rank in others if rank in assignment]]
                room_for = room_for * ~np.isin(domain, taken[taken >= 0])
            anchors = np.array([*problem.fixed.values(), *assignment.values()], np.int64)
            counts = _place(problem, replace(batch, room_for=room_for), len(batch.ranks), anchors)
            if counts is None:
                break
            placed = dict(zip(batch.ranks, _slots(counts), strict=True))
            assignment |= placed
            state = state.change(
                claim_for_seat(gang, gang.pods[r], PodPlacement(state.cluster.nodes[n].name), 0)
                for r, n in placed.items()
            )
        else:
            yield assignment
