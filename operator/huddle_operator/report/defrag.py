"""The fewest gangs to move so that another fits, and the JSON of `huddle defrag`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.evictable import eviction_candidates
from huddle_operator.errors import InputError
from huddle_operator.gangs.state import GangState
from huddle_operator.raw import Json
from huddle_operator.report.dry_run import DryRun
from huddle_operator.report.moves import move_json, place_json
from huddle_operator.report.usage import Meter, outage
from huddle_operator.report.wording import holder_name
from huddle_operator.words import counted, listed
from huddle_placement.actions.relocate import with_fewest_moves
from huddle_placement.actions.victims import EvictionPool
from huddle_placement.diagnose import never_fits
from huddle_placement.model.cards import CardRequest
from huddle_placement.model.cluster import Level, Node, Resources, resources
from huddle_placement.model.gang import Gang, Pod, Policy, Shape
from huddle_placement.model.plan import SHORT_OF_ROOM, Placed, Waiting
from huddle_placement.model.selectors import Taint, Toleration
from huddle_placement.solver.solve import solve


@dataclass(frozen=True, slots=True)
class Moves:
    feasible: bool
    message: str
    placed: Placed | None = None  # where the gang would go
    movers: Sequence[Placed] = ()  # where each of the others would


def moves_for_gang(dry_run: DryRun, gang_state: GangState, seconds: float) -> Moves:
    decision = dry_run.decided.get(gang_state.id.key)
    if gang_state.not_ready:
        return Moves(False, f"no move would help: {gang_state.not_ready.message}")
    if decision is None:
        return Moves(True, "it is already placed")
    if not isinstance(decision, Waiting):
        how = "preempts others" if decision.victims else "fits now"
        return Moves(True, f"it {how}, so nothing has to move", decision)
    if decision.reason not in SHORT_OF_ROOM:
        return Moves(False, f"no move would help: {dry_run.entries[gang_state.id.key]['message']}")
    return find_moves(dry_run, decision.gang, seconds)


def find_moves(dry_run: DryRun, gang: Gang, seconds: float) -> Moves:
    state = dry_run.state_for(gang)
    gang = replace(gang, policy=replace(gang.policy, time_limit=seconds))
    if isinstance(placed := solve(state, gang), Placed):
        return Moves(True, "it fits now, so nothing has to move", placed)
    evictable, budgets = eviction_candidates(dry_run.cache)
    evictable = {holder: each for holder, each in evictable.items() if holder not in dry_run.decided}
    pool = EvictionPool(
        replace(state, snapshot=replace(state.snapshot, evictable=evictable, budgets=budgets))
    )
    if found := with_fewest_moves(pool, replace(gang, may_move=frozenset(evictable))):
        proof = "proven fewest" if found.cheapest_victims else "the fewest found, not proven"
        movers = [eviction.destination for eviction in found.evictions if eviction.destination]
        return Moves(True, f"move {counted(len(movers), 'gang')} ({proof})", found, movers)
    if pool.timed_out:
        return Moves(False, f"no plan was found in {seconds:g} s, though one may exist; raise --time-limit")
    return Moves(False, _why_not(pool, gang))


def _why_not(pool: EvictionPool, gang: Gang) -> str:
    if never_fits(pool.state, gang):
        return "no move would help: it never fits this cluster, even when that is empty"
    if not pool.state.room.has_in_total(gang.demand):
        return "no move would help: too little is free in the whole cluster"
    holders = sorted(h for h in pool.evictable if h in pool.claims and pool.gpus(h))
    stuck = {
        "not safe to restart": [
            h for h in holders if pool.evictable[h].fragile or not pool.evictable[h].restart
        ],
        "kept by minRunTime": [h for h in holders if pool.evictable[h].protected_until > pool.state.now],
        "kept by a disruption budget": [h for h in holders if not pool.allows([h])],
    }
    causes = [f"{why}: {listed([*map(holder_name, who)])}" for why, who in stuck.items() if who]
    return "; ".join(["no moves were found that free the room and leave each mover a place", *causes])


def whole_nodes(cache: ClusterCache, count: int, level: Level) -> Gang:
    """Return a made-up gang that fills so many nodes of the cluster's most common kind, in one domain."""
    meter = Meter(cache.cluster)

    def kind(node: Node) -> tuple[Resources, tuple[CardRequest, ...], tuple[Taint, ...]]:
        if node.cards:
            return (
                (),
                (CardRequest(node.cards[0].family, 0, len(node.cards), hard=node.cards[0].hard),),
                node.taints,
            )
        return resources({name: node.offers(name) for name in meter.accelerators}), (), node.taints

    kinds = {
        node.name: kind(node) for node in cache.cluster.nodes if meter.capacity(node) and not outage(node)
    }
    if meter.unit != "GPU" or not kinds:
        raise InputError("--nodes needs working nodes with accelerators, and there are none; name a gang")
    requests, asks, taints = usual = Counter(kinds.values()).most_common(1)[0][0]
    shape = Shape(
        requests,
        tolerations=tuple(Toleration(taint.key, taint.value) for taint in taints),
        card_requests=asks,
    )
    pods = tuple(Pod(f"/{rank}", shape) for rank in range(count))
    gang = Gang("defrag", "", "defrag", pods, Policy(cache.levels), one_per_node=True)
    alike = tuple(name for name, its in kinds.items() if its[:2] == usual[:2])
    return replace(gang, together=(gang.within(level),)).confined(alike, "usual kind of node")


def moves_json(dry_run: DryRun, moves: Moves) -> Json:
    cluster, placed = dry_run.cache.cluster, moves.placed
    return {
        "feasible": moves.feasible,
        "message": moves.message,
        "provenFewest": moves.feasible and (not moves.movers or bool(placed and placed.cheapest_victims)),
        "room": place_json(cluster, placed.gang, [spot.node for spot in placed.spots]) if placed else None,
        "moves": [move_json(dry_run.cache, dry_run.names[mover.gang.key], mover) for mover in moves.movers],
    }
