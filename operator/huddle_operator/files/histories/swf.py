"""Reads the Standard Workload Format of the Parallel Workloads Archive: 18 numbers for each job."""

import math
import re
from collections.abc import Iterator
from itertools import islice

from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.files.histories.history import NEVER_RAN, History, collect
from huddle_operator.files.traces import TraceJob

_FIELDS = 18
_NUMBER = re.compile(r"-?\d{1,15}(\.\d*)?", re.ASCII)
_PARTIAL_RUNS = (2, 3, 4)  # a job with these statuses has another line that sums its runs up


def is_swf(text: str) -> bool:
    first = [fields for _, fields in islice(_lines(text[:200_000]), 1)]
    return any(len(fields) > _FIELDS / 2 and all(map(_NUMBER.fullmatch, fields)) for fields in first)


def read(text: str, source: str) -> History:
    remark = "the trace counts processors, and each is taken to be a GPU"
    return collect(source, _jobs(text, source), [remark])


def _lines(text: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(text.split("\n"), start=1):
        if fields := re.split("[;#]", line, maxsplit=1)[0].split():
            yield number, fields


def _jobs(text: str, source: str) -> Iterator[TraceJob | str]:
    for line, fields in _lines(text):
        if len(fields) != _FIELDS:
            raise InputError(
                f"{source}:{line}: {len(fields)} fields, where SWF has {_FIELDS}; write -1 for none"
            )
        for at, field in enumerate(fields, start=1):
            if not _NUMBER.fullmatch(field):
                raise InputError(
                    f"{source}:{line}: field {at}: {shown(field)} is not a number; write -1 for none"
                )
        _, submitted, _, ran, given, _, _, asked, limit, _, status, _, group, *_ = map(float, fields)
        if status in _PARTIAL_RUNS:
            continue
        if submitted < 0 or ran < 0 or (processors := int(given if given > 0 else asked)) <= 0:
            yield NEVER_RAN
            continue
        team = f"group-{group:.0f}" if group >= 0 else ""
        yield TraceJob(fields[0], submitted, ran, processors, limit if limit > 0 else math.inf, team=team)
