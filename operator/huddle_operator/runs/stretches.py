"""Turns what is known of one gang's pods into lines of a file of runs.

The times are the pods' own, so it does not matter when the recorder learns of a change, or how often. Each
gang has a cursor, up to which the file accounts for it. That is why no run is written twice.

                  ┌────────── its nodes change ──────────┐
                  ▼                                      │
    Waiting ─► Running ──────────────────────────────────┴─► a run
       │  ▲                                                    │
       │  └───────────────── it queues again ──────────────────┘
       └─► Admitted or Withdrawn
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from huddle_operator.files.runs import GangLine, Line, Outcome

#: A gang's pods start and stop one by one. Changes that are this close together count as one.
SETTLE_SECONDS = 60.0
#: If a run's pods ended in several ways, the first of these is its outcome.
_TELLING = (Outcome.PREEMPTED, Outcome.FAILED, Outcome.UNKNOWN, Outcome.DELETED, Outcome.FINISHED)


@dataclass(frozen=True, slots=True)
class PodFacts:
    gpus: float
    created: float
    node: str = ""
    start: float = math.inf  # when it got its node
    end: float = math.inf
    outcome: Outcome = Outcome.UNKNOWN


@dataclass(frozen=True, slots=True)
class GangFacts:
    """A gang as the cluster shows it now. One of which nothing is left has the defaults."""

    name: str = ""
    team: str = ""
    slowdown: str | None = None
    pods: Sequence[PodFacts] = ()  # those that have or ask for GPUs
    created: float = math.inf  # of its workload, if that is of a kind that waits in a queue
    queued_gpus: float = 0.0  # what its workload asks for, while a queue holds that back
    queued_since: float = -math.inf
    admitted: bool = False  # its workload is free to make pods
    outcome: Outcome | None = None  # how its workload says that the pods ended


@dataclass(slots=True)
class Tracker:
    id: str
    line: GangLine | None = None  # what the file says that it is doing
    cursor: float = -math.inf
    unsettled: bool = False  # a change is too recent to judge, so `advance` must be called again
    _unwitnessed: bool = field(default=False, init=False)  # that change came during a gap

    def advance(self, facts: GangFacts, now: float, gap_began: float | None = None) -> list[Line]:
        """Return the lines that bring the file up to date. Give `gap_began` on the first call after a gap."""
        self._unwitnessed |= gap_began is not None
        before, self.unsettled = self.line, False
        lines: list[Line] = list(self._runs(facts, now))
        if not self._running:
            lines += self._wait(facts, now if gap_began is None else gap_began)
        self._unwitnessed &= self.unsettled
        return [*lines, self.line] if self.line and self.line != before else lines

    @property
    def _running(self) -> GangLine | None:
        return self.line if self.line and self.line.state == "Running" else None

    def _runs(self, facts: GangFacts, now: float) -> Iterator[Line]:
        """Move the cursor past each change that can be judged, and yield the runs that have ended."""
        while True:
            pods = [pod for pod in facts.pods if pod.node and pod.end > self.cursor]
            if not (line := self._running):
                if not pods:
                    return
                self._start(facts, max(min(pod.start for pod in pods), self.cursor))
            elif not (burst := self._next_burst(line, pods)):
                return
            elif (end := next((t for t in burst if not _holding(pods, t)), None)) is not None:
                yield self._end(line, end, _outcome(facts, line.since, end))
            elif joined := _still_forming(line, pods, burst):
                self._hold(facts, line.since, joined[-1])
            elif now < burst[0] + SETTLE_SECONDS:
                self.unsettled = True
                return
            elif (after := _holding(pods, burst[-1])) == line.on:
                self.cursor = burst[-1]
            else:
                yield self._end(line, burst[0], _resized(line.gpus, _total(after)))
                self._hold(facts, burst[0], burst[-1], line.submitted)

    def _next_burst(self, line: GangLine, pods: Sequence[PodFacts]) -> list[float]:
        """Return the time of the next change, and of those that count as one with it."""
        times = {t for pod in pods for t in (pod.start, pod.end) if self.cursor < t < math.inf}
        if _holding(pods, self.cursor) != line.on:  # pods have vanished, or news of them came late
            times.add(self.cursor)
        last = min(times, default=0.0) + SETTLE_SECONDS
        return sorted(t for t in times if t <= last)

    def _start(self, facts: GangFacts, start: float) -> None:
        self._hold(facts, start, start, min(self._submitted(facts), start))

    def _submitted(self, facts: GangFacts) -> float:
        pods = (pod.created for pod in facts.pods if pod.end > self.cursor)
        return min(facts.created, self.line.submitted if self.line else math.inf, *pods, math.inf)

    def _hold(self, facts: GangFacts, since: float, at: float, submitted: float = math.inf) -> None:
        """Note that the gang has run since one time, on the nodes that it has at another."""
        on = _holding(facts.pods, at)
        submitted = min(submitted, self._submitted(facts))
        self.line = self._line(facts, submitted, state="Running", since=since, gpus=_total(on), on=on)
        self.cursor = at

    def _end(self, line: GangLine, end: float, outcome: Outcome) -> Line:
        self.line, self.cursor = None, end
        return line.ended(end, outcome, uncertain=self._unwitnessed)

    def _wait(self, facts: GangFacts, now: float) -> Iterator[Line]:
        """Note that the gang waits, or yield the line that says why it no longer does."""
        pending = [pod for pod in facts.pods if not pod.node and math.isinf(pod.end)]
        if gpus := facts.queued_gpus or round(sum(pod.gpus for pod in pending), 3):
            submitted = min(self._submitted(facts), now)
            since = self.line.since if self.line else max(submitted, self.cursor, facts.queued_since)
            self.line = self._line(facts, submitted, state="Waiting", since=since, gpus=gpus)
        elif line := self.line:
            self.line, state = None, "Admitted" if facts.admitted else "Withdrawn"
            yield line.model_copy(update={"state": state, "since": max(now, line.since)})

    def _line(self, facts: GangFacts, submitted: float, **doing: object) -> GangLine:
        known = {"id": self.id, "name": facts.name, "team": facts.team, "slowdown": facts.slowdown}
        return GangLine.model_validate({**known, "submitted": submitted, **doing})


def _holding(pods: Sequence[PodFacts], time: float) -> dict[str, float]:
    """Return the GPUs that the pods hold at this time, by node."""
    on: dict[str, float] = {}
    for pod in pods:
        if pod.start <= time < pod.end:
            on[pod.node] = round(on.get(pod.node, 0.0) + pod.gpus, 3)
    return dict(sorted(on.items()))


def _total(on: dict[str, float]) -> float:
    return round(sum(on.values()), 3)


def _still_forming(line: GangLine, pods: Sequence[PodFacts], burst: Sequence[float]) -> list[float]:
    """Return the times at which more pods joined a run that had only just begun, and had lost none."""
    first_end = min(pod.end for pod in pods)
    joined = [t for t in burst if t <= line.since + SETTLE_SECONDS and t < first_end]
    on = _holding(pods, joined[0]) if joined else {}
    return joined if all(on.get(node, 0) >= gpus for node, gpus in (line.on or {}).items()) else []


def _outcome(facts: GangFacts, start: float, end: float) -> Outcome:
    last = {pod.outcome for pod in facts.pods if max(start, end - SETTLE_SECONDS) <= pod.end <= end}
    outcome = next((each for each in _TELLING if each in last), Outcome.UNKNOWN)
    return facts.outcome if facts.outcome and outcome in (Outcome.DELETED, Outcome.UNKNOWN) else outcome


def _resized(before: float, after: float) -> Outcome:
    return Outcome.MOVED if before == after else Outcome.GROWN if before < after else Outcome.SHRUNK
