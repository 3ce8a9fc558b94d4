"""What a replay measured."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise

import numpy as np

from huddle_operator.files.runs import Outcome, RunRecord
from huddle_operator.simulate.jobs import Job
from huddle_operator.simulate.site import Site
from huddle_placement.model.teams import Teams, unit

HOUR = 3600


@dataclass(frozen=True, slots=True)
class Run:
    """One stretch that a job spent on one set of nodes."""

    job: Job
    start: float
    end: float
    nodes: tuple[str, ...]
    spread: tuple[int, ...]
    optimal: bool
    gpus: float  # fewer than the job's, if that is elastic
    work: float  # the seconds that these GPUs would need, in the best place, for the work that was done and kept
    wait: float  # since submission, less the earlier runs whose work was kept
    outcome: Outcome = Outcome.FINISHED

    @property
    def gpu_hours(self) -> float:
        return self.gpus * (self.end - self.start) / HOUR

    @property
    def lost_gpu_hours(self) -> float:
        return max(self.gpu_hours - self.gpus * self.work / HOUR, 0.0)

    @property
    def finished(self) -> bool:
        return self.outcome is Outcome.FINISHED

    def record(self, origin: float, slowdown: str | None) -> RunRecord:
        """Return the run as a line of a file of runs. `origin` is what the trace's clock reads at time zero."""
        job = self.job
        return RunRecord(
            job=job.name,
            team=job.team,
            submitted=origin + job.submitted,
            start=origin + self.start,
            end=origin + self.end,
            gpus=self.gpus,
            nodes=self.nodes,
            outcome=self.outcome,
            work=self.work,
            slowdown=slowdown,
        )


@dataclass(frozen=True, slots=True)
class Sample:
    """The state from this time until the next sample's."""

    seconds: float
    busy_gpus: float
    waiting_gangs: int
    waiting_gpus: float


@dataclass(frozen=True, slots=True)
class Figures:
    """About some finished gangs. A run whose work was thrown away counts as part of the wait."""

    gangs: int
    gpu_hours: float
    mean_wait_seconds: float
    p95_wait_seconds: float
    longest_wait_seconds: float
    mean_completion_seconds: float  # from submission to end
    spread: dict[str, float]  # by level: the mean number of domains, weighted by GPU-hours
    crossing: dict[str, float]  # by level: the share of GPU-hours in gangs that span several domains


@dataclass(frozen=True, slots=True)
class TeamFigures:
    """About all the runs of one team. A parent's figures include its children's."""

    name: str
    parent: str
    guaranteed_gpus: float
    gangs: int  # that finished
    never_started: int
    gpu_hours: float
    borrowed_gpu_hours: float  # those above its guarantee
    lost_gpu_hours: float
    reclaims: int  # runs that another team stopped
    mean_wait_seconds: float
    p95_wait_seconds: float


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
    reclaims: int
    shrinks: int
    moves: int
    failures: int  # runs that a node's fault ended
    lost_gpu_hours: float  # those that runs held, less those of their work
    planning_seconds: float  # CPU time
    overall: Figures
    by_size: dict[str, Figures]  # by pods, in ranges that double: "1", "2-3", "4-7"...
    teams: list[TeamFigures]  # a parent precedes its children
    series: list[Sample]


def summarise(
    site: Site,
    jobs: Sequence[Job],
    runs: Sequence[Run],
    series: list[Sample],
    planning_seconds: float,
    teams: Teams | None,
) -> Result:
    kept = [run for run in runs if run.finished or run.work]
    outcomes = Counter(run.outcome for run in runs)
    by_size: dict[str, list[Run]] = {}
    ordered = sorted(kept, key=lambda run: run.job.pods)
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
        never_started=len(jobs) - outcomes[Outcome.FINISHED],
        seconds=last_end - first,
        utilisation=_share(busy, site.gpus * (until - first)),
        proven=_share(sum(run.optimal for run in runs), len(runs)),
        evictions=outcomes[Outcome.PREEMPTED],
        reclaims=outcomes[Outcome.RECLAIMED],
        shrinks=outcomes[Outcome.SHRUNK],
        moves=outcomes[Outcome.MOVED],
        failures=outcomes[Outcome.FAILED],
        lost_gpu_hours=round(sum(run.lost_gpu_hours for run in runs), 6),
        planning_seconds=planning_seconds,
        overall=figures(site, kept),
        by_size={size: figures(site, group) for size, group in by_size.items()},
        teams=_by_team(site, jobs, runs, teams or Teams(())),
        series=series,
    )


def figures(site: Site, runs: Sequence[Run]) -> Figures:
    finished = [run for run in runs if run.finished]
    waits = np.array([run.wait for run in finished] or [0.0])
    hours = np.array([run.gpu_hours for run in runs])
    weights = hours if hours.any() else np.ones(len(runs))
    spreads = {level.name: np.array([r.spread[i] for r in runs]) for i, level in enumerate(site.levels)}
    return Figures(
        len(finished),
        float(hours.sum()),
        float(waits.mean()),
        float(np.percentile(waits, 95)),
        float(waits.max()),
        _share(sum(run.end - run.job.submitted for run in finished), len(finished)),
        {name: _share((weights * used).sum(), weights.sum()) for name, used in spreads.items()},
        {name: _share(weights[used > 1].sum(), weights.sum()) for name, used in spreads.items()},
    )


def _by_team(site: Site, jobs: Sequence[Job], runs: Sequence[Run], teams: Teams) -> list[TeamFigures]:
    def lineage(name: str) -> tuple[str, ...]:
        return teams.lineage(name) if name in teams.by_name else (name,)

    submitted = Counter(name for job in jobs for name in lineage(job.team))
    by_team: dict[str, list[Run]] = {name: [] for name in sorted({*teams.by_name, *submitted}, key=lineage)}
    for run in runs:
        for name in lineage(run.job.team):
            by_team[name].append(run)

    def of(name: str, its: list[Run]) -> TeamFigures:
        guarantee = sum(teams.guarantee(name, site.gpu).values()) / unit(site.gpu)
        found = figures(site, its)
        return TeamFigures(
            name=name,
            parent=teams.by_name[name].parent if name in teams.by_name else "",
            guaranteed_gpus=guarantee,
            gangs=found.gangs,
            never_started=submitted[name] - found.gangs,
            gpu_hours=found.gpu_hours,
            borrowed_gpu_hours=_gpu_hours_above(guarantee, its),
            lost_gpu_hours=round(sum(run.lost_gpu_hours for run in its), 6),
            reclaims=sum(run.outcome is Outcome.RECLAIMED for run in its),
            mean_wait_seconds=found.mean_wait_seconds,
            p95_wait_seconds=found.p95_wait_seconds,
        )

    return [of(name, its) for name, its in by_team.items()]


def _gpu_hours_above(gpus: float, runs: Sequence[Run]) -> float:
    changes = sorted(change for run in runs for change in ((run.start, run.gpus), (run.end, -run.gpus)))
    stretches = zip(pairwise(when for when, _ in changes), accumulate(n for _, n in changes), strict=False)
    return round(sum(max(used - gpus, 0) * (end - start) for (start, end), used in stretches) / HOUR, 6)


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
