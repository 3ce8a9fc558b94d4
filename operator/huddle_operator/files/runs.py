"""A file of runs: JSON Lines, with one line for each stretch that a gang spent on one set of nodes.

A line with a `job` is a run. Any other line has a `kind`, and says what else a report needs to know. Times are
seconds: the trace's own in a replay, and Unix time in a recording.

Each line names the version of its format, so that files can be appended to and joined. A later release may
add fields and kinds of line without changing the version. A reader skips those that it does not know.
"""

import enum
from collections.abc import Iterable, Iterator
from typing import Annotated, ClassVar, Literal, Self

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from huddle_operator.api.values import LARGEST_AMOUNT, shown
from huddle_operator.errors import InputError
from huddle_operator.files.text import name_of, read_lines
from huddle_operator.raw import Json

VERSION = 1
MOST_GPUS = 2**20  # of one node or pod
Gpus = Annotated[float, Field(ge=0, le=LARGEST_AMOUNT)]


class Outcome(enum.StrEnum):
    FINISHED = "Finished"
    PREEMPTED = "Preempted"
    RECLAIMED = "Reclaimed"
    MOVED = "Moved"
    FAILED = "Failed"
    SHRUNK = "Shrunk"  # after this and the next, the gang runs on at another size
    GROWN = "Grown"
    DELETED = "Deleted"  # this and the next are only in recordings
    UNKNOWN = "Unknown"


class _Fields(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        alias_generator=to_camel,
        validate_by_name=True,
        coerce_numbers_to_str=True,
    )


class Line(_Fields):
    kind: ClassVar[str] = ""


class RunRecord(Line):
    job: str
    team: str = ""
    submitted: float
    start: float
    end: float
    gpus: Gpus
    nodes: tuple[str, ...]
    outcome: str  # an Outcome, or a word that a later release has added
    work: float | None = Field(default=None, ge=0)  # the seconds of work done and kept, where that is known
    slowdown: str | None = None  # as the job declared it
    id: str | None = None  # the gang's key, in a recording
    uncertain: bool | None = None  # it ended while the recorder could not see

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.end < self.start:
            raise ValueError("end is earlier than start")
        return self


class GangLine(Line):
    """What a gang has been doing since some time. The next line with its `id` supersedes this one."""

    kind = "gang"
    id: str
    name: str
    team: str
    submitted: float
    #: After `Admitted` or `Withdrawn` it no longer waits, and has no pods. Only the first will get some.
    state: Literal["Waiting", "Running", "Admitted", "Withdrawn"]
    since: float
    gpus: Gpus
    on: dict[str, Gpus] | None = None  # the GPUs that it holds, by node
    slowdown: str | None = None

    @property
    def is_open(self) -> bool:
        return self.state in ("Waiting", "Running")

    def ended(self, end: float, outcome: str, *, uncertain: bool = False) -> RunRecord:
        """Return the run that a running gang has made, if it ends at this time."""
        return RunRecord(
            job=self.name,
            team=self.team,
            submitted=self.submitted,
            start=self.since,
            end=max(end, self.since),
            gpus=self.gpus,
            nodes=tuple(self.on or ()),
            outcome=outcome,
            slowdown=self.slowdown,
            id=self.id,
            uncertain=uncertain or None,
        )


class Host(_Fields):
    gpus: int = Field(ge=0, le=MOST_GPUS)
    domains: tuple[str | None, ...] = ()  # by level, with None where the node has no label
    model: str | None = None  # of its GPUs
    in_service: bool = True


class NodesLine(Line):
    """The GPU nodes from some time on. With `levels` it lists them all, and otherwise those that have changed."""

    kind = "nodes"
    time: float
    levels: tuple[str, ...] | None = None  # coarse to fine, without the node
    hosts: dict[str, Host | None]  # None for one that has gone


class SeenLine(Line):
    """The file has all that the recorder saw until this time."""

    kind = "seen"
    time: float


class GapLine(Line):
    """The recorder could not see the cluster between these times."""

    kind = "gap"
    since: float
    until: float
    cause: str = ""


class NoteLine(Line):
    """Something that the record lacks, for its reports to repeat."""

    kind = "note"
    text: str


_KINDS = {model.kind: model for model in (GangLine, NodesLine, SeenLine, GapLine, NoteLine)}


def encode(lines: Iterable[Line]) -> bytes:
    """Return the text of these lines."""
    return b"".join(orjson.dumps(_plain(line), option=orjson.OPT_APPEND_NEWLINE) for line in lines)


def _plain(line: Line) -> Json:
    fields = line.model_dump(exclude_none=True, by_alias=True)
    return ({"kind": line.kind} if line.kind else {}) | _whole(fields) | {"version": VERSION}


def _whole(fields: Json) -> Json:
    """Return the fields, with no fraction on whole numbers."""
    for key, value in fields.items():
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            fields[key] = int(value)
        elif isinstance(value, dict):
            _whole(value)
    return fields


def read_record(source: str) -> Iterator[tuple[int, Line]]:
    """Yield each line of a known kind with its number, without holding the file in memory.

    A recorder may be in the middle of the last line. That line is yielded as a note.
    """
    for number, text in enumerate(read_lines(source), start=1):
        try:
            if text.strip() and (line := parse(text)):
                yield number, line
        except InputError as error:
            if number == 1 or not is_torn(text):
                raise InputError(f"{name_of(source)}:{number}: {error}") from None
            yield number, NoteLine(text=f"Line {number} of {name_of(source)} is cut short, and is left out.")


def is_torn(text: str) -> bool:
    """Return whether this is the start of a line whose writer has not finished it."""
    if text.endswith("\n") or not text.startswith("{"):
        return False
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:
        return True
    return False


def parse(text: str) -> Line | None:
    """Return the line, or None if it is of a kind that this release does not know."""
    try:
        fields = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise InputError(f"not JSON: {error.msg}; a file of runs has one JSON object on each line") from None
    if not isinstance(fields, dict):
        raise InputError("not a JSON object; a file of runs has one JSON object on each line")
    if (version := fields.get("version", VERSION)) != VERSION:
        raise InputError(f"version: {shown(version)} is a format that this release does not know")
    if "job" not in fields and "kind" not in fields and "outcome" in fields:
        raise InputError("job: is missing")
    model = RunRecord if "job" in fields else _KINDS.get(str(fields.get("kind")))
    try:
        return model.model_validate(fields) if model else None
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            ": ".join([*map(str, first["loc"][:1]), first["msg"].removeprefix("Value error, ")])
        ) from None
