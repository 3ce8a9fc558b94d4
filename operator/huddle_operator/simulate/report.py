"""A replay's result as text and as JSON."""

from dataclasses import asdict
from typing import Any

from pydantic.alias_generators import to_camel
from rich import box
from rich.table import Table

from huddle_operator.simulate.result import Result


def span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f}{unit}"
    return f"{seconds:.0f}s"


def summary(result: Result) -> dict[str, str]:
    lines = {
        "Cluster": f"{result.nodes:,} nodes, {result.gpus:,} GPUs",
        "Jobs": f"{result.overall.gangs:,} finished in {span(result.seconds)}",
        "Utilisation": f"{result.utilisation:.1%}",
        "Proven optimal": f"{result.proven:.1%}",
        "Planning": f"{result.planning_seconds:.1f}s of CPU",
    }
    if result.never_started:
        lines["Never started"] = f"{result.never_started:,}, for want of nodes that could hold them"
    if result.evictions:
        lines["Evictions"] = f"{result.evictions:,}, which lost {result.lost_gpu_hours:,.0f} GPU-hours"
    return lines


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


def as_json(result: Result) -> dict[str, Any]:
    return asdict(result, dict_factory=lambda fields: {to_camel(name): value for name, value in fields})
