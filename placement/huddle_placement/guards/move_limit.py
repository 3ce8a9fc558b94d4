"""Automatic moves keep to the policy's `maxMovesPerHour`, and no gang makes two in a day."""

import bisect
import math

from huddle_placement.model.gang import Gang
from huddle_placement.model.history import MOVE_MEMORY
from huddle_placement.model.plan import Proposal, Waiting
from huddle_placement.model.seams import Guard
from huddle_placement.model.state import State

_HOUR = 3600.0


class MoveLimit(Guard):
    def refuse(self, state: State, proposal: Proposal) -> Waiting | None:
        """The limit of each gang that is moved applies, and so does that of the gang that it makes room for."""
        movers = [e.destination.gang for e in proposal.all_evictions if e.is_automatic and e.destination]
        if any(state.snapshot.history.movable_from(gang) > state.now for gang in movers):
            return proposal.rejected("a gang that it would move has been moved already today")
        if movers and len(movers) > min(moves_left(state, g) for g in (*movers, proposal.gang or movers[0])):
            return proposal.rejected("maxMovesPerHour does not allow it")
        return None


def moves_left(state: State, gang: Gang) -> int:
    """Return how many more moves the gang's policy allows now, after those of this pass so far."""
    made = len(_within_the_hour(state)) + sum(eviction.is_automatic for eviction in state.evictions)
    return gang.policy.max_moves_per_hour - made


def next_move_at(state: State) -> float:
    """Return when the oldest move that counts against the limit stops counting."""
    return min(_within_the_hour(state), default=math.inf) + _HOUR


def limits_ease_at(state: State) -> float:
    """Return when a past move next stops counting, either against the hour's limit or against its own gang."""
    times, soonest = state.snapshot.history.move_times, math.inf
    for span in (_HOUR, MOVE_MEMORY):
        if (first := bisect.bisect(times, state.now, key=span.__add__)) < len(times):
            soonest = min(soonest, times[first] + span)
    return soonest


def _within_the_hour(state: State) -> list[float]:
    return [when for when in state.snapshot.history.moves.values() if state.now < when + _HOUR]
