"""Reads files of runs into arrays, one row for each run, so that a year of them fits in memory."""

import math
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from huddle_operator.api import values
from huddle_operator.errors import InputError, within
from huddle_operator.files.runs import (
    GangLine,
    GapLine,
    Line,
    NodesLine,
    NoteLine,
    Outcome,
    RunRecord,
    SeenLine,
    read_record,
)
from huddle_operator.files.text import name_of
from huddle_operator.read.slowdown import slowdown_by_level
from huddle_operator.runs.network import Network
from huddle_operator.words import counted
from huddle_placement.model.price import price

T = TypeVar("T")
Floats = NDArray[np.float64]
Rows = NDArray[np.void]

_LATEST = 2.0**32  # early in 2106
_RUN = np.dtype(
    [
        (name, np.float64)
        for name in (
            "key",  # the same for all runs of one job
            "team",  # this and the next two are places in a Record's lists
            "model",
            "slowdown",
            "submitted",
            "start",
            "end",
            "gpus",
            "nodes",  # how many
            "work",  # in seconds, or NaN if the file does not say
            "price",  # the share by which its spread lengthened it
            "scattered",  # 1 if it had more domains than it needed, at any level above the node
            "strange",  # 1 if it used a node that the topology lacks, so that its spread is not known
            "recorded",  # 1 if a recorder wrote it
            "finished",
        )
    ]
)
_WAIT = np.dtype([(name, np.float64) for name in ("key", "team", "start", "end", "gpus")])


@dataclass(frozen=True)
class Record:
    runs: Rows  # those of one job are together, in order of time
    firsts: NDArray[np.intp]  # the row of each job's first run
    waits: Rows  # those that led to no run, because the gang was withdrawn or still waits
    teams: list[str]
    models: list[str | None]
    slowdowns: list[tuple[float, ...]]  # each is by level, or empty if spread costs nothing
    network: Network
    start: float  # when the recording began, or else the first submission
    end: float
    gaps: list[tuple[float, float]]
    notes: list[str]

    @property
    def earliest(self) -> float:
        """The first submission, which may be before the recording began."""
        return float(
            min(self.runs["submitted"].min(initial=self.start), self.waits["start"].min(initial=math.inf))
        )

    @property
    def is_priced(self) -> bool:
        """Whether anything says what spread costs."""
        return any(self.slowdowns) or not np.isnan(self.runs["work"]).all()


class _Numbered(dict[T, int], Generic[T]):
    """Gives each key the next number when it is first looked up."""

    def __missing__(self, key: T) -> int:
        return self.setdefault(key, len(self))


def load(sources: Sequence[str], nodes: NodesLine | None, slowdown: Mapping[str, float]) -> Record:
    """Read the files as one. `nodes` overrule the files' own, and `slowdown` is for jobs that declare none."""
    loader = _Loader(nodes, slowdown)
    for source in sources:
        for number, line in read_record(source):
            try:
                loader.add(line)
            except InputError as error:
                raise InputError(f"{name_of(source)}:{number}: {error}") from None
    return loader.finish(", ".join(map(name_of, sources)))


class _Loader:
    def __init__(self, nodes: NodesLine | None, slowdown: Mapping[str, float]) -> None:
        self.network, self.fixed, self.default = Network(), nodes is not None, slowdown
        if nodes:
            self.network.update(nodes)
        self.runs, self.waits = array("d"), array("d")
        self.teams, self.models = _Numbered[str](), _Numbered[str | None]()
        self.slowdowns = _Numbered[tuple[float, ...]]()
        self.by_level: dict[str | None, tuple[float, ...]] = {}  # by the text that a job declares
        self.open: dict[str, GangLine] = {}
        self.began, self.seen = math.inf, -math.inf
        self.gaps: set[tuple[float, float]] = set()
        self.notes: dict[str, None] = {}
        self.counts: Counter[str] = Counter()
        self.stranger = ""

    def add(self, line: Line) -> None:
        match line:
            case RunRecord():
                self.open.pop(line.id or "", None)
                self._add_run(line)
            case GangLine():
                _check_times(submitted=line.submitted, since=line.since)
                before = self.open.pop(line.id, None)
                if line.is_open:
                    self.open[line.id] = line
                elif before and line.state == "Withdrawn":
                    self._add_wait(before, line.since)
            case SeenLine():
                _check_times(time=line.time)
                self.began, self.seen = min(self.began, line.time), max(self.seen, line.time)
            case NodesLine() if not self.fixed:
                levels = self.network.levels
                self.network.update(line)
                self.by_level = self.by_level if self.network.levels == levels else {}
            case GapLine():
                self.gaps.add((line.since, max(line.since, line.until)))
            case NoteLine():
                self.notes[line.text] = None

    def _add_run(self, run: RunRecord) -> None:
        if not -_LATEST < run.submitted <= run.start <= run.end < _LATEST:
            _check_times(submitted=run.submitted, start=run.start, end=run.end)
            raise InputError("start is earlier than submitted")
        model, cost, scattered, slowdown = None, 0.0, False, self._slowdown(run.slowdown)
        stranger = self.network.stranger_among(run.nodes) if self.network.levels else None
        if stranger is not None:
            self.counts["strangers"] += 1
            self.stranger = self.stranger or stranger
        elif self.network.levels and run.nodes:
            model = self.network.model_of(run.nodes)
            if len(run.nodes) > 1:
                used, least = self.network.spread(run.nodes, run.gpus, model)
                cost = price(slowdown, used, least)
                scattered = any(map(int.__gt__, used[:-1], least))
        self.counts["uncertain"] += bool(run.uncertain)
        self.runs.extend(
            (
                _key(run.id or run.job, "" if run.id else run.team, run.submitted),
                self.teams[run.team],
                self.models[model],
                self.slowdowns[slowdown],
                run.submitted,
                run.start,
                run.end,
                run.gpus,
                len(set(run.nodes)),
                math.nan if run.work is None else run.work,
                cost,
                scattered,
                stranger is not None,
                run.id is not None,
                run.outcome == Outcome.FINISHED,
            )
        )

    def _add_wait(self, line: GangLine, end: float) -> None:
        key = _key(line.id, "", line.submitted)
        self.waits.extend((key, self.teams[line.team], line.since, max(end, line.since), line.gpus))

    def _slowdown(self, declared: str | None) -> tuple[float, ...]:
        """Return the slowdown by level. A level that a job declares, and that the nodes lack, costs nothing."""
        if declared not in self.by_level:
            levels = self.network.levels
            with within("slowdown"):
                shares = values.slowdown(declared) if declared else self.default
            known = {each.name: shares[w] for each in levels for w in (each.name, each.label) if w in shares}
            self.by_level[declared] = slowdown_by_level(levels, known, "slowdown")
        return self.by_level[declared]

    def finish(self, name: str) -> Record:
        for line in self.open.values():
            if line.state == "Running":
                self._add_run(line.ended(self.seen, Outcome.UNKNOWN))
            else:
                self._add_wait(line, self.seen)
        if not (self.runs or self.waits or self.began < math.inf):
            raise InputError(f"{name}: has no run; `huddle record` and `huddle simulate --runs` write some")
        if self.default and not self.network.levels:
            raise InputError(f"--slowdown: {name} does not describe its nodes, so give --topology too")
        slowdown_by_level(self.network.levels, self.default, "--slowdown")
        runs, firsts = _by_job(np.frombuffer(self.runs, _RUN))
        self.runs = array("d")
        waits = np.frombuffer(self.waits, _WAIT)
        start = float(min(runs["submitted"].min(initial=math.inf), waits["start"].min(initial=math.inf)))
        end = float(max(runs["end"].max(initial=self.seen), waits["end"].max(initial=self.seen)))
        if self.began < math.inf and runs["recorded"].all():
            start = self.began
        lists = list(self.teams), list(self.models), list(self.slowdowns)
        notes = [*self.notes, *self._remarks(runs[firsts]["submitted"] < start)]
        return Record(runs, firsts, waits, *lists, self.network, start, end, sorted(self.gaps), notes)

    def _remarks(self, is_older: NDArray[np.bool_]) -> list[str]:
        running = sum(line.state == "Running" for line in self.open.values())
        remarks = (
            (running, "Still running, and counted up to the end of the record: {}.", "gang"),
            (
                int(is_older.sum()),
                "Submitted before the record began: {}. They count in full, but the record has no other job "
                "of that time.",
                "job",
            ),
            (
                self.counts["uncertain"],
                "Ended in a gap, and so may have lasted longer than counted: {}.",
                "run",
            ),
        )
        found = [text.format(counted(count, noun)) for count, text, noun in remarks if count]
        if count := self.counts["strangers"]:
            example = values.shown(self.stranger)
            found.append(
                f"Not priced, for using nodes that the topology lacks, such as {example}: {counted(count, 'run')}."
            )
        return found


def _key(*identity: object) -> float:
    """Return 53 bits of a hash, which take far less memory than the names would."""
    return float(hash(identity) >> 11)


def _check_times(**times: float) -> None:
    for field, time in times.items():
        if abs(time) >= _LATEST:
            raise InputError(f"{field}: {time:.0f} is too far from 1970; times are seconds, not milliseconds")


def _by_job(runs: Rows) -> tuple[Rows, NDArray[np.intp]]:
    """Return the runs with each job's together, and the row at which each job begins.

    Recordings that overlap in time tell of the same runs, so a recorded run counts only from the end of its
    job's last one. Other files may use a name twice, so there a job ends with a run that finished.
    """
    _, first_row, job = np.unique(runs["key"], return_index=True, return_inverse=True)
    runs = runs[np.lexsort((runs["end"], runs["start"], first_row[job]))]
    keep = np.ones(len(runs), np.bool_)
    start, end, covered = runs["start"], runs["end"], -math.inf
    same = np.concatenate(([False], runs["key"][1:] == runs["key"][:-1]))[: len(runs)]
    for row in np.flatnonzero(same & (runs["recorded"] > 0)).tolist():
        covered = max(end[row - 1], covered if same[row - 1] else -math.inf)
        keep[row], start[row] = end[row] > covered, min(max(start[row], covered), end[row])
    same[1:] &= (runs["recorded"][1:] > 0) | (runs["finished"][:-1] == 0)
    return (runs, np.flatnonzero(~same)) if keep.all() else (runs[keep], np.flatnonzero(~same[keep]))
