"""Times a pass over a long queue on a full cluster, with teams and without."""

import gc
import random
import time
from dataclasses import replace
from statistics import median

from benchmarks.teams import cases
from huddle_operator.simulate import jobs, site
from huddle_placement.cycle import decide
from huddle_placement.model.gang import Gang, Pod, Policy
from huddle_placement.model.ledger import Claim, LedgerView
from huddle_placement.model.snapshot import EvictionCandidate, Snapshot
from huddle_placement.model.teams import Teams
from huddle_placement.queue.refusals import RefusalCache

NODES_A_TEAM, GUARANTEE = 5, 4
ROUNDS = 5


def seconds(teams: int, gangs: int, *, even: bool) -> list[tuple[float, float]]:
    """Return the CPU time with teams and without: for a first pass, and for the next, after one gang has ended.

    If `even`, every team has its fair share. Otherwise the nodes went to teams at random, and their gangs are
    still within the minimum run time.
    """
    rounds = [[_two_passes(teams, gangs, even, shared) for shared in (True, False)] for _ in range(ROUNDS)]
    return [(median(r[0][n] for r in rounds), median(r[1][n] for r in rounds)) for n in range(2)]


def _two_passes(count: int, gangs: int, even: bool, shared: bool) -> list[float]:
    where, rng = site.generated(f"{count}x{NODES_A_TEAM}", cases.GPUS), random.Random(0)
    names, shape = [f"t{n}" for n in range(count)], jobs.of_gpus(where, "", 0, 0, cases.GPUS).shape
    owners = names * NODES_A_TEAM if even else rng.choices(names, k=len(where.cluster))
    claims = [
        Claim(node.name, node.name, shape.requests, f"{team}/{node.name}", namespace=team)
        for node, team in zip(where.cluster.nodes, owners, strict=True)
    ]
    queue, policy = [], Policy(where.levels)
    for n in range(gangs):
        team, pods = (
            rng.choice(names),
            tuple(Pod(str(rank), shape) for rank in range(rng.choice([1, 2, 4, 8]))),
        )
        queue.append(Gang(f"{team}/{n}", team, str(n), pods, policy, arrival=n))
    victim = EvictionCandidate(0, started=0.0, min_run_time=cases.MIN_RUN_TIME if shared else 0.0)
    first = Snapshot(
        LedgerView(where.cluster).change(claims),
        tuple(queue),
        time.process_time,
        evictable={claim.holder: victim for claim in claims},
        teams=Teams(cases.team(name, GUARANTEE, 1) for name in names) if shared else None,
    )
    memory, now = RefusalCache(), 2 * cases.MIN_RUN_TIME if even else 1.0
    took = _timed(first, now, memory)
    left = {claim.holder: victim for claim in claims[1:]}
    return [
        took,
        _timed(replace(first, room=first.room.change(remove=claims[:1]), evictable=left), now + 1, memory),
    ]


def _timed(snapshot: Snapshot, now: float, memory: RefusalCache) -> float:
    gc.collect()
    began = time.process_time()
    decide(snapshot, now, memory)
    return time.process_time() - began
