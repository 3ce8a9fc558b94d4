"""The cheapest set of holders whose removal lets a gang fit."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import Claim
from huddle_placement.model.state import State
from huddle_placement.solver import search
from huddle_placement.solver.problem import build_problem
from huddle_placement.solver.search import Found, Outcome
from huddle_placement.solver.variables import Evictable, Variables, total


@dataclass(frozen=True, slots=True)
class Candidate:
    claims: tuple[Claim, ...]
    cost: int
    disruptions: Mapping[str, int]  # what evicting it takes from each disruption budget


def cheapest(
    state: State,
    gang: Gang,
    candidates: Mapping[str, Candidate],
    budgets: Mapping[str, int],
    start: Collection[str] | None,
    deadline: float,
    ruled_out: Sequence[Collection[str]] = (),
) -> tuple[tuple[str, ...] | None, bool]:
    """The holders, or None if there are none; and whether that is proven.

    `start` is a set that is known to do. No set in `ruled_out` is offered.
    """
    cleared = state.change(remove=[claim for candidate in candidates.values() for claim in candidate.claims])
    # Rules between pods are judged with the victims still there, so that sparing any of them is safe.
    problem = build_problem(cleared, gang, neighbours=state)

    by_node: dict[int, dict[str, None]] = {}
    for holder, candidate in sorted(candidates.items()):
        for claim in candidate.claims:
            if claim.node in state.cluster.index:
                by_node.setdefault(state.cluster.index[claim.node], {})[holder] = None
    v = Variables(problem, Evictable(state.room, {n: tuple(h) for n, h in by_node.items()}), ranked=False)
    if not search.build(v, deadline):
        return None if start is None else tuple(start), False
    for budget, allowed in budgets.items():
        if takes := [
            candidates[h].disruptions[budget] * f
            for h, f in v.evict.items()
            if budget in candidates[h].disruptions
        ]:
            v.model.add(total(takes) <= allowed)
    for holders in ruled_out:
        v.model.add_bool_or(~flag if holder in holders else flag for holder, flag in v.evict.items())

    def cost_of(_: object, holders: Collection[str]) -> tuple[int]:
        return (sum(candidates[holder].cost for holder in holders),)

    known = None if start is None else Found({}, cost_of(None, start), tuple(start))
    cost = total(candidates[holder].cost * flag for holder, flag in v.evict.items())
    outcome = search.minimise(v, [cost], cost_of, Outcome(known, (0,), False), deadline)
    return outcome.best.evicted if outcome.best else None, outcome.proven
