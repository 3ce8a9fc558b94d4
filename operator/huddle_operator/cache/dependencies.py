"""Tracks which gang read which object, so that a change to the object rebuilds only those gangs."""

from collections.abc import Hashable


class Dependencies:
    def __init__(self) -> None:
        self._readers: dict[Hashable, set[str]] = {}
        self._read: dict[str, set[Hashable]] = {}

    def note(self, gang: str, subject: Hashable) -> None:
        """Record that the gang looked for the subject, whether or not it was found."""
        self._readers.setdefault(subject, set()).add(gang)
        self._read.setdefault(gang, set()).add(subject)

    def readers(self, subject: Hashable) -> list[str]:
        return list(self._readers.get(subject, ()))

    def forget(self, gang: str) -> None:
        """Drop all that the gang has read. Call this before it is built again, and when it goes."""
        for subject in self._read.pop(gang, ()):
            self._readers[subject].discard(gang)
            if not self._readers[subject]:
                del self._readers[subject]
