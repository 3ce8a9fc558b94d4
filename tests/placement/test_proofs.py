"""The same input gives the same plan, and a plan says how good it is known to be."""

import itertools
import random
from dataclasses import replace

import pytest

from huddle_placement.model.cluster import resources
from huddle_placement.model.gang import Shape, Together
from huddle_placement.model.plan import Placed, Reason
from huddle_placement.model.state import State
from huddle_placement.solver.solve import solve
from tests.placement.clusters import BLOCK, GPU, RACK, busy, gang, nodes, plan, shape, state


def out_of_time(given: State) -> State:
    """Each look at the stopwatch finds an hour gone."""
    return replace(given, snapshot=replace(given.snapshot, stopwatch=itertools.count(0.0, 3600.0).__next__))


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_the_input_does_not_matter(seed: int) -> None:
    rng = random.Random(seed)
    cluster = nodes([3, 3, 2], [4, 4], [2, 2])
    claims = [c for n in rng.sample(cluster, 8) for c in busy(n.name, n.name, gpus=rng.choice([2, 4, 8]))]
    gangs = [
        gang("alike", 3),
        gang("unlike", [shape(5), shape(5), shape(3), shape(2)], required=BLOCK),
        gang("segments", [shape(4)] * 4, segment=(2, RACK)),
        gang("pipelines", [shape(4)] * 4, pipeline_size=2),
        gang("too large", 12),
    ]

    def outcome() -> dict[str, object]:
        return {name: replace(d, seconds=0) for name, d in plan(cluster, gangs, claims).items()}

    first = outcome()
    assert sum(isinstance(decision, Placed) for decision in first.values()) == 4
    for _ in range(3):
        for items in (cluster, claims, gangs):
            rng.shuffle(items)
        assert outcome() == first


def test_like_pods_are_proven_with_no_time_at_all() -> None:
    # b1: [oo] [oo] [oo] [oo]    b2: [ooooo] [oooo]
    placed = solve(out_of_time(state(nodes([2, 2, 2, 2], [5, 4]))), gang("g", 8))
    assert (placed.spread, placed.lower_bound, placed.optimal) == ((1, 2, 8), (1, 2, 8), True)


def test_a_time_out_gives_the_best_plan_so_far_and_its_gap() -> None:
    # [oo] [oo]: 5 + 3 fills a node, so two nodes are enough
    given, job = state(nodes([2, 2])), gang("g", [shape(5), shape(5), shape(3), shape(3)])
    hurried, best = solve(out_of_time(given), job), solve(given, job)
    assert (best.spread, best.optimal) == ((1, 1, 2), True)
    assert not hurried.optimal and hurried.lower_bound <= best.spread < hurried.spread
    assert not list(given.violations(job, hurried.spots))


def test_a_time_out_with_no_plan_is_not_called_no_room() -> None:
    # [oooooo] [oooo]: roles of 4, 3 and 3 that each need a rack, which they do not get in rank order
    roles = [Together(RACK, tuple(ranks), len(ranks)) for ranks in (range(4), range(4, 7), range(7, 10))]
    given, job = state(nodes([6, 4])), gang("g", 10, together=roles)
    assert solve(out_of_time(given), job).reason is Reason.UNDECIDED
    assert solve(given, job).optimal


def test_a_gang_with_a_shape_for_each_pod_is_proven_with_no_search() -> None:
    # 2 blocks of 4 racks of 16: the pods differ only in a CPU request that never binds
    given = state(nodes([16] * 4, [16] * 4))
    job = gang("g", [Shape(resources({GPU: 8, "cpu": 1 + rank})) for rank in range(70)])
    placed = solve(out_of_time(given), job)
    assert (placed.spread, placed.optimal) == ((2, 5, 70), True)


def test_with_nested_segments_the_rule_that_fails_is_named() -> None:
    # b1: [oo] [oo] [oo]    b2: [oo]: pairs fit the racks, but only one block holds a segment of 4
    ranks = tuple(range(8))
    job = gang("g", 8, together=[Together(BLOCK, ranks, 4), Together(RACK, ranks, 2)])
    assert plan(nodes([2, 2, 2], [2]), [job])["g"].shortage.segment == (4, BLOCK)
    assert plan(nodes([3, 1], [3, 1]), [job])["g"].shortage.segment == (2, RACK)
