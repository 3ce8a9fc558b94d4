"""Who is considered first."""

from collections.abc import Iterable

from huddle_placement.model.gang import Gang


def in_order(gangs: Iterable[Gang], now: float) -> list[Gang]:
    """Repairs, then by priority, then by age. Shadow gangs come last, so that they take nothing from real ones.

    A hold binds only the gangs behind it, so a starving gang goes ahead of older ones that may not hold.
    """

    def place(gang: Gang) -> tuple[float | str, ...]:
        urgency = gang.policy.shadow, not gang.repair, -gang.priority, now < gang.starves_at
        return *urgency, gang.created, gang.arrival, gang.key

    return sorted(gangs, key=place)
