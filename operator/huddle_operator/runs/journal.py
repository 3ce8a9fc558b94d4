"""The file that a recorder appends to. It is also the recorder's only memory between restarts."""

import fcntl
import logging
import math
import os
import stat
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path

from huddle_operator.errors import HuddleError, InputError
from huddle_operator.files import runs
from huddle_operator.files.runs import GangLine, Line, RunRecord, SeenLine

log = logging.getLogger(__name__)


@dataclass
class Past:
    """Where earlier recorders left off."""

    began: float = math.inf  # when the first of them started
    seen: float = -math.inf  # when the last of them last saw the cluster
    open: dict[str, GangLine] = field(default_factory=dict)  # the gangs that were waiting or running
    ended: dict[str, float] = field(default_factory=dict)  # the end of each gang's last run


class Journal:
    def __init__(self, path: Path, file: FileIO) -> None:
        self._path, self._file = path, file

    def resume(self, present: Container[str]) -> Past:
        """Read the file, and drop a last line that a crash has cut short. `Past.ended` has only `present` gangs.

        Raise InputError, and change nothing, if this is not a file of runs.
        """
        past = Past()
        for line in self._lines():
            if isinstance(line, SeenLine):
                past.began, past.seen = min(past.began, line.time), line.time
            elif isinstance(line, GangLine) and line.is_open:
                past.open[line.id] = line
            elif isinstance(line, GangLine | RunRecord) and line.id:
                past.open.pop(line.id, None)
                if isinstance(line, RunRecord) and line.id in present:
                    past.ended[line.id] = line.end
        return past

    def _lines(self) -> Iterator[Line | None]:
        size, data = 0, b"\n"
        with self._path.open("rb") as stream:
            for number, data in enumerate(stream, start=1):
                # After a power cut, a file may end in zeros where its last write should be.
                text = data.decode("utf-8-sig", "replace").rstrip("\0")
                if (not text or runs.is_torn(text)) and (size or '{"kind":'.startswith(text[:8])):
                    log.warning("%s: the last line was cut short, and is written again", self._path)
                    self._file.truncate(size)
                    return
                try:
                    yield runs.parse(text) if text.strip() else None
                except InputError as error:
                    raise InputError(f"{self._path}:{number}: {error}; nothing is appended") from None
                size += len(data)
        if not data.endswith(b"\n"):
            self._file.truncate(size - len(data) + len(data.rstrip(b"\0")))
            self._write(b"\n")

    def append(self, lines: Sequence[Line]) -> None:
        """Write the lines through to the disk. If that fails, take them all back and raise HuddleError."""
        self._write(runs.encode(lines))

    def _write(self, data: bytes) -> None:
        facts = os.fstat(self._file.fileno())
        try:
            if not os.path.samestat(facts, self._path.stat()):
                raise FileNotFoundError
            while data:
                data = data[self._file.write(data) :]
            os.fsync(self._file.fileno())
        except FileNotFoundError:
            raise HuddleError(f"{self._path}: was moved or deleted; start the recorder again") from None
        except OSError as error:
            with suppress(OSError):
                self._file.truncate(facts.st_size)
            raise HuddleError(
                f"{self._path}: cannot be written: {error.strerror}; once that is mended, start the recorder again"
            ) from None


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """Open or make the file, and lock it. The lock ends with the process, however that ends."""
    try:
        if str(path) == "-" or (path.exists() and not stat.S_ISREG(path.stat().st_mode)):
            raise InputError(
                f"{path}: not a regular file, which the recorder needs to carry on after a restart"
            )
        file = FileIO(path, "a")
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HuddleError(f"{path}: another `huddle record` is writing to it") from None
        except OSError as error:
            raise InputError(f"{path}: cannot be locked: {error.strerror}") from None
        yield Journal(path, file)
