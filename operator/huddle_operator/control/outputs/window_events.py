"""Warns the owner of each gang that is in the way of a maintenance window. An owner may not read Reservations."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace

from huddle_operator.api.values import rfc3339
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs import events
from huddle_operator.control.outputs.workload_events import first_pods, workload_of
from huddle_operator.report.maintenance import why_it_stays
from huddle_operator.words import listed
from huddle_placement.model.snapshot import Booking, Occupant, Reservation

#: A window's name and start, a holder, and whether that will still be there.
_News = tuple[str, float, str, bool]


class WindowEvents:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._told: set[_News] = set()

    def note(self, bookings: Sequence[Booking]) -> None:
        """Post an Event for each occupant that is new, or whose window or fate has changed."""
        found = {
            (window.name, window.start, each.holder, each.stays): (window, each)
            for booking in bookings
            for window in (booking.reservation,)
            for each in booking.occupants
        }
        fresh = {news: found[news] for news in found.keys() - self._told}
        self._told = set(found)
        if fresh and not self._leader.cache.shadow:
            self._leader.spawn(self._post(fresh))

    async def _post(self, fresh: dict[_News, tuple[Reservation, Occupant]]) -> None:
        kube = replace(self._leader.kube, attempts=3)
        for news, (window, occupant) in fresh.items():
            if gang_state := self._leader.cache.gang_states.get(occupant.holder):
                mark = hashlib.sha256(repr(news).encode()).hexdigest()[:16]  # the next leader's is the same
                about = workload_of(gang_state)
                for each in [about] if about else first_pods(gang_state):
                    await events.post(kube, each, mark, "Maintenance", _text(window, occupant), warning=True)


def _text(window: Reservation, occupant: Occupant) -> str:
    when = f"by {rfc3339(window.start)}" if math.isfinite(window.start) else "now"
    fate = (
        f"Huddle does not move this gang, as {why_it_stays(occupant)}"
        if occupant.stays
        else "Huddle restarts this gang on other nodes"
    )
    return f"the reservation {window.name} needs {listed(occupant.nodes)} empty {when}; {fate}"
