"""One deadline for each key, with the earliest always at hand."""

import heapq
import math


class Deadlines:
    def __init__(self) -> None:
        self._times: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []  # also has entries that `_times` has since replaced

    def set(self, key: str, when: float) -> None:
        """Replace the key's deadline. Infinity removes it."""
        if when == math.inf:
            self._times.pop(key, None)
        elif self._times.get(key) != when:
            self._times[key] = when
            heapq.heappush(self._heap, (when, key))
        if len(self._heap) > 2 * len(self._times):
            self._heap = sorted(zip(self._times.values(), self._times, strict=True))

    @property
    def earliest(self) -> float:
        while self._heap and self._times.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def pop_due(self, now: float) -> list[str]:
        """Remove and return the keys whose deadlines have come."""
        due = []
        while self.earliest <= now:
            due.append(heapq.heappop(self._heap)[1])
            del self._times[due[-1]]
        return due
