"""What happens to a gang that would pass its team's limit: it waits, or it preempts within the team.

Say that a team has a limit of 32 GPUs, and a gang of 32 waits. Smaller gangs would take each part of the limit as
it comes free. So once that gang starves, the gangs behind it wait too. It holds no node, so no other team loses room.
"""

from dataclasses import replace
from functools import partial

from huddle_placement.actions.background import continued_in_background
from huddle_placement.actions.base import Offers
from huddle_placement.actions.under_quota import on_nodes, with_least_lost_work
from huddle_placement.actions.victims import EvictionPool, offer_victims
from huddle_placement.diagnose import never_fits
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import EvictionCause, Placed, Reason, Waiting
from huddle_placement.model.state import State
from huddle_placement.model.teams import Path
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.teams.standing import Standing, ignores_limits, standing_of


class _Starving(dict[Path, tuple[Gang, Standing]]):
    """The first gang of each team that starves under the team's own limit, in the current pass."""


def wait_for_limits(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Make the gang wait if it would pass a limit on every node that it could use, or delay one that starves."""
    if why is None and state.snapshot.teams and state.snapshot.teams.limited:
        standing, starving = standing_of(state.seen_by(gang), gang), memory.this_pass.of(_Starving)
        if standing.is_over_limit:
            if standing.path not in starving and _keeps_its_place(state, gang, standing):
                starving[standing.path] = gang, standing
            overrun = next(each for pool, each in standing.overruns if pool & standing.closed[0])
            yield Waiting(gang, Reason.OVER_LIMIT, overrun=overrun)
        elif standing.path in starving and not ignores_limits(gang):
            yield from _behind(gang, standing, *starving[standing.path])


def _keeps_its_place(state: State, gang: Gang, standing: Standing) -> bool:
    """Return whether the gang starves, and could run once its own team has freed enough.

    Under a parent's limit, what the team's other gangs left free would go to a sibling.
    """
    if state.now < gang.starves_at or gang.policy.shadow or not gang.policy.max_holds:
        return False
    overruns = [each for _, each in standing.overruns]
    return (
        any(each.team == standing.path[-1] for each in overruns)
        and all(each.wanted <= each.limit for each in overruns)
        and never_fits(state.with_patience(), gang) is False
    )


def _behind(gang: Gang, standing: Standing, first: Gang, its: Standing) -> Offers:
    """Make the gang wait if, on every node that it could use, it would take of a limit that `first` waits under."""
    awaited = [
        (pool, each)
        for pool, each in its.overruns
        if each.team == standing.path[-1] and standing.demand.amounts[each.resource]
    ]
    cells = standing.demand.cells
    if first.key != gang.key and cells and all(any(cell & pool for pool, _ in awaited) for cell in cells):
        overrun = next(each for pool, each in awaited if pool & cells[0])
        yield Waiting(gang, Reason.OVER_LIMIT, overrun=overrun, behind=first.key)


def preempt_at_limit(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Make room under the limit by evicting gangs of the same team that have a lower priority."""
    at_limit = why and why.reason is Reason.OVER_LIMIT and not why.behind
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
