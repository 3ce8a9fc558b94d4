"""Round trips timed with one UDP datagram each way. A reply is no longer than its request."""

import asyncio
import math
import secrets
import time
from statistics import median_high
from typing import Any

_PING, _PONG = b"huddle1?", b"huddle1!"
_TOKEN_BYTES = 8
_LOSSES_TO_GIVE_UP = 2


class Echo(asyncio.DatagramProtocol):
    """Answers the pings of others, and sends its own from the same socket."""

    _transport: asyncio.DatagramTransport

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._waiting: dict[bytes, asyncio.Future[int]] = {}  # for the time of arrival, by token

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def datagram_received(self, data: bytes, addr: tuple[Any, ...]) -> None:
        arrived = time.perf_counter_ns()
        kind, token = data[:-_TOKEN_BYTES], data[-_TOKEN_BYTES:]
        if kind == _PING:
            self._transport.sendto(_PONG + token, addr)
        elif kind == _PONG and (reply := self._waiting.get(token)) and not reply.done():
            reply.set_result(arrived)

    async def round_trip(self, host: str, port: int, samples: int) -> int | None:
        """Return the median round trip in microseconds, or None if the peer never answers."""
        times = []
        for attempt in range(1, max(samples, _LOSSES_TO_GIVE_UP) + 1):
            if (micros := await self._ping(host, port)) is not None:
                times.append(micros)
            if len(times) == samples or attempt - len(times) == _LOSSES_TO_GIVE_UP:
                break
        return median_high(times) if times else None

    async def _ping(self, host: str, port: int) -> int | None:
        token = secrets.token_bytes(_TOKEN_BYTES)
        reply: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._waiting[token] = reply
        try:
            sent = time.perf_counter_ns()
            self._transport.sendto(_PING + token, (host, port))
            async with asyncio.timeout(self._timeout):
                return math.ceil((await reply - sent) / 1000)
        except TimeoutError:
            return None
        finally:
            del self._waiting[token]
