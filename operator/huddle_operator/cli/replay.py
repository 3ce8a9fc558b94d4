"""What `huddle simulate` does with a trace or generated jobs. It is apart so that --help need not import it."""

import argparse
import json
import math
import sys
from collections.abc import Iterator
from dataclasses import replace

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from huddle_operator.cli.no_effect import without_effect
from huddle_operator.errors import InputError, for_terminal
from huddle_operator.files import runs
from huddle_operator.files.faults import read_faults
from huddle_operator.files.output import check_target, write_file
from huddle_operator.read.slowdown import slowdown_by_level
from huddle_operator.simulate import faults, jobs, kueue, report, site, teams
from huddle_operator.simulate.jobs import Trace
from huddle_operator.simulate.replay import Planner, Replay, Rules, World, replay
from huddle_operator.simulate.site import Site
from huddle_operator.views.page import write_page
from huddle_operator.views.terminal import Terminal
from huddle_placement.model.fill import FillPolicy
from huddle_placement.model.gang import Policy
from huddle_placement.model.snapshot import Reservation
from huddle_placement.model.teams import Team

_GENERATED_JOBS, _MOST_JOBS = 1000, 1_000_000
_GENERATED_LOAD, _GPUS_PER_NODE = 0.8, 8
#: The parser leaves these unset, so that a flag that is given to no effect can be reported.
_DEFAULTS = {"max_nodes": 128, "seed": 0, "max_holds": Policy().max_holds}


def run(given: argparse.Namespace) -> int:
    unset = {name: value for name, value in _DEFAULTS.items() if getattr(given, name) is None}
    _check(args := argparse.Namespace(**vars(given) | unset))
    where = site_of(args.topology, args.gpus_per_node)
    trace, sharing = _in_teams(args, _trace(args, where), where)
    for remark in (*where.remarks, *trace.remarks):
        print(for_terminal(remark), file=sys.stderr)
    work = _as_flagged(args, trace.jobs)
    if any(job.shape.card_requests for job in work):
        if args.compare:
            raise InputError("--compare: Kueue's rule has no shares of GPUs, which this trace asks for")
        where = where.with_cards()
    rules = replace(_rules(args, where, work), teams=sharing)
    recorded = read_faults(args.failures) if args.failures else []
    world = World(rules.slowdown, faults.on_site(recorded, where, args.seed))
    replays = {"Huddle": with_progress(where, work, rules, world)}
    if args.compare:
        rigid = [replace(job, min_pods=0) for job in work]
        replays[kueue.NAME] = with_progress(where, rigid, rules, world, kueue.decide)
    for remark in without_effect(given, where, trace, recorded, sharing, replays["Huddle"].result):
        print(f"warning: {for_terminal(remark)}", file=sys.stderr)
    _print(replays, args.output, with_teams=bool(sharing))
    if args.runs:
        write_file(args.runs, runs.encode(_lines(replays["Huddle"], where, world, trace.origin, args)))
    if args.plot or args.html:
        _draw(replays, where, args)
    return 0


def with_progress(
    where: Site, work: list[jobs.Job], rules: Rules, world: World, planner: Planner | None = None
) -> Replay:
    """Replay the jobs, with a progress bar if standard error is a terminal."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Replaying", total=len(work))
        return replay(where, work, rules, planner, world, lambda settled: bar.update(task, completed=settled))


def _check(args: argparse.Namespace) -> None:
    """Refuse what would otherwise be ignored, or fail only after a long replay."""
    if bool(args.preferred_level) != bool(args.max_wait):
        raise InputError("--preferred-level and --max-wait go together")
    if args.hold_after is None and args.hold_min_pods > 1:
        raise InputError("--hold-min-pods needs --hold-after")
    if not args.reserve and (args.reserve_from or args.reserve_for < math.inf or args.reserve_fill):
        raise InputError("--reserve-from, --reserve-for and --reserve-fill need --reserve")
    if not args.trace and (args.jobs or 0) > _MOST_JOBS:
        raise InputError(f"--jobs: at most {_MOST_JOBS:,} can be generated")
    if args.plot:
        from huddle_operator.simulate import plot  # matplotlib takes half a second to import

        plot.format_of(args.plot)
    for path in filter(None, (args.plot, args.html, args.runs)):
        check_target(path, (args.trace, args.topology, args.failures, args.teams))


def site_of(topology: str, gpus_per_node: int | None) -> Site:
    """Return the nodes that --topology and --gpus-per-node describe."""
    if (gpus := gpus_per_node or _GPUS_PER_NODE) > 1024:
        raise InputError("--gpus-per-node: at most 1024")
    if site.is_layout(topology):
        return site.generated(topology, gpus)
    found = site.from_manifests(topology) if site.is_manifests(topology) else site.from_file(topology, gpus)
    if not found.gpus:
        raise InputError(f"{topology}: no node in service has a GPU")
    return found


def _trace(args: argparse.Namespace, where: Site) -> Trace:
    load, relative = args.load or (_GENERATED_LOAD, False)
    if not args.trace:
        if relative:
            raise InputError(f"--load: {load:g}x needs --trace; for generated jobs give a share, such as 80%")
        return Trace(jobs.generate(where, args.jobs or _GENERATED_JOBS, load, args.max_nodes, args.seed))
    whole = jobs.from_trace(args.trace, where)
    trace = replace(whole, jobs=whole.jobs[: args.jobs])
    return jobs.at_load(trace, where, load, relative=relative) if args.load else trace


def _in_teams(args: argparse.Namespace, trace: Trace, where: Site) -> tuple[Trace, tuple[Team, ...]]:
    if not args.teams:
        return trace, ()
    trace, found = teams.join(trace, args.teams, where)
    return trace if args.trace else replace(trace, jobs=teams.dealt(trace.jobs, found, args.seed)), found


def _as_flagged(args: argparse.Namespace, work: list[jobs.Job]) -> list[jobs.Job]:
    if args.durations:
        work = jobs.with_true_durations(work)
    if args.priorities:
        return jobs.with_priorities(work, args.priorities, args.seed)
    if args.preempt and len({job.priority for job in work}) == 1:
        raise InputError("--preempt: all jobs have the same priority; add --priorities 3")
    return work


def _rules(args: argparse.Namespace, where: Site, work: list[jobs.Job]) -> Rules:
    policy = Policy(
        where.levels,
        preempts=args.preempt,
        hold_after=math.inf if args.hold_after is None else args.hold_after,
        hold_min_pods=args.hold_min_pods,
        max_holds=args.max_holds,
    )
    return Rules(
        policy,
        slowdown_by_level(where.levels, args.slowdown or {}, "--slowdown"),
        where.level(args.required_level, "--required-level") if args.required_level else None,
        where.level(args.preferred_level, "--preferred-level") if args.preferred_level else None,
        args.max_wait,
        _reservation(args, where, work) if args.reserve else None,
    )


def _reservation(args: argparse.Namespace, where: Site, work: list[jobs.Job]) -> Reservation:
    if args.reserve > (most := int((where.cluster.allocatable(where.gpu) > 0).sum())):
        raise InputError(f"--reserve: only {most:,} nodes have GPUs")
    return Reservation(
        "reserved",
        frozenset(job.team for job in work),
        args.reserve,
        levels=where.levels,
        start=args.reserve_from,
        end=args.reserve_from + args.reserve_for,
        fill=FillPolicy() if args.reserve_fill else None,
    )


def _print(replays: dict[str, Replay], output: str, *, with_teams: bool) -> None:
    result, rival = replays["Huddle"].result, replays.get(kueue.NAME)
    if output == "json":
        print(json.dumps(report.as_json(result) | ({"kueue": report.as_json(rival.result)} if rival else {})))
        return
    terminal = Terminal()
    terminal.summary(report.summary(result, with_teams=with_teams))
    tables = [report.by_size(result), *([report.by_team(result)] if with_teams else [])]
    for table in (*tables, *([report.comparison(result, rival.result)] if rival else [])):
        terminal.figures(table)


def _lines(
    done: Replay, where: Site, world: World, origin: float, args: argparse.Namespace
) -> Iterator[runs.Line]:
    """Yield the lines of a file of runs, with all that `huddle report` needs to know."""
    yield (nodes := where.as_line(origin))
    yield from faults.as_lines(world.faults, nodes, done.result.seconds)
    slowdown = site.slowdown_text(args.slowdown or {}, where.levels)
    yield from (run.record(origin, slowdown) for run in done.runs)


def _draw(replays: dict[str, Replay], where: Site, args: argparse.Namespace) -> None:
    from huddle_operator.simulate import plot

    done = replays["Huddle"]

    def image(form: str) -> bytes:
        return plot.draw_comparison(replays, form) if args.compare else plot.draw(done.result, form)

    if args.plot:
        write_file(args.plot, image(plot.format_of(args.plot)))
    if args.html:
        write_page(
            args.html,
            "A replay, with the cluster at peak load",
            done.peak,
            where.levels,
            plots=[image("svg").decode()],
            summary=report.summary(done.result, with_teams=bool(args.teams)),
        )
