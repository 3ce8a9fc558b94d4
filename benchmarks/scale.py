"""The operator's start on a large cluster, on the real control plane. Every figure is a ratio within one run.

`python -m benchmarks.scale --pods 20000` runs it on a smaller cluster than `python -m benchmarks` does.
"""

import argparse
import asyncio
import os

from benchmarks import scale_start
from benchmarks.markdown import ms, section, table, verdict
from benchmarks.options import Options

PODS = 100_000
_MOST_MEMORY = 512 * 2**20


def run(options: Options, pods: int | None = None) -> str:
    """`pods` is the size of the large cluster, which has a node for every 20."""
    pods = pods or (1000 if options.quick else PODS)
    load = os.getloadavg()[0]
    small, large = asyncio.run(scale_start.measure([pods // 10, pods], options.baseline))
    growth = large.ready / small.ready
    rows = [
        _row(f"start to ready, {each.nodes:,} nodes and {each.pods:,} pods", each.ready, each.bare, 2)
        for each in (small, large)
    ]
    if large.baseline:
        rows.append(_row("the same, against the baseline checkout", large.ready, large.baseline, 1.5))
    return section(
        "Scale",
        table(("measure", "Huddle", "baseline", "ratio", "target"), rows),
        f"Peak memory is {small.memory / 2**20:,.0f} MiB on the small cluster and {large.memory / 2**20:,.0f} MiB "
        f"on the large one (under 512 MiB: {verdict(large.memory < _MOST_MEMORY)}). Ten times the cluster takes "
        f"{growth:.1f} times as long to be ready (linear growth: {verdict(growth <= 10)}). Of each start, "
        f"{small.imports:.1f} s and {large.imports:.1f} s pass before the first request, in loading Python modules.",
        "**Start.** From launching `huddle run` until `/readyz` answers 200. The baseline lists and parses the nodes "
        "and pods, 500 a page, in a process that is already running. The pods are running copies of one pod of "
        f"{large.pod_bytes / 1000:.1f} kB, written straight to etcd. Memory is read once a gang has been pinned.",
        f"The control plane, the operator and the benchmark share one machine. Its load average was {load:.1f} "
        f"when the run began, and {os.getloadavg()[0]:.1f} when it ended.",
    )


def _row(name: str, ours: float, theirs: float, most: float) -> tuple[str, ...]:
    return name, ms(ours), ms(theirs), f"{ours / theirs:.2f}", f"{most:g}: {verdict(ours <= most * theirs)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--pods", type=int, metavar="N", help=f"in the large cluster (default: {PODS})")
    parser.add_argument("--quick", action="store_true", help="small cases only")
    args = parser.parse_args()
    if args.pods is not None and args.pods < 200:
        parser.error("--pods must be 200 or more")
    print(run(Options(quick=args.quick), args.pods))
