"""Makes room for a gang by placing the gangs just admitted differently.

None of them is spread wider, or leaves the nodes where its team's guarantee covers it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from huddle_placement.actions.base import Offers
from huddle_placement.actions.within_guarantee import as_safe_as, safe_nodes
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import SHORT_OF_ROOM, Placed, Proposal, Reason, Waiting
from huddle_placement.model.state import State, allowed
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.solver.joint import is_plain, solve_jointly
from huddle_placement.solver.solve import solve
from huddle_placement.teams.standing import standing_of

_MOST_GANGS = 16


@dataclass(slots=True)
class _Spent:
    seconds: float = 0.0  # on regrouping, in the current pass


def regroup(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Offer new places for the latest plans and the gang together. All tries of a pass share one time limit."""
    if not (state.plans and why and why.reason in SHORT_OF_ROOM) or gang.policy.shadow:
        return
    if why.reason is Reason.UNDECIDED and state.is_hurried(gang):  # harder still together with others
        return
    if not (state.room.has_in_total(gang.demand) and is_plain(gang)):  # moving gangs frees nothing in total
        return
    state = state.with_holds(state.holds).with_patience()  # no gang may move onto a hold
    spent = memory.this_pass.of(_Spent)
    began, left = state.stopwatch(), state.time_limit(gang) - spent.seconds
    plans = _rearranged(state, gang, began + left) if left > 0 else None
    spent.seconds += state.stopwatch() - began
    if plans:
        yield Proposal(gang, tuple(plans))


def _rearranged(state: State, gang: Gang, deadline: float) -> list[Placed] | None:
    """Return new placements for the latest plans of the pass, and then the gang's."""
    plans = (state.plans[key] for key in reversed(list(state.plans)))
    movable = (
        p for p in plans if p.is_new and is_plain(p.gang) and p.gang.policy.levels == gang.policy.levels
    )
    earlier = list(islice(movable, _MOST_GANGS))[::-1]
    if not _enough_in_reach(state, gang, earlier):
        return None
    bare = state.change(remove=[claim for plan in earlier for claim in plan.claims(state.now)])
    if not earlier or not isinstance(first := solve(bare, gang), Placed):
        return None
    gangs = [*(plan.gang for plan in earlier), gang]
    earlier = [replace(plan, gang=as_safe_as(bare, plan)) for plan in earlier]
    for place in (*_on_safe_nodes(bare, first), first):
        if found := _gang_first(bare, earlier, place) or solve_jointly(bare, earlier, place.gang, deadline):
            if place is not first:  # its proof holds only among those nodes
                found[-1] = replace(found[-1], optimal=False, lower_bound=first.lower_bound)
            return [replace(plan, gang=its) for plan, its in zip(found, gangs, strict=True)]
    return None


def _on_safe_nodes(state: State, best: Placed) -> list[Placed]:
    """Return the gang's place where a guarantee covers it, if that rules out some nodes and it fits on the rest."""
    gang, teams = best.gang, state.snapshot.teams
    if not teams or teams.is_uniform or not standing_of(state, gang).covered:
        return []
    safe = safe_nodes(state, gang)
    if safe.all() or not safe.any():
        return []
    found = solve(state, gang.confined(state.cluster.names(safe), "guarantee"))
    return [found] if isinstance(found, Placed) else []


def _enough_in_reach(state: State, gang: Gang, earlier: Sequence[Placed]) -> bool:
    """Return whether the nodes that any of these gangs may use have enough free, in total, for one more."""
    usable = np.zeros(len(state.cluster), np.bool_)
    gangs = (gang, *(plan.gang for plan in earlier))
    kinds = {(s, state.rules_key(g)): (g, s) for g in gangs for s in g.by_shape}
    for one, shape in kinds.values():
        usable |= allowed(state.cluster, state.exclusions(one, shape))
    return all(state.room.free(name)[usable].clip(0).sum(dtype=float) >= n for name, n in gang.demand.items())


def _gang_first(state: State, earlier: Sequence[Placed], first: Placed) -> list[Placed] | None:
    """Return plans in which the gang has its best place and the others fit around it. This is quick."""
    plans = [first]
    for old in earlier:
        state = state.change(plans[-1].claims(state.now))
        new = solve(state, old.gang)
        if not isinstance(new, Placed) or any(a > b for a, b in zip(new.spread, old.spread, strict=True)):
            return None
        plans.append(replace(old, spots=new.spots, spread=new.spread))
    return [*plans[1:], first]
