"""Continues a hard solve on a worker, so that the gangs behind it are not kept waiting.

An action gets a short first try. If that proves nothing, the same action is handed back as a Search, with the
gang's full time limit. While it runs, the gang holds the best placement found so far, and gangs of lower
priority keep off the nodes that it could use. If others take the room all the same, the next search keeps
every gang behind it off those nodes, so that a hard gang cannot lose for ever.

A gang whose search found nothing claims no room for the next, as that may well find nothing again. Each time
it loses room that it had found, it is allowed more searches with a claim.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from huddle_placement.actions.base import Action, Offers
from huddle_placement.actions.victims import EvictionPool
from huddle_placement.model.cluster import Mask
from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import ClaimKind
from huddle_placement.model.plan import Proposal, Reason, SearchClaim, StarvationHold, Waiting
from huddle_placement.model.state import State, allowed
from huddle_placement.queue.notes import Notes
from huddle_placement.queue.refusals import RefusalCache, is_same
from huddle_placement.queue.searches import Search


@dataclass(slots=True)
class _Searches:
    """How the gang's earlier searches ended."""

    lost: int = 0  # the result came too late, as others had taken the room
    failed: int = 0  # it found nothing


def continued_in_background(action: Action) -> Action:
    def first_try(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
        notes = memory.notes(gang)
        for offer in () if notes.search else action(state, gang, why, memory):
            if _is_settled(offer) or not state.is_hurried(gang):
                yield offer
                continue
            work = partial(_timed, action, replace(state, max_seconds=math.inf), gang, why, memory)
            memory.begin_search(Search(gang, work, offer if isinstance(offer, Proposal) else None))
            yield from _meanwhile(state, gang, notes)
            return

    return first_try


def resume(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Offer the result of the gang's search, or keep its claim if the search is still running."""
    notes = memory.notes(gang)
    if (search := notes.search) is None:
        return
    if why or not is_same(search.gang, gang):
        notes.search = None
        search.cancel()
    elif search.offers is None:
        yield from _meanwhile(state, gang, notes)
    else:
        notes.search = None
        if search.error:
            raise search.error
        found = [offer for offer in (*search.offers, search.best_so_far) if isinstance(offer, Proposal)]
        past = notes.actions.of(_Searches)
        past.failed += not found
        for offer in found:
            yield from _with_needed_victims(state.without_outranked_holds(gang).seen_by(gang), offer)
        past.lost += bool(found)  # reached only if none was admitted


def _with_needed_victims(state: State, offer: Proposal) -> Offers:
    """Spare the victims that are no longer in the way. Offer nothing if the gang now fits without any."""
    (plan,) = offer.plans
    if not plan.evictions:
        yield offer
        return
    pool = EvictionPool(state.after_evictions(), shrinking=any(each.shrinks for each in plan.evictions))
    if pool.place(plan.gang, (), first_fit=True):
        return
    present = pool.taken_by(plan.evictions)
    needed = pool.needed(plan, present)
    # A guard may need a victim gone that is on none of the gang's nodes, as under a limit.
    for victims in (needed, present) if len(needed) < len(present) else (needed,):
        lost = pool.losses(victims)
        kept = (e for e in plan.evictions if e.holder in lost)
        evictions = (replace(e, claims=lost[e.holder][0], whole=lost[e.holder][1]) for e in kept)
        yield Proposal.of(replace(plan, evictions=tuple(evictions)))


def _is_settled(offer: Proposal | Waiting) -> bool:
    """Return whether more time could not improve on the offer."""
    if isinstance(offer, Waiting):
        return offer.reason is not Reason.UNDECIDED or math.isfinite(offer.retry_at)  # a remembered time-out
    return all(plan.optimal and plan.cheapest_victims for plan in offer.plans)


def _timed(action: Action, state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    began = state.stopwatch()
    for offer in action(state, gang, why, memory):
        if isinstance(offer, Proposal):
            plans = (replace(plan, seconds=state.stopwatch() - began) for plan in offer.plans)
            yield replace(offer, plans=tuple(plans))


def _meanwhile(state: State, gang: Gang, notes: Notes) -> Offers:
    assert notes.search is not None
    best, past = notes.search.best_so_far, notes.actions.of(_Searches)
    hopeless = not best and past.failed >= 4**past.lost
    if hopeless and notes.refusal and is_same(notes.refusal.gang, gang):
        yield replace(notes.refusal.waiting, unexplained=False)
        return
    if not gang.policy.shadow:
        claims = [claim for plan in (best.plans if best else ()) for claim in plan.claims(state.now)]
        held = tuple(replace(claim, kind=ClaimKind.STARVATION) for claim in claims)
        holds = (StarvationHold(-math.inf, held),) if held else ()
        nodes = state.cluster.memo(("usable", notes.search.token), partial(_usable, state, gang))
        below = math.inf if past.lost else gang.priority
        yield Proposal(
            gang, holds=holds, searching=(SearchClaim(gang.key, nodes, below, state.team_of(gang)),)
        )
    yield Waiting(gang, Reason.SOLVING)


def _usable(state: State, gang: Gang) -> Mask:
    """Return the nodes that would take one of the gang's pods if they were empty."""
    cluster, nodes = state.cluster, np.zeros(len(state.cluster), np.bool_)
    for shape in gang.by_shape:
        nodes |= allowed(cluster, state.exclusions(gang, shape)) & shape.large_enough_nodes(cluster)
    return nodes
