"""The probe. It idles until the operator asks, so a probe that speaks for no site costs the cluster nothing.

    POST /measure  {"samples": 5, "peers": {"<place>": ["<pod>", "<pod to try next>"]}}
    200            {"micros": {"<place>": 1234}}        a place that did not answer is left out

Everything runs on one event loop. One request is measured at a time.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Annotated

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from huddle_operator.errors import HuddleError
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.latency.echo import Echo
from huddle_operator.latency.peers import Directory, Peer

log = logging.getLogger(__name__)

MAX_PLACES = 500
CANDIDATES = 3  # probes tried for one place
_PEERS_AT_ONCE = 32  # more would queue on this loop, and the wait would count as distance
_BUDGET_SECONDS = 30  # then the reply has what was measured so far

_PodName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]{0,252}$")]


class Request(BaseModel):
    samples: int = Field(ge=1, le=20)
    peers: dict[str, Annotated[list[_PodName], Field(max_length=CANDIDATES)]] = Field(max_length=MAX_PLACES)


class Prober:
    def __init__(self, directory: Directory, echo: Echo) -> None:
        self._directory, self._echo = directory, echo
        self._one_request = asyncio.Lock()

    async def handle(self, http: web.Request) -> web.Response:
        try:
            request = Request.model_validate_json(await http.read())
        except ValidationError as error:
            raise web.HTTPBadRequest(text=error.errors()[0]["msg"]) from None
        micros: dict[str, int] = {}
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_BUDGET_SECONDS), self._one_request:
                    await self._measure(request, micros)
                    return web.json_response({"micros": micros})
        except ApiError as error:
            log.warning("cannot look up the peers: %s", error)
        if not micros:
            raise web.HTTPServiceUnavailable
        return web.json_response({"micros": micros})

    async def _measure(self, request: Request, micros: dict[str, int]) -> None:
        """Measure to each place's first pod. The next pod is looked up only for places that did not answer."""
        for choice in range(CANDIDATES):
            pods = {
                place: pod
                for place, listed in request.peers.items()
                if place not in micros
                for pod in listed[choice : choice + 1]
            }
            peers = await self._directory.resolve(pods.values())
            todo = iter([(place, peers[pod]) for place, pod in pods.items() if pod in peers])
            await asyncio.gather(*(self._work(todo, request.samples, micros) for _ in range(_PEERS_AT_ONCE)))

    async def _work(self, todo: Iterator[tuple[str, Peer]], samples: int, micros: dict[str, int]) -> None:
        for place, peer in todo:
            if (took := await self._echo.round_trip(peer.host, peer.port, samples)) is None:
                self._directory.forget(peer.pod)
            else:
                micros[place] = took


async def _healthy(_: web.Request) -> web.Response:
    return web.Response(text="ok")


@asynccontextmanager
async def serving(kube: Kube, address: str, port: int, timeout: float) -> AsyncIterator[int]:
    """Listen for TCP and UDP on the same port, and yield that port's number."""
    echo = Echo(timeout)
    app = web.Application()
    app.add_routes(
        [web.post("/measure", Prober(Directory(kube), echo).handle), web.get("/healthz", _healthy)]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    async with AsyncExitStack() as stack:
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, address, port).start()
            port = runner.addresses[0][1]
            transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(
                lambda: echo, (address, port)
            )
        except OSError as error:
            raise HuddleError(f"cannot listen on {address} port {port}: {error.strerror}") from None
        stack.callback(transport.close)
        yield port
