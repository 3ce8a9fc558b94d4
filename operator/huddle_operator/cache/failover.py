"""When a node fails, keeps each lost pod's backup room for its replacement, which may be of another gang."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from huddle_operator.cache.deadlines import Deadlines
from huddle_operator.gangs.records import UID_PREFIX, GangRecord
from huddle_operator.read.pods import PodRecord
from huddle_placement.model.cluster import Cluster
from huddle_placement.model.ledger import Claim, ClaimKind, Ledger

#: Nothing says that a Deployment's replacement will never come, so the room is let go after this long.
KEEP_SECONDS = 600.0


def lost_claims(
    before: Mapping[str, Claim], after: Mapping[str, Claim], record: GangRecord | None, now: float
) -> Iterator[Claim]:
    """Yield the claims of a gang's pods that have gone or are terminating, as they were while running."""
    yield from (c for c in before.values() if c.id not in after and c.kind is not ClaimKind.HELD)
    # A terminating pod's claim names no backup, and the pod may never have been seen running.
    backups = {entry.pod: entry.backup for entry in record.entries.values() if entry.backup} if record else {}
    for uid, claim in after.items():
        if claim.leaving and uid[:UID_PREFIX] in backups and now < claim.ends_at + KEEP_SECONDS:
            yield replace(claim, backup=backups[uid[:UID_PREFIX]], leaving=False)


class Backups:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._rooms: dict[str, Claim] = {}
        self._expiries = Deadlines()
        self._heirs: dict[str, str] = {}  # the UID of the replacement that each room is promised to
        self._lost: set[str] = set()  # the pods whose room has been kept already

    def keep_for_replacement(self, lost: Claim, cluster: Cluster, now: float) -> bool:
        """Keep the pod's backup room if its node has failed. Return True only the first time for each pod."""
        node = cluster.node(lost.node)
        if (
            (node and node.ready and not node.cordoned)
            or not cluster.node(lost.backup)
            or lost.id in self._lost
        ):
            return False
        self._lost.add(lost.id)
        room = replace(
            lost, id=f"backup of {lost.id}", kind=ClaimKind.BACKUP, cards=(), ends_at=now + KEEP_SECONDS
        )
        self._rooms[room.id] = room
        self._expiries.set(room.id, room.ends_at)
        self._ledger.put(room)
        return True

    def take_over_backup(self, pod: PodRecord) -> Claim | None:
        """Return the room of a lost pod of the same workload. A pod is always given the same room."""
        rooms = list(self._rooms.values())  # a copy, as a large gang is built on a thread
        theirs = [r for r in rooms if (r.namespace, r.workload) == (pod.namespace, pod.workload)]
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
        for room in [room for room, heir in list(self._heirs.items()) if heir == uid]:
            del self._heirs[room]

    def forget_node(self, name: str) -> None:
        for room in [room for room in self._rooms.values() if room.backup == name]:
            self.use_up(room.id)

    def use_up(self, room_id: str) -> None:
        if self._rooms.pop(room_id, None):
            self._heirs.pop(room_id, None)
            self._expiries.set(room_id, math.inf)
            self._ledger.drop(room_id)

    def expire(self, now: float) -> None:
        for room_id in self._expiries.pop_due(now):
            self.use_up(room_id)

    @property
    def next_expiry(self) -> float:
        return self._expiries.earliest
