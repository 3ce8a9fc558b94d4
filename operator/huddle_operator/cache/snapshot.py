"""A ClusterCache as the Snapshot that `decide` takes."""

import time
from collections.abc import Collection

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.evictable import eviction_candidates
from huddle_operator.cache.settings import reservations
from huddle_operator.gangs.state import GangState
from huddle_placement.model.snapshot import Snapshot


def snapshot_of(cache: ClusterCache, skip: Collection[str] = ()) -> Snapshot:
    """`skip` are gangs to leave alone. What they hold still counts."""
    views = [gang_state for key, gang_state in cache.gang_states.items() if key not in skip]
    gangs = tuple(
        gang_state.gang
        for gang_state in views
        if gang_state.gang and gang_state.needs_placing and not _shadowed(cache, gang_state)
    )
    displacing = any(g.policy.preempts or g.may_move or (g.policy.moves_pods and g.bounds) for g in gangs)
    evictable, budgets = eviction_candidates(cache) if displacing else ({}, {})
    return Snapshot(
        cache.room,
        gangs,
        time.perf_counter,
        tuple(reservations(cache.store, cache.levels)),
        {holder: tenant for holder, tenant in evictable.items() if holder not in skip},
        budgets,
        cache.round_trips,
        tuple(monitored_pod for gang_state in views for monitored_pod in gang_state.monitored),
    )


def _shadowed(cache: ClusterCache, gang_state: GangState) -> bool:
    """A shadow gang is planned once, as a real one would be."""
    record = cache.records.get(gang_state.id.key)
    if not (cache.live and record and gang_state.gang and gang_state.gang.policy.shadow):
        return False
    return all(pod.fixed or pod.held for pod in gang_state.gang.pods)
