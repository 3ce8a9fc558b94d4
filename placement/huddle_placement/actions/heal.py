"""Restarts a broken gang whole in another place, when its lost pods cannot be replaced beside the rest."""

import math
from dataclasses import replace

from huddle_placement.actions.base import Offers
from huddle_placement.actions.hold import soonest
from huddle_placement.actions.move_whole import movable, moving, other_place
from huddle_placement.admit import admit
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import SHORT_OF_ROOM, Motive, Placed, Reason, Waiting
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache, everything


def heal(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """The gang stays if room for the repair will come free in less time than a restart would lose."""
    if not (why and gang.repair and (why.reason in SHORT_OF_ROOM or why.reason is Reason.NEVER_FITS)):
        return
    if len(gang.unplaced) == len(gang.pods) or not (whole := movable(state, gang.key)):
        return
    if state.now < (allowed_at := state.snapshot.evictable[gang.key].protected_until):
        yield replace(why, retry_at=min(why.retry_at, allowed_at), protected=(allowed_at, gang.key))
        return
    state = state.with_patience()
    if state.now < (repair_at := _repair_time(state, gang)) <= state.now + gang.restart_cost:
        yield replace(why, retry_at=min(why.retry_at, repair_at + 1))
    elif isinstance(found := _destination(state, whole, memory), Placed):
        proposal = moving(state, found, Motive.BROKEN)
        if isinstance(refusal := admit(state, proposal), Waiting):
            yield replace(why, unmoved=refusal.detail)
        else:
            yield proposal
            yield Waiting(gang, Reason.MOVED)
    else:
        yield replace(
            why, retry_at=min(why.retry_at, found.retry_at), unmoved="no other place has room for it"
        )


def _repair_time(state: State, gang: Gang) -> float:
    hold = soonest(state.with_holds(state.holds).without_replaced(gang), gang)
    return hold.start if hold else math.inf


def _destination(state: State, whole: Gang, memory: RefusalCache) -> Placed | Waiting:
    """A search that found nothing is repeated only after a change or, if it ran out of time, after a pause."""
    notes, inputs = memory.notes(whole), (everything(state.seen_by(whole), whole), whole.pods)
    tried, retry_at = notes.no_other_place
    if state.now < retry_at and (tried == inputs or math.isfinite(retry_at)):
        return Waiting(whole, Reason.NO_ROOM, retry_at=retry_at)
    if math.isfinite(retry_at):  # the short try was not enough
        state = replace(state, max_seconds=math.inf)
    if isinstance(found := other_place(state, whole), Placed):
        return found
    retry_at = state.now + notes.pause() if found.reason is Reason.UNDECIDED else math.inf
    notes.no_other_place = inputs, retry_at
    return replace(found, retry_at=retry_at)
