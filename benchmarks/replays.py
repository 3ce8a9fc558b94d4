"""Generated weeks on the Lingjun tree: the GPU-hours lost under Huddle, against those under Kueue's rule."""

import math
from collections.abc import Sequence
from dataclasses import replace

from benchmarks import lingjun, weeks
from benchmarks.markdown import section, table, verdict
from benchmarks.options import Options
from benchmarks.weeks import BOTH, DURATIONS, MOVABLE, NOTHING, Case, Ratio

TITLE = "Lost GPU-hours over a week"
#: The settings were tuned on seeds below 1000.
SEEDS = range(1000, 1021)
_FURTHER_SEEDS = SEEDS[:3]
_TARGETS = {NOTHING: 0.9, DURATIONS: 0.55, MOVABLE: 0.35, BOTH: 0.30}
_LONGER_TAIL = 1.1
_TITLES = ("lost GPU-hours", "submission to end", "large gangs' p95 wait")


def run(options: Options) -> str:
    base = Case(jobs=15) if options.quick else Case()
    seeds, fewer = (SEEDS[:2], SEEDS[:1]) if options.quick else (SEEDS, _FURTHER_SEEDS)
    found = {says: weeks.compare(replace(base, says=says), seeds) for says in _TARGETS}
    rows = [
        (says, *_cells(each), " / ".join(f"{ratio:.2f}" for ratio in each.by_load), f"{_TARGETS[says]:.2f}")
        for says, each in found.items()
    ]
    lost = ", ".join(f"{says}: {verdict(each.lost.value <= _TARGETS[says])}" for says, each in found.items())
    further = _further(shorter := replace(base, jobs=base.jobs // 2), options)
    return section(
        TITLE,
        f"Each replay has {base.jobs:,} generated gangs of 1 to 128 nodes, on a tree with the shape of Lingjun's "
        f"{len(lingjun.shape().cluster)} nodes. Spread slows every gang by `block=10%,rack=3%`, and every gang "
        f"declares that. There are {len(seeds)} seeds that were not used for tuning. Each is replayed at one "
        "load, in turn 60, 80 and 90%. Declared durations are 1 to 3 times the truth. A movable gang has "
        "`restart-cost: 10m`, and its restarts count as lost. Both rules take the queue in the same order, with "
        f"no holds for starving gangs. Large gangs have {weeks.LARGE} nodes or more.",
        "Each figure is a ratio to Kueue's rule on the same jobs, pooled over the seeds. In brackets is its 95% "
        "confidence interval, by a bootstrap over the seeds. Where that includes 1, there is no difference.",
        table(("what jobs say", *_TITLES, "lost, by load", "target"), rows),
        f"Kueue's rule loses {found[NOTHING].rival_share:.1%} of the GPU-hours of work, so that is the most there "
        f"is to gain. With both, Huddle moves {found[BOTH].moves:.0f} gangs in a replay, which takes "
        f"{found[BOTH].cpu_seconds:.1f} s of CPU (target 15: {verdict(found[BOTH].cpu_seconds < 15)}).",
        f"Targets for lost GPU-hours: {lost}. Target, no longer from submission to end in any row: "
        f"{verdict(all(each.completion.value <= 1 for each in found.values()))}. Target, large gangs' 95th "
        f"percentile at most 10% longer: {verdict(all(e.large_wait.value <= _LONGER_TAIL for e in found.values()))}.",
        f"Further cases have {len(fewer)} seeds and {shorter.jobs:,} gangs, so they show only large effects. "
        "Jobs say both, unless a row says "
        "otherwise. Faults come at the published rate of 4.2 in 1,000 node-days, with a median repair of 20 "
        "hours. The work that they destroy counts as lost under both rules. "
        + (
            "The Helios trace has no topology, so we pair it with 2 blocks of 4 racks of 4 nodes. Its seeds "
            "vary only what the jobs declare."
            if options.file(weeks.HELIOS)
            else f"The Helios rows need `--data` with `{weeks.HELIOS}`."
        ),
        table(
            ("case", *_TITLES),
            [(name, *_cells(weeks.compare(case, fewer))) for name, case in further.items()],
        ),
    )


def _further(base: Case, options: Options) -> dict[str, Case]:
    both = replace(base, says=BOTH)
    cases = {
        "an even tree of 8 blocks, with gangs of up to 64 nodes": replace(
            both, layout="8x13x8", sizes=(1, 2, 4, 8, 16, 32, 64)
        ),
        "sizes that are not powers of two": replace(both, sizes=(1, 3, 5, 10, 20, 36, 72, 120)),
        "a block costs 2%": replace(both, block=0.02),
        "a block costs 30%": replace(both, block=0.3),
        "the price is declared 3 times too high": replace(both, misjudged=3),
        "the price is declared 3 times too low": replace(both, misjudged=1 / 3),
        "node faults": replace(both, faults=True),
        "jobs say nothing, and declare no price": replace(base, misjudged=0),
    }
    if helios := options.file(weeks.HELIOS):
        cases["the Helios slice"] = replace(both, layout="2x4x4", helios=helios)
        cases["the Helios slice, and jobs say nothing"] = replace(base, layout="2x4x4", helios=helios)
    return cases


def _cells(found: weeks.Comparison) -> Sequence[str]:
    return _cell(found.lost, 2), _cell(found.completion, 3), _cell(found.large_wait, 2)


def _cell(ratio: Ratio, digits: int) -> str:
    if math.isnan(ratio.value):  # Kueue's rule has nothing to compare with
        return "-"
    interval = f"({ratio.low:.{digits}f} to {ratio.high:.{digits}f})"
    return (
        f"no difference {interval}"
        if ratio.low <= 1 <= ratio.high
        else f"{ratio.value:.{digits}f} {interval}"
    )
