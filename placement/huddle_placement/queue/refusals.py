"""Remembers why each waiting gang was refused, so that a long queue is not solved again on every pass.

A proven refusal stands for as long as nothing that bears on it changes, so a gang that fits is never
skipped. A time-out or an error proves nothing, and is tried again after a pause that doubles each time.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from huddle_placement.model.cluster import Ints
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.ledger import LedgerView
from huddle_placement.model.plan import Reason, Waiting
from huddle_placement.model.snapshot import Snapshot
from huddle_placement.model.state import State, allowed
from huddle_placement.queue.notes import ActionNotes, Notes, Refusal
from huddle_placement.queue.searches import Search

#: An explanation that has gone stale is kept for this long per waiting gang. This bounds the time spent on them.
_SECONDS_A_GANG = 0.05
_REFRESHES_A_PASS = 2  # of stale explanations, which a new gang would have to wait for
_REFRESH_SECONDS = 0.1


class RefusalCache:
    """The caller keeps this between passes. One pass uses it at a time; a worker writes only its own gang's notes."""

    def __init__(self) -> None:
        self._notes: dict[str, Notes] = {}
        self._tokens: dict[Shape, object] = {}
        self._searches: list[Search] = []
        self._refreshes = 0
        self.this_pass = ActionNotes()  # each pass begins with none

    def begin_pass(self, snapshot: Snapshot) -> None:
        self._refreshes = 0 if snapshot.partial else _REFRESHES_A_PASS
        self.this_pass = ActionNotes()
        if snapshot.partial:
            return
        for key in set(self._notes) - {gang.key for gang in snapshot.gangs}:
            notes = self._notes.pop(key)
            for search in filter(None, (notes.search, notes.explaining)):
                search.cancel()
        if len(self._tokens) > 2 * len(self._notes):
            self._tokens = {}

    def notes(self, gang: Gang) -> Notes:
        return self._notes.get(gang.key) or self._notes.setdefault(gang.key, Notes())

    # Errors

    def note_error(self, gang: Gang, now: float, error: Exception) -> Waiting:
        notes = self.notes(gang)
        notes.error = Waiting(gang, Reason.INTERNAL_ERROR, retry_at=now + notes.pause(), error=error)
        return notes.error

    def recent_error(self, gang: Gang, now: float) -> Waiting | None:
        """Return the gang's last error, unless it is time to try again or the gang has changed."""
        error = self.notes(gang).error
        return error if error and now < error.retry_at and error.gang.pods is gang.pods else None

    # Searches

    def begin_search(self, search: Search) -> None:
        self.notes(search.gang).search = search
        self._searches.append(search)

    def unstarted_searches(self) -> list[Search]:
        self._searches = [search for search in self._searches if not search.started]
        return self._searches.copy()

    # Gangs that do not fit in the free room

    def note(self, state: State, gang: Gang, waiting: Waiting, *, proven: bool) -> Waiting:
        """Remember that the gang did not fit, and return the refusal with the time of its next try."""
        notes, free = self.notes(gang), None
        if not proven:
            free = {name: state.room.free_in_total(name) for name in gang.demand}
            waiting = replace(waiting, retry_at=min(waiting.retry_at, state.now + notes.pause()))
        kinds = [(self._tokens.setdefault(s, object()), s, len(ranks)) for s, ranks in gang.by_shape.items()]
        depth = None if gang.runs_in_part else gang.required_depth
        refusal = Refusal(gang, waiting, state.now, kinds, depth, free)
        refusal.seen = _fingerprint(state, refusal)
        notes.refusal = refusal
        return waiting

    def note_explanation(self, waiting: Waiting) -> None:
        if refusal := self.notes(waiting.gang).refusal:
            refusal.waiting, refusal.stale = waiting, None

    def explain_later(self, gang: Gang, explain: Callable[[], Waiting]) -> None:
        """Have a worker replace the explanation of the gang's present refusal. An older such search is dropped."""
        notes = self.notes(gang)
        if (refusal := notes.refusal) is None:
            return

        def work() -> tuple[()]:
            notes.explaining = None
            refusal.waiting, refusal.stale = explain(), None
            return ()

        if notes.explaining:
            notes.explaining.cancel()
        notes.explaining = search = Search(gang, work, None)
        self._searches.append(search)

    def recall(self, state: State, gang: Gang) -> Waiting | None:
        """Return the gang's last refusal, if there is no point in solving again."""
        refusal = self.notes(gang).refusal
        if refusal is None or state.now >= refusal.waiting.retry_at or not is_same(refusal.gang, gang):
            return None
        if refusal.free is not None:
            more_room = any(state.room.free_in_total(name) > was for name, was in refusal.free.items())
            return None if more_room else refusal.waiting
        if _fingerprint(state, refusal) == refusal.seen:
            return refusal.waiting
        if not _plainly_short(state, refusal):
            return None
        return self._stale(state, refusal) if state.snapshot.explain else refusal.waiting

    def _stale(self, state: State, refusal: Refusal) -> Waiting | None:
        """Return the refusal of a gang that still does not fit, unless it is its turn for a new explanation."""
        due = refusal.made + _SECONDS_A_GANG * len(self._notes)
        if state.now >= due and self._refreshes > 0:
            self._refreshes -= 1
            return None
        if refusal.stale is None or refusal.stale.retry_at <= state.now:
            again = max(due, state.now + _REFRESH_SECONDS)
            refusal.stale = replace(refusal.waiting, retry_at=min(again, refusal.waiting.retry_at))
        return refusal.stale


def is_same(old: Gang, new: Gang) -> bool:
    """Return whether what was found for the old gang holds for the new one. A changed gang has new `pods`."""
    same_policy = old.policy is new.policy or old.policy == new.policy
    return old.pods is new.pods and old.reservation == new.reservation and same_policy


def all_inputs(state: State, gang: Gang) -> Hashable:
    """Return a value that is equal only while the nodes, all claims and the rules' other inputs are the same."""
    return state.cluster, state.room.digest, state.rules_key(gang)


def _room_for(state: State, gang: Gang, key: Hashable, shape: Shape) -> tuple[Ints, int]:
    """Return how many pods of the shape each node would take, and a hash of that."""

    def derive() -> tuple[Ints, int]:
        room_for = state.capacity(shape) * allowed(state.cluster, state.exclusions(gang, shape))
        return room_for, hash(room_for.tobytes())

    return state.room.memo(key, derive)


def _fingerprint(state: State, refusal: Refusal) -> Hashable:
    """Return a value that is equal only if nothing has changed that bears on whether the gang fits."""
    room, gang = state.room, refusal.gang
    if not all(shape.needs_only_room for _, shape, _ in refusal.kinds):
        return all_inputs(state, gang)
    rules = state.rules_key(gang)
    parts: list[Hashable] = [room.cluster, room.memo("repels", lambda: _repelling(room))]
    takers: dict[str, list[Ints]] = {}  # by resource, the room for each shape that asks for it
    for token, shape, _ in refusal.kinds:
        room_for, digest = _room_for(state, gang, (token, rules), shape)
        parts.append(digest)
        if len(refusal.kinds) > 1:  # unlike pods fit together by what is free, not by how many of each fit
            for name, _ in shape.requests:
                takers.setdefault(name, []).append(room_for)
    for name, rooms in takers.items():
        parts.append(hash(room.free(name)[np.any(rooms, axis=0)].tobytes()))
    return tuple(parts)


def _repelling(room: LedgerView) -> int:
    return hash(frozenset((claim.id, claim.node) for claim in room.special_claims.values() if claim.repels))


def _plainly_short(state: State, refusal: Refusal) -> bool:
    """Return whether the pods of some one shape cannot fit, even with the others left out."""
    gang, depth, rules = refusal.gang, refusal.depth, state.rules_key(refusal.gang)

    def most(token: object, shape: Shape) -> int:
        room_for, _ = _room_for(state, gang, (token, rules), shape)
        sums = (
            room_for.sum()
            if depth is None
            else state.cluster.tree(gang.policy.levels).totals(depth, room_for)
        )
        return int(np.max(sums, initial=0))

    domains = None if depth is None else gang.policy.levels[: depth + 1]
    return any(
        state.room.memo((token, rules, domains), partial(most, token, shape)) < pods
        for token, shape, pods in refusal.kinds
    )
