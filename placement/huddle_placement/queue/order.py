"""The order in which gangs are considered."""

from collections.abc import Iterable

from huddle_placement.model.gang import Gang
from huddle_placement.model.state import State
from huddle_placement.queue.fill import draw_in
from huddle_placement.queue.refusals import RefusalCache


def queue_of(state: State, memory: RefusalCache) -> list[Gang]:
    """Return the gangs of a pass in order. Shadow gangs come last, so that they take nothing from real ones."""
    queue = draw_in(state, in_order(state.snapshot.gangs, state.now), memory)
    return sorted(queue, key=lambda gang: gang.policy.shadow)


def in_order(gangs: Iterable[Gang], now: float) -> list[Gang]:
    """Return repairs first, then by priority, then by age.

    A hold binds only the gangs behind it, so a starving gang goes ahead of older ones that may not hold.
    """

    def place(gang: Gang) -> tuple[float | str, ...]:
        return not gang.repair, -gang.priority, now < gang.starves_at, gang.created, gang.arrival, gang.key

    return sorted(gangs, key=place)
