"""Finds the flags and columns that `huddle simulate` was given, but that changed nothing."""

import argparse
import math
from collections.abc import Iterator, Sequence

from huddle_operator.files.faults import Fault
from huddle_operator.simulate import site
from huddle_operator.simulate.jobs import NAMESPACE, Trace
from huddle_operator.simulate.result import Result
from huddle_operator.simulate.site import Site
from huddle_operator.simulate.teams import leaves
from huddle_operator.words import counted, listed
from huddle_placement.model.teams import Team


def without_effect(
    args: argparse.Namespace,
    where: Site,
    trace: Trace,
    faults: Sequence[Fault],
    teams: Sequence[Team],
    result: Result,
) -> list[str]:
    """Return a sentence for each. In `args`, a flag that was left out is None or false."""
    found = [*_flags(args, trace), *_levels(args, where), *_columns(args, trace), *_teams(teams, trace)]
    if args.failures and not any(fault.start <= result.seconds for fault in faults):
        found.append(
            ("--failures", f"no fault begins in the {result.seconds / 86400:.1f} days of the replay")
        )
    if (extra := len({fault.node for fault in faults}) - len(where.cluster)) > 0:
        found.append(("part of --failures", f"it names {counted(extra, 'server')} more than there are nodes"))
    return [f"{what} has no effect: {why}" for what, why in found]


def _flags(args: argparse.Namespace, trace: Trace) -> Iterator[tuple[str, str]]:
    declared = all(job.declared_duration < math.inf for job in trace.jobs)
    causes = (
        ("max_nodes", args.trace, "the trace gives the jobs"),
        ("seed", args.trace and not (args.priorities or args.failures), "nothing is drawn at random"),
        ("gpus_per_node", site.is_manifests(args.topology), "the nodes say how many they have"),
        ("max_holds", args.hold_after is None, "it needs --hold-after"),
    )
    for name, idle, why in causes:
        if idle and getattr(args, name) is not None:
            yield "--" + name.replace("_", "-"), why
    if args.durations and declared:
        yield "--durations", "every job has a declared_duration"
    for name in ("hold_after", "preempt", "reserve", "preferred_level", "teams") if args.compare else ():
        if getattr(args, name):
            yield f"under Kueue's rule, --{name.replace('_', '-')}", "only its choice of nodes is replayed"


def _levels(args: argparse.Namespace, where: Site) -> Iterator[tuple[str, str]]:
    tree = where.cluster.tree(where.levels)
    for word, share in (args.slowdown or {}).items():
        if share and len(tree.starts[tree.depth(where.level(word))]) == 1:
            yield f"--slowdown for {word}", f"the cluster has one {word}"


def _columns(args: argparse.Namespace, trace: Trace) -> Iterator[tuple[str, str]]:
    if trace.unread_columns:
        yield f"the trace's {listed(trace.unread_columns, 20)}", "Huddle reads no such column"
    stops = args.slowdown or args.failures or args.preempt or args.required_level or args.teams
    if not stops and any(job.restart_cost < math.inf for job in trace.jobs):
        yield "the column restart_cost", "no job is stopped or moved; add --slowdown, --failures or --preempt"
    if args.priorities and any(job.priority for job in trace.jobs):
        yield "the trace's priority", "--priorities replaces it"
    if any(job.min_pods for job in trace.jobs):
        if not any(0 < job.min_pods < job.pods for job in trace.jobs):
            yield "the column min_gpu", "no job could do with fewer pods, and a pod is never made smaller"
        elif args.compare:
            yield "under Kueue's rule, the column min_gpu", "only its choice of nodes is replayed"


def _teams(teams: Sequence[Team], trace: Trace) -> Iterator[tuple[str, str]]:
    named = {job.team for job in trace.jobs}
    if teams and named.isdisjoint(team.name for team in teams):
        cause = (
            "the trace names no team" if named == {NAMESPACE} else f"the trace's are {listed(sorted(named))}"
        )
        yield "--teams", f"no job belongs to one of them; {cause}"
    elif idle := [name for name in leaves(teams) if name not in named]:
        yield "part of --teams", f"no job belongs to {listed(idle)}"
