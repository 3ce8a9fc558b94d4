"""Gangs that the exact program for like pods cannot settle alone: unlike pods, and segments."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from benchmarks import cases
from benchmarks.cases import shape
from benchmarks.markdown import ms, section, table, verdict
from benchmarks.options import Options
from huddle_operator.simulate.site import Site, generated
from huddle_placement.admit import state_of
from huddle_placement.model.gang import Gang, Together
from huddle_placement.model.ledger import LedgerView
from huddle_placement.model.plan import Placed
from huddle_placement.model.snapshot import Snapshot
from huddle_placement.solver.problem import build_problem
from huddle_placement.solver.solve import is_valid, score
from huddle_placement.solver.start import relax, starts

_TARGET = 0.95


def gangs(site: Site, pods: int) -> Iterator[tuple[str, Gang]]:
    rack, ranks, quarter = site.level("rack"), tuple(range(pods)), pods // 4
    mixes = {
        "a launcher, 8-GPU trainers, 1-GPU evaluators": (
            [shape(0, 8)] + [shape(8)] * (3 * quarter - 1) + [shape(1)] * quarter
        ),
        "CPU routers, 4-GPU prefill, 2-GPU decode": (
            [shape(0, 16)] * quarter + [shape(4)] * quarter + [shape(2)] * 2 * quarter
        ),
        "pods of 8, 4 and 2 GPUs": [shape(8)] * 2 * quarter + [shape(4)] * quarter + [shape(2)] * quarter,
        "pods of 5, 3 and 2 GPUs": [shape(5)] * 2 * quarter + [shape(3)] * quarter + [shape(2)] * quarter,
    }
    for name, shapes in mixes.items():
        yield name, cases.gang(site, shapes)
    for size, gpus in ((4, 8), (8, 8), (8, 4)):
        job = cases.gang(site, [shape(gpus)] * pods, together=(Together(rack, ranks, size),))
        yield f"{gpus}-GPU pods, each {size} in one rack", job
    job = cases.gang(site, mixes["pods of 8, 4 and 2 GPUs"])
    yield "pods of 8, 4 and 2 GPUs, each 8 in one rack", replace(job, together=(Together(rack, ranks, 8),))


def run(options: Options) -> str:
    layout, pods, seeds = ("2x6x16", 16, range(1)) if options.quick else ("10x32x16", 256, range(100, 110))
    site = generated(layout, 8)
    rooms = [cases.occupied(site, cases.scattered(site, seed, (1, 2, 4, 8, 8, 8))) for seed in seeds]
    rows, proven = [], 0
    for name, job in gangs(site, pods):
        decisions = [cases.planned(room, job) for room in rooms]
        plans = [(d, _start(room, job)) for d, room in zip(decisions, rooms, strict=True)]
        sure = sum(isinstance(d, Placed) and d.optimal for d in decisions)
        racks = sum(isinstance(d, Placed) and d.spread[:2] == d.lower_bound[:2] for d in decisions)
        better = sum(isinstance(d, Placed) and (not start or d.spread < start) for d, start in plans)
        proven += sure
        seconds = [decision.seconds for decision in decisions]
        rows.append((name, sure, racks, better, ms(median(seconds)), ms(max(seconds))))
    total = len(rows) * len(rooms)
    return section(
        "Unlike pods and segments",
        f"Gangs of {pods} pods on {len(site.cluster):,} nodes ({layout}), {len(rooms)} seeds each, with the "
        "default time limit. 40% of the nodes are busy, half of those only in part. Proven means for blocks, "
        "racks and nodes. The greedy start is the first valid placement that the solver constructs. CP-SAT "
        "keeps its limit by the wall clock, so a busy machine proves fewer.",
        table(("gang", "proven", "blocks and racks proven", "beats the start", "median", "slowest"), rows),
        f"{proven} of {total} are proven. Target, {_TARGET:.0%}: {verdict(proven >= _TARGET * total)}.",
    )


def _start(room: LedgerView, job: Gang) -> tuple[int, ...] | None:
    problem = build_problem(state_of(Snapshot(room, (), lambda: 0.0), 0.0), job)
    found = starts(problem, relaxations) if (relaxations := relax(problem)) else ()
    return next((score(problem, start) for start in found if is_valid(problem, start)), None)
