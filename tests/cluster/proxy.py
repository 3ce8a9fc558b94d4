"""A proxy on loopback before the API server, which misbehaves on request.

    pins = proxy.hold(PIN, after=1)   # the first pin passes, the others wait
    await cluster.until(lambda: pins.hits, "a pin")
    pins.lift()                       # they go on

It shares its caller's event loop.
"""

import asyncio
import math
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import aiohttp
import orjson
from aiohttp import web

from huddle_operator.raw import Json
from huddle_operator.sandbox import Sandbox
from huddle_operator.sandbox.processes import LOOPBACK, free_port

# Patterns for "VERB path". The verb of a watch is WATCH. kopf's requests for pods end in "?unbound".
PIN = r"PATCH .*/pods/[^/]+$"
RECORD = r"(POST|PUT) .*/gangs"
EVICTION = r"POST .*/eviction$"
POD_LIST = r"GET /api/v1/pods$"
POD_WATCH = r"WATCH /api/v1/pods$"
KOPF_LIST = r"GET /api/v1/pods\?unbound$"
KOPF_WATCH = r"WATCH /api/v1/pods\?unbound$"

_FORWARDED = ("Authorization", "Content-Type", "Accept")
Action = Literal["refuse", "hold", "hold reply", "lose reply"]


@dataclass
class Fault:
    action: Action
    pattern: str
    after: int = 0  # this many matching requests pass first
    times: float = math.inf
    status: int = 0
    hits: int = 0
    dropped: bool = False
    lifted: asyncio.Event = field(default_factory=asyncio.Event)

    def lift(self) -> None:
        """Ends the fault. What it holds goes on."""
        self.lifted.set()

    def drop(self) -> None:
        """Ends the fault. What it holds is lost."""
        self.dropped = True
        self.lifted.set()

    def strikes(self, line: str) -> bool:
        if self.lifted.is_set() or self.hits >= self.times or not re.match(self.pattern, line):
            return False
        self.after -= 1
        return self.after < 0


@dataclass(eq=False)
class _Stream:
    line: str
    chunks: asyncio.Queue[bytes] = field(default_factory=asyncio.Queue)  # an empty one ends it
    silent: bool = False


class Proxy:
    def __init__(self, sandbox: Sandbox, session: aiohttp.ClientSession, port: int) -> None:
        self.kubeconfig: Path = sandbox.group.folder / f"proxy-{port}.kubeconfig"
        self.requests: list[str] = []
        self._sandbox, self._session, self._url = sandbox, session, f"http://{LOOPBACK}:{port}"
        self._token = ""
        self._faults: list[Fault] = []
        self._streams: set[_Stream] = set()

    def refuse(self, pattern: str, status: int, *, after: int = 0, times: float = math.inf) -> Fault:
        return self._add(Fault("refuse", pattern, after, times, status))

    def hold(self, pattern: str, *, after: int = 0) -> Fault:
        """The server does not see these requests until the fault is lifted."""
        return self._add(Fault("hold", pattern, after))

    def hold_reply(self, pattern: str, *, after: int = 0) -> Fault:
        """These requests take effect, but are not answered until the fault is lifted."""
        return self._add(Fault("hold reply", pattern, after))

    def lose_reply(self, pattern: str, *, times: float = 1) -> Fault:
        """These requests take effect, and then the connection breaks."""
        return self._add(Fault("lose reply", pattern, times=times))

    def silence(self, pattern: str) -> int:
        """The open watches send nothing more, and never close. Returns how many they are."""
        streams = self._open(pattern)
        for stream in streams:
            stream.silent = True
        return len(streams)

    def expire(self, pattern: str) -> None:
        """Ends the open watches with a 410, as after a compaction."""
        for stream in self._open(pattern):
            stream.silent = True
            stream.chunks.put_nowait(orjson.dumps({"type": "ERROR", "object": _status(410)}) + b"\n")
            stream.chunks.put_nowait(b"")

    async def rotate_token(self) -> None:
        """Writes a new token to the kubeconfig. Every earlier one is answered with 401."""
        self._token = await self._sandbox.token()
        draft = self._sandbox.write_kubeconfig(self.kubeconfig.with_suffix(".new"), self._token, self._url)
        draft.replace(self.kubeconfig)

    def count(self, pattern: str) -> int:
        return sum(bool(re.match(pattern, line)) for line in self.requests)

    def _add(self, fault: Fault) -> Fault:
        self._faults = [each for each in self._faults if not each.lifted.is_set()] + [fault]
        return fault

    def _open(self, pattern: str) -> list[_Stream]:
        return [stream for stream in self._streams if re.match(pattern, stream.line)]

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        watching = request.query.get("watch") == "true"
        unbound = "?unbound" if request.query.get("fieldSelector") == "spec.nodeName=" else ""
        body = await request.read()
        line = f"{'WATCH' if watching else request.method} {request.path}{unbound}{_switch(request, body)}"
        self.requests.append(line)
        if request.headers.get("Authorization") != f"Bearer {self._token}":
            return web.json_response(_status(401), status=401)
        fault = next((each for each in self._faults if each.strikes(line)), None)
        if fault and fault.action in ("refuse", "hold"):
            fault.hits += 1
            if fault.action == "refuse":
                return web.json_response(_status(fault.status), status=fault.status)
            await fault.lifted.wait()
            if fault.dropped:
                return _hang_up(request)
        headers = {key: request.headers[key] for key in _FORWARDED if key in request.headers}
        url = self._sandbox.control_plane.server + request.raw_path
        try:
            async with self._session.request(
                request.method, url, data=body or None, headers=headers
            ) as reply:
                if watching and reply.ok:
                    return await self._relay(request, reply, _Stream(line))
                answer = web.Response(
                    status=reply.status, body=await reply.read(), content_type=reply.content_type
                )
        except (aiohttp.ClientError, ConnectionError):
            return _hang_up(request)
        conflict = answer.status == 409 and _switch(request, body)  # it had no effect, and will be sent again
        if fault and fault.action in ("hold reply", "lose reply") and not conflict:
            fault.hits += 1
            if fault.action == "hold reply":
                await fault.lifted.wait()
            if fault.action == "lose reply" or fault.dropped:
                return _hang_up(request)
        return answer

    async def _relay(
        self, request: web.BaseRequest, reply: aiohttp.ClientResponse, stream: _Stream
    ) -> web.StreamResponse:
        async def read() -> None:
            rest = b""
            with suppress(aiohttp.ClientError):
                async for chunk in reply.content.iter_any():
                    lines, end, rest = (rest + chunk).rpartition(b"\n")
                    if end and not stream.silent:
                        stream.chunks.put_nowait(lines + end)
            if not stream.silent:
                stream.chunks.put_nowait(b"")

        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        reader = asyncio.create_task(read())
        self._streams.add(stream)
        try:
            await response.prepare(request)
            while chunk := await stream.chunks.get():
                await response.write(chunk)
        finally:
            self._streams.discard(stream)
            reader.cancel()
        return response


def _status(code: int) -> Json:
    return {"kind": "Status", "status": "Failure", "code": code, "message": f"the proxy says {code}"}


def _switch(request: web.BaseRequest, body: bytes) -> str:
    """Tells the patches of a Job apart. They cannot be counted, as one that meets a conflict is sent again."""
    if request.method != "PATCH" or "/jobs/" not in request.path or "dryRun" in request.query:
        return ""
    return "?suspend" if re.search(rb'"suspend": ?true', body) else "?resume"


def _hang_up(request: web.BaseRequest) -> web.Response:
    if request.transport:
        request.transport.abort()
    return web.Response(status=502)


@asynccontextmanager
async def open_proxy(sandbox: Sandbox) -> AsyncIterator[Proxy]:
    """An operator that is given the proxy's `kubeconfig` talks through it, as the shipped ServiceAccount."""
    trust = ssl.create_default_context(cafile=sandbox.control_plane.certificate)
    connector, port = aiohttp.TCPConnector(ssl=trust, limit=0), free_port()
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as session:
        proxy = Proxy(sandbox, session, port)
        await proxy.rotate_token()
        server = web.Server(proxy.handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await runner.setup()
        try:
            await web.TCPSite(runner, LOOPBACK, port).start()
            yield proxy
        finally:
            await runner.cleanup()
