"""A gang that names a reservation runs inside it. Every other gang keeps out while the reservation lasts."""

from collections.abc import Hashable, Iterator

from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.ledger import ClaimKind
from huddle_placement.model.plan import Cause, Reason, Waiting
from huddle_placement.model.seams import Rule, Seated
from huddle_placement.model.snapshot import Reservation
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
            elif _overlaps(state, gang, booking.reservation):
                yield Exclusion(Cause.RESERVED, name, booking.mask(state.cluster))

    def cache_key(self, state: State, gang: Gang) -> Hashable:
        if not state.bookings:
            return gang.reservation
        return gang.reservation, *(_overlaps(state, gang, b.reservation) for b in state.bookings.values())

    def check(self, state: State, gang: Gang, new: Seated) -> Iterator[str]:
        if not (state.bookings or gang.reservation):
            return
        for name in {node for _, spot in new for node in (spot.node, spot.backup or spot.node)}:
            windows = [claim for claim in state.room.load(name).claims if claim.kind is ClaimKind.RESERVED]
            if gang.reservation and gang.reservation not in (window.holder for window in windows):
                yield f"{name} is not in reservation {gang.reservation}"
            for window in windows:
                during = state.now < window.ends_at and window.starts_at < state.now + gang.duration
                if during and window.holder != gang.reservation:
                    yield f"{name} is reserved by {window.holder}"


def _overlaps(state: State, gang: Gang, reservation: Reservation) -> bool:
    return state.now < reservation.end and reservation.start < state.now + gang.duration
