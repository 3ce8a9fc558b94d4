"""Gives pods their backup nodes, and looks after those of pods that are running."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from huddle_placement.eligibility import allowed, exclusions
from huddle_placement.model.cluster import Ints
from huddle_placement.model.gang import Gang, LatencyBound, Shape
from huddle_placement.model.ledger import Claim, LedgerView
from huddle_placement.model.plan import Placed, Reason, Waiting
from huddle_placement.model.round_trips import reach, times_from, workload_called
from huddle_placement.model.snapshot import MonitoredPod
from huddle_placement.model.state import State
from huddle_placement.solver.backup import BackedUpPod, Pair, Tally, least_of, least_room
from huddle_placement.solver.problem import build_problem
from huddle_placement.verify import violations


def _in_range(state: State, gang: Gang, shape: Shape) -> Ints:
    """The best backups first: those that most other pods could share or, with no bound, the cloud's."""
    nodes = np.flatnonzero(allowed(state.cluster, exclusions(state, gang, shape)))
    if shape.bounds:
        merit = reach(state.cluster, state.round_trips, min(bound.microseconds for bound in shape.bounds))
    else:
        merit = state.cluster.matching(gang.policy.cloud or ()).astype(np.int64)
    return nodes[np.argsort(-merit[nodes], kind="stable")]


def _ward(state: State, gang: Gang, shape: Shape, host: str | None) -> BackedUpPod:
    """With no `host`, it may go to any node where it fits: the emptiest first, which keeps choices open."""
    nodes = _in_range(state, gang, shape)
    if host is not None:
        return BackedUpPod(shape.requests, [state.cluster.index[host]], nodes.tolist(), charged=True)
    (batch,) = build_problem(state, gang).batches
    hosts = nodes[::-1][batch.room_for[nodes[::-1]] > 0]
    cloud = state.cluster.matching(gang.policy.cloud or ())[hosts]
    if cloud.any() and not shape.bounds:
        hosts = hosts[cloud]
    hosts = hosts[np.argsort(-batch.room_for[hosts], kind="stable")]
    return BackedUpPod(shape.requests, hosts.tolist(), nodes.tolist())


def _may_roam(placed: Placed) -> bool:
    """Whether its host can be chosen for the sake of backup room: for a lone pod, all hosts spread alike."""
    pod = placed.gang.pods[0]
    simple = not (pod.shape.asks or pod.shape.minds_other_pods)
    return len(placed.spots) == 1 and simple and not (placed.kept or placed.victims)


def _with_pair(state: State, placed: Placed, rank: int, pair: Pair) -> Placed:
    host, backup = (state.cluster.nodes[index].name for index in pair)
    spot = replace(placed.spots[rank], node=host, backup=backup)
    return replace(placed, spots=(*placed.spots[:rank], spot, *placed.spots[rank + 1 :]))


def _choose(state: State, tally: Tally, ward: BackedUpPod, shape: Shape) -> Pair | None:
    """Room on a new node is opened where it serves most origins that the other backup nodes do not."""
    pair, opened = tally.cheapest(ward), {node for node, _ in tally.size}
    if pair is None or pair[1] in opened or not shape.bounds:
        return pair
    limit = min(bound.microseconds for bound in shape.bounds)
    merit = reach(state.cluster, state.round_trips, limit, tuple(sorted(opened)))
    return tally.cheapest(replace(ward, backups=sorted(ward.backups, key=lambda node: -merit[node])))


def assign_backups(state: State, placed: Placed) -> Placed | Waiting:
    """Adds a backup for each pod that wants one. A replacement runs even if none is left for it."""
    gang = placed.gang
    ranks = [
        r for r in gang.unplaced if gang.pods[r].shape.backup is not False and not placed.spots[r].backup
    ]
    if not ranks:
        return placed
    roams = _may_roam(placed)
    tally = Tally(state.room if roams else state.room.change(placed.claims(state.now)))
    for rank in ranks:
        shape = gang.pods[rank].shape
        ward = _ward(state, gang, shape, None if roams else placed.spots[rank].node)
        if pair := _choose(state, tally, ward, shape):
            tally.add(ward, pair)
            placed = _with_pair(state, placed, rank, pair)
        elif not (gang.repair or placed.kept) and (shape.backup or len(ward.backups) > 1):
            return Waiting(gang, Reason.NO_BACKUP, detail=str(len(ward.backups)))
    return placed


def rearrange(state: State, plans: Sequence[Placed], origins: set[str]) -> list[Placed]:
    """Chooses hosts and backups again, jointly, for the lone pods of one pass. `scene` holds them.

    A pod whose workload is among the `origins` of some bound keeps its host.
    """
    plans = [plan for plan in plans if _may_roam(plan) and plan.spots[0].backup]
    if len(plans) < 2:
        return []
    claims = [plan.claims(state.now)[0] for plan in plans]
    named = origins.difference(*(one.row for one in state.round_trips))
    followed = {
        (namespace, workload_called(origin, namespace, state.room))
        for namespace in {plan.gang.namespace for plan in plans}
        for origin in named
    }
    stays = [(plan.gang.namespace, plan.gang.workload) in followed for plan in plans]
    bare = state.change(
        [replace(c, backup="") for c, stay in zip(claims, stays, strict=True) if stay], claims
    )
    wards = [
        _ward(bare, plan.gang, plan.gang.pods[0].shape, plan.spots[0].node if stay else None)
        for plan, stay in zip(plans, stays, strict=True)
    ]
    pairs = least_room(
        bare.room, wards, [_pair(state, claim) for claim in claims], plans[0].gang.policy.time_limit
    )
    better = [_with_pair(state, plan, 0, pair) for plan, pair in zip(plans, pairs, strict=True)]
    after = state.change([plan.claims(state.now)[0] for plan in better], claims)
    changed = [new for new, old in zip(better, plans, strict=True) if new.spots != old.spots]
    sound = not any(any(violations(after.change(remove=p.claims(0)), p.gang, p.spots)) for p in changed)
    return changed if sound else []


def _pair(state: State, claim: Claim) -> Pair:
    return state.cluster.index[claim.node], state.cluster.index[claim.backup]


def _in_limbo(state: State, monitored_pod: MonitoredPod) -> bool:
    """A pod keeps the backup it has while its node is down, or an origin of its is between pods."""
    node, namespace = state.cluster.node(monitored_pod.claim.node), monitored_pod.gang.namespace
    origins = (
        times_from(b.origin, namespace, state.room, state.round_trips) for b in monitored_pod.shape.bounds
    )
    return node is None or not node.ready or any(times is None for times in origins)


def upkeep(state: State, monitored: Sequence[MonitoredPod], *, reoptimise: bool) -> dict[str, str]:
    """New backups, by claim. No pod is moved."""
    cluster = state.cluster
    wanting = [r for r in monitored if r.shape.backup is not False and not _in_limbo(state, r)]
    if not wanting:
        return {}
    bare = state.change([replace(r.claim, backup="") for r in wanting], [r.claim for r in wanting])
    wards = {r.claim.id: _ward(bare, r.gang, r.shape, r.claim.node) for r in wanting}
    tally, pairs = Tally(bare.room), {}
    for monitored_pod in wanting:  # first keep what is still good
        ward = wards[monitored_pod.claim.id]
        pair = (ward.hosts[0], cluster.index.get(monitored_pod.claim.backup, -1))
        if pair[1] in ward.backups and tally.fits(pair[1], tally.growth(ward, pair)):
            pairs[monitored_pod.claim.id] = pair
            tally.add(ward, pair)
    for claim_id, ward in wards.items():
        if claim_id not in pairs and (found := tally.cheapest(ward)):
            pairs[claim_id] = found
            tally.add(ward, found)
    if reoptimise and pairs:
        limit = wanting[0].gang.policy.time_limit
        better = least_room(bare.room, [wards[claim_id] for claim_id in pairs], list(pairs.values()), limit)
        pairs = dict(zip(pairs, better, strict=True))
    backups = {
        r.claim.id: cluster.nodes[pairs[r.claim.id][1]].name if r.claim.id in pairs else "" for r in wanting
    }
    return {r.claim.id: backups[r.claim.id] for r in wanting if backups[r.claim.id] != r.claim.backup}


def least_possible(state: State, monitored: Sequence[MonitoredPod], resource: str) -> int:
    """Proven: the pods that have a backup need this much room, wherever in their present ranges they run."""
    protected = [monitored_pod for monitored_pod in monitored if monitored_pod.claim.backup]
    if not protected:
        return 0
    ranges = [_in_range(state, r.gang, r.shape).tolist() for r in protected]
    wards = [BackedUpPod(r.shape.requests, nodes, nodes) for r, nodes in zip(protected, ranges, strict=True)]
    return least_of(LedgerView(state.cluster), wards, resource, protected[0].gang.policy.time_limit)


def drifted(state: State, monitored: Sequence[MonitoredPod]) -> dict[str, LatencyBound]:
    """The pods that are measured to be out of a bound. An unknown time is no reason to move a running pod."""
    found = {}
    for monitored_pod in monitored:
        for bound in monitored_pod.shape.bounds if monitored_pod.claim.node in state.cluster.index else ():
            times = times_from(bound.origin, monitored_pod.gang.namespace, state.room, state.round_trips)
            if (
                times is not None
                and times[state.cluster.index[monitored_pod.claim.node]] > bound.microseconds
            ):
                found[monitored_pod.claim.id] = bound
    return found
