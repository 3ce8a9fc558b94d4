"""Finds lower bounds and first placements for any gang, by means of the exact program for like pods.

For a bound, each batch gets a weight, such as its GPUs. The gang is then one amount, of which each node
holds a part. A first placement, or start, is of a simplified gang, so the caller must check it.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import gcd

import numpy as np

from huddle_placement.model.cluster import Ints, Mask, is_accelerator
from huddle_placement.model.gang import PodPlacement
from huddle_placement.model.ledger import claim_for_seat
from huddle_placement.model.ties import Ranks
from huddle_placement.solver import pipeline
from huddle_placement.solver.problem import FEW_SHAPES, Assignment, Batch, Problem, placement_costs
from huddle_placement.solver.reduce import MOST_BATCHES, heaviest
from huddle_placement.solver.uniform import cheapest_node, fewest_domains

_MOST_WEIGHTINGS = 6

#: Given a batch and the nodes that the gang has so far, returns the batch's pods by node, if they fit.
_Chooser = Callable[[Batch, Assignment], dict[int, int] | None]


@dataclass(frozen=True, slots=True)
class Relaxation:
    room_for: Ints
    need: int
    counts: dict[int, int]  # its optimum, by node
    spread: tuple[int, ...]


def quanta_for(problem: Problem, ranks: Sequence[int], need: int) -> dict[int, int]:
    """Return, by depth, the segment sizes that the exact program can enforce on these ranks.

    Each size divides the coarser ones. A rank is listed as many times as it weighs, and `need` is the sum.
    """
    if need == 1 or not problem.together:
        return {}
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
    """Return the best placement of one batch, as pods by node, or None if it does not fit.

    If the batch must share a domain that is not of the tree, each such domain is tried.
    """
    quanta = (tile or {}) | quanta_for(problem, batch.ranks, need)
    sizes = [size for _, size in sorted(quanta.items())]
    if any(coarse % fine for coarse, fine in zip([need, *sizes], sizes, strict=False)):
        return None
    choices = [batch.room_for]
    for rule in problem.together:
        if rule.depth is None and set(rule.runs[0]).issuperset(batch.ranks):
            totals = np.bincount(rule.domain + 1, batch.room_for)
            choices = [batch.room_for * (rule.domain + 1 == d) for d in np.flatnonzero(totals >= need)]
    costs, options = placement_costs(problem, batch), []
    for room_for in choices:
        if len(problem.batches) > FEW_SHAPES:
            problem.check_time()
        if counts := fewest_domains(problem.tree, room_for, need, quanta, anchors, costs):
            options.append(counts)
    if len(options) < 2:
        return options[0] if options else None
    return min(options, key=lambda c: (_spread(problem, c), int(batch.room_for[list(c)].sum())))


def best_node(problem: Problem) -> int | None:
    """Return the cheapest node that has room for the problem's only pod."""
    (batch,) = problem.batches
    if not batch.room_for.any():
        return None
    places = np.flatnonzero(batch.room_for[problem.tree.order])
    return cheapest_node(problem.tree, places, placement_costs(problem, batch))


def _spread(problem: Problem, counts: dict[int, int]) -> tuple[int, ...]:
    return problem.tree.spread(np.array([*counts, *problem.fixed.values()]))


def _weightings(batches: Sequence[Batch]) -> list[tuple[int, ...]]:
    found = [(1,) * len(batches)]
    if len(batches) > 1:
        for name in sorted({n for batch in batches for n, _ in batch.shape.requests if is_accelerator(n)}):
            amounts = [dict(batch.shape.requests).get(name, 0) for batch in batches]
            if max(amounts) <= 64 * (unit := gcd(*amounts)):
                found.insert(0, tuple(amount // unit for amount in amounts))
        largest = sorted(batches, key=lambda batch: -len(batch.ranks))[:_MOST_WEIGHTINGS]
        found += [tuple(int(batch is one) for batch in batches) for one in largest]
    return list(dict.fromkeys(found))[:_MOST_WEIGHTINGS]


def relax(problem: Problem) -> list[Relaxation] | None:
    """Solve easier forms of the problem, and return them with the strongest bound first.

    Return None if one has no solution, which proves that the gang does not fit.
    """
    if any(batch.room_for.sum() < len(batch.ranks) for batch in problem.batches):
        return None
    found: list[Relaxation] = []
    for weights in _weightings(problem.batches):
        if found and problem.seconds_left < 0:
            break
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
    """Return the nodes that share a domain with one of these, or with a released pod of the gang."""
    domain = problem.tree.domain[depth]
    return np.isin(domain, domain[[*nodes, *problem.fixed.values()]])


def starts(problem: Problem, relaxations: Sequence[Relaxation]) -> Iterator[Assignment]:
    """Yield placements to try, the likeliest first. For pipelines, those by rows and by columns lead."""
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
    if len(problem.batches) > MOST_BATCHES:
        yield from _first_fit(problem, list(relaxations[0].counts))
    if not uniform:
        for depth in reversed(problem.tree.distinct):
            yield from _exact_fits(problem.confined(around(problem, list(relaxations[0].counts), depth)))
        yield from _exact_fits(problem)


def _tiled(problem: Problem, as_one: Batch, tightest: dict[int, int]) -> Iterator[Assignment]:
    """Yield every layout of the ranks on the tightest nodes, and then on nodes whose domains hold whole tiles."""
    problem.check_time()
    layouts = list(pipeline.layouts(problem))
    seen: list[list[int]] = []
    depths = pipeline.measured_depths(problem)
    largest = {depth: problem.tree.totals(depth, as_one.room_for).max() for depth in depths}
    tiles = [
        {d: size} for d in depths for size in reversed(pipeline.tile_sizes(problem)) if size <= largest[d]
    ]
    for tile in [None, *tiles]:
        problem.check_time()
        counts = _place(problem, as_one, problem.size, problem.anchors, tile) if tile else tightest
        if counts and (slots := _slots(counts)) not in seen:
            seen.append(slots)
            for order in layouts:
                problem.check_time()
                yield dict(zip(order, slots, strict=True))


def _first_fit(problem: Problem, seeds: list[int]) -> Iterator[Assignment]:
    """Put the largest pods first, each on the first node with room, from the seeds outwards.

    This takes little time for each batch, so it suits a gang in which every pod is different.
    """
    tree, cluster = problem.tree, problem.state.cluster
    distance = np.sum([~around(problem, seeds, depth) for depth in tree.distinct], axis=0)
    nodes = tree.order[np.argsort(distance[tree.order], kind="stable")]
    largest = {name: int(cluster.allocatable(name).max(initial=1)) for name in problem.gang.demand}

    def bulk(batch: Batch) -> float:
        return max((amount / largest[name] for name, amount in batch.shape.requests), default=0.0)

    def choose(batch: Batch, _: Assignment) -> dict[int, int] | None:
        counts, left = {}, len(batch.ranks)
        for node in nodes[batch.room_for[nodes] > 0][:left].tolist():
            counts[node] = min(left, int(batch.room_for[node]))
            if not (left := left - counts[node]):
                return counts
        return None

    return _batch_by_batch(problem, sorted(problem.batches, key=bulk, reverse=True), choose)


def _exact_fits(problem: Problem) -> Iterator[Assignment]:
    """Give each batch its best place beside those before it: the hardest to fit first, then the largest first."""

    def nodes_needed(batch: Batch) -> float:
        return len(batch.ranks) / max(int(batch.room_for.max()), 1)

    def choose(batch: Batch, assignment: Assignment) -> dict[int, int] | None:
        anchors = np.array([*problem.fixed.values(), *assignment.values()], np.int64)
        return _place(problem, batch, len(batch.ranks), anchors)

    by_bulk = sorted(problem.batches, key=lambda b: (int(b.room_for.max()), int(b.room_for.sum())))
    by_size = sorted(problem.batches, key=nodes_needed, reverse=True)
    for order in (by_bulk, by_size) if by_bulk != by_size else (by_bulk,):
        yield from _batch_by_batch(problem, order, choose)


def _batch_by_batch(problem: Problem, order: Sequence[Batch], choose: _Chooser) -> Iterator[Assignment]:
    """Yield the placement made by choosing nodes for each batch in turn, unless one finds no room."""
    state, gang = problem.state, problem.gang
    assignment: Assignment = {}
    runs = [(frozenset(rule.runs[0]), rule.domain) for rule in problem.together if len(rule.runs) == 1]
    rivals = [
        (these, those, state.cluster.partition(tie.key))
        for tie in problem.apart
        for these, those in {(tie.these, tie.those), (tie.those, tie.these)}
    ]
    closed: dict[Ranks, Mask] = {}  # the nodes that the batches placed so far rule out for these ranks
    for batch in order:
        problem.check_time()
        first, room_for = batch.ranks[0], np.minimum(batch.room_for, state.capacity(batch.shape))
        for nodes in (nodes for ranks, nodes in closed.items() if first in ranks):
            room_for[nodes] = 0
        if (counts := choose(replace(batch, room_for=room_for), assignment)) is None:
            return
        placed = dict(zip(batch.ranks, _slots(counts), strict=True))
        assignment |= placed
        for ranks, domain in (run for run in runs if first in run[0]):
            closed[ranks] = closed.get(ranks, False) | (domain != domain[placed[first]])
        for _, ranks, domain in (rival for rival in rivals if first in rival[0]):
            closed[ranks] = closed.get(ranks, False) | (np.isin(domain, domain[list(counts)]) & (domain >= 0))
        state = state.change(
            claim_for_seat(gang, gang.pods[rank], PodPlacement(state.cluster.nodes[node].name), 0)
            for rank, node in placed.items()
        )
    yield assignment
