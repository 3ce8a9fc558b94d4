"""The kopf handler that receives gated pods. It only records them, which wakes the planner.

Huddle uses no index, timer, daemon or create handler on pods. An index takes quadratic time to start, and the
others write to the pods.
"""

import asyncio
import logging
import socket
from collections.abc import Callable
from typing import Any, cast

import kopf

from huddle_operator import clock
from huddle_operator.control import kopf_tuning
from huddle_operator.kube.login import Login
from huddle_operator.raw import Json
from huddle_operator.signals import stop_on_signals

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0


async def run_kopf(
    login: Login, receive: Callable[[Json], None], watch_seconds: int, stop: asyncio.Event
) -> None:
    """Pass each version of each gated pod to `receive`, until cancelled. Other unbound pods may come too.

    kopf ends on errors that a plain watch outlasts, such as a list that expires, so it is started again.
    """
    while True:
        # Not `kopf.operator`, which at its end cancels every task that is younger than itself.
        tasks = await kopf.spawn_tasks(
            registry=_handlers(login, receive),
            settings=kopf_tuning.settings(watch_seconds),
            memories=kopf_tuning.NoMemories(),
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
        return kopf.AiohttpSession(
            server=login.server, aiohttp_session=login.session(kopf_tuning.only_gated_events)
        )

    @kopf.on.event("", "v1", "pods", registry=registry)
    async def gated_pod(event: kopf.RawEvent, **_: Any) -> None:
        if event["type"] != "DELETED":  # the plain watch reports deletions, as kopf can miss them
            receive(cast(Json, event["object"]))

    return registry
