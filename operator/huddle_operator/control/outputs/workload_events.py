"""Tells a gang's workload and pods why it waits, so that `kubectl describe` on them gives the answer.

The Events are few. A state that passes quickly gets none, only the first pods of a large gang are told,
news of the same wait comes at growing intervals, and all gangs together have a limited rate.
"""

import asyncio
import math
from itertools import islice
from typing import NamedTuple

from huddle_operator import clock
from huddle_operator.api.gang import EXACT_QUEUE_POSITIONS, GangStatus
from huddle_operator.cache.deadlines import Deadlines
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs import events
from huddle_operator.gangs.state import GangState
from huddle_operator.raw import Json
from huddle_operator.read.workloads.base import owner_of

MOST_PODS = 8  # of one gang
_SETTLE_SECONDS = 2.0
_REPEAT_SECONDS = 50 * 60.0  # the API server drops an Event after an hour
_SIBLING_SECONDS = 60.0  # for so long after one gang's Event, a workload gets none from its other gangs
_EVENTS_A_SECOND = 20
_MOST_CHARACTERS = 900  # leaves room for the pointer to `huddle explain` within an Event's 1,024


class _Told(NamedTuple):
    headline: tuple[str, str]
    news: object
    at: float
    times: int  # with this headline


class WorkloadEvents:
    def __init__(self, leader: Leader) -> None:
        self._leader, self._cache = leader, leader.cache
        self._told: dict[str, _Told] = {}
        self._due, self._sooner = Deadlines(), asyncio.Event()
        #: Since when each gang's phase and reason have differed from those that it was told.
        self._unsettled: dict[str, float] = {}
        #: By a workload's UID: the gang that last sent it an Event, and when. The oldest come first.
        self._spoke_last: dict[str, tuple[str, float]] = {}

    def note(self, key: str, status: GangStatus | None) -> None:
        """Take note of the gang's status, or that the gang has gone."""
        told, due = self._told.get(key), math.inf
        if status is None or not (_is_in_trouble(status) or (told and status.phase == "Bound")):
            self._unsettled.pop(key, None)
            if status is None:
                self._told.pop(key, None)
        elif told is None or told.headline != (status.phase, status.reason):
            due = self._unsettled.setdefault(key, clock.elapsed()) + _SETTLE_SECONDS
        else:
            self._unsettled.pop(key, None)
            pause = math.inf if told.news == _news(status) else _SETTLE_SECONDS * 2 ** min(told.times, 20)
            due = told.at + min(pause, _REPEAT_SECONDS)
        if due < self._due.earliest:
            self._sooner.set()
        self._due.set(key, due)

    async def run(self) -> None:
        while True:
            self._sooner.clear()
            await clock.wait(self._sooner, self._due.earliest - clock.elapsed())
            for key in list(self._due.pop_due(clock.elapsed())):
                await clock.sleep(await self._tell(key) / _EVENTS_A_SECOND)

    async def _tell(self, key: str) -> int:
        """Post the gang's Events, and return how many they were."""
        gang_state, record, told = (
            self._cache.gang_states.get(key),
            self._cache.records.get(key),
            self._told.get(key),
        )
        if gang_state is None or record is None:
            return 0
        status, trouble = record.status, _is_in_trouble(record.status)
        if not (trouble or (told and status.phase == "Bound")):
            return 0
        headline = status.phase, status.reason
        times = told.times + 1 if told and told.headline == headline else 1
        self._told[key] = _Told(headline, _news(status), clock.elapsed(), times)
        if not trouble:
            del self._told[key]
        self.note(key, status)
        subjects = [*self._workload(gang_state), *(first_pods(gang_state) if trouble else ())]
        mark, text = f"{round(clock.now() * 1e6):x}", _text(gang_state, status)
        warning = events.is_warning(status)
        for about in subjects:
            await events.post(self._leader.kube, about, mark, status.phase, text, warning=warning)
        return len(subjects)

    def _workload(self, gang_state: GangState) -> list[Json]:
        """Return the object that the user made, unless another of its gangs has just spoken."""
        if (about := workload_of(gang_state)) is None:
            return []
        now = clock.elapsed()
        long_ago = now - _SIBLING_SECONDS
        while (oldest := next(iter(self._spoke_last), None)) and self._spoke_last[oldest][1] < long_ago:
            del self._spoke_last[oldest]
        speaker, _ = self._spoke_last.setdefault(about["metadata"]["uid"], (gang_state.id.key, now))
        return [about] if speaker == gang_state.id.key else []


def workload_of(gang_state: GangState) -> Json | None:
    """Return the object that the user made, as the subject of an Event, if the gang has one."""
    if (owner := gang_state.owner) is None:
        return None
    meta, above = owner["metadata"], owner_of(owner)
    what = owner["apiVersion"], owner["kind"], meta["name"], meta.get("uid", "")
    if above and (above.kind, above.name) == gang_state.workload:
        what = above.api_version, above.kind, above.name, above.uid
    return _reference(gang_state, *what) if what[-1] else None


def _is_in_trouble(status: GangStatus) -> bool:
    return status.phase not in ("Placed", "Bound") and status.reason != "Finished"


def _news(status: GangStatus) -> object:
    return status.expected_start, status.remedies, status.queue_position


def first_pods(gang_state: GangState) -> list[Json]:
    """Return the first pods that wait, or the first of all if none does."""
    pods = islice((seat.pod for seat in gang_state.seats if seat.pod and seat.pod.gated), MOST_PODS)
    chosen = list(pods) or gang_state.pods[:MOST_PODS]
    return [_reference(gang_state, "v1", "Pod", pod.name, pod.uid) for pod in chosen]


def _reference(gang_state: GangState, api_version: str, kind: str, name: str, uid: str) -> Json:
    meta = {"namespace": gang_state.id.namespace, "name": name, "uid": uid}
    return {"apiVersion": api_version, "kind": kind, "metadata": meta}


def _text(gang_state: GangState, status: GangStatus) -> str:
    parts = [f"{status.reason}: {status.message}" if status.reason else status.message]
    if place := status.queue_position:
        parts.append(
            f"It is {'among the first' if place > EXACT_QUEUE_POSITIONS else 'number'} {place} in the queue"
        )
    if status.remedies:
        parts.append(f"What would let it run: {'; or '.join(status.remedies)}")
    text = ". ".join(parts)
    cut = text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}.."
    return f"{cut}. See `huddle explain {gang_state.id.namespace}/{gang_state.id.name}`."
