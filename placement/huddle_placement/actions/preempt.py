"""Makes room for a gang by evicting holders of lower priority."""

import bisect
from dataclasses import replace
from functools import cache, partial

from huddle_placement.actions.base import Offers
from huddle_placement.actions.victims import CHOOSING_SHARE, EvictionPool, offer_victims
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import SHORT_OF_ROOM, EvictionCause, Placed, Waiting
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.solver.victims import cheapest


def preempt(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    if gang.policy.preempts and why and why.reason in SHORT_OF_ROOM and _anyone_to_go(state, gang):
        find = partial(with_cheapest_victims, gang=gang)
        yield from offer_victims(state, replace(why, gang=gang), memory, EvictionCause.PREEMPTED, find)


def _anyone_to_go(state: State, gang: Gang) -> bool:
    """Return whether any pod has a lower priority or is leaving. This spares a long queue the search."""
    leaving = state.room.memo(
        "any leaving", lambda: any(c.leaving for c in state.room.special_claims.values())
    )
    return leaving or state.snapshot.lowest_priority < gang.priority


def with_cheapest_victims(pool: EvictionPool, gang: Gang) -> Placed | None:
    """Return the placement with the cheapest victims.

    Those have the lowest top priority. Among such sets, the fewest would fail, and then the least work is lost.
    """
    state, cause = pool.state, EvictionCause.PREEMPTED
    deadline = state.stopwatch() + state.time_limit(gang) * CHOOSING_SHARE
    ranked = sorted(pool.in_reach(gang, cause), key=pool.harm)
    priorities = [pool.evictable[holder].priority for holder in ranked]
    if not (found := _fewest_in_order(pool, gang, ranked, deadline)):
        return None
    start = pool.needed(found[0], ranked[: found[1]])
    known = start if pool.allows(start) else None
    for top in sorted(set(priorities[max(found[1] - 1, 0) :])):  # budgets may force a higher one
        candidates = pool.by_harm(ranked[: bisect.bisect_right(priorities, top)])
        victims, sure, _ = cheapest(state, gang, candidates, pool.budgets, known, deadline)
        if victims is not None and (placed := pool.place(gang, victims)):
            return pool.evicting(
                placed, pool.needed(placed, victims), cause, proven=sure and not pool.timed_out
            )
        pool.timed_out |= not sure
        if state.stopwatch() > deadline:
            pool.timed_out = True
            break
    return None


def _fewest_in_order(
    pool: EvictionPool, gang: Gang, ranked: list[str], deadline: float
) -> tuple[Placed, int] | None:
    """Return how many holders must go, taken from the front, for the gang to fit, with such a placement.

    Once a solve has timed out and the deadline has passed, the least count that has fitted so far will do.
    """
    fit = cache(lambda count: pool.place(gang, ranked[:count], first_fit=True))
    # A gang with an affinity or a bound may need some of the holders to stay, so more room can be worse.
    counts = [len(ranked)]
    if not all(shape.needs_only_room for shape in gang.by_shape):
        counts += [1 << power for power in reversed(range(len(ranked).bit_length()))]
    if not ranked or (enough := next(filter(fit, counts), None)) is None:
        return None
    too_few = -1
    while enough - too_few > 1 and not (pool.timed_out and pool.state.stopwatch() > deadline):
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if fit(middle) else (middle, enough)
    return (placed, enough) if (placed := fit(enough)) else None
