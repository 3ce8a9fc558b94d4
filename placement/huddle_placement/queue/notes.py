"""What is remembered of one waiting gang from pass to pass."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.plan import Waiting
from huddle_placement.queue.searches import Search

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 600.0


@dataclass(slots=True)
class Refusal:
    """Why a gang did not fit in the free room."""

    gang: Gang
    waiting: Waiting
    made: float
    kinds: list[tuple[object, Shape, int]]  # a token that is quicker to hash than the shape, and its pods
    depth: int | None  # of the finest level that must hold the whole gang
    free: dict[str, float] | None  # after a time-out: how much was free of what the gang asks for
    seen: Hashable = None
    stale: Waiting | None = None  # the refusal, with the time at which to explain it again


class FailedSearch(NamedTuple):
    """A search that found nothing. The default stands for no search."""

    inputs: object = None  # all that its result depended on
    retry_at: float = math.inf  # finite if it ran out of time

    def stands(self, inputs: object, now: float) -> bool:
        """Return whether to skip another try. A proof lasts until the inputs change, and a time-out for its pause."""
        return now < self.retry_at if math.isfinite(self.retry_at) else inputs == self.inputs


class ActionNotes(dict[type, Any]):
    """Holds the records that actions keep for themselves. Each action defines a class for its own."""

    __slots__ = ()

    def of(self, kind: type[T]) -> T:
        """Return the record of this class. The first call makes one with the class's defaults."""
        record: T | None = self.get(kind)
        return self.setdefault(kind, kind()) if record is None else record


@dataclass(slots=True)
class Notes:
    """All that is remembered of one gang. It is dropped when the gang leaves the queue."""

    refusal: Refusal | None = None
    error: Waiting | None = None
    failures: int = 0  # time-outs and errors
    search: Search | None = None
    explaining: Search | None = None  # a search for a better explanation that has yet to begin
    in_vain: dict[Hashable, FailedSearch] = field(default_factory=dict)  # by what was searched for
    actions: ActionNotes = field(default_factory=ActionNotes)
    _delayed: tuple[Waiting, object, Waiting] | None = None  # the last arguments and result of `delay`

    def delay(self, why: Waiting, prospect: tuple[float, str]) -> Waiting:
        """Return the refusal with the time of the next try at reclaim, and any holder whose age that waits for.

        The result is kept, as a long queue makes copying it costly.
        """
        if not (self._delayed and self._delayed[0] is why and self._delayed[1] == prospect):
            protected = prospect if prospect[1] else None
            delayed = replace(why, retry_at=min(why.retry_at, prospect[0]), protected=protected)
            self._delayed = why, prospect, delayed
        return self._delayed[2]

    def note_in_vain(self, sought: Hashable, inputs: object, now: float, *, timed_out: bool) -> FailedSearch:
        """Remember a search that found nothing, and return the record."""
        failed = self.in_vain[sought] = FailedSearch(inputs, now + self.pause() if timed_out else math.inf)
        return failed

    def pause(self) -> float:
        """Count one more failure, and return how long to wait before the next try."""
        self.failures += 1
        return min(_FIRST_PAUSE * 2.0 ** min(self.failures - 1, 10), _LONGEST_PAUSE)
