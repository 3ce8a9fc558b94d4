"""Matches the levels that a slowdown names to those of the cluster."""

from collections.abc import Mapping, Sequence

from huddle_operator.errors import InputError
from huddle_operator.read.levels import find_level
from huddle_placement.model.cluster import Level


def slowdown_by_level(levels: Sequence[Level], shares: Mapping[str, float], field: str) -> tuple[float, ...]:
    """Return a share for each level, or nothing if spread costs nothing. `field` is for error messages."""
    found: dict[Level, float] = {}
    for word, share in shares.items():
        if (level := find_level(levels, word, field)) in found:
            raise InputError(f"{field}: {level.name} is given twice")
        found[level] = share
    return tuple(found.get(level, 0.0) for level in levels) if any(found.values()) else ()
