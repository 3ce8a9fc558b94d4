"""A mapping that never changes, and is cheap to copy with a few changes.

A pass makes a new state for each gang that it places. Copying a plain dict each time would make a long
queue take quadratic time.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TypeVar

V = TypeVar("V")


class LayeredMap(Mapping[str, V]):
    """Copies share one large dict, and each keeps its recent changes in a small one."""

    def __init__(self) -> None:
        self._base: dict[str, V] = {}
        self._recent: dict[str, V | None] = {}

    def updated(self, changes: Mapping[str, V | None]) -> "LayeredMap[V]":
        """Return a copy with these entries set. A value of None removes its entry."""
        copy: LayeredMap[V] = LayeredMap()
        copy._base, copy._recent = self._base, {**self._recent, **changes}
        if len(copy._recent) ** 2 > 4 * len(copy._base):
            copy._base, copy._recent = copy._merged, {}
        return copy

    @cached_property
    def _merged(self) -> dict[str, V]:
        merged = self._base.copy()
        for key, value in self._recent.items():
            if value is None:
                merged.pop(key, None)
            else:
                merged[key] = value
        return merged

    def __getitem__(self, key: str) -> V:
        value = self._recent[key] if key in self._recent else self._base[key]
        if value is None:
            raise KeyError(key)
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._merged)

    def __len__(self) -> int:
        return len(self._merged)
