"""Gives back the quota of a job that Kueue has admitted and that no domain fits.

Kueue admits by totals. A job that needs a whole rack can be admitted when no rack is free, and its quota then
keeps out jobs that would fit. So while others wait in its ClusterQueue, Huddle deactivates its Workload. It
reactivates the Workload when the job would fit, when the job may hold nodes, or after ten minutes. The
Workload keeps its age in Kueue.
"""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from huddle_operator import clock
from huddle_operator.api.gang import Stopped
from huddle_operator.api.values import rfc3339
from huddle_operator.cache.snapshot import snapshot_for
from huddle_operator.cache.suspendable import by_workload
from huddle_operator.control import metrics
from huddle_operator.control.leader import Leader
from huddle_operator.control.stopping import switches
from huddle_operator.control.stopping.resuming import Resumer
from huddle_operator.control.stopping.switches import Target
from huddle_operator.control.stopping.telling import announce
from huddle_operator.gangs.state import GangState
from huddle_operator.kube import discovery
from huddle_operator.kube.client import ApiError
from huddle_operator.raw import dig, has_condition
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.suspension import KUEUE
from huddle_operator.read.workloads.kueue import PREFIX
from huddle_placement.cycle import decide
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Decision, Placed, Reason, Waiting

log = logging.getLogger(__name__)

CAUSE = "QuotaReturned"
_MISFITS = (Reason.NO_DOMAIN, Reason.NOT_TOGETHER, Reason.NEVER_FITS)
# All these are seconds.
_FIRST_LOOK, _LAST_LOOK = 3.0, 60.0  # the pause between looks at Kueue's queue doubles from one to the other
_FIT_POLL = 1.0
_BACKOFF = 30.0  # a job stays out at least this long for each earlier time that its quota was given back
_LONGEST = 600.0


class QuotaReturns:
    def __init__(self, leader: Leader, resumer: Resumer, decision: Callable[[str], Decision | None]) -> None:
        """`decision` returns the last decision about a gang."""
        self._leader, self._cache, self._kube = leader, leader.cache, replace(leader.kube, attempts=3)
        self._resumer, self._decision = resumer, decision
        self._misfits: set[str] = set()
        self._arrived = asyncio.Event()
        self._returns: Counter[str] = Counter()  # by gang
        self._trying = asyncio.Lock()  # one trial placement at a time

    def note(self, gang_state: GangState, waiting: Waiting) -> None:
        """Take note that a gang waits."""
        key = waiting.gang.key
        if waiting.reason in _MISFITS and key not in self._misfits and _is_from_kueue(gang_state):
            self._misfits.add(key)
            self._arrived.set()

    async def run(self) -> None:
        pause = _FIRST_LOOK
        while True:
            await clock.wait(self._arrived, pause if self._misfits else math.inf)
            pause = _FIRST_LOOK if self._arrived.is_set() else min(2 * pause, _LAST_LOOK)
            self._arrived.clear()
            keys = sorted(self._misfits)
            await clock.sleep(_FIRST_LOOK)  # pods that Kueue has just stopped may yet make room
            try:
                await self._look([key for key in keys if self._misfit(key)])
            except ApiError as error:
                log.warning("cannot give back a job's quota: %s", error)
            self._misfits -= {key for key in keys if not self._misfit(key)}

    def _misfit(self, key: str) -> Gang | None:
        """Return the gang if it still fits no domain, and has no running pods, held nodes or order for nodes."""
        last, gang_state = self._decision(key), self._cache.gang_states.get(key)
        if not (isinstance(last, Waiting) and gang_state and gang_state.needs_placing):
            return None
        spared = last.held_nodes or last.gang.order or last.gang.policy.shadow or gang_state.released
        return last.gang if last.reason in _MISFITS and not spared else None

    async def _look(self, keys: list[str]) -> None:
        if not keys:
            return
        contested = await self._contested()
        for key in keys if contested else ():
            pods = gang_state.pods if (gang_state := self._cache.gang_states.get(key)) else []
            workloads = list(by_workload(pods, self._cache.store))
            if len(workloads) != 1 or workloads[0] is None:
                continue
            target = await switches.locate(self._kube, *workloads[0])
            queue = target and target.has_quota and dig(target.obj, "status", "admission", "clusterQueue")
            if target and queue and not contested.isdisjoint((queue, None)) and (gang := self._misfit(key)):
                await self._give_back(target, gang, pods)

    async def _contested(self) -> set[str | None]:
        """Return the ClusterQueues in which a Workload waits. None stands for a queue that is not known."""
        waiting = {
            (each.obj["metadata"]["namespace"], dig(each.obj, "spec", "queueName"))
            for each in await switches.targets(self._kube, KUEUE, None, "")
            if not (each.has_quota or KUEUE.is_stopped(each.obj) or has_condition(each.obj, "Finished"))
        }
        kind = (
            await discovery.find(self._kube, KUEUE.kind.group, "LocalQueue", "localqueues")
            if waiting
            else None
        )
        queues = {
            (obj["metadata"]["namespace"], obj["metadata"]["name"]): dig(obj, "spec", "clusterQueue")
            for obj in (await self._kube.items(kind) if kind else ())
        }
        return {queues.get(each) for each in waiting}

    async def _give_back(self, target: Target, gang: Gang, pods: list[PodRecord]) -> None:
        if KUEUE.is_stopped(target.obj):
            return
        self._returns = Counter({key: n for key, n in self._returns.items() if key in self._cache.records})
        least = _BACKOFF * self._returns[gang.key]
        self._returns[gang.key] += 1
        try:
            await switches.suspend(self._kube, target, gang.key)
        finally:  # a request that was not answered may have got through
            self._resumer.follow(target, gang.key, partial(self._until_worth_asking, gang, least))
        message = (
            "no domain fits it while other jobs wait for its quota, so the quota goes back to Kueue; "
            "it is queued again when it would fit, or within 10 minutes"
        )
        notice = Stopped(cause=CAUSE, message=message, time=rfc3339(clock.now()))
        metrics.DISTURBANCES.labels(CAUSE).inc()
        announce(self._leader, pods, notice)
        if record := self._cache.records.get(gang.key):
            record.update(stopped=notice)
            self._cache.touch(gang.key)

    async def _until_worth_asking(self, gang: Gang, least: float) -> None:
        """Return when the gang would fit or may hold nodes, or has been out for the longest time."""
        now, tried = clock.now(), None
        until = min(now + _LONGEST, gang.starves_at if gang.starves_at > now else math.inf)
        await clock.sleep(min(least, until - now))
        while clock.now() < until:
            async with self._trying:
                snapshot = replace(
                    snapshot_for(self._cache, (gang.with_short_limit(),)), explain=False, monitored=()
                )
                if (room := (snapshot.room.cluster, snapshot.room.digest)) != tried:
                    tried = room
                    decisions = await asyncio.to_thread(decide, snapshot, clock.now())
                    if isinstance(decisions.gangs[0], Placed):
                        return
            await clock.sleep(_FIT_POLL)


def _is_from_kueue(gang_state: GangState) -> bool:
    labels = dig(gang_state.owner, "metadata", "labels") or {}
    first = next((seat.pod.labels for seat in gang_state.seats if seat.pod), {})
    return any(key.startswith(PREFIX) for key in (*labels, *first))
