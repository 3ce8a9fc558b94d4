"""Takes the input of a planning pass from a ClusterCache."""

import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

from huddle_operator import clock
from huddle_operator.api import names
from huddle_operator.api.reservation import Reservation
from huddle_operator.cache import history
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.evictable import Evictable, eviction_candidates
from huddle_operator.cache.settings import reservations
from huddle_operator.errors import InputError
from huddle_operator.read.kinds import CONFIG_MAP
from huddle_placement.model.gang import Gang
from huddle_placement.model.snapshot import Snapshot, Spares


def snapshot_of(cache: ClusterCache) -> Snapshot:
    """Return a snapshot of the whole queue, for a command that plans once."""
    gangs = gangs_to_plan(cache, cache.queue)
    snapshot = snapshot_for(cache, gangs)
    with suppress(InputError):  # the operator, too, starts afresh from a damaged history
        stored = cache.store.get(CONFIG_MAP, names.SYSTEM_NAMESPACE, history.NAME)
        snapshot = replace(snapshot, history=history.unpack(stored))
    if not (may_evict(gangs) or may_move_running(cache)):
        return snapshot
    evictable, budgets = eviction_candidates(cache)
    return replace(snapshot, evictable=evictable, budgets=budgets)


def snapshot_for(
    cache: ClusterCache,
    gangs: tuple[Gang, ...],
    evictable: Evictable | None = None,
    skip: Collection[str] = (),
) -> Snapshot:
    """Return a snapshot for these gangs. Those in `skip` are neither evicted nor moved, and keep their room."""
    return Snapshot(
        cache.room,
        gangs,
        clock.elapsed,
        tuple(reservations(cache.store, cache.levels)),
        evictable.without(skip) if evictable else {},
        dict(evictable.budgets) if evictable else {},
        cache.round_trips,
        tuple(pod for key, pods in cache.monitored.items() if key not in skip for pod in pods),
        history=cache.learner.history,
        teams=cache.teams.current(cache.room),
        past_use=cache.teams.past_use,
        growing=tuple(gang for key, gang in cache.growing.items() if key not in skip),
        requested_moves=dict(cache.requested_moves),
        spares=tuple(Spares(gang, cache.spares_of(key)) for key, gang in cache.with_spares.items()),
        ordering=tuple(cache.ordering.values()),
    )


def gangs_to_plan(cache: ClusterCache, keys: Iterable[str], skip: Collection[str] = ()) -> tuple[Gang, ...]:
    """Return those of these gangs that need a decision. A live shadow gang gets only one, like a real gang."""
    gangs = (cache.queue[key] for key in keys if key in cache.queue and key not in skip)
    return tuple(
        gang
        for gang in gangs
        if not (gang.policy.shadow and cache.live and all(pod.fixed or pod.held for pod in gang.pods))
    )


def may_evict(gangs: Iterable[Gang]) -> bool:
    """Return whether a pass over these gangs could evict a pod, and so needs to know the candidates."""
    return any(
        g.policy.preempts
        or g.may_move
        or (g.repair and g.restart_cost < math.inf)
        or (g.policy.moves_pods and g.bounds)
        for g in gangs
    )


def may_move_running(cache: ClusterCache) -> bool:
    """Return whether a pass needs to know the candidates whatever its queue, to look after gangs that run."""
    windows = (each.spec.maintenance for each in cache.store.models(Reservation).values())
    return bool(
        cache.teams.declared or cache.requested_moves or cache.with_spares or cache.learner.priced
    ) or any(windows)
