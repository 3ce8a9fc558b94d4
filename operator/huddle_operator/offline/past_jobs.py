"""Reads a history from the output of `kubectl get jobs -A -o json`."""

import math
from collections.abc import Iterator, Mapping, Sequence

from huddle_operator.api import names, values
from huddle_operator.errors import MALFORMED, InputError, within
from huddle_operator.files.histories.history import NEVER_RAN, NO_GPU, UNFINISHED, History, collect
from huddle_operator.files.traces import TraceJob
from huddle_operator.raw import Json, describe, dig, group_of
from huddle_operator.read.requests import totals_of
from huddle_operator.read.workloads.base import number
from huddle_operator.words import counted, listed
from huddle_placement.model.cluster import is_accelerator

_TEAM_KEYS = (names.PREFIX + "team", "kai.scheduler/queue")
_KUEUE_PRIORITY = "kueue.x-k8s.io/priority-class"
_JOBSET = "jobset.sigs.k8s.io/jobset-name"
_CLASSES = ("PriorityClass", "WorkloadPriorityClass")


def from_objects(objects: Sequence[Json], source: str) -> History:
    """Return the Jobs that have ended. Their priorities come from the priority classes among the objects."""
    jobs = [obj for obj in objects if obj["kind"] == "Job" and group_of(obj) in ("", "batch")]
    classes = [obj for obj in objects if obj["kind"] in _CLASSES]
    priorities = {(obj["kind"], str(obj["metadata"].get("name"))): obj.get("value") for obj in classes}
    unknown: set[str] = set()

    def read() -> Iterator[TraceJob | str]:
        for obj in jobs:
            with within(f"{source}: {describe(obj)}"):
                try:
                    yield _job(obj, _priority(obj, priorities, unknown))
                except InputError:
                    raise
                except MALFORMED:
                    raise InputError("a field has the wrong type; give kubectl's output as it is") from None

    history = collect(source, read())
    if unknown:
        history.remarks.append(
            f"jobs of the priority classes {listed(sorted(unknown))} have priority 0; "
            "dump the classes too, with kubectl get jobs,priorityclasses -A -o json"
        )
    if others := len(objects) - len(jobs) - len(classes):
        history.remarks.append(f"only Jobs are replayed, which leaves out {counted(others, 'other object')}")
    if parts := sum(dig(obj, "metadata", "labels", _JOBSET) is not None for obj in jobs):
        history.remarks.append(
            f"each Job of a JobSet is replayed as a gang of its own, and there are {parts}"
        )
    return history


def _job(job: Json, priority: int) -> TraceJob | str:
    template, status = dig(job, "spec", "template") or {}, job.get("status") or {}
    parallelism = number(job, "spec", "parallelism", default=1)
    pods = min(parallelism, number(job, "spec", "completions", default=parallelism))
    if not (gpus := pods * sum(n for resource, n in totals_of(template).items() if is_accelerator(resource))):
        return NO_GPU
    if not status.get("startTime"):
        return NEVER_RAN
    failed = (c for c in status.get("conditions") or () if (c["type"], c["status"]) == ("Failed", "True"))
    if not (end := status.get("completionTime") or next((c["lastTransitionTime"] for c in failed), None)):
        return UNFINISHED
    with within("metadata.creationTimestamp"):
        submitted = values.timestamp(job["metadata"].get("creationTimestamp"))
    marks = _marks(job)
    namespace = job["metadata"].get("namespace") or "default"
    deadline = number(job, "spec", "activeDeadlineSeconds", default=0) or math.inf
    return TraceJob(
        f"{namespace}.{job['metadata']['name']}",
        submitted,
        max(values.timestamp(end) - values.timestamp(status["startTime"]), 0),
        gpus,
        values.duration(marks[names.DURATION]) if names.DURATION in marks else deadline,
        values.duration(marks[names.RESTART_COST]) if names.RESTART_COST in marks else math.inf,
        str(next((marks[key] for key in _TEAM_KEYS if marks.get(key)), namespace)),
        priority,
        nodes=pods,
    )


def _marks(job: Json) -> Json:
    """Return the labels and annotations of the Job and of its pods."""
    places = (job, dig(job, "spec", "template"))
    parts = (dig(place, "metadata", part) or {} for place in places for part in ("labels", "annotations"))
    return {key: value for part in parts for key, value in part.items()}


def _priority(job: Json, priorities: Mapping[tuple[str, str], object], unknown: set[str]) -> int:
    """Return the job's priority. A class that is named but not in the dump is added to `unknown`."""
    spec = dig(job, "spec", "template", "spec") or {}
    named = (spec.get("priorityClassName"), _marks(job).get(_KUEUE_PRIORITY))
    for kind, name in reversed(list(zip(_CLASSES, named, strict=True))):  # Kueue's class wins
        if isinstance(value := priorities.get((kind, str(name))), int):
            return value
        if name:
            unknown.add(str(name))
    return int(spec.get("priority") or 0)
