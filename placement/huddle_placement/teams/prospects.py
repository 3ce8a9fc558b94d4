"""A quick test of whether a gang has anyone to reclaim from, which spares a long queue the search."""

import math
from collections.abc import Iterator

from huddle_placement.model.snapshot import Snapshot
from huddle_placement.model.state import State
from huddle_placement.model.teams import Path, Teams, is_card
from huddle_placement.teams.holders import holders_of, is_sheltered
from huddle_placement.teams.standing import Standing
from huddle_placement.teams.usage import Usage, usage_of

#: When a holder's minimum run time ends, and that holder.
Prospect = tuple[float, str]
NONE: Prospect = (math.inf, "")


def first_prospect(state: State, standing: Standing) -> Prospect:
    """Return when the richer teams that may be disturbed first have enough to give, and whose age that waits for."""
    teams, resource = standing.staying.teams, standing.demand.resource
    richer = list(_richer(usage_of(teams, state.room), standing))
    short = standing.demand.amounts[resource] - _idle(state, standing)
    if not richer or sum(most for _, most in richer) < short:
        return NONE
    first = _first_by_team(state.snapshot, teams, resource)
    for prospect, most in sorted((first.get(name, NONE), most) for name, most in richer):
        if (short := short - most) <= 0:
            return prospect
    return NONE


def _idle(state: State, standing: Standing) -> float:
    """Return at least as much as is free. Where cards are shared, a free slot counts as a whole card."""
    resource = standing.demand.resource
    return state.room.free_in_total(resource) * (1000 if is_card(resource) else 1)


def _richer(usage: Usage, standing: Standing) -> Iterator[tuple[str, float]]:
    """Yield each sibling of the gang's teams that is richer than that would be, with the most that it could give."""
    teams, resource = usage.teams, standing.demand.resource
    borrowers = usage.memo(("borrowers", resource), lambda: _borrowers(usage, resource))
    covered = standing.covered
    for depth, name in enumerate(standing.path):
        least = max(usage.staying.surplus(name, resource) + standing.demand.amounts[resource], 0)
        weight = teams.weight(name)
        level = -1.0 if depth < covered else least / weight if weight else math.inf
        for share, sibling in borrowers.get(standing.path[:depth], ()):
            if share <= level:
                break
            if sibling != name and depth < covered:  # a whole gang may go, however little of it is borrowed
                yield (
                    sibling,
                    usage.staying.surplus(sibling, resource)
                    + sum(teams.guarantee(sibling, resource).values()),
                )
            elif sibling != name:
                yield sibling, usage.staying.borrowed(sibling, resource) - level * teams.weight(sibling) + 1


def _borrowers(usage: Usage, resource: str) -> dict[Path, list[tuple[float, str]]]:
    """Return the teams that borrow under each parent, with what they borrow for their weight, the most first."""
    found: dict[Path, list[tuple[float, str]]] = {}
    for path in {leaf[:depth] for leaf in usage.paths for depth in range(1, len(leaf) + 1)}:
        if borrowed := usage.staying.borrowed(path[-1], resource):
            weight = usage.teams.weight(path[-1])
            found.setdefault(path[:-1], []).append((borrowed / weight if weight else math.inf, path[-1]))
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
