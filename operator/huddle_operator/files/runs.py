"""A file of runs: JSON Lines, with one line for each stretch that a gang spent on one set of nodes.

Each line names the version of its format, so that files can be appended to and joined. A later release may
add fields and other kinds of line without changing the version. A reader skips those that it does not know.
"""

import enum
from collections.abc import Iterable
from typing import Self

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.files.text import name_of, read_text

VERSION = 1


class Outcome(enum.StrEnum):
    FINISHED = "Finished"
    PREEMPTED = "Preempted"
    RECLAIMED = "Reclaimed"
    MOVED = "Moved"
    FAILED = "Failed"
    SHRUNK = "Shrunk"  # after this and the next, the gang runs on at another size
    GROWN = "Grown"


class RunRecord(BaseModel):
    """Times are seconds: the trace's own in a replay, and Unix time in a recording."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    job: str
    team: str = ""
    submitted: float
    start: float
    end: float
    gpus: float = Field(ge=0)
    nodes: tuple[str, ...]
    outcome: str  # an Outcome, or a word that a later release has added
    work: float | None = Field(default=None, ge=0)  # the seconds of work done and kept, where that is known

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.end < self.start:
            raise ValueError("end is earlier than start")
        return self


def encode(runs: Iterable[RunRecord]) -> bytes:
    """Return the lines for these runs. Whole numbers are written with no fraction."""
    lines = []
    for run in runs:
        fields = run.model_dump(exclude_none=True).items()
        plain = {
            k: int(v) if isinstance(v, float) and v.is_integer() and abs(v) < 2**53 else v for k, v in fields
        }
        lines.append(orjson.dumps(plain | {"version": VERSION}, option=orjson.OPT_APPEND_NEWLINE))
    return b"".join(lines)


def read_runs(source: str) -> list[RunRecord]:
    """Return the runs of a file in its order. A line with no `job` is of another kind, and is skipped."""
    runs = []
    for number, line in enumerate(read_text(source).split("\n"), start=1):
        try:
            if line.strip() and (run := _parse(line)):
                runs.append(run)
        except InputError as error:
            raise InputError(f"{name_of(source)}:{number}: {error}") from None
    return runs


def _parse(line: str) -> RunRecord | None:
    try:
        fields = orjson.loads(line)
    except orjson.JSONDecodeError as error:
        raise InputError(f"not JSON: {error.msg}") from None
    if not isinstance(fields, dict):
        raise InputError("not a JSON object")
    if (version := fields.get("version", VERSION)) != VERSION:
        raise InputError(f"version: {shown(version)} is a format that this release does not know")
    try:
        return RunRecord.model_validate(fields) if "job" in fields else None
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(": ".join([*map(str, first["loc"][:1]), first["msg"]])) from None
