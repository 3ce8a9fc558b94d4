"""What every reader of a job history returns."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from huddle_operator.errors import InputError
from huddle_operator.files.traces import TraceJob

# Why a reader passes over a record.
NEVER_RAN, UNFINISHED, NO_GPU = "never started", "had not ended", "used no GPU"
_REPEATED = "repeated an earlier one"


@dataclass(frozen=True, slots=True)
class History:
    jobs: list[TraceJob]
    remarks: list[str]  # what was left out or assumed


def collect(source: str, found: Iterable[TraceJob | str], remarks: Sequence[str] = ()) -> History:
    """Gather the jobs, and count the reasons that a reader gives in place of the others.

    A job that was queued again has several records. Each is a job of its own, with its own name.
    """
    jobs: dict[TraceJob, TraceJob] = {}
    left_out, runs = Counter[str](), Counter[str]()
    for job in found:
        if isinstance(job, str) or job in jobs:
            left_out[job if isinstance(job, str) else _REPEATED] += 1
            continue
        runs[job.id] += 1
        jobs[job] = job if runs[job.id] == 1 else replace(job, id=f"{job.id}-run{runs[job.id]}")
    causes = ", ".join(f"{count:,} that {why}" for why, count in left_out.items())
    if not jobs:
        raise InputError(f"{source}: there is no job to replay" + (f", only {causes}" if causes else ""))
    left = [f"of the trace's {len(jobs) + left_out.total():,} jobs, these are left out: {causes}"]
    return History(list(jobs.values()), [*remarks, *(left if causes else ())])
