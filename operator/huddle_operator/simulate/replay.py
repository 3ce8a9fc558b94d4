"""The event loop. The planner runs whenever a job arrives or ends, and when it asks to be woken.

Planning and stopping take no simulated time. Spread slows a run by its price. A job that is stopped and has a
restart cost keeps its progress, and spends that time at its next start. One without starts over. An elastic
job works at a pace in proportion to its GPUs, and loses nothing by a resize.
"""

import heapq
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from huddle_operator.files.faults import Fault
from huddle_operator.files.runs import Outcome
from huddle_operator.simulate.jobs import Job
from huddle_operator.simulate.result import Result, Run, Sample, summarise
from huddle_operator.simulate.site import Site
from huddle_operator.simulate.teams import Sharing
from huddle_placement.admit import state_of
from huddle_placement.cycle import decide
from huddle_placement.decisions import Decisions
from huddle_placement.diagnose import never_fits
from huddle_placement.loss.footprint import footprint_of
from huddle_placement.model.cluster import Cluster, Level
from huddle_placement.model.gang import Gang, Pod, Policy, Shape
from huddle_placement.model.history import History, past_run
from huddle_placement.model.ledger import Claim, ClaimKind, LedgerView
from huddle_placement.model.plan import Eviction, Placed
from huddle_placement.model.price import price
from huddle_placement.model.sizes import with_min_size
from huddle_placement.model.snapshot import EvictionCandidate, Reservation, Snapshot
from huddle_placement.model.teams import Team
from huddle_placement.queue.refusals import RefusalCache

log = logging.getLogger(__name__)

Planner = Callable[[Snapshot, float], Decisions]


@dataclass(frozen=True, slots=True)
class Rules:
    """What every job of a replay declares, and what the administrator has set."""

    policy: Policy
    slowdown: tuple[float, ...] = ()  # by level
    required: Level | None = None
    preferred: Level | None = None
    max_wait: float = 0.0
    reservation: Reservation | None = None
    teams: tuple[Team, ...] = ()


@dataclass(frozen=True, slots=True)
class World:
    """What really befalls the jobs, whatever they declare."""

    slowdown: tuple[float, ...] = ()  # by level
    faults: Sequence[Fault] = ()  # those of one node must not overlap
    drains: bool = False  # a node that goes out of service lets its gangs finish


@dataclass(frozen=True, slots=True)
class Replay:
    result: Result
    runs: list[Run]  # in the order in which they ended
    peak: LedgerView  # when most GPUs were in use


def replay(
    site: Site,
    jobs: Sequence[Job],
    rules: Rules,
    planner: Planner | None = None,
    world: World | None = None,
    progress: Callable[[int], object] = lambda settled: None,
) -> Replay:
    """`jobs` are in order of submission. `progress` is told how many no longer wait or are to come."""
    loop = _Loop(site, jobs, rules, world or World(), planner or partial(decide, memory=RefusalCache()))
    while (now := loop.next_event()) < math.inf:
        loop.step(now)
        progress(len(jobs) - len(loop.arrivals) - len(loop.queue))
    result = summarise(site, jobs, loop.runs, loop.series, loop.planning_seconds, loop.sharing.teams)
    return Replay(result, loop.runs, loop.peak)


@dataclass(slots=True)
class _Progress:
    """How far a job has come."""

    job: Job
    whole: Gang
    gang: Gang  # as it queues, which for an elastic job is at its smallest
    work_left: float  # in seconds at its full size
    ran: float = 0.0  # the seconds of its earlier runs, if their work was kept
    stopped: bool = False  # at least once
    resized: list[int] = field(default_factory=list)  # the runs that ended in a resize since it last started

    def at_size(self, pods: int) -> Gang:
        return self.gang.with_steps(pods - len(self.gang.pods))

    def running_on(self, by_rank: Sequence[str], resized_at: float) -> Gang:
        """Return an elastic job's gang while its first pods run on these nodes."""
        pods = self.whole.pods
        fixed = tuple(replace(pod, fixed=node) for pod, node in zip(pods, by_rank, strict=False))
        return with_min_size(
            replace(self.whole, pods=fixed + pods[len(fixed) :]), self.job.min_pods, resized_at
        )


@dataclass(frozen=True, slots=True)
class _Running:
    run: Run  # as it will be if nothing stops it
    started: float  # a resize begins a new run, and leaves this as it is
    works_from: float  # when its restart is over
    claims: list[Claim]  # by rank
    might_move: bool  # its spread costs it enough that the planner may want to restart it


class _Loop:
    def __init__(self, site: Site, jobs: Sequence[Job], rules: Rules, world: World, planner: Planner) -> None:
        self.site, self.jobs, self.rules, self.world, self.planner = site, jobs, rules, world, planner
        self.room = self.peak = LedgerView(site.cluster)
        self.has_failed = False  # only the first exception is logged, as it may come in every pass
        self.empty = state_of(Snapshot(self.room, (), time.process_time), 0.0)
        self.reservations: tuple[Reservation, ...] = (rules.reservation,) if rules.reservation else ()
        self.arrivals = deque(range(len(jobs)))
        self.progress: dict[str, _Progress] = {}  # this and the next four are by gang
        self.queue: dict[str, Gang] = {}
        self.running: dict[str, _Running] = {}
        self.evictable: dict[str, EvictionCandidate] = {}
        self.growing: dict[str, Gang] = {}
        self.ends: list[tuple[float, str]] = []  # a heap; a stopped run leaves its entry behind
        changes = (((f.start, False, f.node), (f.end, True, f.node)) for f in world.faults)
        #: Each is a time, whether the node is then up, and the node.
        self.node_changes = deque(sorted(change for pair in changes for change in pair))
        self.down: set[str] = set()
        self.history = History()
        self.sharing = Sharing(rules.teams, site)
        self.wake_at = math.inf
        self.runs: list[Run] = []
        self.series: list[Sample] = []
        self.peak_gpus = self.planning_seconds = 0.0
        self._least: dict[tuple[Shape, int], tuple[int, ...]] = {}

    def next_event(self) -> float:
        while self.ends and not self._is_current(*self.ends[0]):
            heapq.heappop(self.ends)
        if not (self.arrivals or self.progress):
            return math.inf
        return min(
            self.jobs[self.arrivals[0]].submitted if self.arrivals else math.inf,
            self.ends[0][0] if self.ends else math.inf,
            self.node_changes[0][0] if self.node_changes else math.inf,
            self.wake_at,
        )

    def step(self, now: float) -> None:
        self.sharing.meter(self.room, now)
        while self.ends and self.ends[0][0] <= now:
            if self._is_current(*(end := heapq.heappop(self.ends))):
                self._finish(end[1])
        self._change_nodes(now)
        while self.arrivals and self.jobs[self.arrivals[0]].submitted <= now:
            self._submit(self.arrivals.popleft())
        self.wake_at = math.inf
        if self.queue or self.growing or any(running.might_move for running in self.running.values()):
            self._plan(now)
        busy = sum(running.run.gpus for running in self.running.values())
        asked = sum(self.jobs[gang.arrival].gpus for gang in self.queue.values())
        self.series.append(Sample(now, busy, len(self.queue), asked))
        if busy > self.peak_gpus:
            self.peak_gpus, self.peak = busy, self.room

    def _is_current(self, end: float, key: str) -> bool:
        return key in self.running and self.running[key].run.end == end

    def _change_nodes(self, now: float) -> None:
        """Apply the faults and repairs that are due. A fault stops every gang that has a pod on the node."""
        before = self.down.copy()
        while self.node_changes and self.node_changes[0][0] <= now:
            _, up, node = self.node_changes.popleft()
            (self.down.discard if up else self.down.add)(node)
            stops = not (up or self.world.drains)
            for key in sorted({claim.holder for claim in self.room.load(node).claims}) if stops else ():
                self._stop(key, now, Outcome.FAILED)
        if self.down != before:
            nodes = (replace(n, ready=False) if n.name in self.down else n for n in self.site.cluster.nodes)
            self.room = self.room.on(Cluster(nodes))
            self.sharing.promise_domains(self.room)

    def _submit(self, number: int) -> None:
        """Queue the job, unless it would not fit even the empty cluster."""
        job, rules = self.jobs[number], self.rules
        if job.pods > len(self.room.cluster) and job.pods > self.room.cluster.allocatable("pods").sum():
            return
        name = f"{job.name} #{number}"  # a trace may use a name twice
        gang = Gang(
            f"{job.team}/{name}",
            job.team,
            name,
            tuple(Pod(str(rank), job.shape) for rank in range(job.pods)),
            rules.policy,
            preferred=rules.preferred,
            max_wait=rules.max_wait,
            priority=job.priority,
            created=job.submitted,
            arrival=number,
            duration=job.declared_duration,
            slowdown=job.slowdown or rules.slowdown,
            restart_cost=job.restart_cost,
        )
        if rules.required:
            gang = replace(gang, together=(gang.within(rules.required),))
        queued = with_min_size(gang, job.min_pods) if job.min_pods else gang
        if self._least_domains(queued):
            self.progress[gang.key] = _Progress(job, gang, queued, job.duration)
            self.queue[gang.key] = queued

    def _least_domains(self, gang: Gang) -> tuple[int, ...]:
        """Return the fewest domains of each level that could hold the gang, or nothing if it never fits."""
        if (kind := (gang.pods[0].shape, len(gang.pods))) not in self._least:
            self._least[kind] = () if never_fits(self.empty, gang) else footprint_of(self.empty, gang).least
        return self._least[kind]

    def _plan(self, now: float) -> None:
        gangs, evictable = tuple(self.queue.values()), dict(self.evictable)
        snapshot = Snapshot(
            self.room,
            gangs,
            time.process_time,
            self.reservations,
            evictable,
            explain=False,
            history=self.history,
            growing=tuple(self.growing.values()),
            teams=self.sharing.teams,
            past_use=self.sharing.past_use,
        )
        began = time.process_time()
        decisions = self.planner(snapshot, now)
        self.planning_seconds += time.process_time() - began
        if not self.has_failed and (failures := decisions.failures):
            self.has_failed = True
            log.error("internal error while planning, so the figures may be wrong", exc_info=failures[0][1])
        self.wake_at = decisions.wake_at
        self.reservations = tuple(replace(b.reservation, current=b.nodes) for b in decisions.bookings)
        for decision in decisions.gangs:
            gang = self.queue.get(key := decision.gang.key)
            if isinstance(decision, Placed):
                self._evict(decision.evictions, now)
                if gang:
                    self._start(decision, now)
                else:
                    claims = self.running[key].claims + decision.claims(now, ClaimKind.BOUND)
                    self._resize(key, claims, now, Outcome.GROWN)
            elif gang and decision.held_nodes != gang.held_nodes:
                self.queue[key] = replace(gang, held_nodes=decision.held_nodes)
        for proposal in decisions.swept:
            self._evict(proposal.evictions, now)

    def _evict(self, evictions: Sequence[Eviction], now: float) -> None:
        for eviction in evictions:
            if eviction.shrinks:
                lost = {claim.id for claim in eviction.claims}
                left = [claim for claim in self.running[eviction.holder].claims if claim.id not in lost]
                self._resize(eviction.holder, left, now, Outcome.SHRUNK)
            else:
                self._stop(eviction.holder, now, Outcome(eviction.cause))
            self.wake_at = now  # what it leaves may suit another gang, and it may fit elsewhere
        for eviction in evictions:
            if eviction.destination:
                self._start(eviction.destination, now)
                self.history = self.history.with_moves([eviction.destination.gang], now)

    def _start(self, placed: Placed, now: float) -> None:
        so_far = self.progress[placed.gang.key]
        restart = so_far.job.restart_cost if so_far.stopped and so_far.job.restart_cost < math.inf else 0.0
        del self.queue[placed.gang.key]
        self._run(
            so_far, placed.claims(now, ClaimKind.BOUND), now, now, now + restart, optimal=placed.optimal
        )

    def _resize(self, key: str, claims: list[Claim], now: float, outcome: Outcome) -> None:
        """End the gang's run, and go on at once with these claims."""
        so_far = self.progress[key]
        so_far.resized.append(len(self.runs))
        before = self._cut_short(key, now, outcome)
        self._run(
            so_far, claims, now, before.started, max(before.works_from, now), optimal=before.run.optimal
        )
        self.wake_at = now  # the next pass says when it may grow again

    def _run(
        self,
        so_far: _Progress,
        claims: list[Claim],
        now: float,
        started: float,
        works_from: float,
        *,
        optimal: bool,
    ) -> None:
        job, gang, cluster = so_far.job, so_far.at_size(len(claims)), self.site.cluster
        by_rank, least = tuple(claim.node for claim in claims), self._least_domains(gang)
        spread = cluster.tree(gang.policy.levels).spread(np.array([cluster.index[node] for node in by_rank]))
        size = len(claims) / job.pods
        work = so_far.work_left / size
        run = Run(
            job,
            now,
            works_from + work + work * price(job.slowdown or self.world.slowdown, spread, least),
            tuple(dict.fromkeys(by_rank)),
            spread,
            optimal,
            job.gpus if size == 1 else job.gpus // job.pods * len(claims),
            work,
            max(now - job.submitted - so_far.ran, 0.0),
        )
        self.room = self.room.change(claims)
        paid = price(gang.slowdown, spread, least)
        might_move = paid > 0 and paid * gang.duration > gang.restart_cost
        self.running[gang.key] = _Running(run, started, works_from, claims, might_move)
        surplus: tuple[tuple[str, ...], ...] = ()
        if gang.elastic:
            surplus = tuple((claim.id,) for claim in reversed(claims[job.min_pods :]))
            gang = replace(gang, elastic=None, resized_from=())
            if size < 1:
                self.growing[gang.key] = so_far.running_on(by_rank, now if so_far.resized else -math.inf)
        self.evictable[gang.key] = EvictionCandidate(
            gang.priority,
            restart=gang,
            started=started,
            restart_cost=job.restart_cost,
            min_run_time=self.sharing.min_run_time(job.team),
            nodes=by_rank,
            surplus=surplus,
        )
        heapq.heappush(self.ends, (run.end, gang.key))

    def _vacate(self, key: str) -> _Running:
        running = self.running.pop(key)
        del self.evictable[key]
        self.growing.pop(key, None)
        self.room = self.room.change(remove=running.claims)
        return running

    def _finish(self, key: str) -> None:
        running, so_far = self._vacate(key), self.progress.pop(key)
        self.runs.append(running.run)
        seconds = math.inf if so_far.stopped else running.run.end - running.started
        self.history = self.history.with_run(so_far.whole.namespace, past_run(so_far.whole, seconds))

    def _cut_short(self, key: str, now: float, outcome: Outcome) -> _Running:
        """End the gang's run early, and credit it with the work done."""
        running, so_far = self._vacate(key), self.progress[key]
        run, work = running.run, 0.0
        if now > running.works_from:
            work = run.work * (now - running.works_from) / (run.end - running.works_from)
        so_far.ran += now - run.start
        so_far.work_left -= work * (len(running.claims) / run.job.pods)
        self.runs.append(replace(run, end=now, work=work, outcome=outcome))
        return running

    def _stop(self, key: str, now: float, outcome: Outcome) -> None:
        """End the gang's run early, and put it back in the queue with its age."""
        self._cut_short(key, now, outcome)
        so_far = self.progress[key]
        if so_far.job.restart_cost == math.inf:
            so_far.work_left, so_far.ran = so_far.job.duration, 0.0
            for index in (*so_far.resized, -1):
                self.runs[index] = replace(self.runs[index], work=0.0)
        so_far.stopped, so_far.resized = True, []
        self.queue[key] = so_far.gang
