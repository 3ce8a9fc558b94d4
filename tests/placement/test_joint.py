"""Gangs that are ready in the same pass."""

from huddle_placement.model.plan import Placed, Waiting
from tests.placement.clusters import RACK, busy, gang, nodes, plan, shape, where


def test_three_rack_bound_gangs_all_run() -> None:
    # [oooooo] [oooo]
    gangs = [gang(name, size, required=RACK) for name, size in (("a", 3), ("b", 3), ("c", 4))]
    decisions = plan(nodes([6, 4]), gangs)
    assert {name: {node[:5] for node in where(d)} for name, d in decisions.items()} == {
        "a": {"b1-r1"},
        "b": {"b1-r1"},
        "c": {"b1-r2"},
    }
    assert len({node for d in decisions.values() for node in where(d)}) == 10


def test_an_arrangement_that_no_order_of_tightest_fits_finds() -> None:
    # [ooooooo] [oooooo]: 3 + 2 + 2, and 3 + 3
    gangs = [gang(f"g{i}", size, required=RACK) for i, size in enumerate((2, 3, 2, 3, 3))]
    decisions = plan(nodes([7, 6]), gangs).values()
    assert [d.spread[:2] for d in decisions] == [(1, 1)] * 5
    assert len({node for d in decisions for node in where(d)}) == 13


def test_small_pods_leave_a_node_for_the_larger() -> None:
    # [2 1 1] GPUs free
    claims = busy("x", "b1-r1-n1", gpus=6) + busy("x", "b1-r1-n2", "b1-r1-n3", gpus=7)
    decisions = plan(nodes([3]), [gang("a", [shape(1)] * 2), gang("b", [shape(2)])], claims)
    # Making room for b would spread a over two nodes, and a came first.
    assert where(decisions["a"]) == ["b1-r1-n1"] * 2 and isinstance(decisions["b"], Waiting)
    decisions = plan(
        nodes([3]), [gang("a", [shape(1)]), gang("b", [shape(1)]), gang("c", [shape(2)])], claims
    )
    assert where(decisions["c"]) == ["b1-r1-n1"]


def test_an_earlier_gang_is_not_dropped_for_two_later_ones() -> None:
    # [oooo]
    decisions = plan(nodes([4]), [gang("a", 3), gang("b", 2), gang("c", 2)])
    assert [isinstance(d, Placed) for d in decisions.values()] == [True, False, False]


def test_an_earlier_gang_is_not_spread_wider_for_a_later_one() -> None:
    # [oooo] [oo] [oo]
    decisions = plan(nodes([4, 2, 2]), [gang("a", 4), gang("b", 3, required=RACK)])
    assert decisions["a"].spread == (1, 1, 4) and isinstance(decisions["b"], Waiting)


def test_priority_goes_before_age() -> None:
    # [oo]
    decisions = plan(nodes([2]), [gang("old", 2, created=-9), gang("urgent", 2, priority=1)])
    assert isinstance(decisions["urgent"], Placed) and isinstance(decisions["old"], Waiting)
