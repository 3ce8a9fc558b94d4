"""Draws one replay, or the same replay under two rules."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from huddle_operator.errors import InputError
from huddle_operator.simulate.replay import Replay
from huddle_operator.simulate.result import HOUR, Result

FORMATS = ("png", "svg", "pdf")


def format_of(path: Path) -> str:
    if (suffix := path.suffix.lower().lstrip(".")) not in FORMATS:
        raise InputError(f"{path}: a plot's name must end in .png, .svg or .pdf")
    return suffix


def draw(result: Result, form: str) -> bytes:
    """Show use and queue over time, and then waits and spread by gang size."""
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    use, queue, waits, spread = (figure.add_subplot(2, 2, place) for place in range(1, 5))
    hours = [sample.seconds / HOUR for sample in result.series]
    use.fill_between(hours, [100 * s.busy_gpus / max(result.gpus, 1) for s in result.series], step="post")
    use.set(title="GPUs in use", xlabel="hours", ylabel="%", ylim=(0, 100))
    queue.fill_between(hours, [s.waiting_gpus for s in result.series], step="post", color="C1")
    queue.set(title="GPUs waited for", xlabel="hours", ylim=(0, None))

    sizes, groups = list(result.by_size), result.by_size.values()
    mean, p95 = [g.mean_wait_seconds / HOUR for g in groups], [g.p95_wait_seconds / HOUR for g in groups]
    _bars(waits, sizes, {"mean": mean, "95th percentile": p95})
    waits.set(title="Wait", ylabel="hours")
    levels = list(result.overall.spread)
    _bars(spread, sizes, {level: [g.spread[level] for g in groups] for level in levels[:-1] or levels})
    spread.set(title="Domains used", ylabel="mean, by GPU-hours")
    return _image(figure, form)


def draw_comparison(replays: Mapping[str, Replay], form: str) -> bytes:
    """Show how the lost GPU-hours add up under each rule, and the waits by gang size."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    lost, waits = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    for name, done in replays.items():
        runs = sorted(done.runs, key=lambda run: run.end)
        so_far = np.cumsum([0.0, *(run.lost_gpu_hours for run in runs)])
        lost.step([0.0, *(run.end / HOUR for run in runs)], so_far, where="post", label=name)
    lost.set(title="Lost GPU-hours", xlabel="hours", ylim=(0, None))
    lost.legend(frameon=False)
    by_rule = {name: done.result.by_size for name, done in replays.items()}
    sizes = [size for size in next(iter(by_rule.values())) if all(size in each for each in by_rule.values())]
    _bars(waits, sizes, {n: [each[s].p95_wait_seconds / HOUR for s in sizes] for n, each in by_rule.items()})
    waits.set(title="Wait, 95th percentile", ylabel="hours")
    return _image(figure, form)


def _image(figure: Figure, form: str) -> bytes:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format=form, dpi=120)
    return image.getvalue()


def _bars(axes: Axes, sizes: list[str], heights: dict[str, list[float]]) -> None:
    places, width = np.arange(len(sizes)), 0.8 / len(heights)
    for i, (label, values) in enumerate(heights.items()):
        axes.bar(places - 0.4 + (i + 0.5) * width, values, width, label=label.replace("$", r"\$"))
    axes.set_xticks(places, sizes)
    axes.set(xlabel="pods in the gang", ylim=(0, None))
    axes.legend(frameon=False)
