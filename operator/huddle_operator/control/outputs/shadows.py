"""In shadow mode, records where Huddle would have put each job that another scheduler places.

Such a job has no gate, so it is in no planning pass. This runs beside the planner. When a job's pods have changed,
it reads them from the API server, as the cache does not keep their specs. It then plans that job alone, on a
thread, and in a ledger that lacks the job's own pods. Nothing is held, and only the job's Gang is written.
"""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from huddle_operator import clock
from huddle_operator.api.gang import GangStatus
from huddle_operator.cache.deadlines import Deadlines
from huddle_operator.cache.shadow import as_if_gated, may_shadow, wants_accelerators
from huddle_operator.cache.snapshot import snapshot_for
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs.gang_objects import GangObjects
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.seats import is_live
from huddle_operator.gangs.state import GangState
from huddle_operator.kube.client import ApiError
from huddle_operator.kube.resources import PODS
from huddle_operator.kube.slices import sliced
from huddle_operator.raw import Json
from huddle_operator.read.pods import PodRecord
from huddle_operator.report.shadow import is_compared, status_of
from huddle_placement.cycle import decide
from huddle_placement.model.plan import Decision
from huddle_placement.model.snapshot import Snapshot

log = logging.getLogger(__name__)

# These four are seconds.
_QUIET = 0.5  # a job is looked at once no pod of it has changed for this long,
_LONGEST_WAIT = 10.0  # or this long after the first change
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 300.0  # a job with no plan is tried again after a pause that doubles


@dataclass(slots=True)
class _Job:
    nodes: dict[str, str] = field(default_factory=dict)  # of each pod, by UID
    changed_since: float = math.inf
    pause: float = _FIRST_PAUSE


class Shadows:
    def __init__(self, leader: Leader, objects: GangObjects, changed: Callable[[str], None]) -> None:
        """`changed` is called with the key of each gang whose record is new, changed or gone."""
        self._leader, self._cache, self._objects, self._changed = leader, leader.cache, objects, changed
        self._on = may_shadow(leader.cache)
        self._jobs: dict[str, _Job] = {}
        self._holders: dict[str, str] = {}  # of the jobs' pods, by UID
        self._settling, self._retries = Deadlines(), Deadlines()
        self._more, self._epoch = asyncio.Event(), -1

    def keeps(self, key: str) -> bool:
        """Return whether the gang's record must stay, although none of its pods is Huddle's."""
        if not (self._on and key in self._cache.records):
            return False
        for pod in self._cache.pods_of(key) if key not in self._jobs else ():
            self._pod_changed(pod.uid)
        return key in self._jobs

    async def run(self) -> None:
        observers = self._leader.watches.observers
        observers["Pod"].append(lambda obj, deleted: self._pod_changed(obj["metadata"]["uid"]))
        observers["PlacementPolicy"].append(lambda obj, deleted: self._more.set())
        first, later = deque[str](), deque[str]()  # a job that has just started must be seen at once
        while True:
            self._more.clear()
            await self._follow_policies()
            first.extend(self._settling.pop_due(began := clock.elapsed()))
            later.extend(self._retries.pop_due(began))
            if first or later:
                await self._look_or_retry((first or later).popleft())
                await clock.sleep(0 if first else clock.elapsed() - began)  # this leaves time for the planner
            else:
                await clock.wait(self._more, min(self._settling.earliest, self._retries.earliest) - began)

    async def _follow_policies(self) -> None:
        """Look at every job again when Huddle's own resources have changed, as other jobs may be covered now."""
        if self._epoch == self._cache.epoch:
            return
        self._epoch, self._on = self._cache.epoch, may_shadow(self._cache)
        async for uid in sliced(list(self._cache.pods) if self._on else ()):
            self._track(uid)
        async for key in sliced(list(self._jobs)):
            self._retries.set(key, clock.elapsed())

    def _pod_changed(self, uid: str) -> None:
        if self._on and (key := self._track(uid)):
            job, now = self._jobs[key], clock.elapsed()
            job.changed_since, job.pause = min(job.changed_since, now), _FIRST_PAUSE
            self._settling.set(key, min(now + _QUIET, job.changed_since + _LONGEST_WAIT))
            self._more.set()

    def _track(self, uid: str) -> str | None:
        """Take note of a pod as the cache has it. Return its job's key if it has come, gone or been bound."""
        pod = self._cache.pods.get(uid)
        if pod is None:
            if (key := self._holders.pop(uid, None)) is not None:
                del self._jobs[key].nodes[uid]
            return key
        if uid not in self._holders and not self._is_of_interest(pod):
            return None
        job = self._jobs.setdefault(key := self._holders.setdefault(uid, pod.holder), _Job())
        before, job.nodes[uid] = job.nodes.get(uid), pod.node
        return key if before != pod.node else None

    def _is_of_interest(self, pod: PodRecord) -> bool:
        if pod.gate or pod.permanent or pod.namespace in self._cache.scope.ignored_namespaces:
            return False
        return pod.holder in self._cache.records or wants_accelerators(pod)

    async def _look_or_retry(self, key: str) -> None:
        if (job := self._jobs.get(key)) is None:
            return
        job.changed_since, settled = math.inf, False
        try:
            settled = await self._look(key)
        except ApiError as error:
            log.warning("cannot read the pods for a shadow plan: %s", error, extra={"gang": key})
        except Exception as error:
            self._cache.failures.report(key, error, "planning this job in shadow mode")
        self._retries.set(key, math.inf if settled else clock.elapsed() + job.pause)
        job.pause = min(2 * job.pause, _LONGEST_PAUSE)

    async def _look(self, key: str) -> bool:
        """Bring the job's record up to date. Return False if a later look may find more, though no pod changes."""
        cache, pods = self._cache, self._cache.pods_of(key)
        if not (self._on and pods and self._jobs[key].nodes):
            self._forget(key)
            return True
        live = [pod for pod in pods if is_live(pod, ())]
        if not live or (key in cache.records and is_compared(cache.records[key].status, live)):
            return True
        if self._is_huddles(key) or not self._leader.watches.current:
            return False
        objects = await self._read(live)
        if len(objects) < len(live):
            return False
        snapshot = snapshot_for(cache, ())
        found = await asyncio.to_thread(self._plan, snapshot, pods, objects, clock.now())
        if self._is_huddles(key):
            return False
        self._record(key, found)
        return found is None or found[1].phase in ("Placed", "Bound")

    def _is_huddles(self, key: str) -> bool:
        """Return whether the planner looks after the gang, as some of its pods have Huddle's gate."""
        return key in self._cache.gang_states or key in self._cache.stale

    async def _read(self, pods: Sequence[PodRecord]) -> dict[str, Json]:
        """Return these pods of one job by UID, as the API server has them."""
        kube, first = replace(self._leader.kube, attempts=3), pods[0]
        if len(pods) == 1:
            found = [obj] if (obj := await kube.get(PODS, first.namespace, first.name)) else []
        else:
            shared = set(first.labels.items()).intersection(*(pod.labels.items() for pod in pods))
            found = await kube.items(
                PODS,
                first.namespace,
                labelSelector=",".join(f"{label}={value}" for label, value in sorted(shared)),
                fieldSelector="status.phase!=Succeeded,status.phase!=Failed",
            )
        uids = {pod.uid for pod in pods}
        return {uid: obj for obj in found if (uid := obj["metadata"]["uid"]) in uids}

    def _plan(
        self, snapshot: Snapshot, pods: list[PodRecord], objects: dict[str, Json], now: float
    ) -> tuple[GangState, GangStatus] | None:
        """Return the job's state and status, or None if shadow mode does not cover it. This runs on a thread."""
        if (state := as_if_gated(self._cache, pods, objects, now)) is None:
            return None
        decision: Decision | None = None
        if state.gang and state.needs_placing:
            room = snapshot.room
            own = [
                c
                for node in {p.place for p in pods}
                for c in room.load(node).claims
                if c.holder == state.id.key
            ]
            alone = replace(snapshot, room=room.change(remove=own), gangs=(state.gang,), partial=True)
            (decision,) = decide(replace(alone, monitored=(), growing=(), requested_moves={}), now).gangs
        live = [pod for pod in pods if pod.uid in objects]
        return state, status_of(state, decision, live, snapshot.room.cluster, self._cache.levels, now)

    def _record(self, key: str, found: tuple[GangState, GangStatus] | None) -> None:
        if found:
            self._objects.shadowed[key], self._cache.records[key] = found[0], GangRecord(found[1])
        else:
            self._objects.shadowed.pop(key, None)
            self._cache.drop_record(key)
        self._changed(key)

    def _forget(self, key: str) -> None:
        for uid in self._jobs.pop(key).nodes:
            del self._holders[uid]
        self._objects.shadowed.pop(key, None)
        if not self._is_huddles(key):
            self._record(key, None)
