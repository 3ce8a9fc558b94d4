"""Spares a long queue from being solved again on every pass. A gang that fits is never skipped."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from huddle_placement.eligibility import allowed, exclusions
from huddle_placement.model.cluster import Ints
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.ledger import ClaimKind
from huddle_placement.model.plan import Waiting
from huddle_placement.model.state import State
from huddle_placement.packing import capacity

#: A reason that has gone stale is kept for this long per waiting gang, which bounds the time spent on reasons.
_SECONDS_A_GANG = 0.05
_REFRESHES_A_PASS = 2  # of stale reasons, which a new gang would have to wait for
_REFRESH_SECONDS = 0.1
_HOLD_SECONDS = 60.0
_SLOW_SECONDS = 0.25


@dataclass(slots=True)
class _Entry:
    gang: Gang
    waiting: Waiting
    made: float
    kinds: list[tuple[int, Shape, int]]  # a number for the shape, the shape, and how many pods have it
    depth: int | None  # of the finest level that holds the whole gang
    seen: Hashable = None
    stale: Waiting | None = None  # the refusal, with the time at which to renew it


class RefusalCache:
    """Kept by the caller between passes, and used by one pass at a time."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._numbers: dict[Hashable, int] = {}
        self._searched: dict[str, float] = {}
        self._rests: dict[str, float] = {}
        self._refreshes = 0

    def begin_pass(self, gangs: Iterable[Gang]) -> None:
        self._refreshes = _REFRESHES_A_PASS
        keys = {gang.key for gang in gangs}
        self._entries = {key: entry for key, entry in self._entries.items() if key in keys}
        self._searched = {key: when for key, when in self._searched.items() if key in keys}
        self._rests = {key: when for key, when in self._rests.items() if key in keys}
        if not self._entries:
            self._numbers = {}

    def note(self, state: State, gang: Gang, waiting: Waiting) -> None:
        shapes = [gang.pods[rank].shape for rank in gang.unplaced]
        kinds = [
            (
                self._numbers.setdefault((shape, gang.reservation), len(self._numbers)),
                shape,
                shapes.count(shape),
            )
            for shape in {id(shape): shape for shape in shapes}.values()
        ]
        whole = [
            gang.policy.levels.index(rule.level) for rule in gang.together if rule.size == len(gang.pods)
        ]
        entry = _Entry(
            gang, waiting, state.now, kinds, max(whole) if whole and len(shapes) == len(gang.pods) else None
        )
        entry.seen = _fingerprint(state, entry)
        self._entries[gang.key] = entry

    def recall(self, state: State, gang: Gang) -> Waiting | None:
        """The last refusal, if the gang certainly still does not fit."""
        entry = self._entries.get(gang.key)
        if entry is None or entry.gang.pods is not gang.pods or entry.gang.reservation != gang.reservation:
            return None
        if state.now >= entry.waiting.retry_at or (
            entry.gang.policy is not gang.policy and entry.gang.policy != gang.policy
        ):
            return None
        if _fingerprint(state, entry) == entry.seen:
            return entry.waiting
        if not _plainly_short(state, entry):
            return None
        due = entry.made + _SECONDS_A_GANG * len(self._entries)
        if state.now >= due and self._refreshes:
            self._refreshes -= 1
            return None
        if entry.stale is None or entry.stale.retry_at <= state.now:
            again = max(due, state.now + _REFRESH_SECONDS)
            entry.stale = replace(entry.waiting, retry_at=min(again, entry.waiting.retry_at))
        return entry.stale

    def rest(self, gang: Gang, now: float, spent: float) -> None:
        """After a slow search for victims has failed, the next one waits, so that other gangs are not held up."""
        if spent > _SLOW_SECONDS:
            self._rests[gang.key] = now + 5 * spent

    def rests_until(self, gang: Gang) -> float:
        return self._rests.get(gang.key, -math.inf)

    def may_search(self, gang: Gang, now: float) -> bool:
        """Whether it is time to look again for a hold that comes free sooner."""
        if now < self._searched.get(gang.key, -math.inf) + _HOLD_SECONDS:
            return False
        self._searched[gang.key] = now
        return True


def _room_for(state: State, gang: Gang, number: int, shape: Shape) -> tuple[Hashable, Ints]:
    fenced = state.room.memo(
        "fenced", lambda: any(c.kind is ClaimKind.RESERVED for c in state.room.special_claims.values())
    )
    key = (
        "room for",
        number,
        (state.now, gang.duration) if fenced else None,
        gang.namespace if shape.bounds else "",
    )

    def derive() -> Ints:
        return capacity(state.room, shape) * allowed(state.cluster, exclusions(state, gang, shape))

    return key, state.room.memo(key, derive)


def _fingerprint(state: State, entry: _Entry) -> Hashable:
    """Equal only if nothing that bears on whether the gang fits has changed."""
    room = state.room
    if not all(shape.needs_only_room for _, shape, _ in entry.kinds):
        return room, state.round_trips
    parts: list[Hashable] = [room.cluster, room.memo("repels", lambda: _repelling(state))]
    for number, shape, _ in entry.kinds:
        key, room_for = _room_for(state, entry.gang, number, shape)
        parts.append(room.memo((key, "digest"), lambda: hash(room_for.tobytes())))  # noqa: B023
        if len(entry.kinds) > 1:  # unlike pods fit together by what is free, not by how many of each fit
            parts += [hash(room.free(name)[room_for > 0].tobytes()) for name, _ in shape.requests]
    return tuple(parts)


def _repelling(state: State) -> int:
    return hash(
        frozenset((claim.id, claim.node) for claim in state.room.special_claims.values() if claim.repels)
    )


def _plainly_short(state: State, entry: _Entry) -> bool:
    for number, shape, pods in entry.kinds:
        key, room_for = _room_for(state, entry.gang, number, shape)
        levels, depth = entry.gang.policy.levels, entry.depth

        def most(room_for: Ints = room_for) -> int:
            sums = room_for.sum() if depth is None else state.cluster.tree(levels).totals(depth, room_for)  # noqa: B023
            return int(np.max(sums, initial=0))

        if state.room.memo((key, depth, id(levels)), most) < pods:
            return True
    return False
