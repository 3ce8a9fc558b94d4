"""Takes room back from the teams that borrow it, for a gang within its guarantee or below its fair share.

`teams.entitlement` says what may be taken. `WAYS` lists the ways to take it, the gentlest first.
"""

import math
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from huddle_placement.actions.background import continued_in_background
from huddle_placement.actions.base import Offers
from huddle_placement.actions.move_whole import movable
from huddle_placement.actions.relocate import with_fewest_moves
from huddle_placement.actions.under_quota import on_nodes, with_least_lost_work
from huddle_placement.actions.victims import EvictionPool, offer_victims
from huddle_placement.guards.between_teams import may_reclaim
from huddle_placement.guards.move_limit import moves_left
from huddle_placement.model.cluster import Mask
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import SHORT_OF_ROOM, EvictionCause, Placed, Proposal, Reason, Waiting
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import Notes, RefusalCache
from huddle_placement.solver.solve import solve
from huddle_placement.teams.entitlement import Entitlement
from huddle_placement.teams.prospects import NONE, Prospect, first_prospect
from huddle_placement.teams.standing import Option, Standing, standing_of

_CAUSE = EvictionCause.RECLAIMED
#: A busy cluster changes at every pass. So a failed search for a fair share rests, but one for a guarantee does not.
_REST_SECONDS = 30.0
_CURABLE = frozenset((*SHORT_OF_ROOM, Reason.OVER_LIMIT))  # a sibling may be using up a parent's limit


@dataclass(frozen=True)
class Attempt:
    """A try at making room for a gang on some nodes that are alike to its team."""

    state: State
    pool: EvictionPool  # in which the steps of an elastic gang are holders of their own
    gang: Gang  # confined to those nodes
    option: Option
    entitlement: Entitlement

    @cached_property
    def in_reach(self) -> list[str]:
        """The holders that the guards would let it reclaim from, each by itself."""
        return self.pool.in_reach(self.gang, _CAUSE)

    def within_caps(self, holders: Iterable[str]) -> Placed | None:
        """Choose among these holders, and leave each team all that it may keep."""
        pool, caps = self.pool, self.entitlement.caps()
        taken = ((h, self.entitlement.takes(pool.owner(h), pool.claims[h])) for h in holders)
        takes = {
            holder: its for holder, its in taken if its and all(n <= caps[key] for key, n in its.items())
        }
        return with_least_lost_work(pool, self.gang, self.option.charge, _CAUSE, takes, caps)


def by_shrinking(attempt: Attempt) -> Placed | None:
    """Take from elastic gangs the pods that they can run without."""
    if not attempt.state.snapshot.shrinkable:
        return None
    return attempt.within_caps(holder for holder in attempt.in_reach if attempt.pool.owner(holder) != holder)


def by_moving(attempt: Attempt) -> Placed | None:
    """Move gangs that have a restart cost. Nobody loses room, so they may be of any team."""
    state, gang = attempt.state, attempt.gang
    if not (attempt.option.covered and state.snapshot.restartable and moves_left(state, gang) > 0):
        return None
    plan = with_fewest_moves(whole := EvictionPool(state), gang)
    attempt.pool.timed_out |= whole.timed_out
    return plan if plan and len(plan.evictions) <= moves_left(state, gang) else None


def by_stopping(attempt: Attempt) -> Placed | None:
    """Stop gangs, and shrink others where that loses less.

    A gang that its own team's guarantee covers is spared, unless it has a restart cost. It goes only for another
    guarantee, and only if the gangs that borrow could not make room even after their minimum run time.
    """
    if not attempt.entitlement.caps():
        return None
    pool, borrowing = attempt.pool, attempt.entitlement.borrowing()
    first = [
        holder
        for holder in attempt.in_reach
        if holder in borrowing or pool.owner(holder) != holder or pool.evictable[holder].may_be_moved
    ]
    plan = attempt.within_caps(first)
    if plan or len(first) == len(attempt.in_reach) or not attempt.option.covered:
        return plan
    young = [
        h for h in borrowing if h in pool.evictable and pool.evictable[h].protected_until > pool.state.now
    ]
    if young and pool.place(attempt.gang, [*first, *young], first_fit=True):
        return None
    return attempt.within_caps(attempt.in_reach)


def by_stopping_the_exposed(attempt: Attempt) -> Placed | None:
    """Stop gangs that do not fit whole in their team's guarantee, or that stand in the taker's own domain."""
    pool, exposed = attempt.pool, attempt.entitlement.exposed() if attempt.option.covered else set()
    takes = {h: dict[str, int]() for h in (attempt.in_reach if exposed else ()) if pool.owner(h) in exposed}
    return with_least_lost_work(pool, attempt.gang, attempt.option.charge, _CAUSE, takes, {})


#: Each returns the gang's placement with its evictions, or None. The first that succeeds is taken.
WAYS: tuple[Callable[[Attempt], Placed | None], ...] = (
    by_shrinking,
    by_moving,
    by_stopping,
    by_stopping_the_exposed,
)


def reclaim(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Gangs that are alike share one quick test, and one search that fails."""
    if not (why and state.snapshot.teams and why.reason in _CURABLE):
        return
    standing, known = standing_of(state.without_replaced(gang), gang), memory.prospects
    if (prospect := known.get(standing)) is None:
        prospect = known[standing] = _prospect(state, gang, standing)
    if prospect[0] <= state.now:
        plain = not gang.replaces and all(shape.needs_only_room for shape in gang.by_shape)
        terms = (standing, gang.together, gang.one_per_node, gang.policy, gang.reservation, gang.duration)
        if not (plain and terms in known):
            prospect = yield from _try(state, gang, why, memory, standing)
            known.update({terms: prospect} if plain else {})
            return
        prospect = known[terms]
    if prospect[0] < math.inf:
        yield _delayed(why, prospect, memory.notes(gang))


def _try(
    state: State, gang: Gang, why: Waiting, memory: RefusalCache, standing: Standing
) -> Generator[Proposal | Waiting, None, Prospect]:
    """Offer what a search finds, and return when it would be worth making again."""
    notes, prospect = memory.notes(gang), NONE
    if not standing.covered and state.now < notes.reclaim_at:
        yield _delayed(why, prospect := (notes.reclaim_at, ""), notes)
        return prospect
    for offer in _search(state, gang, why, memory):
        yield offer
        if isinstance(offer, Waiting):
            prospect = offer.protected or (offer.retry_at, "")
    if notes.search is None:
        notes.reclaim_at = min(state.now + _REST_SECONDS, prospect[0])
    return prospect


def _delayed(why: Waiting, prospect: Prospect, notes: Notes) -> Waiting:
    """Return the refusal with the time of the next try. It is kept, as a long queue makes copying it costly."""
    if not (notes.delayed and notes.delayed[0] is why and notes.delayed[1] == prospect):
        protected = prospect if prospect[1] else None
        notes.delayed = (
            why,
            prospect,
            replace(why, retry_at=min(why.retry_at, prospect[0]), protected=protected),
        )
    return notes.delayed[2]


@continued_in_background
def _search(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    assert why is not None

    def find(pool: EvictionPool) -> Placed | None:
        return reclaimed_place(state.seen_by(gang).after_evictions(), pool, gang)

    return offer_victims(state, replace(why, gang=gang), memory, _CAUSE, find)


def _prospect(state: State, gang: Gang, standing: Standing) -> Prospect:
    """Return from when a search could succeed, with the holder whose minimum run time ends then."""
    teams = standing.staying.teams
    if not (standing.demand.resource and may_reclaim(teams, gang)):
        return NONE
    if any(overrun.team == standing.path[-1] for _, overrun in standing.overruns) and standing.is_over_limit:
        return NONE
    if standing.covered:
        could_move = state.snapshot.restartable and state.room.has_in_total(gang.demand)
        if could_move or any(team.promised for team in teams.along(standing.path)):
            return -math.inf, ""
    return first_prospect(state, standing)


def reclaimed_place(state: State, pool: EvictionPool, gang: Gang, among: Mask | None = None) -> Placed | None:
    """Return the gang's placement with its victims, on these nodes or on any.

    It looks first where a guarantee covers it, and there first outside the domains promised to other teams.
    """
    standing = standing_of(state, gang)
    teams = standing.staying.teams
    unpromised = ~teams.promised_to_others(state.cluster, standing.path)
    for option in standing.options:
        nodes, entitlement = (
            teams.nodes_in(state.cluster, option.cells),
            Entitlement(state, gang, option.charge),
        )
        if among is not None and not option.covered:
            break
        first = nodes & (unpromised if among is None else among)
        for where in (first,) if among is not None or np.array_equal(first, nodes) else (first, nodes):
            attempt = Attempt(state, pool, on_nodes(pool, gang, where), option, entitlement)
            for way in WAYS if where.any() else ():
                if plan := way(attempt):
                    return _with_destinations(pool, replace(plan, gang=gang))
    return None


def _with_destinations(pool: EvictionPool, plan: Placed) -> Placed:
    """Turn into a move each stop of a gang that has a restart cost, and a place to go."""
    going = [claim for eviction in plan.evictions for claim in eviction.claims]
    moved = [claim for eviction in plan.evictions for claim in eviction.destination_claims(pool.state.now)]
    state, evictions = pool.state.change([*plan.claims(pool.state.now), *moved], going), []
    for eviction in plan.evictions:
        restart = movable(state, eviction.holder) if eviction.whole and not eviction.destination else None
        if restart and isinstance(place := solve(state, restart.with_short_limit()), Placed):
            move = replace(eviction, cause=EvictionCause.MOVED, destination=replace(place, gang=restart))
            state = state.change(move.destination_claims(state.now))
            evictions.append(move)
        else:
            evictions.append(eviction)
    return replace(plan, evictions=tuple(evictions))
