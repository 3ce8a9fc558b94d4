"""Runs CP-SAT on the model, one term of the score at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ortools.sat.python import cp_model

from huddle_placement.solver import constraints
from huddle_placement.solver.decode import assignment_of
from huddle_placement.solver.problem import Assignment
from huddle_placement.solver.variables import Variables

Score = tuple[int, ...]

#: A model is not built if building alone would use most of the time left.
_VARIABLES_A_SECOND = 15_000
_LARGE = 10**12


@dataclass(frozen=True, slots=True)
class Found:
    assignment: Assignment
    score: Score
    evicted: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Outcome:
    best: Found | None
    bound: Score  # no score is less
    proven: bool  # that `best` is optimal, or that nothing fits


def build(v: Variables) -> bool:
    """Add the variables and constraints to the model. Return False if it is too large for the time left."""
    if v.size > _VARIABLES_A_SECOND * v.problem.seconds_left:
        return False
    v.create()
    constraints.add_all(v)
    return True


def minimise(
    v: Variables,
    terms: Sequence[cp_model.LinearExpr],
    score_of: Callable[[Assignment, tuple[str, ...]], Score],
    start: Outcome,
    effort: float = math.inf,
) -> Outcome:
    """Improve on the start, one term after another, until that is proven impossible or time runs out.

    Each step asks only for a strictly better value, so finding none is a proof. `effort` is in CP-SAT's
    deterministic seconds, which give the same answer on any machine.
    """
    best, bound = start.best, list(start.bound)
    values = [v.model.new_int_var(0, _LARGE, "") for _ in terms]
    for value, term in zip(values, terms, strict=True):
        v.model.add(value == term)

    for i, value in enumerate(values):
        most = best.score[i] - 1 if best else _LARGE
        if most >= bound[i]:
            if v.problem.seconds_left < 0:
                return Outcome(best, tuple(bound) if v.exact else start.bound, False)
            value.with_domain(cp_model.Domain(bound[i], most))
            v.model.minimize(value)
            solver = new_solver(v.problem.seconds_left, effort)
            status = solver.solve(v.model)
            effort -= solver.deterministic_time
            if status in (cp_model.OPTIMAL, cp_model.FEASIBLE):
                assignment = assignment_of(v, solver)
                evicted = tuple(holder for holder, flag in v.evict.items() if solver.value(flag))
                best = Found(assignment, score_of(assignment, evicted), evicted)
            if status not in (cp_model.OPTIMAL, cp_model.INFEASIBLE) and not (
                best and best.score[i] <= bound[i]
            ):
                if status == cp_model.FEASIBLE and solver.best_objective_bound > bound[i] + 0.5:
                    bound[i:] = [math.ceil(solver.best_objective_bound - 1e-6)] + [0] * (len(bound) - i - 1)
                return Outcome(best, tuple(bound) if v.exact else start.bound, False)
        if best is None:
            return Outcome(None, start.bound, v.exact)
        if best.score[i] > bound[i]:  # the later terms of the bound assumed that this one could be met
            bound[i:] = [best.score[i]] + [0] * (len(bound) - i - 1)
        value.with_domain(cp_model.Domain(0, best.score[i]))
    return Outcome(best, tuple(bound), True) if v.exact else Outcome(best, start.bound, False)


def new_solver(seconds: float, effort: float = math.inf) -> cp_model.CpSolver:
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1  # more would make the answer depend on timing
    solver.parameters.max_time_in_seconds = max(seconds, 0.0)
    solver.parameters.max_deterministic_time = max(effort, 0.0)
    solver.parameters.linearization_level = 2
    solver.parameters.cp_model_probing_level = 0
    solver.parameters.symmetry_level = 0
    solver.parameters.catch_sigint_signal = False
    return solver
