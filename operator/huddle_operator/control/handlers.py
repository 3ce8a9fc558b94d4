"""The kopf handler that receives gated pods. It only records them, which wakes the planner.

Huddle uses no index, timer, daemon or create handler on pods. An index takes quadratic time to start, and the
others write to the pods.
"""

import asyncio
import itertools
import logging
import signal
import socket
from collections.abc import Callable
from typing import Any, cast

import kopf

from huddle_operator import clock
from huddle_operator.kube.login import Login
from huddle_operator.kube.watch import longest_silence
from huddle_operator.raw import Json

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
_PAGE_SIZE = 250  # kopf parses a page in one step of the event loop


def stop_on_signals(stop: asyncio.Event) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)


async def run_kopf(
    login: Login, receive: Callable[[Json], None], watch_seconds: int, stop: asyncio.Event
) -> None:
    """Pass each version of each gated pod to `receive`, until cancelled.

    kopf ends on errors that a plain watch outlasts, such as a list that expires, so it is started again.
    """
    while True:
        # Not `kopf.operator`, which at its end cancels every task that is younger than itself.
        tasks = await kopf.spawn_tasks(
            registry=_handlers(login, receive),
            settings=_settings(watch_seconds),
            identity=cast(Any, socket.gethostname()),  # the default needs a passwd entry for this user
            standalone=True,  # the Lease elects the leader
            clusterwide=True,
        )
        stop_on_signals(stop)  # kopf has just taken the signals for itself
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        results = await asyncio.gather(*tasks, return_exceptions=True)
        log.warning("starting kopf again after %r", [each for each in results if isinstance(each, Exception)])
        await clock.sleep(_RETRY_SECONDS)


def _handlers(login: Login, receive: Callable[[Json], None]) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.AiohttpSession:
        return kopf.AiohttpSession(server=login.server, aiohttp_session=login.session())

    @kopf.on.event("", "v1", "pods", field="spec.schedulingGates", value=kopf.PRESENT, registry=registry)
    async def gated_pod(event: kopf.RawEvent, **_: Any) -> None:
        if event["type"] != "DELETED":  # the plain watch reports deletions, as kopf can miss them
            receive(cast(Json, event["object"]))

    return registry


def _settings(watch_seconds: int) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.process.ultimate_exiting_timeout = None  # else the end of one run would later kill the process
    settings.networking.error_backoffs = itertools.repeat(_RETRY_SECONDS)
    settings.networking.request_timeout = 30
    settings.watching.field_selectors["", "v1", "pods"] = "spec.nodeName="  # no selector matches gates
    settings.watching.chunk_size = _PAGE_SIZE
    settings.watching.server_timeout = watch_seconds
    settings.watching.inactivity_timeout = longest_silence(watch_seconds)
    settings.queueing.idle_timeout = 0.5  # an idle worker keeps its pod in memory
    settings.persistence.diffbase_storage = _NoDiffs()
    return settings


class _NoDiffs(kopf.DiffBaseStorage):
    """Saves kopf from copying each pod to find what changed, which only create and update handlers need."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        raise NotImplementedError("Huddle has no handler that stores its state on a pod")
