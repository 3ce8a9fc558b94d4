"""Keeps a ClusterCache in step with the cluster. The callbacks here record objects and wake the planner.

They never solve or write. A standby runs them too, so that it can take over at once.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine

from huddle_operator import clock
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.control.sources import ESSENTIAL, GANG, POD, Source, is_dispensable, sources
from huddle_operator.errors import InputError
from huddle_operator.gangs.seats import is_live
from huddle_operator.kube.client import Kube
from huddle_operator.kube.discovery import NO_CRDS, established, find
from huddle_operator.kube.resources import CRDS, Resource
from huddle_operator.kube.sync import PodSync
from huddle_operator.kube.watch import Watch
from huddle_operator.raw import Json
from huddle_operator.read.pods import PodRecord

log = logging.getLogger(__name__)

#: An observer is called with each object, and with whether it was deleted.
Observer = Callable[[Json, bool], None]


class Watches:
    def __init__(self, kube: Kube, cache: ClusterCache, tasks: asyncio.TaskGroup, watch_seconds: int) -> None:
        self.changed = asyncio.Event()
        self.urgent = asyncio.Event()  # set as well when a change may complete a gang
        self.committing: set[str] = set()  # gangs whose pods' changes wake nobody, as the commit's end does
        self.observers: dict[str, list[Observer]] = {}  # by kind
        self.pods = PodSync(self._is_gated, self._on_change, self._on_delete, self.changed.set)
        self.watches: dict[Source, Watch] = {}
        self._kube, self._cache, self._tasks, self._watch_seconds = kube, cache, tasks, watch_seconds
        self._running: dict[Source, asyncio.Task[None]] = {}
        self._uninstalled: dict[Source, Watch] = {}
        self._kinds = cache.kinds  # the table that `_sources` follows
        self._sources = sources(self._kinds)
        self._definitions: Watch | None = None
        self._versions: dict[str, list[str]] = {}  # that each CRD serves, with the stored one first

    async def start(self) -> None:
        """Start the watches. A kind that is not installed is watched once its CRD appears."""
        found = await asyncio.gather(*(find(self._kube, *source.kind) for source in self._sources))
        for source, resource in zip(self._sources, found, strict=True):
            if resource is None and source.kind == GANG:
                raise InputError(NO_CRDS)
            self._follow(source, resource)
        self._definitions = Watch(
            self._kube,
            CRDS,
            self._defined,
            self._undefined,
            on_current=self.changed.set,
            stream_seconds=self._watch_seconds,
        )
        self._tasks.create_task(self._definitions.run())

    @property
    def current(self) -> bool:
        """Whether it is safe to plan."""
        return self.listed and self.pods.complete

    @property
    def listed(self) -> bool:
        """Whether the plain watches are current. kopf may have yet to send the gated pods."""
        if (crds := self._definitions) is None or (
            self._kinds.added and not (crds.synced.is_set() or crds.error)
        ):
            return False  # an added kind is watched only once its CRD has been seen
        return all(_usable(source, watch) for source, watch in self.watches.items())

    async def until_current(self) -> None:
        await self.until(lambda: self.current)

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self.changed.clear()
            await self.changed.wait()

    async def list_pods_again(self) -> None:
        """Return once every pod that was made, released or deleted before the call is so in the cache."""
        self._list_and_watch(Source(POD))
        await self.until_current()

    def wake(self) -> None:
        self.changed.set()
        self.urgent.set()

    def ages(self) -> dict[str, float]:
        """Return the seconds since each essential kind was last known to be current, by its plural."""
        essential = (watch for source, watch in self.watches.items() if source.kind in ESSENTIAL)
        ages = {watch.resource.plural: clock.elapsed() - watch.heard for watch in essential}
        if POD.plural in ages:
            ages[POD.plural] = max(ages[POD.plural], self.pods.lag())
        return ages

    def resource(self, source: Source) -> Resource | None:
        return self.watches[source].resource if source in self.watches else None

    def _follow(self, source: Source, resource: Resource | None) -> None:
        """Watch the source at that resource. With None, stop watching it and forget its objects."""
        if self.resource(source) == resource:
            return
        if resource:
            # An earlier Watch is used again, because it knows which objects the cache still has.
            earlier = self.watches.get(source) or self._uninstalled.pop(source, None)
            self.watches[source] = earlier or self._new_watch(source, resource)
            self.watches[source].resource = resource
            self._list_and_watch(source)
        else:
            self._uninstalled[source] = self.watches.pop(source)
            self._run(source, self._uninstalled[source].forget_all())
        self.changed.set()

    def _new_watch(self, source: Source, resource: Resource) -> Watch:
        pods = source.kind == POD
        return Watch(
            self._kube,
            resource,
            self.pods.changed if pods else self._on_change,
            self.pods.deleted if pods else self._on_delete,
            on_current=self.changed.set,
            on_version=self.pods.reached if pods else None,
            namespace=source.namespace,
            stream_seconds=self._watch_seconds,
            **source.params,
        )

    def _list_and_watch(self, source: Source) -> None:
        watch = self.watches[source]
        watch.synced.clear()
        watch.error = None
        self._run(source, watch.run())

    def _run(self, source: Source, work: Coroutine[None, None, None]) -> None:
        """Run `work` in place of the source's present task."""
        if source in self._running:
            self._running[source].cancel()
        self._running[source] = self._tasks.create_task(work)

    def _is_gated(self, pod: Json) -> bool:
        return bool(self._cache.scope.gates_of(pod)) and "deletionTimestamp" not in pod["metadata"]

    def _follow_added_kinds(self) -> None:
        if self._kinds is self._cache.kinds:
            return
        self._kinds = self._cache.kinds
        before, self._sources = self._sources, sources(self._kinds)
        for source in set(before) - set(self._sources):
            self._follow(source, None)
        for source in set(self._sources) - set(before):
            log.info(
                "the workload kind %s was added; it is watched while its CRD %s exists",
                source.kind.kind,
                _crd(source),
            )
            self._follow_definition(source)

    def _follow_definition(self, source: Source) -> None:
        known, served = self.resource(source), self._versions.get(_crd(source))
        if served and not (known and known.version in served):
            self._follow(source, Resource(source.kind.group, served[0], source.kind.plural, source.kind.kind))

    def _sources_of(self, crd: Json) -> list[Source]:
        return [source for source in self._sources if _crd(source) == crd["metadata"]["name"]]

    def _defined(self, crd: Json) -> None:
        versions = sorted(crd["spec"]["versions"], key=lambda version: not version["storage"])
        served = [version["name"] for version in versions if version["served"]]
        self._versions[crd["metadata"]["name"]] = served if established(crd) else []
        for source in self._sources_of(crd):
            self._follow_definition(source)

    def _undefined(self, crd: Json) -> None:
        self._versions.pop(crd["metadata"]["name"], None)
        for source in self._sources_of(crd):
            if source.kind == GANG:
                log.error("the Gang CRD was deleted; nothing is placed until `kubectl apply -k manifests`")
            else:
                self._follow(source, None)

    def _on_change(self, obj: Json) -> None:
        try:
            if obj["kind"] != GANG.kind and self._cache.apply(obj, clock.now()):
                self._signal(self._cache.pods.get(obj["metadata"]["uid"]))
        except InputError as error:
            log.warning("%s", error)
            self.changed.set()
        self._follow_added_kinds()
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
            self._follow_added_kinds()
            self.changed.set()
        for observer in self.observers.get(obj["kind"], ()):
            observer(obj, True)


def _crd(source: Source) -> str:
    return f"{source.kind.plural}.{source.kind.group}"


def _usable(source: Source, watch: Watch) -> bool:
    """Return whether planning may go on. It does without a kind that it may not read, unless that is essential."""
    if watch.error is None:
        return watch.synced.is_set()
    return is_dispensable(source) or (source.kind not in ESSENTIAL and watch.error.status in (403, 404))
