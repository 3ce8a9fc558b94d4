"""Watches as much of the cluster as the user's own credentials can read, and collects the changes."""

import asyncio
import logging
from contextlib import suppress
from typing import NamedTuple

from huddle_operator import clock
from huddle_operator.control.sources import ESSENTIAL, GANG, POD, Source, read_kinds, sources
from huddle_operator.errors import HuddleError, InputError
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.discovery import find
from huddle_operator.kube.resources import Resource
from huddle_operator.kube.watch import STREAM_SECONDS, Watch
from huddle_operator.raw import Json
from huddle_operator.read.kinds import CLUSTER_SCOPED

log = logging.getLogger(__name__)

_ESSENTIAL_STREAM_SECONDS = 10  # a server that hangs is noticed a little later than this
_SURVEY_SECONDS = 60.0


class Access(NamedTuple):
    """What the user may not read."""

    namespace: str = ""  # the only one whose pods and Gangs are shown; empty if all are
    hidden: frozenset[str] = frozenset()  # the plurals of the cluster-wide kinds that may not be listed

    @property
    def is_whole(self) -> bool:
        """Whether every node, pod and Gang can be read, which is what `huddle top` needs."""
        return not self.namespace and "nodes" not in self.hidden


class Change(NamedTuple):
    obj: Json
    deleted: bool


class Outage(NamedTuple):
    since: float
    cause: str


class Feed:
    def __init__(self, kube: Kube, namespace: str, tasks: asyncio.TaskGroup) -> None:
        """`namespace` is the one to watch if the user may not read them all."""
        self.access = Access()
        self._kube, self._namespace, self._tasks = kube, namespace, tasks
        self._watches: dict[Source, Watch | None] = {}  # None for a source that the user may not list
        self._changes: dict[str, Change] = {}  # the last of each object, by UID, oldest first

    async def start(self) -> None:
        """Start the watches. Raise HuddleError if the user may not read the pods and Gangs of any namespace."""
        if not (gangs := await find(self._kube, *GANG)):
            raise InputError("Huddle's CRDs are not installed; run `kubectl apply -k manifests`")
        needed = [gangs, Resource("", "v1", POD.plural, POD.kind)]
        if not all([await self._may_list(each, None) for each in needed]):
            if not all([await self._may_list(each, self._namespace) for each in needed]):
                raise HuddleError(
                    f"you may not list pods and Gangs in the namespace {self._namespace}; "
                    "name one where you have the role view or edit with -n"
                )
            self.access = Access(self._namespace)
        await self._survey()
        self._tasks.create_task(self._keep_surveying())

    def take(self) -> list[Change]:
        """Return the changes since the last call."""
        changes, self._changes = self._changes, {}
        return list(changes.values())

    @property
    def is_listed(self) -> bool:
        """Whether every list is complete. One that fails is not waited for, unless it is essential."""
        return all(
            watch.synced.is_set() or (watch.error and source.kind not in ESSENTIAL)
            for source, watch in self._watches.items()
            if watch
        )

    def outage(self) -> Outage | None:
        """Return why the nodes, the pods or Huddle's own objects are out of date, if they are."""
        failed = [
            (clock.now() - (clock.elapsed() - watch.heard), f"{source.kind.plural}: {watch.error}")
            for source, watch in self._watches.items()
            if watch and watch.error and (source.kind in ESSENTIAL or source.kind.group == GANG.group)
        ]
        return Outage(*min(failed)) if failed else None

    async def _keep_surveying(self) -> None:
        while True:
            await clock.sleep(_SURVEY_SECONDS)
            with suppress(ApiError):  # the watches report an outage
                await self._survey()

    async def _survey(self) -> None:
        """Watch each source that has been installed since the last survey."""
        wanted = sources(await read_kinds(self._kube))
        await asyncio.gather(*(self._follow(source) for source in wanted if source not in self._watches))

    async def _follow(self, source: Source) -> None:
        cluster_wide = source.kind.kind in CLUSTER_SCOPED
        namespace = source.namespace or (None if cluster_wide else self.access.namespace or None)
        try:
            if not (resource := await find(self._kube, *source.kind)):
                return
            allowed = await self._may_list(resource, namespace, **source.params)
        except ApiError as error:
            if source.kind in ESSENTIAL:
                raise
            log.warning("going on without %s for now: %s", source.kind.plural, error)
            return
        if not allowed:
            self._watches[source] = None
            if cluster_wide:
                self.access = self.access._replace(hidden=self.access.hidden | {resource.plural})
            return
        self._watches[source] = watch = Watch(
            self._kube,
            resource,
            lambda obj: self._note(Change(obj, deleted=False)),
            lambda obj: self._note(Change(obj, deleted=True)),
            on_current=lambda: None,
            on_version=None,
            namespace=namespace,
            stream_seconds=_ESSENTIAL_STREAM_SECONDS if source.kind in ESSENTIAL else STREAM_SECONDS,
            **source.params,
        )
        self._tasks.create_task(watch.run())

    async def _may_list(self, resource: Resource, namespace: str | None, **params: str) -> bool:
        try:
            await self._kube.request("GET", resource.path(namespace), params={**params, "limit": "1"})
        except ApiError as error:
            if error.status != 403:
                raise
            return False
        return True

    def _note(self, change: Change) -> None:
        uid = change.obj["metadata"]["uid"]
        self._changes.pop(uid, None)
        self._changes[uid] = change
