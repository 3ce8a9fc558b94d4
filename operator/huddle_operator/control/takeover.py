"""The steps by which a standby becomes the leader."""

import asyncio

from huddle_operator import clock
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.control.refresh import refresh
from huddle_operator.control.watches import Watches
from huddle_operator.gangs.records import UID_PREFIX
from huddle_operator.kube.lease import Lease
from huddle_operator.kube.slices import sliced

_WARMING_SECONDS = 2.0


async def stand_by(lease: Lease, cache: ClusterCache) -> None:
    """Return once the Lease is held. Meanwhile refresh the cache, so that little is left to do at takeover."""

    async def keep_warm() -> None:
        while True:
            await clock.sleep(_WARMING_SECONDS)
            await _warm(cache)

    await _warm(cache)
    async with asyncio.TaskGroup() as tasks:
        warming = tasks.create_task(keep_warm())
        await lease.acquire()
        warming.cancel()


async def _warm(cache: ClusterCache) -> None:
    await refresh(cache)
    cache.ledger.room(cache.cluster)  # the first view takes in every pod, and later ones only the changes


async def catch_up(watches: Watches, cache: ClusterCache) -> None:
    """List the pods again if a stored Gang names a pod that is not in the cache. Replay the Gangs first.

    Such a pod may mean that this replica's watch lags behind the last leader's. Its room would be given away.
    """
    async for key, record in sliced(list(cache.records.items())):
        seen = {"", *(uid[:UID_PREFIX] for uid in cache.members.get(key, ()))}
        if any(entry.pod not in seen for entry in record.entries.values()):
            await watches.list_pods_again()
            return
    # In a backlog, one-pod gangs are pinned before they are recorded. Signs of one mean that pins may be unseen.
    async for key, gang_state in sliced(list(cache.gang_states.items())):
        recorded = key in cache.records and bool(cache.records[key].entries)
        if len(pods := gang_state.pods) == len(gang_state.seats) == 1 and pods[0].gated == recorded:
            await watches.list_pods_again()
            return
