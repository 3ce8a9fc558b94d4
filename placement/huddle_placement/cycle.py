"""One planning pass: `decide(snapshot, now)`. The operator, `huddle plan` and `huddle simulate` all call it."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from huddle_placement.diagnose import diagnose, never_fits
from huddle_placement.gang import Gang, Spot
from huddle_placement.latency import times_from
from huddle_placement.memory import Memory
from huddle_placement.plan import Decision, Placed, Reason, Waiting
from huddle_placement.queue import backups, reservations
from huddle_placement.queue.backfill import Hold, hold_for
from huddle_placement.queue.order import in_order
from huddle_placement.queue.preemption import Occupancy, make_room, preempt
from huddle_placement.queue.regroup import could_fit_in_total, regroup
from huddle_placement.scene import Scene
from huddle_placement.snapshot import Decisions, Snapshot
from huddle_placement.solver.solve import solve
from huddle_placement.verify import violations

_CURED_BY_ROOM = (Reason.NO_ROOM, Reason.NO_DOMAIN, Reason.NOT_TOGETHER, Reason.PREFERRED)


def decide(snapshot: Snapshot, now: float, memory: Memory | None = None) -> Decisions:
    """Pass the same `memory` each time to skip waiting gangs for which nothing has changed."""
    cycle = _Cycle(snapshot, now, memory or Memory())
    queue = reservations.draw_in(cycle.scene, list(cycle.bookings.values()), in_order(snapshot.gangs, now))
    queue.sort(key=lambda gang: gang.policy.shadow)
    for gang in queue:
        cycle.consider(gang)
    cycle.follow_origins()
    cycle.share_backups()
    return cycle.finish()


class _Cycle:
    def __init__(self, snapshot: Snapshot, now: float, memory: Memory) -> None:
        self.snapshot, self.now, self.memory = snapshot, now, memory
        memory.begin_pass(snapshot.gangs)
        bookings = reservations.book(snapshot.room, snapshot.reservations, now)
        self.bookings = {booking.reservation.name: booking for booking in bookings}
        room = snapshot.room.change(reservations.fences(bookings))
        #: With every placement of this pass so far.
        self.scene = Scene(room, now, snapshot.stopwatch, snapshot.round_trips)
        self.decisions: dict[str, Decision] = {}
        self.newcomers: list[Placed] = []  # placed by this pass from nothing, and so still free to move
        self.holds: list[Hold] = []
        self.budgets = Counter(snapshot.budgets)
        self.regroup_seconds = 0.0
        self._held_scenes: tuple[Scene, dict[tuple[int, ...], Scene]] = self.scene, {}

    def consider(self, gang: Gang) -> None:
        began = self.scene.stopwatch()
        decision = self._keep(gang) or self._not_yet(gang) or self._place(gang)
        if isinstance(decision, Waiting):
            decision = self._hold(gang, decision)
        if isinstance(decision, Placed) or not decision.seconds:  # a remembered refusal has its own
            decision = replace(decision, seconds=self.scene.stopwatch() - began)
        self.decisions[gang.key] = decision
        if isinstance(decision, Placed):
            self._charge(decision)

    def _scene_for(self, gang: Gang) -> Scene:
        """What the gang may use: not what is held for a starving gang, unless it ends in time."""
        binding = tuple(i for i, hold in enumerate(self.holds) if hold.binds(gang, self.now))
        return self._with_holds(binding).lifted(gang)

    def _with_holds(self, which: tuple[int, ...]) -> Scene:
        if self._held_scenes[0] is not self.scene:
            self._held_scenes = self.scene, {}
        scenes = self._held_scenes[1]
        if which not in scenes:
            scenes[which] = self.scene.change(claim for i in which for claim in self.holds[i].claims)
        return scenes[which]

    def _keep(self, gang: Gang) -> Decision | None:
        """The spots that the gang already holds, if they are still good and a repair can do no better."""
        if not gang.lifts or not all(pod.fixed or pod.held for pod in gang.pods):
            return None
        spots = tuple(Spot(pod.fixed) if pod.fixed or not pod.held else pod.held for pod in gang.pods)
        scene = self.scene.lifted(gang)
        if any(violations(scene.vacated(), gang, spots)):
            return None
        known = np.array([scene.cluster.index[s.node] for s in spots if s.node in scene.cluster.index])
        spread = scene.cluster.tree(gang.policy.levels).spread(known)
        may_improve = gang.repair and not (gang.failover or gang.pipeline_size)
        if may_improve and any(pod.exists and not pod.fixed for pod in gang.pods):
            fresh = solve(scene, gang)
            if isinstance(fresh, Placed) and fresh.spread < spread:
                return backups.protect(scene, fresh)
        kept = Placed(
            gang, spots, spread, spread, False, kept=True, awaits=any(violations(scene, gang, spots))
        )
        return backups.protect(scene, kept)

    def _not_yet(self, gang: Gang) -> Waiting | None:
        """What the gang must wait for before room comes into it."""
        if gang.reservation:
            booking = self.bookings.get(gang.reservation)
            if booking is None:
                return Waiting(gang, Reason.RESERVATION, detail="missing")
            wanted = booking.reservation
            if gang.namespace not in wanted.namespaces:
                return Waiting(gang, Reason.RESERVATION, detail="namespace")
            if self.now < wanted.start:
                return Waiting(gang, Reason.RESERVATION, detail="early", expected_start=wanted.start)
            if not booking.nodes:
                return Waiting(gang, Reason.RESERVATION, detail="over" if self.now >= wanted.end else "empty")
        for bound in gang.bounds:
            if times_from(bound.origin, gang.namespace, self.scene.room, self.scene.round_trips) is None:
                return Waiting(gang, Reason.ORIGIN, detail=bound.origin)
        return None

    def _place(self, gang: Gang) -> Decision:
        scene = self._scene_for(gang)
        began, waiting = scene.stopwatch(), self.memory.recall(scene, gang)
        fresh, wanted = waiting is None, gang
        if waiting is None:
            wanted = self._choosy(scene, gang)
            if isinstance(result := solve(scene, wanted), Placed):
                return backups.protect(scene, replace(result, gang=gang))
            waiting = result
        if wanted is gang and waiting.reason is not Reason.PREFERRED:
            if placed := self._regroup(scene, gang):
                return placed
            if self.now >= self.memory.rests_until(gang):
                searching = scene.stopwatch()
                if placed := self._make_room(scene, gang):
                    return placed
                self.memory.rest(gang, self.now, scene.stopwatch() - searching)
        if fresh:
            if self.snapshot.explain and waiting.reason is Reason.NO_ROOM:
                waiting = diagnose(scene, wanted)
            if wanted is not gang:
                waiting = replace(
                    waiting, gang=gang, reason=Reason.PREFERRED, retry_at=gang.created + gang.max_wait
                )
            waiting = replace(waiting, seconds=scene.stopwatch() - began)
            self.memory.note(scene, wanted, waiting)
        rested = self.memory.rests_until(gang)
        return replace(waiting, retry_at=rested) if self.now < rested < waiting.retry_at else waiting

    def _choosy(self, scene: Scene, gang: Gang) -> Gang:
        """While it is worth waiting for the preferred level, that level is required."""
        if gang.preferred and self.now < gang.created + gang.max_wait and not gang.repair:
            choosy = replace(gang, together=(*gang.together, gang.within(gang.preferred)))
            if not never_fits(scene, choosy):
                return choosy
        return gang

    def _regroup(self, scene: Scene, gang: Gang) -> Placed | None:
        """Admits the gang by placing this pass's newcomers differently. All such tries share one time limit."""
        began, left = scene.stopwatch(), gang.policy.time_limit - self.regroup_seconds
        if not self.newcomers or left <= 0 or gang.policy.shadow or not could_fit_in_total(scene, gang):
            return None
        strictest = self._scene_for(replace(gang, duration=math.inf))  # a newcomer must not move onto a hold
        plans = regroup(strictest, self.newcomers, gang, began + left)
        self.regroup_seconds += scene.stopwatch() - began
        if plans:
            self._revise(plans[:-1])
        return plans[-1] if plans else None

    def _make_room(self, scene: Scene, gang: Gang) -> Placed | None:
        may_move = gang.policy.moves_pods and gang.bounds
        if not (gang.policy.preempts or gang.may_move or may_move):
            return None
        vacated = scene.vacated()
        if vacated is not scene and isinstance(soon := solve(vacated, gang), Placed):
            safe = backups.protect(vacated, soon)  # pods that are leaving anyway make enough room
            return replace(safe, awaits=True) if isinstance(safe, Placed) else None
        undecided = {
            h: t for h, t in self.snapshot.tenants.items() if not isinstance(self.decisions.get(h), Placed)
        }
        occupancy = Occupancy(vacated, undecided, self.budgets)
        if (gang.may_move or may_move) and (moved := make_room(occupancy, gang, gang.may_move or None)):
            return moved[0]
        return preempt(occupancy, gang) if gang.policy.preempts else None

    def _hold(self, gang: Gang, waiting: Waiting) -> Waiting:
        """Holds room for a gang that has starved, and at once for one that mostly runs already."""
        mostly_running = gang.repair and 2 * len(gang.unplaced) <= len(gang.pods)
        due = -math.inf if mostly_running else gang.starves_at
        if waiting.reason not in _CURED_BY_ROOM or gang.policy.shadow:
            return waiting
        if self.now < due:
            return waiting if due >= waiting.retry_at else replace(waiting, retry_at=due)
        if len(self.holds) >= gang.policy.max_holds:
            return waiting
        scene = self._scene_for(replace(gang, duration=math.inf))
        hold = hold_for(scene, self._choosy(scene, gang), search=self.memory.may_search(gang, self.now))
        if hold is None:
            return waiting
        self.holds.append(hold)
        settles = waiting.reason is Reason.PREFERRED and gang.created + gang.max_wait < hold.start
        start = hold.start if hold.start > self.now and not settles else math.inf
        return replace(waiting, held_nodes=hold.nodes, expected_start=start)

    def _charge(self, placed: Placed) -> None:
        gang = placed.gang
        scene = self.scene.lifted(replace(gang, failover=()) if gang.failover else gang)
        if placed.victims:
            doomed = [
                claim for claim in scene.room.claims() if claim.holder in placed.victims and claim.is_pod
            ]
            scene = scene.change([replace(claim, leaving=True, ends_at=math.inf) for claim in doomed], doomed)
            for holder in placed.victims:
                self.budgets.subtract(self.snapshot.tenants[holder].disruptions)
        self.scene = scene.change(placed.claims(self.now))
        if not (gang.lifts or placed.awaits or gang.policy.shadow):
            self.newcomers.append(placed)

    def _revise(self, plans: list[Placed]) -> None:
        revised = {plan.gang.key: plan for plan in plans}
        old = [
            claim for plan in self.newcomers if plan.gang.key in revised for claim in plan.claims(self.now)
        ]
        self.scene = self.scene.change([claim for plan in plans for claim in plan.claims(self.now)], old)
        self.newcomers = [revised.get(plan.gang.key, plan) for plan in self.newcomers]
        self.decisions |= revised

    def _retry(self, *reasons: Reason) -> bool:
        """Considers again the gangs that wait for these reasons, and says whether any was placed."""
        again = [d.gang for d in self.decisions.values() if isinstance(d, Waiting) and d.reason in reasons]
        for gang in again:
            self.consider(gang)
        return any(isinstance(self.decisions[gang.key], Placed) for gang in again)

    def follow_origins(self) -> None:
        """A gang may be bounded to a workload that came after it in the queue."""
        while self._retry(Reason.ORIGIN):
            pass

    def share_backups(self) -> None:
        if not any(plan.spots[0].backup for plan in self.newcomers):
            return
        origins = {bound.origin for gang in self.snapshot.gangs for bound in gang.bounds}
        origins |= {bound.origin for resident in self.snapshot.residents for bound in resident.shape.bounds}
        scene = self._with_holds(tuple(range(len(self.holds))))
        if plans := backups.rearrange(scene, self.newcomers, origins - self.scene.cluster.index.keys()):
            self._revise(plans)
            self._retry(Reason.NO_BACKUP)

    def finish(self) -> Decisions:
        residents = self.snapshot.residents
        lifted = {
            claim_id for d in self.decisions.values() if isinstance(d, Placed) for claim_id in d.gang.lifts
        }
        residents = tuple(resident for resident in residents if resident.claim.id not in lifted)
        edges = [t for r in self.snapshot.reservations for t in (r.start, r.end)]
        retries = [d.retry_at for d in self.decisions.values() if isinstance(d, Waiting)]
        overstays = (
            [c.ends_at for c in self.snapshot.room.notable.values() if c.leaving] if self.decisions else []
        )
        return Decisions(
            list(self.decisions.values()),
            list(self.bookings.values()),
            self._with_holds(tuple(range(len(self.holds)))).room,
            backups.upkeep(self.scene, residents, reoptimise=self.snapshot.reoptimise),
            backups.drifted(self.scene, residents),
            min((when for when in (*edges, *retries, *overstays) if when > self.now), default=math.inf),
        )
