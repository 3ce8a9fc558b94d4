"""Places several gangs in one model, to fit one that has no room once the others have chosen."""

from collections.abc import Sequence
from dataclasses import replace

from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Placed
from huddle_placement.model.state import State
from huddle_placement.solver import objective, search
from huddle_placement.solver.problem import Assignment, OutOfTimeError, build_problem, merge
from huddle_placement.solver.search import Outcome, Score
from huddle_placement.solver.solve import score, spots_of
from huddle_placement.solver.variables import Variables


def is_plain(gang: Gang) -> bool:
    """Return whether the gang's placement depends on other gangs only through the room that they take."""
    return not gang.pipeline_size and all(
        pod.shape.needs_only_room and not (pod.fixed or pod.held) for pod in gang.pods
    )


def solve_jointly(
    state: State, earlier: Sequence[Placed], gang: Gang, deadline: float
) -> list[Placed] | None:
    """Return new placements for all the gangs, in which no earlier one is spread wider, if any are found in time.

    `state` must hold none of them.
    """
    try:
        return _solve(state, earlier, gang, deadline)
    except OutOfTimeError:
        return None


def _solve(state: State, earlier: Sequence[Placed], gang: Gang, deadline: float) -> list[Placed] | None:
    gangs = (*(placed.gang for placed in earlier), gang)
    problems = [build_problem(state, one, deadline=deadline) for one in gangs]
    v = Variables(merge(problems))
    if not search.build(v):
        return None
    for party, placed in enumerate(earlier):
        for used, most in zip(objective.domains_used(v, party), placed.spread, strict=True):
            v.model.add(used <= most)

    def split(whole: Assignment) -> list[Assignment]:
        nodes = iter(node for _, node in sorted(whole.items()))
        return [{rank: next(nodes) for rank in range(len(problem.gang.pods))} for problem in problems]

    def newcomers_score(whole: Assignment, _: object) -> Score:
        return score(problems[-1], split(whole)[-1])

    terms = objective.domains_used(v, len(earlier))
    outcome = search.minimise(v, terms, newcomers_score, Outcome(None, (1,) * len(terms), False))
    if outcome.best is None:
        return None
    bases = [*earlier, Placed(gang, (), (), outcome.bound, outcome.proven)]
    return [
        replace(base, spots=spots_of(problem, assignment), spread=score(problem, assignment))
        for base, problem, assignment in zip(bases, problems, split(outcome.best.assignment), strict=True)
    ]
