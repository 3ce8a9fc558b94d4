"""Two production traces, replayed on one block of the Lingjun tree."""

from benchmarks import lingjun
from benchmarks.markdown import section, skipped, table, verdict
from benchmarks.options import Options
from huddle_operator.simulate import jobs, kueue
from huddle_operator.simulate.replay import Rules, replay
from huddle_operator.simulate.result import figures
from huddle_placement.model.gang import Policy

TITLE = "The ITP traces"
_PAIRINGS = (("cluster02", "P8"), ("cluster04", "P12"), ("cluster04", "P8"))


def run(options: Options) -> str:
    rows, losses = [], []
    for trace, block in _PAIRINGS[: 1 if options.quick else None]:
        topology, path = options.file(lingjun.FILE), options.file(f"itp/{trace}.csv")
        if not topology or not path:
            return skipped(TITLE, f"itp/{trace}.csv" if topology else lingjun.FILE)
        site = lingjun.site(topology, block)
        work = jobs.from_trace(str(path), site).jobs[: 200 if options.quick else None]
        scores = []
        for rule, planner in (("Huddle", None), (kueue.NAME, kueue.decide)):
            done = replay(site, work, Rules(Policy(site.levels)), planner)
            racks = figures(site, [run for run in done.runs if run.job.pods > 1]).spread["rack"]
            mean, p95 = done.result.overall.mean_wait_seconds, done.result.overall.p95_wait_seconds
            used = done.result.utilisation
            pairing = f"{trace} on {block} ({len(site.cluster)} nodes)"
            rows.append((pairing, rule, f"{racks:.3f}", f"{mean:,.1f} s", f"{p95:,.0f} s", f"{used:.2%}"))
            scores.append((round(racks, 3), round(mean, 1), round(p95), -round(used, 4)))
        measures = zip(("racks", "mean wait", "p95 wait", "utilisation"), *scores, strict=True)
        losses += [f"{name} with {trace} on {block}" for name, ours, theirs in measures if ours > theirs]
    return section(
        TITLE,
        "The traces have arrivals, run times and GPU counts, but no topology: pairing them with Lingjun's "
        "blocks is our choice. Most jobs want one GPU, and none more than 8 nodes. Both rules take the queue "
        "in the same order, with no holds and no declared durations. Racks are the mean over gangs of several "
        "nodes, weighted by GPU-hours.",
        table(("replay", "rule", "racks", "mean wait", "p95 wait", "utilisation"), rows),
        f"Target, no worse than Kueue's rule on any of these: {verdict(not losses)}."
        + (f" Huddle loses on {'; '.join(losses)}." if losses else ""),
    )
