"""Warns the owner of each gang that is in the way of a maintenance window. An owner may not read Reservations."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from huddle_operator import clock
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs import events
from huddle_operator.control.outputs.workload_events import first_pods, workload_of
from huddle_operator.report.maintenance import warning, warnings_by_holder
from huddle_placement.model.snapshot import Booking, Occupant, Reservation

#: A window's name and start, a holder, and whether that will still be there.
_News = tuple[str, float, str, bool]


class WindowEvents:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._told: set[_News] = set()
        self._warned: set[str] = set()  # the holders whose records have a warning

    def note(self, bookings: Sequence[Booking]) -> None:
        """Post an Event for each occupant that is new, or whose window or fate has changed."""
        self._update_records(warnings_by_holder(bookings, clock.now()))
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

    def _update_records(self, warnings: dict[str, str]) -> None:
        """Have each Gang's message repeat its warning, as an Event lasts only an hour."""
        cache = self._leader.cache
        for key in self._warned | warnings.keys():
            if (record := cache.records.get(key)) and record.maintenance != warnings.get(key, ""):
                record.maintenance = warnings.get(key, "")
                cache.touch(key)
                self._leader.wake()
        self._warned = set(warnings)

    async def _post(self, fresh: dict[_News, tuple[Reservation, Occupant]]) -> None:
        kube = replace(self._leader.kube, attempts=3)
        for news, (window, occupant) in fresh.items():
            if gang_state := self._leader.cache.gang_states.get(occupant.holder):
                mark = hashlib.sha256(repr(news).encode()).hexdigest()[:16]  # the next leader's is the same
                about, text = workload_of(gang_state), warning(window, occupant, clock.now())
                for each in [about] if about else first_pods(gang_state):
                    await events.post(kube, each, mark, "Maintenance", text, warning=True)
