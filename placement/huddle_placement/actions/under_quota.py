"""Chooses victims under quota and topology together, in one solve, for the least lost work."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from huddle_placement.actions.victims import CHOOSING_SHARE, EvictionPool
from huddle_placement.model.cluster import Mask
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import EvictionCause, Placed
from huddle_placement.solver.victims import cheapest
from huddle_placement.teams.amounts import Charge, charge_of
from huddle_placement.teams.holders import holders_of
from huddle_placement.teams.standing import ignores_limits, overruns
from huddle_placement.teams.usage import usage_in


def on_nodes(pool: EvictionPool, gang: Gang, nodes: Mask) -> Gang:
    """Return the gang, allowed on these nodes only."""
    return gang if np.all(nodes) else gang.confined(pool.state.cluster.names(nodes), "team's pool")


def with_least_lost_work(
    pool: EvictionPool,
    gang: Gang,
    charge: Charge,
    cause: EvictionCause,
    takes: Mapping[str, Mapping[str, int]],
    caps: Mapping[str, int],
) -> Placed | None:
    """Return the gang's placement with the cheapest victims that leave it room, and room under its limits.

    `charge` is what the gang would count for. The victims are chosen among the holders in `takes`, and
    together take no more than `caps` of anything.
    """
    state = pool.state
    takes = {h: its for h, its in takes.items() if all(part in takes for part in pool.with_parts([h]))}
    frees, needs = _under_limits(pool, gang, charge, takes)
    if any(sum(each.get(key, 0) for each in frees.values()) > need for key, need in needs.items()):
        return None
    if not (takes and (enough := pool.place(gang, takes, first_fit=True))):
        return None
    candidates = {
        holder: replace(each, disruptions={**each.disruptions, **takes[holder], **frees.get(holder, {})})
        for holder, each in pool.by_harm(takes).items()
    }
    budgets, known = {**pool.budgets, **caps, **needs}, pool.needed(enough, takes)
    is_allowed = all(
        sum(candidates[holder].disruptions.get(key, 0) for holder in known) <= budgets[key]
        for key in {*needs, *(key for holder in known for key in candidates[holder].disruptions)}
    )
    deadline = state.stopwatch() + state.time_limit(gang) * CHOOSING_SHARE
    victims, sure, gap = cheapest(state, gang, candidates, budgets, known if is_allowed else None, deadline)
    if victims is None or not (placed := pool.place(gang, victims)):
        pool.timed_out |= not sure
        return None
    needed = victims if needs else pool.needed(placed, victims)
    return replace(pool.evicting(placed, needed, cause, proven=sure and not pool.timed_out), victims_gap=gap)


def _under_limits(
    pool: EvictionPool, gang: Gang, charge: Charge, holders: Collection[str]
) -> tuple[dict[str, dict[str, int]], dict[str, int]]:
    """Return what each holder frees under each limit that the gang would pass, and how much must be freed.

    Both are negative, so that "at least" reads as "at most", like a budget.
    """
    state, teams = pool.state, pool.state.snapshot.teams
    assert teams is not None
    path, known = teams.path(gang.namespace, gang.team), holders_of(state.snapshot)
    frees: dict[str, dict[str, int]] = {}
    needs: dict[str, int] = {}
    for bit, over in () if ignores_limits(gang) else overruns(usage_in(state).taken, path, charge):
        needs[key := f"limit {len(needs)}"] = over.limit - over.used - over.wanted
        for holder in (holder for holder in holders if over.team in known[pool.owner(holder)].path):
            its = charge_of(teams, state.cluster, pool.claims[holder]).items()
            freed = sum(amount for (cell, name), amount in its if name == over.resource and cell & bit)
            frees.setdefault(holder, {})[key] = -freed
    return frees, needs
