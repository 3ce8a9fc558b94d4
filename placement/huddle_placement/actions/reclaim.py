"""Takes room back from the teams that borrow it, for a gang within its guarantee or below its fair share.

This module says when to search. `reclaim_ways` is the search, and `await_ends` says when waiting is better.
"""

import math
from collections.abc import Generator, Hashable
from dataclasses import dataclass, replace

from huddle_placement.actions.await_ends import Patience, worth_waiting_until
from huddle_placement.actions.background import continued_in_background
from huddle_placement.actions.base import Offers
from huddle_placement.actions.reclaim_ways import reclaimed_place
from huddle_placement.actions.victims import EvictionPool, offer_victims
from huddle_placement.guards.between_teams import may_reclaim
from huddle_placement.guards.move_limit import moves_left, next_move_at
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import SHORT_OF_ROOM, EvictionCause, Placed, Proposal, Reason, Waiting
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.teams.prospects import NONE, Prospect, first_prospect
from huddle_placement.teams.standing import Standing, standing_of

#: A busy cluster changes at every pass. So a failed search for a fair share rests, but one for a guarantee does not.
_REST_SECONDS = 30.0
_CURABLE = frozenset((*SHORT_OF_ROOM, Reason.OVER_LIMIT))  # a sibling may be using up a parent's limit


class _Prospects(dict[Hashable, Prospect]):
    """What the current pass has found for gangs that are alike."""


@dataclass(slots=True)
class _Rest:
    """The pause after a gang's failed search."""

    until: float = -math.inf
    digest: int = 0  # of the ledger that was searched
    prospect: Prospect = NONE


def reclaim(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Offer a place on room that other teams borrow, or say when there may be one.

    Gangs that are alike share one quick test, and one search that places nobody.
    """
    if not (why and state.snapshot.teams and why.reason in _CURABLE) or why.behind:
        return
    standing, known = standing_of(state.without_replaced(gang), gang), memory.this_pass.of(_Prospects)
    notes = memory.notes(gang)
    patience = notes.actions.of(Patience)
    if bool(standing.covered) != (patience.covered_since < math.inf):
        patience.covered_since, patience.until = state.now if standing.covered else math.inf, None
    if (prospect := known.get(standing)) is None:
        prospect = known[standing] = _prospect(state, gang, standing)
    if prospect[0] <= state.now:
        if (terms := _terms(gang, standing)) not in known:
            prospect = yield from _try(state, gang, why, memory, standing)
            known.update({terms: prospect} if terms else {})
            return
        prospect = known[terms]
    if prospect[0] < math.inf:
        yield notes.delay(why, prospect)


def _terms(gang: Gang, standing: Standing) -> Hashable:
    """Return a value that is equal for gangs whose searches would find the same, or None if it has no like."""
    if gang.replaces or gang.order or not all(shape.needs_only_room for shape in gang.by_shape):
        return None
    return standing, gang.together, gang.one_per_node, gang.policy, gang.reservation, gang.duration


def _try(
    state: State, gang: Gang, why: Waiting, memory: RefusalCache, standing: Standing
) -> Generator[Proposal | Waiting, None, Prospect]:
    """Offer what a search finds, and return when it would be worth making again."""
    notes, prospect = memory.notes(gang), NONE
    patience, rest = notes.actions.of(Patience), notes.actions.of(_Rest)
    if patience.until is not None and state.now < patience.until:
        yield _patient(why, patience.until)
        return patience.until, ""
    if not standing.covered and state.now < rest.until:
        prospect = rest.prospect if rest.digest == state.snapshot.room.digest else (rest.until, "")
        yield notes.delay(why, prospect)
        return prospect
    for offer in _search(state, gang, why, memory):
        yield offer
        if isinstance(offer, Waiting):
            prospect = offer.protected or (offer.retry_at, "")
    if notes.search is None:
        rest.until = min(state.now + _REST_SECONDS, prospect[0])
        rest.digest, rest.prospect = state.snapshot.room.digest, prospect
    return prospect


def _patient(why: Waiting, until: float) -> Waiting:
    return replace(why, retry_at=min(why.retry_at, until), patient_until=until)


@continued_in_background
def _search(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Offer the plan with its victims, unless the gang does better to wait for gangs to end. It waits only once."""
    assert why is not None
    why, patience = replace(why, gang=gang), memory.notes(gang).actions.of(Patience)

    def find(pool: EvictionPool) -> Placed | None:
        return reclaimed_place(state.seen_by(gang).after_evictions(), pool, gang)

    for offer in offer_victims(state, why, memory, EvictionCause.RECLAIMED, find):
        if isinstance(offer, Proposal) and patience.until is None and why.reason in SHORT_OF_ROOM:
            patience.until = worth_waiting_until(state, offer.plans[0], patience.covered_since)
            if patience.until is not None:
                yield _patient(why, patience.until)
                return
        yield offer
        why = offer if isinstance(offer, Waiting) else why
    if patience.covered_since < math.inf and moves_left(state, gang) <= 0:
        yield replace(why, retry_at=min(why.retry_at, next_move_at(state)))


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
