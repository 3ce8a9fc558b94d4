"""Quick tests of whether a gang's team is owed room by another, which spare a long queue the search."""

import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple

from huddle_placement.model.snapshot import Snapshot
from huddle_placement.model.state import State
from huddle_placement.model.teams import Path, Teams, is_card
from huddle_placement.teams.holders import holders_of, is_sheltered
from huddle_placement.teams.shares import weights_of
from huddle_placement.teams.standing import Standing
from huddle_placement.teams.usage import Usage, usage_of

#: When a holder's minimum run time ends, and that holder.
Prospect = tuple[float, str]
NONE: Prospect = (math.inf, "")
#: A team is behind once a sibling has borrowed its part for this many seconds longer.
_BEHIND = 3600.0


def first_prospect(state: State, standing: Standing) -> Prospect:
    """Return when the richer teams that may be disturbed first have enough to give, and whose age that waits for."""
    amount = standing.demand.amounts[standing.demand.resource]
    richer = (
        _richer(state, standing, standing.path[:depth], amount if depth > standing.covered else 0)
        for depth in range(1, len(standing.path) + 1)
    )
    short = amount - _idle(state, standing)
    for prospect, most in heapq.merge(*richer):
        if (short := short - most) <= 0:
            return prospect
    return NONE


def is_behind(state: State, standing: Standing) -> bool:
    """Return whether the team or an ancestor has borrowed much less in the past than a sibling that borrows now."""
    teams, resource, path = standing.staying.teams, standing.demand.resource, standing.path
    usage, weights = usage_of(teams, state.room), weights_of(state.snapshot, resource)
    borrowers = usage.memo(("borrowers", resource), lambda: _borrowers(usage, resource))
    return all(map(teams.weight, path)) and any(
        weights.seconds((*path[:depth], sibling.name)) - weights.seconds(path[: depth + 1]) > _BEHIND
        for depth in range(len(path))
        for sibling in borrowers.get(path[:depth], ())
    )


def _idle(state: State, standing: Standing) -> float:
    """Return at least as much as is free. Where cards are shared, a free slot counts as a whole card."""
    resource = standing.demand.resource
    return state.room.free_in_total(resource) * (1000 if is_card(resource) else 1)


def _richer(state: State, standing: Standing, team: Path, amount: int) -> Iterator[tuple[Prospect, float]]:
    """Yield the prospect of each richer sibling, the earliest first, with the most that the sibling could give.

    The team is judged with `amount` more. An amount of 0 stands for one that a guarantee covers. Then a whole
    gang may go, however little of it is borrowed.
    """
    teams, resource, name = standing.staying.teams, standing.demand.resource, team[-1]
    usage, weight = usage_of(teams, state.room), teams.weight(name)
    siblings = usage.memo(("borrowers", resource), lambda: _borrowers(usage, resource)).get(team[:-1], [])
    level = max(usage.staying.surplus(name, resource) + amount, 0) / weight if weight else math.inf
    if not siblings or (amount and siblings[0].share <= level):
        return
    first = _first_by_team(state.snapshot, teams, resource)
    known = usage.memo(("by age", resource, team[:-1]), list[tuple[object, list[tuple[Prospect, _Borrower]]]])
    if not known or known[0][0] is not first:
        known[:] = [(first, sorted((first.get(each.name, NONE), each) for each in siblings))]
    for prospect, each in known[0][1]:
        if each.name != name and (not amount or each.share > level):
            yield prospect, each.borrowed - level * each.weight + 1 if amount else each.used


class _Borrower(NamedTuple):
    share: float  # what it borrows for its weight
    name: str
    weight: float
    borrowed: int
    used: int


def _borrowers(usage: Usage, resource: str) -> dict[Path, list[_Borrower]]:
    """Return the teams that borrow under each parent, the richest first."""
    found: dict[Path, list[_Borrower]] = {}
    for path in {leaf[:depth] for leaf in usage.paths for depth in range(1, len(leaf) + 1)}:
        if borrowed := usage.staying.borrowed(name := path[-1], resource):
            weight, used = usage.teams.weight(name), usage.staying.used(name, resource)
            share = borrowed / weight if weight else math.inf
            found.setdefault(path[:-1], []).append(_Borrower(share, name, weight, borrowed, used))
    return {parent: sorted(teams, reverse=True) for parent, teams in found.items()}


def _first_by_team(snapshot: Snapshot, teams: Teams, resource: str) -> dict[str, Prospect]:
    """Return each team's holder of this resource that is the first to be old enough."""
    known = snapshot.room.memo(("prospects", teams, resource), list[tuple[object, dict[str, Prospect]]])
    if not known or known[0][0] is not snapshot.evictable:
        found: dict[str, Prospect] = {}
        for key, holder in holders_of(snapshot).items():
            victim = snapshot.evictable.get(key)
            if victim and holder.resource == resource and not is_sheltered(teams, holder, victim):
                for name in holder.path:
                    found[name] = min(found.get(name, NONE), (victim.protected_until, key))
        known[:] = [(snapshot.evictable, found)]
    return known[0][1]
