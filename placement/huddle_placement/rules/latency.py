"""A pod with a latency bound, and its backup node, are within that round-trip time of the bound's origin."""

from collections.abc import Hashable, Iterator

from huddle_placement.model.cluster import Ints
from huddle_placement.model.gang import Gang, LatencyBound, Shape
from huddle_placement.model.plan import Cause, Reason, Waiting
from huddle_placement.model.round_trips import radius, times_from, workload_called
from huddle_placement.model.seams import Rule, Seated
from huddle_placement.model.state import State
from huddle_placement.model.ties import Exclusion
from huddle_placement.rules.nodes import nodes_by_shape


class LatencyBounds(Rule):
    def refuse(self, state: State, gang: Gang) -> Waiting | None:
        for bound in gang.bounds:
            if times_to(state, gang, bound) is None:  # it may be a workload that is later in the queue
                return Waiting(gang, Reason.ORIGIN, detail=bound.origin, retry_in_pass=True)
        return None

    def exclusions(self, state: State, gang: Gang, shape: Shape) -> Iterator[Exclusion]:
        for bound in shape.bounds:
            near = radius(bound, gang.namespace, state.room, state.snapshot.round_trips)
            yield Exclusion(
                Cause.OUT_OF_RANGE, f"{bound.microseconds / 1000:g} ms from {bound.origin}", ~near
            )

    def cache_key(self, state: State, gang: Gang) -> Hashable:
        return (gang.namespace, state.snapshot.round_trips) if gang.bounds else None

    def check(self, state: State, gang: Gang, new: Seated) -> Iterator[str]:
        for shape, names in nodes_by_shape(new) if gang.bounds else ():
            for bound in shape.bounds:
                times = times_to(state, gang, bound)
                for name in names:
                    if times is None or not 0 <= times[state.cluster.index[name]] <= bound.microseconds:
                        yield f"{name} is out of a latency bound"

    def relies_on(self, state: State, gang: Gang) -> Iterator[str]:
        origins = {workload_called(bound.origin, gang.namespace, state.room) for bound in gang.bounds}
        for claim in state.room.claims() if origins - {None} else ():
            if claim.namespace == gang.namespace and claim.workload in origins:
                yield claim.holder


def times_to(state: State, gang: Gang, bound: LatencyBound) -> Ints | None:
    """Return the round trip from the bound's origin to each node, or None if there is no such origin."""
    return times_from(bound.origin, gang.namespace, state.room, state.snapshot.round_trips)
