"""Starts the operator's parts, and stops them all if any one fails."""

import asyncio
import gc
import logging
from dataclasses import dataclass, replace

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.control import metrics, takeover
from huddle_operator.control.commit import Commits
from huddle_operator.control.device_handoff.handshake import Handshakes
from huddle_operator.control.edge import refresh_maps
from huddle_operator.control.handlers import run_kopf
from huddle_operator.control.health import Address, serving
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs.gang_objects import GangObjects
from huddle_operator.control.outputs.profiles import ProfileWarnings
from huddle_operator.control.planner import Planner
from huddle_operator.control.watches import Watches
from huddle_operator.kube.client import Kube
from huddle_operator.kube.lease import Lease
from huddle_operator.kube.resources import PODS
from huddle_operator.read.devices.dialect import ALLOCATING
from huddle_operator.read.pods import Scope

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
    """Returns on SIGTERM, having handed the Lease back. Raises the first error of any part."""
    stop = asyncio.Event()
    lease = Lease(kube, settings.lease_namespace, settings.lease_seconds)
    metrics.LEADER.set_function(lambda: lease.held)
    # Started first, as kopf cancels every task younger than itself when it stops.
    work = asyncio.create_task(_work(kube, settings, lease))
    framework = asyncio.create_task(run_kopf(kube, stop))
    stopping = asyncio.create_task(stop.wait())
    try:
        done, _ = await asyncio.wait((work, framework, stopping), return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            if not task.cancelled():
                task.result()
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from None
    finally:
        work.cancel()
        await asyncio.wait([work], timeout=5)
        await lease.release()
        stop.set()


async def _work(kube: Kube, settings: Settings, lease: Lease) -> None:
    cache = ClusterCache(settings.scope, shadow=settings.shadow)
    warnings = ProfileWarnings(settings.scope)
    async with asyncio.TaskGroup() as tasks:
        watches = Watches(kube, cache, tasks, settings.watch_seconds)
        watches.observers["Pod"] = [warnings.observe]
        async with serving(watches, settings.listen, _STALE_STREAMS * settings.watch_seconds):
            gc.disable()  # the first list makes millions of objects, and none is garbage in a cycle
            await watches.start()
            await watches.until_current()
            gc.freeze()
            gc.enable()
            log.info("synced %d nodes and %d pods", len(cache.nodes.objects), len(cache.pods))
            await takeover.stand_by(lease, cache)
            tasks.create_task(lease.keep())
            writer = replace(kube, attempts=None, before_write=lease.check)
            tasks.create_task(warnings.run(writer))
            await _lead(Leader(writer, cache, watches, tasks, lease.epoch), settings.interval)


async def _lead(leader: Leader, interval: float) -> None:
    objects, handshakes = GangObjects(leader), Handshakes(leader.kube)
    await objects.replay()
    leader.watches.observers["Gang"] = [objects.observe]
    await takeover.catch_up(leader.watches, leader.cache)
    if not leader.cache.shadow:
        leader.watches.observers["Pod"].append(handshakes.observe)
        for record in [
            pod for pod in leader.cache.pods.values() if pod.granted and pod.gate and not pod.finished
        ]:
            if ALLOCATING in (record.granted or {}).values() and (
                pod := await leader.kube.get(PODS, record.namespace, record.name)
            ):
                handshakes.observe(pod, False)
    leader.spawn(objects.run())
    leader.spawn(refresh_maps(leader))
    try:
        await Planner(leader, objects, Commits(leader, objects, handshakes), interval).run()
    finally:
        await handshakes.close()
