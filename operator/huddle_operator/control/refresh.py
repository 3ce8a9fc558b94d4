"""Brings the cache up to date without holding up the event loop. Only one task at a time may do so."""

import asyncio
from collections.abc import Callable, Collection
from typing import TypeVar

from huddle_operator import clock
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.kube.slices import sliced

T = TypeVar("T")

_LARGE = 300  # pods; one step for a larger gang takes too long for the event loop


async def sized(pods: int, work: Callable[[], T]) -> T:
    """Do work that grows with this number of pods, on a thread if they are many."""
    return await asyncio.to_thread(work) if pods > _LARGE else work()


async def refresh(cache: ClusterCache, committing: Collection[str] = ()) -> None:
    """Rebuild all that is stale now. What events make stale meanwhile waits for the next call.

    A large gang that is being committed changes with every pin and keeps its room, so it is left until then.
    """
    async for _ in sliced(cache.refresh_shared(clock.now())):
        pass
    async for key in sliced(list(cache.stale)):
        if not (key in committing and len(cache.members.get(key, ())) > _LARGE):
            await rebuild(cache, key)


async def rebuild(cache: ClusterCache, key: str) -> None:
    """Build one gang again if it is stale, and charge it to the ledger."""
    if key not in cache.stale:
        return
    now, old, record = clock.now(), cache.gang_states.get(key), cache.records.get(key)
    size = len(old.seats) if old else len(record.entries) if record else 0
    pods = max(len(cache.members.get(key, ())), size)
    try:
        built = await sized(pods, cache.builder(key, now))
    except asyncio.CancelledError:
        cache.touch(key)
        raise
    cache.install(key, built, now)
