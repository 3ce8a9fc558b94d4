"""Watches as many of some kinds as the cluster has and the user may read, and looks again now and then.

The commands that run with a user's own credentials use this. The operator may watch the CRDs, and does that instead.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Generic, Protocol, TypeVar

from huddle_operator import clock
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.discovery import GroupKindPlural, find
from huddle_operator.kube.resources import Resource
from huddle_operator.kube.watch import Watch

log = logging.getLogger(__name__)


class _Source(Protocol):
    @property
    def kind(self) -> GroupKindPlural: ...


S = TypeVar("S", bound=_Source)


class Survey(ABC, Generic[S]):
    """Keeps a watch on each source that `wanted` names. A source is the objects of one kind, or some of them."""

    def __init__(
        self, kube: Kube, tasks: asyncio.TaskGroup, needed: Collection[GroupKindPlural], seconds: float
    ) -> None:
        """The `needed` kinds are those that must be waited for. The others are looked for every `seconds`."""
        self.watches: dict[S, Watch] = {}
        self._kube, self._tasks, self._needed, self._seconds = kube, tasks, needed, seconds
        self._running: dict[S | None, asyncio.Task[None]] = {}  # None is the task that looks again

    @abstractmethod
    async def wanted(self) -> Collection[S]:
        """Return the sources that should be watched now."""

    @abstractmethod
    def new_watch(self, source: S, resource: Resource) -> Watch:
        """Return the watch for a source. It is not started unless the user may read the source."""

    @abstractmethod
    def refused(self, source: S, error: ApiError) -> None:
        """Take note that the user may not read a source. It is tried again for as long as it is wanted."""

    async def probe(self, watch: Watch) -> None:
        """Raise the ApiError that the watch would meet."""
        await watch.try_list()

    async def start(self) -> None:
        """Start the watches. Raise ApiError if the server fails to answer about a needed kind."""
        wanted = await self.wanted()
        for source in wanted:
            if source.kind in self._needed:
                await self._follow(source)
        await asyncio.gather(*(self._try(source) for source in wanted if source.kind not in self._needed))
        self._running[None] = self._tasks.create_task(self._keep_looking())

    def stop(self) -> None:
        for task in self._running.values():
            task.cancel()

    @property
    def is_listed(self) -> bool:
        """Whether every list is complete. One that fails is not waited for, unless its kind is needed."""
        return all(
            watch.synced.is_set() or (watch.error and source.kind not in self._needed)
            for source, watch in self.watches.items()
        )

    def list_again(self, source: S) -> None:
        if source in self._running:
            self._running[source].cancel()
        self.watches[source].synced.clear()
        self._running[source] = self._tasks.create_task(self.watches[source].run())

    async def _keep_looking(self) -> None:
        while True:
            await clock.sleep(self._seconds)
            try:
                wanted = await self.wanted()
            except ApiError:  # the watches report an outage
                continue
            await asyncio.gather(*(self._try(source) for source in wanted if self._is_missing(source)))

    def _is_missing(self, source: S) -> bool:
        """Return whether the source has no watch, or one of a version that the server no longer has."""
        watch = self.watches.get(source)
        return watch is None or (watch.error is not None and watch.error.status == 404)

    async def _try(self, source: S) -> None:
        try:
            await self._follow(source)
        except ApiError as error:
            log.warning("going on without %s for now: %s", source.kind[2], error)

    async def _follow(self, source: S) -> None:
        try:
            if not (resource := await find(self._kube, *source.kind)):
                return
            await self.probe(watch := self.new_watch(source, resource))
        except ApiError as error:
            if error.status != 403:
                raise
            self.refused(source, error)
            return
        # An earlier watch is used again, because it knows which objects it has reported.
        self.watches.setdefault(source, watch).resource = resource
        self.list_again(source)
