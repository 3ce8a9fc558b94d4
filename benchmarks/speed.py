"""How the time and memory of one placement grow with the cluster."""

import ast
import os
import subprocess
import sys
import tracemalloc
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks import cases
from benchmarks.markdown import ms, section, table, verdict
from benchmarks.options import Options, importing
from huddle_operator.simulate.site import generated
from huddle_placement.model.gang import Policy

#: Pods and layout. The second and third have ten times the nodes of the first; the last is the largest.
_CASES = ((256, "10x32x16"), (256, "100x32x16"), (256, "10x320x16"), (1024, "10x32x16"), (8192, "64x64x16"))
_QUICK_CASES = ((16, "2x4x8"), (16, "20x4x8"), (16, "2x40x8"), (256, "8x8x8"))
_MOST_GROWTH = 12
#: Prints the median cold and warm time of each case. It uses only what every release's benchmarks have.
_WHOLE_PASSES = """
import statistics, time
from benchmarks.speed import cases, generated

def timed(room, job):
    began = time.process_time()
    return cases.placed(room, job), time.process_time() - began

def cold_and_warm(room, job):
    plan, cold = timed(room, job)
    visitor = plan.claims(0)[:1]
    return cold, timed(room.change(visitor).change(remove=visitor), job)[1]

def medians(pods, layout):
    site = generated(layout, 8)
    job = cases.gang(site, [cases.shape(8)] * pods)
    pairs = [cold_and_warm(cases.occupied(site, cases.scattered(site, seed)), job) for seed in {seeds}]
    return [statistics.median(each) for each in zip(*pairs)]

print([medians(*size) for size in {sizes}])
"""


class _Figures(NamedTuple):
    cold: float
    warm: float
    memory: int
    slowest: float
    proven: int
    nodes: int


def run(options: Options) -> str:
    seeds, sizes = (range(1), _QUICK_CASES) if options.quick else (range(5), _CASES)
    found = [_measure(pods, layout, seeds) for pods, layout in sizes]
    cold, warm, memory = (max(wide[i] / found[0][i] for wide in found[1:3]) for i in range(3))
    largest = found[-1]
    return section(
        "Speed and growth",
        "`solveSeconds` for whole-node pods on generated clusters that are 40% busy, unevenly by rack; the "
        f"median of {len(seeds)} seeds. **Cold** is the first placement after the set of nodes has changed, "
        "as in `huddle plan`: it also builds the tree and the arrays of capacity. **Warm** is any later one, "
        "as in a running operator. Neither includes reading the nodes. Memory is the peak that a cold "
        "placement allocates.",
        table(
            ("pods", "nodes", "blocks x racks x nodes", "cold", "warm", "slowest", "memory", "proven"),
            (
                (
                    *(f"{pods:,}", f"{f.nodes:,}", layout, ms(f.cold), ms(f.warm), ms(f.slowest)),
                    *(f"{f.memory / 2**20:.1f} MiB", f"{f.proven} of {len(seeds)}"),
                )
                for (pods, layout), f in zip(sizes, found, strict=True)
            ),
        ),
        f"Ten times the nodes take at most {cold:.1f} times the time cold, {warm:.1f} times warm, and "
        f"{memory:.1f} times the memory. Target, {_MOST_GROWTH} times: "
        f"{verdict(max(cold, warm, memory) <= _MOST_GROWTH)}. Target, the largest case proven within the "
        f"default time limit: {verdict(largest.proven == len(seeds) and largest.slowest <= Policy().time_limit)}.",
        *([_beside(options.baseline, sizes, seeds)] if options.baseline else []),
    )


def _beside(baseline: Path, sizes: Sequence[tuple[int, str]], seeds: range) -> str:
    """Time both checkouts in turn, in fresh processes. Whole passes are timed, as `solveSeconds` has changed."""
    program = _WHOLE_PASSES.format(sizes=sizes, seeds=seeds)

    def times(checkout: Path) -> list[tuple[float, float]]:
        env = os.environ | importing(checkout)
        return ast.literal_eval(
            subprocess.check_output([sys.executable, "-c", program], cwd=checkout, env=env, text=True)
        )

    rounds = [(times(Path(__file__).parents[1]), times(baseline)) for _ in range(3)]
    ours, theirs = np.min(rounds, axis=0)
    ratios = ours / theirs
    cold, warm = np.median(ratios, axis=0)
    return (
        f"Beside the baseline checkout, a whole pass takes {cold:.2f} times as long cold, and {warm:.2f} times "
        "warm. That is the median case, and the best of three turns each. "
        f"The ratios range from {ratios.min():.2f} to {ratios.max():.2f}."
    )


def _measure(pods: int, layout: str, seeds: range) -> _Figures:
    site = generated(layout, 8)
    job = cases.gang(site, [cases.shape(8)] * pods)
    pairs = [cases.cold_and_warm(cases.occupied(site, cases.scattered(site, seed)), job) for seed in seeds]
    room = cases.occupied(site, cases.scattered(site, seeds[0]))
    tracemalloc.start()
    cases.placed(room, job)
    memory = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return _Figures(
        median(cold.seconds for cold, _ in pairs),
        median(warm.seconds for _, warm in pairs),
        memory,
        max(one.seconds for pair in pairs for one in pair),
        sum(cold.optimal for cold, _ in pairs),
        len(site.cluster),
    )
