"""Generated weeks on the Lingjun tree: whether the best placement for each gang adds up."""

from statistics import mean
from typing import NamedTuple

from benchmarks import kueue, lingjun, planners
from benchmarks.markdown import section, skipped, table, verdict
from benchmarks.options import Options
from huddle_operator.simulate import jobs
from huddle_operator.simulate.replay import Planner, Replay, Rules, replay
from huddle_operator.simulate.result import figures
from huddle_operator.simulate.site import Site
from huddle_placement.model.gang import Policy

TITLE = "Generated replays"
SEEDS = range(1000, 1002)  # rule 3 was tuned on seeds below 1000
_LOADS = (0.6, 0.8, 0.9)
_LARGE, _TARGET, _PATIENCE = 8, 0.1, 3600


class _Figures(NamedTuple):
    racks: float
    least_racks: float
    crossing: float
    wait: float
    utilisation: float


def run(options: Options) -> str:
    if not (path := options.file(lingjun.FILE)):
        return skipped(TITLE, lingjun.FILE)
    site = lingjun.site(path)
    count, seeds = (60, SEEDS[:1]) if options.quick else (2000, SEEDS)
    policy = Policy(site.levels)
    contenders: dict[str, tuple[Rules, Planner | None]] = {
        "Kueue's rule": (Rules(policy), planners.one_by_one(kueue.place)),
        "Huddle": (Rules(policy), None),
        "Huddle, durations": (Rules(policy, durations=True), None),
        "Huddle, durations, waiting": (Rules(policy, True, None, site.level("block"), _PATIENCE), None),
        "blind": (Rules(policy), planners.one_by_one(planners.blind)),
    }
    rows, ceilings, met = [], [], []
    for load in _LOADS:
        works = [jobs.generate(site, count, load, 128, seed) for seed in seeds]
        found = {
            name: _mean([_figures(site, replay(site, work, rules, planner)) for work in works])
            for name, (rules, planner) in contenders.items()
        }
        peer = found["Kueue's rule"]
        rows += [_row(load, name, own, peer) for name, own in found.items()]
        ceilings.append(f"{1 - peer.least_racks / peer.racks:.1%} at {load:.0%}")
        met.append(any(_meets(own, peer) for own in found.values()))
    return section(
        TITLE,
        f"The jobs of `huddle simulate`'s generator: {count:,} gangs of 1 to 128 whole nodes on {len(site.cluster)} "
        f"nodes, the mean of {len(seeds)} seeds that were not used for tuning. All rules take the queue in the "
        "same order, with no holds. With *durations*, every gang declares its true run time. With *waiting*, "
        f"it also waits up to an hour for one block. Racks are the mean over gangs of {_LARGE} nodes or more, "
        "weighted by GPU-hours.",
        table(
            ("load", "rule", "racks", "against Kueue", "GPU-hours across blocks", "mean wait", "utilisation"),
            rows,
        ),
        f"Target, {_TARGET:.0%} fewer racks than Kueue's rule with no more GPU-hours across blocks, and waits "
        f"and utilisation within 1%: {verdict(all(met))}. If every gang had only full racks of 8, the saving "
        f"would be {', '.join(ceilings)} load; and such racks hold only {_in_full_racks(site):.0%} of the nodes. "
        "The fewest racks for one gang are usually in the emptiest block, which a later, larger gang then "
        "lacks; Kueue's rule takes the fullest block that fits. Waiting for one block trades those crossings "
        "for longer waits.",
    )


def _figures(site: Site, done: Replay) -> _Figures:
    large = figures(site, [run for run in done.runs if run.job.pods >= _LARGE])
    overall = done.result.overall
    return _Figures(
        large.spread["rack"],
        large.spread["node"] / 8,
        overall.crossing["block"],
        overall.mean_wait_seconds,
        done.result.utilisation,
    )


def _mean(by_seed: list[_Figures]) -> _Figures:
    return _Figures(*map(mean, zip(*by_seed, strict=True)))


def _meets(own: _Figures, peer: _Figures) -> bool:
    return (
        own.racks <= (1 - _TARGET) * peer.racks
        and own.crossing <= peer.crossing
        and own.wait <= 1.01 * peer.wait
        and own.utilisation >= 0.99 * peer.utilisation
    )


def _row(load: float, name: str, own: _Figures, peer: _Figures) -> tuple[str, ...]:
    change = "" if own is peer else f"{own.racks / peer.racks - 1:+.1%}"
    return (
        *(f"{load:.0%}", name, f"{own.racks:.2f}", change),
        *(f"{own.crossing:.1%}", f"{own.wait:,.0f} s", f"{own.utilisation:.1%}"),
    )


def _in_full_racks(site: Site) -> float:
    gpus = site.cluster.tree(site.levels).totals(1, site.cluster.allocatable(site.gpu))
    return float(gpus[gpus >= 64].sum() / gpus.sum())
