"""After a planning pass: works out the status of each gang that has changed, and has it stored."""

import time
from collections import Counter

from huddle_operator.control import metrics, status
from huddle_operator.control.commit import Commits
from huddle_operator.control.edge import Edge
from huddle_operator.control.gang_objects import GangObjects
from huddle_operator.control.leader import Leader
from huddle_operator.translate.records import Record
from huddle_operator.translate.view import View
from huddle_placement.plan import Decision, Placed, Waiting


class Publisher:
    def __init__(self, leader: Leader, objects: GangObjects, commits: Commits, edge: Edge) -> None:
        self._leader, self._world = leader, leader.world
        self._objects, self._commits, self._edge = objects, commits, edge
        self._decided: dict[str, Decision] = {}
        self.changed = set(self._world.views)  # gangs whose status is to be worked out again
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
        world, now = self._world, time.time()
        self._follow_victims()
        changed, self.changed = self.changed, set()
        for key in changed:
            if view := world.views.get(key):
                self._settle(view, world.records.setdefault(key, Record()), now)
            else:
                for forgotten in (world.records, self._decided, self._commits.refusals):
                    forgotten.pop(key, None)
            self._objects.save_soon(key)
        if changed:
            phases = Counter(record.status.phase for record in world.records.values())
            for phase in status.PHASES:
                metrics.GANGS.labels(phase).set(phases[phase])

    def describe(self, view: View, record: Record, now: float) -> None:
        key = view.id.key
        decision, refusal = self._decided.get(key), self._commits.refusals.get(key)
        status.update(self._world, view, record, decision, self._edge.drifted, refusal, now)

    def _follow_victims(self) -> None:
        world, commits = self._world, self._commits
        for key, record in world.records.items():
            if record.status.victims and key in world.views and key not in commits.busy:
                if commits.pending_victims(key):
                    commits.start(key, [])
                elif world.shadow or not world.live_pods(victim.uid for victim in record.status.victims):
                    record.update(victims=[])
                    self.changed.add(key)

    def _settle(self, view: View, record: Record, now: float) -> None:
        key, busy = view.id.key, view.id.key in self._commits.busy
        if decision := self._decided.get(key):
            same = view.gang is not None and view.gang.pods is decision.gang.pods
            if not (view.needs_placing and (busy or same or isinstance(decision, Placed))):
                del self._decided[key]
        before = record.entries, record.status.held_nodes
        if view.stall and not (view.released or busy):  # it cannot start, so it holds nothing
            record.assign({})
        self.describe(view, record, now)
        if before != (record.entries, record.status.held_nodes):
            self._world.touch(key)
            self._leader.wake()

    def _oldest_wait(self) -> float:
        now = time.time()
        return now - min(
            (d.gang.created for d in self._decided.values() if isinstance(d, Waiting)), default=now
        )


def _gist(decision: Decision) -> object:
    if isinstance(decision, Placed):
        return decision.awaits, decision.spots
    return decision.reason, decision.shortage, decision.detail, decision.held_nodes, decision.expected_start
