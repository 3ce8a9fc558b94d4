"""What happens to a gang that would pass its team's limit: it waits, or it preempts within the team."""

from dataclasses import replace
from functools import partial

from huddle_placement.actions.background import continued_in_background
from huddle_placement.actions.base import Offers
from huddle_placement.actions.under_quota import on_nodes, with_least_lost_work
from huddle_placement.actions.victims import EvictionPool, offer_victims
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import EvictionCause, Placed, Reason, Waiting
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.teams.standing import standing_of


def wait_for_limits(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Make the gang wait if it would pass a limit on every node that it could use."""
    if why is None and state.snapshot.teams and state.snapshot.teams.limited:
        standing = standing_of(state.seen_by(gang), gang)
        if standing.is_over_limit:
            overrun = next(each for pool, each in standing.overruns if pool & standing.closed[0])
            yield Waiting(gang, Reason.OVER_LIMIT, overrun=overrun)


def preempt_at_limit(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Make room under the limit by evicting gangs of the same team that have a lower priority."""
    at_limit = why and why.reason is Reason.OVER_LIMIT
    if why and at_limit and gang.policy.preempts and state.snapshot.lowest_priority < gang.priority:
        yield from _search(state, gang, why, memory)


@continued_in_background
def _search(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    assert why is not None
    find = partial(_with_lowest_priorities, gang=gang)
    return offer_victims(state, replace(why, gang=gang), memory, EvictionCause.PREEMPTED, find)


def _with_lowest_priorities(pool: EvictionPool, gang: Gang) -> Placed | None:
    cause, standing = EvictionCause.PREEMPTED, standing_of(pool.state, gang)
    priorities = {holder: pool.evictable[holder].priority for holder in pool.in_reach(gang, cause)}
    for top in sorted(set(priorities.values())):
        takes = {holder: dict[str, int]() for holder, priority in priorities.items() if priority <= top}
        for option in standing.options:
            confined = on_nodes(pool, gang, standing.staying.teams.nodes_in(pool.state.cluster, option.cells))
            if plan := with_least_lost_work(pool, confined, option.charge, cause, takes, {}):
                return replace(plan, gang=gang)
    return None
