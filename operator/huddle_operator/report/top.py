"""Free and held capacity along the tree, as the JSON of `huddle top`. Nothing is solved."""

from typing import NamedTuple

import numpy as np

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.settings import reservations
from huddle_operator.raw import Json
from huddle_operator.report.usage import Meter, outage, units
from huddle_placement.actions.book import bookings_of
from huddle_placement.model.cluster import Ints, Level, Node, Tree, resources
from huddle_placement.model.ledger import Claim, ClaimKind, LedgerView, Load, backup_room


class _Use(NamedTuple):
    """One node's capacity. `free`, `used`, `held` and `down` add up to `total`, and the rest to `held`."""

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


def present_room(cache: ClusterCache, now: float) -> LedgerView:
    """Return the ledger, with open reservations and the nodes that the records hold for starving gangs."""
    bookings = bookings_of(cache.room, tuple(reservations(cache.store, cache.levels)), now)
    awaited = [
        Claim(f"{key} awaits {node}", node, (), key, ClaimKind.STARVATION)
        for key, record in cache.records.items()
        if key in cache.gang_states
        for node in record.status.held_nodes
    ]
    return cache.room.change(
        [*(claim for booking in bookings for claim in booking.claims() if claim.starts_at <= now), *awaited]
    )


def capacity(cache: ClusterCache, room: LedgerView, deepest: Level | None) -> Json:
    """Return the report. Domains are listed down to `deepest`, or else to the last level that groups nodes."""
    meter, tree = Meter(room.cluster), room.cluster.tree(cache.levels)
    spares = {node for key in cache.with_spares for node in cache.spares_of(key)}
    rows = [
        _use(meter, node, room.load(node.name), is_spare=node.name in spares) for node in room.cluster.nodes
    ]
    uses = np.array(rows, np.int64).reshape(-1, len(_Use._fields))
    sums = [np.stack([tree.totals(d, column) for column in uses.T], axis=1) for d in range(len(tree.levels))]
    depths = tree.distinct[:-1] or tree.distinct
    if deepest:
        depths = [*(depth for depth in tree.distinct if depth < tree.depth(deepest)), tree.depth(deepest)]
    in_tree_order = sorted(
        (start, depth, domain) for depth in depths for domain, start in enumerate(tree.starts[depth].tolist())
    )
    domains = [
        {"level": tree.levels[depth].name, "path": tree.path(depth, domain), **_figures(sums[depth][domain])}
        for _, depth, domain in in_tree_order
    ]
    whole = _Use(*uses.sum(axis=0).tolist())
    return {
        "unit": meter.unit,
        "cluster": _figures(uses.sum(axis=0)),
        "heldFor": {
            name: units(getattr(whole, name)) for name in ("reserved", "waiting", "placed", "backup", "spare")
        },
        "gangsWaiting": sum(
            any(pod.gated for pod in gang_state.pods) for gang_state in cache.gang_states.values()
        ),
        "levels": [_level(tree, depth, totals) for depth, totals in enumerate(sums)],
        "domains": [domain for domain in domains if domain["total"]],
    }


def _use(meter: Meter, node: Node, load: Load, *, is_spare: bool) -> _Use:
    total, kinds = meter.capacity(node), {claim.kind for claim in load.claims}
    used = min(meter.total(c for c in load.claims if c.kind in (ClaimKind.BOUND, ClaimKind.PINNED)), total)
    down = total - used if outage(node) else 0
    left = total - used - down
    placed = min(meter.total(c for c in load.claims if c.kind is ClaimKind.HELD), left)
    backup = min(meter.taken(Claim("", node.name, resources(backup_room(load.wards)), "")), left - placed)
    reserved = left - placed - backup if ClaimKind.RESERVED in kinds else 0
    waiting = left - placed - backup - reserved if ClaimKind.STARVATION in kinds else 0
    spare = left - placed - backup - reserved - waiting if is_spare else 0
    held = (reserved, waiting, placed, backup, spare)
    free = left - sum(held)
    return _Use(total > 0, 0 < total == free, total, free, used, sum(held), down, *held)


def _figures(row: Ints) -> Json:
    use = _Use(*row.tolist())
    amounts = {name: units(getattr(use, name)) for name in ("total", "free", "used", "held", "down")}
    return {"nodes": use.nodes, "freeNodes": use.free_nodes, **amounts}


def _level(tree: Tree, depth: int, totals: Ints) -> Json:
    """Return a level's row, with the most whole nodes and the most GPUs that are free in one domain."""
    uses = [_Use(*row) for row in totals.tolist()]
    best = max(range(len(uses)), key=lambda i: (uses[i].free_nodes, uses[i].free), default=None)
    nodes = 0 if best is None else uses[best].free_nodes
    return {
        "name": tree.levels[depth].name,
        "nodeLabel": tree.levels[depth].label,
        "domains": sum(use.total > 0 for use in uses),
        "largestGang": {
            "nodes": nodes,
            "domain": tree.path(depth, best) if nodes and best is not None else None,
        },
        "mostFree": units(max((use.free for use in uses), default=0)),
    }
