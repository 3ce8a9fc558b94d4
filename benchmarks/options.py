"""What a run of the benchmarks is given."""

from argparse import ArgumentTypeError
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Options:
    data: Path | None = None
    gke_script: Path | None = None
    quick: bool = False  # small cases: shows that a section works, and measures little
    baseline: Path | None = None  # another checkout of Huddle, to measure beside this one
    histories: int = 0  # how many the teams' section plays; 0 leaves that to it

    def file(self, name: str) -> Path | None:
        """Return a file of the data folder, if it is there."""
        return self.data / name if self.data and (self.data / name).is_file() else None


def checkout(text: str) -> Path:
    """Read the value of `--baseline`."""
    if not (Path(text) / "operator/huddle_operator").is_dir():
        raise ArgumentTypeError(f"{text} is not a checkout of Huddle")
    return Path(text).resolve()


def importing(checkout: Path | None) -> dict[str, str]:
    """Return the environment in which a process runs that checkout's Huddle, or else this one."""
    return {"PYTHONPATH": f"{checkout / 'operator'}:{checkout / 'placement'}"} if checkout else {}
