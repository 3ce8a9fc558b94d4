"""Works out each waiting gang's place in the queue, expected start, blockers and remedies, for its Gang.

This runs beside the planner, in rounds on a thread, and rests for most of the time. No pass waits for it.
One departure changes few Gangs: places far back are rounded, and only the head of the queue has a forecast.
"""

import asyncio
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from huddle_operator import clock
from huddle_operator.api.gang import EXACT_QUEUE_POSITIONS, Blocker
from huddle_operator.cache.snapshot import gangs_to_plan, snapshot_for
from huddle_operator.control.leader import Leader
from huddle_operator.gangs.state import GangState
from huddle_operator.report import advice
from huddle_placement.advice.forecast import for_trials, queue_in
from huddle_placement.advice.outlook import Outlook, Outlooks
from huddle_placement.advice.remedies import Remedy, RemedyKind
from huddle_placement.advice.search import remedies_for, waiting_out
from huddle_placement.cycle import decide
from huddle_placement.model.plan import Decision, Waiting
from huddle_placement.model.snapshot import Snapshot

HEAD = 200  # gangs; those behind get only a place in the queue
_FORECAST_SECONDS, _REMEDY_SECONDS = 1.0, 0.5  # of one round
#: The rest after a round is this many times as long as the round, but at most this many seconds longer.
_REST_RATIO, _LONG_REST = 20, 30.0
_TICK = 0.5  # seconds
_CHANGES_A_TICK = 25
_MOST_BLOCKERS, _MOST_NAMES = 12, 8


class Advice(NamedTuple):
    """What a round found for one gang."""

    position: int
    basis: Waiting | None = None  # the refusal that the rest was found for
    outlook: Outlook | None = None
    remedies: tuple[Remedy, ...] = ()

    def holds_for(self, waiting: Waiting) -> bool:
        if (basis := self.basis) is None or basis.gang.pods is not waiting.gang.pods:
            return False
        return (basis.reason, basis.held_nodes) == (waiting.reason, waiting.held_nodes)


def status_fields(gang_state: GangState, waiting: Waiting | None, found: Advice) -> dict[str, object]:
    """Return the fields of a Gang's status that tell of its wait. They are empty if it does not wait."""
    if waiting is None:
        return {"queue_position": None, "expected_start": None, "blockers": [], "remedies": []}
    outlook = found.outlook
    remedies = () if gang_state.away else found.remedies  # no room would start a gang that has no pods
    rows = map(advice.blocker_json, outlook.blockers[:_MOST_BLOCKERS] if outlook else ())
    return {
        "queue_position": found.position or None,
        "expected_start": advice.time_or_none(outlook.start if outlook else waiting.expected_start),
        "blockers": [
            Blocker(**row | {key: row[key][:_MOST_NAMES] for key in ("nodes", "cards")}) for row in rows
        ],
        "remedies": [advice.remedy_words(remedy, gang_state, gang_state.id.name) for remedy in remedies],
    }


def stored_position(position: int) -> int:
    """Return the place as a Gang stores it: 17 stays 17, but 21 becomes 30 and 4,321 becomes 5,000."""
    step = 1 if position <= EXACT_QUEUE_POSITIONS else 10 ** (len(str(position)) - 1)
    return int(math.ceil(position / step) * step)


class Rounds:
    """Finds the advice for a queue, again and again. It touches nothing that the event loop changes."""

    def __init__(self) -> None:
        self._advice: dict[str, Advice] = {}
        self._advised_at: dict[str, float] = {}
        #: Whether the last round ran out of time before it reached all of the queue's head.
        self.unfinished = False

    def run(self, snapshot: Snapshot, decided: Mapping[str, Decision], now: float) -> dict[str, Advice]:
        """Return the advice of each waiting gang, in queue order. Unchanged advice is the same object again."""
        known = (decided.get(gang.key) for gang in queue_in(snapshot, now))
        queue = [decision for decision in known if isinstance(decision, Waiting)]
        self._drop_outdated(snapshot)
        fresh, result = self._advise(snapshot, queue[:HEAD], now), {}
        for place, waiting in enumerate(queue, 1):
            key, position = waiting.gang.key, stored_position(place)
            old = self._advice.get(key) or Advice(0)
            new = fresh.get(key) or (old if place <= HEAD and old.holds_for(waiting) else Advice(0))
            same = old.outlook is new.outlook or (old.holds_for(waiting) and _says_the_same(old, new, now))
            best = old if same else new
            result[key] = best if best.position == position else best._replace(position=position)
        self._advice = result
        return result

    def _drop_outdated(self, snapshot: Snapshot) -> None:
        """Forget the advice that names a blocker which has left. Those gangs are then the first to get new advice."""
        room, queued = snapshot.room, {gang.key for gang in snapshot.gangs}

        def has_left(holder: str, nodes: Iterable[str]) -> bool:
            there = (claim.holder for node in nodes for claim in room.load(node).claims)
            return holder not in queued and holder not in there

        for key, (position, _, outlook, _) in self._advice.items():
            if outlook and any(has_left(each.holder, each.nodes) for each in outlook.blockers):
                self._advice[key] = Advice(position)
                self._advised_at.pop(key, None)

    def _advise(self, snapshot: Snapshot, head: list[Waiting], now: float) -> dict[str, Advice]:
        """Find remedies for as many gangs as time allows, first for those that have gone longest without.

        The others get what the forecast knows of them, and keep their other remedies.
        """
        keys = {each.gang.key for each in head}
        before = self._advised_at = {key: when for key, when in self._advised_at.items() if key in keys}
        decisions = decide(for_trials(snapshot, (gang for gang in snapshot.gangs if gang.key in keys)), now)
        outlooks, found = Outlooks(decisions, _FORECAST_SECONDS), {}
        deadline = snapshot.stopwatch() + _REMEDY_SECONDS
        for waiting in sorted(head, key=lambda each: before.get(each.gang.key, -math.inf)):
            if (key := waiting.gang.key) in decisions.state.plans:  # the next real pass will place it
                self._advised_at[key] = now
            elif snapshot.stopwatch() <= deadline:
                self._advised_at[key], outlook = now, outlooks.of(waiting)
                found[key] = Advice(0, waiting, outlook, remedies_for(decisions, waiting, outlook))
            elif (known := outlooks.known(waiting)) and known.start < math.inf:
                old = self._advice.get(key)
                others = old.remedies if old and old.holds_for(waiting) else ()
                remedies = (
                    waiting_out(known),
                    *(each for each in others if each.kind is not RemedyKind.WAIT),
                )
                found[key] = Advice(0, waiting, known, remedies)
        self.unfinished = len(self._advised_at) < len(head)
        return found


def _says_the_same(old: Advice, new: Advice, now: float) -> bool:
    """Return whether the two differ at most by a shift of the start that is too small to be worth a write."""

    def gist(each: Advice, outlook: Outlook) -> object:
        blockers = [(b.holder, b.nodes, b.overdue, b.is_waiting) for b in outlook.blockers]
        return blockers, [c.id for c in outlook.overdue], {replace(r, until=0) for r in each.remedies}

    if old.outlook is None or new.outlook is None:
        return False
    early, late = sorted((old.outlook.start, new.outlook.start))
    near = early == late or late - early < (early - now) / 20
    return near and gist(old, old.outlook) == gist(new, new.outlook)


class Advisor:
    def __init__(self, leader: Leader, decided: dict[str, Decision], changed: Callable[[str], None]) -> None:
        """`decided` has each gang's last decision. `changed` is called for a gang that has new advice."""
        self._shown: dict[str, Advice] = {}
        self._leader, self._decided, self._changed = leader, decided, changed
        self._rounds, self._wanted = Rounds(), asyncio.Event()
        self._pending: dict[str, Advice] = {}  # found, and still to be handed on

    def advice_for(self, decision: Decision | None) -> Advice:
        """Return the advice that goes with a gang's decision. It is empty until a round has reached the gang."""
        if not isinstance(decision, Waiting):
            return Advice(0)
        found = self._shown.get(decision.gang.key) or Advice(0)
        return found if found.holds_for(decision) else Advice(found.position)

    def forget(self, key: str) -> None:
        """Take note that the gang has gone, so that others may move up."""
        self._shown.pop(key, None)
        self.wake()

    def wake(self) -> None:
        """Ask for a round, as the queue or the room may have changed."""
        self._wanted.set()

    async def run(self) -> None:
        rest_ends = -math.inf
        while True:
            if not self._pending:
                await self._wanted.wait()
            await clock.sleep(_TICK)
            if self._wanted.is_set() and (began := clock.elapsed()) >= rest_ends:
                self._wanted.clear()
                await self._round()
                took = clock.elapsed() - began
                rest_ends = clock.elapsed() + min(took * _REST_RATIO, took + _LONG_REST)
            for key in list(islice(self._pending, _CHANGES_A_TICK)):
                found = self._pending.pop(key)
                if key in self._decided:
                    self._shown[key] = found
                    self._changed(key)

    async def _round(self) -> None:
        cache, decided, shown = self._leader.cache, self._decided.copy(), self._shown.copy()
        snapshot = snapshot_for(cache, gangs_to_plan(cache, cache.queue, self._leader.watches.committing))
        now, background = clock.now(), self._leader.background

        def changes() -> dict[str, Advice]:
            found = self._rounds.run(snapshot, decided, now)
            return {key: each for key, each in found.items() if each is not shown.get(key)}

        try:
            self._pending = await asyncio.to_thread(background.run, changes) if snapshot.gangs else {}
        except Exception as error:  # the gangs keep the messages that the pass gave them
            cache.failures.report("", error, "working out when the waiting gangs will start")
        if self._rounds.unfinished and snapshot.gangs:
            self.wake()
