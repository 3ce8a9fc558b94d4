"""Gives each reservation its nodes."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from huddle_placement.model.cluster import Cluster, Mask, Node
from huddle_placement.model.gang import Shape
from huddle_placement.model.ledger import LedgerView
from huddle_placement.model.plan import Proposal
from huddle_placement.model.snapshot import Booking, Reservation
from huddle_placement.model.state import State, allowed
from huddle_placement.rules.nodes import out_of_service, untolerated
from huddle_placement.solver.uniform import fewest_domains


def book(state: State) -> Iterator[Proposal]:
    if reservations := state.snapshot.reservations:
        edges = [when for each in reservations for when in (each.start, each.end) if when > state.now]
        bookings = bookings_of(state.room, reservations, state.now)
        yield Proposal(bookings=tuple(bookings), wake_at=min(edges, default=math.inf))


def bookings_of(room: LedgerView, reservations: Sequence[Reservation], now: float) -> list[Booking]:
    """Return each reservation's nodes.

    A maintenance window has its nodes whoever else wants them. Among the rest, those that already have nodes
    choose first and then the oldest, so a newcomer never takes another's nodes.
    """
    windows = [_window(room.cluster, each, now) for each in reservations if each.maintenance]
    reservations = [each for each in reservations if not each.maintenance]
    bookings: list[Booking] = []
    for wanted in sorted(reservations, key=lambda r: (not r.current, r.created, r.name)):
        if now >= wanted.end:
            bookings.append(Booking(wanted))
            continue
        rivals = [b for b in bookings if b.reservation.overlaps(wanted)]
        named = set() if wanted.current else set(wanted.named)
        if clash := next((b for b in rivals if not named.isdisjoint(b.nodes)), None):
            contested = tuple(node for node in wanted.named if node in clash.nodes)
            bookings.append(Booking(wanted, overlaps=clash.reservation.name, contested=contested))
            continue
        others = [r for r in reservations if r is not wanted and r.overlaps(wanted) and now < r.end]
        taken = {node for b in rivals for node in b.nodes}
        spoken_for = {node for r in others for node in (*r.current, *(() if wanted.named else r.named))}
        closing = [window for window in windows if window.reservation.overlaps(wanted)]
        nodes = _pick(room, wanted, taken.union(*(window.nodes for window in closing)), spoken_for, now)
        if closing and len(nodes) < wanted.count:  # with no replacement, it keeps a node until that closes
            closed = (w.nodes for w in closing if w.reservation.start <= max(now, wanted.start))
            nodes = _pick(room, wanted, taken.union(*closed), spoken_for, now)
        bookings.append(Booking(wanted, nodes, sum(bool(wanted.members(room, node)) for node in nodes)))
    return windows + bookings


def _window(cluster: Cluster, wanted: Reservation, now: float) -> Booking:
    """Return all the nodes that a maintenance window names or selects, whatever their state."""
    nodes = cluster.named(wanted.named)
    if wanted.selector is not None:
        nodes |= cluster.matching(wanted.selector)
    return Booking(wanted, cluster.names(nodes) if now < wanted.end else ())


def _pick(
    room: LedgerView, wanted: Reservation, taken: set[str], spoken_for: set[str], now: float
) -> tuple[str, ...]:
    """Keep the reservation's nodes that are sound, and find the rest as near to them as can be."""
    cluster = room.cluster
    sound = allowed(cluster, out_of_service(cluster)) & ~cluster.named(taken)
    suitable = _suitable(cluster, wanted)
    sound &= ~_oddly_tainted(cluster, suitable) | cluster.named(wanted.named)
    # Nodes asked for by name come back when they recover; their stand-ins are then let go.
    kept = [node for node in wanted.named if node in cluster.index and sound[cluster.index[node]]]
    keepable = set(cluster.names(sound & suitable)) - set(kept)
    kept = (kept + [node for node in wanted.current if node in keepable])[: wanted.count]
    missing = wanted.count - len(kept)
    known = cluster.named((*wanted.named, *wanted.current))
    if not missing or (wanted.named and not wanted.current and not known.any()):  # likely misspelt
        return tuple(kept)

    tree = cluster.tree(wanted.levels)
    anchors = np.flatnonzero(cluster.named(kept) if kept else known)
    spare = sound & suitable & ~cluster.named([*kept, *spoken_for])
    quanta = {tree.depth(wanted.required): missing} if wanted.required else {}
    if wanted.required and kept:
        domain = tree.domain[tree.depth(wanted.required)]
        spare &= np.isin(domain, domain[anchors])

    def idle_in_time(node: Node) -> bool:
        staying = (c for c in room.load(node.name).claims if c.is_pod and not c.permanent)
        return all(
            c.expected_end(now) <= max(wanted.start, now)
            for c in staying
            if c.milli_gpus or not cluster.accelerators()
        )

    need = min(missing, int(spare.sum())) if kept else missing  # a first booking is all or nothing
    quanta = dict.fromkeys(quanta, need)
    idle = cluster.where(idle_in_time)
    # Among equal spreads, the tightest domains and then the idle nodes are preferred.
    costs = [tree.totals(depth, spare.astype(np.int64)) for depth in range(len(tree.levels) - 1)]
    costs.append(~idle[tree.order] * np.int64(len(cluster)))
    for nodes in (spare & idle, spare) if need else ():
        if found := fewest_domains(tree, nodes.astype(np.int64), need, quanta, anchors, costs):
            return (*kept, *(cluster.nodes[node].name for node in found))
    return tuple(kept)


def _oddly_tainted(cluster: Cluster, pool: Mask) -> Mask:
    """Return the nodes with a taint that most of the pool lacks. Such a node is broken or taken."""
    odd = np.zeros(len(cluster), np.bool_)
    for taint in untolerated(cluster, Shape(())):
        odd |= taint.nodes if 2 * (taint.nodes & pool).sum() <= pool.sum() else False
    return odd


def _suitable(cluster: Cluster, wanted: Reservation) -> Mask:
    if wanted.selector is not None:
        return cluster.matching(wanted.selector)
    like = [node for name in wanted.named if (node := cluster.node(name))][:1]
    scarce = [name for name in cluster.accelerators() if not like or like[0].offers(name)]
    enough = [cluster.allocatable(name) >= (like[0].offers(name) if like else 1) for name in scarce]
    mask: Mask = np.any(enough, axis=0) if enough else np.ones(len(cluster), np.bool_)
    return mask
