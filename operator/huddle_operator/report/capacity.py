"""Divides each node's capacity into free, used, held and down. This reads no cache, so it may run on a thread."""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from huddle_operator.gangs.records import GangRecord
from huddle_operator.report.usage import Meter, outage
from huddle_placement.actions.book import bookings_of
from huddle_placement.model.cluster import Ints, Node, Tree, resources
from huddle_placement.model.ledger import Claim, ClaimKind, LedgerView, Load, backup_room
from huddle_placement.model.snapshot import Reservation

#: What empty room can be kept for. These fields of `Use` add up to its `held`.
HELD_FOR = ("reserved", "waiting", "placed", "backup", "spare")


class Use(NamedTuple):
    """The capacity of some nodes, as a `Meter` counts it. `free`, `used`, `held` and `down` add up to `total`."""

    nodes: int
    free_nodes: int
    total: int
    free: int
    used: int
    held: int
    down: int
    reserved: int
    waiting: int
    placed: int
    backup: int
    spare: int


def with_holds(
    room: LedgerView,
    reservations: Sequence[Reservation],
    records: Mapping[str, GangRecord],
    gangs: Container[str],
    now: float,
) -> LedgerView:
    """Return the ledger, with the open reservations and the nodes that the records of these gangs hold."""
    booked = (claim for booking in bookings_of(room, reservations, now) for claim in booking.claims())
    awaited = (
        Claim(f"{key} awaits {node}", node, (), key, ClaimKind.STARVATION)
        for key, record in records.items()
        if key in gangs
        for node in record.status.held_nodes
    )
    return room.change([*(claim for claim in booked if claim.starts_at <= now), *awaited])


def uses_by_node(room: LedgerView, spares: Container[str]) -> list[Use]:
    """Return the use of each node of the cluster, in its order. `spares` are the names of the spare nodes."""
    meter = Meter(room.cluster)
    return [
        _use(meter, node, room.load(node.name), is_spare=node.name in spares) for node in room.cluster.nodes
    ]


def _use(meter: Meter, node: Node, load: Load, *, is_spare: bool) -> Use:
    total, kinds = meter.capacity(node), {claim.kind for claim in load.claims}
    used = min(meter.total(c for c in load.claims if c.kind in (ClaimKind.BOUND, ClaimKind.PINNED)), total)
    down = total - used if outage(node) else 0
    left = total - used - down
    placed = min(meter.total(c for c in load.claims if c.kind is ClaimKind.HELD), left)
    for_backups = (
        meter.taken(Claim("", node.name, resources(backup_room(load.backed_up)), "")) if load.backed_up else 0
    )
    backup = min(for_backups, left - placed)
    reserved = left - placed - backup if ClaimKind.RESERVED in kinds else 0
    waiting = left - placed - backup - reserved if ClaimKind.STARVATION in kinds else 0
    spare = left - placed - backup - reserved - waiting if is_spare else 0
    held = (reserved, waiting, placed, backup, spare)
    free = left - sum(held)
    return Use(total > 0, 0 < total == free, total, free, used, sum(held), down, *held)


def summed(tree: Tree, by_node: Sequence[Use]) -> tuple[Use, list[list[Use]]]:
    """Return the use of the whole cluster, and that of each domain by level."""
    table: Ints = np.array(by_node, np.int64).reshape(-1, len(Use._fields))
    sums = (np.stack([tree.totals(d, column) for column in table.T], axis=1) for d in range(len(tree.levels)))
    return Use(*table.sum(axis=0).tolist()), [[Use(*row) for row in level.tolist()] for level in sums]
