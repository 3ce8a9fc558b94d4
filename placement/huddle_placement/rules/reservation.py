"""A gang that names a reservation runs inside it. Every other gang keeps out while the reservation lasts."""

from collections.abc import Hashable, Iterator

from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.ledger import ClaimKind
from huddle_placement.model.plan import Cause, Reason, Waiting
from huddle_placement.model.seams import Rule, Seated
from huddle_placement.model.snapshot import Booking
from huddle_placement.model.state import State
from huddle_placement.model.ties import Exclusion


class Reservations(Rule):
    def refuse(self, state: State, gang: Gang) -> Waiting | None:
        if not gang.reservation:
            return None
        booking = state.bookings.get(gang.reservation)
        if booking is None:
            return Waiting(gang, Reason.RESERVATION, detail="missing")
        wanted = booking.reservation
        if wanted.maintenance:
            return Waiting(gang, Reason.RESERVATION, detail="maintenance")
        if gang.namespace not in wanted.namespaces:
            return Waiting(gang, Reason.RESERVATION, detail="namespace")
        if state.now < wanted.start:
            return Waiting(gang, Reason.RESERVATION, detail="early", expected_start=wanted.start)
        if not booking.nodes:
            return Waiting(gang, Reason.RESERVATION, detail="over" if state.now >= wanted.end else "empty")
        return None

    def exclusions(self, state: State, gang: Gang, shape: Shape) -> Iterator[Exclusion]:
        for name, booking in sorted(state.bookings.items()):
            if name == gang.reservation:
                yield Exclusion(Cause.SELECTOR, f"reservation {name}", ~booking.mask(state.cluster))
            elif _keeps_out(state, gang, booking):
                yield Exclusion(Cause.RESERVED, name, booking.mask(state.cluster))

    def cache_key(self, state: State, gang: Gang) -> Hashable:
        if not state.bookings:
            return gang.reservation
        return gang.reservation, *(_keeps_out(state, gang, b) for b in state.bookings.values())

    def check(self, state: State, gang: Gang, new: Seated) -> Iterator[str]:
        if not (state.bookings or gang.reservation):
            return
        for name in {node for _, spot in new for node in (spot.node, spot.backup or spot.node)}:
            windows = [claim for claim in state.room.load(name).claims if claim.kind is ClaimKind.RESERVED]
            if gang.reservation and gang.reservation not in (window.holder for window in windows):
                yield f"{name} is not in reservation {gang.reservation}"
            for window in windows:
                during = state.now < window.ends_at and window.starts_at < state.now + gang.duration
                booking = state.bookings.get(window.holder)
                if booking and _is_there_anyway(state, gang, booking):
                    continue
                if during and (
                    window.holder != gang.reservation or (booking and booking.reservation.maintenance)
                ):
                    yield f"{name} is reserved by {window.holder}"


def _keeps_out(state: State, gang: Gang, booking: Booking) -> bool:
    overlaps = state.now < booking.reservation.end and booking.reservation.start < state.now + gang.duration
    return overlaps and not _is_there_anyway(state, gang, booking)


def _is_there_anyway(state: State, gang: Gang, booking: Booking) -> bool:
    """Return whether the gang replaces a pod beside others on nodes whose maintenance has yet to begin."""
    if not (gang.repair and booking.reservation.maintenance and state.now < booking.reservation.start):
        return False
    return not {pod.node for pod in gang.pods}.isdisjoint(booking.nodes)
