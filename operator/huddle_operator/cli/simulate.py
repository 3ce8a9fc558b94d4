"""`huddle simulate`: replays a trace, or generated jobs, through the real planner."""

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from huddle_operator.api import values
from huddle_operator.cli.options import add_output
from huddle_operator.errors import InputError
from huddle_operator.files.text import MANIFEST_SUFFIXES
from huddle_operator.simulate import edge, jobs, report, site
from huddle_operator.simulate.jobs import Job
from huddle_operator.simulate.replay import NAMESPACE, Replay, Rules, replay
from huddle_operator.simulate.site import Site
from huddle_operator.views.page import write_page
from huddle_placement.gang import Policy
from huddle_placement.queue.fill import FillPolicy
from huddle_placement.snapshot import Reservation

T = TypeVar("T")

_GENERATED_JOBS, _MOST_JOBS = 1000, 1_000_000


def configure(parser: argparse.ArgumentParser) -> None:
    positive, duration = _flag(lambda text: values.count(text, least=1)), _flag(values.duration)

    add = parser.add_argument_group("cluster").add_argument
    add(
        "--topology",
        metavar="FILE|BxRxN",
        default="4x16x8",
        help="a table of hosts and their domains, openb's node list, node manifests, "
        "or blocks x racks x nodes (default: %(default)s)",
    )
    add("--gpus-per-node", metavar="N", type=positive, default=8, help="where not given (default: 8)")

    add = parser.add_argument_group("jobs").add_argument
    add("--trace", metavar="FILE", help="ITP jobs or openb pods (default: generated gangs)")
    add("--jobs", metavar="N", type=positive, help="how many (default: the whole trace, or 1000)")
    add("--load", metavar="SHARE", type=_flag(_load), default=0.8, help="generated demand (default: 80%%)")
    add("--max-nodes", metavar="N", type=positive, default=128, help="largest generated gang (default: 128)")
    add("--seed", metavar="N", type=int, default=0, help="of all that is drawn at random (default: 0)")
    add("--durations", action="store_true", help="jobs declare their true run time")
    add("--priorities", metavar="N", type=positive, help="give each job one of N priorities at random")
    add("--required-level", metavar="LEVEL", help="each gang sits in one domain of this level")
    add("--preferred-level", metavar="LEVEL", help="each gang waits up to --max-wait for one such domain")
    add("--max-wait", metavar="DURATION", type=duration, default=0.0)

    add = parser.add_argument_group("policy").add_argument
    add("--hold-after", metavar="DURATION", type=duration, help="hold room for a gang that waits this long")
    add("--max-holds", metavar="N", type=positive, default=4, help="holds at one time (default: 4)")
    add("--preempt", action="store_true", help="evict gangs of lower priority, which then start over")
    add("--reserve", metavar="NODES", type=positive, help="reserve this many nodes")
    add("--reserve-from", metavar="DURATION", type=duration, default=0.0, help="after the first arrival")
    add("--reserve-for", metavar="DURATION", type=duration, default=math.inf, help="(default: for good)")
    add("--reserve-fill", action="store_true", help="draw waiting gangs into the reservation")

    edge.configure(parser)
    add_output(parser)
    parser.add_argument("--plot", metavar="FILE", type=Path, help="draw the result: .png, .svg or .pdf")
    parser.add_argument("--html", metavar="FILE", type=Path, help="a page with the cluster at peak load")


def run(args: argparse.Namespace) -> int:
    if edge.wanted(args):
        if args.trace or args.plot or args.html:
            raise InputError("--trace, --plot and --html do not apply to latency-bounded pods")
        return edge.run(args)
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


def _flag(parse: Callable[[str], T]) -> Callable[[str], T]:
    def checked(text: str) -> T:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


def _load(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0.001 <= share <= 10:
        raise InputError(f"{values.shown(text)} is not a share from 0.001 to 10, such as 0.8 or 80%")
    return share


def _check(args: argparse.Namespace) -> None:
    """Refuses what would otherwise be ignored, or fail only after a long replay."""
    if bool(args.preferred_level) != bool(args.max_wait):
        raise InputError("--preferred-level and --max-wait go together")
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
    hold_after = math.inf if args.hold_after is None else args.hold_after
    return Rules(
        Policy(where.levels, preempts=args.preempt, hold_after=hold_after, max_holds=args.max_holds),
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
