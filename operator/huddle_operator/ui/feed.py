"""Watches as much of the cluster as the user's own credentials can read, and collects the changes."""

import asyncio
from typing import NamedTuple

from huddle_operator import clock
from huddle_operator.control.sources import ESSENTIAL, GANG, Source, read_kinds, sources
from huddle_operator.errors import HuddleError, InputError
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.discovery import NO_CRDS, find
from huddle_operator.kube.resources import PODS, Resource
from huddle_operator.kube.survey import Survey
from huddle_operator.kube.watch import STREAM_SECONDS, Watch
from huddle_operator.raw import Json
from huddle_operator.read.kinds import CLUSTER_SCOPED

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


class Feed(Survey[Source]):
    def __init__(self, kube: Kube, namespace: str, tasks: asyncio.TaskGroup) -> None:
        """`namespace` is the one to watch if the user may not read them all."""
        super().__init__(kube, tasks, ESSENTIAL, _SURVEY_SECONDS)
        self.access = Access()
        self._namespace = namespace
        self._refused: set[Source] = set()
        self._changes: dict[str, Change] = {}  # the last of each object, by UID, oldest first

    async def start(self) -> None:
        """Start the watches. Raise HuddleError if the user may not read the pods and Gangs of any namespace."""
        if not (gangs := await find(self._kube, *GANG)):
            raise InputError(NO_CRDS)
        needed = [gangs, PODS]
        if not all([await self._may_list(each, None) for each in needed]):
            if not all([await self._may_list(each, self._namespace) for each in needed]):
                raise HuddleError(
                    f"you may not list pods and Gangs in the namespace {self._namespace}; "
                    "name one where you have the role view or edit with -n"
                )
            self.access = Access(self._namespace)
        await super().start()

    def take(self) -> list[Change]:
        """Return the changes since the last call."""
        changes, self._changes = self._changes, {}
        return list(changes.values())

    def outage(self) -> Outage | None:
        """Return why the nodes, the pods or Huddle's own objects are out of date, if they are."""
        failed = [
            (clock.now() - (clock.elapsed() - watch.heard), f"{source.kind.plural}: {watch.error}")
            for source, watch in self.watches.items()
            if watch.error and (source.kind in ESSENTIAL or source.kind.group == GANG.group)
        ]
        return Outage(*min(failed)) if failed else None

    async def wanted(self) -> list[Source]:
        return [source for source in sources(await read_kinds(self._kube)) if source not in self._refused]

    def new_watch(self, source: Source, resource: Resource) -> Watch:
        own = None if source.kind.kind in CLUSTER_SCOPED else self.access.namespace or None
        return Watch(
            self._kube,
            resource,
            lambda obj: self._note(Change(obj, deleted=False)),
            lambda obj: self._note(Change(obj, deleted=True)),
            on_current=lambda: None,
            on_version=None,
            namespace=source.namespace or own,
            stream_seconds=_ESSENTIAL_STREAM_SECONDS if source.kind in ESSENTIAL else STREAM_SECONDS,
            **source.params,
        )

    def refused(self, source: Source, error: ApiError) -> None:
        self._refused.add(source)
        if source.kind.kind in CLUSTER_SCOPED:
            self.access = self.access._replace(hidden=self.access.hidden | {source.kind.plural})

    async def _may_list(self, resource: Resource, namespace: str | None) -> bool:
        try:
            await self._kube.request("GET", resource.path(namespace), params={"limit": "1"})
        except ApiError as error:
            if error.status != 403:
                raise
            return False
        return True

    def _note(self, change: Change) -> None:
        uid = change.obj["metadata"]["uid"]
        self._changes.pop(uid, None)
        self._changes[uid] = change
