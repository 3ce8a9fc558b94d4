"""Makes a gang's victims go. A workload that can be suspended is suspended, and other pods are evicted."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from huddle_operator import clock
from huddle_operator.api.gang import Stopped
from huddle_operator.cache.suspendable import by_workload
from huddle_operator.control import metrics
from huddle_operator.control.leader import Leader
from huddle_operator.control.stopping import switches
from huddle_operator.control.stopping.budgets import check_budgets
from huddle_operator.control.stopping.resuming import PATIENCE, POLL_SECONDS, Resumer
from huddle_operator.control.stopping.switches import Target
from huddle_operator.control.stopping.telling import announce, shrink_notice, stop_notice
from huddle_operator.gangs.records import Disturbance
from huddle_operator.kube.evict import evict
from huddle_operator.read.pods import PodRecord, by_holder
from huddle_placement.model.plan import Eviction, is_shrink

log = logging.getLogger(__name__)

T = TypeVar("T")
_REQUESTS_AT_ONCE = 16


class _Suspension(NamedTuple):
    target: Target
    pods: list[PodRecord]


class Stopper:
    def __init__(self, leader: Leader) -> None:
        self.resumer = Resumer(leader)
        self._leader, self._cache = leader, leader.cache
        self._kube = replace(leader.kube, attempts=3)  # a workload's webhook may be down for long

    async def stop(
        self,
        taker: str,
        pods: Sequence[PodRecord],
        disturbances: Mapping[str, Disturbance],
        after_checks: Callable[[], Awaitable[None]],
    ) -> None:
        """Return once all the pods are terminating. If a budget or a dry run refuses any, none is stopped.

        `disturbances` say, by holder, why the pods go. `after_checks` is awaited before anything changes, even
        if there are no pods. Raises ApiError or InputError.
        """
        holders = by_holder(pods)
        notices = {
            holder: self._notice(its, disturbances[holder], taker)
            for holder, its in holders.items()
            if holder in disturbances
        }
        whole = [its for holder, its in holders.items() if holder in notices and disturbances[holder].whole]
        suspensions = await self._suspensions(whole)
        suspended = {pod.uid for each in suspensions for pod in each.pods}
        evicted = [pod for pod in pods if pod.uid not in suspended]
        if pending := [each for each in suspensions if not each.target.switch.is_stopped(each.target.obj)]:
            await check_budgets(self._cache, [*evicted, *(pod for each in pending for pod in each.pods)])
            await few_at_a_time(
                switches.suspend(self._kube, t, its[0].holder, dry_run=True) for t, its in pending
            )

        marked = {its[0].holder for target, its in suspensions if target.is_marked}

        def begun(holder: str) -> None:
            if holder in notices and not (why := disturbances[holder]).begun:
                why.begun = True
                if not (why.inherited and holder in marked):  # the leader that suspended it has counted it
                    metrics.DISTURBANCES.labels(notices[holder].cause).inc()
                    self._leader.tally.stopped(self._cache, holders[holder], why)
                announce(self._leader, holders[holder], notices[holder])

        def gone(pod: PodRecord) -> None:
            self._cache.mark_evicted(pod.uid)
            begun(pod.holder)

        # Evictions come first, as a budget may still refuse one.
        await evict(self._leader.kube, evicted, after_dry_run=after_checks, on_gone=gone)
        await few_at_a_time(self._suspend(target, its, taker, begun) for target, its in suspensions)
        if staying := await self._still_running(suspended):
            log.warning(
                "evicting %d pods that a suspension did not stop", len(staying), extra={"gang": taker}
            )
            await evict(self._leader.kube, staying, on_gone=gone)

    def _notice(self, pods: list[PodRecord], why: Disturbance, taker: str) -> Stopped:
        """Return what the holder's Gang says. Pods that are not Huddle's have no Gang."""
        if is_shrink(why.cause, whole=why.whole):
            return shrink_notice(pods, why.cause, taker)
        if (record := self._cache.records.get(pods[0].holder)) and record.status.stopped:
            return record.status.stopped
        return stop_notice(self._cache, pods, Eviction(pods[0].holder, why.cause, ()), taker)

    async def _suspensions(self, holders: Sequence[list[PodRecord]]) -> list[_Suspension]:
        """Return the objects that stop these holders' pods, where there are any."""
        groups = [
            (w, its) for pods in holders for w, its in by_workload(pods, self._cache.store).items() if w
        ]
        targets = await few_at_a_time(switches.locate(self._kube, *workload) for workload, _ in groups)
        return [_Suspension(target, its) for target, (_, its) in zip(targets, groups, strict=True) if target]

    async def _suspend(
        self, target: Target, pods: list[PodRecord], taker: str, then: Callable[[str], None]
    ) -> None:
        holder = pods[0].holder
        try:
            await switches.suspend(self._kube, target, holder)
            then(holder)
        finally:  # a request that was not answered may have got through
            rivalry = None if all(pod.gate for pod in pods) else partial(self._until_bound, taker)
            self.resumer.follow(target, holder, rivalry)

    async def _still_running(self, uids: set[str]) -> list[PodRecord]:
        """Wait while these pods' controllers delete them. Return those that are left when that stalls."""
        left, deadline = len(uids), clock.elapsed() + PATIENCE
        while staying := [pod for pod in self._cache.live_pods(uids) if math.isinf(pod.deleted_at)]:
            if len(staying) < left:
                left, deadline = len(staying), clock.elapsed() + PATIENCE
            if clock.elapsed() > deadline and self._leader.watches.current:
                break
            await clock.sleep(POLL_SECONDS * (1 + left // 100))
        return staying

    async def _until_bound(self, taker: str) -> None:
        """Give the taker time to bind. New pods without Huddle's gate would otherwise race it for the nodes."""
        deadline = clock.elapsed() + PATIENCE
        while clock.elapsed() < deadline and not all(
            p.node or p.finished for p in self._cache.pods_of(taker)
        ):
            await clock.sleep(5 * POLL_SECONDS)


async def few_at_a_time(requests: Iterable[Awaitable[T]]) -> list[T]:
    """Make the requests a few at a time. If one fails, raise its error once all have ended."""
    slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    async def one(request: Awaitable[T]) -> T:
        async with slots:
            return await request

    tasks = [asyncio.create_task(one(request)) for request in requests]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]
