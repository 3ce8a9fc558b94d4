"""Replays one case under Huddle and under Kueue's rule, and gives the ratios with confidence intervals."""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np

from benchmarks import lingjun
from huddle_operator.files.faults import Fault
from huddle_operator.simulate import jobs, kueue, site
from huddle_operator.simulate.jobs import Job
from huddle_operator.simulate.replay import Rules, World, replay
from huddle_operator.simulate.result import HOUR
from huddle_operator.simulate.site import Site
from huddle_placement.model.gang import Policy

NOTHING, DURATIONS, MOVABLE, BOTH = "nothing", "durations", "half are movable", "both"
HELIOS = "helios/venus_2vc_0901-0915.csv"
LARGE = 64  # nodes; in the Helios slice, GPUs
_LOADS = (0.6, 0.8, 0.9)
_RACK, _RESTART_COST = 0.03, 600.0
_DAY = 24 * HOUR
_FAULTS_A_NODE_DAY, _MEDIAN_REPAIR, _REPAIR_SIGMA = (
    0.0042,
    20 * HOUR,
    1.94,
)  # the mean repair is then 5.5 days
_RESAMPLES = 2000


@dataclass(frozen=True, slots=True)
class Case:
    says: str = NOTHING
    jobs: int = 2000
    layout: str = ""  # by default, Lingjun's
    sizes: tuple[int, ...] = ()  # by default, the powers of two up to 128
    block: float = 0.1
    misjudged: float = 1.0  # the declared price, as a multiple of the true one
    faults: bool = False
    helios: Path | None = None


class Week(NamedTuple):
    """What one replay measured."""

    lost: float  # GPU-hours, as is the next
    work: float
    completion: float  # the mean, in seconds
    large_waits: list[float]
    moves: int
    cpu_seconds: float


class Ratio(NamedTuple):
    value: float
    low: float
    high: float


class Comparison(NamedTuple):
    lost: Ratio
    completion: Ratio
    large_wait: Ratio
    by_load: list[float]  # of lost GPU-hours
    rival_share: float  # what Kueue's rule loses, as a share of the work
    moves: float  # the mean, as is the next
    cpu_seconds: float


def compare(case: Case, seeds: Sequence[int]) -> Comparison:
    # Kueue's rule reads nothing that jobs declare, so many cases share its replay.
    plain = replace(case, says=case.says if case.faults else NOTHING, misjudged=1.0)
    pairs = [(measure(case, seed, rival=False), measure(plain, seed, rival=True)) for seed in seeds]
    loads = [
        [pair for seed, pair in zip(seeds, pairs, strict=True) if _load(seed) == load] for load in _LOADS
    ]
    return Comparison(
        _with_interval(pairs, _lost),
        _with_interval(pairs, lambda weeks: mean(week.completion for week in weeks)),
        _with_interval(pairs, _tail),
        [_ratio(same_load, _lost) for same_load in loads if same_load],
        sum(rival.lost for _, rival in pairs) / sum(rival.work for _, rival in pairs),
        mean(own.moves for own, _ in pairs),
        mean(own.cpu_seconds for own, _ in pairs),
    )


@cache
def measure(case: Case, seed: int, *, rival: bool) -> Week:
    where = site.generated(case.layout, 8) if case.layout else lingjun.shape()
    if case.helios:
        work = jobs.from_trace(str(case.helios), where).jobs[: case.jobs]
    else:
        work = jobs.generate(where, case.jobs, _load(seed), 128, seed, case.sizes)
    true = (case.block, _RACK, 0.0)
    rules = Rules(
        Policy(where.levels), tuple(case.misjudged * share for share in true) if case.misjudged else ()
    )
    world = World(true, _faults(where, 2 * work[-1].submitted, seed) if case.faults else ())
    began = time.process_time()
    done = replay(where, _saying(work, case.says, seed), rules, kueue.decide if rival else None, world)
    large = [r for r in done.runs if r.finished and (r.job.gpus if case.helios else r.job.pods) >= LARGE]
    return Week(
        done.result.lost_gpu_hours,
        sum(job.gpus * job.duration for job in work) / HOUR,
        done.result.overall.mean_completion_seconds,
        [run.wait for run in large],
        done.result.moves,
        time.process_time() - began,
    )


def _load(seed: int) -> float:
    """Seeds take the loads in turn, and seed 1000 has the first."""
    return _LOADS[(seed - 1000) % len(_LOADS)]


def _saying(work: list[Job], says: str, seed: int) -> list[Job]:
    rng = random.Random(f"declarations {seed}")
    draws = [(rng.uniform(1, 3), rng.random() < 0.5) for _ in work]
    return [
        replace(
            job,
            declared_duration=job.duration * factor if says in (DURATIONS, BOTH) else math.inf,
            restart_cost=_RESTART_COST if movable and says in (MOVABLE, BOTH) else math.inf,
        )
        for job, (factor, movable) in zip(work, draws, strict=True)
    ]


def _faults(where: Site, seconds: float, seed: int) -> list[Fault]:
    rng, faults = random.Random(f"faults {seed}"), []
    for node in where.cluster.nodes:
        now = 0.0
        while (start := now + _DAY * rng.expovariate(_FAULTS_A_NODE_DAY)) < seconds:
            now = start + _MEDIAN_REPAIR * rng.lognormvariate(0, _REPAIR_SIGMA)
            faults.append(Fault(node.name, start, now))
    return faults


def _lost(weeks: Sequence[Week]) -> float:
    return sum(week.lost for week in weeks)


def _tail(weeks: Sequence[Week]) -> float:
    return float(np.percentile([wait for week in weeks for wait in week.large_waits] or [0.0], 95))


def _ratio(pairs: Sequence[tuple[Week, Week]], figure: Callable[[Sequence[Week]], float]) -> float:
    own, rival = (figure(weeks) for weeks in zip(*pairs, strict=True))
    return own / rival if rival else math.nan


def _with_interval(pairs: list[tuple[Week, Week]], figure: Callable[[Sequence[Week]], float]) -> Ratio:
    rng = random.Random(0)
    again = [
        _ratio(rng.choices(pairs, k=len(pairs)), figure) for _ in range(_RESAMPLES if len(pairs) > 2 else 20)
    ]
    low, high = np.percentile([each for each in again if not math.isnan(each)] or [math.nan], (2.5, 97.5))
    return Ratio(_ratio(pairs, figure), float(low), float(high))
