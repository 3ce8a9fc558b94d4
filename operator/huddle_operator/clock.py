"""The operator's only source of time. A test replaces it with `using`, to reach a deadline without waiting.

The clock is a context variable, so tasks and `asyncio.to_thread` inherit it from whoever started them.
"""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar


class Clock:
    """The machine's own time."""

    def now(self) -> float:
        return time.time()

    def elapsed(self) -> float:
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, event: asyncio.Event, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(None if math.isinf(seconds) else seconds):
                await event.wait()


_MACHINE = Clock()
_current: ContextVar[Clock] = ContextVar("clock", default=_MACHINE)


@contextmanager
def using(clock: Clock) -> Iterator[None]:
    token = _current.set(clock)
    try:
        yield
    finally:
        _current.reset(token)


def now() -> float:
    """Return Unix time, which is what Kubernetes objects store."""
    return _current.get().now()


def elapsed() -> float:
    """Return seconds since an arbitrary start. Unlike `now`, this never jumps back."""
    return _current.get().elapsed()


async def sleep(seconds: float) -> None:
    await _current.get().sleep(seconds)


async def wait(event: asyncio.Event, seconds: float = math.inf) -> bool:
    """Wait at most this long for the event, and return whether it is set."""
    if seconds > 0:
        await _current.get().wait(event, seconds)
    return event.is_set()
