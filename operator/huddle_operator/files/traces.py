"""Reads topologies and the public job traces, ITP and openb. Columns are found by title, and others ignored."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.files.records import Record, records
from huddle_operator.files.tables import HeaderFinder, Row, Table, fold, parse_table

Format = Literal["itp", "openb-pods", "openb-nodes", "topology"]

#: The columns that each format must have: the row's name, then numbers.
_COLUMNS: dict[Format, tuple[str, ...]] = {
    "itp": ("job_id", "submission_time", "duration", "num_gpu"),
    "openb-pods": (
        "name",
        "cpu_milli",
        "memory_mib",
        "num_gpu",
        "gpu_milli",
        "creation_time",
        "deletion_time",
    ),
    "openb-nodes": ("sn", "cpu_milli", "memory_mib", "gpu"),
}
_ITP_EXTRAS = ("declared_duration", "restart_cost", "team", "priority", "min_gpu")
_NOTE_TITLES = frozenset(("note", "notes", "comment", "comments", "remark", "remarks", "description"))
_HOST_TITLES = frozenset(("host", "hostname", "node", "nodename", "server"))
_QOS_CLASSES = {name.casefold(): name for name in ("LS", "BE", "Burstable", "Guaranteed")}


@dataclass(frozen=True, slots=True)
class TraceJob:
    """One job of an ITP trace, or of any history that `histories` reads."""

    id: str
    submitted: float  # seconds
    duration: float
    gpus: int
    declared_duration: float = math.inf  # infinite for an empty cell, as is the next
    restart_cost: float = math.inf
    team: str = ""
    priority: int = 0
    nodes: int = 0  # where the trace says; with no GPUs, these are whole nodes
    min_gpus: int = 0  # the fewest that it can run with, or 0 if it needs them all


@dataclass(frozen=True, slots=True)
class OpenbPod:
    name: str
    cpu_milli: int
    memory_mib: int
    gpus: int
    gpu_milli: int  # thousandths of each GPU
    gpu_models: tuple[str, ...]  # empty: any
    qos: str
    phase: str
    created: float  # seconds
    deleted: float
    scheduled: float | None


@dataclass(frozen=True, slots=True)
class OpenbNode:
    name: str
    cpu_milli: int
    memory_mib: int
    gpus: int
    gpu_model: str


@dataclass(frozen=True, slots=True)
class Host:
    name: str
    path: tuple[str, ...]  # its domain at each level


@dataclass(frozen=True, slots=True)
class Topology:
    levels: tuple[str, ...]  # coarse to fine, in lower case
    hosts: tuple[Host, ...]


def parse_trace(text: str, source: str, *finders: HeaderFinder) -> Table:
    """Parse a trace or a topology. `format_of` then says which function can convert the table."""
    return parse_table(text, source, *finders, _known_header)


def format_of(table: Table) -> Format:
    """Guess the format from the titles. Two of a trace's columns are enough, so a missing one gets reported."""
    return _nearest_format(table.header) or "topology"


def itp_jobs(table: Table) -> list[TraceJob]:
    return [
        TraceJob(
            row.name(),
            row.number("submission_time"),
            row.number("duration"),
            row.whole("num_gpu"),
            row.number("declared_duration") if row.text("declared_duration") else math.inf,
            row.number("restart_cost") if row.text("restart_cost") else math.inf,
            row.text("team"),
            row.whole("priority") if row.text("priority") else 0,
            min_gpus=_min_gpus(row) if row.text("min_gpu") else 0,
        )
        for row in _records(table, "itp", *_ITP_EXTRAS)
    ]


def _min_gpus(row: Record) -> int:
    if (least := row.whole("min_gpu")) > (most := row.whole("num_gpu")):
        raise row.error("min_gpu", f"{least} is more than num_gpu, which is {most}")
    return least


def unread_itp_columns(table: Table) -> list[str]:
    """Return the titles of the columns that `itp_jobs` ignores."""
    known = {fold(title) for title in (*_COLUMNS["itp"], *_ITP_EXTRAS)} | _NOTE_TITLES
    return [title for title in table.header.cells if title and fold(title) not in known]


def openb_pods(table: Table) -> list[OpenbPod]:
    return [
        _openb_pod(row)
        for row in _records(table, "openb-pods", "gpu_spec", "qos", "pod_phase", "scheduled_time")
    ]


def openb_nodes(table: Table) -> list[OpenbNode]:
    nodes = [
        OpenbNode(
            row.name(), row.whole("cpu_milli"), row.whole("memory_mib"), row.whole("gpu"), row.text("model")
        )
        for row in _records(table, "openb-nodes", "model")
    ]
    _check_unique(table, table.column("sn") or 0)
    return nodes


def topology(table: Table) -> Topology:
    """Convert a table with a column of hosts, and whose others name its domains from coarse to fine."""
    header = table.header
    if (found := format_of(table)) != "topology":
        raise InputError(f"{table.source}:{header.line}: these are the columns of {found}, not of a topology")
    first = _host_column(table)
    columns = [
        first,
        *(at for at, t in enumerate(header.cells) if at != first and fold(t) not in _NOTE_TITLES),
    ]
    if len(columns) < 2 or not table.rows:
        raise InputError(
            f"{table.source}:{header.line}: a topology needs a level and a host below its header"
        )
    for column in columns:
        if not (title := header.cells[column]):
            raise table.error(header, column, "the column has no title")
        table.column(title)  # refuses a repeated title
        for row in table.rows:
            if column >= len(row.cells) or not row.cells[column]:
                raise table.error(row, column, "the cell is empty")
            if row.cells[column] == title:
                raise table.error(
                    header, column, "a value, not a title; add a header such as host,block,rack"
                )
    _check_unique(table, first)
    levels = tuple("-".join(header.cells[at].lower().split()) for at in columns[1:])
    hosts = (Host(row.cells[first], tuple(row.cells[at] for at in columns[1:])) for row in table.rows)
    return Topology(levels, tuple(hosts))


def _host_column(table: Table) -> int:
    """The first column names the hosts, unless it repeats and another is titled so."""
    if len({row.cells[0] for row in table.rows}) == len(table.rows):
        return 0
    return next((at for at, title in enumerate(table.header.cells) if fold(title) in _HOST_TITLES), 0)


def _records(table: Table, form: Format, *optional: str) -> Iterator[Record]:
    return records(table, form, _COLUMNS[form], optional, _COLUMNS[form][1:])


def _openb_pod(row: Record) -> OpenbPod:
    pod = OpenbPod(
        name=row.name(),
        cpu_milli=row.whole("cpu_milli"),
        memory_mib=row.whole("memory_mib"),
        gpus=row.whole("num_gpu"),
        gpu_milli=row.whole("gpu_milli"),
        gpu_models=tuple(model.strip() for model in row.text("gpu_spec").split("|") if model.strip()),
        qos=_QOS_CLASSES.get(row.text("qos").casefold(), row.text("qos")),
        phase=row.text("pod_phase").capitalize(),
        created=row.number("creation_time"),
        deleted=row.number("deletion_time"),
        scheduled=row.number("scheduled_time") if row.text("scheduled_time") else None,
    )
    if pod.gpu_milli > 1000:
        raise row.error("gpu_milli", f"{pod.gpu_milli} is more than a whole GPU, which is 1000")
    if pod.deleted < pod.created:
        raise row.error("deletion_time", "earlier than creation_time")
    return pod


def _check_unique(table: Table, column: int) -> None:
    lines: dict[str, int] = {}
    for row in table.rows:
        if (first := lines.setdefault(row.cells[column], row.line)) != row.line:
            raise table.error(
                row, column, f"{shown(row.cells[column])} is also on line {first}, but names a host"
            )


def _nearest_format(header: Row) -> Format | None:
    titles = set(map(fold, header.cells))
    found = {form: sum(fold(title) in titles for title in columns) for form, columns in _COLUMNS.items()}
    best = max(found, key=found.__getitem__)
    return best if found[best] >= 2 else None


def _known_header(head: Sequence[Row]) -> int | None:
    return next((at for at, row in enumerate(head) if _nearest_format(row)), None)
