"""How the time of a pass grows with hard inputs, and whether a hard solve keeps to its time limit."""

import gc
import math
import random
import time
from collections.abc import Callable
from dataclasses import replace

from benchmarks import cases
from benchmarks.markdown import ms, section, table, verdict
from benchmarks.options import Options
from huddle_operator.simulate.site import GPU, Site, generated
from huddle_placement.admit import state_of
from huddle_placement.cycle import decide
from huddle_placement.model.cluster import NODE, resources
from huddle_placement.model.fill import FillPolicy
from huddle_placement.model.gang import Gang, PodTerm, Shape
from huddle_placement.model.plan import Placed
from huddle_placement.model.snapshot import EvictionCandidate, Reservation, Snapshot
from huddle_placement.solver.solve import solve

_MOST_EXPONENT = 1.3
_LIMITS = (0.02, 2.0)  # the operator's first try, and the default limit
_GRACE = 0.02  # a solve may take a quarter longer than its limit, and this many seconds more


def _site(nodes: int) -> Site:
    """Return a cluster of at least this many nodes, in racks of 10 and blocks of 100."""
    return generated(f"{math.ceil(nodes / 100)}x{min(math.ceil(nodes / 10), 10)}x10", 8)


def _idle(site: Site, *gangs: Gang) -> Snapshot:
    return Snapshot(cases.occupied(site, {}), gangs, time.process_time)


def _lone_pods(site: Site, count: int, gpus: int) -> list[Gang]:
    shape = cases.shape(gpus)
    return [
        replace(cases.gang(site, [shape]), key=f"bench/{i}", name=str(i), arrival=i) for i in range(count)
    ]


def backlog(gangs: int) -> Snapshot:
    site = _site(1300)
    return _idle(site, *_lone_pods(site, gangs, 1))


def priorities(victims: int) -> Snapshot:
    site = _site(victims)
    names = [node.name for node in site.cluster.nodes]
    job = cases.gang(site, [cases.shape(8)] * (victims // 2), priority=victims + 100)
    return Snapshot(
        cases.occupied(site, dict.fromkeys(names, 8)),
        (replace(job, policy=replace(job.policy, preempts=True)),),
        time.process_time,
        evictable={name: EvictionCandidate(priority) for priority, name in enumerate(names)},
    )


def filled(reservations: int) -> Snapshot:
    site, users = _site(300), frozenset({"bench"})
    wanted = (
        Reservation(f"r{i}", users, 2, levels=site.levels, fill=FillPolicy()) for i in range(reservations)
    )
    return replace(_idle(site, *_lone_pods(site, 10 * reservations, 8)), reservations=tuple(wanted))


def unlike(pods: int) -> Snapshot:
    site = _site(pods // 2)
    shapes = [Shape(resources({GPU: 1 + i % 5, "cpu": 9000 + 7 * i})) for i in range(pods)]
    return _idle(site, cases.gang(site, shapes))


def unlike_apart(pods: int) -> Snapshot:
    site, apart = _site(pods), (PodTerm((), None, NODE.label),)
    shapes = [Shape(resources({GPU: 1, "cpu": 9000 + 7 * i}), anti_affinity=apart) for i in range(pods)]
    return _idle(site, cases.gang(site, shapes))


def puzzle() -> Snapshot:
    """Return 48 pods that would fill the CPU of 16 nodes to 99.9%."""
    site, rng = generated("1x4x4", 8), random.Random(1)
    cpu = site.cluster.nodes[0].offers("cpu")
    pairs = [
        (rng.randrange(cpu // 4, 3 * cpu // 8), rng.randrange(cpu // 4, 3 * cpu // 8)) for _ in range(16)
    ]
    sizes = [size for a, b in pairs for size in (a, b, cpu - cpu // 1000 - a - b)]
    rng.shuffle(sizes)
    return _idle(site, cases.gang(site, [Shape((("cpu", size),)) for size in sizes]))


#: Each case is run at this size and at ten times this size.
_GROWING: tuple[tuple[str, Callable[[int], Snapshot], int], ...] = (
    ("one-pod gangs on 1,300 nodes", backlog, 1000),
    ("victims, each with a priority of its own", priorities, 100),
    ("`fill` reservations, with 10 gangs each", filled, 5),
    ("unlike pods in one gang", unlike, 100),
    ("unlike pods with anti-affinity", unlike_apart, 30),
)


def run(options: Options) -> str:
    scale = 5 if options.quick else 1
    growth, exponents = [], []
    for name, make, size in _GROWING:
        sizes = (size // scale, 10 * size // scale)
        (small, _), (large, placed) = (_whole_pass(make(each)) for each in sizes)
        exponents.append(math.log10(large / small))
        growth.append(
            (name, f"{sizes[0]:,}, {sizes[1]:,}", ms(small), ms(large), f"{exponents[-1]:.2f}", placed)
        )
    hard = {
        "48 unlike pods that barely fit": puzzle,
        f"{300 // scale} unlike pods with anti-affinity": lambda: unlike_apart(300 // scale),
        f"{1000 // scale:,} unlike pods": lambda: unlike(1000 // scale),
    }
    limits = _LIMITS[:1] if options.quick else _LIMITS
    solves = {name: [_one_solve(make(), limit) for limit in limits] for name, make in hard.items()}
    kept = all(
        seconds <= 1.25 * limit + _GRACE
        for row in solves.values()
        for (seconds, _), limit in zip(row, limits, strict=True)
    )
    return section(
        "Growth and time limits",
        "CPU time of one whole pass, at two sizes. An exponent of 1 means that ten times the input takes ten "
        "times as long. A search for a better plan stops at the default time limit, which caps the larger time.",
        table(("case", "sizes", "smaller", "larger", "exponent", "gangs placed in the larger"), growth),
        f"Target, no exponent over {_MOST_EXPONENT}: {verdict(max(exponents) <= _MOST_EXPONENT)}.",
        "CPU time of one solve of a hard gang, with the building of its model.",
        table(
            ("gang", *(f"limit of {ms(limit)}" for limit in limits)),
            (
                (name, *(f"{ms(seconds)}, {result}" for seconds, result in row))
                for name, row in solves.items()
            ),
        ),
        f"Target, at most a quarter and {ms(_GRACE)} over the limit: {verdict(kept)}.",
    )


def _whole_pass(snapshot: Snapshot) -> tuple[float, int]:
    """Return the CPU seconds of a pass, and how many gangs it placed."""
    gc.collect()
    began = time.process_time()
    decisions = decide(snapshot, 0.0).gangs
    return time.process_time() - began, sum(isinstance(decision, Placed) for decision in decisions)


def _one_solve(snapshot: Snapshot, limit: float) -> tuple[float, str]:
    gc.collect()
    began = time.process_time()
    result = solve(state_of(replace(snapshot, first_try=limit), 0.0), snapshot.gangs[0])
    seconds = time.process_time() - began
    if isinstance(result, Placed):
        return seconds, "proven" if result.optimal else "placed"
    return seconds, result.reason.value
