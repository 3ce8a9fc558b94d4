"""Serves /healthz, /readyz and /metrics."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from huddle_operator.control import metrics
from huddle_operator.control.cluster_metrics import ClusterMetrics
from huddle_operator.control.watches import Watches
from huddle_operator.listening import Address, listening

log = logging.getLogger(__name__)

_USUAL = ("127.0.0.1", 8080)


@asynccontextmanager
async def serving(
    watches: Watches, cluster: ClusterMetrics, address: Address | None, stale_seconds: float
) -> AsyncIterator[None]:
    """Serve while the block runs. With no address, listen on 127.0.0.1:8080, or on a free port if that is taken.

    Liveness fails once a watch has not been current for `stale_seconds`.
    """

    async def alive(_: web.Request) -> web.Response:
        stale = [f"{name} ({age:.0f} s)" for name, age in watches.ages().items() if age > stale_seconds]
        return web.Response(
            status=503 if stale else 200, text=f"stale watch: {', '.join(stale)}" if stale else "ok"
        )

    async def ready(_: web.Request) -> web.Response:
        return web.Response(
            status=200 if watches.current else 503, text="ok" if watches.current else "not synced"
        )

    async def scrape(_: web.Request) -> web.Response:
        metrics.SYNCED.set(watches.current)
        for name, age in watches.ages().items():
            metrics.WATCH_AGE.labels(name).set(age)
        body = metrics.exposition() + await cluster.exposition()
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", scrape)])
    async with listening(app, address, _USUAL) as (host, port):
        log.info("listening on %s:%d", host, port)
        yield
