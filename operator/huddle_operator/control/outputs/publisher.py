"""After a planning pass: works out the status of each gang that has changed, and has it stored."""

import time
from collections import Counter

from huddle_operator.control import metrics
from huddle_operator.control.commit import Commits
from huddle_operator.control.edge import Edge
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs import status
from huddle_operator.control.outputs.gang_objects import GangObjects
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.state import GangState
from huddle_placement.model.plan import Decision, Placed, Waiting


class Publisher:
    def __init__(self, leader: Leader, objects: GangObjects, commits: Commits, edge: Edge) -> None:
        self._leader, self._cache = leader, leader.cache
        self._objects, self._commits, self._edge = objects, commits, edge
        self._decided: dict[str, Decision] = {}
        self.changed = set(self._cache.gang_states)  # gangs whose status is to be worked out again
        metrics.OLDEST_WAIT.set_function(self._oldest_wait)
        for phase in status.PHASES:
            metrics.GANGS.labels(phase).set(0)

    def note(self, decision: Decision) -> None:
        key = decision.gang.key
        before, self._decided[key] = self._decided.get(key), decision
        if before is None or _gist(before) != _gist(decision):
            self.changed.add(key)

    def forget(self, key: str) -> None:
        """Takes back the gang's last decision."""
        self._decided.pop(key, None)
        self.changed.add(key)

    def publish(self) -> None:
        cache, now = self._cache, time.time()
        self._follow_victims()
        changed, self.changed = self.changed, set()
        for key in changed:
            if gang_state := cache.gang_states.get(key):
                self._settle(gang_state, cache.records.setdefault(key, GangRecord()), now)
            else:
                for forgotten in (cache.records, self._decided, self._commits.refusals):
                    forgotten.pop(key, None)
            self._objects.save_soon(key)
        if changed:
            phases = Counter(record.status.phase for record in cache.records.values())
            for phase in status.PHASES:
                metrics.GANGS.labels(phase).set(phases[phase])

    def describe(self, gang_state: GangState, record: GangRecord, now: float) -> None:
        key = gang_state.id.key
        decision, refusal = self._decided.get(key), self._commits.refusals.get(key)
        status.update(self._cache, gang_state, record, decision, self._edge.drifted, refusal, now)

    def _follow_victims(self) -> None:
        cache, commits = self._cache, self._commits
        for key, record in cache.records.items():
            if record.status.victims and key in cache.gang_states and key not in commits.busy:
                if commits.pending_victims(key):
                    commits.start(key, [])
                elif cache.shadow or not cache.live_pods(victim.uid for victim in record.status.victims):
                    record.update(victims=[])
                    self.changed.add(key)

    def _settle(self, gang_state: GangState, record: GangRecord, now: float) -> None:
        key, busy = gang_state.id.key, gang_state.id.key in self._commits.busy
        if decision := self._decided.get(key):
            same = gang_state.gang is not None and gang_state.gang.pods is decision.gang.pods
            if not (gang_state.needs_placing and (busy or same or isinstance(decision, Placed))):
                del self._decided[key]
        before = record.entries, record.status.held_nodes
        if gang_state.not_ready and not (gang_state.released or busy):  # it cannot start, so it holds nothing
            record.assign({})
        self.describe(gang_state, record, now)
        if before != (record.entries, record.status.held_nodes):
            self._cache.touch(key)
            self._leader.wake()

    def _oldest_wait(self) -> float:
        now = time.time()
        return now - min(
            (d.gang.created for d in self._decided.values() if isinstance(d, Waiting)), default=now
        )


def _gist(decision: Decision) -> object:
    if isinstance(decision, Placed):
        return decision.waits_for_room, decision.spots
    return decision.reason, decision.shortage, decision.detail, decision.held_nodes, decision.expected_start
