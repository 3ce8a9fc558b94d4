"""The cheapest set of holders to move so that a gang has room in a few domains of one level.

The model only counts pods by domain. The caller then places the gang and each mover under all the rules.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from ortools.sat.python import cp_model

from huddle_placement.model.cluster import Ints
from huddle_placement.solver.search import new_solver
from huddle_placement.solver.variables import total
from huddle_placement.solver.victims import Candidate

#: In CP-SAT's deterministic seconds, so that a replay gives the same answer on any machine.
_EFFORT = 0.05


@dataclass(frozen=True, slots=True)
class Clearing:
    """What the gang needs, and what moves would give it."""

    pods: int
    domains: int  # the most that it may use
    room: Ints  # how many pods each domain takes now
    extra: Mapping[tuple[int, frozenset[str]], int]  # how many more a domain takes once these holders all go


def cheapest_moves(
    clearing: Clearing,
    candidates: Mapping[str, Candidate],
    budgets: Mapping[str, int],
    most_moves: int,
    most_cost: int,
    seconds: float,
) -> tuple[list[str], bool]:
    """Return the holders to move, or none if no set was found. Also return whether the answer is proven."""
    gains = _useful_gains(clearing, candidates)
    model = cp_model.CpModel()
    named = sorted({holder for groups in gains.values() for holders, _ in groups for holder in holders})
    if not named:
        return [], True
    moved = {holder: model.new_bool_var("") for holder in named}
    chosen = {domain: model.new_bool_var("") for domain in gains}
    taken = {domain: model.new_int_var(0, clearing.pods, "") for domain in gains}
    for domain, groups in gains.items():
        freed = total(pods * _all_of(model, [moved[h] for h in sorted(holders)]) for holders, pods in groups)
        model.add(taken[domain] <= int(clearing.room[domain]) * chosen[domain] + freed)
        model.add(taken[domain] <= clearing.pods * chosen[domain])
    model.add(total(chosen.values()) <= clearing.domains)
    model.add(total(taken.values()) >= clearing.pods)
    model.add(total(moved.values()) <= most_moves)
    for budget in {budget for holder in named for budget in candidates[holder].disruptions}:
        model.add(
            total(candidates[h].disruptions.get(budget, 0) * moved[h] for h in named) <= budgets[budget]
        )
    cost = total(candidates[holder].cost * flag for holder, flag in moved.items())
    model.add(cost <= most_cost)
    model.minimize(cost)
    solver = new_solver(seconds, _EFFORT)
    status = solver.solve(model)
    found = status in (cp_model.OPTIMAL, cp_model.FEASIBLE)
    holders = [holder for holder, flag in moved.items() if found and solver.value(flag)]
    return holders, status in (cp_model.OPTIMAL, cp_model.INFEASIBLE)


def _useful_gains(
    clearing: Clearing, candidates: Mapping[str, Candidate]
) -> dict[int, list[tuple[frozenset[str], int]]]:
    """Return what the candidates could free, for each domain that could be one of so few."""
    extra = {key: pods for key, pods in clearing.extra.items() if key[1] <= candidates.keys()}
    most = clearing.room.copy()
    for (domain, _), pods in extra.items():
        most[domain] += pods
    others = int(np.sort(most)[::-1][: clearing.domains - 1].sum())
    useful = np.flatnonzero(most >= max(clearing.pods - others, 1)).tolist()
    gains: dict[int, list[tuple[frozenset[str], int]]] = {domain: [] for domain in useful}
    for (domain, holders), pods in extra.items():
        if domain in gains:
            gains[domain].append((holders, pods))
    return gains


def _all_of(model: cp_model.CpModel, flags: list[cp_model.IntVar]) -> cp_model.IntVar:
    if len(flags) == 1:
        return flags[0]
    every = model.new_bool_var("")
    model.add_bool_and(flags).only_enforce_if(every)
    return every
