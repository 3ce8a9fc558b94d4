"""What a replay measured."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from huddle_operator.simulate.jobs import Job
from huddle_operator.simulate.site import Site

HOUR = 3600


@dataclass(frozen=True, slots=True)
class Run:
    """One start of a job."""

    job: Job
    start: float
    end: float
    spread: tuple[int, ...]
    optimal: bool
    evicted: bool = False

    @property
    def gpu_hours(self) -> float:
        return self.job.gpus * (self.end - self.start) / HOUR

    @property
    def wait(self) -> float:
        return self.start - self.job.submitted


@dataclass(frozen=True, slots=True)
class Sample:
    """The state from this time until the next sample's."""

    seconds: float
    busy_gpus: float
    waiting_gangs: int
    waiting_gpus: float


@dataclass(frozen=True, slots=True)
class Figures:
    """About some finished gangs. A wait lasts until the start of the run that finished."""

    gangs: int
    gpu_hours: float
    mean_wait_seconds: float
    p95_wait_seconds: float
    longest_wait_seconds: float
    spread: dict[str, float]  # by level: the mean number of domains, weighted by GPU-hours
    crossing: dict[str, float]  # by level: the share of GPU-hours in gangs that span several domains


@dataclass(frozen=True, slots=True)
class Result:
    nodes: int
    gpus: int
    jobs: int
    never_started: int
    seconds: float  # from the first arrival to the last end
    utilisation: float  # the share of GPUs in use, from the first arrival to the last
    proven: float  # the share of placements that were proven optimal
    evictions: int
    lost_gpu_hours: float
    planning_seconds: float  # CPU time
    overall: Figures
    by_size: dict[str, Figures]  # by pods, in ranges that double: "1", "2-3", "4-7"...
    series: list[Sample]


def summarise(
    site: Site, jobs: Sequence[Job], runs: Sequence[Run], series: list[Sample], planning_seconds: float
) -> Result:
    finished = [run for run in runs if not run.evicted]
    by_size: dict[str, list[Run]] = {}
    ordered = sorted(finished, key=lambda run: run.job.pods)
    for group in (list(same) for _, same in groupby(ordered, lambda run: run.job.pods.bit_length())):
        least, most = group[0].job.pods, group[-1].job.pods
        by_size[f"{least}-{most}" if least < most else str(least)] = group
    first = jobs[0].submitted
    last_end = max((run.end for run in runs), default=first)
    until = jobs[-1].submitted if jobs[-1].submitted > first else last_end
    busy = sum(a.busy_gpus * (b.seconds - a.seconds) for a, b in pairwise(series) if b.seconds <= until)
    return Result(
        nodes=len(site.cluster),
        gpus=site.gpus,
        jobs=len(jobs),
        never_started=len(jobs) - len(finished),
        seconds=last_end - first,
        utilisation=_share(busy, site.gpus * (until - first)),
        proven=_share(sum(run.optimal for run in runs), len(runs)),
        evictions=len(runs) - len(finished),
        lost_gpu_hours=sum(run.gpu_hours for run in runs if run.evicted),
        planning_seconds=planning_seconds,
        overall=figures(site, finished),
        by_size={size: figures(site, group) for size, group in by_size.items()},
        series=series,
    )


def figures(site: Site, runs: Sequence[Run]) -> Figures:
    waits = np.array([run.wait for run in runs] or [0.0])
    hours = np.array([run.gpu_hours for run in runs])
    weights = hours if hours.any() else np.ones(len(runs))
    spreads = {level.name: np.array([r.spread[i] for r in runs]) for i, level in enumerate(site.levels)}
    return Figures(
        len(runs),
        float(hours.sum()),
        float(waits.mean()),
        float(np.percentile(waits, 95)),
        float(waits.max()),
        {name: _share((weights * used).sum(), weights.sum()) for name, used in spreads.items()},
        {name: _share(weights[used > 1].sum(), weights.sum()) for name, used in spreads.items()},
    )


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
