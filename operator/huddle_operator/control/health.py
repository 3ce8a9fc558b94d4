"""/healthz, /readyz and /metrics."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from huddle_operator.control import metrics
from huddle_operator.control.mirror import Mirror
from huddle_operator.errors import HuddleError


@asynccontextmanager
async def serving(mirror: Mirror, host: str, port: int, stale_seconds: float) -> AsyncIterator[int]:
    """Yields the port. Liveness fails once a watch has not been current for `stale_seconds`."""

    async def alive(_: web.Request) -> web.Response:
        stale = [f"{name} ({age:.0f} s)" for name, age in mirror.ages().items() if age > stale_seconds]
        return web.Response(
            status=503 if stale else 200, text=f"stale watch: {', '.join(stale)}" if stale else "ok"
        )

    async def ready(_: web.Request) -> web.Response:
        return web.Response(
            status=200 if mirror.current else 503, text="ok" if mirror.current else "not synced"
        )

    async def scrape(_: web.Request) -> web.Response:
        metrics.SYNCED.set(mirror.current)
        for name, age in mirror.ages().items():
            metrics.WATCH_AGE.labels(name).set(age)
        return web.Response(body=metrics.exposition(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", scrape)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise HuddleError(f"cannot listen on {host}:{port}: {error.strerror}; see --listen") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
