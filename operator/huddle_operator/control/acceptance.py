"""Sets the condition `Accepted` on each of Huddle's own resources, to say whether its spec is valid.

The condition depends on the object alone, so every replica may write it and they cannot disagree.
"""

import asyncio
import logging

from huddle_operator import clock
from huddle_operator.api.base import CustomResource, Status, with_condition
from huddle_operator.api.latency import LatencyMap
from huddle_operator.api.network import NetworkProfile
from huddle_operator.api.values import rfc3339
from huddle_operator.errors import MALFORMED, InputError
from huddle_operator.inject.profiles import resolve
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import ours
from huddle_operator.kube.slices import sliced
from huddle_operator.raw import Json, describe
from huddle_operator.read.kinds import MODELS

log = logging.getLogger(__name__)


class Acceptance:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._pending: dict[str, Json] = {}  # the latest version of each object that is to be judged, by UID
        self._more = asyncio.Event()

    def observe(self, obj: Json, deleted: bool) -> None:
        if deleted:
            self._pending.pop(obj["metadata"]["uid"], None)
        else:
            self._pending[obj["metadata"]["uid"]] = obj
            self._more.set()

    async def run(self) -> None:
        while await self._more.wait():
            self._more.clear()
            async for uid in sliced(list(self._pending)):
                if obj := self._pending.pop(uid, None):
                    try:
                        await self._judge(obj)
                    except (ApiError, *MALFORMED) as error:
                        log.warning("cannot mark %s as accepted or not: %s", describe(obj), error)
                        if isinstance(error, ApiError) and error.transient:  # the client has paused already
                            self._pending.setdefault(uid, obj)
                            self._more.set()

    async def _judge(self, obj: Json) -> None:
        model = MODELS[obj["kind"]]
        problem = problem_with(model, obj)
        if model is LatencyMap and not problem:  # it is accepted only once its source has been read
            return
        before = Status.model_validate(obj.get("status") or {}).conditions
        details = {"message": problem, "observed_generation": obj["metadata"].get("generation")}
        reason = "InvalidSpec" if problem else ""
        after = with_condition(before, "Accepted", not problem, reason, rfc3339(clock.now()), **details)
        if after != before:
            patch = {"status": {"conditions": [condition.dump() for condition in after]}}
            await self._kube.patch(
                ours(model.plural, obj["kind"]), None, obj["metadata"]["name"], patch, "status"
            )


def problem_with(model: type[CustomResource], obj: Json) -> str:
    """Return why the resource is invalid, or an empty string if it is valid."""
    try:
        if isinstance(parsed := model.parse(obj), NetworkProfile):
            resolve(parsed)
    except InputError as error:
        return str(error)
    return ""
