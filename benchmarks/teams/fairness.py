"""Gives every team more work than it can get done, and compares its GPU-hours with its fair share."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

from benchmarks.teams import cases
from benchmarks.teams.cases import GPUS, Case
from huddle_operator.simulate.jobs import Job
from huddle_operator.simulate.replay import Rules, replay
from huddle_operator.simulate.result import HOUR
from huddle_placement.admit import state_of
from huddle_placement.cycle import decide
from huddle_placement.decisions import Decisions
from huddle_placement.model.gang import Policy
from huddle_placement.model.plan import Proposal
from huddle_placement.model.snapshot import Snapshot
from huddle_placement.queue.refusals import RefusalCache

#: A team keeps so many gangs waiting, and submits the next when one starts.
WAITING = 8
_BACKLOG = 2  # times its fair share


class Shares(NamedTuple):
    of_fair_share: dict[str, float]  # by team; 1 is exactly fair
    utilisation: float


def measure(case: Case, hours: float) -> Shares:
    """Each guarantee is halved, so that half the cluster goes by weight."""
    where, until, memory = case.site(), hours * HOUR, RefusalCache()
    teams = tuple(cases.team(name, nodes / 2, case.weights[name]) for name, nodes in case.nodes.items())
    work = [
        job for name, gpus in _fair(case, where.gpus).items() for job in _backlog(case, name, gpus, until)
    ]

    def planner(snapshot: Snapshot, now: float) -> Decisions:
        if now >= until:
            return Decisions(state_of(snapshot, now), [])
        seen, submitted = Counter[str](), []
        for gang in sorted(snapshot.gangs, key=lambda gang: gang.arrival):
            seen[gang.namespace] += 1
            if seen[gang.namespace] <= WAITING:
                submitted.append(gang)
        if len(seen) < len(teams):
            raise RuntimeError(f"{case.name}: a team has run out of work")
        decisions = decide(replace(snapshot, gangs=tuple(submitted)), now, memory)
        again = (Proposal(wake_at=now + 1),) if decisions.state.plans else ()  # for the next to be submitted
        return replace(decisions, swept=decisions.swept + again)

    held = dict.fromkeys(case.nodes, 0.0)  # the mean number of GPUs
    for run in replay(where, work, Rules(Policy(where.levels), teams=teams), planner).runs:
        held[run.job.team] += run.gpus * (min(run.end, until) - run.start) / until
    fair = _fair(case, sum(held.values()))
    return Shares({name: held[name] / fair[name] for name in held}, sum(held.values()) / where.gpus)


def _fair(case: Case, gpus: float) -> dict[str, float]:
    """Divide the GPUs: to each team its halved guarantee, and the rest by weight."""
    owed = {name: nodes * GPUS / 2 for name, nodes in case.nodes.items()}
    for_each_weight = (gpus - sum(owed.values())) / sum(case.weights.values())
    return {name: owed[name] + for_each_weight * case.weights[name] for name in owed}


def _backlog(case: Case, team: str, gpus: float, seconds: float) -> Iterator[Job]:
    """Yield the team's jobs over and over, until they are well more than these GPUs can do in that time."""
    work, its = 0.0, cycle(job for job in case.jobs if job.team == team)
    while work < _BACKLOG * gpus * seconds:
        yield (job := replace(next(its), submitted=0.0))
        work += job.gpus * min(job.duration, seconds)
    yield from (replace(next(its), submitted=0.0) for _ in range(WAITING))
