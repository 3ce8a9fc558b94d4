"""What every part of the leader shares."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

from huddle_operator import clock
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.failures import Failure
from huddle_operator.control.tally import Tally
from huddle_operator.control.watches import Watches
from huddle_operator.kube.client import Kube


@dataclass(frozen=True)
class Leader:
    kube: Kube  # checks the Lease before each write, and retries until the server answers
    cache: ClusterCache
    watches: Watches
    tasks: asyncio.TaskGroup  # an error in any of them ends the process
    epoch: int
    #: Why each gang's last commit failed, until one succeeds.
    refusals: dict[str, str] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)
    background: clock.BackgroundClock = field(default_factory=clock.BackgroundClock)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run the work in the background, unless the process is stopping."""
        try:
            self.tasks.create_task(work)
        except RuntimeError:  # the group is cancelling its tasks, and has yet to reach the caller
            work.close()

    def fail(self, key: str, error: Exception, doing: str) -> Failure:
        """Report an exception, and make that gang wait with the reason InternalError until its retry."""
        self.watches.changed.set()
        return self.cache.fail(key, error, doing, clock.now())

    def wake(self) -> None:
        """Ask for a planning pass."""
        self.watches.wake()
