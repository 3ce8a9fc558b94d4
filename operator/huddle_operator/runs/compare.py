"""Replays a record's jobs under Huddle, and says whether that saves anything.

Only what spread costs is compared. A recorded run is as long as its spread made it, so its price is taken out
of its length before the replay puts Huddle's own price in.
"""

import enum
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from huddle_operator.errors import InputError
from huddle_operator.runs.figures import job_waits, lost_share
from huddle_operator.runs.load import Floats, Record
from huddle_operator.runs.network import THOUSANDTHS
from huddle_operator.simulate import kueue
from huddle_operator.simulate.jobs import NAMESPACE, Job
from huddle_operator.simulate.replay import Planner, Replay, Rules, World
from huddle_operator.simulate.result import HOUR
from huddle_operator.simulate.site import GPU, GPU_MODEL, Site
from huddle_operator.words import counted
from huddle_placement.model.cluster import resources
from huddle_placement.model.gang import NodeRule, Policy, Shape
from huddle_placement.model.selectors import Requirement

#: A record with less than either of these is too short to judge.
LEAST_GANGS, LEAST_SECONDS = 50, 24 * HOUR
#: Neighbouring jobs affect each other, so the noise is estimated from this many batches of them in order of time.
_BATCHES, _STUDENT_T = 10, 2.262  # for a 95% interval

Replayer = Callable[[Site, list[Job], Rules, World, Planner | None], Replay]


class Verdict(enum.StrEnum):
    SAVES = "Saves"
    COSTS = "Costs"
    NOISE = "WithinNoise"
    NOTHING_TO_SAVE = "NothingToSave"
    TOO_SHORT = "TooShort"
    UNPRICED = "Unpriced"


@dataclass(frozen=True, slots=True)
class Side:
    lost_gpu_hours: float  # to spread alone
    mean_wait_seconds: float


@dataclass(frozen=True, slots=True)
class Comparison:
    verdict: Verdict
    jobs: int
    multi_node_jobs: int
    seconds: float  # that the compared part of the record covers
    gpu_hours: float  # that those jobs held in the record
    saved_gpu_hours: float
    margin_gpu_hours: float  # half the width of the saving's 95% confidence interval
    recorded: Side
    huddle: Side
    kueue: Side
    assumptions: list[str]


def compare(record: Record, most_jobs: int, replayer: Replayer) -> Comparison:
    """Replay the record's latest jobs under Huddle and under Kueue's rule."""
    if not record.network.levels:
        raise InputError("--compare: the file does not describe its nodes, so give --topology too")
    recorded = _Recorded(record, most_jobs)
    site, outages = record.network.between(recorded.start, record.end)
    rules, world = Rules(Policy(site.levels)), World(faults=outages, drains=True)
    jobs = list(recorded.jobs())
    replays = [replayer(site, jobs, rules, world, each).runs if jobs else [] for each in (None, kueue.decide)]
    (lost, waits), (kueue_lost, kueue_waits) = results = np.full((2, 2, len(record.firsts)), math.nan)
    for result, runs in zip(results, replays, strict=True):
        for run in runs:  # nothing stops a job here, so it has one run
            result[:, int(run.job.name)] = run.lost_gpu_hours, run.wait
    chosen = recorded.priced[~np.isnan((lost + kueue_lost)[recorded.priced])]

    def side(lost: Floats, waits: Floats) -> Side:
        return Side(
            round(float(lost[chosen].sum()), 6), round(float(waits[chosen].sum()) / max(len(chosen), 1), 6)
        )

    before, after = side(recorded.lost, job_waits(record)), side(lost, waits)
    batches = [batch.sum() for batch in np.array_split((recorded.lost - lost)[chosen], _BATCHES)]
    margin = round(_STUDENT_T * float(np.std(batches, ddof=1)) * math.sqrt(_BATCHES), 6)
    saved = round(before.lost_gpu_hours - after.lost_gpu_hours, 6)
    gangs, seconds = int((recorded.nodes[chosen] > 1).sum()), record.end - recorded.start
    if gangs < LEAST_GANGS or seconds < LEAST_SECONDS:
        verdict = Verdict.TOO_SHORT
    elif not any(record.slowdowns):
        verdict = Verdict.UNPRICED
    elif abs(saved) > margin:
        verdict = Verdict.SAVES if saved > 0 else Verdict.COSTS
    else:
        verdict = Verdict.NOISE if before.lost_gpu_hours else Verdict.NOTHING_TO_SAVE
    held, rival = round(float(recorded.held[chosen].sum()), 6), side(kueue_lost, kueue_waits)
    assumptions = list(_assumptions(record, site, recorded, len(chosen)))
    return Comparison(
        verdict, len(chosen), gangs, seconds, held, saved, margin, before, after, rival, assumptions
    )


class _Recorded:
    """The jobs of a record. Arrays are by job, and hours are GPU-hours."""

    def __init__(self, record: Record, most_jobs: int) -> None:
        self._record, runs = record, record.runs
        self._job = np.repeat(np.arange(len(record.firsts)), np.diff(record.firsts, append=len(runs)))
        #: The row of each job's largest run, which gives its size.
        self._largest = np.lexsort((-runs["gpus"], self._job))[record.firsts]
        self._submitted, self.nodes = runs["submitted"][record.firsts], runs["nodes"][self._largest]
        in_order = np.argsort(self._submitted, kind="stable")
        within = in_order[self._submitted[in_order] >= record.start]
        self.is_cut = len(within) > most_jobs
        self.start = float(self._submitted[within[-most_jobs]]) if self.is_cut else record.start
        #: A run that states its work may have had no slowdown in it, whatever its price.
        share = np.minimum(runs["price"] / (1 + runs["price"]), lost_share(runs))
        self.held = self._hours(runs["end"] - runs["start"])
        self.lost = self._hours((runs["end"] - runs["start"]) * share)
        self._work_left = self._hours(
            (runs["end"] - np.maximum(runs["start"], self.start)).clip(0) * (1 - share)
        )
        self.compared = within[-most_jobs:][self._work_left[within[-most_jobs:]] > 0]
        #: Those of them whose recorded spread is known. The others only take room in the replay.
        self.priced = self.compared[np.bincount(self._job, runs["strange"])[self.compared] == 0]
        earlier = in_order[: len(in_order) - len(within[-most_jobs:])]
        #: Earlier jobs that had work left at the start. They take room in the replay, and are not compared.
        self.carried = earlier[self._work_left[earlier] > 0]

    def _hours(self, seconds: Floats) -> Floats:
        return np.bincount(self._job, self._record.runs["gpus"] * seconds / HOUR).astype(np.float64)

    def jobs(self) -> Iterator[Job]:
        """Yield the jobs to replay in order of submission. Each is named by its number in the record."""
        record = self._record
        for number in (*self.carried.tolist(), *self.compared.tolist()):
            run = record.runs[self._largest[number]]
            pods, gpus = max(int(run["nodes"]), 1), float(run["gpus"])
            yield Job(
                str(number),
                max(float(self._submitted[number]) - self.start, 0.0),
                round(float(self._work_left[number]) * HOUR / gpus, 3),
                pods,
                _shape(gpus / pods, record.models[int(run["model"])]),
                gpus,
                team=record.teams[int(run["team"])] or NAMESPACE,
                slowdown=record.slowdowns[int(run["slowdown"])][: len(record.network.levels)],
            )


@cache
def _shape(gpus: float, model: str | None) -> Shape:
    whole = math.ceil(gpus) if gpus >= 1 else 0
    asked = {GPU: whole, THOUSANDTHS: 1000 * whole or math.ceil(1000 * gpus), "pods": 1}
    rules = (NodeRule("GPU model", ((Requirement(GPU_MODEL, "In", (model,)),),)),) if model else ()
    return Shape(resources(asked), node_rules=rules)


def _assumptions(record: Record, site: Site, recorded: _Recorded, compared: int) -> Iterator[str]:
    slowdowns = [each for each in record.slowdowns if each]
    if len(slowdowns) == 1:
        shares = (
            f"{level.name}={100 * s:g}%" for level, s in zip(site.levels, slowdowns[0], strict=False) if s
        )
        yield f"Spread slows a job by {','.join(shares)}. This is assumed, not measured, and the saving scales with it."
    elif slowdowns:
        yield "Spread slows each job by what it declares, or else by --slowdown. This is assumed, not measured."
    else:
        yield "Spread costs nothing, as no job declares a slowdown and no --slowdown is given."
    yield "Each job arrives when it did, and does the same work: its recorded time, less what its spread added."
    yield "Under Huddle, each job declares its slowdown. None declares a duration or may be moved."
    yield "A job may use any node in service with its model of GPU. Quotas, priorities, taints and faults are left out."
    yield "So waits in the record are not comparable with those of a replay, and no saving is claimed for them."
    if recorded.is_cut:
        yield f"Only the latest {len(recorded.compared):,} jobs are compared. Raise --jobs to compare more."
    if len(recorded.carried):
        yield f"Replayed only to take room, as they were submitted earlier: {counted(len(recorded.carried), 'job')}."
    if strange := len(recorded.compared) - len(recorded.priced):
        yield f"Left out of both sides, as they ran on nodes that the topology lacks: {counted(strange, 'job')}."
    if unfit := len(recorded.priced) - compared:
        yield f"Left out of both sides, as the replay's nodes cannot hold them: {counted(unfit, 'job')}."
