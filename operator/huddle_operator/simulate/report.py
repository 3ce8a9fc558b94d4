"""A replay's result as text and as JSON."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from pydantic.alias_generators import to_camel
from rich import box
from rich.table import Table

from huddle_operator.errors import for_terminal
from huddle_operator.simulate import kueue
from huddle_operator.simulate.result import Result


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
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in ("", "Huddle", kueue.NAME, "ratio"):
        table.add_column(title.upper(), justify="right" if title else "left")
    largest = list(huddle.by_size.keys() & rival.by_size.keys())
    rows: list[tuple[str, Callable[[Result], float], Callable[[float], str]]] = [
        ("lost GPU-hours", lambda r: r.lost_gpu_hours, "{:,.0f}".format),
        ("mean time from submission to end", lambda r: r.overall.mean_completion_seconds, span),
        ("mean wait", lambda r: r.overall.mean_wait_seconds, span),
        ("utilisation", lambda r: r.utilisation, "{:.1%}".format),
    ]
    if size := max(largest, key=lambda size: int(size.partition("-")[0]), default=""):
        rows.append((f"p95 wait at {size} pods", lambda r: r.by_size[size].p95_wait_seconds, span))
    for label, measure, show in rows:
        ours, theirs = measure(huddle), measure(rival)
        table.add_row(label, show(ours), show(theirs), f"{ours / theirs:.2f}" if theirs else "")
    return table


def by_size(result: Result) -> Table:
    levels = list(result.overall.spread)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in ("pods", "gangs", "GPU-hours", "mean wait", "p95 wait", *levels):
        table.add_column(title.upper(), justify="left" if title == "pods" else "right", overflow="fold")
    for size, figures in (*result.by_size.items(), ("all", result.overall)):
        table.add_row(
            size,
            f"{figures.gangs:,}",
            f"{figures.gpu_hours:,.0f}",
            span(figures.mean_wait_seconds),
            span(figures.p95_wait_seconds),
            *(f"{figures.spread[level]:.2f}" for level in levels),
        )
    return table


def by_team(result: Result) -> Table:
    """Return a row for each team. Children are indented below their parent."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    titles = ("team", "guarantee", "gangs", "GPU-hours", "borrowed", "lost", "mean wait", "p95 wait")
    for title in titles:
        table.add_column(title.upper(), justify="left" if title == "team" else "right", overflow="fold")
    indents: dict[str, str] = {}
    for team in result.teams:
        indents[team.name] = indents[team.parent] + "  " if team.parent else ""
        hours = (team.gpu_hours, team.borrowed_gpu_hours, team.lost_gpu_hours)
        table.add_row(
            indents[team.name] + for_terminal(team.name),
            f"{team.guaranteed_gpus:,g}",
            f"{team.gangs:,}",
            *(f"{each:,.0f}" for each in hours),
            span(team.mean_wait_seconds),
            span(team.p95_wait_seconds),
        )
    return table


def as_json(result: Any) -> dict[str, Any]:
    """Return the fields of a dataclass, such as a Result, with their names in camel case."""
    return asdict(result, dict_factory=lambda fields: {to_camel(name): value for name, value in fields})
