"""What a run of the benchmarks is given."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Options:
    data: Path | None = None
    gke_script: Path | None = None
    quick: bool = False  # small cases: shows that a section works, and measures little

    def file(self, name: str) -> Path | None:
        """A file of the data folder, if it is there."""
        return self.data / name if self.data and (self.data / name).is_file() else None
