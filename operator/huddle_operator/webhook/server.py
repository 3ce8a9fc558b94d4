"""The webhook's process: watches, the certificate and an HTTPS server, as tasks of one event loop.

It listens only once it has a certificate and its lists are complete. If any task fails, all end.
"""

import asyncio
import logging
from collections.abc import Callable

import orjson
from aiohttp import web

from huddle_operator import clock
from huddle_operator.errors import HuddleError
from huddle_operator.kube.client import Kube
from huddle_operator.webhook.cache import Cache
from huddle_operator.webhook.keeper import Keeper
from huddle_operator.webhook.review import InputSource, review

log = logging.getLogger(__name__)

#: The API server takes objects of up to 3 MiB, and a review wraps one.
MAX_REVIEW_BYTES = 8 * 2**20
#: After this long with no word from a watch, the process calls itself unhealthy and is restarted.
_STALE_SECONDS = 300


def application(source: InputSource, own_namespace: str, healthy: Callable[[], bool]) -> web.Application:
    async def mutate(request: web.Request) -> web.Response:
        try:
            asked = orjson.loads(await request.read())["request"]
            asked["uid"]
        except (ValueError, KeyError, TypeError):
            raise web.HTTPBadRequest(text="expected an AdmissionReview with request.uid\n") from None
        answer = await review(asked, source, own_namespace)
        return web.Response(body=orjson.dumps(answer), content_type="application/json")

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if healthy() else web.Response(status=503, text="a watch is stale\n")

    app = web.Application(client_max_size=MAX_REVIEW_BYTES)
    app.add_routes([web.post("/mutate", mutate), web.get("/healthz", health)])
    return app


async def serve(kube: Kube, namespace: str, host: str, port: int, stop: asyncio.Event) -> None:
    """Serve until `stop` is set, and then finish the requests in flight."""
    cache, keeper = Cache(kube), Keeper(kube, namespace)
    watches = (*cache.watches, *keeper.watches)

    def healthy() -> bool:
        return all(clock.elapsed() - watch.heard < _STALE_SECONDS for watch in cache.watches)

    runner = web.AppRunner(application(cache, namespace, healthy), access_log=None, shutdown_timeout=5)
    await runner.setup()

    async def listen() -> None:
        for ready in (keeper.ready, *(watch.synced for watch in cache.watches)):
            await ready.wait()
        try:
            await web.TCPSite(runner, host or None, port, ssl_context=keeper.context).start()
        except OSError as error:
            raise HuddleError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        log.info("serving on %s:%d", host, port)
        await stop.wait()

    jobs = (stop.wait(), listen(), keeper.run(), *(watch.run() for watch in watches))
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        await runner.cleanup()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
