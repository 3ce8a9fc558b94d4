"""The best placement of one gang."""

import math
from dataclasses import replace

import numpy as np

from huddle_placement.model.cluster import Mask
from huddle_placement.model.gang import Gang, PodPlacement
from huddle_placement.model.plan import Placed, Reason, Waiting
from huddle_placement.model.state import State
from huddle_placement.solver import objective, pipeline, search
from huddle_placement.solver.problem import Assignment, Problem, build_problem
from huddle_placement.solver.reduce import heaviest
from huddle_placement.solver.search import Found, Outcome, Score
from huddle_placement.solver.start import Relaxation, around, relax, starts
from huddle_placement.solver.variables import Variables

#: The share of the time limit that each search near the start may take, in deterministic seconds.
_NEARBY_EFFORT = 0.05


def solve(state: State, gang: Gang, *, first_fit: bool = False) -> Placed | Waiting:
    """A verified placement; or a refusal with no explanation, which is NO_ROOM only if that is proven."""
    if not state.room.has_in_total(gang.demand):
        return Waiting(gang, Reason.NO_ROOM)
    deadline = state.stopwatch() + state.time_limit(gang)
    problem = build_problem(
        state, replace(gang, pipeline_size=0) if first_fit and gang.pipeline_size else gang
    )
    problem = replace(problem, what_if=first_fit)
    relaxations = relax(problem)
    if relaxations is None:
        return Waiting(gang, Reason.NO_ROOM)
    outcome = _best_start(problem, relaxations, deadline, first_fit)
    if not outcome.proven and not (first_fit and outcome.best):
        outcome = _search(problem, relaxations, outcome, deadline, first_fit)
    if outcome.best is None:
        return Waiting(gang, Reason.NO_ROOM if outcome.proven else Reason.UNDECIDED)
    levels = len(gang.policy.levels)
    spread = outcome.best.score[-levels:]
    least = outcome.bound if len(outcome.bound) == levels else relaxations[0].spread
    return Placed(gang, spots_of(problem, outcome.best.assignment), spread, least, outcome.proven)


def score(problem: Problem, assignment: Assignment) -> Score:
    whole = problem.fixed | assignment
    return pipeline.measure(problem, whole) + problem.tree.spread(np.fromiter(whole.values(), np.int64))


def spots_of(problem: Problem, assignment: Assignment) -> tuple[PodPlacement, ...]:
    """Return each rank's node by name, with the devices that the rules grant it there."""
    state, gang = problem.state, problem.gang
    spots = [
        PodPlacement(pod.fixed or state.cluster.nodes[assignment[r]].name) for r, pod in enumerate(gang.pods)
    ]
    for rule in state.rulebook.rules:
        rule.grant(state, gang, spots)
    return tuple(spots)


def is_valid(problem: Problem, assignment: Assignment) -> bool:
    return not any(problem.state.violations(problem.gang, spots_of(problem, assignment)))


def _best_start(problem: Problem, relaxations: list[Relaxation], deadline: float, first_fit: bool) -> Outcome:
    bound = relaxations[0].spread
    if problem.gang.pipeline_size:
        bound = pipeline.least_measure(problem, heaviest(problem, [1] * len(problem.batches))) + bound
    best = None
    owed = 2 if problem.gang.pipeline_size else 1  # rows and columns are both tried, however late it is
    for tried, assignment in enumerate(starts(problem, relaxations), start=1):
        found = Found(assignment, score(problem, assignment))
        if (best is None or found.score < best.score) and is_valid(problem, assignment):
            best = found
        late = tried >= owed and problem.state.stopwatch() > deadline
        if best and (best.score == bound or first_fit or late):
            break
    return Outcome(best, bound, best is not None and best.score == bound)


def _search(
    problem: Problem, relaxations: list[Relaxation], outcome: Outcome, deadline: float, first_fit: bool
) -> Outcome:
    """CP-SAT on ever wider parts of the cluster. A part proves nothing unless it meets the bound."""
    seeds = list(relaxations[0].counts) + list(outcome.best.assignment.values() if outcome.best else ())
    searched = 0
    for depth in reversed(problem.tree.distinct[:-1]):
        nearby = problem.confined(around(problem, seeds, depth))
        if searched < nearby.usable.sum() < problem.usable.sum():
            searched = int(nearby.usable.sum())
            effort = _NEARBY_EFFORT * problem.state.time_limit(problem.gang)
            best = _improve(nearby, outcome, deadline, effort, first_fit).best
            outcome = Outcome(best, outcome.bound, best is not None and best.score == outcome.bound)
            if outcome.proven or (first_fit and best):
                return outcome
    if outcome.best and not problem.gang.pipeline_size:
        problem = problem.confined(_could_win(problem, relaxations, outcome.best.score[0]))
    return _improve(problem, outcome, deadline, math.inf, first_fit)


def _could_win(problem: Problem, relaxations: list[Relaxation], top_domains: int) -> Mask:
    """The nodes whose top-level domain can be one of so few that hold the gang."""
    keep = np.ones(len(problem.tree.starts[0]), np.bool_)
    for relaxation in relaxations:
        held = problem.tree.totals(0, relaxation.room_for)
        keep &= held + np.sort(held)[::-1][: top_domains - 1].sum() >= relaxation.need
    return keep[problem.tree.domain[0]]


def _improve(problem: Problem, start: Outcome, deadline: float, effort: float, first_fit: bool) -> Outcome:
    v = Variables(problem, ranked=not first_fit)
    if not search.build(v, deadline):
        return start
    if first_fit:
        found = search.minimise(
            v, [v.count(0)], lambda *_: (0,), Outcome(None, (0,), False), deadline, effort
        )
        best = found.best and Found(found.best.assignment, score(problem, found.best.assignment))
        return Outcome(best, start.bound, found.proven and best is None)
    terms = objective.pipeline_measures(v) + objective.domains_used(v)
    return search.minimise(
        v, terms, lambda assignment, _: score(problem, assignment), start, deadline, effort
    )
