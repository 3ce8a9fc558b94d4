"""Keeps orders for new nodes within the teams' limits, although those nodes do not exist yet."""

from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.plan import Overrun
from huddle_placement.model.selectors import Selector
from huddle_placement.model.state import State
from huddle_placement.model.teams import Teams
from huddle_placement.teams.amounts import Charge, asked_by
from huddle_placement.teams.standing import overruns
from huddle_placement.teams.usage import usage_of


def overrun_by(state: State, gang: Gang) -> Overrun | None:
    """Return a limit that the gang could pass, once it and every gang with an order have started.

    No limit stops a repair, as its gang has been given that room before.
    """
    teams = state.snapshot.teams
    if not (teams and teams.limited) or gang.repair:
        return None
    tally = usage_of(teams, state.without_replaced(gang).room).taken
    for other in (other for other in state.snapshot.ordering if other.key != gang.key):
        tally = tally.plus({teams.path(other.namespace, other.team): _charge(teams, other)})
    found = overruns(tally, teams.path(gang.namespace, gang.team), _charge(teams, gang))
    return found[0][1] if found else None


def _charge(teams: Teams, gang: Gang) -> Charge:
    """Charge each pod to every pool that its new node might be in."""
    charge = Charge()
    for shape, ranks in gang.by_shape.items():
        cell = sum(bit for pool, bit in teams.pools.items() if _might_land_in(shape, pool))
        charge.update({(cell, name): amount * len(ranks) for name, amount in asked_by(shape).items()})
    return charge


def _might_land_in(shape: Shape, pool: Selector) -> bool:
    return all(any(_satisfiable((*each, *pool)) for each in rule.any_of) for rule in shape.node_rules)


def _satisfiable(selector: Selector) -> bool:
    """Return False only if it is certain that no node matches."""
    return all(
        any(all(other.admits(value) for other in selector if other.key == test.key) for value in test.values)
        for test in selector
        if test.operator == "In"
    )
