"""Finds the best placement of one gang within its time limit."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from huddle_placement.model.cluster import Mask
from huddle_placement.model.gang import Gang, PodPlacement
from huddle_placement.model.plan import Placed, Reason, Waiting
from huddle_placement.model.state import State
from huddle_placement.solver import objective, pipeline, search
from huddle_placement.solver.problem import Assignment, OutOfTimeError, Problem, build_problem
from huddle_placement.solver.reduce import heaviest
from huddle_placement.solver.search import Found, Outcome, Score
from huddle_placement.solver.start import Relaxation, around, best_node, relax, starts
from huddle_placement.solver.variables import Variables

#: The share of the time limit that each search near the start may take, in deterministic seconds.
_NEARBY_EFFORT = 0.05


def solve(state: State, gang: Gang, *, first_fit: bool = False) -> Placed | Waiting:
    """Return the best valid placement found within the time limit, or with `first_fit` the first one.

    A refusal has no explanation. Its reason is NO_ROOM if that is proven, and otherwise UNDECIDED.
    """
    deadline = state.stopwatch() + state.time_limit(gang)
    if not state.room.has_in_total(gang.demand):
        return Waiting(gang, Reason.NO_ROOM)
    wanted = replace(gang, pipeline_size=0) if first_fit and gang.pipeline_size else gang
    try:
        problem = build_problem(state, wanted, deadline=deadline)
        problem = replace(problem, what_if=True) if first_fit else problem
        if placed := _place_lone_pod(problem, gang):
            return placed
        relaxations = relax(problem)
    except OutOfTimeError:
        return Waiting(gang, Reason.UNDECIDED)
    if relaxations is None:
        return Waiting(gang, Reason.NO_ROOM)
    outcome = Outcome(None, relaxations[0].spread, False)
    with suppress(OutOfTimeError):
        for outcome in _outcomes(problem, relaxations):
            if outcome.proven or (first_fit and outcome.best):
                break
    if outcome.best is None:
        return Waiting(gang, Reason.NO_ROOM if outcome.proven else Reason.UNDECIDED)
    levels = len(gang.policy.levels)
    spread = outcome.best.score[-levels:]
    least = outcome.bound if len(outcome.bound) == levels else relaxations[0].spread
    return Placed(gang, spots_of(problem, outcome.best.assignment), spread, least, outcome.proven)


def _place_lone_pod(problem: Problem, gang: Gang) -> Placed | None:
    """Place a gang of one pod with no bound or search, as every node gives it the same spread."""
    if len(gang.pods) != 1 or problem.size != 1 or problem.together or (node := best_node(problem)) is None:
        return None
    spots, spread = spots_of(problem, {0: node}), (1,) * len(gang.policy.levels)
    valid = problem.is_simple or not any(problem.state.violations(gang, spots))
    return Placed(gang, spots, spread, spread, True) if valid else None


def score(problem: Problem, assignment: Assignment) -> Score:
    """Return what is minimised, the most important first: the spread of pipelines, then domains by level."""
    whole = problem.fixed | assignment
    return pipeline.measure(problem, whole) + problem.tree.spread(np.fromiter(whole.values(), np.int64))


def spots_of(problem: Problem, assignment: Assignment) -> tuple[PodPlacement, ...]:
    """Return each rank's node by name, with the devices that the rules grant it there."""
    state, gang, nodes = problem.state, problem.gang, problem.state.cluster.nodes
    spots = [PodPlacement(pod.fixed or nodes[assignment[r]].name) for r, pod in enumerate(gang.pods)]
    for rule in state.rulebook.rules:
        rule.grant(state, gang, spots)
    return tuple(spots)


def is_valid(problem: Problem, assignment: Assignment) -> bool:
    return not any(problem.state.violations(problem.gang, spots_of(problem, assignment)))


def _outcomes(problem: Problem, relaxations: list[Relaxation]) -> Iterator[Outcome]:
    """Yield the best placement so far: after each start, and then after each search by CP-SAT."""
    bound = relaxations[0].spread
    if problem.gang.pipeline_size:
        bound = pipeline.least_measure(problem, heaviest(problem, [1] * len(problem.batches))) + bound
    yield (outcome := Outcome(None, bound, False))
    for assignment in starts(problem, relaxations):
        found = Found(assignment, score(problem, assignment))
        if outcome.best and found.score >= outcome.best.score:
            continue
        if problem.is_simple or is_valid(problem, assignment):
            yield (outcome := Outcome(found, bound, found.score == bound))
    yield from _searches(problem, relaxations, outcome)


def _searches(problem: Problem, relaxations: list[Relaxation], outcome: Outcome) -> Iterator[Outcome]:
    """Run CP-SAT on ever wider parts of the cluster. A part proves nothing unless it meets the bound."""
    seeds = list(relaxations[0].counts) + list(outcome.best.assignment.values() if outcome.best else ())
    searched, effort = 0, _NEARBY_EFFORT * problem.state.time_limit(problem.gang)
    for depth in reversed(problem.tree.distinct[:-1]):
        nearby = problem.confined(around(problem, seeds, depth))
        if searched < nearby.usable.sum() < problem.usable.sum():
            searched = int(nearby.usable.sum())
            best = _improve(nearby, outcome, effort).best
            yield (outcome := Outcome(best, outcome.bound, best is not None and best.score == outcome.bound))
    if outcome.best and not problem.gang.pipeline_size:
        problem = problem.confined(_could_win(problem, relaxations, outcome.best.score[0]))
    yield _improve(problem, outcome, math.inf)


def _could_win(problem: Problem, relaxations: list[Relaxation], top_domains: int) -> Mask:
    """Return the nodes whose top-level domain could be one of `top_domains` that together hold the gang."""
    keep = np.ones(len(problem.tree.starts[0]), np.bool_)
    for relaxation in relaxations:
        held = problem.tree.totals(0, relaxation.room_for)
        keep &= held + np.sort(held)[::-1][: top_domains - 1].sum() >= relaxation.need
    return keep[problem.tree.domain[0]]


def _improve(problem: Problem, start: Outcome, effort: float) -> Outcome:
    v = Variables(problem, ranked=not problem.what_if)
    if not search.build(v):
        return start
    if problem.what_if:
        found = search.minimise(v, [v.count(0)], lambda *_: (0,), Outcome(None, (0,), False), effort)
        best = found.best and Found(found.best.assignment, score(problem, found.best.assignment))
        return Outcome(best, start.bound, found.proven and best is None)
    terms = objective.pipeline_measures(v) + objective.domains_used(v)
    return search.minimise(v, terms, lambda assignment, _: score(problem, assignment), start, effort)
