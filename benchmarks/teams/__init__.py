"""Teams on one cluster: their waits, shares and work done, what reclaim loses, and what teams cost a pass."""

from collections.abc import Sequence
from itertools import chain

from benchmarks.markdown import ms, section, table, verdict
from benchmarks.options import Options
from benchmarks.teams import cases, fairness, loops, passes, sharing
from benchmarks.teams.cases import Case
from benchmarks.teams.sharing import Measured
from huddle_operator.simulate.report import span

HISTORIES = 10_000  # that the target asks for
_SEEDS = (10, 11, 12)  # the scheduler was tuned on seeds 0 to 4
_FAIR_WITHIN, _MORE_WORK, _LESS_LOST, _SLOWER_PASS = 0.05, 0.15, 0.5, 1.5
_FAIR_HOURS = {"Philly": 24}  # its jobs are too many for a week, which the others get

#: The replays of each case, by its name. A generated case has one for each seed.
Found = dict[str, dict[Case, Measured]]


def run(options: Options) -> str:
    size = 0.05 if options.quick else 1.0
    seeds, real = _SEEDS[:1] if options.quick else _SEEDS, cases.real(options, round(600 * size))
    generated, found = [cases.generated(seed, size) for seed in seeds], Found()
    for case in chain(*generated, real):
        found.setdefault(case.name, {})[case] = sharing.measure(case)
    return section(
        "Teams",
        *_setting(found, len(seeds), len(real)),
        *_waits(found),
        *_fair_shares([*(each[0] for each in generated), *real], size),
        *_work(found),
        *_lost(found),
        _loops(options.histories or (3 if options.quick else HISTORIES)),
        *_passes(*((10, 100) if options.quick else (200, 10_000))),
    )


def _sums(replays: dict[Case, Measured], *figures: str) -> list[float]:
    return [sum(getattr(each, figure) for each in replays.values()) for figure in figures]


def _setting(found: Found, seeds: int, traces: int) -> list[str]:
    loads = ", ".join(f"{load:.0%}" for load in cases.UNEVEN)
    return [
        f"In each case the guarantees add up to the cluster, and the minimum run time is {span(cases.MIN_RUN_TIME)}. "
        f"Six generated teams are guaranteed {cases.OWNED} nodes each, and submit gangs of 1 to {cases.OWNED} nodes. "
        f"With uneven demand they ask for {loads} of that, and with even demand for {cases.EVEN[0]:.0%} each. "
        f"In racks, each gang needs one rack of {cases.RACK} nodes, and each team is promised two. A job that "
        f"checkpoints has a restart cost of {span(cases.RESTART_COST)}; any other starts over when it is stopped. An "
        "elastic job can run at half its size, and a resize costs it nothing. A generated case is the sum of "
        f"{seeds} replays, on seeds that were not used for tuning.",
        "The real cases are the first jobs of each trace, on nodes of 8 GPUs. Helios's teams have their real quotas. "
        "Philly has none, so each team is guaranteed its mean demand, or its largest job if that is more."
        + (
            f" They need `--data` with `{cases.HELIOS}` and `{cases.HELIOS_QUOTAS}`, or with `{cases.PHILLY}`."
            if traces < 2
            else ""
        ),
        table(
            ("case", "teams", "nodes", "jobs", "arriving over"),
            [
                (
                    name,
                    len((first := next(iter(its))).nodes),
                    sum(first.nodes.values()),
                    sum(len(case.jobs) for case in its),
                    span(first.jobs[-1].submitted),
                )
                for name, its in found.items()
            ],
        ),
    ]


def _waits(found: Found) -> list[str]:
    late = [
        (name, each.job.name, f"{each.job.gpus:g}", span(each.wait), span(each.private_wait), each.cause)
        for name, its in found.items()
        for measured in its.values()
        for each in measured.late
    ]
    rows = []
    for name, its in found.items():
        within, gangs, later = _sums(its, "within", "gangs", "later")
        exceptions = sum(row[0] == name for row in late)
        rows.append((name, within, exceptions, gangs - within, later - exceptions))
    return [
        "**Waits within a guarantee.** Each team's jobs are also replayed alone, on a private cluster with the shape "
        "of its guarantee. A gang is *late* if it waits longer than there, plus the minimum run time. A run that was "
        "thrown away counts as waiting. A gang is *within the guarantee* if that covers it and all its team's "
        "unfinished gangs when it arrives. The other gangs are promised nothing.",
        table(("case", "within the guarantee", "late", "other gangs", "late"), rows),
        f"Target, no gang within its guarantee is late: {verdict(not late)}."
        + (" These are the exceptions." if late else ""),
        table(("case", "job", "GPUs", "wait", "alone", "cause"), late) if late else "",
    ]


def _fair_shares(chosen: Sequence[Case], size: float) -> list[str]:
    rows = []
    for case in chosen:
        shares = fairness.measure(case, hours := _FAIR_HOURS.get(case.name, 168) * size)
        least, most = min(shares.of_fair_share.values()), max(shares.of_fair_share.values())
        met = verdict(max(1 - least, most - 1) <= _FAIR_WITHIN)
        rows.append(
            (case.name, f"{hours:g}", f"{shares.utilisation:.1%}", f"{least:.1%}", f"{most:.1%}", met)
        )
    return [
        f"**Fair shares.** Every team keeps {fairness.WAITING} of its jobs waiting at all times. The guarantees are "
        "halved, and the rest goes by weight: 1 to 4 for generated teams, and in proportion to the guarantee for "
        "real ones. Each team's GPU-hours are set against its fair share of all that were used. "
        "Each seed has a row.",
        table(("jobs of", "hours", "utilisation", "poorest team", "richest team", "target, within 5%"), rows),
    ]


def _work(found: Found) -> list[str]:
    rows = []
    for name, its in found.items():
        private, work, most = _sums(its, "private_work", "work", "most_work")
        gain = work / private - 1
        met = verdict(gain >= _MORE_WORK) if next(iter(its)).uneven else "-"
        rows.append(
            (name, f"{private:,.0f}", f"{work:,.0f}", f"{gain:+.0%}", f"{most / private - 1:+.0%}", met)
        )
    return [
        "**Work done.** These are the GPU-hours of work until the last arrival, without any that was thrown away. "
        "Fixed partitions are the private clusters together. No scheduler can gain more than the bound: the work "
        "if no gang ever waited, or what the cluster has if that is less.",
        table(("case", "fixed partitions", "Huddle", "gain", "bound", "target, +15%"), rows),
    ]


def _lost(found: Found) -> list[str]:
    rows = []
    for name, its in found.items():
        by_seed = [(m.newest_first, m.patient_newest_first, m.huddle) for m in its.values()]
        by_rule = list(zip(*by_seed, strict=True))
        theirs, _, ours = lost = [sum(r.lost_gpu_hours for r in results) for results in by_rule]
        stops = (sum(r.reclaims + r.moves for r in results) for results in by_rule)
        cells = (f"{hours:,.0f} in {count}" for hours, count in zip(lost, stops, strict=True))
        ratios = [r.lost_gpu_hours / rival.lost_gpu_hours for rival, _, r in by_seed if rival.lost_gpu_hours]
        spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
        met = verdict(ours <= _LESS_LOST * theirs) if ours or theirs else "-"
        rows.append((name, *cells, f"{ours / theirs:.2f}{spread}" if theirs else "-", met))
    return [
        "**Work lost to reclaim.** The rival takes the newest gangs until the taker fits, and then spares those that "
        "it can, in reverse. That is Kueue's rule, written from its description. It stops each victim whole and at "
        "once, and moves none. All else is Huddle's, including who may take from whom. The ratio is Huddle's loss "
        "to that rival's. To show where the gain comes from, the same rule is also run with Huddle's way of waiting "
        "for gangs to end. The figures are the GPU-hours lost, in so many stops and moves. In brackets is the range "
        "over the seeds.",
        table(("case", "newest first", "the same, with waiting", "Huddle", "ratio", "target, 0.5"), rows),
    ]


def _loops(count: int) -> str:
    evictions = [loops.evictions_in(seed) for seed in range(count)]
    looping = [str(seed) for seed, each in enumerate(evictions) if each is None]
    outcome = verdict(not looping) if looping or count >= HISTORIES else "**not shown** by so few"
    return (
        f"**Preemption loops.** A random history has 2 to 4 teams and {loops.JOBS} jobs on {len(loops.SITE.cluster)} "
        "nodes, with parents, limits, promised racks, weights from 0 to 10 million, priorities, and jobs that can "
        "move or shrink. It loops if, while no job arrives or ends, gangs are evicted twice from the same "
        f"arrangement, or in over {loops.MOST_ROUNDS} passes. Of {count:,} histories (`--histories`), with "
        f"{sum(filter(None, evictions)):,} evictions, {len(looping)} loop"
        + (f" (seeds {', '.join(looping)})" if looping else "")
        + f". Target, none in {HISTORIES:,}: {outcome}."
    )


def _passes(teams: int, gangs: int) -> list[str]:
    rows = []
    for use, even in (("each has its fair share", True), ("uneven, within the minimum run time", False)):
        timed = zip(("first", "after a gang ends"), passes.seconds(teams, gangs, even=even), strict=True)
        rows += [
            (
                use,
                which,
                ms(plain),
                ms(shared),
                f"{shared / plain:.2f}",
                verdict(shared <= _SLOWER_PASS * plain),
            )
            for which, (shared, plain) in timed
        ]
    return [
        f"**The cost of a pass.** {teams} teams have {gangs:,} gangs of 1 to 8 nodes waiting for a full cluster of "
        f"{teams * passes.NODES_A_TEAM:,} nodes. Each time is the median of {passes.ROUNDS}.",
        table(("the teams' use", "pass", "no teams", "teams", "ratio", "target, 1.5"), rows),
    ]
