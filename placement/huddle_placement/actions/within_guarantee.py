"""Steers a gang to the nodes where its team's guarantee covers it, so that it cannot be reclaimed later."""

import math
from dataclasses import replace
from functools import reduce
from operator import or_

from huddle_placement.actions.allocate import require_preferred_level
from huddle_placement.actions.base import Action, Offers
from huddle_placement.actions.reclaim_ways import reclaimed_place
from huddle_placement.actions.victims import EvictionPool
from huddle_placement.guards.between_teams import may_reclaim
from huddle_placement.model.cluster import Mask
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Placed, Proposal, Waiting
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.solver.solve import solve
from huddle_placement.teams.standing import standing_of


def on_safe_nodes(action: Action) -> Action:
    """Return the action with a safer offer put before each placement that it finds in the free room."""

    def steered(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
        offers = action(state, gang, why, memory)
        teams = state.snapshot.teams
        return _steer(state, offers) if teams and not (why or teams.is_uniform) else offers

    return steered


def _steer(state: State, offers: Offers) -> Offers:
    for offer in offers:
        if isinstance(offer, Proposal) and len(offer.plans) == 1 and not offer.all_evictions:
            (plan,) = offer.plans
            if safer := _safer(state.seen_by(plan.gang).with_patience(), plan):
                yield Proposal.of(safer)
        yield offer


def safe_nodes(state: State, gang: Gang) -> Mask:
    """Return the nodes that are promised to no other team, and where a guarantee covers the gang, if any does."""
    standing = standing_of(state, gang)
    teams, cluster = standing.staying.teams, state.cluster
    safe = ~teams.promised_to_others(cluster, standing.path)
    if standing.covered:
        best = (option for option in standing.options if option.covered == standing.covered)
        safe &= teams.nodes_in(cluster, (cell for option in best for cell in option.cells))
    return safe


def as_safe_as(state: State, plan: Placed) -> Gang:
    """Return the plan's gang, confined so that another place uses the same guarantees and is no easier to lose.

    `state` must not hold the plan. A gang that no guarantee could cover is returned as it is.
    """
    gang, cluster, teams = plan.gang, state.cluster, state.snapshot.teams
    if not teams or teams.is_uniform or not (standing := standing_of(state, gang)).covered:
        return gang
    used = cluster.named(spot.node for spot in plan.spots)
    alike = (teams.nodes_in(cluster, option.cells) for option in standing.options)
    nodes = reduce(or_, (each for each in alike if (each & used).any()), used)
    promised = teams.promised_to_others(cluster, standing.path)
    return gang.confined(cluster.names(nodes if (used & promised).any() else nodes & ~promised), "guarantee")


def _safer(state: State, plan: Placed) -> Placed | None:
    """A gang that borrows anyway only keeps out of promised domains, and only if that costs it no spread."""
    gang, cluster, standing = plan.gang, state.cluster, standing_of(state, plan.gang)
    teams, covered = standing.staying.teams, standing.covered
    safe, unpromised = safe_nodes(state, gang), ~teams.promised_to_others(cluster, standing.path)
    used = [
        cluster.index[plan.spots[rank].node]
        for rank in gang.unplaced
        if plan.spots[rank].node in cluster.index
    ]
    if safe[used].all() or not safe.any():
        return None
    found = solve(state, require_preferred_level(state, gang).confined(cluster.names(safe), "guarantee"))
    if isinstance(found, Placed) and (covered or found.spread <= plan.spread):
        optimal = plan.optimal and found.spread == plan.spread and not gang.pipeline_size
        return replace(found, gang=gang, optimal=optimal, lower_bound=plan.lower_bound)
    could_lose_its_run = not unpromised[used].all() and gang.restart_cost == math.inf  # if the owner returns
    if covered and could_lose_its_run and may_reclaim(teams, gang):
        later = state.after_evictions()
        return reclaimed_place(later, EvictionPool(later, shrinking=True), gang, safe)
    return None
