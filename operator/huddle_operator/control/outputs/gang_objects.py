"""Stores the leader's records as Gang objects.

Once replayed, the records in memory are the truth and the objects follow them. Writes to one object take
turns, and each names the version it replaces, so a deposed leader cannot overwrite its successor.
"""

import asyncio
import hashlib
import itertools
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

from huddle_operator import clock
from huddle_operator.api import names
from huddle_operator.api.gang import GangStatus
from huddle_operator.control import metrics
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs import events, podgroups
from huddle_operator.control.replay import Replay
from huddle_operator.gangs import records
from huddle_operator.gangs.state import GangState
from huddle_operator.kube.client import ApiError, Kube, pause
from huddle_operator.kube.lease import LeaseLost
from huddle_operator.kube.resources import GANGS
from huddle_operator.raw import Json, dig

log = logging.getLogger(__name__)

_WRITERS = 4  # for changes that no commit waits on, so that a long queue cannot crowd commits out
_COMMITS_AT_ONCE = 16  # more would only queue at the API server, ahead of the Lease's renewal
_EVENT_ATTEMPTS = 10
_SPACING = 1.0  # seconds between writes that change no phase or reason
_ATTEMPTS = 5  # of such a write; then it makes way for those of other gangs
_CONFLICTS = 8  # in a row; whoever causes more must not keep a writer busy for ever
_RETRY_SECONDS = 3.0
_TURN_SECONDS = 0.05


@dataclass(slots=True)
class _Stored:
    metadata: Json
    status: GangStatus | None
    written: float = 0.0


class GangObjects:
    def __init__(self, leader: Leader, confirm_lease: Callable[[], Awaitable[None]]) -> None:
        """`confirm_lease` reads the Lease, and raises LeaseLost if another replica holds it."""
        self._confirm_lease = confirm_lease
        self._leader, self._kube, self._cache = leader, leader.kube, leader.cache
        self._stored: dict[str, _Stored] = {}
        self._names: dict[tuple[str, str], str] = {}  # gang keys, by namespace and object name
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self._queued: set[str] = set()
        self._committing, self._posting = asyncio.Semaphore(_COMMITS_AT_ONCE), asyncio.Semaphore(_WRITERS)
        #: The holders that each gang's make-room annotation names. It stays until the victims have gone.
        self.approvals: dict[str, frozenset[str]] = {}
        self.withheld: set[str] = set()  # records that must not be stored yet
        self.shadowed: dict[str, GangState] = {}  # what the jobs that shadow mode watches would be as gangs

    async def replay(self) -> None:
        """Read every Gang into the cache's records."""
        replay, ranks = Replay(self._cache), dict[str, tuple[bool, str]]()
        async for page in self._kube.pages(GANGS):
            for obj in page["items"]:
                key, rank = records.gang_key(obj), records.precedence(obj)
                if key in ranks:  # the first release stored a Gang for each attempt
                    loses = rank <= ranks[key]
                    self._leader.spawn(
                        self._discard(obj["metadata"] if loses else self._stored[key].metadata)
                    )
                    if loses:
                        continue
                    self._forget(key)
                ranks[key] = rank
                self._remember(key, obj, await replay.read(obj))
                self.approvals[key] = records.approved_moves(obj)
                self._note_request(key, obj)
        await replay.restore_victims(self.approvals)

    async def _discard(self, meta: Json) -> None:
        with suppress(ApiError):  # it goes with its workload in any case
            await _delete(self._kube, meta)

    def stored_metadata(self, key: str) -> Json | None:
        """Return the metadata of the gang's object, or None if it has none yet."""
        return self._stored[key].metadata if key in self._stored else None

    def stored_victims(self, key: str) -> set[str]:
        """Return the UIDs of the victims that the gang's object is known to list."""
        status = self._stored[key].status if key in self._stored else None
        return {victim.uid for victim in status.victims} if status else set()

    def observe(self, obj: Json, deleted: bool) -> None:
        meta = obj["metadata"]
        key = self._names.get((meta["namespace"], meta["name"]))
        if key is None or key not in self._stored or self._stored[key].metadata["uid"] != meta["uid"]:
            return
        if deleted:
            self._forget(key)
            self.save_soon(key)
        else:
            self._note_approval(key, obj)

    def _note_request(self, key: str, obj: Json) -> None:
        requests, nodes = self._cache.requested_moves, records.requested_move(obj)
        if requests.pop(key, ()) != nodes:
            self._leader.wake()
        if nodes:
            requests[key] = nodes

    def _note_approval(self, key: str, obj: Json) -> None:
        self._note_request(key, obj)
        moves = records.approved_moves(obj)
        if (record := self._cache.records.get(key)) and moves != self.approvals.get(key, frozenset()):
            record.may_move = self.approvals[key] = moves
            self._cache.touch(key)
            self._leader.wake()

    def save_soon(self, key: str) -> None:
        stored, record = self._stored.get(key), self._cache.records.get(key)
        if stored and record and stored.status == record.status:
            return
        if not (stored and record and _headline(stored.status) == _headline(record.status)):
            self._enqueue(key, 0)
        elif key not in self._queued:
            self._enqueue(key, stored.written + _SPACING - clock.elapsed())

    def _enqueue(self, key: str, wait: float) -> None:
        async def later() -> None:
            await clock.sleep(wait)
            self._queue.put_nowait(key)

        self._queued.add(key)
        if wait > 0:
            self._leader.spawn(later())
        else:
            self._queue.put_nowait(key)

    async def run(self) -> None:
        impatient = replace(self._kube, attempts=_ATTEMPTS)

        async def work() -> None:
            while True:
                key = await self._queue.get()
                if (turn := self._turns.get(key)) and turn.locked():  # a commit may keep it for long
                    self._enqueue(key, _TURN_SECONDS)
                    continue
                self._queued.discard(key)
                again = await self._save_or_report(key, impatient)
                if again is not None and key not in self._queued:
                    self._enqueue(key, again)
                await clock.sleep(0)  # a save that finds nothing to write does not yield

        async with asyncio.TaskGroup() as workers:
            for _ in range(_WRITERS):
                workers.create_task(work())

    async def _save_or_report(self, key: str, kube: Kube) -> float | None:
        """Save the record. Return how soon to try again, or None if there is no need."""
        try:
            await self._save(key, kube)
        except ApiError as error:
            if not events.namespace_is_going(error):
                metrics.WRITE_ERRORS.inc()
                log.warning("cannot write the Gang: %s", error, extra={"gang": key})
                return _RETRY_SECONDS
        except LeaseLost:
            raise
        except Exception as error:
            return self._leader.fail(key, error, "writing this gang's record").pause
        return None

    async def commit(self, key: str) -> None:
        """Save the record, and keep trying until the API server gives a definite answer."""
        brief = replace(self._kube, attempts=2)  # so that a write which keeps failing makes way for others
        for attempt in itertools.count():
            try:
                async with self._committing:
                    await self._save(key, brief)
                return
            except ApiError as error:
                if not error.transient:
                    raise
            await clock.sleep(pause(attempt))

    async def catch_up(self) -> None:
        """Return once every commit that is waiting for its turn has been sent."""
        async with self._committing:
            pass

    async def _save(self, key: str, kube: Kube) -> None:
        """Return once the object says what the record does, or is deleted along with the record."""
        async with self._turns.setdefault(key, asyncio.Lock()):
            for _ in range(_CONFLICTS):
                if key in self.withheld or await self._try(key, kube):
                    return
        raise ApiError(409, "someone else keeps changing the Gang")

    async def _try(self, key: str, kube: Kube) -> bool:
        gang_state, record, stored = (
            self._cache.gang_states.get(key) or self.shadowed.get(key),
            self._cache.records.get(key),
            self._stored.get(key),
        )
        if record is None:
            self.approvals.pop(key, None)
            self._cache.requested_moves.pop(key, None)
            if stored:
                await _delete(kube, stored.metadata)
                self._forget(key)
            return True
        status = record.status
        if gang_state is None or (stored.status == status if stored else not gang_state.pods):
            return True
        meta = dict(stored.metadata) if stored else self._new_metadata(key, gang_state)
        if gang_state.owner and (uid := gang_state.owner["metadata"].get("uid")):
            owner = {
                "apiVersion": gang_state.owner["apiVersion"],
                "kind": gang_state.owner["kind"],
                "uid": uid,
            }
            meta["ownerReferences"] = [owner | {"name": gang_state.owner["metadata"]["name"]}]
        used_up = {names.MAKE_ROOM: not (record.may_move or status.victims), names.MOVE_TO: status.stopped}
        meta["annotations"] = {k: v for k, v in (meta.get("annotations") or {}).items() if not used_up.get(k)}
        body = {
            "apiVersion": names.API_VERSION,
            "kind": "Gang",
            "metadata": meta,
            "spec": {
                "workload": dict(zip(("kind", "name"), gang_state.workload, strict=True)),
                "id": key.partition("/")[2],
            },
            "status": status.dump() | {"leaderEpoch": self._leader.epoch},
        }
        try:
            obj = await (kube.update(GANGS, body) if stored else kube.create(GANGS, body))
        except ApiError as error:
            if error.status != 409 and not (stored and error.status == 404):
                raise
            await self._read_again(key, meta)
            return False
        self._remember(key, obj, status)
        self._note_request(key, obj)
        if _starts_a_run(stored.status if stored else None, status):
            self._leader.tally.started(self._cache, gang_state)
        if _headline(stored.status if stored else None) != _headline(status):
            log.info("%s: %s", status.phase, status.message, extra={"gang": key, "reason": status.reason})
            self._leader.spawn(self._announce(obj, status))
        self._leader.spawn(self._tell_pod_group(gang_state, status))
        return True

    async def _tell_pod_group(self, gang_state: GangState, status: GangStatus) -> None:
        try:
            await podgroups.tell(self._leader, gang_state, status)
        except LeaseLost:
            raise
        except Exception as error:  # the PodGroup only repeats the Gang, so the gang need not wait
            self._cache.failures.report(gang_state.id.key, error, "writing to this gang's PodGroup")

    async def _announce(self, obj: Json, status: GangStatus) -> None:
        message = f"{status.reason}: {status.message}" if status.reason else status.message
        warning = events.is_warning(status)
        mark = obj["metadata"]["resourceVersion"]
        async with self._posting:
            kube = replace(self._kube, attempts=_EVENT_ATTEMPTS)
            await events.post(kube, obj, mark, status.phase, message, warning=warning)

    async def _read_again(self, key: str, meta: Json) -> None:
        """Read the object again, because someone else changed it or an unanswered write got through."""
        obj = await self._kube.get(GANGS, meta["namespace"], meta["name"])
        before = self._stored[key].status if key in self._stored else None
        self._forget(key)
        if obj is None:
            return
        if dig(obj, "status", "leaderEpoch") != self._leader.epoch:
            await self._confirm_lease()  # a tenant can forge the epoch, but not the Lease
        theirs = records.gang_key(obj)
        self._remember(theirs, obj, before.model_copy(update={"leader_epoch": -1}) if before else None)
        if theirs == key:
            self._note_approval(key, obj)

    def _new_metadata(self, key: str, gang_state: GangState) -> Json:
        name = re.sub(r"[^a-z0-9]+", "-", gang_state.id.name.lower()).strip("-")[:200].rstrip("-") or "gang"
        stem, digest = name, key
        while self._names.get((gang_state.id.namespace, name), key) != key:
            digest = hashlib.sha256(digest.encode()).hexdigest()
            name = f"{stem}-{digest[:8]}"
        return {"namespace": gang_state.id.namespace, "name": name}

    def _remember(self, key: str, obj: Json, status: GangStatus | None) -> None:
        obj["metadata"].pop("managedFields", None)
        self._stored[key] = _Stored(obj["metadata"], status, clock.elapsed())
        self._names[obj["metadata"]["namespace"], obj["metadata"]["name"]] = key

    def _forget(self, key: str) -> None:
        if stored := self._stored.pop(key, None):
            self._names.pop((stored.metadata["namespace"], stored.metadata["name"]), None)


async def _delete(kube: Kube, meta: Json) -> None:
    try:
        await kube.delete(GANGS, meta["namespace"], meta["name"], preconditions={"uid": meta["uid"]})
    except ApiError as error:
        if error.status != 409:  # else it is gone, and another has its name
            raise


def _starts_a_run(stored: GangStatus | None, new: GangStatus) -> bool:
    """Return whether this write is the first to say that the gang runs. Only one leader can make that write."""
    return records.GangRecord(new).started and not (stored and records.GangRecord(stored).started)


def _headline(status: GangStatus | None) -> tuple[str, str] | None:
    return (status.phase, status.reason) if status else None
