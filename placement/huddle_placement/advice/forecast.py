"""Plays the queue forward in time, supposing that pods end when they say and that no new gang arrives."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from huddle_placement.actions.book import bookings_of
from huddle_placement.admit import state_of
from huddle_placement.cycle import decide
from huddle_placement.decisions import Decisions
from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import Claim, ClaimKind
from huddle_placement.model.plan import Placed, Reason, Waiting
from huddle_placement.model.snapshot import Reservation, Snapshot
from huddle_placement.queue.order import Queue
from huddle_placement.queue.refusals import RefusalCache


class Start(NamedTuple):
    time: float
    plan: Placed


def for_trials(snapshot: Snapshot, gangs: Iterable[Gang]) -> Snapshot:
    """Return a snapshot of these gangs on which a pass is quick, as it explains nothing and solves briefly."""
    return replace(
        snapshot,
        gangs=tuple(gang.with_short_limit() for gang in gangs),
        movable=frozenset(),
        reoptimise=False,
        explain=False,
        first_try=math.inf,
        partial=True,
    )


def as_booked(decisions: Decisions) -> tuple[Reservation, ...]:
    """Return the reservations with the nodes that the pass gave them, so that a later pass keeps those."""
    return tuple(replace(each.reservation, current=each.nodes) for each in decisions.bookings)


def queue_in(snapshot: Snapshot, now: float) -> list[Gang]:
    """Return the snapshot's gangs in the order in which a pass would take them."""
    state = state_of(snapshot, now, bookings_of(snapshot.room, snapshot.reservations, now))
    by_key = {gang.key: gang for gang in snapshot.gangs}
    queue = Queue(state, RefusalCache())
    return [by_key[queue.pop(state).key] for _ in snapshot.gangs]


def starts(snapshot: Snapshot, first: Decisions, deadline: float) -> Iterator[Start]:
    """Yield each start that follows the pass `first`, in order of time, until the stopwatch is at `deadline`."""
    decisions, memory, now = first, RefusalCache(), first.state.now
    waiting = _still_waiting(first)
    if not waiting:
        return
    calendar = _Calendar(now, _turning_points(snapshot, first, waiting))
    calendar.add(first.state.room.claims())
    snapshot = for_trials(snapshot, waiting)
    while snapshot.gangs and calendar and snapshot.stopwatch() < deadline:
        now, ended = calendar.pop()
        decisions = decide(snapshot := _after(snapshot, decisions, ended), now, memory)
        for plan in decisions.state.plans.values():
            calendar.add(plan.claims(now))
            yield Start(now, plan)
        snapshot = replace(snapshot, gangs=tuple(_still_waiting(decisions)))


class _Calendar:
    """The coming times at which a pass could decide otherwise, each with the claims that end then."""

    def __init__(self, now: float, times: Iterable[float]) -> None:
        self._now = now
        self._ending = defaultdict[float, list[Claim]](list, {t: [] for t in times if now < t < math.inf})
        self._times = sorted(self._ending)

    def __bool__(self) -> bool:
        return bool(self._times)

    def add(self, claims: Iterable[Claim]) -> None:
        for claim in claims:
            if claim.kind is not ClaimKind.RESERVED and self._now <= claim.ends_at < math.inf:
                if (when := max(math.floor(claim.ends_at), self._now)) not in self._ending:
                    heapq.heappush(self._times, when)
                self._ending[when].append(claim)

    def pop(self) -> tuple[float, list[Claim]]:
        """Return the next time, with its claims. Those that end within one second of the clock come together."""
        ended = self._ending.pop(when := heapq.heappop(self._times))
        self._now = max((when, *(claim.ends_at for claim in ended)))
        return self._now, ended


def _turning_points(snapshot: Snapshot, first: Decisions, gangs: list[Gang]) -> Iterator[float]:
    for reservation in snapshot.reservations:
        yield from (reservation.start, reservation.end)
    yield from (gang.created + gang.max_wait for gang in gangs if gang.preferred)
    yield from (each.protected[0] for each in first.gangs if isinstance(each, Waiting) and each.protected)


def _still_waiting(decisions: Decisions) -> list[Gang]:
    """Return the gangs that may yet start. Each keeps the nodes that the pass held for it."""
    return [
        each.gang
        if each.held_nodes == each.gang.held_nodes
        else replace(each.gang, held_nodes=each.held_nodes)
        for each in decisions.gangs
        if isinstance(each, Waiting) and each.reason is not Reason.NEVER_FITS
    ]


def _after(snapshot: Snapshot, decisions: Decisions, ended: list[Claim]) -> Snapshot:
    """Return the snapshot with the pass carried out, and without its victims and the claims that have ended."""
    state = decisions.state
    gone = [*ended, *(claim for eviction in state.evictions for claim in eviction.claims)]
    ids = {claim.id for claim in gone}
    booked = (claim for booking in decisions.bookings for claim in booking.claims())
    return replace(
        snapshot,
        room=state.room.change(remove=[*gone, *booked]),
        reservations=as_booked(decisions),
        monitored=tuple(pod for pod in snapshot.monitored if pod.claim.id not in ids),
    )
