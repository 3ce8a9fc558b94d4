"""Recalls a gang's spare nodes from their borrowers, when it needs them for a repair."""

import math
from dataclasses import replace

from huddle_placement.actions.base import Offers
from huddle_placement.actions.victims import EvictionPool
from huddle_placement.guards.permission import borrowers
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import SHORT_OF_ROOM, EvictionCause, Motive, Placed, Proposal, Waiting
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.solver.solve import solve


def give_back(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Offer the repair on spares that their borrowers must leave.

    A short borrower is left to finish. A movable one restarts elsewhere, or queues if it has no other place.
    """
    if not (why and why.reason in SHORT_OF_ROOM and (lent_to := borrowers(state, gang))):
        return
    pool, cause = EvictionPool(state.seen_by(gang).after_evictions().with_patience()), EvictionCause.PREEMPTED
    going: list[str] = []
    for holder in sorted(lent_to.intersection(pool.in_reach(gang, cause)), key=pool.harm):
        going += [holder] if pool.allows([*going, holder]) else []
        if placed := pool.place(gang, going):
            plan = pool.evicting(placed, pool.needed(placed, going), cause, proven=len(lent_to) == 1)
            yield Proposal.of(_resettled(pool, plan))
            break
    ends = (pool.evictable[holder].protected_until for holder in lent_to)
    if (unprotected := min((when for when in ends if when > state.now), default=math.inf)) < why.retry_at:
        yield replace(why, retry_at=unprotected)


def _resettled(pool: EvictionPool, plan: Placed) -> Placed:
    """Return the plan with a destination for each movable borrower that has one."""
    now = pool.state.now
    state, evictions = pool.without(plan.victims).change(plan.claims(now)), []
    for eviction in plan.evictions:
        victim, recall = pool.evictable[eviction.holder], replace(eviction, motive=Motive.SPARE)
        if (
            victim.restart
            and victim.may_be_moved
            and isinstance(found := solve(state, victim.restart), Placed)
        ):
            recall = replace(recall, cause=EvictionCause.MOVED, destination=found)
            state = state.change(recall.destination_claims(now))
        evictions.append(recall)
    return replace(plan, evictions=tuple(evictions))
