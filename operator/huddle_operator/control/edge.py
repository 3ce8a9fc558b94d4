"""Latency-bounded pods once they run: fresh round-trip times, new backups, and moving those that drift."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from dataclasses import replace

from huddle_operator.api import values
from huddle_operator.api.gang import Victim
from huddle_operator.api.latency import LatencyMap
from huddle_operator.control.leader import Leader
from huddle_operator.kube.client import ApiError
from huddle_operator.kube.resources import LATENCY_MAPS
from huddle_operator.latency.refresh import refresh
from huddle_operator.raw import Json, dig
from huddle_operator.translate import config, records
from huddle_operator.translate.view import View
from huddle_placement.diagnose import briefly
from huddle_placement.gang import Bound, Spot
from huddle_placement.plan import Placed
from huddle_placement.scene import Scene
from huddle_placement.snapshot import Decisions, Snapshot
from huddle_placement.solver.solve import solve

log = logging.getLogger(__name__)

#: Backups are chosen again at most this often. It can take most of a solve's time limit.
_REOPTIMISE_SECONDS = 15.0


class Edge:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self.drifted: dict[str, Bound] = {}  # by pod UID
        self._since: dict[str, float] = {}
        self._optimised: tuple[object, float] = (None, -math.inf)
        self._deadlines = [math.inf, math.inf]

    @property
    def wake_at(self) -> float:
        return min(self._deadlines)

    def wants_reoptimising(self, snapshot: Snapshot, now: float) -> bool:
        hosts = frozenset(
            (r.claim.id, r.claim.node) for r in snapshot.residents if r.shape.backup is not False
        )
        state, due = (
            (hosts, snapshot.room.cluster, snapshot.round_trips),
            self._optimised[1] + _REOPTIMISE_SECONDS,
        )
        outdated = bool(hosts) and state != self._optimised[0]
        self._deadlines = [due if outdated and now < due else math.inf, math.inf]
        if outdated and now >= due:
            self._optimised = state, now
            return True
        return False

    def apply(self, decisions: Decisions, now: float) -> set[str]:
        """Returns the gangs whose records or status have changed."""
        world = self._leader.world
        touched = (*decisions.backups, *(decisions.drifted.keys() ^ self.drifted.keys()))
        changed = {world.pods[uid].holder for uid in touched if uid in world.pods}
        for pod in world.live_pods(decisions.backups):
            record, view = world.records.get(pod.holder), world.views.get(pod.holder)
            if record and view and (seat := next((s for s in view.seats if s.pod is pod), None)):
                entry = record.entries.get(seat.key) or records.entry_of(Spot(pod.place), pod.uid)
                record.assign(record.entries | {seat.key: entry._replace(backup=decisions.backups[pod.uid])})
                world.touch(pod.holder)
        self.drifted = decisions.drifted
        self._since = {uid: self._since.get(uid, now) for uid in self.drifted}
        for pod in world.live_pods(self.drifted):
            view, record = world.views.get(pod.holder), world.records.get(pod.holder)
            if (
                not (view and record and view.applied and view.applied.policy.moves_pods)
                or view.applied.policy.shadow
            ):
                continue
            due = self._since[pod.uid] + values.duration(view.applied.spec.edge.move_after)
            if now < due:
                self._deadlines[1] = min(self._deadlines[1], due)
            elif (
                not record.status.victims and world.can_evict([pod]) and self._has_a_place(view, pod.uid, now)
            ):
                record.update(victims=[Victim(namespace=pod.namespace, name=pod.name, uid=pod.uid)])
                changed.add(pod.holder)
        return changed

    def _has_a_place(self, view: View, uid: str, now: float) -> bool:
        """A pod is not evicted only to wait."""
        world = self._leader.world
        if view.gang is None:
            return False
        seated = zip(view.seats, view.gang.pods, strict=True)
        pods = tuple(
            replace(pod, fixed="") if seat.pod and seat.pod.uid == uid else pod for seat, pod in seated
        )
        scene = Scene(world.room, now, time.perf_counter, world.round_trips).change(remove=[view.claims[uid]])
        return isinstance(solve(scene, briefly(replace(view.gang, pods=pods)), any_will_do=True), Placed)


async def refresh_maps(leader: Leader) -> None:
    """Reads each LatencyMap's source on its interval, and at once when the map or a ConfigMap changes."""
    world, changed = leader.world, asyncio.Event()
    due: dict[tuple[str, object], float] = {}

    def observe(obj: Json, deleted: bool) -> None:
        if obj["kind"] == "ConfigMap":
            due.clear()
        changed.set()

    for kind in ("LatencyMap", "ConfigMap"):
        leader.mirror.observers.setdefault(kind, []).append(observe)
    while True:
        changed.clear()
        maps = {
            (name, (m.metadata["uid"], m.metadata.get("generation"))): m
            for name, m in world.store.models(LatencyMap).items()
        }
        for key in due.keys() - maps.keys():
            del due[key]
        for key, model in maps.items():
            if due.get(key, 0) <= time.time() and ("LatencyMap", model.name) not in world.store.refused:
                due[key] = time.time() + model.spec.refresh_seconds
                nodes = {
                    name: (
                        obj["metadata"]["labels"] or {},
                        [a["address"] for a in dig(obj, "status", "addresses") or ()],
                    )
                    for name, obj in world.node_objects.items()
                }
                status = await refresh(
                    leader.kube, model, nodes, config.own_config_maps(world.store), time.time()
                )
                try:
                    await leader.kube.patch(LATENCY_MAPS, None, model.name, {"status": status}, "status")
                except ApiError as error:
                    log.warning("cannot write the status of LatencyMap %s: %s", model.name, error)
        with suppress(TimeoutError):
            await asyncio.wait_for(changed.wait(), max(min(due.values()) - time.time(), 0.1) if due else None)
