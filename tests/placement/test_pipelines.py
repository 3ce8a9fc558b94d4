"""Ranks as a matrix: rows are pipelines, and columns are data-parallel groups."""

import itertools
import random
from dataclasses import replace

import pytest

from huddle_placement.solver.solve import solve
from tests.placement.clusters import POLICY, gang, nodes, plan, state, where


def measure(names: list[str], width: int, weight: int) -> tuple[int, ...]:
    """For blocks and then racks, the weighted sum of the worst row's and the worst column's spread."""
    rows = [names[first : first + width] for first in range(0, len(names), width)]

    def worst(groups: list[list[str]], prefix: int) -> int:
        return max(len({name[:prefix] for name in group}) for group in groups)

    columns = [names[first::width] for first in range(width)]
    return tuple(weight * worst(rows, prefix) + (100 - weight) * worst(columns, prefix) for prefix in (2, 5))


@pytest.mark.parametrize(("weight", "together"), [(90, [(0, 1), (2, 3)]), (10, [(0, 2), (1, 3)])])
def test_the_weight_says_whether_rows_or_columns_share_a_rack(
    weight: int, together: list[tuple[int, int]]
) -> None:
    # [oo] [oo]
    job = gang("g", 4, pipeline_size=2, policy=replace(POLICY, pipeline_weight=weight))
    placed = plan(nodes([2, 2]), [job])["g"]
    assert placed.optimal and all(where(placed)[a][:5] == where(placed)[b][:5] for a, b in together)


def test_square_tiles_beat_both_rows_and_columns() -> None:
    # [oooo] x 4: a row or a column in one rack makes the other span four; 2 x 2 tiles make both span two
    job = gang("g", 16, pipeline_size=4, policy=replace(POLICY, pipeline_weight=50))
    assert measure(where(plan(nodes([4] * 4), [job])["g"]), 4, 50) == (100, 200)


@pytest.mark.parametrize("seed", range(25))
def test_never_worse_than_rows_or_columns_even_out_of_time(seed: int) -> None:
    rng = random.Random(seed)
    given = state(nodes(*[[rng.randint(3, 7) for _ in range(3)] for _ in range(3)]))
    width, height, weight = rng.randint(2, 5), rng.randint(2, 5), rng.choice([0, 30, 70, 100])
    by_rows = where(solve(given, gang("g", width * height)))
    by_columns = [by_rows[column * height + row] for row in range(height) for column in range(width)]
    job = gang("g", width * height, pipeline_size=width, policy=replace(POLICY, pipeline_weight=weight))
    placed = solve(
        replace(given, snapshot=replace(given.snapshot, stopwatch=itertools.count(0.0, 3600.0).__next__)), job
    )
    assert measure(where(placed), width, weight) <= min(
        measure(n, width, weight) for n in (by_rows, by_columns)
    )
