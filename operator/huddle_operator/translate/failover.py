"""Keeps a lost pod's backup room for its replacement, which may be of another gang."""

import math
from dataclasses import replace

from huddle_operator.translate.pods import PodRecord
from huddle_placement.ledger import Claim, Kind, Ledger

#: Nothing says that a Deployment's replacement will never come, so the room is let go after this long.
KEEP_SECONDS = 600.0


class Backups:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._rooms: dict[str, Claim] = {}
        self._heirs: dict[str, str] = {}  # a pod's UID, by room

    def bequeath(self, lost: Claim, now: float) -> None:
        room = replace(
            lost, id=f"backup of {lost.id}", kind=Kind.BACKUP, cards=(), ends_at=now + KEEP_SECONDS
        )
        self._rooms[room.id] = room
        self._ledger.put(room)

    def inherit(self, pod: PodRecord) -> Claim | None:
        """The room of a lost pod of the same workload. A pod is always given the same one."""
        theirs = [
            r for r in self._rooms.values() if (r.namespace, r.workload) == (pod.namespace, pod.workload)
        ]
        mine = [room for room in theirs if self._heirs.get(room.id) == pod.uid]
        room = next(iter(mine or [room for room in theirs if room.id not in self._heirs]), None)
        if room:
            self._heirs[room.id] = pod.uid
        return room

    def disinherit(self, uid: str) -> None:
        if self._heirs:
            self._heirs = {room: heir for room, heir in self._heirs.items() if heir != uid}

    def use_up(self, room_id: str) -> None:
        if self._rooms.pop(room_id, None):
            self._heirs.pop(room_id, None)
            self._ledger.drop(room_id)

    def expire(self, now: float) -> float:
        """Returns when to do so again."""
        for room in [room for room in self._rooms.values() if room.ends_at <= now]:
            self.use_up(room.id)
        return min((room.ends_at for room in self._rooms.values()), default=math.inf)
