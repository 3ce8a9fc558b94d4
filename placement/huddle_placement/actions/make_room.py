"""Moves gangs that have a restart cost out of the way, where another gang gains more than they lose.

Suppose that a gang of 128 nodes would cross blocks and run 10% slower for 3 hours. That loses 38 node-hours.
Moving 30 nodes of small gangs out of one block, at 10 minutes each, loses 5. All amounts are GPU-seconds.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from huddle_placement.actions.base import Offers
from huddle_placement.actions.victims import EvictionPool, offer_victims
from huddle_placement.guards.move_limit import moves_left, next_move_at
from huddle_placement.guards.permission import has_own_permission
from huddle_placement.loss.footprint import Footprint, footprint_of
from huddle_placement.loss.forecast import USUAL_RUN, expected_run, futures_of
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import SHORT_OF_ROOM, EvictionCause, Placed, Waiting
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.solver.moves import Clearing, cheapest_moves
from huddle_placement.solver.solve import solve

#: A move's cost is certain and its gain is a guess, so the gain must be this many times the cost.
MARGIN = 1.5
_TRIES = 3


def make_room(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Clear one domain for a gang that requires one, while enough GPUs stand idle in several."""
    if not (why and why.reason in SHORT_OF_ROOM and gang.together and may_cause_moves(state, gang)):
        return
    if (depth := gang.required_depth) is not None and state.room.has_in_total(gang.demand):
        if moves_left(state, gang) > 0:
            find = partial(_instead_of_waiting, gang=gang, depth=depth)
            yield from offer_victims(state, replace(why, gang=gang), memory, EvictionCause.MOVED, find)
        else:
            yield replace(why, retry_at=min(why.retry_at, next_move_at(state)))


def may_cause_moves(state: State, gang: Gang) -> bool:
    fresh = not (gang.runs_in_part or gang.replaces)
    return bool(state.snapshot.restartable) and fresh and not (gang.policy.shadow or has_own_permission(gang))


def _instead_of_waiting(pool: EvictionPool, gang: Gang, depth: int) -> Placed | None:
    """Return a placement after moves that cost less than the gang's GPUs would lose by standing idle."""
    state = pool.state
    footprint = footprint_of(state, gang)
    hopeless = state.room.memo(("no moves", state.now), set[object])  # a long queue has many gangs alike
    kind = (gang.kind, gang.together, gang.one_per_node, gang.policy, state.rules_key(gang))
    if kind in hopeless:
        return None
    waits = futures_of(state, footprint, USUAL_RUN, lambda spreads: spreads[:, depth] == 1).waits
    gain = footprint.gpus * float(waits.clip(0, USUAL_RUN).mean())
    if not (plan := with_moves(pool, footprint, depth, gain / MARGIN, lambda _: gain)):
        hopeless.add(kind)
    return plan


def with_moves(
    pool: EvictionPool, footprint: Footprint, depth: int, most_cost: float, gain: Callable[[Placed], float]
) -> Placed | None:
    """Return the gang's placement in the fewest domains of a level, after the cheapest moves that pay.

    `gain` gives what a placement saves the gang. No set that costs over `most_cost` can pay. A mover costs
    its restart, and any higher price at its destination. That is known only once it is placed, so the choice
    is made again with the true costs.
    """
    state, gang = pool.state, footprint.gang
    deadline, most_moves = state.stopwatch() + state.time_limit(gang), moves_left(state, gang)
    rested = {
        g.key for g in state.snapshot.restartable if state.snapshot.history.movable_from(g) <= state.now
    }
    reach = [h for h in pool.in_reach(gang, EvictionCause.MOVED) if h in rested] if most_moves > 0 else []
    costs = {h: cost for h in reach if (cost := pool.lost_work(h) / 1000) < most_cost}
    if not costs:
        return None
    clearing, unit = _clearing(pool, footprint, depth, list(costs)), most_cost / 1e6
    best, best_net = None, 0.0
    for _ in range(_TRIES):
        candidates = {h: pool.candidate(h, 1 + int(c / unit)) for h, c in costs.items() if c < most_cost}
        limit, seconds = int(most_cost / unit), deadline - state.stopwatch()
        movers, proven = cheapest_moves(clearing, candidates, pool.budgets, most_moves, limit, seconds)
        if not movers or not (plan := pool.place(gang, movers)):
            break
        if not (movers := pool.needed(plan, movers)):  # the model moves all that share a node, or none
            break
        destinations, true_costs = _resettle(pool, plan, movers)
        saved, cost = gain(plan), sum(true_costs.values())
        exact = all(true_costs[holder] <= costs[holder] for holder in true_costs)
        if saved - MARGIN * cost > best_net:
            plan = pool.evicting(plan, movers, EvictionCause.MOVED, proven=proven and exact and not best)
            moves = (
                replace(e, destination=destinations[e.holder], gain=saved - cost) for e in plan.evictions
            )
            best, best_net = replace(plan, evictions=tuple(moves)), saved - MARGIN * cost
            most_cost = min(most_cost, cost)
        if exact:
            break
        costs |= {holder: max(cost, costs[holder]) for holder, cost in true_costs.items()}
    return best


def _clearing(pool: EvictionPool, footprint: Footprint, depth: int, holders: list[str]) -> Clearing:
    index, domain = pool.state.cluster.index, footprint.tree.domain[depth]
    now = footprint.room_for(pool.state)
    more = (footprint.room_for(pool.without(holders)) - now).tolist()
    on_node: dict[int, set[str]] = {}
    for holder in holders:
        for claim in pool.claims[holder]:
            if claim.node in index and more[index[claim.node]] > 0:
                on_node.setdefault(index[claim.node], set()).add(holder)
    extra: Counter[tuple[int, frozenset[str]]] = Counter()
    for node, there in on_node.items():
        extra[int(domain[node]), frozenset(there)] += more[node]
    return Clearing(footprint.pods, footprint.least[depth], footprint.tree.totals(depth, now), extra)


def _resettle(
    pool: EvictionPool, plan: Placed, movers: list[str]
) -> tuple[dict[str, Placed], dict[str, float]]:
    """Return each mover's destination and cost. The list ends at one with nowhere to go, which costs infinity."""
    state, last = pool.without(movers), plan
    destinations, costs = dict[str, Placed](), dict[str, float]()
    for holder in sorted(movers, key=pool.gpus, reverse=True):
        restart = pool.evictable[holder].restart
        state = state.change(last.claims(state.now))
        if restart is None or not isinstance(found := solve(state, restart), Placed):
            return destinations, costs | {holder: math.inf}
        destinations[holder] = last = found
        costs[holder] = pool.lost_work(holder) / 1000
        if restart.slowdown:
            footprint = footprint_of(state, restart)
            dearer = footprint.price(footprint.spread(found)) - footprint.price_now(state)
            costs[holder] += dearer * footprint.gpus * time_left(state, restart)
    return destinations, costs


def time_left(state: State, running: Gang) -> float:
    return expected_run(state, running, max(state.now - state.snapshot.evictable[running.key].started, 0.0))
