"""Makes kopf cheap enough for a backlog of pods. Each event that it handles costs several times Huddle's own work."""

import itertools
from collections.abc import AsyncIterator
from typing import Any, cast

import aiohttp
import kopf
from kopf._core.reactor.inventory import ResourceMemories, ResourceMemory

from huddle_operator.kube.watch import longest_silence


def settings(watch_seconds: int) -> kopf.OperatorSettings:
    """Return settings under which kopf watches the unbound pods, writes nothing, and outlasts any outage."""
    result = kopf.OperatorSettings()
    result.posting.enabled = False
    result.scanning.disabled = True
    result.process.ultimate_exiting_timeout = None  # else the end of one run would later kill the process
    result.networking.error_backoffs = itertools.repeat(1)
    result.networking.request_timeout = 30
    result.watching.field_selectors["", "v1", "pods"] = "spec.nodeName="  # no selector matches gates
    result.watching.chunk_size = 250  # kopf parses a page in one step of the event loop
    result.watching.server_timeout = watch_seconds
    result.watching.inactivity_timeout = longest_silence(watch_seconds)
    result.queueing.idle_timeout = 0.1  # an idle worker keeps its pod in memory
    result.persistence.diffbase_storage = _NoDiffs()
    return result


class _NoDiffs(kopf.DiffBaseStorage):
    """Saves kopf from copying each pod to find what changed, which only create and update handlers need."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        raise NotImplementedError("Huddle has no handler that stores its state on a pod")


class NoMemories(ResourceMemories):
    """Keeps nothing for a pod between events. kopf would keep it until a deletion, which it may never see."""

    async def recall(self, raw_body: kopf.RawBody, **_: Any) -> ResourceMemory:
        return await super().recall(raw_body, ephemeral=True)


async def only_gated_events(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Drop from kopf's watch the events of pods that have no gate. They are two of every three."""
    response = await send(request)
    if response.ok and "watch" in request.url.query:
        response.content = cast(aiohttp.StreamReader, _GatedEvents(response.content))
    return response


class _GatedEvents:
    """The body of a watch, which has one event a line."""

    def __init__(self, body: aiohttp.StreamReader) -> None:
        self._body = body

    def __getattr__(self, name: str) -> Any:
        return getattr(self._body, name)

    async def iter_chunked(self, size: int) -> AsyncIterator[bytes]:
        rest = b""
        async for chunk in self._body.iter_chunked(size):
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                if b'"schedulingGates"' in line or b'"BOOKMARK"' in line or b'"ERROR"' in line:
                    yield line + b"\n"
