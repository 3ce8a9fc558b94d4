"""Collects the conflicts and warnings from applying a profile to a pod, so that all are reported at once."""

from dataclasses import dataclass, field
from typing import Any

import orjson

_LONGEST_VALUE = 600


@dataclass(slots=True)
class Report:
    profile: str
    conflicts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def conflict(self, subject: str, theirs: Any, ours: Any) -> None:
        self.conflicts.append(
            f"{subject}: the pod has {_abridged(theirs)}, but profile {self.profile} needs {_abridged(ours)}"
        )

    def kept(self, subject: str, theirs: Any, ours: Any) -> None:
        self.warnings.append(
            f"{subject}: kept {_abridged(theirs)}; profile {self.profile} has {_abridged(ours)}"
        )


def _abridged(value: Any) -> str:
    text = " ".join((value if isinstance(value, str) else orjson.dumps(value).decode()).split()) or '""'
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."
