"""The event loop. The planner runs whenever a job arrives or ends, and when it asks to be woken.

Planning, starting and evicting take no simulated time. An evicted job queues again and starts over.
"""

import heapq
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from huddle_operator.simulate.jobs import Job
from huddle_operator.simulate.result import Result, Run, Sample, summarise
from huddle_operator.simulate.site import Site
from huddle_placement.admit import state_of
from huddle_placement.cycle import decide
from huddle_placement.decisions import Decisions
from huddle_placement.diagnose import never_fits
from huddle_placement.model.cluster import Level
from huddle_placement.model.gang import Gang, Pod, Policy, Shape
from huddle_placement.model.ledger import Claim, ClaimKind, LedgerView
from huddle_placement.model.plan import Placed
from huddle_placement.model.snapshot import EvictionCandidate, Reservation, Snapshot
from huddle_placement.queue.refusals import RefusalCache

NAMESPACE = "simulated"

Planner = Callable[[Snapshot, float], Decisions]


@dataclass(frozen=True, slots=True)
class Rules:
    """What every job of a replay declares, and what the administrator has set."""

    policy: Policy
    durations: bool = False
    required: Level | None = None
    preferred: Level | None = None
    max_wait: float = 0.0
    reservation: Reservation | None = None


@dataclass(frozen=True, slots=True)
class Replay:
    result: Result
    runs: list[Run]
    peak: LedgerView  # when most GPUs were in use


def replay(
    site: Site,
    jobs: Sequence[Job],
    rules: Rules,
    planner: Planner | None = None,
    progress: Callable[[int], object] = lambda settled: None,
) -> Replay:
    """`jobs` are in order of submission. `progress` is told how many no longer wait or are to come."""
    state = _State(site, jobs, rules, planner or partial(decide, memory=RefusalCache()))
    while (now := state.next_event()) < math.inf:
        state.step(now)
        progress(len(jobs) - len(state.arrivals) - len(state.queue))
    result = summarise(site, jobs, state.runs, state.series, state.planning_seconds)
    return Replay(result, state.runs, state.peak)


@dataclass(frozen=True, slots=True)
class _Running:
    gang: Gang
    run: Run
    claims: list[Claim]


class _State:
    def __init__(self, site: Site, jobs: Sequence[Job], rules: Rules, planner: Planner) -> None:
        self.jobs, self.rules, self.planner = jobs, rules, planner
        self.room = self.peak = LedgerView(site.cluster)
        self.empty = state_of(Snapshot(self.room, (), time.process_time), 0.0)
        self.reservations: tuple[Reservation, ...] = (rules.reservation,) if rules.reservation else ()
        self.arrivals = deque(range(len(jobs)))
        self.queue: dict[str, Gang] = {}
        self.running: dict[str, _Running] = {}
        self.evictable: dict[str, EvictionCandidate] = {}
        self.ends: list[tuple[float, str]] = []  # a heap; an evicted run leaves its entry behind
        self.wake_at = math.inf
        self.runs: list[Run] = []
        self.series: list[Sample] = []
        self.peak_gpus = self.planning_seconds = 0.0
        self._can_run: dict[tuple[Shape, int], bool] = {}

    def next_event(self) -> float:
        return min(
            self.jobs[self.arrivals[0]].submitted if self.arrivals else math.inf,
            self.ends[0][0] if self.ends else math.inf,
            self.wake_at if self.queue else math.inf,
        )

    def step(self, now: float) -> None:
        while self.ends and self.ends[0][0] <= now:
            end, key = heapq.heappop(self.ends)
            if key in self.running and self.running[key].run.end == end:
                self.runs.append(self._stop(key).run)
        while self.arrivals and self.jobs[self.arrivals[0]].submitted <= now:
            self._submit(self.arrivals.popleft())
        if self.queue:
            self._plan(now)
        busy = sum(running.run.job.gpus for running in self.running.values())
        asked = sum(self.jobs[gang.arrival].gpus for gang in self.queue.values())
        self.series.append(Sample(now, busy, len(self.queue), asked))
        if busy > self.peak_gpus:
            self.peak_gpus, self.peak = busy, self.room

    def _submit(self, number: int) -> None:
        """Queues the job, unless it would not fit even the empty cluster."""
        job, rules = self.jobs[number], self.rules
        if job.pods > len(self.room.cluster) and job.pods > self.room.cluster.allocatable("pods").sum():
            return
        gang = Gang(
            f"{NAMESPACE}/{job.name}" + (f" #{number}" if self._is_taken(job.name) else ""),
            NAMESPACE,
            job.name,
            tuple(Pod(str(rank), job.shape) for rank in range(job.pods)),
            rules.policy,
            preferred=rules.preferred,
            max_wait=rules.max_wait,
            priority=job.priority,
            created=job.submitted,
            arrival=number,
            duration=job.duration if rules.durations else math.inf,
        )
        if rules.required:
            gang = replace(gang, together=(gang.within(rules.required),))
        if (job.shape, job.pods) not in self._can_run:
            self._can_run[job.shape, job.pods] = not never_fits(self.empty, gang)
        if self._can_run[job.shape, job.pods]:
            self.queue[gang.key] = gang

    def _is_taken(self, name: str) -> bool:
        return f"{NAMESPACE}/{name}" in self.queue or f"{NAMESPACE}/{name}" in self.running

    def _plan(self, now: float) -> None:
        gangs = tuple(self.queue.values())
        snapshot = Snapshot(
            self.room, gangs, time.process_time, self.reservations, dict(self.evictable), explain=False
        )
        began = time.process_time()
        decisions = self.planner(snapshot, now)
        self.planning_seconds += time.process_time() - began
        self.wake_at = decisions.wake_at
        self.reservations = tuple(replace(b.reservation, current=b.nodes) for b in decisions.bookings)
        for decision in decisions.gangs:
            gang = self.queue[decision.gang.key]
            if isinstance(decision, Placed):
                for victim in decision.victims:
                    self._evict(victim, now)
                self._start(gang, decision, now)
            elif decision.held_nodes != gang.held_nodes:
                self.queue[gang.key] = replace(gang, held_nodes=decision.held_nodes)

    def _start(self, gang: Gang, placed: Placed, now: float) -> None:
        job = self.jobs[gang.arrival]
        claims = [replace(claim, kind=ClaimKind.BOUND) for claim in placed.claims(now)]
        run = Run(job, now, now + job.duration, placed.spread, placed.optimal)
        self.room = self.room.change(claims)
        self.running[gang.key] = _Running(self.queue.pop(gang.key), run, claims)
        self.evictable[gang.key] = EvictionCandidate(gang.priority)
        heapq.heappush(self.ends, (run.end, gang.key))

    def _stop(self, key: str) -> _Running:
        running = self.running.pop(key)
        del self.evictable[key]
        self.room = self.room.change(remove=running.claims)
        return running

    def _evict(self, key: str, now: float) -> None:
        running = self._stop(key)
        self.runs.append(replace(running.run, end=now, evicted=True))
        self.queue[key] = replace(running.gang, held_nodes=())
        self.wake_at = now  # it may fit elsewhere
