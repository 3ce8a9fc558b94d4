"""The JSON of `huddle top`: the capacity along the tree, and the running jobs that are scattered."""

from collections.abc import Sequence

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.settings import reservations
from huddle_operator.raw import Json
from huddle_operator.report.capacity import HELD_FOR, Use, summed, uses_by_node, with_holds
from huddle_operator.report.spread import RunningJob, Spreads
from huddle_operator.report.usage import Meter, units
from huddle_placement.model.cluster import Level, Tree
from huddle_placement.model.ledger import LedgerView


def present_room(cache: ClusterCache, now: float) -> LedgerView:
    """Return the ledger, with open reservations and the nodes that the records hold for starving gangs."""
    wanted = tuple(reservations(cache.store, cache.levels))
    return with_holds(cache.room, wanted, cache.records, cache.gang_states, now)


def capacity(cache: ClusterCache, room: LedgerView, deepest: Level | None) -> Json:
    """Return the capacity. Domains are listed down to `deepest`, or else to the last level that groups nodes."""
    tree = room.cluster.tree(cache.levels)
    whole, by_level = summed(tree, uses_by_node(room, _spares(cache)))
    depths = tree.distinct[:-1] or tree.distinct
    if deepest:
        depths = [*(depth for depth in tree.distinct if depth < tree.depth(deepest)), tree.depth(deepest)]
    in_tree_order = sorted(
        (start, depth, domain) for depth in depths for domain, start in enumerate(tree.starts[depth].tolist())
    )
    domains = [
        {"level": tree.levels[depth].name, "path": tree.path(depth, domain)}
        | _figures(use)
        | {"heldFor": _held_for(use)}
        for _, depth, domain in in_tree_order
        if (use := by_level[depth][domain]).total
    ]
    return {
        "unit": Meter(room.cluster).unit,
        "cluster": _figures(whole),
        "heldFor": _held_for(whole),
        "gangsWaiting": sum(
            any(pod.gated for pod in gang_state.pods) for gang_state in cache.gang_states.values()
        ),
        "levels": [_level(tree, depth, uses) for depth, uses in enumerate(by_level)],
        "domains": domains,
    }


def scattering(cache: ClusterCache, room: LedgerView) -> Json:
    """Return the running jobs that use more domains than they need, those with the most GPUs first."""
    spreads = Spreads(room, cache.levels, cache.gang_states, _spares(cache))
    jobs = sorted(spreads.jobs(), key=lambda job: (-job.amount, job.holder))
    return {
        "multiNodeJobs": len(jobs),
        "scatteredJobs": [_job(cache, job, spreads.tighter_now(job)) for job in jobs if job.is_scattered],
    }


def _job(cache: ClusterCache, job: RunningJob, tighter: Sequence[int] | None) -> Json:
    def by_label(spread: Sequence[int]) -> dict[str, int]:
        return {level.label: count for level, count in zip(cache.levels, spread, strict=True)}

    namespace, kind, name, _ = job.holder.split("/", 3)
    return {
        "namespace": namespace,
        "name": name,
        "kind": kind,
        "gated": job.holder in cache.gang_states,
        "pods": len(job.claims),
        "gpus": units(job.amount),
        "spread": by_label(job.used),
        "least": by_label(job.least),
        "tighterNow": by_label(tighter) if tighter else None,
    }


def _spares(cache: ClusterCache) -> set[str]:
    return {node for key in cache.with_spares for node in cache.spares_of(key)}


def _figures(use: Use) -> Json:
    amounts = {name: units(getattr(use, name)) for name in ("total", "free", "used", "held", "down")}
    return {"nodes": use.nodes, "freeNodes": use.free_nodes, **amounts}


def _held_for(use: Use) -> Json:
    return {name: units(getattr(use, name)) for name in HELD_FOR}


def _level(tree: Tree, depth: int, uses: list[Use]) -> Json:
    """Return a level's row, with the most whole nodes and the most GPUs that are free in one domain."""
    best = max(range(len(uses)), key=lambda i: (uses[i].free_nodes, uses[i].free), default=None)
    nodes = 0 if best is None else uses[best].free_nodes
    return {
        "name": tree.levels[depth].name,
        "nodeLabel": tree.levels[depth].label,
        "domains": sum(use.total > 0 for use in uses),
        "largestGang": {
            "nodes": nodes,
            "domain": tree.path(depth, best) if nodes and best is not None else None,
        },
        "mostFree": units(max((use.free for use in uses), default=0)),
    }
