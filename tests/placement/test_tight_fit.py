"""Rule 3: what is chosen among placements of equal spread."""

import pytest

from tests.placement.clusters import busy, gang, nodes, plan, shape, where


def test_a_small_pod_joins_a_used_node_whatever_its_rack() -> None:
    # [8]  [8 8 8 7] GPUs free
    placed = plan(nodes([1, 4]), [gang("g", [shape(1)])], busy("x", "b1-r2-n4", gpus=1))["g"]
    assert where(placed) == ["b1-r2-n4"]


def test_a_whole_rack_is_left_whole() -> None:
    # [oooo] [xxoo]
    placed = plan(nodes([4, 4]), [gang("g", 1)], busy("x", "b1-r2-n1", "b1-r2-n2"))["g"]
    assert where(placed) == ["b1-r2-n3"]


def test_a_small_rack_is_used_before_the_rest_of_a_large_one() -> None:
    # [xxoo] [oo]
    placed = plan(nodes([4, 2]), [gang("g", 2)], busy("x", "b1-r1-n1", "b1-r1-n2"))["g"]
    assert where(placed) == ["b1-r2-n1", "b1-r2-n2"]


def test_the_roomiest_block_is_spared() -> None:
    # b1: [oo] [oo] [oo] [oo]    b2: [oo]
    assert where(plan(nodes([2, 2, 2, 2], [2]), [gang("g", 2)])["g"]) == ["b2-r1-n1", "b2-r1-n2"]


@pytest.mark.parametrize(("lasting", "brief"), [("b1-r1", "b1-r2"), ("b1-r2", "b1-r1")])
def test_a_long_gang_sits_beside_another_long_one(lasting: str, brief: str) -> None:
    # [xo] [xo]
    claims = busy("x", f"{lasting}-n1", ends_at=1000) + busy("y", f"{brief}-n1", ends_at=10)
    assert where(plan(nodes([2, 2]), [gang("g", 1, duration=900)], claims)["g"]) == [f"{lasting}-n2"]
