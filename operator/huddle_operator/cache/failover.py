"""Keeps a lost pod's backup room for its replacement, which may be of another gang."""

import math
from collections.abc import Mapping
from dataclasses import replace

from huddle_operator.gangs.records import UID_PREFIX, GangRecord
from huddle_operator.read.pods import PodRecord
from huddle_placement.model.ledger import Claim, ClaimKind, Ledger

#: Nothing says that a Deployment's replacement will never come, so the room is let go after this long.
KEEP_SECONDS = 600.0


def recalled(claims: Mapping[str, Claim], record: GangRecord | None, now: float) -> dict[str, Claim]:
    """A gang's terminating pods as they were before, for when no view ever showed them running."""
    backups = {entry.pod: entry.backup for entry in record.entries.values() if entry.backup} if record else {}
    return {
        uid: replace(claim, backup=backups[uid[:UID_PREFIX]], leaving=False)
        for uid, claim in claims.items()
        if claim.leaving and uid[:UID_PREFIX] in backups and now < claim.ends_at + KEEP_SECONDS
    }


class Backups:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._rooms: dict[str, Claim] = {}
        self._heirs: dict[str, str] = {}  # a pod's UID, by room
        self._lost: set[str] = set()  # pods that have left their room

    def keep_for_replacement(self, lost: Claim, now: float) -> bool:
        """Once for each pod. Says whether this was that time."""
        if lost.id in self._lost:
            return False
        self._lost.add(lost.id)
        room = replace(
            lost, id=f"backup of {lost.id}", kind=ClaimKind.BACKUP, cards=(), ends_at=now + KEEP_SECONDS
        )
        self._rooms[room.id] = room
        self._ledger.put(room)
        return True

    def take_over_backup(self, pod: PodRecord) -> Claim | None:
        """The room of a lost pod of the same workload. A pod is always given the same one."""
        theirs = [
            r for r in self._rooms.values() if (r.namespace, r.workload) == (pod.namespace, pod.workload)
        ]
        mine = [room for room in theirs if self._heirs.get(room.id) == pod.uid]
        spare = [room for room in theirs if room.id not in self._heirs]
        room = min(
            mine or spare, key=lambda r: (r.resources != pod.requests, r.labels != pod.labels), default=None
        )
        if room:
            self._heirs[room.id] = pod.uid
        return room

    def forget_pod(self, uid: str) -> None:
        self._lost.discard(uid)
        if self._heirs:
            self._heirs = {room: heir for room, heir in self._heirs.items() if heir != uid}

    def forget_node(self, name: str) -> None:
        for room in [room for room in self._rooms.values() if room.backup == name]:
            self.use_up(room.id)

    def use_up(self, room_id: str) -> None:
        if self._rooms.pop(room_id, None):
            self._heirs.pop(room_id, None)
            self._ledger.drop(room_id)

    def expire(self, now: float) -> float:
        """Returns when to do so again."""
        for room in [room for room in self._rooms.values() if room.ends_at <= now]:
            self.use_up(room.id)
        return min((room.ends_at for room in self._rooms.values()), default=math.inf)
