"""Starts the operator's parts, and stops them all if any one fails."""

import asyncio
import logging
from dataclasses import dataclass, replace

from huddle_operator import clock
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.control import garbage, metrics, takeover
from huddle_operator.control.acceptance import Acceptance
from huddle_operator.control.autoscale.marks import Marks
from huddle_operator.control.cluster_metrics import ClusterMetrics
from huddle_operator.control.commit import Commits
from huddle_operator.control.device_handoff.handoffs import PluginHandoffs
from huddle_operator.control.handlers import run_kopf
from huddle_operator.control.health import serving
from huddle_operator.control.latency_maps import refresh_maps
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs.gang_objects import GangObjects
from huddle_operator.control.outputs.history import HistoryStore
from huddle_operator.control.outputs.profiles import ProfileWarnings
from huddle_operator.control.outputs.teams import keep_team_statuses
from huddle_operator.control.planner import Planner
from huddle_operator.control.watches import Watches
from huddle_operator.errors import HuddleError
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.lease import Lease
from huddle_operator.kube.resources import PODS
from huddle_operator.kube.slices import sliced
from huddle_operator.listening import Address
from huddle_operator.read.devices.dialect import ALLOCATING
from huddle_operator.read.kinds import MODELS
from huddle_operator.read.pods import Scope
from huddle_operator.signals import stop_on_signals

log = logging.getLogger(__name__)

_STALE_STREAMS = 4  # liveness fails after this many streams' time with no word from the server


@dataclass(frozen=True)
class Settings:
    scope: Scope
    interval: float
    shadow: bool
    listen: Address | None
    lease_namespace: str
    lease_seconds: int
    watch_seconds: int


async def operate(kube: Kube, settings: Settings) -> None:
    """Run until SIGTERM or SIGINT, hand the Lease back and return. Any other end raises its cause."""
    stop = asyncio.Event()
    stop_on_signals(stop)
    lease = Lease(kube, settings.lease_namespace, settings.lease_seconds)
    metrics.LEADER.set_function(lambda: lease.held)
    work = asyncio.create_task(_work(kube, settings, lease, stop))
    try:
        await asyncio.wait((work, asyncio.create_task(stop.wait())), return_when=asyncio.FIRST_COMPLETED)
        if work.done():
            if not work.cancelled():
                work.result()
            raise HuddleError("the operator stopped working, though it was not asked to")
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from None
    finally:
        work.cancel()
        await asyncio.wait([work], timeout=5)
        await lease.release()


async def _work(kube: Kube, settings: Settings, lease: Lease, stop: asyncio.Event) -> None:
    cache = ClusterCache(settings.scope, shadow=settings.shadow)
    cache.failures.on_report = metrics.INTERNAL_ERRORS.inc
    warnings, acceptance, marks = ProfileWarnings(settings.scope), Acceptance(kube), Marks()
    cluster_metrics = ClusterMetrics()
    async with asyncio.TaskGroup() as tasks:
        watches = Watches(kube, cache, tasks, settings.watch_seconds)
        watches.observers |= {"Pod": [warnings.observe]} | {kind: [acceptance.observe] for kind in MODELS}
        watches.observers["Node"] = [marks.observe]
        async with serving(
            watches, cluster_metrics, settings.listen, _STALE_STREAMS * settings.watch_seconds
        ):
            with garbage.first_lists():
                await watches.start()
                await watches.until(lambda: watches.listed)
            tasks.create_task(run_kopf(kube.login, watches.pods.from_kopf, settings.watch_seconds, stop))
            tasks.create_task(acceptance.run())
            await watches.until_current()
            log.info("synced %d nodes and %d pods", len(cache.nodes.objects), len(cache.pods))
            await takeover.stand_by(lease, cache)
            tasks.create_task(lease.keep())
            writer = replace(kube, attempts=None, before_write=lease.check)
            tasks.create_task(warnings.run(writer))
            leader = Leader(writer, cache, watches, tasks, lease.epoch)
            await _lead(leader, lease, marks, cluster_metrics, settings.interval)


async def _lead(
    leader: Leader, lease: Lease, marks: Marks, cluster_metrics: ClusterMetrics, interval: float
) -> None:
    objects, handoffs = GangObjects(leader, lease.confirm), PluginHandoffs(leader.kube)
    await _replay(objects)
    await (history := HistoryStore(leader)).load()
    leader.watches.observers["Gang"] = [objects.observe]
    await takeover.catch_up(leader.watches, leader.cache)
    if not leader.cache.shadow:
        leader.spawn(history.run())
        leader.watches.observers["Pod"].append(handoffs.observe)
        await _resume_handoffs(leader, handoffs)
    cluster_metrics.leader = leader
    leader.spawn(objects.run())
    leader.spawn(refresh_maps(leader))
    leader.spawn(keep_team_statuses(leader))
    try:
        await Planner(leader, objects, Commits(leader, objects, handoffs), marks, interval).run()
    finally:
        await handoffs.close()


async def _replay(objects: GangObjects) -> None:
    """Read the stored Gangs. If their CRD has been deleted, wait for it to return."""
    while True:
        try:
            return await objects.replay()
        except ApiError as error:
            if error.status != 404:
                raise
        await clock.sleep(1)


async def _resume_handoffs(leader: Leader, handoffs: PluginHandoffs) -> None:
    """Take over the pods that the last leader was handing to a device plugin."""
    async for record in sliced(list(leader.cache.pods.values())):
        allocating = record.gate and not record.finished and ALLOCATING in (record.granted or {}).values()
        if allocating and (pod := await leader.kube.get(PODS, record.namespace, record.name)):
            handoffs.observe(pod, False)
