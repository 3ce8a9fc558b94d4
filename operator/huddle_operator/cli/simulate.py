"""`huddle simulate`: replays a trace, or generated jobs, through the real planner."""

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from huddle_operator.api import values
from huddle_operator.cli import options
from huddle_operator.errors import InputError

T = TypeVar("T")


def configure(parser: argparse.ArgumentParser) -> None:
    duration = _flag(values.duration)

    add_topology(group := parser.add_argument_group("cluster"), "4x16x8", "4x16x8")
    add = group.add_argument
    add("--failures", metavar="FILE", help="node faults to replay, as in the InfiniteHBD trace")

    group = parser.add_argument_group("jobs")
    add = group.add_argument
    add(
        "--trace",
        metavar="FILE",
        help="jobs from sacct, SWF, Helios, Acme, Philly, ITP, openb or kubectl get jobs (default: generated gangs)",
    )
    add("--jobs", metavar="N", type=positive, help="how many (default: the whole trace, or 1000)")
    add(
        "--load",
        metavar="SHARE",
        type=_flag(_load),
        help="demand as a share of the GPUs, or as a multiple of the trace's, such as 1.5x (default: 80%%, or 1x)",
    )
    add("--max-nodes", metavar="N", type=positive, help="largest generated gang (default: 128)")
    add("--seed", metavar="N", type=int, help="of all that is drawn at random (default: 0)")
    add("--durations", action="store_true", help="jobs declare their true run time")
    add_slowdown(group, "spread slows every job by this, such as block=10%%,rack=3%%, and each declares it")
    add("--priorities", metavar="N", type=positive, help="give each job one of N priorities at random")
    add("--required-level", metavar="LEVEL", help="each gang sits in one domain of this level")
    add("--preferred-level", metavar="LEVEL", help="each gang waits up to --max-wait for one such domain")
    add("--max-wait", metavar="DURATION", type=duration, default=0.0)

    add = parser.add_argument_group("policy").add_argument
    add("--teams", metavar="FILE", help="share the cluster between these Teams, and report by team")
    add("--hold-after", metavar="DURATION", type=duration, help="hold room for a gang that waits this long")
    add("--hold-min-pods", metavar="N", type=positive, default=1, help="only for gangs this large")
    add("--max-holds", metavar="N", type=positive, help="holds at one time (default: 4)")
    add("--preempt", action="store_true", help="evict gangs of lower priority, which then start over")
    add("--reserve", metavar="NODES", type=positive, help="reserve this many nodes")
    add("--reserve-from", metavar="DURATION", type=duration, default=0.0, help="after the first arrival")
    add("--reserve-for", metavar="DURATION", type=duration, default=math.inf, help="(default: for good)")
    add("--reserve-fill", action="store_true", help="draw waiting gangs into the reservation")

    group = parser.add_argument_group("latency-bounded pods, in place of a trace")
    options.add_latency(group)
    add = group.add_argument
    add("--nodes", metavar="FILE", help="a file or folder of Nodes, or of {name, allocatable_memory, cloud}")
    add("--pods", metavar="FILE", help="a file or folder of Deployments, which arrive in random order")

    options.add_output(parser)
    parser.add_argument("--compare", action="store_true", help="replay under Kueue's rule too")
    parser.add_argument("--runs", metavar="FILE", type=Path, help="write every run, as JSON Lines")
    parser.add_argument("--plot", metavar="FILE", type=Path, help="draw the result: .png, .svg or .pdf")
    parser.add_argument("--html", metavar="FILE", type=Path, help="a page with the cluster at peak load")


def add_topology(parser: argparse._ActionsContainer, default: str | None, otherwise: str) -> None:
    parser.add_argument(
        "--topology",
        metavar="FILE|BxRxN",
        default=default,
        help="a file that `huddle import topology` reads, openb's node list, node manifests, "
        f"or blocks x racks x nodes (default: {otherwise})",
    )
    parser.add_argument("--gpus-per-node", metavar="N", type=positive, help="where not given (default: 8)")


def add_slowdown(parser: argparse._ActionsContainer, meaning: str) -> None:
    parser.add_argument("--slowdown", metavar="LEVEL=N%,...", type=_flag(values.slowdown), help=meaning)


def run(args: argparse.Namespace) -> int:
    if any((args.latency_matrix, args.latency_names, args.nodes, args.pods)):
        return _run_latency_bounded(args)
    from huddle_operator.cli import replay

    return replay.run(args)


def _run_latency_bounded(args: argparse.Namespace) -> int:
    from huddle_operator.simulate import edge

    *first, last = others = ("trace", "teams", "slowdown", "failures", "compare", "runs", "plot", "html")
    if any(getattr(args, name) for name in others):
        raise InputError(f"--{', --'.join(first)} and --{last} do not apply to latency-bounded pods")
    needed = {"--latency-matrix": args.latency_matrix, "--nodes": args.nodes, "--pods": args.pods}
    if missing := [flag for flag, value in needed.items() if not value]:
        raise InputError(f"--latency-matrix, --nodes and --pods go together; add {' and '.join(missing)}")
    result = edge.replay(args.latency_matrix, args.latency_names, args.nodes, args.pods, args.seed or 0)
    print(json.dumps(result) if args.output == "json" else "\n".join(edge.lines(result)))
    return 0


def _flag(parse: Callable[[str], T]) -> Callable[[str], T]:
    def checked(text: str) -> T:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


positive = _flag(lambda text: values.count(text, least=1))


def _load(text: str) -> tuple[float, bool]:
    """Return the load, and whether it is a multiple of the trace's own."""
    relative = text.endswith("x")
    try:
        load = float(text[:-1] if text.endswith(("%", "x")) else text) / (100 if text.endswith("%") else 1)
    except ValueError:
        load = math.nan
    if not 0.001 <= load <= (1000 if relative else 10):
        raise InputError(
            f"{values.shown(text)} is not a share from 0.001 to 10, such as 0.8 or 80%, or a multiple such as 1.5x"
        )
    return load, relative
