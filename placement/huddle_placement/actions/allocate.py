"""Places a gang in the room that is free, or says why it does not fit there."""

import math
from dataclasses import replace
from functools import partial

from huddle_placement.actions.base import Offers
from huddle_placement.diagnose import diagnose, never_fits
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Placed, Proposal, Reason, Waiting
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.solver.solve import solve


def wait_for_rules(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Make the gang wait if a rule refuses it outright."""
    for rule in state.rulebook.rules if why is None else ():
        if refusal := rule.refuse(state, gang):
            yield refusal
            return


def allocate(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    if why:
        return
    state = state.seen_by(gang)
    if known := memory.recall(state, gang):
        yield known
        return
    began, wanted = state.stopwatch(), require_preferred_level(state, gang)
    result = solve(state, wanted)
    if isinstance(result, Placed):
        yield Proposal.of(replace(result, gang=gang))
        return
    proven = result.reason is Reason.NO_ROOM
    waiting = Waiting(
        gang, result.reason, unexplained=proven and state.snapshot.explain, seconds=state.stopwatch() - began
    )
    if proven or not state.is_hurried(gang):
        waiting = memory.note(state, wanted, _for_preferred(waiting, wanted), proven=proven)
    yield waiting


def explain(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Find out why a gang does not fit. This is slow, so it comes after the actions that could place it.

    If the first try leaves a question open, the gang waits with that answer while a worker looks for a better one.
    """
    if why and why.unexplained:
        state = state.seen_by(gang)
        memory.note_explanation(waiting := _explained(state, why))
        if state.is_hurried(gang) and waiting.unsure:
            memory.explain_later(gang, partial(_explained, state.with_patience(), why))
        waiting = memory.notes(gang).delay(waiting, why.protected) if why.protected else waiting
        if why.retry_at < waiting.retry_at or why.patient_until < math.inf:
            waiting = replace(
                waiting, retry_at=min(waiting.retry_at, why.retry_at), patient_until=why.patient_until
            )
        yield waiting


def _explained(state: State, why: Waiting) -> Waiting:
    began, wanted = state.stopwatch(), require_preferred_level(state, why.gang)
    found = _for_preferred(replace(diagnose(state, wanted), gang=why.gang), wanted)
    return replace(found, seconds=why.seconds + state.stopwatch() - began)


def require_preferred_level(state: State, gang: Gang) -> Gang:
    """Return the gang with its preferred level required, for as long as that is worth waiting for."""
    if gang.preferred and state.now < gang.created + gang.max_wait and not gang.repair:
        strict = replace(gang, together=(*gang.together, gang.within(gang.preferred)))
        if not never_fits(state.with_patience(), strict):
            return strict
    return gang


def _for_preferred(waiting: Waiting, wanted: Gang) -> Waiting:
    gang = waiting.gang
    if wanted is gang:
        return waiting
    return replace(waiting, reason=Reason.PREFERRED, retry_at=gang.created + gang.max_wait)
