"""Gives each reservation its nodes, and draws waiting gangs into those that ask to be kept full."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from huddle_placement.diagnose import never_fits
from huddle_placement.eligibility import allowed, out_of_service, untolerated
from huddle_placement.model.cluster import Cluster, Mask, Node, Resources, is_accelerator
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.ledger import Claim, ClaimKind, LedgerView
from huddle_placement.model.snapshot import Booking, Reservation
from huddle_placement.model.state import State
from huddle_placement.queue.fill import Candidate, draw
from huddle_placement.solver.uniform import fewest_domains


def book(room: LedgerView, reservations: Sequence[Reservation], now: float) -> list[Booking]:
    """Those that already have nodes go first, then the oldest: a newcomer never takes another's nodes."""
    bookings: list[Booking] = []
    for wanted in sorted(reservations, key=lambda r: (not r.current, r.created, r.name)):
        if now >= wanted.end:
            bookings.append(Booking(wanted))
            continue
        rivals = [
            b for b in bookings if b.reservation.start < wanted.end and wanted.start < b.reservation.end
        ]
        clash = next((b for b in rivals if set(b.nodes) & set(wanted.named) and not wanted.current), None)
        if clash:
            contested = tuple(node for node in wanted.named if node in clash.nodes)
            bookings.append(Booking(wanted, overlaps=clash.reservation.name, contested=contested))
            continue
        later = [r for r in reservations if r is not wanted and r.start < wanted.end and wanted.start < r.end]
        taken = {node for b in rivals for node in b.nodes}
        spoken_for = {
            node for r in later if now < r.end for node in (*r.current, *(() if wanted.named else r.named))
        }
        nodes = _pick(room, wanted, taken, spoken_for, now)
        in_use = sum(bool(_members(room, node, wanted)) for node in nodes)
        bookings.append(Booking(wanted, nodes, in_use))
    return bookings


def reserved_claims(bookings: Sequence[Booking]) -> list[Claim]:
    return [
        Claim(
            f"{r.name} reserves {node}",
            node,
            (),
            r.name,
            ClaimKind.RESERVED,
            starts_at=r.start,
            ends_at=r.end,
        )
        for booking in bookings
        for r in (booking.reservation,)
        for node in booking.nodes
    ]


def _members(room: LedgerView, node: str, reservation: Reservation) -> list[Claim]:
    claims = room.load(node).claims
    return [c for c in claims if c.is_pod and not c.permanent and c.namespace in reservation.namespaces]


def _pick(
    room: LedgerView, wanted: Reservation, taken: set[str], spoken_for: set[str], now: float
) -> tuple[str, ...]:
    """Keeps the nodes that are sound, and finds the rest as near to them as can be."""
    cluster = room.cluster
    sound = allowed(cluster, list(out_of_service(cluster))) & ~cluster.named(taken)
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
            c.ends_at <= max(wanted.start, now) for c in staying if c.milli_gpus or not cluster.accelerators()
        )

    need = min(missing, int(spare.sum())) if kept else missing  # a first booking is all or nothing
    quanta = dict.fromkeys(quanta, need)
    idle = cluster.where(idle_in_time)
    harm = [
        tree.totals(depth, spare.astype(np.int64)) for depth in range(len(tree.levels) - 1)
    ]  # the tightest
    harm.append(~idle[tree.order] * np.int64(len(cluster)))
    for nodes in (spare & idle, spare) if need else ():
        if found := fewest_domains(tree, nodes.astype(np.int64), need, quanta, anchors, harm):
            return (*kept, *(cluster.nodes[node].name for node in found))
    return tuple(kept)


def _oddly_tainted(cluster: Cluster, pool: Mask) -> Mask:
    """A taint that most of the pool has is the pool's own. Any other marks a node as broken or taken."""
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


def draw_in(state: State, bookings: Sequence[Booking], gangs: list[Gang]) -> list[Gang]:
    """The queue again. A gang that is drawn in now names the reservation, and queues behind those that did."""
    for booking in bookings:
        wanted = booking.reservation
        if wanted.fill is None or not booking.nodes or not wanted.start <= state.now:
            continue
        node = state.cluster.nodes[state.cluster.index[booking.nodes[0]]]

        def worth(gang: Gang, node: Node = node) -> Fraction:
            return sum(
                (_share(node, pod.shape.requests) for pod in gang.pods if not (pod.fixed or pod.held)),
                Fraction(),
            )

        running = [
            _share(node, c.resources) for name in booking.nodes for c in _members(state.room, name, wanted)
        ]
        vacant = (
            len(booking.nodes) - sum(running) - sum(worth(g) for g in gangs if g.reservation == wanted.name)
        )
        eligible = {
            gang.key: inside
            for gang in gangs
            if gang.namespace in wanted.namespaces and not gang.reservation and not gang.policy.shadow
            if not any(pod.fixed or pod.held for pod in gang.pods)
            if not never_fits(state, inside := replace(gang, reservation=wanted.name))
        }
        candidates = [Candidate(key, gang.name, worth(gang)) for key, gang in eligible.items()]
        drawn = {job.id: eligible[job.id] for job in draw(wanted.fill, candidates, vacant, overshoot=False)}
        gangs = [gang for gang in gangs if gang.key not in drawn] + list(drawn.values())
    return gangs


def _share(node: Node, requests: Resources) -> Fraction:
    """How much of such a node a pod is worth: its accelerators' share if it has any, or else its largest."""
    shares = {name: Fraction(amount, node.offers(name)) for name, amount in requests if node.offers(name)}
    return max(
        [s for name, s in shares.items() if is_accelerator(name)] or shares.values(), default=Fraction()
    )
