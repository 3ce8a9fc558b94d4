"""Resumes each workload that Huddle has suspended, once its pods have gone.

This needs nothing but the mark on the workload. So it goes on after a change of leader, and whatever has become
of the gang that wanted the room.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace

from huddle_operator import clock
from huddle_operator.control import metrics
from huddle_operator.control.leader import Leader
from huddle_operator.control.stopping import switches
from huddle_operator.control.stopping.switches import Target
from huddle_operator.kube.client import ApiError
from huddle_operator.raw import describe
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.suspension import Switch, all_switches

log = logging.getLogger(__name__)

#: How long another controller may take over its next step before Huddle goes on without it, in seconds.
PATIENCE = 30.0
POLL_SECONDS = 0.1
_RETRY_SECONDS = 5.0
#: Marks are looked for again this often, because a deposed leader's last write may arrive late.
_SWEEP_SECONDS = 300.0


class Resumer:
    def __init__(self, leader: Leader) -> None:
        self._leader, self._kube = leader, replace(leader.kube, attempts=3)
        self._following: set[str] = set()  # by UID

    async def run(self) -> None:
        """Take over the workloads that an earlier leader left suspended."""
        await asyncio.gather(*map(self._sweep, all_switches(self._leader.cache.store.kinds)))

    async def _sweep(self, switch: Switch) -> None:
        pause = _RETRY_SECONDS
        while True:
            try:
                for target in await switches.marked(self._kube, switch):
                    self.follow(target, target.holder)
                pause = _SWEEP_SECONDS
            except ApiError as error:
                log.warning("cannot look for suspended %s: %s", switch.kind.plural, error)
                pause = min(2 * pause, _SWEEP_SECONDS)
            await clock.sleep(pause)

    def follow(
        self, target: Target, holder: str, also: Callable[[], Awaitable[object]] | None = None
    ) -> None:
        """Resume the workload once the holder's pods have gone, and `also` has returned after that."""
        if target.uid not in self._following:
            self._following.add(target.uid)
            self._leader.spawn(self._resume(target, holder, also))

    async def _resume(
        self, target: Target, holder: str, also: Callable[[], Awaitable[object]] | None
    ) -> None:
        await self._until_pods_have_gone(holder)
        if also:
            await also()
        while True:
            try:
                if now := await self._without_quota(target):
                    await switches.resume(self._kube, now)
                break
            except ApiError as error:
                metrics.WRITE_ERRORS.inc()
                log.warning("cannot resume %s: %s", describe(target.obj), error, extra={"gang": holder})
            await clock.sleep(_RETRY_SECONDS)
        self._following.discard(target.uid)

    async def _until_pods_have_gone(self, holder: str) -> None:
        """Pods that nobody is stopping are not waited for long."""
        cache, deadline = self._leader.cache, clock.elapsed() + PATIENCE
        while clock.elapsed() < deadline:
            left = list(filter(self._may_yet_go, cache.pods_of(holder)))
            if not left:
                return
            if any(math.isfinite(pod.deleted_at) or pod.uid in cache.being_evicted for pod in left):
                deadline = clock.elapsed() + PATIENCE
            await clock.sleep(POLL_SECONDS * (1 + len(left) // 100))

    def _may_yet_go(self, pod: PodRecord) -> bool:
        """Return whether the pod was released and is worth waiting for. One that is stuck terminating is not."""
        if pod.gated or pod.finished or math.isinf(pod.deleted_at):
            return not (pod.gated or pod.finished)
        node = self._leader.cache.cluster.node(pod.place)
        return bool(node and node.ready) and clock.now() < pod.deleted_at

    async def _without_quota(self, target: Target) -> Target | None:
        """Return the target once Kueue has taken its quota back. Resumed sooner, Kueue might miss the stop."""
        deadline = clock.elapsed() + PATIENCE
        while (now := await switches.read_again(self._kube, target)) and clock.elapsed() < deadline:
            if not (now.is_marked and now.has_quota):
                break
            await clock.sleep(5 * POLL_SECONDS)
        return now
