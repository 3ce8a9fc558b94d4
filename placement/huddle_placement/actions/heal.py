"""Restarts a broken gang whole in another place, when its lost pods cannot be replaced beside the rest."""

import math
from dataclasses import replace

from huddle_placement.actions.base import Offers
from huddle_placement.actions.hold import soonest
from huddle_placement.actions.move_whole import movable, moving, other_place, why_nowhere
from huddle_placement.admit import admit
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import SHORT_OF_ROOM, Motive, Placed, Reason, Waiting
from huddle_placement.model.state import State
from huddle_placement.queue.notes import FailedSearch
from huddle_placement.queue.refusals import RefusalCache, all_inputs
from huddle_placement.solver.solve import solve


def heal(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Offer the gang's restart. If it has a restart cost and stays all the same, add the cause to its refusal."""
    if not (why and gang.repair and (why.reason in SHORT_OF_ROOM or why.reason is Reason.NEVER_FITS)):
        return
    if not gang.runs_in_part or gang.restart_cost == math.inf:
        return
    if not (whole := movable(state, gang.key)):
        cause = "its policy is in shadow mode" if gang.policy.shadow else "it would not survive being stopped"
        yield replace(why, unmoved=cause)
        return
    if state.now < (allowed_at := state.snapshot.evictable[gang.key].protected_until):
        yield replace(why, retry_at=min(why.retry_at, allowed_at), protected=(allowed_at, gang.key))
        return
    state = state.with_patience()
    if isinstance(found := _destination(state, whole, memory), Waiting):
        yield replace(why, retry_at=min(why.retry_at, found.retry_at), unmoved=why_nowhere(found))
    elif (repair_at := _repair_time(state, gang)) <= state.now + gang.restart_cost:
        cause = "room for its repair should come free in less time than a restart would lose"
        yield replace(why, retry_at=min(why.retry_at, max(repair_at, state.now) + 1), unmoved=cause)
    elif isinstance(refusal := admit(state, proposal := moving(state, found, Motive.BROKEN)), Waiting):
        yield replace(why, unmoved=refusal.detail)
    else:
        yield proposal
        yield Waiting(gang, Reason.MOVED)


def _repair_time(state: State, gang: Gang) -> float:
    """Return when the gang could be repaired in place. Pods that are already leaving count as gone."""
    state = state.with_holds(state.holds).without_replaced(gang)
    if isinstance(solve(state.after_evictions(), gang, first_fit=True), Placed):
        return state.now
    hold = soonest(state, gang)
    return hold.start if hold else math.inf


def _destination(state: State, whole: Gang, memory: RefusalCache) -> Placed | Waiting:
    """Return another place for the whole gang, or why there is none.

    A search that found nothing is repeated only after a change or, if it ran out of time, after a pause.
    """
    notes, inputs = memory.notes(whole), (all_inputs(state.seen_by(whole), whole), whole.pods)
    failed = notes.in_vain.get(Motive.BROKEN, FailedSearch())
    timed_out = math.isfinite(failed.retry_at)
    if failed.stands(inputs, state.now):
        return Waiting(whole, Reason.UNDECIDED if timed_out else Reason.NO_ROOM, retry_at=failed.retry_at)
    if timed_out:  # the short try was not enough
        state = replace(state, max_seconds=math.inf)
    notes.in_vain.pop(Motive.BROKEN, None)
    if isinstance(found := other_place(state, whole), Placed):
        return found
    failed = notes.note_in_vain(Motive.BROKEN, inputs, state.now, timed_out=found.reason is Reason.UNDECIDED)
    return replace(found, retry_at=failed.retry_at)
