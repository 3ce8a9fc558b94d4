"""Watches a cluster, and appends what its gangs do to a file of runs.

All runs on one event loop. The watches only take in events. Twice a second, `Recording.look` writes what they
have changed. While the watch of pods is broken nothing is written, and that time becomes a gap.
"""

import asyncio
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

from huddle_operator import clock
from huddle_operator.api import values
from huddle_operator.cache.teams import TEAM
from huddle_operator.control.sources import ESSENTIAL, POD, Source, read_kinds
from huddle_operator.errors import MALFORMED, HuddleError
from huddle_operator.files.runs import GapLine, Host, Line, NodesLine, NoteLine, SeenLine
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import POLICIES, Resource
from huddle_operator.kube.survey import Survey
from huddle_operator.kube.watch import Watch
from huddle_operator.raw import Json, describe
from huddle_operator.read import kinds
from huddle_operator.read.workloads.base import ResourceKind
from huddle_operator.read.workloads.table import Table
from huddle_operator.runs.journal import Journal
from huddle_operator.runs.sightings import Sightings, queueing_kinds
from huddle_operator.runs.stretches import Tracker
from huddle_operator.words import counted

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
#: The file says this often that the recorder is alive. So this is how late a gap can be found to have begun.
_SEEN_SECONDS = 60.0
_DISCOVERY_SECONDS = 300.0
_NEEDED = ESSENTIAL[:2]  # nodes and pods
_PODS = Source(POD)
_DEVICES = "GPUs that pods claim through DRA are left out"
#: The other kinds that are read, besides workloads, and what a record lacks without each.
_HELPFUL = {
    kinds.NAMESPACE: "a Team's namespaceSelector selects nothing",
    TEAM: "teams are named after queues and namespaces",
    ResourceKind(POLICIES.group, POLICIES.kind, POLICIES.plural): "levels are detected from node labels",
    kinds.DEVICE_CLASS: _DEVICES,
    kinds.DEVICE_SLICE: _DEVICES,
    kinds.DEVICE_CLAIM: _DEVICES,
    kinds.DEVICE_CLAIM_TEMPLATE: "a gang that waits for GPUs through DRA may be left out",
}


class Recording:
    """Keeps the file in step with the events that it is given. It makes no request."""

    def __init__(self, journal: Journal, table: Table, began: float) -> None:
        self.sightings = Sightings(table)
        self._journal = journal
        self._began = self._seen = began
        self._gap = ""  # why the cluster has not been seen since `_seen`
        self._trackers: dict[str, Tracker] = {}
        self._notes: list[Line] = []
        self._written_at = -math.inf
        self._nodes: tuple[object, tuple[str, ...] | None, dict[str, Host]] = None, None, {}

    def put(self, obj: Json) -> None:
        with _skipping(describe(obj)):
            self.sightings.put(obj, clock.now())

    def drop(self, obj: Json) -> None:
        with _skipping(describe(obj)):
            self.sightings.drop(obj, clock.now(), self._seen)

    def note(self, text: str) -> None:
        log.warning("%s", text)
        self._notes.append(NoteLine(text=text))

    def lose_sight(self, cause: str) -> None:
        """Begin a gap. It ends at the next look."""
        self._gap = self._gap or cause

    def resume(self) -> None:
        """Carry on from the file. Call this once, when the cluster has been listed."""
        past = self._journal.resume(self.sightings)
        self._trackers = {key: Tracker(key, cursor=end) for key, end in past.ended.items()}
        for key, line in past.open.items():
            running = line.state == "Running"
            cursor = max(line.since, past.seen) if running else past.ended.get(key, -math.inf)
            self._trackers[key] = Tracker(key, line, cursor)
        self.sightings.changed |= past.open.keys()
        if past.seen > -math.inf:
            self._began, self._seen, self._gap = past.began, past.seen, "the recorder was not running"
        else:
            self._journal.append([SeenLine(time=self._began)])

    def look(self, *, last: bool = False) -> None:
        """Write what has changed since the last look."""
        now = round(clock.now(), 1)
        self.sightings.refresh(now)
        lines = [*self._notes, *self._node_changes(now)]
        if self._gap:
            log.info("nothing was seen since %s, because %s", values.rfc3339(self._seen), self._gap)
            lines.append(GapLine(since=self._seen, until=max(now, self._seen), cause=self._gap))
        changed, self.sightings.changed = self.sightings.changed, set()
        for key in sorted(changed):
            with _skipping(f"the gang {key}"):
                lines += self._advance(key, now)
        if lines or last or now >= self._written_at + _SEEN_SECONDS:
            self._journal.append([*lines, SeenLine(time=now)])
            self._written_at = now
        self._seen, self._gap, self._notes = now, "", []

    def _advance(self, key: str, now: float) -> list[Line]:
        tracker = self._trackers.setdefault(key, Tracker(key))
        lines = tracker.advance(
            self.sightings.facts(key, self._began), now, self._seen if self._gap else None
        )
        self.sightings.forget(key, tracker.cursor)
        if tracker.unsettled:
            self.sightings.changed.add(key)
        elif key not in self.sightings:
            del self._trackers[key]
        return lines

    def _node_changes(self, now: float) -> Iterator[Line]:
        cache, (cluster, levels, hosts) = self.sightings.cache, self._nodes
        new_levels = tuple(level.name for level in cache.levels[:-1])
        if cache.cluster is cluster and new_levels == levels:
            return
        new = self.sightings.hosts()
        self._nodes = cache.cluster, new_levels, new
        if new_levels != levels:
            found = ", ".join(new_levels) or "none, so give `huddle report` a --topology"
            log.info("recording %s; the levels are %s", counted(len(new), "GPU node"), found)
            yield NodesLine(time=now, levels=new_levels, hosts=dict(new))
        elif changes := {name: new.get(name) for name in hosts | new if hosts.get(name) != new.get(name)}:
            yield NodesLine(time=now, hosts=changes)


@contextmanager
def _skipping(what: str) -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        log.warning("%s cannot be read, and is left out: %s", what, error)


class _Watches(Survey[Source]):
    """Gives a recording its events, and tells it what the recorder may not read."""

    def __init__(self, kube: Kube, table: Table, recording: Recording, tasks: asyncio.TaskGroup) -> None:
        super().__init__(kube, tasks, _NEEDED, _DISCOVERY_SECONDS)
        lacking = "the time that they wait with no pods is left out"
        self._helpful = _HELPFUL | {entry.resource: lacking for entry in queueing_kinds(table)}
        self._recording = recording
        self._refused: set[Source] = set()

    @property
    def is_current(self) -> bool:
        return self.is_listed and not self.watches[_PODS].error

    async def wanted(self) -> list[Source]:
        return [Source(kind) for kind in (*_NEEDED, *self._helpful)]

    def new_watch(self, source: Source, resource: Resource) -> Watch:
        recording = self._recording
        return Watch(self._kube, resource, recording.put, recording.drop, on_current=self._check_pods)

    async def probe(self, watch: Watch) -> None:
        await watch.try_stream()

    def refused(self, source: Source, error: ApiError) -> None:
        kind = source.kind
        name = f"{kind.plural}.{kind.group}".rstrip(".")
        if kind in _NEEDED:
            raise HuddleError(
                f"recording needs the rights to list and watch {name} in all namespaces: {error}"
            )
        if source not in self._refused:
            self._refused.add(source)
            self._recording.note(f"The recorder may not list and watch {name}, so {self._helpful[kind]}.")

    def _check_pods(self) -> None:
        if _PODS in self.watches and (error := self.watches[_PODS].error):
            self._recording.lose_sight(f"the watch of pods failed: {error}")


async def record(kube: Kube, journal: Journal, stop: asyncio.Event, began: float) -> None:
    """Record until `stop` is set. A pod that ended before the recording `began` is no part of it."""
    table = await read_kinds(kube)
    recording = Recording(journal, table, began)
    try:
        async with asyncio.TaskGroup() as tasks:
            watches = _Watches(kube, table, recording, tasks)
            await watches.start()
            while not (watches.is_listed or await clock.wait(stop, 0.05)):
                pass
            if watches.is_listed:
                recording.resume()
                await _keep_looking(recording, watches, stop)
            watches.stop()
    except* HuddleError as errors:
        raise errors.exceptions[0] from None


async def _keep_looking(recording: Recording, watches: _Watches, stop: asyncio.Event) -> None:
    while True:
        if watches.is_current:
            recording.look(last=stop.is_set())
        if stop.is_set():
            return
        before = clock.now()
        await clock.wait(stop, _LOOK_SECONDS)
        if clock.now() - before > _SEEN_SECONDS:  # as on a laptop, whose connections are then dead
            recording.lose_sight("the recorder was paused")
            watches.list_again(_PODS)
