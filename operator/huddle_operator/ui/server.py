"""Serves the page and its data, to browsers on this machine alone.

The data is read with the user's credentials, so no web site may get at it. A site could point its own name at
127.0.0.1, so a request must name a loopback host. The headers keep other sites from framing or loading a reply.
"""

import asyncio
import ipaddress
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from importlib.resources import files
from pathlib import PurePath

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from huddle_operator.kube.client import Kube
from huddle_operator.listening import Address, listening
from huddle_operator.raw import Json
from huddle_operator.read.pods import Scope
from huddle_operator.ui.feed import Feed
from huddle_operator.ui.live import Live
from huddle_operator.views.page import WEB

_USUAL = ("127.0.0.1", 8090)
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HOST = re.compile(r"(?:\[(?P<bracketed>[^\]]+)\]|(?P<plain>[^:]+))(?::\d+)?")
_GANG_NAME = re.compile(r"[a-z0-9-]{1,63}/.+", re.DOTALL)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


@asynccontextmanager
async def serving(kube: Kube, scope: Scope, namespace: str, address: Address | None) -> AsyncIterator[str]:
    """Serve while the block runs, and yield the page's URL. `namespace` is read if the user may not read all."""
    tasks = asyncio.TaskGroup()
    feed = Feed(kube, namespace, tasks)
    live = Live(replace(kube, attempts=1, timeout=5), feed, scope)
    async with listening(application(live), address, _USUAL) as (host, port):
        try:
            async with tasks:
                await feed.start()
                tasks.create_task(live.run())
                tasks.create_task(live.pulse.run())
                yield f"http://{f'[{host}]' if ':' in host else host}:{port}/"
                raise _Ended
        except ExceptionGroup as group:
            if not isinstance(first := group.exceptions[0], _Ended):
                raise first from None


class _Ended(Exception):
    """Raised to make a TaskGroup cancel its tasks."""


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def application(live: Live) -> web.Application:
    assets = {
        file.name: file.read_bytes()
        for folder in (WEB, files(__package__) / "web")
        for file in folder.iterdir()
        if PurePath(file.name).suffix in _TYPES
    }

    async def asset(request: web.Request) -> web.Response:
        if (name := request.match_info.get("name", "index.html")) not in assets:
            raise web.HTTPNotFound
        return web.Response(body=assets[name], content_type=_TYPES[PurePath(name).suffix], charset="utf-8")

    async def update(request: web.Request) -> web.Response:
        return _json(await live.update(request.query.get("since", "")))

    async def gang(request: web.Request) -> web.Response:
        if not _GANG_NAME.fullmatch(name := request.query.get("name", "")):
            raise web.HTTPBadRequest(text="name: expected NAMESPACE/NAME")
        return _json(await live.gang(name))

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    app = web.Application(middlewares=[_guard])
    app.on_response_prepare.append(add_headers)
    routes = {"/": asset, "/api/update": update, "/api/gang": gang, "/{name}": asset}
    app.add_routes([web.get(path, handler) for path, handler in routes.items()])
    return app


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    host = _HOST.fullmatch(request.headers.get("Host", ""))
    if not (host and is_loopback(host["bracketed"] or host["plain"])):
        raise web.HTTPForbidden(text="huddle ui answers only to localhost and to loopback addresses")
    if request.method != "GET":
        raise web.HTTPMethodNotAllowed(request.method, ["GET"], text="huddle ui is read-only")
    if request.path != "/" and request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        raise web.HTTPForbidden(text="huddle ui answers only its own page")
    return await handler(request)


def _json(data: Json) -> web.Response:
    return web.Response(body=orjson.dumps(data), content_type="application/json")
