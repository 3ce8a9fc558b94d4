"""Serves an aiohttp application at the address that `--listen` gives."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from huddle_operator.errors import HuddleError

log = logging.getLogger(__name__)

Address = tuple[str, int]


@asynccontextmanager
async def listening(app: web.Application, address: Address | None, usual: Address) -> AsyncIterator[Address]:
    """Serve while the block runs, and yield the address. Raise HuddleError if `address` cannot be had.

    With no address, listen at the usual one, or on a free port if that is taken.
    """
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await _listen(runner, address or usual)
        except HuddleError as error:
            if address:
                raise
            log.warning("%s; taking a free port", error)
            await _listen(runner, (usual[0], 0))
        yield runner.addresses[0][:2]
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, address: Address) -> None:
    host, port = address
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        raise HuddleError(f"cannot listen on {host}:{port} (see --listen): {error.strerror}") from None
