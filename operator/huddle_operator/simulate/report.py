"""A replay's result as text and as JSON."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from pydantic.alias_generators import to_camel

from huddle_operator.simulate import kueue
from huddle_operator.simulate.result import Result
from huddle_operator.views.terminal import Table


def span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f}{unit}"
    return f"{seconds:.0f}s"


def summary(result: Result, *, with_teams: bool = False) -> dict[str, str]:
    lines = {
        "Cluster": f"{result.nodes:,} nodes, {result.gpus:,} GPUs",
        "Jobs": f"{result.overall.gangs:,} finished in {span(result.seconds)}",
        "Utilisation": f"{result.utilisation:.1%}",
        "Proven optimal": f"{result.proven:.1%}",
        "Planning": f"{result.planning_seconds:.1f}s of CPU",
    }
    if result.never_started:
        limits = ", or as they are above their team's limit" if with_teams else ""
        lines["Never started"] = f"{result.never_started:,}, for want of nodes that could hold them{limits}"
    stops = {
        "Evictions": result.evictions,
        "Reclaims": result.reclaims,
        "Shrinks": result.shrinks,
        "Moves": result.moves,
        "Hit by a fault": result.failures,
    }
    lines |= {label: f"{count:,}" for label, count in stops.items() if count}
    if result.lost_gpu_hours:
        lines["Lost"] = f"{result.lost_gpu_hours:,.0f} GPU-hours, to spread and restarts"
    return lines


def comparison(huddle: Result, rival: Result) -> Table:
    """Return the two results side by side."""
    largest = list(huddle.by_size.keys() & rival.by_size.keys())
    measures: list[tuple[str, Callable[[Result], float], Callable[[float], str]]] = [
        ("lost GPU-hours", lambda r: r.lost_gpu_hours, "{:,.0f}".format),
        ("mean time from submission to end", lambda r: r.overall.mean_completion_seconds, span),
        ("mean wait", lambda r: r.overall.mean_wait_seconds, span),
        ("utilisation", lambda r: r.utilisation, "{:.1%}".format),
    ]
    if size := max(largest, key=lambda size: int(size.partition("-")[0]), default=""):
        measures.append((f"p95 wait at {size} pods", lambda r: r.by_size[size].p95_wait_seconds, span))
    rows: list[tuple[str, ...]] = []
    for label, measure, show in measures:
        ours, theirs = measure(huddle), measure(rival)
        rows.append((label, show(ours), show(theirs), f"{ours / theirs:.2f}" if theirs else ""))
    return Table("", ("", "Huddle", kueue.NAME, "ratio"), rows)


def by_size(result: Result) -> Table:
    levels, rows = list(result.overall.spread), []
    for size, each in (*result.by_size.items(), ("all", result.overall)):
        waits = span(each.mean_wait_seconds), span(each.p95_wait_seconds)
        spread = (f"{each.spread[level]:.2f}" for level in levels)
        rows.append((size, f"{each.gangs:,}", f"{each.gpu_hours:,.0f}", *waits, *spread))
    return Table("", ("pods", "gangs", "GPU-hours", "mean wait", "p95 wait", *levels), rows)


def by_team(result: Result) -> Table:
    """Return a row for each team. Children are indented below their parent."""
    indents: dict[str, str] = {}
    rows = []
    for team in result.teams:
        indent = indents[team.name] = indents[team.parent] + "  " if team.parent else ""
        hours = (f"{n:,.0f}" for n in (team.gpu_hours, team.borrowed_gpu_hours, team.lost_gpu_hours))
        waits = span(team.mean_wait_seconds), span(team.p95_wait_seconds)
        rows.append((indent + team.name, f"{team.guaranteed_gpus:,g}", f"{team.gangs:,}", *hours, *waits))
    headers = ("team", "guarantee", "gangs", "GPU-hours", "borrowed", "lost", "mean wait", "p95 wait")
    return Table("", headers, rows)


def as_json(result: Any) -> dict[str, Any]:
    """Return the fields of a dataclass, such as a Result, with their names in camel case."""
    return asdict(result, dict_factory=lambda fields: {to_camel(name): value for name, value in fields})
