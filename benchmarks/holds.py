"""Whether holds keep large gangs from starving, and what they cost in utilisation."""

from dataclasses import replace
from statistics import mean

from benchmarks import lingjun, planners
from benchmarks.markdown import section, table, verdict
from benchmarks.options import Options
from huddle_operator.simulate import jobs
from huddle_operator.simulate.replay import Rules, replay
from huddle_operator.simulate.result import HOUR, figures
from huddle_placement.model.gang import Policy

TITLE = "Holds"
SEEDS = range(1000, 1002)
_LOAD, _LARGE, _HOLD_AFTER = 0.95, 64, 600
_ALL, _SOME, _STRICT = "holds for every gang", f"holds, `minPods: {_LARGE}`", "first come, first served"


def run(options: Options) -> str:
    site = lingjun.shape()
    count, seeds = (60, SEEDS[:1]) if options.quick else (2000, SEEDS)
    plain = Rules(Policy(site.levels))
    holding = replace(plain, policy=Policy(site.levels, hold_after=_HOLD_AFTER, max_holds=1))
    works = [jobs.with_true_durations(jobs.generate(site, count, _LOAD, 128, seed)) for seed in seeds]
    contenders = {
        "no holds": (plain, None),
        _ALL: (holding, None),
        _SOME: (replace(holding, policy=replace(holding.policy, hold_min_pods=_LARGE)), None),
        _STRICT: (plain, planners.first_come_first_served),
    }
    rows, waits, used = [], {}, {}
    for name, (rules, planner) in contenders.items():
        replays = [replay(site, work, rules, planner) for work in works]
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
        f"Target, large gangs' 95th percentile at most half of that with no holds: {ratio[_SOME]:.0%} with "
        f"`minPods`, {verdict(ratio[_SOME] <= 0.5)}; {ratio[_ALL]:.0%} with holds for every gang, "
        f"{verdict(ratio[_ALL] <= 0.5)}. There, a large gang still queues behind every older one, as in strict "
        f"order of arrival ({ratio[_STRICT]:.0%}). Smaller gangs pay by waiting longer. Target, utilisation "
        f"above strict order's in both: {verdict(min(used[_ALL], used[_SOME]) > used[_STRICT])}.",
    )
