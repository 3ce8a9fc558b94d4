"""Writes each Reservation's status, and keeps the taints of those that ask for one."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace

from huddle_operator import clock
from huddle_operator.api import names
from huddle_operator.api.reservation import Reservation as ReservationModel
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs.window_events import WindowEvents
from huddle_operator.errors import InputError
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import NODES, RESERVATIONS
from huddle_operator.raw import Json, dig
from huddle_operator.read.pins import reservation_toleration
from huddle_operator.read.policy import reservation_of
from huddle_operator.read.workloads.base import ResourceKind
from huddle_operator.report import wording
from huddle_operator.report.maintenance import occupants_json
from huddle_placement.model.snapshot import Booking, Reservation

log = logging.getLogger(__name__)

#: A merge patch keeps what it does not name, so these go if a Reservation stops being for maintenance.
_UNSET: Json = {"remaining": None, "moving": None}
_KIND = ResourceKind(names.GROUP, RESERVATIONS.kind, RESERVATIONS.plural)


def _refused(message: str) -> Json:
    return {"phase": "Refused", "message": message, "nodes": [], "size": 0, "nodesInUse": 0}


class Reservations:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._statuses: dict[tuple[str, str], Json] = {}  # by name and UID
        self._taints: dict[str, str] = {}  # a reservation's name, by node
        self._writing, self._events = asyncio.Lock(), WindowEvents(leader)

    def with_current_nodes(self, reservations: Sequence[Reservation]) -> tuple[Reservation, ...]:
        """Return the reservations with the nodes that the last pass gave them, which the watch may lack."""
        known = {
            name: tuple(status["nodes"])
            for (name, uid), status in self._statuses.items()
            if uid == self._uid(name)
        }
        return tuple(replace(each, current=known.get(each.name, each.current)) for each in reservations)

    def _uid(self, name: str) -> str:
        return str(dig(self._leader.cache.store.get(_KIND, "", name), "metadata", "uid") or "")

    def publish(self, bookings: Sequence[Booking], now: float) -> None:
        cache = self._leader.cache
        models, booked = cache.store.models(ReservationModel), {b.reservation.name: b for b in bookings}
        self._events.note(bookings)
        statuses, self._taints = {}, {}
        for name, model in models.items():
            if booking := booked.get(name):
                phase, message = wording.booking_state(booking, now)
                status = {
                    "phase": phase,
                    "message": message,
                    "nodes": list(booking.nodes),
                    "size": len(booking.nodes),
                    "nodesInUse": booking.in_use,
                    **occupants_json(booking),
                }
                if model.spec.taint and phase == "Active" and not cache.shadow:
                    self._taints |= dict.fromkeys(booking.nodes, str(reservation_toleration(name)["value"]))
            else:
                try:
                    reservation_of(model, cache.levels)
                    continue
                except InputError as error:
                    status = _refused(str(error))
            statuses[name, self._uid(name)] = status
        for (kind, name), cause in cache.store.refused.items():
            if kind == _KIND.kind and name not in models:  # else its last valid spec is in force
                statuses[name, self._uid(name)] = _refused(cause)
        changed = [key for key, status in statuses.items() if self._statuses.get(key) != status]
        self._statuses = statuses
        if changed or (self._mistainted() and not self._writing.locked()):
            self._leader.spawn(self._write(changed))

    def _mistainted(self) -> list[str]:
        cache = self._leader.cache

        def tainted() -> dict[str, str]:
            taints = (
                (name, t) for name, obj in cache.nodes.objects.items() for t in obj["spec"]["taints"] or ()
            )
            return {name: t.get("value", "") for name, t in taints if t["key"] == names.RESERVED_TAINT}

        actual = cache.cluster.memo("reserved taints", tainted)
        wrong = (node for node in {*actual, *self._taints} if actual.get(node) != self._taints.get(node))
        return [] if cache.shadow else sorted(wrong)

    async def _write(self, changed: list[tuple[str, str]]) -> None:
        async with self._writing:
            try:
                for key in changed:
                    if status := self._statuses.get(key):
                        await self._leader.kube.patch(
                            RESERVATIONS, None, key[0], {"status": _UNSET | status}, "status"
                        )
                for name in self._mistainted():
                    await set_taint(self._leader.kube, name, self._taints.get(name))
            except ApiError as error:
                log.warning("cannot write a reservation's state: %s", error)
                for key in changed:
                    self._statuses.pop(key, None)
                await clock.sleep(1)
        self._leader.wake()


async def set_taint(kube: Kube, name: str, reservation: str | None) -> None:
    """Give the node the taint of that reservation. With None, remove the taint of any."""
    while node := await kube.get(NODES, None, name):
        before = node["spec"].get("taints") or []
        taints = [taint for taint in before if taint["key"] != names.RESERVED_TAINT]
        if reservation is not None:
            taints.append(reservation_toleration(reservation))
        patch = {
            "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
            "spec": {"taints": taints},
        }
        try:
            if taints != before:
                await kube.patch(NODES, None, name, patch)
            return
        except ApiError as error:
            if error.status != 409:
                raise
