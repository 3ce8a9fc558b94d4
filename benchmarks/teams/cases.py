"""The teams and jobs that are replayed: generated, or those of Helios and Philly."""

import csv
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.options import Options
from benchmarks.weeks import HELIOS
from huddle_operator.errors import InputError
from huddle_operator.simulate import jobs, site
from huddle_operator.simulate.jobs import Job
from huddle_operator.simulate.replay import Rules
from huddle_operator.simulate.result import HOUR
from huddle_operator.simulate.site import GPU, Site
from huddle_placement.model.gang import Policy
from huddle_placement.model.teams import Quota, Team, unit

HELIOS_QUOTAS, PHILLY = "helios/venus_gpu_number.csv", "philly/philly_1023-1119.csv"
MIN_RUN_TIME, RESTART_COST = 1800.0, 600.0
GPUS, RACK, OWNED = 8, 4, 8  # GPUs in a node, nodes in a rack, and nodes that a generated team owns
#: What each generated team asks for, as a share of its guarantee.
UNEVEN, EVEN = (1.8, 1.4, 0.8, 0.5, 0.3, 0.3), (0.85,) * 6
_WEIGHTS = (1, 2, 1, 4, 1, 3)
_JOBS_AT_FULL_LOAD = 60  # of one team, in about three days
_HELIOS_DAY = "2020-09-01"


@dataclass(frozen=True, eq=False)
class Case:
    """Teams whose guarantees add up to the whole cluster, and their jobs in order of submission."""

    name: str
    nodes: dict[str, int]  # that each team is guaranteed
    weights: dict[str, int]
    jobs: Sequence[Job]
    uneven: bool = True
    in_racks: bool = False  # each gang needs one rack, and each guarantee comes as whole racks

    def site(self, team: str = "") -> Site:
        """Return the shared cluster, or the team's private one."""
        nodes = self.nodes[team] if team else sum(self.nodes.values())
        return site.generated(f"{nodes // RACK}x{RACK}" if self.in_racks else str(nodes), GPUS)

    def rules(self, where: Site, *, shared: bool) -> Rules:
        required = where.level("rack") if self.in_racks else None
        teams = (
            team(
                name, nodes, self.weights[name], Quota(domains={required: nodes // RACK} if required else {})
            )
            for name, nodes in self.nodes.items()
        )
        return Rules(Policy(where.levels), required=required, teams=tuple(teams) if shared else ())


def team(name: str, nodes: float, weight: float, quota: Quota | None = None) -> Team:
    """Return a team that is guaranteed so many nodes' GPUs, on top of what `quota` says."""
    quota = replace(quota or Quota(), guarantee={GPU: amount(nodes)} if nodes else {})
    return Team(name, (name,), weight=weight, min_run_time=MIN_RUN_TIME, quotas=(quota,))


def amount(nodes: float) -> int:
    return round(nodes * GPUS * unit(GPU))


def generated(seed: int, size: float) -> list[Case]:
    """`size` scales the number of jobs."""
    uneven, rng = _generated("uneven demand", UNEVEN, seed, size), random.Random(f"kinds {seed}")
    half = [(job, rng.random() < 0.5) for job in uneven.jobs]
    saving = [replace(job, restart_cost=RESTART_COST) if chosen else job for job, chosen in half]
    elastic = [replace(job, min_pods=-(-job.pods // 2)) if chosen else job for job, chosen in half]
    return [
        uneven,
        replace(_generated("uneven, in racks", UNEVEN, seed, size, largest=RACK), in_racks=True),
        replace(uneven, name="uneven, half checkpoint", jobs=saving),
        replace(uneven, name="uneven, half elastic", jobs=elastic),
        replace(_generated("even demand", EVEN, seed, size), uneven=False),
    ]


def _generated(name: str, loads: Sequence[float], seed: int, size: float, largest: int = OWNED) -> Case:
    """Each team's arrivals are drawn for longer than needed, and all are cut where the first team's end."""
    own, names = site.generated(str(OWNED), GPUS), [f"t{n}" for n in range(len(loads))]
    streams = [
        jobs.generate(own, math.ceil(2 * _JOBS_AT_FULL_LOAD * load), load, largest, 10 * seed + n)
        for n, load in enumerate(loads)
    ]
    until = min(72 * HOUR * size, *(stream[-1].submitted for stream in streams))
    work = [
        replace(job, name=f"{team}-{job.name}", team=team)
        for team, stream in zip(names, streams, strict=True)
        for job in stream
        if job.submitted <= until
    ]
    weights = dict(zip(names, _WEIGHTS, strict=True))
    return Case(name, dict.fromkeys(names, OWNED), weights, sorted(work, key=lambda job: job.submitted))


def real(options: Options, count: int) -> list[Case]:
    """Return the first `count` jobs of each trace whose files are there. A team's weight is its guarantee."""
    found = []
    if (trace := options.file(HELIOS)) and (quotas := options.file(HELIOS_QUOTAS)):
        work = _first(trace, count)
        nodes = _helios_nodes(quotas, sorted({job.team for job in work}))
        found.append(Case("Helios", nodes, nodes, work))
    if trace := options.file(PHILLY):
        work = _first(trace, count)
        nodes = {name: _nodes_needed(work, name) for name in sorted({job.team for job in work})}
        found.append(Case("Philly", nodes, nodes, work))
    return found


def _first(trace: Path, count: int) -> list[Job]:
    return jobs.from_trace(str(trace), site.generated("1", GPUS)).jobs[:count]


def _helios_nodes(quotas: Path, teams: Sequence[str]) -> dict[str, int]:
    for row in csv.DictReader(quotas.read_text().splitlines()):
        if row.get("date") == _HELIOS_DAY and all(row.get(name, "").isdigit() for name in teams):
            return {name: int(row[name]) // GPUS for name in teams}
    raise InputError(f"{quotas}: no row for {_HELIOS_DAY} has the GPUs of {', '.join(teams)}")


def _nodes_needed(work: Sequence[Job], team: str) -> int:
    """Return the team's mean demand until the last arrival, or its largest job if that is more."""
    until, its = work[-1].submitted or 1.0, [job for job in work if job.team == team]
    mean = sum(job.gpus * min(job.duration, until - job.submitted) for job in its) / until
    return max(math.ceil(mean / GPUS), *(job.pods for job in its))
