"""The operator's only source of time. A test replaces it with `using`, to reach a deadline without waiting.

The clock is a context variable, so tasks and `asyncio.to_thread` inherit it from whoever started them.
"""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")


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


class BackgroundClock(Clock):
    """The clock of threads whose work can wait. It can hold them still, so that urgent work has the interpreter.

    A thread stops when it next reads `elapsed`, which a solver does often. The pause does not count towards its
    time limits.
    """

    def __init__(self) -> None:
        self._pause = -math.inf, 0.0  # when the last pause ends, and the length of all so far

    def pause(self, seconds: float) -> None:
        """Do nothing if the last pause ended less than this long ago, so that the threads keep half their time."""
        now, (ended, total) = super().elapsed(), self._pause
        if now >= ended + seconds:
            self._pause = now + seconds, total + seconds

    def elapsed(self) -> float:
        now = super().elapsed()
        ends, total = self._pause
        if now < ends:
            time.sleep(ends - now)
        return max(now, ends) - total

    def run(self, work: Callable[[], T]) -> T:
        """Do the work by this clock."""
        with using(self):
            return work()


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
