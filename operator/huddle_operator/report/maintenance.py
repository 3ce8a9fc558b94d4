"""Who is in the way of a maintenance window, as fields of the Reservation's status and of `huddle plan`."""

import math

from huddle_operator.api import names
from huddle_operator.api.values import rfc3339
from huddle_operator.raw import Json
from huddle_operator.report.wording import holder_name
from huddle_placement.model.snapshot import Booking, Occupant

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
        "message": why_it_stays(occupant) if occupant.stays else "",
    }


def why_it_stays(occupant: Occupant) -> str:
    return occupant.obstacle or f"it has no {names.RESTART_COST}, or would not survive a restart"
