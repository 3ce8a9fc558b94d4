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
_RANKED, _STRICT = "holds, large gangs first", "first come, first served"


def run(options: Options) -> str:
    if not (path := options.file(lingjun.FILE)):
        return skipped(TITLE, lingjun.FILE)
    site = lingjun.site(path)
    count, seeds = (60, SEEDS[:1]) if options.quick else (2000, SEEDS)
    plain = Rules(Policy(site.levels), durations=True)
    holding = replace(plain, policy=Policy(site.levels, hold_after=_HOLD_AFTER, max_holds=1))
    works = [jobs.generate(site, count, _LOAD, 128, seed) for seed in seeds]
    large_first = [[replace(job, priority=int(job.pods >= _LARGE)) for job in work] for work in works]
    contenders = {
        "no holds": (works, plain, None),
        "holds": (works, holding, None),
        _RANKED: (large_first, holding, None),
        _STRICT: (works, plain, planners.first_come_first_served),
    }
    rows, waits, used = [], {}, {}
    for name, (submitted, rules, planner) in contenders.items():
        replays = [replay(site, work, rules, planner) for work in submitted]
        runs = [run for done in replays for run in done.runs]
        large = figures(site, [run for run in runs if run.job.pods >= _LARGE])
        small = figures(site, [run for run in runs if run.job.pods < _LARGE])
        waits[name], used[name] = large.p95_wait_seconds, mean(done.result.utilisation for done in replays)
        times = (waits[name], large.longest_wait_seconds, small.mean_wait_seconds, small.p95_wait_seconds)
        rows.append((name, *(f"{seconds / HOUR:.1f} h" for seconds in times), f"{used[name]:.2%}"))
    ratio = {name: wait / (waits["no holds"] or 1) for name, wait in waits.items()}
    return section(
        TITLE,
        f"{len(seeds)} replays of {count:,} generated gangs on the Lingjun tree at {_LOAD:.0%} load, with true "
        f"durations declared. Room is held after {_HOLD_AFTER // 60} minutes, for one gang at a time. Large "
        f"gangs have {_LARGE} nodes or more. Waits are over all the replays together. Each replay starts on an "
        "empty cluster, which keeps utilisation below the load.",
        table(("", "large: p95 wait", "large: longest", "others: mean", "others: p95", "utilisation"), rows),
        f"With holds, large gangs' 95th percentile is {ratio['holds']:.0%} of that without. Target, at most "
        f"half: {verdict(ratio['holds'] <= 0.5)}. A hold keeps later gangs from delaying a large one, but not "
        f"earlier ones: in strict order of arrival the figure is {ratio[_STRICT]:.0%}. With a higher priority "
        f"for large gangs, and no preemption, it is {ratio[_RANKED]:.0%}. Smaller gangs pay by waiting longer. "
        f"Target, utilisation above strict order's: {verdict(used['holds'] > used[_STRICT])}.",
    )
