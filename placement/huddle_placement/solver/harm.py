"""Rule 3: among placements of equal spread, the one that leaves most for later jobs. A heuristic."""

import numpy as np

from huddle_placement.cluster import Ints, is_accelerator
from huddle_placement.solver.fragmentation import share_harm
from huddle_placement.solver.problem import Batch, Problem

_STEPS = 8  # a node's free share is measured in eighths


def harm(problem: Problem, batch: Batch) -> list[Ints]:
    """By depth and domain, what using it costs. Fuller is cheaper, and a node's state outweighs a rack's."""
    room, tree = problem.scene.room, problem.tree
    requests = dict(batch.shape.requests)
    scarce = next(
        (name for name in requests if is_accelerator(name)), "cpu" if "cpu" in requests else "memory"
    )
    offered = np.maximum(room.cluster.allocatable(scarce), 1)
    free = np.where(batch.room_for > 0, np.ceil(room.free(scarce).clip(0) / offered * _STEPS), 0).astype(
        np.int64
    )

    by_node = share_harm(problem, batch) if batch.shape.asks else free.copy()
    for name in room.cluster.accelerators():
        if name not in requests and not batch.shape.asks:  # its CPU and memory could strand them
            by_node += (room.free(name) > 0) * 2 * _STEPS
    if problem.gang.policy.cloud is not None and not batch.shape.bounds:
        by_node += ~room.cluster.matching(problem.gang.policy.cloud) * (1 + by_node.max(initial=0))

    levels = [tree.totals(depth, free) for depth in range(len(tree.levels) - 1)] + [by_node[tree.order]]
    scale = 1
    for depth in tree.distinct:
        levels[depth] = levels[depth] * scale
        scale += (
            int(levels[depth].max(initial=0)) // _STEPS * (_STEPS if depth == tree.distinct[-2:][0] else 1)
        )
    return [amounts * (depth in tree.distinct) for depth, amounts in enumerate(levels)]
