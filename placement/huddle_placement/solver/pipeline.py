"""Treats the ranks as a matrix, in which each row is a pipeline and each column a data-parallel group."""

import math
from collections.abc import Iterator

import numpy as np

from huddle_placement.model.cluster import Ints, Tree
from huddle_placement.solver.problem import Assignment, Problem

_MOST_BANDS = 24


def measured_depths(problem: Problem) -> list[int]:
    """Return the levels at which pipelines are measured: those that group nodes, or else the node level."""
    if not problem.gang.pipeline_size:
        return []
    return problem.tree.distinct[:-1] or problem.tree.distinct


def measure(problem: Problem, assignment: Assignment) -> tuple[int, ...]:
    """Return, for each measured level, the weighted sum of the worst row's and the worst column's spread."""
    gang, scores = problem.gang, []
    for depth in measured_depths(problem):
        cells = np.full(len(gang.pods), -1)
        cells[list(assignment)] = problem.tree.domain[depth][list(assignment.values())]
        matrix = cells.reshape(-1, gang.pipeline_size)
        weight = gang.policy.pipeline_weight
        scores.append(weight * _worst(matrix) + (100 - weight) * _worst(matrix.T))
    return tuple(scores)


def _worst(matrix: Ints) -> int:
    rows = np.sort(matrix, axis=1)
    return int(((np.diff(rows, axis=1) != 0).sum(axis=1) + (rows[:, 0] >= 0)).max())


def least_measure(problem: Problem, room_for: Ints) -> tuple[int, ...]:
    """Return a lower bound on `measure`, for each level by itself.

    A domain with s pods touches r rows and c columns with rc >= s. Summed over domains, by Cauchy and
    Schwarz, p * q * pods >= (sum of sqrt(s)) ** 2 where p and q are the worst spreads; and that sum is
    least when the largest domains are filled first.
    """
    gang, bounds = problem.gang, []
    width, weight = gang.pipeline_size, gang.policy.pipeline_weight
    for depth in measured_depths(problem):
        pods = len(gang.pods)
        if len(problem.fixed) + problem.size < pods:  # a released pod's node is unknown
            bounds.append(0)
            continue
        sizes = _largest_first(problem.tree, depth, room_for, problem.anchors, pods)
        product = np.sqrt(sizes).sum() ** 2 / pods
        least_p, least_q = (int(np.searchsorted(sizes.cumsum(), n)) + 1 for n in (width, pods // width))
        options = ((p, max(least_q, math.ceil(product / p - 1e-9))) for p in range(least_p, width + 1))
        bounds.append(
            min((weight * p + (100 - weight) * q for p, q in options if q * width <= pods), default=0)
        )
    return tuple(bounds)


def _largest_first(tree: Tree, depth: int, room_for: Ints, anchors: Ints, pods: int) -> Ints:
    held = np.sort(tree.totals(depth, room_for + np.bincount(anchors, minlength=len(room_for))))[::-1]
    sizes: Ints = np.diff(np.minimum(held.cumsum(), pods), prepend=0)
    return sizes


def tile_sizes(problem: Problem) -> list[int]:
    """Return the sizes of the rectangles that tile the matrix. A domain does well to hold a multiple of one."""
    width = problem.gang.pipeline_size
    height = len(problem.gang.pods) // width
    return sorted({h * w for h in _divisors(height) for w in _divisors(width)} - {1})


def _divisors(number: int) -> list[int]:
    return [d for d in range(1, number + 1) if number % d == 0]


def layouts(problem: Problem) -> Iterator[list[int]]:
    """Yield orders in which to lay the ranks along the tree: by rows, by columns, and by bands of either."""
    matrix = np.arange(len(problem.gang.pods)).reshape(-1, problem.gang.pipeline_size)
    for side in (matrix, matrix.T):
        for band in sorted({*_divisors(len(side)), *range(1, min(len(side), 8) + 1)})[:_MOST_BANDS]:
            order = np.concatenate([side[top : top + band].T.ravel() for top in range(0, len(side), band)])
            yield [rank for rank in order.tolist() if not problem.gang.pods[rank].fixed]
