"""A gang keeps out of a pool in which it would pass its team's limit. `guards.limits` checks the plan."""

from collections.abc import Hashable, Iterator

from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.plan import Cause
from huddle_placement.model.seams import Rule
from huddle_placement.model.state import State
from huddle_placement.model.ties import Exclusion
from huddle_placement.teams.amounts import asked_by
from huddle_placement.teams.standing import standing_of


class ClosedPools(Rule):
    def exclusions(self, state: State, gang: Gang, shape: Shape) -> Iterator[Exclusion]:
        if state.snapshot.teams and state.snapshot.teams.limited:
            for _, overrun in standing_of(state, gang).overruns:
                if overrun.resource in asked_by(shape):
                    yield Exclusion(Cause.LIMIT, overrun.team, state.cluster.matching(overrun.pool))

    def cache_key(self, state: State, gang: Gang) -> Hashable:
        if not (state.snapshot.teams and state.snapshot.teams.limited):
            return None
        overruns = standing_of(state, gang).overruns
        return tuple([(each.team, each.pool, each.resource) for _, each in overruns]) if overruns else None
