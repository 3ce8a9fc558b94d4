"""Whether holds keep large gangs from starving, and what they cost in utilisation."""

from dataclasses import replace
from statistics import mean

from benchmarks import lingjun, planners
from benchmarks.markdown import section, skipped, table, verdict
from benchmarks.options import Options
from benchmarks.replays import SEEDS
from huddle_operator.simulate import jobs
from huddle_operator.simulate.replay import Rules, replay
from huddle_operator.simulate.result import HOUR, figures
from huddle_placement.gang import Policy

TITLE = "Holds"
_LOAD, _LARGE, _HOLD_AFTER = 0.95, 64, 600


def run(options: Options) -> str:
    if not (path := options.file(lingjun.FILE)):
        return skipped(TITLE, lingjun.FILE)
    site = lingjun.site(path)
    count, seeds = (60, SEEDS[:1]) if options.quick else (1500, SEEDS)
    plain = Rules(Policy(site.levels), durations=True)
    contenders = {
        "no holds": (plain, None),
        "holds": (replace(plain, policy=Policy(site.levels, hold_after=_HOLD_AFTER)), None),
        "first come, first served": (plain, planners.first_come_first_served),
    }
    works = [jobs.generate(site, count, _LOAD, 128, seed) for seed in seeds]
    rows, waits, used = [], {}, {}
    for name, (rules, planner) in contenders.items():
        replays = [replay(site, work, rules, planner) for work in works]
        runs = [run for done in replays for run in done.runs]
        large = figures(site, [run for run in runs if run.job.pods >= _LARGE])
        small = figures(site, [run for run in runs if run.job.pods < _LARGE])
        waits[name], used[name] = large.p95_wait_seconds, mean(done.result.utilisation for done in replays)
        times = (waits[name], large.longest_wait_seconds, small.mean_wait_seconds, small.p95_wait_seconds)
        rows.append((name, *(f"{seconds / HOUR:.1f} h" for seconds in times), f"{used[name]:.1%}"))
    ratio = waits["holds"] / (waits["no holds"] or 1)
    return section(
        TITLE,
        f"{len(seeds)} replays of {count:,} generated gangs on the Lingjun tree at {_LOAD:.0%} load, with true "
        f"durations declared. Room is held after {_HOLD_AFTER // 60} minutes, for at most {Policy().max_holds} "
        f"gangs at a time. Large gangs have {_LARGE} nodes or more. Waits are over all the replays together.",
        table(("", "large: p95 wait", "large: longest", "others: mean", "others: p95", "utilisation"), rows),
        f"With holds, large gangs' 95th percentile is {ratio:.0%} of that without. Target, at most half: "
        f"{verdict(ratio <= 0.5)}. Target, utilisation above strict first come, first served: "
        f"{verdict(used['holds'] > used['first come, first served'])}. Smaller gangs pay for it by waiting longer.",
    )
