"""Who is in the way of a maintenance window, for the Reservation's status and for each owner."""

import math
from collections.abc import Iterable

from huddle_operator.api import names
from huddle_operator.api.values import rfc3339
from huddle_operator.raw import Json
from huddle_operator.report.wording import holder_name
from huddle_operator.words import listed
from huddle_placement.model.snapshot import Booking, Occupant, Reservation

_MOST_OCCUPANTS, _MOST_NODES = 100, 8


def occupants_json(booking: Booking) -> Json:
    """Return those that will remain and those that are to be moved. An ordinary reservation has neither field."""
    if not booking.reservation.maintenance:
        return {}
    remaining = [each for each in booking.occupants if each.stays]
    moving = [each for each in booking.occupants if not each.stays]
    return {
        "remaining": [*map(_occupant, remaining[:_MOST_OCCUPANTS])],
        "moving": [*map(_occupant, moving[:_MOST_OCCUPANTS])],
    }


def _occupant(occupant: Occupant) -> Json:
    namespace, _, name = holder_name(occupant.holder).rpartition("/")
    times = {"endsAt": occupant.ends_at, "movesAt": occupant.moves_at}
    return {
        "namespace": namespace,
        "name": name,
        "nodes": list(occupant.nodes[:_MOST_NODES]),
        **{field: rfc3339(when) for field, when in times.items() if math.isfinite(when)},
        "message": _why_it_stays(occupant) if occupant.stays else "",
    }


def warnings_by_holder(bookings: Iterable[Booking], now: float) -> dict[str, str]:
    """Return each occupant's warning about the first window that it is in the way of."""
    latest_first = sorted(bookings, key=lambda booking: -booking.reservation.start)
    return {each.holder: warning(b.reservation, each, now) for b in latest_first for each in b.occupants}


def warning(window: Reservation, occupant: Occupant, now: float) -> str:
    """Return what the occupant's owner is told: which nodes must be empty, by when, and what Huddle will do."""
    deadline = f"by {rfc3339(window.start)}" if math.isfinite(window.start) else "now"
    if occupant.stays:
        fate = f"Huddle does not move this gang, as {_why_it_stays(occupant)}"
    else:
        when = f" at {rfc3339(occupant.moves_at)}" if occupant.moves_at > now else ""
        fate = f"Huddle restarts this gang on other nodes{when}"
    return f"the reservation {window.name} needs {listed(occupant.nodes)} empty {deadline}; {fate}"


def _why_it_stays(occupant: Occupant) -> str:
    return occupant.obstacle or f"it has no {names.RESTART_COST}, or would not survive a restart"
