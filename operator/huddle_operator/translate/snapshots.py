"""A World as the Snapshot that `decide` takes."""

import time
from collections.abc import Collection

from huddle_operator.translate import config
from huddle_operator.translate.tenants import tenants_of
from huddle_operator.translate.view import View
from huddle_operator.translate.world import World
from huddle_placement.snapshot import Snapshot


def snapshot_of(world: World, skip: Collection[str] = ()) -> Snapshot:
    """`skip` are gangs to leave alone. What they hold still counts."""
    views = [view for key, view in world.views.items() if key not in skip]
    gangs = tuple(
        view.gang for view in views if view.gang and view.needs_placing and not _shadowed(world, view)
    )
    displacing = any(g.policy.preempts or g.may_move or (g.policy.moves_pods and g.bounds) for g in gangs)
    tenants, budgets = tenants_of(world) if displacing else ({}, {})
    return Snapshot(
        world.room,
        gangs,
        time.perf_counter,
        tuple(config.reservations(world.store, world.levels)),
        {holder: tenant for holder, tenant in tenants.items() if holder not in skip},
        budgets,
        world.round_trips,
        tuple(resident for view in views for resident in view.residents),
    )


def _shadowed(world: World, view: View) -> bool:
    """A shadow gang is planned once, as a real one would be."""
    record = world.records.get(view.id.key)
    if not (world.live and record and view.gang and view.gang.policy.shadow):
        return False
    return all(pod.fixed or pod.held for pod in view.gang.pods)
