"""kopf's part: it runs the process's signals, and marks each of Huddle's own resources as accepted or not.

These handlers only write a condition that depends on the object alone, so replicas cannot disagree.
"""

import asyncio
import itertools
import time
from typing import Any

import kopf

from huddle_operator.api import names
from huddle_operator.api.base import CustomResource, Status, with_condition
from huddle_operator.api.latency import LatencyMap
from huddle_operator.api.network import NetworkProfile
from huddle_operator.api.values import rfc3339
from huddle_operator.errors import InputError
from huddle_operator.inject.profiles import resolve
from huddle_operator.kube.client import Kube
from huddle_operator.kube.resources import ours
from huddle_operator.raw import Json
from huddle_operator.read.kinds import MODELS


def problem_with(model: type[CustomResource], obj: Json) -> str:
    try:
        if isinstance(parsed := model.parse(obj), NetworkProfile):
            resolve(parsed)
    except InputError as error:
        return str(error)
    return ""


async def run_kopf(kube: Kube, stop: asyncio.Event) -> None:
    """Sets `stop` on SIGTERM or SIGINT, and returns some time after it is set."""
    registry, settings = kopf.OperatorRegistry(), kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.watching.server_timeout, settings.watching.client_timeout = 60, 75
    settings.networking.error_backoffs = itertools.repeat(2)  # outlast any outage of the API server

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.AiohttpSession:
        return kopf.AiohttpSession(server=kube.login.server, aiohttp_session=kube.login.session())

    @kopf.on.cleanup(registry=registry)
    async def stopping(**_: Any) -> None:
        stop.set()

    async def judge(event: kopf.RawEvent, **_: Any) -> None:
        obj: Json = dict(event["object"])
        model = MODELS[obj["kind"]]
        problem = problem_with(model, obj)
        if event["type"] == "DELETED" or (
            model is LatencyMap and not problem
        ):  # its source has the last word
            return
        before = Status.model_validate(obj.get("status") or {}).conditions
        details = {"message": problem, "observed_generation": obj["metadata"].get("generation")}
        reason = "InvalidSpec" if problem else ""
        after = with_condition(before, "Accepted", not problem, reason, rfc3339(time.time()), **details)
        if after != before:
            patch = {"status": {"conditions": [condition.dump() for condition in after]}}
            await kube.patch(ours(model.plural, obj["kind"]), None, obj["metadata"]["name"], patch, "status")

    for model in MODELS.values():
        kopf.on.event(names.GROUP, names.VERSION, model.plural, id=model.plural, registry=registry)(judge)
    await kopf.operator(
        registry=registry, settings=settings, standalone=True, clusterwide=True, stop_flag=stop
    )
