"""Replays a case on the shared cluster and on its rivals: private clusters, and Kueue's choice of victims."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple
from unittest.mock import patch

from benchmarks.teams.cases import GPUS, MIN_RUN_TIME, Case
from huddle_operator.files.runs import Outcome
from huddle_operator.simulate.jobs import Job
from huddle_operator.simulate.replay import replay
from huddle_operator.simulate.result import HOUR, Result, Run
from huddle_placement.actions import reclaim_ways
from huddle_placement.actions.await_ends import worth_waiting_until
from huddle_placement.actions.victims import EvictionPool
from huddle_placement.cycle import decide
from huddle_placement.decisions import Decisions
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import EvictionCause, Placed
from huddle_placement.model.snapshot import Snapshot
from huddle_placement.queue.refusals import RefusalCache


class Late(NamedTuple):
    """A gang within its guarantee that waited longer than on a private cluster, plus the minimum run time."""

    job: Job
    wait: float
    private_wait: float
    cause: str


class Measured(NamedTuple):
    within: int  # gangs that arrived within their guarantee
    late: list[Late]
    gangs: int
    later: int  # of all gangs, by the same test as `late`
    work: float  # GPU-hours until the last arrival, as are the next two
    private_work: float
    most_work: float  # if no gang had to wait, but no more than the cluster has
    huddle: Result
    newest_first: Result
    patient_newest_first: Result  # it waits for gangs to end as Huddle does


def measure(case: Case) -> Measured:
    where, until = case.site(), case.jobs[-1].submitted
    shared = replay(where, case.jobs, case.rules(where, shared=True))
    private = [run for team in case.nodes for run in _private_runs(case, team)]
    waits = {run.job.name: run.wait for run in private if run.finished}
    last = {run.job.name: run for run in shared.runs if run.finished}
    later = {name for name, wait in waits.items() if last[name].wait > wait + MIN_RUN_TIME + 1e-3}
    within = list(_within_guarantee(case, last))
    asked = sum(job.gpus * min(job.duration, until - job.submitted) for job in case.jobs)
    return Measured(
        len(within),
        [
            Late(job, last[job.name].wait, waits[job.name], _cause(case, job, shared.runs))
            for job in within
            if job.name in later
        ],
        len(waits),
        len(later),
        _work_until(shared.runs, until),
        _work_until(private, until),
        min(asked, where.gpus * until) / HOUR,
        shared.result,
        _under_kueues_rule(case, patient=False),
        _under_kueues_rule(case, patient=True),
    )


def _private_runs(case: Case, team: str) -> list[Run]:
    where, its = case.site(team), [job for job in case.jobs if job.team == team]
    return replay(where, its, case.rules(where, shared=False)).runs if its else []


def _within_guarantee(case: Case, last: Mapping[str, Run]) -> Iterator[Job]:
    """Yield each job that fits its team's guarantee together with all the team's earlier, unfinished jobs."""
    unfinished: dict[str, list[Job]] = {team: [] for team in case.nodes}
    for job in case.jobs:
        earlier = (each for each in unfinished[job.team] if last[each.name].end > job.submitted)
        its = unfinished[job.team] = [*earlier, job]
        if sum(each.gpus for each in its) <= case.nodes[job.team] * GPUS:
            yield job


def _cause(case: Case, job: Job, runs: Sequence[Run]) -> str:
    """Say why the job was stopped, or else what held when the minimum run time had passed."""
    if any(run.job is job and run.outcome is Outcome.RECLAIMED for run in runs):
        return "it was reclaimed"
    then = job.submitted + MIN_RUN_TIME
    running = [run for run in runs if run.start <= then < run.end]
    if sum(run.gpus for run in running if run.job.team == job.team) + job.gpus > case.nodes[job.team] * GPUS:
        return "its team's later gangs took the guarantee"
    if any(run.start > job.submitted for run in running):
        return "gangs that started after it arrived were in the way"
    return "older gangs were in the way"


def _work_until(runs: Sequence[Run], until: float) -> float:
    """Return the GPU-hours of work that were done by then, and not thrown away later."""
    begun = (run for run in runs if run.work and run.start < until)
    return sum(r.gpus * r.work * min((until - r.start) / (r.end - r.start), 1) for r in begun) / HOUR


def _under_kueues_rule(case: Case, *, patient: bool) -> Result:
    """Replay with Huddle's queue and entitlements. The choice of victims differs, and each is stopped whole.

    Like Kueue, it stops them at once, unless it is given Huddle's patience.
    """
    where, memory = case.site(), RefusalCache()

    def planner(snapshot: Snapshot, now: float) -> Decisions:
        whole = {key: replace(each, surplus=(), fragile=True) for key, each in snapshot.evictable.items()}
        return decide(replace(snapshot, evictable=whole), now, memory)

    until = worth_waiting_until if patient else lambda *_: None
    with (
        patch.object(import_module("huddle_placement.actions.reclaim"), "worth_waiting_until", until),
        patch.object(reclaim_ways, "with_least_lost_work", newest_first),
    ):
        return replay(where, case.jobs, case.rules(where, shared=True), planner).result


def newest_first(
    pool: EvictionPool,
    gang: Gang,
    charge: object,
    cause: EvictionCause,
    takes: Mapping[str, Mapping[str, int]],
    caps: Mapping[str, int],
) -> Placed | None:
    """Take the newest holders until the gang fits, and then spare those that it can, in reverse."""
    if not (takes and pool.place(gang, takes, first_fit=True)):
        return None
    victims, taken = list[str](), Counter[str]()
    for holder in sorted(takes, key=lambda holder: (-pool.evictable[holder].started, holder)):
        if (more := taken + Counter(takes[holder])) <= Counter(caps):
            victims, taken = [*victims, holder], more
            if pool.place(gang, victims, first_fit=True):
                break
    else:
        return None
    for holder in victims[-2::-1]:
        if pool.place(gang, fewer := [each for each in victims if each != holder], first_fit=True):
            victims = fewer
    placed = pool.place(gang, victims)
    return placed and pool.evicting(placed, victims, cause, proven=False)
