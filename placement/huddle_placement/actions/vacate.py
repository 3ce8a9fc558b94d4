"""Moves gangs off the nodes of a maintenance window in time, and notes who will still be there."""

import math
from collections.abc import Iterator
from dataclasses import replace

from huddle_placement.actions.hold import soonest
from huddle_placement.actions.move_whole import movable, moving, other_place, vacated, why_nowhere
from huddle_placement.admit import admit
from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import Claim
from huddle_placement.model.plan import Motive, Placed, Proposal, Reason
from huddle_placement.model.snapshot import Booking, Occupant
from huddle_placement.model.state import State

#: A gang is moved this many seconds before the window opens, and earlier by its restart cost.
LEAD_SECONDS = 15 * 60.0
_RETRY_SECONDS = 30.0  # after a search that ran out of time


def vacate(state: State) -> Iterator[Proposal]:
    """Move the gangs that must leave, ahead of the queue. One with no place holds the room that frees first."""
    windows = [booking for booking in state.bookings.values() if booking.reservation.maintenance]
    for booking in sorted(windows, key=lambda each: each.reservation.start):
        occupants, wake_at = [], math.inf
        for holder, claims in sorted(_by_holder(state, booking).items()):
            occupant = _occupant(state, booking, holder, claims)
            if (whole := movable(state, holder)) and occupant and occupant.moves_at <= state.now:
                proposal, obstacle = _way_out(state, whole)
                occupant = replace(occupant, moves_at=math.inf, obstacle=obstacle) if obstacle else occupant
                if isinstance(after := admit(state, proposal), State):
                    state = after
                    yield proposal
            occupants += [occupant] if occupant else []
            ends = max(claim.ends_at for claim in claims) + 1  # it is overdue if it is still there then
            times = (ends, occupant.moves_at if occupant else math.inf)
            wake_at = min([wake_at, *(when for when in times if when > state.now)])
        in_use = {claim.node for claim in _pods_on(state, booking)}
        yield Proposal(
            bookings=(replace(booking, in_use=len(in_use), occupants=tuple(occupants)),), wake_at=wake_at
        )


def _pods_on(state: State, booking: Booking) -> Iterator[Claim]:
    """Return the claims of the pods on the window's nodes. Daemons are left out."""
    claims = (claim for node in booking.nodes for claim in state.room.load(node).claims)
    return (claim for claim in claims if claim.is_pod and not claim.permanent)


def _by_holder(state: State, booking: Booking) -> dict[str, list[Claim]]:
    """Return those claims by holder, without the ones that are on their way out."""
    found: dict[str, list[Claim]] = {}
    for claim in _pods_on(state, booking):
        if not (claim.leaving and claim.ends_at > state.now):
            found.setdefault(claim.holder, []).append(claim)
    return found


def _occupant(state: State, booking: Booking, holder: str, claims: list[Claim]) -> Occupant | None:
    """Return what is to become of the holder, or None if it will have ended when the window opens."""
    start, ends_at = booking.reservation.start, max(claim.expected_end(state.now) for claim in claims)
    if ends_at <= start:
        return None
    occupant = Occupant(holder, tuple(sorted({claim.node for claim in claims})), ends_at)
    victim = state.snapshot.evictable.get(holder)
    if not (victim and victim.may_be_moved):
        return occupant
    if victim.protected_until > max(start, state.now):
        return replace(occupant, moves_at=victim.protected_until, obstacle="minRunTime protects it")
    return replace(occupant, moves_at=max(start - LEAD_SECONDS - victim.restart_cost, victim.protected_until))


def _way_out(state: State, whole: Gang) -> tuple[Proposal, str]:
    """Return the gang's move. If it cannot move now, return what can be done meanwhile, and why it cannot.

    Only one gang holds room at a time, as the search for a hold is slow.
    """
    state = state.with_patience()
    if isinstance(found := other_place(state, whole), Placed):
        result = admit(state, proposal := moving(state, found, Motive.MAINTENANCE))
        return (proposal, "") if isinstance(result, State) else (Proposal(), result.detail)
    if found.reason is Reason.UNDECIDED:
        return Proposal(wake_at=state.now + _RETRY_SECONDS), why_nowhere(found)
    hold = None if state.holds else soonest(vacated(state, whole.key), whole)
    return Proposal(whole, holds=(hold,) if hold else ()), why_nowhere(found)
