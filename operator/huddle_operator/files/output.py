"""Writes the files that flags such as `--html` and `--runs` name."""

from collections.abc import Iterable
from pathlib import Path

from huddle_operator.errors import InputError


def check_target(path: str | Path, inputs: Iterable[str | None]) -> None:
    """Refuse a file that could not be written, or that is one of the inputs. Call this before any long work."""
    if not Path(path).parent.is_dir() or Path(path).is_dir():
        raise InputError(f"{path}: cannot be written: not a file in a folder that exists")
    if Path(path).resolve() in (Path(source).resolve() for source in inputs if source):
        raise InputError(f"{path}: is an input, and would be overwritten")


def write_file(path: str | Path, data: bytes) -> None:
    try:
        Path(path).write_bytes(data)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
