"""Keeps the placement that a gang already holds, for as long as it is valid."""

from dataclasses import replace

import numpy as np

from huddle_placement.actions.base import Offers
from huddle_placement.model.gang import Gang, PodPlacement
from huddle_placement.model.plan import Placed, Proposal, Waiting
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.solver.solve import solve


def keep(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    if stopped := state.why_stopped(gang):
        yield stopped
        return
    if not gang.replaces or not all(pod.fixed or pod.held for pod in gang.pods):
        return
    spots = tuple(PodPlacement(pod.fixed) if pod.fixed or not pod.held else pod.held for pod in gang.pods)
    cluster = state.cluster
    known = np.array([cluster.index[s.node] for s in spots if s.node in cluster.index], np.int64)
    spread = cluster.tree(gang.policy.levels).spread(known)
    may_improve = gang.repair and not (gang.starting or gang.failover or gang.pipeline_size)
    if may_improve and any(pod.exists and not pod.fixed for pod in gang.pods):
        fresh = solve(state.seen_by(gang), gang)
        if isinstance(fresh, Placed) and fresh.spread < spread:
            yield Proposal.of(fresh)
    kept = Placed(gang, spots, spread, spread, False, kept=True)
    yield Proposal.of(kept)
    yield Proposal.of(replace(kept, waits_for_room=True))
