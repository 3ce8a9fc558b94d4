"""The operator under load, on the real control plane. Every target is a ratio within one run, or a stall.

`python -m benchmarks.load --cases drain --gangs 2000` runs one case, at another size.
"""

import argparse
import asyncio
import os
import statistics
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

from benchmarks import load_cases
from benchmarks.markdown import ms, section, table, verdict
from benchmarks.options import Options, checkout

GANGS = 10_000
_LONGEST_STALL = 0.25  # seconds
_SLACK = 1.2  # what "linear" allows for noise


def run(options: Options, cases: Sequence[str] = (), gangs: int | None = None) -> str:
    """`gangs` is the length of the backlog and of the queue."""
    gangs = gangs or (200 if options.quick else GANGS)
    load = os.getloadavg()[0]
    parts = [part for name in cases or CASES for part in CASES[name](options, gangs)]
    return section(
        "Load",
        *parts,
        f"The control plane, the operator and the benchmark share one machine. Its load average was {load:.1f} "
        f"when the run began, and {os.getloadavg()[0]:.1f} when it ended.",
    )


def _operators(options: Options) -> dict[str, Path | None]:
    return {"Huddle": None} | ({"the baseline": options.baseline} if options.baseline else {})


def _drain(options: Options, gangs: int) -> list[str]:
    rows, drains, scripts = [], [], []
    for size in (gangs // 10, gangs):
        scripts.append(asyncio.run(load_cases.drain_by_script(size)))
        rows.append((f"{size:,}", "the script", f"{scripts[-1]:.1f} s", "", "", "", ""))
        for name, path in _operators(options).items():
            result = asyncio.run(load_cases.drain(size, path))
            drains += [] if path else [result]
            times = (f"{result.seconds:.1f} s", f"{result.seconds / scripts[-1]:.2f}", ms(result.first))
            if result.bound < size:
                times = (f"exited after {times[0]}, with {result.bound:,} bound", "", "")
            rows.append((f"{size:,}", name, *times, ms(result.stall.seconds), ms(result.stall.cpu)))
    small, large = drains
    growth, stall = large.working / small.working, max(each.stall.seconds for each in drains)
    return [
        "**A backlog.** One-pod gangs that all fit are waiting when the operator starts, with its default Lease. "
        "The time runs from its launch until kube-scheduler has bound them all. The script lists the pods and "
        "sends each the same patch, 32 at a time, as the operator's ServiceAccount. "
        "A stall is the longest wait for `/healthz` once the operator "
        "is ready, and its CPU is the most that the event loop used during one such wait.",
        table(("gangs", "by", "all bound", "ratio", "ready to first bound", "stall", "its CPU"), rows),
        f"At most 1.5 times the script, with {gangs:,} gangs: {verdict(large.seconds <= 1.5 * scripts[-1])}. "
        f"No stall of {ms(_LONGEST_STALL)}: {verdict(stall < _LONGEST_STALL)}. Once the operator is ready, ten "
        f"times the gangs take {growth:.1f} times as long (linear: {verdict(growth <= 10 * _SLACK)}).",
    ]


def _queue(options: Options, gangs: int) -> list[str]:
    trials = 5 if options.quick else 25
    return [
        f"**A new gang with {gangs:,} waiting.** The time runs from when the last of its 4 pods is created until "
        f"all are bound, and is the median of {trials} gangs. Each waiting gang wants two whole nodes in a rack, "
        f"and each rack has one. Other pods take and free those nodes, up to {load_cases.CHURN} times a second.",
        _trials(options, lambda path: asyncio.run(load_cases.queue(gangs, trials, path))),
    ]


def _hard(options: Options, _: int) -> list[str]:
    hard, trials, rounds = (2, 5, 1) if options.quick else (10, 15, 3)

    def measure(path: Path | None) -> load_cases.Trials:
        found = [asyncio.run(load_cases.behind_hard_gangs(hard, trials, path)) for _ in range(rounds)]
        return load_cases.Trials(*(list(chain(*times)) for times in zip(*found, strict=True)))

    return [
        f"**An easy gang behind {hard} hard ones.** Each hard gang has 48 pods of unlike sizes, which would fill "
        "16 nodes to 99.9%, and needs far longer than a first try. The easy gang is one small pod "
        f"of the same priority, and stays. The time is the median of {trials * rounds}, from {rounds} fresh clusters.",
        _trials(options, measure),
    ]


def _trials(options: Options, measure: Callable[[Path | None], load_cases.Trials]) -> str:
    rows = []
    for name, path in _operators(options).items():
        trials = measure(path)
        loaded, alone = map(statistics.median, trials)
        target = "" if path else verdict(loaded <= 2 * alone)
        rows.append((name, ms(alone), ms(loaded), ms(max(trials.loaded)), f"{loaded / alone:.2f}", target))
    return table(("by", "alone", "under load", "slowest under load", "ratio", "at most 2"), rows)


def _release(options: Options, _: int) -> list[str]:
    size, rounds = (32, 1) if options.quick else (512, 7)
    operators = _operators(options)
    times = asyncio.run(load_cases.release(size, rounds, list(operators.values())))
    script, ours, *baseline = medians = [statistics.median(each) for each in times]
    rows = [
        (name, ms(median), f"{ms(min(each))} to {ms(max(each))}", f"{median / script:.2f}")
        for name, median, each in zip(("the script", *operators), medians, times, strict=True)
    ]
    return [
        f"**One gang of {size} pods.** The time runs from when its last pod is created until all are bound, on "
        f"{size} nodes. The script sends the same patches, 32 at a time. They take turns, {rounds} times each.",
        table(("by", "median", "range", "ratio"), rows),
        f"At most 1.3 times the script: {verdict(ours <= 1.3 * script)}."
        + "".join(f" It takes {ours / each:.2f} times as long as the baseline." for each in baseline),
    ]


CASES = {"drain": _drain, "queue": _queue, "hard": _hard, "release": _release}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.load", description=__doc__)
    add = parser.add_argument
    add("--cases", metavar="NAME", nargs="+", choices=CASES, default=(), help=f"some of: {', '.join(CASES)}")
    add("--gangs", type=int, metavar="N", help=f"in the backlog and the queue (default: {GANGS})")
    add("--baseline", metavar="FOLDER", type=checkout, help="another checkout, whose operator is timed too")
    add("--quick", action="store_true", help="small cases only")
    args = parser.parse_args()
    if args.gangs is not None and not 10 <= args.gangs <= 14_000:
        parser.error("--gangs must be from 10 to 14000")
    print(run(Options(quick=args.quick, baseline=args.baseline), args.cases, args.gangs))
