"""The order in which gangs are considered."""

from collections import deque
from collections.abc import Iterable

from huddle_placement.model.gang import Gang
from huddle_placement.model.state import State
from huddle_placement.queue.fair_order import FairOrder
from huddle_placement.queue.fill import draw_in
from huddle_placement.queue.refusals import RefusalCache


class Queue:
    """The gangs of a pass. Shadow gangs come last, so that they take nothing from real ones.

    Where there are teams, repairs come first and then the teams take turns.
    """

    def __init__(self, state: State, memory: RefusalCache) -> None:
        gangs = draw_in(state, in_order(state.snapshot.gangs, state.now), memory)
        real, shadow = [g for g in gangs if not g.policy.shadow], [g for g in gangs if g.policy.shadow]
        teams = state.snapshot.teams
        self._first = deque([gang for gang in real if gang.repair] if teams else real + shadow)
        in_turn = ([gang for gang in real if not gang.repair], shadow)
        self._in_turn = [FairOrder(teams, part) for part in in_turn if teams and part]

    def __bool__(self) -> bool:
        return bool(self._first or self._in_turn)

    def pop(self, state: State) -> Gang:
        """Return the gang that is next, given the room that has been handed out so far."""
        if self._first:
            return self._first.popleft()
        gang = self._in_turn[0].pop(state)
        if not self._in_turn[0]:
            del self._in_turn[0]
        return gang


def in_order(gangs: Iterable[Gang], now: float) -> list[Gang]:
    """Return repairs first, then by priority, then by age. Where there are teams, this orders each team's gangs.

    A hold binds only the gangs behind it, so a starving gang goes ahead of older ones that may not hold.
    """

    def place(gang: Gang) -> tuple[float | str, ...]:
        return not gang.repair, -gang.priority, now < gang.starves_at, gang.created, gang.arrival, gang.key

    return sorted(gangs, key=place)
