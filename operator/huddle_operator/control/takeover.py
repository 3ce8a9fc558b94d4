"""From standby to leader."""

import asyncio
import time

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.control.sources import POD, Source
from huddle_operator.control.watches import Watches
from huddle_operator.gangs.records import UID_PREFIX
from huddle_operator.kube.lease import Lease

_WARMING_SECONDS = 2.0


async def stand_by(lease: Lease, cache: ClusterCache) -> None:
    """Returns with the Lease. Meanwhile it derives what the watches record, so that no backlog grows."""

    async def keep_warm() -> None:
        while True:
            await asyncio.sleep(_WARMING_SECONDS)
            cache.refresh(time.time())

    async with asyncio.TaskGroup() as tasks:
        warming = tasks.create_task(keep_warm())
        await lease.acquire()
        warming.cancel()


async def catch_up(watches: Watches, cache: ClusterCache) -> None:
    """Call with the records replayed. One that names a pod not seen here may mean that the watch lags
    behind the last leader's, and that pod's room would then be given away."""
    for key, record in cache.records.items():
        seen = {"", *(uid[:UID_PREFIX] for uid in cache.members.get(key, ()))}
        if any(entry.pod not in seen for entry in record.entries.values()):
            await watches.list_again(Source(POD))
            return
