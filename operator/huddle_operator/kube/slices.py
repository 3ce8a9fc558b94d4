"""Long loops that let the event loop run, so that the Lease is renewed and probes are answered meanwhile."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")
_ITEMS_A_SLICE = 50


async def sliced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield the items, and let other tasks run between slices. Pass a copy of anything that they may change."""
    for number, item in enumerate(items, 1):
        yield item
        if number % _ITEMS_A_SLICE == 0:
            await asyncio.sleep(0)
