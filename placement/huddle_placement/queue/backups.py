"""Gives pods their backup nodes, and looks after those of pods that are running."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from huddle_placement.cluster import Ints
from huddle_placement.eligibility import allowed, exclusions
from huddle_placement.gang import Bound, Gang, Shape
from huddle_placement.latency import reach, times_from, workload_called
from huddle_placement.ledger import Claim, Room
from huddle_placement.plan import Placed, Reason, Waiting
from huddle_placement.scene import Scene
from huddle_placement.snapshot import Resident
from huddle_placement.solver.backup import Pair, Tally, Ward, least_of, least_room
from huddle_placement.solver.problem import pose
from huddle_placement.verify import violations


def _in_range(scene: Scene, gang: Gang, shape: Shape) -> Ints:
    """The best backups first: those that most other pods could share or, with no bound, the cloud's."""
    nodes = np.flatnonzero(allowed(scene.cluster, exclusions(scene, gang, shape)))
    if shape.bounds:
        merit = reach(scene.cluster, scene.round_trips, min(bound.microseconds for bound in shape.bounds))
    else:
        merit = scene.cluster.matching(gang.policy.cloud or ()).astype(np.int64)
    return nodes[np.argsort(-merit[nodes], kind="stable")]


def _ward(scene: Scene, gang: Gang, shape: Shape, host: str | None) -> Ward:
    """With no `host`, it may go to any node where it fits: the emptiest first, which keeps choices open."""
    nodes = _in_range(scene, gang, shape)
    if host is not None:
        return Ward(shape.requests, [scene.cluster.index[host]], nodes.tolist(), charged=True)
    (batch,) = pose(scene, gang).batches
    hosts = nodes[::-1][batch.room_for[nodes[::-1]] > 0]
    cloud = scene.cluster.matching(gang.policy.cloud or ())[hosts]
    if cloud.any() and not shape.bounds:
        hosts = hosts[cloud]
    hosts = hosts[np.argsort(-batch.room_for[hosts], kind="stable")]
    return Ward(shape.requests, hosts.tolist(), nodes.tolist())


def _may_roam(placed: Placed) -> bool:
    """Whether its host can be chosen for the sake of backup room: for a lone pod, all hosts spread alike."""
    pod = placed.gang.pods[0]
    simple = not (pod.shape.asks or pod.shape.minds_other_pods)
    return len(placed.spots) == 1 and simple and not (placed.kept or placed.victims)


def _with_pair(scene: Scene, placed: Placed, rank: int, pair: Pair) -> Placed:
    host, backup = (scene.cluster.nodes[index].name for index in pair)
    spot = replace(placed.spots[rank], node=host, backup=backup)
    return replace(placed, spots=(*placed.spots[:rank], spot, *placed.spots[rank + 1 :]))


def _choose(scene: Scene, tally: Tally, ward: Ward, shape: Shape) -> Pair | None:
    """Room on a new node is opened where it serves most origins that the other backup nodes do not."""
    pair, opened = tally.cheapest(ward), {node for node, _ in tally.size}
    if pair is None or pair[1] in opened or not shape.bounds:
        return pair
    limit = min(bound.microseconds for bound in shape.bounds)
    merit = reach(scene.cluster, scene.round_trips, limit, tuple(sorted(opened)))
    return tally.cheapest(replace(ward, backups=sorted(ward.backups, key=lambda node: -merit[node])))


def protect(scene: Scene, placed: Placed) -> Placed | Waiting:
    """Adds a backup for each pod that wants one. A replacement runs even if none is left for it."""
    gang = placed.gang
    ranks = [
        r for r in gang.unplaced if gang.pods[r].shape.backup is not False and not placed.spots[r].backup
    ]
    if not ranks:
        return placed
    roams = _may_roam(placed)
    tally = Tally(scene.room if roams else scene.room.change(placed.claims(scene.now)))
    for rank in ranks:
        shape = gang.pods[rank].shape
        ward = _ward(scene, gang, shape, None if roams else placed.spots[rank].node)
        if pair := _choose(scene, tally, ward, shape):
            tally.add(ward, pair)
            placed = _with_pair(scene, placed, rank, pair)
        elif not (gang.repair or placed.kept) and (shape.backup or len(ward.backups) > 1):
            return Waiting(gang, Reason.NO_BACKUP, detail=str(len(ward.backups)))
    return placed


def rearrange(scene: Scene, plans: Sequence[Placed], origins: set[str]) -> list[Placed]:
    """Chooses hosts and backups again, jointly, for the lone pods of one pass. `scene` holds them.

    A pod whose workload is among the `origins` of some bound keeps its host.
    """
    plans = [plan for plan in plans if _may_roam(plan) and plan.spots[0].backup]
    if len(plans) < 2:
        return []
    claims = [plan.claims(scene.now)[0] for plan in plans]
    named = origins.difference(*(one.row for one in scene.round_trips))
    followed = {
        (namespace, workload_called(origin, namespace, scene.room))
        for namespace in {plan.gang.namespace for plan in plans}
        for origin in named
    }
    stays = [(plan.gang.namespace, plan.gang.workload) in followed for plan in plans]
    bare = scene.change(
        [replace(c, backup="") for c, stay in zip(claims, stays, strict=True) if stay], claims
    )
    wards = [
        _ward(bare, plan.gang, plan.gang.pods[0].shape, plan.spots[0].node if stay else None)
        for plan, stay in zip(plans, stays, strict=True)
    ]
    pairs = least_room(
        bare.room, wards, [_pair(scene, claim) for claim in claims], plans[0].gang.policy.time_limit
    )
    better = [_with_pair(scene, plan, 0, pair) for plan, pair in zip(plans, pairs, strict=True)]
    after = scene.change([plan.claims(scene.now)[0] for plan in better], claims)
    changed = [new for new, old in zip(better, plans, strict=True) if new.spots != old.spots]
    sound = not any(any(violations(after.change(remove=p.claims(0)), p.gang, p.spots)) for p in changed)
    return changed if sound else []


def _pair(scene: Scene, claim: Claim) -> Pair:
    return scene.cluster.index[claim.node], scene.cluster.index[claim.backup]


def _in_limbo(scene: Scene, resident: Resident) -> bool:
    """A pod keeps the backup it has while its node is down, or an origin of its is between pods."""
    node, namespace = scene.cluster.node(resident.claim.node), resident.gang.namespace
    origins = (times_from(b.origin, namespace, scene.room, scene.round_trips) for b in resident.shape.bounds)
    return node is None or not node.ready or any(times is None for times in origins)


def upkeep(scene: Scene, residents: Sequence[Resident], *, reoptimise: bool) -> dict[str, str]:
    """New backups, by claim. No pod is moved."""
    cluster = scene.cluster
    wanting = [r for r in residents if r.shape.backup is not False and not _in_limbo(scene, r)]
    if not wanting:
        return {}
    bare = scene.change([replace(r.claim, backup="") for r in wanting], [r.claim for r in wanting])
    wards = {r.claim.id: _ward(bare, r.gang, r.shape, r.claim.node) for r in wanting}
    tally, pairs = Tally(bare.room), {}
    for resident in wanting:  # first keep what is still good
        ward = wards[resident.claim.id]
        pair = (ward.hosts[0], cluster.index.get(resident.claim.backup, -1))
        if pair[1] in ward.backups and tally.fits(pair[1], tally.growth(ward, pair)):
            pairs[resident.claim.id] = pair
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


def least_possible(scene: Scene, residents: Sequence[Resident], resource: str) -> int:
    """Proven: the pods that have a backup need this much room, wherever in their present ranges they run."""
    protected = [resident for resident in residents if resident.claim.backup]
    if not protected:
        return 0
    ranges = [_in_range(scene, r.gang, r.shape).tolist() for r in protected]
    wards = [Ward(r.shape.requests, nodes, nodes) for r, nodes in zip(protected, ranges, strict=True)]
    return least_of(Room(scene.cluster), wards, resource, protected[0].gang.policy.time_limit)


def drifted(scene: Scene, residents: Sequence[Resident]) -> dict[str, Bound]:
    """The pods that are measured to be out of a bound. An unknown time is no reason to move a running pod."""
    found = {}
    for resident in residents:
        for bound in resident.shape.bounds if resident.claim.node in scene.cluster.index else ():
            times = times_from(bound.origin, resident.gang.namespace, scene.room, scene.round_trips)
            if times is not None and times[scene.cluster.index[resident.claim.node]] > bound.microseconds:
                found[resident.claim.id] = bound
    return found
