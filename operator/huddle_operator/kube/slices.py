"""Long loops that let the event loop run, so that the Lease is renewed and probes are answered meanwhile."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")
_SLICE_SECONDS = 0.005


async def sliced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield the items, and let other tasks run between slices. Pass a copy of anything that they may change."""
    due = time.monotonic() + _SLICE_SECONDS  # not `clock`, which a test may stop
    for item in items:
        yield item
        if time.monotonic() >= due:
            await asyncio.sleep(0)
            due = time.monotonic() + _SLICE_SECONDS
