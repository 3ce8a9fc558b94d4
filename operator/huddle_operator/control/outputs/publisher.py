"""Works out the status of each gang that has changed, and has it stored. It runs beside the planner."""

import asyncio
import math
from collections.abc import Iterable

from huddle_operator import clock
from huddle_operator.cache import failures
from huddle_operator.cache.deadlines import Deadlines
from huddle_operator.control import metrics
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs import status
from huddle_operator.control.outputs.advisor import Advisor
from huddle_operator.control.outputs.gang_objects import GangObjects
from huddle_operator.control.outputs.shadows import Shadows
from huddle_operator.control.outputs.workload_events import WorkloadEvents
from huddle_operator.gangs.promises import remember
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.state import GangState
from huddle_operator.kube.slices import sliced
from huddle_placement.model.gang import LatencyBound
from huddle_placement.model.plan import Decision, Placed, Waiting

_LULL_SECONDS = 2.0  # a backlog is over when no deferred gang has changed for this long
_LONGEST_DEFERRAL = 120.0  # seconds


class Publisher:
    def __init__(self, leader: Leader, objects: GangObjects) -> None:
        self.drifted: dict[str, LatencyBound] = {}  # the bound that each pod has left, by UID
        self._leader, self._cache, self._objects = leader, leader.cache, objects
        self._busy = leader.watches.committing
        self._decided: dict[str, Decision] = {}
        self._changed = dict.fromkeys([*self._cache.records, *self._cache.gang_states])
        self._more = asyncio.Event()
        self._advisor, self._events = Advisor(leader, self._decided, self.changed), WorkloadEvents(leader)
        self._shadows = Shadows(leader, objects, self.changed)
        self._deferred: set[str] = set()
        self._deferred_since = self._deferred_last = math.inf
        self._phases: dict[str, str] = {}  # as the metric counts them
        self._waiting_since = Deadlines()
        metrics.OLDEST_WAIT.set_function(lambda: max(clock.now() - self._waiting_since.earliest, 0))
        for phase in status.PHASES:
            metrics.GANGS.labels(phase).set(0)

    def changed(self, *keys: str) -> None:
        """Have these gangs' statuses worked out again."""
        for key in keys:
            if key in self._deferred and key not in self._leader.refusals:
                self._deferred_last = clock.elapsed()
            else:
                self._changed[key] = None
                self._more.set()

    def decision(self, key: str) -> Decision | None:
        """Return the decision that the gang's status now rests on."""
        return self._decided.get(key)

    def note(self, decision: Decision) -> None:
        key = decision.gang.key
        before, self._decided[key] = self._decided.get(key), decision
        if isinstance(decision, Waiting):
            self._advisor.wake()
        if before is not decision and (before is None or _gist(before) != _gist(decision)):
            self._waiting_since.set(key, decision.gang.created if isinstance(decision, Waiting) else math.inf)
            self.changed(key)

    def forget(self, key: str) -> None:
        """Take back the gang's last decision."""
        self._drop_decision(key)
        self._deferred.discard(key)
        self.changed(key)

    def defer(self, key: str) -> None:
        """Write nothing about this gang until the backlog is over, so that pins have the API server first."""
        if not self._deferred:
            self._more.set()  # so that `run` learns when to wake
        self._deferred.add(key)
        self._deferred_last = clock.elapsed()
        self._deferred_since = min(self._deferred_since, self._deferred_last)

    async def run(self) -> None:
        self._leader.spawn(self._advisor.run())
        self._leader.spawn(self._events.run())
        self._leader.spawn(self._shadows.run())
        while True:
            self._more.clear()
            if self._deferred_for() <= 0:
                self._changed.update(dict.fromkeys(self._deferred))
                self._deferred, self._deferred_since, self._deferred_last = set(), math.inf, math.inf
            await self._publish(list(self._changed))
            await clock.wait(self._more, self._deferred_for())

    def describe(self, gang_state: GangState, record: GangRecord, now: float) -> bool:
        """Bring the record's status up to date, in memory. Return whether the gang must be built again."""
        key = gang_state.id.key
        decision, refusal = self._decided.get(key), self._leader.refusals.get(key)
        granted_more = remember(gang_state, record, decision)
        advice = self._advisor.advice_for(decision)
        status.update(self._cache, gang_state, record, decision, advice, self.drifted, refusal, now)
        return granted_more

    def _deferred_for(self) -> float:
        ends = min(self._deferred_last + _LULL_SECONDS, self._deferred_since + _LONGEST_DEFERRAL)
        return ends - clock.elapsed()

    async def _publish(self, keys: Iterable[str]) -> None:
        cache = self._cache
        async for key in sliced(keys):
            del self._changed[key]
            if key in self._deferred and key not in self._leader.refusals:
                continue
            if gang_state := cache.gang_states.get(key):
                self._update(gang_state, cache.records.setdefault(key, GangRecord()))
            elif not (key in cache.stale or self._has_pods(key)):  # otherwise it has yet to be built
                self._let_go(key)

    def _has_pods(self, key: str) -> bool:
        return any(pod.gate for pod in self._cache.members.get(key, {}).values())

    def _update(self, gang_state: GangState, record: GangRecord) -> None:
        key, now = gang_state.id.key, clock.now()
        try:
            if not self._settle(gang_state, record, now):
                return
        except Exception as error:
            failure = self._leader.fail(key, error, "working out this gang's status")
            phase = "Degraded" if gang_state.released else "Waiting"
            record.update(phase=phase, reason=failures.REASON, message=failure.message)
        self._count(key, record.status.phase)
        self._events.note(key, record.status)
        self._objects.save_soon(key)

    def _let_go(self, key: str) -> None:
        """Forget a gang that has no pod of Huddle's. Its record goes too, unless shadow mode keeps it."""
        if not self._shadows.keeps(key):
            self._cache.drop_record(key)
        record = self._cache.records.get(key)
        self._leader.refusals.pop(key, None)
        self._drop_decision(key)
        self._count(key, record.status.phase if record else None)
        self._advisor.forget(key)
        self._events.note(key, None)
        self._objects.save_soon(key)

    def _settle(self, gang_state: GangState, record: GangRecord, now: float) -> bool:
        """Update the record's status. Return False if that must wait for the planner's decision."""
        key, gang = gang_state.id.key, gang_state.gang
        busy = key in self._busy
        if decision := self._decided.get(key):
            same = gang is not None and gang.pods is decision.gang.pods
            if not (gang_state.needs_placing and (busy or same or isinstance(decision, Placed))):
                self._drop_decision(key)
        known = busy or key in self._decided or key in self._leader.refusals
        if gang and gang_state.needs_placing and not (known or (gang.policy.shadow and record.entries)):
            return False
        before = record.entries, record.status.held_nodes
        if not busy:
            status.call_off_if_running(self._cache, gang_state, record)
        if gang_state.not_ready and not (gang_state.released or gang_state.keeps_room or busy):
            record.assign({})  # it cannot start, so it holds nothing
        if self.describe(gang_state, record, now) or before != (record.entries, record.status.held_nodes):
            self._cache.touch(key)
            self._leader.wake()
        return True

    def _drop_decision(self, key: str) -> None:
        self._decided.pop(key, None)
        self._waiting_since.set(key, math.inf)

    def _count(self, key: str, phase: str | None) -> None:
        if before := self._phases.pop(key, None):
            metrics.GANGS.labels(before).dec()
        if phase in status.PHASES:
            self._phases[key] = phase
            metrics.GANGS.labels(phase).inc()


def _gist(decision: Decision) -> object:
    if isinstance(decision, Placed):
        return decision.waits_for_room, decision.spots
    hold = decision.held_nodes, decision.expected_start, decision.overdue
    return (
        decision.reason,
        decision.shortage,
        decision.fits_within,
        decision.detail,
        decision.unmoved,
        decision.behind,
        decision.protected,
        hold,
    )
