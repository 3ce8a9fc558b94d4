"""Sends requests to Goldpinger and the probes, in a separate session that lacks the API server's token."""

from contextlib import suppress
from typing import Any

import aiohttp
import orjson

from huddle_operator.latency.sites import SourceError
from huddle_operator.raw import Json

MAX_REPLY_BYTES = 64 * 2**20
_TIMEOUT = aiohttp.ClientTimeout(total=45, sock_connect=5)


def open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(timeout=_TIMEOUT, connector=aiohttp.TCPConnector(limit=0, force_close=True))


async def fetch(session: aiohttp.ClientSession, url: str, body: Any = None) -> Json:
    """GET the URL, or POST `body` to it. An error never quotes the reply, because errors appear in the status."""
    data = bytearray()
    try:
        async with session.request(
            "GET" if body is None else "POST", url, json=body, allow_redirects=False
        ) as reply:
            if reply.status != 200:
                raise SourceError(f"{url} answered {reply.status}")
            async for chunk in reply.content.iter_any():
                data += chunk
                if len(data) > MAX_REPLY_BYTES:
                    raise SourceError(f"{url} sent over {MAX_REPLY_BYTES // 2**20} MiB")
    except aiohttp.ClientConnectorError as error:
        raise SourceError(f"no answer from {url}: {error.strerror or error}") from None
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise SourceError(f"no answer from {url}: {type(error).__name__}") from None
    with suppress(orjson.JSONDecodeError):
        if isinstance(parsed := orjson.loads(data), dict):
            return parsed
    raise SourceError(f"{url} did not send a JSON object")
