"""What every part of the leader shares."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.control.watches import Watches
from huddle_operator.kube.client import Kube


@dataclass(frozen=True)
class Leader:
    kube: Kube  # checks the Lease before each write, and retries until the server answers
    cache: ClusterCache
    watches: Watches
    tasks: asyncio.TaskGroup  # an error in any of them ends the process
    epoch: int

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self.tasks.create_task(work)

    def wake(self) -> None:
        """Asks for a planning pass."""
        self.watches.wake()
