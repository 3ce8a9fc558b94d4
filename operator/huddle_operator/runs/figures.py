"""Sums a record by team and by period. What lasts from one period into the next is split between them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from huddle_operator.runs.load import Floats, Record, Rows
from huddle_operator.simulate.result import HOUR

Places = NDArray[np.intp]


@dataclass(frozen=True, slots=True)
class Figures:
    """A job and its wait count in the period in which it first started."""

    jobs: int
    never_started: int  # gangs that were withdrawn while they waited, or that still wait
    gpu_hours: float
    scattered_gpu_hours: float | None  # this and the idle hours are None if the nodes are not known
    lost_gpu_hours: float
    idle_gpu_hours: float | None
    mean_wait_seconds: float
    p95_wait_seconds: float


def lost_share(runs: Rows) -> Floats:
    """Return the share of each run's time that was not work."""
    seconds = runs["end"] - runs["start"]
    stated = 1 - np.divide(runs["work"], seconds, out=np.ones(len(runs)), where=seconds > 0)
    share: Floats = np.where(np.isnan(runs["work"]), runs["price"] / (1 + runs["price"]), stated.clip(0, 1))
    return share


def job_waits(record: Record) -> Floats:
    """Return each job's wait. It lasts until the start of its last run, less earlier runs whose work was kept."""
    runs, firsts = record.runs, record.firsts
    if not len(runs):
        return np.zeros(0)
    counts = np.diff(firsts, append=len(runs))
    lasts, worked = firsts + counts - 1, runs["work"] != 0
    so_far = np.cumsum(worked)
    kept = so_far > np.repeat(so_far[firsts] - worked[firsts], counts)  # from a job's first work onwards
    kept[lasts] = False
    ran = np.add.reduceat((runs["end"] - runs["start"]) * kept, firsts)
    waits: Floats = np.maximum(runs["start"][lasts] - runs["submitted"][lasts] - ran, 0.0)
    return waits


class _Idleness:
    """The GPUs that were free while gangs waited, up to as many as those gangs asked for.

    They are shared among the waiting gangs by size. A gang larger than the cluster does not count.
    """

    def __init__(self, record: Record) -> None:
        runs, waits = record.runs, record.waits
        since = np.roll(runs["end"], 1)
        since[record.firsts] = runs["submitted"][record.firsts]
        start, end = np.concatenate((since, waits["start"])), np.concatenate((runs["start"], waits["end"]))
        gpus, teams = (np.concatenate((runs[field], waits[field])) for field in ("gpus", "team"))
        changed_at, capacity = np.array(sorted(record.network.changes, key=lambda change: change[0])).T
        real = (start < end) & (gpus <= capacity.max())
        self.start, self.end, self.gpus, self.teams = start[real], end[real], gpus[real], teams[real]
        blind = np.array([*record.gaps, (-math.inf, record.start)]).T
        edges = (self.start, self.end, runs["start"], runs["end"], changed_at, blind.ravel(), [record.end])
        self._times = times = np.unique(np.concatenate(edges))[1:]
        asked = _level(times, self.start, self.end, self.gpus).round(3)
        free = capacity[changed_at.searchsorted(times, "right") - 1]
        free -= _level(times, runs["start"], runs["end"], runs["gpus"])
        free[_level(times, blind[0], blind[1], np.ones(len(blind[0]))) > 0] = 0
        share = np.divide(free.clip(0, asked.clip(0)), asked, out=np.zeros(len(times)), where=asked > 0)
        self._so_far = np.concatenate(([0.0], np.cumsum(share[:-1] * np.diff(times))))

    def seconds(self, start: Floats, end: Floats) -> Floats:
        """Return the idle GPU-seconds that fall to each GPU that was waited for between these times."""
        return np.interp(end, self._times, self._so_far) - np.interp(start, self._times, self._so_far)


def _level(times: Floats, start: Floats, end: Floats, amounts: Floats) -> Floats:
    """Return the sum of the amounts that last from `start` until `end`, at each of these sorted times."""
    up, down = (np.bincount(times.searchsorted(at), amounts, len(times)) for at in (start, end))
    return np.cumsum(up - down, dtype=np.float64)


def _split(edges: Floats, start: Floats, end: Floats) -> tuple[Places, Places, Floats, Floats]:
    """Cut spans of time at the edges. Return each piece's span, its period, its start and its end."""
    first = edges.searchsorted(start, "right") - 1
    counts = np.maximum(edges.searchsorted(end, "left") - first, 1)
    span = np.repeat(np.arange(len(start)), counts)
    period = first[span] + np.arange(len(span)) - np.repeat(np.cumsum(counts) - counts, counts)
    return span, period, np.maximum(start[span], edges[period]), np.minimum(end[span], edges[period + 1])


class Sums:
    """A record's figures, for periods that are calendar months (`M`), days (`D`) or hours (`h`) in UTC."""

    def __init__(self, record: Record, unit: str) -> None:
        self._record = record
        seconds = np.array([math.floor(record.earliest), math.floor(record.end)], "datetime64[s]")
        ends = seconds.astype(f"datetime64[{unit}]")
        periods = np.arange(ends[0], ends[1] + 2)
        self.periods: list[str] = periods[:-1].astype(str).tolist()
        self.edges = periods.astype("datetime64[s]").astype(np.float64)

    def _cell(self, teams: Floats, periods: Places) -> Places:
        return teams.astype(np.intp) * len(self.periods) + periods

    def _period_of(self, times: Floats) -> Places:
        return self.edges.searchsorted(times, "right") - 1

    @cached_property
    def _amounts(self) -> dict[str, tuple[Places, Floats]]:
        """The parts of each figure, with the cell of team and period that each falls in."""
        record, runs, firsts = self._record, self._record.runs, self._record.firsts
        run, period, start, end = _split(self.edges, runs["start"], runs["end"])
        cells, hours = self._cell(runs["team"][run], period), runs["gpus"][run] * (end - start) / HOUR
        never = record.waits[~np.isin(record.waits["key"], runs["key"])]
        never = never[np.unique(never["key"], return_index=True)[1]]
        amounts = {
            "held": (cells, hours),
            "scattered": (cells, hours * runs["scattered"][run]),
            "lost": (cells, hours * lost_share(runs)[run]),
            "waits": (
                self._cell(runs["team"][firsts], self._period_of(runs["start"][firsts])),
                job_waits(record),
            ),
            "never": (self._cell(never["team"], self._period_of(never["start"])), np.ones(len(never))),
            "idle": (cells[:0], hours[:0]),
        }
        if record.network.levels:
            idle = _Idleness(record)
            wait, period, start, end = _split(self.edges, idle.start, idle.end)
            hours = idle.gpus[wait] * idle.seconds(start, end) / HOUR
            amounts["idle"] = self._cell(idle.teams[wait], period), hours
        return amounts

    def by(self, *, team: bool = False, period: bool = False) -> Iterator[tuple[str, str, Figures]]:
        """Yield the team, the period and the figures of each group that has any. What is not asked for is ""."""
        groups: dict[int, dict[str, Floats]] = {} if team or period else {0: {}}
        for name, (cells, amounts) in self._amounts.items():
            group = (cells - cells % len(self.periods)) * team + cells % len(self.periods) * period
            order = group.argsort(kind="stable")
            found, starts = np.unique(group[order], return_index=True)
            for cell, part in zip(found.tolist(), np.split(amounts[order], starts[1:]), strict=False):
                groups.setdefault(cell, {})[name] = part
        for cell, parts in groups.items():
            row, column = divmod(cell, len(self.periods))
            yield (
                self._record.teams[row] if team else "",
                self.periods[column] if period else "",
                self._sum(parts),
            )

    def _sum(self, parts: dict[str, Floats]) -> Figures:
        def total(name: str) -> float:
            return round(float(parts[name].sum()), 6) if name in parts else 0.0

        waits, placed = parts.get("waits", np.zeros(0)), bool(self._record.network.levels)
        return Figures(
            jobs=len(waits),
            never_started=int(total("never")),
            gpu_hours=total("held"),
            scattered_gpu_hours=total("scattered") if placed else None,
            lost_gpu_hours=total("lost"),
            idle_gpu_hours=total("idle") if placed else None,
            mean_wait_seconds=round(float(waits.mean()), 6) if len(waits) else 0.0,
            p95_wait_seconds=round(float(np.percentile(waits, 95)), 6) if len(waits) else 0.0,
        )


@dataclass(frozen=True, slots=True)
class Report:
    start: float
    end: float
    total: Figures
    teams: dict[str, Figures]  # by name
    months: dict[str, Figures]  # in order of time
    team_months: dict[str, dict[str, Figures]]
    is_priced: bool
    notes: list[str]


def report_of(record: Record) -> Report:
    sums = Sums(record, "M")
    teams = dict(sorted((team, figures) for team, _, figures in sums.by(team=True)))
    team_months: dict[str, dict[str, Figures]] = {team: {} for team in teams}
    for team, month, figures in sorted(sums.by(team=True, period=True)):
        team_months[team][month] = figures
    months = dict(sorted((month, figures) for _, month, figures in sums.by(period=True)))
    total = next(sums.by())[2]
    return Report(
        record.start, record.end, total, teams, months, team_months, record.is_priced, _notes(record)
    )


def _notes(record: Record) -> list[str]:
    notes = []
    if not record.network.levels:
        notes.append("The file does not describe its nodes. Give --topology to see spread and idle GPUs.")
    elif len(record.network.levels) == 1:
        notes.append("The nodes have no network levels that Huddle knows. Give --topology to see spread.")
    elif not record.is_priced:
        notes.append(
            "Nothing says what spread costs. To see what is lost, add --slowdown, such as block=10%,rack=3%."
        )
    if record.gaps:
        hours = sum(end - start for start, end in record.gaps) / HOUR
        notes.append(
            f"Gaps in the record: {len(record.gaps):,}, of {hours:,.2f} hours in all. No idle GPU is counted in them, "
            "and a job that came and went within one may be missing."
        )
    return [*notes, *record.notes]
