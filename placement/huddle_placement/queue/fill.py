"""Draws waiting gangs into the reservations that ask to be kept full."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial

from huddle_placement.diagnose import never_fits
from huddle_placement.model.cluster import Node, Resources, is_accelerator, resources
from huddle_placement.model.fill import Candidate, draw
from huddle_placement.model.gang import Gang
from huddle_placement.model.snapshot import Booking
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache


def draw_in(state: State, gangs: list[Gang], memory: RefusalCache) -> list[Gang]:
    """Return the queue again. A gang that is drawn in names the reservation, and moves to the back."""
    bookings = [
        b
        for b in state.bookings.values()
        if b.reservation.fill and b.nodes and b.reservation.start <= state.now
    ]
    if not bookings:
        return gangs
    pool = _Pool(state, gangs, memory)
    drawn = {gang.key: gang for booking in bookings for gang in pool.draw_into(booking)}
    return [gang for gang in gangs if gang.key not in drawn] + list(drawn.values())


class _Pool:
    """The waiting gangs. Each is sized once for each kind of node, however many reservations there are."""

    def __init__(self, state: State, gangs: list[Gang], memory: RefusalCache) -> None:
        self._state, self._memory = state, memory
        self._inside: dict[str, list[Gang]] = {}  # by the reservation that they name
        self._free: dict[str, Gang] = {}  # those that may still be drawn, by key
        self._candidates: dict[Hashable, list[Candidate]] = {}
        for gang in gangs:
            if gang.reservation:
                self._inside.setdefault(gang.reservation, []).append(gang)
            elif not (gang.policy.shadow or any(pod.fixed or pod.held for pod in gang.pods)):
                self._free[gang.key] = gang

    def draw_into(self, booking: Booking) -> list[Gang]:
        """Take from the pool the gangs that fill the reservation, and return them with its name."""
        state, wanted = self._state, booking.reservation
        assert wanted.fill is not None
        example = state.cluster.nodes[state.cluster.index[booking.nodes[0]]]
        share = cache(partial(_share, example))

        def size(gang: Gang) -> Fraction:
            requests = Counter(pod.shape.requests for pod in gang.pods if not (pod.fixed or pod.held))
            return sum((share(each) * pods for each, pods in requests.items()), Fraction())

        if (key := (resources(example.allocatable), wanted.namespaces)) not in self._candidates:
            eligible = (gang for gang in self._free.values() if gang.namespace in wanted.namespaces)
            self._candidates[key] = [Candidate(gang.key, gang.name, size(gang)) for gang in eligible]
        running = sum(share(c.resources) for node in booking.nodes for c in wanted.members(state.room, node))
        vacant = len(booking.nodes) - running - sum(map(size, self._inside.get(wanted.name, ())))
        waiting = [job for job in self._candidates[key] if job.id in self._free]
        could_run = partial(self._could_run, wanted.name)
        drawn = draw(wanted.fill, waiting, vacant, overshoot=False, could_run=could_run)
        return [replace(self._free.pop(job.id), reservation=wanted.name) for job in drawn]

    def _could_run(self, reservation: str, job: Candidate) -> bool:
        gang = self._free[job.id]
        try:
            return not never_fits(self._state, replace(gang, reservation=reservation))
        except Exception as error:
            self._memory.note_error(gang, self._state.now, error)
            return False


def _share(node: Node, requests: Resources) -> Fraction:
    """Return how much of such a node a pod takes: its share of the accelerators, or else its largest share."""
    shares = {name: Fraction(amount, node.offers(name)) for name, amount in requests if node.offers(name)}
    return max(
        [s for name, s in shares.items() if is_accelerator(name)] or shares.values(), default=Fraction()
    )
