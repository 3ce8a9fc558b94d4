"""Reads the public GPU traces Helios, Acme and Philly."""

from collections.abc import Iterator, Set
from typing import Any

from pydantic import BaseModel, ValidationError

from huddle_operator.api.base import causes_of
from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.files.histories.history import NEVER_RAN, NO_GPU, UNFINISHED, History, collect
from huddle_operator.files.records import Record, records
from huddle_operator.files.tables import Table
from huddle_operator.files.times import Times
from huddle_operator.files.traces import TraceJob

_HELIOS_TIMES = ("submit_time", "start_time", "end_time")


def is_helios(titles: Set[str]) -> bool:
    return len(titles & {"jobid", "gpunum", "submittime"}) >= 2


def helios(table: Table) -> History:
    """Read Helios or Acme. Acme has no virtual clusters, so there each user is a team."""
    lengths = ("duration",) if table.column("end_time") is None else ("start_time", "end_time")
    required = ("job_id", "gpu_num", "submit_time", *lengths)
    optional = ("vc", "user", "node_num", "duration", "start_time")
    rows = list(records(table, "Helios", required, optional, ("gpu_num", "node_num", "duration")))
    times = Times(row.text(title) for row in rows for title in _HELIOS_TIMES)
    return collect(table.source, (_helios_job(row, times) for row in rows))


def _helios_job(row: Record, times: Times) -> TraceJob | str:
    if not (gpus := row.whole("gpu_num")):
        return NO_GPU
    submitted = _submitted(row, "submit_time", times)
    start, end = row.parsed("start_time", times.parse), row.parsed("end_time", times.parse)
    if start is None and "start_time" in row.columns:
        return NEVER_RAN
    if start is None or "end_time" not in row.columns:
        duration = row.number("duration")
    elif end is None:
        return UNFINISHED
    elif (duration := end - start) < 0:  # the column `duration` includes the wait in some of Acme's files
        raise row.error("end_time", f"{shown(row.text('end_time'))} is before start_time")
    team = row.text("vc" if "vc" in row.columns else "user")
    nodes = row.whole("node_num") if row.text("node_num") else 0
    return TraceJob(row.name(), submitted, duration, gpus, team=team, nodes=nodes)


def _submitted(row: Record, title: str, times: Times) -> float:
    if (submitted := row.parsed(title, times.parse)) is None:
        raise row.error(title, "the job has no time of submission")
    return submitted


def is_philly_table(titles: Set[str]) -> bool:
    return len(titles & {"timestamp", "numgpus", "gputime"}) >= 2


def philly_table(table: Table) -> History:
    """Read the extract of Philly that Pollux publishes. Its jobs have no names, so they are numbered."""
    numeric = ("duration", "num_gpus")
    rows = list(records(table, "Philly", ("timestamp", *numeric), ("cluster",), (*numeric, "gpu_time")))
    times = Times(row.text("timestamp") for row in rows)

    def job(number: int, row: Record) -> TraceJob | str:
        said = (_submitted(row, "timestamp", times), row.number("duration"), gpus := row.whole("num_gpus"))
        return TraceJob(f"job-{number}", *said, team=row.text("cluster")) if gpus else NO_GPU

    return collect(table.source, (job(number, row) for number, row in enumerate(rows, start=1)))


class _Server(BaseModel):
    gpus: list[str]


class _Attempt(BaseModel):
    start_time: str | None = None
    end_time: str | None = None
    detail: list[_Server] = []


class _PhillyJob(BaseModel):
    jobid: str
    vc: str = ""
    submitted_time: str
    attempts: list[_Attempt] = []


def is_philly_log(entries: list[Any]) -> bool:
    return bool(entries) and isinstance(entries[0], dict) and "jobid" in entries[0]


def philly_log(entries: list[Any], source: str) -> History:
    """Read Philly's `cluster_job_log`. A job runs for as long as all of its attempts did."""

    def jobs() -> Iterator[TraceJob | str]:
        times = Times(str(entry.get("submitted_time")) for entry in entries if isinstance(entry, dict))
        for number, entry in enumerate(entries, start=1):
            try:
                yield _philly_job(_PhillyJob.model_validate(entry), times)
            except ValueError as error:
                cause = causes_of(error) if isinstance(error, ValidationError) else error
                raise InputError(f"{source}: job {number}: {cause}") from None

    return collect(source, jobs())


def _philly_job(job: _PhillyJob, times: Times) -> TraceJob | str:
    spans = [(times.parse(each.start_time or ""), times.parse(each.end_time or "")) for each in job.attempts]
    if (submitted := times.parse(job.submitted_time)) is None or all(start is None for start, _ in spans):
        return NEVER_RAN
    if spans[-1][1] is None:
        return UNFINISHED
    duration = sum(max(end - start, 0) for start, end in spans if start is not None and end is not None)
    gpus = max(sum(len(server.gpus) for server in attempt.detail) for attempt in job.attempts)
    return TraceJob(job.jobid, submitted, duration, gpus, team=job.vc) if gpus else NO_GPU
