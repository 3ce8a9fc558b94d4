"""Keeps idle nodes beside each gang that asks for spares, so that a lost pod has a place at once.

A gang gets its spares when it is placed, and never waits for them. One that is used, lost or taken is
replaced. A spare that has been lent stays a spare; `give_back` recalls it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from huddle_placement.actions.allocate import require_preferred_level
from huddle_placement.actions.base import Offers
from huddle_placement.model.cluster import Mask, Memo, Node, is_accelerator
from huddle_placement.model.gang import Gang, Pod, Shape
from huddle_placement.model.ledger import Claim, ClaimKind, Load
from huddle_placement.model.per_node import per_node
from huddle_placement.model.plan import Placed, Proposal, Waiting
from huddle_placement.model.snapshot import Spares
from huddle_placement.model.state import State, allowed
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.rules.spares import LONGEST_LOAN
from huddle_placement.solver.problem import build_problem
from huddle_placement.solver.solve import solve
from huddle_placement.teams.standing import pods_under_limits


def allocate_beside_spares(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Place a new gang in a domain that has room for its spares too, if that spreads it no wider."""
    if why or not gang.spares or memory.notes(gang).search or gang.runs_in_part:
        return
    state = state.seen_by(gang)
    if memory.recall(state, gang):
        return
    wanted = require_preferred_level(state, gang)
    if not (isinstance(best := solve(state, wanted), Placed) and best.optimal):
        return
    cluster, tree = state.cluster, state.cluster.tree(gang.policy.levels)
    idle = _idle(state, gang) & allowed(cluster, state.exclusions(gang, gang.largest_shape))
    for depth in (depth for depth in reversed(tree.distinct[:-1]) if best.spread[depth] == 1):
        roomy = (tree.totals(depth, idle.astype(np.int64)) >= best.spread[-1] + gang.spares)[
            tree.domain[depth]
        ]
        found = (
            solve(state, wanted.confined(cluster.names(roomy), "domains with spares"))
            if roomy.any()
            else None
        )
        if isinstance(found, Placed) and found.optimal and found.spread == best.spread:
            yield Proposal.of(replace(best, gang=gang, spots=found.spots))
            return


def spares_for_plan(state: State, plan: Placed) -> Iterator[Proposal]:
    """Give a gang its spares as soon as it is placed, before the gangs behind it can take those nodes."""
    if (gang := plan.gang).spares and not (gang.policy.shadow or plan.waits_for_room):
        pods = tuple(replace(pod, fixed=spot.node) for pod, spot in zip(gang.pods, plan.spots, strict=True))
        before = state.spares.get(gang.key)
        spares = Spares(replace(gang, pods=pods), before.nodes if before else ())
        yield Proposal(spares=(_renewed(state, spares, may_add=True),))


def renew_spares_in_turn(state: State) -> Iterator[Proposal]:
    """Drop the spares that no longer serve. Replace them, unless a repair or a higher priority is waiting."""
    if state.spares:
        queue = (gang for gang in state.snapshot.gangs if not gang.policy.shadow)
        ahead = max((np.inf if g.repair and not g.starting else g.priority for g in queue), default=-np.inf)
        yield from _renew_all(state, ahead)


def renew_spares(state: State) -> Iterator[Proposal]:
    """Replace missing spares from the nodes that the queue has left idle."""
    yield from _renew_all(state, -np.inf)


def _renew_all(state: State, least_priority: float) -> Iterator[Proposal]:
    stopped = {eviction.holder for eviction in state.evictions if eviction.whole}
    for old in sorted(state.spares.values(), key=lambda s: (-s.gang.priority, s.gang.created, s.gang.key)):
        gang = old.gang
        new = (
            Spares(gang)
            if gang.key in stopped
            else _renewed(state, old, may_add=gang.priority >= least_priority)
        )
        if new.nodes != old.nodes:
            state = replace(state, spares={**state.spares, gang.key: new})
            yield Proposal(spares=(new,))


def _renewed(state: State, spares: Spares, *, may_add: bool) -> Spares:
    """Keep the spares that still serve, and choose the rest as near to the gang's pods as can be."""
    gang, cluster = spares.gang, state.cluster
    if gang.policy.shadow or not (gang.spares and spares.has_owner(state.room)):
        return Spares(gang)
    if len(spares.nodes) == gang.spares and all(_still_serves(state, gang, name) for name in spares.nodes):
        return spares
    own = [pod.node for pod in gang.pods if pod.node]
    usable = _usable(state, gang) & ~cluster.named(own)
    kept = [name for name in spares.nodes if name in cluster.index and usable[cluster.index[name]]]
    kept = [name for name in kept if _can_be_had(state, gang, name)]
    kept = [name for name in spares.nodes if name not in kept and _is_recalled(state, gang, name)] + kept
    if may_add and len(kept) < gang.spares:
        awaited = [node for other in state.snapshot.gangs for node in other.held_nodes]
        awaited += [node for hold in state.holds for node in hold.nodes]
        free = usable & _idle(state, gang) & ~cluster.named([*kept, *awaited])
        so_far = replace(state, spares={**state.spares, gang.key: Spares(gang, tuple(kept))})
        more = min(gang.spares - len(kept), pods_under_limits(so_far, gang, gang.largest_shape))
        kept += _nearest(state, gang, own, free, int(more))
    return Spares(gang, tuple(kept[: gang.spares]))


def _still_serves(state: State, gang: Gang, node: str) -> bool:
    """Return True if a spare is as good as ever. This is quick, so that a pass does little for settled gangs."""
    if not gang.largest_shape.needs_only_room or node not in state.cluster.index:
        return False
    rules = replace(state, spares={}).rules_key(gang)
    booked = state.room.memo("booked", lambda: hash(tuple(each.nodes for each in state.bookings.values())))
    known = state.cluster.memo("usable as spares", Memo)
    usable = known.memo((gang, rules, booked), lambda: _usable(state, gang))
    return bool(usable[state.cluster.index[node]]) and _can_be_had(state, gang, node)


def _usable(state: State, gang: Gang) -> Mask:
    """Return the nodes that the gang's hard rules would allow for a replacement of one of its largest pods."""
    shape, cluster = gang.largest_shape, state.cluster
    tree = cluster.tree(gang.policy.levels)
    pods = (*gang.pods, Pod("spare", shape, next(p.labels for p in gang.pods if p.shape is shape)))
    stand_in = replace(gang, pods=tuple(pod for pod in pods if pod.fixed or pod is pods[-1]), together=())
    usable = allowed(cluster, build_problem(replace(state, spares={}), stand_in).batches[0].excluded)
    for name, amount in shape.requests:
        usable &= state.room.daemons_only(cluster).free(name) >= amount
    for rule in gang.together:
        beside = cluster.named(gang.pods[rank].node for rank in rule.ranks)
        if beside.any() and any(gang.pods[rank].shape == shape for rank in rule.ranks):
            domain = tree.domain[tree.depth(rule.level)]
            usable &= np.isin(domain, domain[beside])
    return usable


def _idle(state: State, gang: Gang) -> Mask:
    """Return the nodes that have room for the gang's largest pod, no pod in its way, and are nobody's spares."""
    shape, cluster = gang.largest_shape, state.cluster
    accelerated = _is_accelerated(shape)

    def is_idle(node: Node, load: Load) -> bool:
        promised = load.backed_up or any(claim.kind is ClaimKind.HELD for claim in load.claims)
        return not (promised or _in_the_way(load, accelerated=accelerated))

    idle: Mask = np.array(per_node(state.room, ("idle", accelerated), is_idle), np.bool_)
    theirs = (node for owner, spares in state.spares.items() if owner != gang.key for node in spares.nodes)
    return idle & (state.capacity(shape) > 0) & ~cluster.named(theirs)


def _is_accelerated(shape: Shape) -> bool:
    return bool(shape.card_requests) or any(is_accelerator(name) for name, _ in shape.requests)


def _in_the_way(load: Load, *, accelerated: bool) -> list[Claim]:
    """Return the pods that keep a node from being idle. If `accelerated`, only pods with accelerators do."""
    return [c for c in load.claims if c.is_pod and not c.permanent and (c.milli_gpus or not accelerated)]


def _can_be_had(state: State, gang: Gang, node: str) -> bool:
    """Return whether the spare is idle, or has only pods that will soon end or that can be recalled."""
    shape = gang.largest_shape
    claims = _in_the_way(state.room.load(node), accelerated=_is_accelerated(shape))
    if not claims:
        return bool(state.capacity(shape)[state.cluster.index[node]])
    return all(c.holder != gang.key and _will_give_back(state, c) for c in claims)


def _is_recalled(state: State, gang: Gang, node: str) -> bool:
    """Return whether the gang holds the spare and waits for a borrower to leave. Until then it stays a spare."""
    claims = state.room.load(node).claims
    held = any(claim.holder == gang.key and claim.kind is ClaimKind.HELD for claim in claims)
    return held and any(claim.leaving for claim in claims)


def _will_give_back(state: State, claim: Claim) -> bool:
    if claim.expected_end(state.now) <= state.now + LONGEST_LOAN or (
        claim.leaving and claim.ends_at > state.now
    ):
        return True
    if plan := state.plans.get(claim.holder):
        return plan.gang.restart_cost < np.inf
    just_placed = claim.kind is ClaimKind.HELD or claim.holder not in state.snapshot.evictable
    return state.snapshot.can_recall(claim, state.now) or (just_placed and claim.kind is not ClaimKind.BOUND)


def _nearest(state: State, gang: Gang, own: Sequence[str], free: Mask, count: int) -> list[str]:
    """Return free nodes that share the finest domains with the gang. Each is in a new domain where it can be."""
    cluster = state.cluster
    tree, beside = cluster.tree(gang.policy.levels), cluster.named(own)
    distance = sum((~np.isin(d, d[beside]) for d in tree.domain[:-1]), np.zeros(len(cluster), np.int64))
    finest = tree.domain[max(len(tree.domain) - 2, 0)]
    nodes = tree.order[free[tree.order]]
    turn = np.arange(len(nodes)) - np.searchsorted(finest[nodes], finest[nodes])  # its place in its domain
    chosen = nodes[np.lexsort((turn * (distance[nodes] == 0), distance[nodes]))][:count]
    return [cluster.nodes[node].name for node in chosen.tolist()]
