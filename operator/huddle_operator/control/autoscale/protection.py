"""Keeps autoscalers from removing nodes that look idle, but that Huddle has promised to someone."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from huddle_operator import clock
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.snapshot import snapshot_for
from huddle_operator.control.autoscale.marks import Marks, changes, set_protection
from huddle_operator.control.leader import Leader
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.state import GangState
from huddle_operator.kube.client import ApiError
from huddle_placement.model.ledger import ClaimKind
from huddle_placement.model.snapshot import Booking, Snapshot
from huddle_placement.rules.ordered_nodes import deliveries

log = logging.getLogger(__name__)

_TICK, _RETRY = 1.0, 30.0  # seconds
_REST_RATIO = 20
_WRITES_A_ROUND = 200


def promised(
    cache: ClusterCache, snapshot: Snapshot, bookings: Sequence[Booking]
) -> tuple[set[str], set[str]]:
    """Return the nodes that are kept for later, and those that a placed pod is about to be bound to.

    This may run on a thread.
    """
    kept = {node for each in bookings if not each.reservation.maintenance for node in each.nodes}
    kept.update(node for each in deliveries(snapshot) for node in each.kept)
    awaited: set[str] = set()
    for key, state in cache.gang_states.copy().items():
        if (record := cache.records.get(key)) and not (state.applied and state.applied.policy.shadow):
            kept.update(record.status.held_nodes, record.status.spares)
            kept.update(claim.backup for claim in state.claims.values() if claim.backup)
            awaited.update(_awaited(state, record))
    kept.update(c.node for c in snapshot.room.special_claims.values() if c.kind is ClaimKind.BACKUP)
    return kept, awaited


def _awaited(state: GangState, record: GangRecord) -> Iterator[str]:
    """Anyone can pin a pod, so a pin counts only if the Gang records it, and only until the bind deadline."""
    overdue = {pod.uid for pod in state.overdue}
    unbound = [c for c in state.claims.values() if c.kind in (ClaimKind.HELD, ClaimKind.PINNED)]
    recorded = {entry.node for entry in record.entries.values()} if unbound else set()
    return (claim.node for claim in unbound if claim.node in recorded and claim.id not in overdue)


class Protection:
    def __init__(self, leader: Leader, marks: Marks) -> None:
        self._cache, self._kube, self._marks = leader.cache, replace(leader.kube, attempts=3), marks
        self._bookings: Sequence[Booking] | None = None  # None until a pass has ended
        self._awaited: set[str] = set()  # as of the last round

    def passed(self, bookings: Sequence[Booking]) -> None:
        """Take note that a planning pass has ended. Before the first, it is not known what is promised."""
        self._bookings = bookings
        self._marks.changed.set()

    async def run(self) -> None:
        pause = _TICK
        while True:
            await self._marks.changed.wait()
            await clock.sleep(pause)
            self._marks.changed.clear()
            if self._bookings is not None:
                began = clock.elapsed()
                wrong = await asyncio.to_thread(self._wrong, snapshot_for(self._cache, ()), self._bookings)
                pause = max(_TICK, _REST_RATIO * (clock.elapsed() - began))
                written = [await self._write(*each) for each in wrong[:_WRITES_A_ROUND]]
                pause = _RETRY if written and not any(written) else min(pause, _RETRY)
                if wrong or not all(node in self._marks.by_node for node in self._awaited):
                    self._marks.changed.set()

    def _wrong(self, snapshot: Snapshot, bookings: Sequence[Booking]) -> list[tuple[str, bool]]:
        """Return each node that needs a change, and whether that is to protect it. Those to protect come first.

        Most pods are bound within moments of their pin. Their nodes are spared the two writes.
        """
        kept, awaited = promised(self._cache, snapshot, bookings)
        marked = self._marks.by_node.copy()
        kept |= {node for node in awaited if node in self._awaited or node in marked}
        self._awaited = awaited & snapshot.room.cluster.index.keys()
        nodes = (node for node in kept | marked.keys() if node in snapshot.room.cluster.index)
        wrong = [(node, node in kept) for node in nodes if changes(marked.get(node, {}), node in kept)]
        return sorted(wrong, key=lambda each: (not each[1], each[0]))

    async def _write(self, name: str, protect: bool) -> bool:
        """Return False if the write was refused. One that loses a race is made again in the next round."""
        try:
            await set_protection(self._kube, name, protect)
        except ApiError as error:
            if error.status not in (404, 409):
                log.warning("cannot change whether node %s may be scaled down: %s", name, error)
                return False
        return True
