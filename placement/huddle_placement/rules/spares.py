"""A gang's spare nodes take another gang's pods only if that gang can give them back."""

import math
from collections.abc import Hashable, Iterator

from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.plan import Cause
from huddle_placement.model.seams import Rule, Seated
from huddle_placement.model.state import State
from huddle_placement.model.ties import Exclusion

#: A gang can give a spare back if it will end, or may be moved, within this many seconds of its start.
LONGEST_LOAN = 30 * 60.0


class SpareNodes(Rule):
    def exclusions(self, state: State, gang: Gang, shape: Shape) -> Iterator[Exclusion]:
        for owner, nodes in _closed_to(state, gang):
            yield Exclusion(Cause.SPARE, owner, state.cluster.named(nodes))

    def cache_key(self, state: State, gang: Gang) -> Hashable:
        return _closed_to(state, gang)

    def check(self, state: State, gang: Gang, new: Seated) -> Iterator[str]:
        """A place that a pod already holds is older than the spare, and stays the pod's."""
        if not state.spares:
            return
        nodes = {spot.node for pod, spot in new if not (pod.held and pod.held.node == spot.node)}
        for spares in state.spares.values():
            taken = nodes.intersection(spares.nodes)
            if taken and spares.has_owner(state.room) and not _may_use(gang, spares.gang):
                yield f"{min(taken)} is a spare of {spares.gang.key}"


def _may_use(gang: Gang, owner: Gang) -> bool:
    """Return whether the gang may start on the owner's spares. One that could preempt the owner simply takes them."""
    if gang.key == owner.key or (gang.policy.preempts and gang.priority > owner.priority):
        return True
    can_be_moved = gang.restart_cost < math.inf and gang.policy.min_run_time <= LONGEST_LOAN
    return gang.duration <= LONGEST_LOAN or can_be_moved


def _closed_to(state: State, gang: Gang) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """Return each owner whose spares the gang may not use, with those nodes."""
    closed = (each for each in state.spares.values() if each.nodes and not _may_use(gang, each.gang))
    return tuple((each.gang.key, each.nodes) for each in closed if each.has_owner(state.room))
