"""One planning pass: `decide(snapshot, now)`. The operator, `huddle plan` and `huddle simulate` all call it."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from huddle_placement.diagnose import diagnose, never_fits
from huddle_placement.model.gang import Gang, PodPlacement
from huddle_placement.model.plan import Decision, Placed, Reason, Waiting
from huddle_placement.model.round_trips import times_from
from huddle_placement.model.snapshot import Decisions, Snapshot
from huddle_placement.model.state import State
from huddle_placement.queue import backups, reservations
from huddle_placement.queue.backfill import StarvationHold, hold_for
from huddle_placement.queue.order import in_order
from huddle_placement.queue.preemption import EvictionPool, make_room, preempt
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.queue.regroup import could_fit_in_total, regroup
from huddle_placement.solver.solve import solve
from huddle_placement.verify import violations

_CURED_BY_ROOM = (Reason.NO_ROOM, Reason.NO_DOMAIN, Reason.NOT_TOGETHER, Reason.PREFERRED)


def decide(snapshot: Snapshot, now: float, memory: RefusalCache | None = None) -> Decisions:
    """Pass the same `memory` each time to skip waiting gangs for which nothing has changed."""
    cycle = _Cycle(snapshot, now, memory or RefusalCache())
    queue = reservations.draw_in(cycle.state, list(cycle.bookings.values()), in_order(snapshot.gangs, now))
    queue.sort(key=lambda gang: gang.policy.shadow)
    for gang in queue:
        cycle.consider(gang)
    cycle.follow_origins()
    cycle.share_backups()
    return cycle.finish()


class _Cycle:
    def __init__(self, snapshot: Snapshot, now: float, memory: RefusalCache) -> None:
        self.snapshot, self.now, self.memory = snapshot, now, memory
        memory.begin_pass(snapshot.gangs)
        bookings = reservations.book(snapshot.room, snapshot.reservations, now)
        self.bookings = {booking.reservation.name: booking for booking in bookings}
        room = snapshot.room.change(reservations.reserved_claims(bookings))
        #: With every placement of this pass so far.
        self.state = State(room, now, snapshot.stopwatch, snapshot.round_trips)
        self.decisions: dict[str, Decision] = {}
        self.newcomers: list[Placed] = []  # placed by this pass from nothing, and so still free to move
        self.holds: list[StarvationHold] = []
        self.budgets = Counter(snapshot.budgets)
        self.regroup_seconds = 0.0
        self._held_scenes: tuple[State, dict[tuple[int, ...], State]] = self.state, {}

    def consider(self, gang: Gang) -> None:
        began = self.state.stopwatch()
        decision = self._keep(gang) or self._not_yet(gang) or self._place(gang)
        if isinstance(decision, Waiting):
            decision = self._hold(gang, decision)
        if isinstance(decision, Placed) or not decision.seconds:  # a remembered refusal has its own
            decision = replace(decision, seconds=self.state.stopwatch() - began)
        self.decisions[gang.key] = decision
        if isinstance(decision, Placed):
            self._charge(decision)

    def _scene_for(self, gang: Gang) -> State:
        """What the gang may use: not what is held for a starving gang, unless it ends in time."""
        binding = tuple(i for i, hold in enumerate(self.holds) if hold.binds(gang, self.now))
        return self._with_holds(binding).without_replaced(gang)

    def _with_holds(self, which: tuple[int, ...]) -> State:
        if self._held_scenes[0] is not self.state:
            self._held_scenes = self.state, {}
        scenes = self._held_scenes[1]
        if which not in scenes:
            scenes[which] = self.state.change(claim for i in which for claim in self.holds[i].claims)
        return scenes[which]

    def _keep(self, gang: Gang) -> Decision | None:
        """The spots that the gang already holds, if they are still good and a repair can do no better."""
        if not gang.replaces or not all(pod.fixed or pod.held for pod in gang.pods):
            return None
        spots = tuple(PodPlacement(pod.fixed) if pod.fixed or not pod.held else pod.held for pod in gang.pods)
        state = self.state.without_replaced(gang)
        if any(violations(state.after_evictions(), gang, spots)):
            return None
        known = np.array([state.cluster.index[s.node] for s in spots if s.node in state.cluster.index])
        spread = state.cluster.tree(gang.policy.levels).spread(known)
        may_improve = gang.repair and not (gang.failover or gang.pipeline_size)
        if may_improve and any(pod.exists and not pod.fixed for pod in gang.pods):
            fresh = solve(state, gang)
            if isinstance(fresh, Placed) and fresh.spread < spread:
                return backups.assign_backups(state, fresh)
        kept = Placed(
            gang, spots, spread, spread, False, kept=True, waits_for_room=any(violations(state, gang, spots))
        )
        return backups.assign_backups(state, kept)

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
            if times_from(bound.origin, gang.namespace, self.state.room, self.state.round_trips) is None:
                return Waiting(gang, Reason.ORIGIN, detail=bound.origin)
        return None

    def _place(self, gang: Gang) -> Decision:
        state = self._scene_for(gang)
        began, waiting = state.stopwatch(), self.memory.recall(state, gang)
        fresh, wanted = waiting is None, gang
        if waiting is None:
            wanted = self.require_preferred_level(state, gang)
            if isinstance(result := solve(state, wanted), Placed):
                return backups.assign_backups(state, replace(result, gang=gang))
            waiting = result
        if wanted is gang and waiting.reason is not Reason.PREFERRED:
            if placed := self._regroup(state, gang):
                return placed
            if self.now >= self.memory.rests_until(gang):
                searching = state.stopwatch()
                if placed := self._make_room(state, gang):
                    return placed
                self.memory.rest(gang, self.now, state.stopwatch() - searching)
        if fresh:
            if self.snapshot.explain and waiting.reason is Reason.NO_ROOM:
                waiting = diagnose(state, wanted)
            if wanted is not gang:
                waiting = replace(
                    waiting, gang=gang, reason=Reason.PREFERRED, retry_at=gang.created + gang.max_wait
                )
            waiting = replace(waiting, seconds=state.stopwatch() - began)
            self.memory.note(state, wanted, waiting)
        rested = self.memory.rests_until(gang)
        return replace(waiting, retry_at=rested) if self.now < rested < waiting.retry_at else waiting

    def require_preferred_level(self, state: State, gang: Gang) -> Gang:
        """While it is worth waiting for the preferred level, that level is required."""
        if gang.preferred and self.now < gang.created + gang.max_wait and not gang.repair:
            choosy = replace(gang, together=(*gang.together, gang.within(gang.preferred)))
            if not never_fits(state, choosy):
                return choosy
        return gang

    def _regroup(self, state: State, gang: Gang) -> Placed | None:
        """Admits the gang by placing this pass's newcomers differently. All such tries share one time limit."""
        began, left = state.stopwatch(), gang.policy.time_limit - self.regroup_seconds
        if not self.newcomers or left <= 0 or gang.policy.shadow or not could_fit_in_total(state, gang):
            return None
        strictest = self._scene_for(replace(gang, duration=math.inf))  # a newcomer must not move onto a hold
        plans = regroup(strictest, self.newcomers, gang, began + left)
        self.regroup_seconds += state.stopwatch() - began
        if plans:
            self._revise(plans[:-1])
        return plans[-1] if plans else None

    def _make_room(self, state: State, gang: Gang) -> Placed | None:
        may_move = gang.policy.moves_pods and gang.bounds
        if not (gang.policy.preempts or gang.may_move or may_move):
            return None
        after_evictions = state.after_evictions()
        if after_evictions is not state and isinstance(soon := solve(after_evictions, gang), Placed):
            safe = backups.assign_backups(
                after_evictions, soon
            )  # pods that are leaving anyway make enough room
            return replace(safe, waits_for_room=True) if isinstance(safe, Placed) else None
        undecided = {
            h: t for h, t in self.snapshot.evictable.items() if not isinstance(self.decisions.get(h), Placed)
        }
        occupancy = EvictionPool(after_evictions, undecided, self.budgets)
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
        state = self._scene_for(replace(gang, duration=math.inf))
        hold = hold_for(
            state, self.require_preferred_level(state, gang), search=self.memory.may_search(gang, self.now)
        )
        if hold is None:
            return waiting
        self.holds.append(hold)
        settles = waiting.reason is Reason.PREFERRED and gang.created + gang.max_wait < hold.start
        start = hold.start if hold.start > self.now and not settles else math.inf
        return replace(waiting, held_nodes=hold.nodes, expected_start=start)

    def _charge(self, placed: Placed) -> None:
        gang = placed.gang
        state = self.state.without_replaced(replace(gang, failover=()) if gang.failover else gang)
        if placed.victims:
            being_evicted = [
                claim for claim in state.room.claims() if claim.holder in placed.victims and claim.is_pod
            ]
            state = state.change(
                [replace(claim, leaving=True, ends_at=math.inf) for claim in being_evicted], being_evicted
            )
            for holder in placed.victims:
                self.budgets.subtract(self.snapshot.evictable[holder].disruptions)
        self.state = state.change(placed.claims(self.now))
        if not (gang.replaces or placed.waits_for_room or gang.policy.shadow):
            self.newcomers.append(placed)

    def _revise(self, plans: list[Placed]) -> None:
        revised = {plan.gang.key: plan for plan in plans}
        old = [
            claim for plan in self.newcomers if plan.gang.key in revised for claim in plan.claims(self.now)
        ]
        self.state = self.state.change([claim for plan in plans for claim in plan.claims(self.now)], old)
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
        origins |= {
            bound.origin for monitored_pod in self.snapshot.monitored for bound in monitored_pod.shape.bounds
        }
        state = self._with_holds(tuple(range(len(self.holds))))
        if plans := backups.rearrange(state, self.newcomers, origins - self.state.cluster.index.keys()):
            self._revise(plans)
            self._retry(Reason.NO_BACKUP)

    def finish(self) -> Decisions:
        monitored = self.snapshot.monitored
        without_replaced = {
            claim_id for d in self.decisions.values() if isinstance(d, Placed) for claim_id in d.gang.replaces
        }
        monitored = tuple(
            monitored_pod for monitored_pod in monitored if monitored_pod.claim.id not in without_replaced
        )
        edges = [t for r in self.snapshot.reservations for t in (r.start, r.end)]
        retries = [d.retry_at for d in self.decisions.values() if isinstance(d, Waiting)]
        overstays = (
            [c.ends_at for c in self.snapshot.room.special_claims.values() if c.leaving]
            if self.decisions
            else []
        )
        return Decisions(
            list(self.decisions.values()),
            list(self.bookings.values()),
            self._with_holds(tuple(range(len(self.holds)))).room,
            backups.upkeep(self.state, monitored, reoptimise=self.snapshot.reoptimise),
            backups.drifted(self.state, monitored),
            min((when for when in (*edges, *retries, *overstays) if when > self.now), default=math.inf),
        )
