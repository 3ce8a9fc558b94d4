"""Finds the cheapest set of holders whose removal lets a gang fit."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from ortools.sat.python.cp_model import LinearExpr

from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import Claim
from huddle_placement.model.state import State
from huddle_placement.solver import search
from huddle_placement.solver.problem import OutOfTimeError, Problem, build_problem
from huddle_placement.solver.search import Found, Outcome
from huddle_placement.solver.variables import Evictable, Variables, total


@dataclass(frozen=True, slots=True)
class Candidate:
    claims: tuple[Claim, ...]
    cost: int
    disruptions: Mapping[str, int]  # what evicting it takes from each disruption budget
    after: str = ""  # another candidate that must go if this one does


class Choice(NamedTuple):
    holders: tuple[str, ...] | None  # None if no set was found
    proven: bool
    gap: float = 0.0  # the most that another set could save, as a share of this one's cost


def cheapest(
    state: State,
    gang: Gang,
    candidates: Mapping[str, Candidate],
    budgets: Mapping[str, int],
    start: Collection[str] | None,
    deadline: float,
    ruled_out: Sequence[Collection[str]] = (),
) -> Choice:
    """Return the cheapest holders found whose removal lets the gang fit.

    `start` is a set that is known to be enough. No set in `ruled_out` is returned.
    """

    def cost_of(_: object, holders: Collection[str]) -> tuple[int]:
        return (sum(candidates[holder].cost for holder in holders),)

    outcome = Outcome(None if start is None else Found({}, cost_of(None, start), tuple(start)), (0,), False)
    cleared = state.change(remove=[claim for candidate in candidates.values() for claim in candidate.claims])
    with suppress(OutOfTimeError):
        # Rules between pods are judged with the victims still there, so that sparing any of them is safe.
        v = _variables(state, build_problem(cleared, gang, state, deadline), candidates)
        if search.build(v):
            parts_go_in_order(v, candidates)
            _keep_to_budgets(v, candidates, budgets)
            for holders in ruled_out:
                v.model.add_bool_or(~flag if holder in holders else flag for holder, flag in v.evict.items())
            cost = total(candidates[holder].cost * flag for holder, flag in v.evict.items())
            outcome = search.minimise(v, [cost], cost_of, outcome)
    if outcome.best is None:
        return Choice(None, outcome.proven)
    cost_found = outcome.best.score[0]
    gap = 0.0 if outcome.proven or not cost_found else 1 - outcome.bound[0] / cost_found
    return Choice(outcome.best.evicted, outcome.proven, gap)


def _variables(before: State, problem: Problem, candidates: Mapping[str, Candidate]) -> Variables:
    index = before.cluster.index
    by_node: dict[int, dict[str, None]] = {}
    for holder, candidate in sorted(candidates.items()):
        for claim in candidate.claims:
            if claim.node in index:
                by_node.setdefault(index[claim.node], {})[holder] = None
    return Variables(problem, Evictable(before.room, {n: tuple(h) for n, h in by_node.items()}), ranked=False)


def parts_go_in_order(v: Variables, candidates: Mapping[str, Candidate]) -> None:
    """Evict no candidate without the one that it comes after. That one gets a flag, wherever its pods are."""
    flagged = list(v.evict)
    while flagged:
        holder = flagged.pop()
        if (first := candidates[holder].after) in candidates:
            if first not in v.evict:
                v.evict[first] = v.flag()
                flagged.append(first)
            v.model.add_implication(v.evict[holder], v.evict[first])
        elif first:
            v.model.add(v.evict[holder] == 0)


def _keep_to_budgets(v: Variables, candidates: Mapping[str, Candidate], budgets: Mapping[str, int]) -> None:
    """Negative amounts say that at least so much must be freed, which holders on any node can do."""
    taken: dict[str, list[LinearExpr]] = {
        budget: []
        for each in candidates.values()
        for budget, amount in each.disruptions.items()
        if amount < 0
    }
    for holder, candidate in candidates.items() if taken else ():
        if holder not in v.evict and not taken.keys().isdisjoint(candidate.disruptions):
            v.evict[holder] = v.flag()
    for holder, flag in v.evict.items():
        for budget, pods in candidates[holder].disruptions.items():
            taken.setdefault(budget, []).append(pods * flag)
    for budget, allowed in budgets.items():
        if budget in taken:
            v.model.add(total(taken[budget]) <= allowed)
