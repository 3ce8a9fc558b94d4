"""Plays random histories, and watches for gangs that evict each other in a circle."""

import math
import random
from dataclasses import replace
from functools import partial

from benchmarks.teams import cases
from huddle_operator.simulate import jobs, site
from huddle_operator.simulate.jobs import Job
from huddle_operator.simulate.replay import Planner, Rules, replay
from huddle_operator.simulate.result import HOUR
from huddle_operator.simulate.site import GPU
from huddle_placement.cycle import decide
from huddle_placement.decisions import Decisions
from huddle_placement.model.gang import Policy
from huddle_placement.model.snapshot import Snapshot
from huddle_placement.model.teams import Quota, Team
from huddle_placement.queue.refusals import RefusalCache

SITE, JOBS = site.generated("3x3", cases.GPUS), 10
MOST_ROUNDS = 20


class LoopError(Exception):
    pass


def watched(planner: Planner) -> Planner:
    """Return a planner that raises LoopError if the evictions go in a circle while no job arrives or ends.

    That is when it evicts from an arrangement of gangs for the second time, or from over MOST_ROUNDS of them.
    """
    seen: dict[frozenset[str], set[object]] = {}  # by the jobs that there are

    def plan(snapshot: Snapshot, now: float) -> Decisions:
        decisions = planner(snapshot, now)
        if any(proposal.all_evictions for proposal in decisions.proposals):
            earlier = seen.setdefault(
                frozenset((*snapshot.evictable, *(g.key for g in snapshot.gangs))), set()
            )
            arrangement = frozenset((key, each.nodes) for key, each in snapshot.evictable.items())
            if arrangement in earlier or len(earlier) >= MOST_ROUNDS:
                raise LoopError
            earlier.add(arrangement)
        return decisions

    return plan


def evictions_in(seed: int) -> int | None:
    """Play one history. Return how often a gang was stopped, moved or shrunk, or None if it loops."""
    rng = random.Random(f"history {seed}")
    teams = _teams(rng)
    names = [team.name for team in teams if team.namespaces]
    work = sorted(
        (_job(rng, f"job-{n}", rng.choice(names)) for n in range(JOBS)), key=lambda job: job.submitted
    )
    required = rng.choice([None, SITE.level("rack")])
    rules = Rules(Policy(SITE.levels, preempts=rng.random() < 0.3), required=required, teams=teams)
    try:
        result = replay(SITE, work, rules, watched(partial(decide, memory=RefusalCache()))).result
    except LoopError:
        return None
    return result.evictions + result.reclaims + result.moves + result.shrinks


def _teams(rng: random.Random) -> tuple[Team, ...]:
    """Return 2 to 4 teams whose guarantees fit the cluster, and two parents that some of them have."""
    teams, left = [Team("p"), Team("q", weight=2)], len(SITE.cluster)
    for name in "abcd"[: rng.randint(2, 4)]:
        left -= (nodes := min(rng.choice([0, 0, 1, 2, 3]), left))
        quota = Quota(
            limit={GPU: cases.amount(nodes + 3)} if rng.random() < 0.2 else {},
            domains={SITE.level("rack"): 1} if nodes == 3 and rng.random() < 0.5 else {},
        )
        team = cases.team(name, nodes, rng.choice([0, 1, 1, 1, 3, 10**7]), quota)
        teams.append(replace(team, parent=rng.choice(["", "", "p", "q"]), min_run_time=rng.choice([0, 600])))
    return tuple(teams)


def _job(rng: random.Random, name: str, team: str) -> Job:
    """Jobs arrive within a day and run for days, so that past use builds up and a slow loop has time to show."""
    times, gpus = (
        (rng.uniform(0, 24) * HOUR, rng.uniform(12, 240) * HOUR),
        rng.choice([4, 8, 8, 16, 16, 24, 40]),
    )
    return replace(
        jobs.of_gpus(SITE, name, *times, gpus),
        team=team,
        priority=rng.choice([0, 0, 1]),
        restart_cost=rng.choice([math.inf, math.inf, 60]),
        min_pods=rng.choice([0, 0, 0, 1]),
    )
