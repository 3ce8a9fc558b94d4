"""Reads Slurm's accounts, as `sacct --parsable2` prints them."""

import math
import re
from collections.abc import Set

from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.files.histories.history import NEVER_RAN, NO_GPU, UNFINISHED, History, collect
from huddle_operator.files.records import Record, records
from huddle_operator.files.tables import Table
from huddle_operator.files.text import line_at
from huddle_operator.files.times import Times
from huddle_operator.files.traces import TraceJob

COMMAND = (
    "sacct -aXDP -S 2026-01-01 -o JobID,Account,Priority,Submit,Start,Elapsed,Timelimit,NNodes,AllocTRES"
)
_TIMES = ("Submit", "Start", "End")
_NODES = ("NNodes", "AllocNodes")
_RESOURCES = ("AllocTRES", "ReqTRES", "AllocGRES")
_NUMBERS = ("ElapsedRaw", "TimelimitRaw", "Priority")
_NO_LIMIT = ("", "unlimited", "partition_limit", "invalid")
_SPAN = re.compile(r"(?:(\d{1,6})-(?=.*:.*:))?(?:(\d{1,6}):)?(\d{1,2}):([0-5]\d)(?:\.\d+)?", re.ASCII)
_GPUS = re.compile(r"(?:gres/)?gpu(:[^=]+)?[=:](\d{1,9})", re.ASCII | re.IGNORECASE)


def is_header(titles: Set[str]) -> bool:
    return bool(titles & {"jobid", "jobidraw"} and titles & {"submit", "elapsed", "alloctres", "nnodes"})


def refuse_aligned(text: str, source: str) -> None:
    """Refuse sacct's default output, which cuts long values short."""
    if found := re.search(r"(?m)^ *+JobID\w* [^|,;\t\n]*+\n-+ -", text[:20_000]):
        raise InputError(
            f"{source}:{line_at(text, found.start())}: sacct's columns are cut to fit; run {COMMAND}"
        )


def read(table: Table) -> History:
    def present(*titles: str) -> str:
        for title in titles:
            if table.column(title) is not None:
                return title
        raise InputError(f"{table.source}:{table.header.line}: no column {titles[0]}; run {COMMAND}")

    required = [present("JobID", "JobIDRaw"), present("Submit")]
    if present("Elapsed", "ElapsedRaw", "End") == "End":
        present("Start")
    present(*_RESOURCES, *_NODES)
    optional = (*_TIMES, *_NODES, *_RESOURCES, *_NUMBERS, "Elapsed", "Timelimit", "Account")
    step = re.compile(r"\d[\d_+]*\.")  # such as 123.batch
    rows = [
        row for row in records(table, "sacct", required, optional, _NUMBERS) if not step.match(row.name())
    ]
    times = Times(row.text(title) for row in rows for title in _TIMES)
    by_node = not any(map(_gpus, rows))
    remarks = ["the trace counts no GPUs, so each job takes whole nodes"] if by_node else []
    return collect(table.source, (_job(row, times, by_node) for row in rows), remarks)


def _job(row: Record, times: Times, by_node: bool) -> TraceJob | str:
    submitted, start, end = (row.parsed(title, times.parse) for title in _TIMES)
    if submitted is None:
        raise row.error("Submit", "the job has no time of submission")
    if start is None and "Start" in row.columns:
        return NEVER_RAN
    # These hold when the clocks change, unlike Start and End.
    if row.text("ElapsedRaw") or row.text("Elapsed"):
        duration = row.number("ElapsedRaw") if row.text("ElapsedRaw") else row.parsed("Elapsed", _seconds)
    elif start is None or end is None:
        return UNFINISHED
    elif (duration := end - start) < 0:
        raise row.error("End", f"{shown(row.text('End'))} is before the start; ask sacct for Elapsed too")
    gpus, nodes = _gpus(row), _nodes(row)
    if not duration and not row.text("AllocTRES"):
        return NEVER_RAN
    if not (nodes if by_node else gpus):
        return NO_GPU
    priority = row.whole("Priority") if row.text("Priority") else 0

    return TraceJob(
        row.name(),
        submitted,
        duration,
        gpus,
        _limit(row),
        team=row.text("Account"),
        priority=priority,
        nodes=nodes,
    )


def _seconds(text: str) -> float:
    if not (span := _SPAN.fullmatch(text)):
        raise ValueError(f"{shown(text)} is not a length of time such as 04:30:00 or 2-12:00:00")
    return float(
        sum(int(part or 0) * unit for part, unit in zip(span.groups(), (86400, 3600, 60, 1), strict=True))
    )


def _limit(row: Record) -> float:
    if row.text("TimelimitRaw").lower() not in _NO_LIMIT:
        return row.number("TimelimitRaw") * 60 or math.inf
    if row.text("Timelimit").lower() not in _NO_LIMIT:
        return row.parsed("Timelimit", _seconds) or math.inf
    return math.inf


def _resources(row: Record) -> list[str]:
    return [part.strip() for part in next(filter(None, map(row.text, _RESOURCES)), "").split(",")]


def _gpus(row: Record) -> int:
    """In `gres/gpu=8,gres/gpu:a100=8`, the second repeats the first."""
    counts = [match for part in _resources(row) if (match := _GPUS.fullmatch(part))]
    return next((int(match[2]) for match in counts if not match[1]), sum(int(match[2]) for match in counts))


def _nodes(row: Record) -> int:
    for part in _resources(row):
        if match := re.fullmatch(r"node=(\d{1,9})", part, re.ASCII | re.IGNORECASE):
            return int(match[1])
    for title in filter(row.text, _NODES):
        in_k = re.fullmatch(r"(\d{1,6}(?:\.\d+)?)K", row.text(title), re.ASCII)
        return round(float(in_k[1]) * 1024) if in_k else row.whole(title)
    return 0
