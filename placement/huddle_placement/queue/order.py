"""Who is considered first."""

from collections.abc import Iterable

from huddle_placement.gang import Gang


def in_order(gangs: Iterable[Gang]) -> list[Gang]:
    """Repairs, then by priority, then by age. Shadow gangs come last, so that they take nothing from real ones."""
    return sorted(
        gangs, key=lambda g: (g.policy.shadow, not g.repair, -g.priority, g.created, g.arrival, g.key)
    )
