"""Draws waiting gangs into the reservations that ask to be kept full."""

from collections import Counter
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial

from huddle_placement.diagnose import never_fits
from huddle_placement.model.cluster import Node, Resources, is_accelerator
from huddle_placement.model.fill import Candidate, draw
from huddle_placement.model.gang import Gang
from huddle_placement.model.snapshot import Booking
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache


def draw_in(state: State, gangs: list[Gang], memory: RefusalCache) -> list[Gang]:
    """Return the queue again. A gang that is drawn in names the reservation, and moves to the back."""
    for booking in state.bookings.values():
        wanted = booking.reservation
        if wanted.fill and booking.nodes and wanted.start <= state.now:
            drawn = _drawn(state, booking, gangs, memory)
            gangs = [gang for gang in gangs if gang.key not in drawn] + list(drawn.values())
    return gangs


def _drawn(state: State, booking: Booking, gangs: list[Gang], memory: RefusalCache) -> dict[str, Gang]:
    wanted = booking.reservation
    assert wanted.fill is not None
    share = cache(partial(_share, state.cluster.nodes[state.cluster.index[booking.nodes[0]]]))

    def worth(gang: Gang) -> Fraction:
        requests = Counter(pod.shape.requests for pod in gang.pods if not (pod.fixed or pod.held))
        return sum((share(each) * pods for each, pods in requests.items()), Fraction())

    running = sum(share(c.resources) for node in booking.nodes for c in wanted.members(state.room, node))
    vacant = len(booking.nodes) - running - sum(worth(g) for g in gangs if g.reservation == wanted.name)
    eligible = {
        gang.key: gang
        for gang in gangs
        if gang.namespace in wanted.namespaces and not gang.reservation and not gang.policy.shadow
        if not any(pod.fixed or pod.held for pod in gang.pods)
    }

    def could_run(job: Candidate) -> bool:
        gang = eligible[job.id]
        try:
            return not never_fits(state, replace(gang, reservation=wanted.name))
        except Exception as error:
            memory.note_error(gang, state.now, error)
            return False

    candidates = [Candidate(key, gang.name, worth(gang)) for key, gang in eligible.items()]
    drawn = draw(wanted.fill, candidates, vacant, overshoot=False, could_run=could_run)
    return {job.id: replace(eligible[job.id], reservation=wanted.name) for job in drawn}


def _share(node: Node, requests: Resources) -> Fraction:
    """Return how much of such a node a pod takes: its share of the accelerators, or else its largest share."""
    shares = {name: Fraction(amount, node.offers(name)) for name, amount in requests if node.offers(name)}
    return max(
        [s for name, s in shares.items() if is_accelerator(name)] or shares.values(), default=Fraction()
    )
