"""From standby to leader."""

import asyncio
import time

from huddle_operator.control.mirror import Mirror
from huddle_operator.control.sources import POD, Source
from huddle_operator.kube.lease import Lease
from huddle_operator.translate.records import UID_PREFIX
from huddle_operator.translate.world import World

_WARMING_SECONDS = 2.0


async def stand_by(lease: Lease, world: World) -> None:
    """Returns with the Lease. Meanwhile it derives what the watches record, so that no backlog grows."""

    async def keep_warm() -> None:
        while True:
            await asyncio.sleep(_WARMING_SECONDS)
            world.refresh(time.time())

    async with asyncio.TaskGroup() as tasks:
        warming = tasks.create_task(keep_warm())
        await lease.acquire()
        warming.cancel()


async def catch_up(mirror: Mirror, world: World) -> None:
    """Call with the records replayed. One that names a pod not seen here may mean that the watch lags
    behind the last leader's, and that pod's room would then be given away."""
    for key, record in world.records.items():
        seen = {"", *(uid[:UID_PREFIX] for uid in world.members.get(key, ()))}
        if any(entry.pod not in seen for entry in record.entries.values()):
            await mirror.list_again(Source(POD))
            return
