"""Makes room for a gang by moving holders that can restart elsewhere."""

from dataclasses import replace
from functools import partial

from huddle_placement.actions.base import Offers
from huddle_placement.actions.victims import EvictionPool, offer_victims
from huddle_placement.admit import admit
from huddle_placement.guards.permission import has_own_permission
from huddle_placement.model.gang import Gang
from huddle_placement.model.layered import LayeredMap
from huddle_placement.model.plan import SHORT_OF_ROOM, Decision, EvictionCause, Placed, Proposal, Waiting
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.solver.joint import is_plain, solve_jointly
from huddle_placement.solver.solve import solve
from huddle_placement.solver.victims import cheapest


def relocate(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    if has_own_permission(gang) and why and why.reason in SHORT_OF_ROOM:
        find = partial(with_fewest_moves, gang=gang)
        yield from offer_victims(state, replace(why, gang=gang), memory, EvictionCause.MOVED, find)


def with_fewest_moves(pool: EvictionPool, gang: Gang) -> Placed | None:
    """Return the gang's placement after the fewest holders have moved. Each has a destination."""
    state, cause = pool.state, EvictionCause.MOVED
    deadline = state.stopwatch() + state.time_limit(gang)
    movable = pool.in_reach(gang, cause)
    if not (state.room.has_in_total(gang.demand) and pool.place(gang, movable, first_fit=True)):
        return None
    one_move = 1 + sum(pool.gpus(holder) // 1000 for holder in movable)  # outweighs any number of GPUs
    candidates = {h: pool.candidate(h, one_move + pool.gpus(h) // 1000) for h in movable}
    ruled_out: list[tuple[str, ...]] = []
    proven = True
    while state.stopwatch() < deadline:
        movers, sure, _ = cheapest(state, gang, candidates, pool.budgets, None, deadline, ruled_out)
        if movers is None:
            pool.timed_out |= not sure
            return None
        restarts = [restart for holder in movers if (restart := pool.evictable[holder].restart)]
        plans, certain = _resettle(pool.without(movers), [gang, *restarts], deadline)
        if plans:
            plan = pool.evicting(plans[0], movers, cause, proven=proven and sure)
            moves = tuple(replace(e, destination=to) for e, to in zip(plan.evictions, plans[1:], strict=True))
            return replace(plan, evictions=moves, waits_for_room=bool(moves))
        proven &= certain
        ruled_out.append(movers)
    pool.timed_out = True
    return None


def _resettle(state: State, gangs: list[Gang], deadline: float) -> tuple[list[Placed] | None, bool]:
    """Place each gang in turn. If that fails, also return whether no other arrangement could have worked."""
    # The holds are in the room already.
    state = after = replace(state, plans=LayeredMap(), holds=(), searching=())
    for gang in gangs:
        result: State | Decision = solve(after, gang)
        if isinstance(result, Placed):
            result = admit(after, Proposal.of(result))
        if isinstance(result, Waiting) and after.plans and all(map(is_plain, gangs)):
            joint = solve_jointly(state, list(after.plans.values()), gang, deadline)
            result = admit(state, Proposal(gang, tuple(joint))) if joint else result
        if not isinstance(result, State):
            return None, not isinstance(solve(state, gang, first_fit=True), Placed)
        after = result
    return list(after.plans.values()), True
