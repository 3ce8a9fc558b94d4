"""A gang's spare nodes take another gang's pods only if that gang can give them back."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.plan import Cause
from huddle_placement.model.seams import Rule, Seated
from huddle_placement.model.state import State
from huddle_placement.model.ties import Exclusion
from huddle_placement.teams.standing import standing_of

#: A gang can give a spare back if it will end, or may be moved, within this many seconds of its start.
LONGEST_LOAN = 30 * 60.0
_MOST_NAMED = 4  # of the owners, in an explanation


class SpareNodes(Rule):
    def exclusions(self, state: State, gang: Gang, shape: Shape) -> Iterable[Exclusion]:
        return _closed_to(state, gang).exclusions

    def cache_key(self, state: State, gang: Gang) -> Hashable:
        return _closed_to(state, gang).digest

    def check(self, state: State, gang: Gang, new: Seated) -> Iterator[str]:
        """A place that a pod already holds is older than the spare, and stays the pod's."""
        if not state.spares:
            return
        nodes = {spot.node for pod, spot in new if not (pod.held and pod.held.node == spot.node)}
        for spares in state.spares.values():
            taken = nodes.intersection(spares.nodes)
            if taken and spares.has_owner(state.room) and not _may_use(state, gang, spares.gang):
                yield f"{min(taken)} is a spare of {spares.gang.key}"


def _may_use(state: State, gang: Gang, owner: Gang) -> bool:
    """Return whether the gang may start on the owner's spares.

    It simply takes them if it could preempt the owner, or if it is of another team and within its guarantee.
    """
    if state.team_of(gang) == state.team_of(owner):
        outranks = gang.policy.preempts and gang.priority > owner.priority
    else:
        outranks = standing_of(state, gang).covered > 0
    return gang.key == owner.key or outranks or _can_give_back(gang)


def _can_give_back(gang: Gang) -> bool:
    can_be_moved = gang.restart_cost < math.inf and gang.policy.min_run_time <= LONGEST_LOAN
    return gang.duration <= LONGEST_LOAN or can_be_moved


class _Closed(NamedTuple):
    """The spares that some gangs may not use."""

    exclusions: Sequence[Exclusion] = ()
    digest: int = 0
    source: object = None  # the mapping that they come from, kept so that its id is not used again


def _closed_to(state: State, gang: Gang) -> _Closed:
    """Return the spares that the gang may not use. Gangs on the same terms share the answer."""
    if not state.spares or _can_give_back(gang):
        return _Closed()

    def derive() -> _Closed:
        closed = (
            each for each in state.spares.values() if each.nodes and not _may_use(state, gang, each.gang)
        )
        nodes = {each.gang.key: each.nodes for each in closed if each.has_owner(state.room)}
        if len(nodes) > _MOST_NAMED:
            nodes = {f"{len(nodes)} gangs": tuple(chain.from_iterable(nodes.values()))}
        exclusions = [Exclusion(Cause.SPARE, owner, state.cluster.named(its)) for owner, its in nodes.items()]
        return _Closed(exclusions, hash(tuple(nodes.items())), state.spares)

    terms = gang.policy.preempts and (gang.priority,), gang.key in state.spares and gang.key
    team = state.snapshot.teams and standing_of(state, gang)
    return state.room.memo(("closed spares", id(state.spares), terms, team), derive)
