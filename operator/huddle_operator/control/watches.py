"""Keeps a ClusterCache in step with the cluster. Handlers only record and wake: they never solve or write.

A standby runs this too, so that it can take over at once.
"""

import asyncio
import logging
import time
from collections.abc import Callable

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.control.sources import DISPENSABLE, ESSENTIAL, GANG, SOURCES, Source
from huddle_operator.errors import InputError
from huddle_operator.gangs.seats import is_live
from huddle_operator.kube.client import Kube
from huddle_operator.kube.discovery import established, find
from huddle_operator.kube.resources import CRDS, Resource
from huddle_operator.kube.watch import Watch
from huddle_operator.raw import Json
from huddle_operator.read.pods import PodRecord

log = logging.getLogger(__name__)

#: Told of each object, and whether it was deleted.
Observer = Callable[[Json, bool], None]


class Watches:
    def __init__(self, kube: Kube, cache: ClusterCache, tasks: asyncio.TaskGroup, watch_seconds: int) -> None:
        self.changed = asyncio.Event()
        self.urgent = asyncio.Event()  # set as well when a change may complete a gang
        self.committing: set[str] = set()  # gangs whose pods' changes wake nobody, as the commit's end does
        self.observers: dict[str, list[Observer]] = {}  # by kind
        self.watches: dict[Source, Watch] = {}
        self._kube, self._cache, self._tasks, self._watch_seconds = kube, cache, tasks, watch_seconds
        self._running: dict[Source, asyncio.Task[None]] = {}
        self._started = False

    async def start(self) -> None:
        """A kind that is not installed is not watched, until its CRD appears."""
        found = await asyncio.gather(*(find(self._kube, *source.kind) for source in SOURCES))
        for source, resource in zip(SOURCES, found, strict=True):
            if resource is None and source.kind == GANG:
                raise InputError("Huddle's CRDs are not installed; run `kubectl apply -k manifests`")
            self._follow(source, resource)
        definitions = Watch(
            self._kube, CRDS, self._defined, self._undefined, stream_seconds=self._watch_seconds
        )
        self._tasks.create_task(definitions.run())
        self._started = True

    @property
    def current(self) -> bool:
        """Whether it is safe to plan."""
        return self._started and all(_usable(source, watch) for source, watch in self.watches.items())

    async def until_current(self) -> None:
        while not self.current:
            self.changed.clear()
            await self.changed.wait()

    async def list_again(self, source: Source) -> None:
        """Returns once all that happened to that kind before the call is in the ClusterCache."""
        self._running[source].cancel()
        await asyncio.wait([self._running[source]])
        watch = self.watches[source]
        watch.synced.clear()
        self._running[source] = self._tasks.create_task(watch.run())
        await watch.synced.wait()

    def wake(self) -> None:
        self.changed.set()
        self.urgent.set()

    def ages(self) -> dict[str, float]:
        """Seconds since each essential watch was last known to be current."""
        watches = (watch for source, watch in self.watches.items() if source.kind in ESSENTIAL)
        return {watch.resource.plural: time.monotonic() - watch.heard for watch in watches}

    def resource(self, source: Source) -> Resource | None:
        return self.watches[source].resource if source in self.watches else None

    def _follow(self, source: Source, resource: Resource | None) -> None:
        if self.resource(source) == resource:
            return
        if source in self.watches:
            self._running.pop(source).cancel()
            self.watches.pop(source).forget_all()
        if resource:
            watch = self.watches[source] = Watch(
                self._kube,
                resource,
                self._on_change,
                self._on_delete,
                on_current=self.changed.set,
                namespace=source.namespace,
                stream_seconds=self._watch_seconds,
                **source.params,
            )
            self._running[source] = self._tasks.create_task(watch.run())
        self.changed.set()

    def _sources_of(self, crd: Json) -> list[Source]:
        return [s for s in SOURCES if f"{s.kind.plural}.{s.kind.group}" == crd["metadata"]["name"]]

    def _defined(self, crd: Json) -> None:
        served = [v for v in crd["spec"]["versions"] if v["served"]]
        if served and established(crd):
            for source in self._sources_of(crd):
                known = self.resource(source)
                if not known or known.version not in (v["name"] for v in served):
                    version = max(served, key=lambda v: bool(v["storage"]))["name"]
                    self._follow(
                        source, Resource(source.kind.group, version, source.kind.plural, source.kind.kind)
                    )

    def _undefined(self, crd: Json) -> None:
        for source in self._sources_of(crd):
            if source.kind != GANG:
                self._follow(source, None)

    def _on_change(self, obj: Json) -> None:
        try:
            if obj["kind"] != GANG.kind and self._cache.apply(obj, time.time()):
                self._signal(self._cache.pods.get(obj["metadata"]["uid"]))
        except InputError as error:
            log.warning("%s", error)
            self.changed.set()
        for observer in self.observers.get(obj["kind"], ()):
            observer(obj, False)

    def _signal(self, pod: PodRecord | None) -> None:
        if not (pod and pod.gate and is_live(pod, ())):
            self.changed.set()
        elif pod.holder not in self.committing:
            self.changed.set()
            if pod.gated:
                self.urgent.set()

    def _on_delete(self, obj: Json) -> None:
        if obj["kind"] != GANG.kind:
            self._cache.remove(obj)
            self.changed.set()
        for observer in self.observers.get(obj["kind"], ()):
            observer(obj, True)


def _usable(source: Source, watch: Watch) -> bool:
    """A kind that Huddle may not read is done without, unless it is essential."""
    if watch.error is None:
        return watch.synced.is_set()
    return source.kind in DISPENSABLE or (source.kind not in ESSENTIAL and watch.error.status in (403, 404))
