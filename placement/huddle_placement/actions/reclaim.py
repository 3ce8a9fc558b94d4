"""Takes room back from the teams that borrow it, for a gang within its guarantee or below its fair share.

This module says when to search. `reclaim_ways` is the search, and `await_ends` says when waiting is better.
"""

import math
from collections.abc import Generator, Hashable
from dataclasses import replace

from huddle_placement.actions.await_ends import worth_waiting_until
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


def reclaim(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Gangs that are alike share one quick test, and one search that places nobody."""
    if not (why and state.snapshot.teams and why.reason in _CURABLE):
        return
    standing, known = standing_of(state.without_replaced(gang), gang), memory.prospects
    notes = memory.notes(gang)
    if bool(standing.covered) != (notes.covered_since < math.inf):
        notes.covered_since, notes.patient_until = state.now if standing.covered else math.inf, None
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
    if gang.replaces or not all(shape.needs_only_room for shape in gang.by_shape):
        return None
    return standing, gang.together, gang.one_per_node, gang.policy, gang.reservation, gang.duration


def _try(
    state: State, gang: Gang, why: Waiting, memory: RefusalCache, standing: Standing
) -> Generator[Proposal | Waiting, None, Prospect]:
    """Offer what a search finds, and return when it would be worth making again."""
    notes, prospect = memory.notes(gang), NONE
    if notes.patient_until is not None and state.now < notes.patient_until:
        yield _patient(why, notes.patient_until)
        return notes.patient_until, ""
    rests_until, digest, earlier = notes.rest
    if not standing.covered and state.now < rests_until:
        prospect = earlier if digest == state.snapshot.room.digest else (rests_until, "")
        yield notes.delay(why, prospect)
        return prospect
    for offer in _search(state, gang, why, memory):
        yield offer
        if isinstance(offer, Waiting):
            prospect = offer.protected or (offer.retry_at, "")
    if notes.search is None:
        notes.rest = min(state.now + _REST_SECONDS, prospect[0]), state.snapshot.room.digest, prospect
    return prospect


def _patient(why: Waiting, until: float) -> Waiting:
    return replace(why, retry_at=min(why.retry_at, until), patient_until=until)


@continued_in_background
def _search(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """A gang that finds victims may wait for gangs to end instead. It does so only once."""
    assert why is not None
    why, notes = replace(why, gang=gang), memory.notes(gang)

    def find(pool: EvictionPool) -> Placed | None:
        return reclaimed_place(state.seen_by(gang).after_evictions(), pool, gang)

    for offer in offer_victims(state, why, memory, EvictionCause.RECLAIMED, find):
        if isinstance(offer, Proposal) and notes.patient_until is None and why.reason in SHORT_OF_ROOM:
            notes.patient_until = worth_waiting_until(state, offer.plans[0], notes.covered_since)
            if notes.patient_until is not None:
                yield _patient(why, notes.patient_until)
                return
        yield offer
        why = offer if isinstance(offer, Waiting) else why
    if notes.covered_since < math.inf and moves_left(state, gang) <= 0:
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
