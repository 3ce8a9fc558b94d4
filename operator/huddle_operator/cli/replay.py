"""What `huddle simulate` does with a trace or generated jobs. It is apart so that --help need not import it."""

import argparse
import json
import math
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from huddle_operator.errors import InputError
from huddle_operator.files.text import MANIFEST_SUFFIXES
from huddle_operator.simulate import jobs, report, site
from huddle_operator.simulate.jobs import Job
from huddle_operator.simulate.replay import NAMESPACE, Replay, Rules, replay
from huddle_operator.simulate.site import Site
from huddle_operator.views.page import write_page
from huddle_placement.model.fill import FillPolicy
from huddle_placement.model.gang import Policy
from huddle_placement.model.snapshot import Reservation

_GENERATED_JOBS, _MOST_JOBS = 1000, 1_000_000


def run(args: argparse.Namespace) -> int:
    _check(args)
    where = _site(args)
    work = _jobs(args, where)
    if any(job.shape.asks for job in work):
        where = where.with_cards()
    rules = _rules(args, where)
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Replaying", total=len(work))
        done = replay(where, work, rules, progress=lambda settled: bar.update(task, completed=settled))
    _print(done, args.output)
    if args.plot or args.html:
        _draw(done, where, args)
    return 0


def _check(args: argparse.Namespace) -> None:
    """Refuses what would otherwise be ignored, or fail only after a long replay."""
    if bool(args.preferred_level) != bool(args.max_wait):
        raise InputError("--preferred-level and --max-wait go together")
    if args.hold_after is None and args.hold_min_pods > 1:
        raise InputError("--hold-min-pods needs --hold-after")
    if not args.reserve and (args.reserve_from or args.reserve_for < math.inf or args.reserve_fill):
        raise InputError("--reserve-from, --reserve-for and --reserve-fill need --reserve")
    if not args.trace and (args.jobs or 0) > _MOST_JOBS:
        raise InputError(f"--jobs: at most {_MOST_JOBS:,} can be generated")
    if args.gpus_per_node > 1024:
        raise InputError("--gpus-per-node: at most 1024")
    if args.plot:
        from huddle_operator.simulate import plot  # matplotlib takes half a second to import

        plot.format_of(args.plot)
    for path in filter(None, (args.plot, args.html)):
        if not path.parent.is_dir() or path.is_dir():
            raise InputError(f"{path}: not a file in a folder that exists")


def _site(args: argparse.Namespace) -> Site:
    if site.is_layout(args.topology):
        return site.generated(args.topology, args.gpus_per_node)
    path = Path(args.topology)
    if path.suffix.lower() in MANIFEST_SUFFIXES or path.is_dir():
        found = site.from_manifests(args.topology)
    else:
        found = site.from_table(args.topology, args.gpus_per_node)
    if not found.gpus:
        raise InputError(f"{args.topology}: no node in service has a GPU")
    return found


def _jobs(args: argparse.Namespace, where: Site) -> list[Job]:
    if args.trace:
        work = jobs.from_trace(args.trace, where)[: args.jobs]
    else:
        work = jobs.generate(where, args.jobs or _GENERATED_JOBS, args.load, args.max_nodes, args.seed)
    if args.priorities:
        return jobs.with_priorities(work, args.priorities, args.seed)
    if args.preempt and len({job.priority for job in work}) == 1:
        raise InputError("--preempt: all jobs have the same priority; add --priorities 3")
    return work


def _rules(args: argparse.Namespace, where: Site) -> Rules:
    policy = Policy(
        where.levels,
        preempts=args.preempt,
        hold_after=math.inf if args.hold_after is None else args.hold_after,
        hold_min_pods=args.hold_min_pods,
        max_holds=args.max_holds,
    )
    return Rules(
        policy,
        args.durations,
        where.level(args.required_level, "--required-level") if args.required_level else None,
        where.level(args.preferred_level, "--preferred-level") if args.preferred_level else None,
        args.max_wait,
        _reservation(args, where) if args.reserve else None,
    )


def _reservation(args: argparse.Namespace, where: Site) -> Reservation:
    if args.reserve > (most := int((where.cluster.allocatable(where.gpu) > 0).sum())):
        raise InputError(f"--reserve: only {most:,} nodes have GPUs")
    return Reservation(
        "reserved",
        frozenset([NAMESPACE]),
        args.reserve,
        levels=where.levels,
        start=args.reserve_from,
        end=args.reserve_from + args.reserve_for,
        fill=FillPolicy() if args.reserve_fill else None,
    )


def _print(done: Replay, output: str) -> None:
    if output == "json":
        print(json.dumps(report.as_json(done.result)))
        return
    for label, value in report.summary(done.result).items():
        print(f"{label + ':':<16}{value}")
    print()
    Console(highlight=False, markup=False).print(report.by_size(done.result))


def _draw(done: Replay, where: Site, args: argparse.Namespace) -> None:
    from huddle_operator.simulate import plot

    if args.plot:
        try:
            args.plot.write_bytes(plot.draw(done.result, plot.format_of(args.plot)))
        except OSError as error:
            raise InputError(f"{args.plot}: cannot be written: {error.strerror}") from None
    if args.html:
        write_page(
            args.html,
            "A replay, with the cluster at peak load",
            done.peak,
            where.levels,
            plots=[plot.draw(done.result, "svg").decode()],
            summary=report.summary(done.result),
        )
