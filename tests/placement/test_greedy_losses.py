"""Cases in which placing level by level, or set by set, goes wrong."""

from dataclasses import replace

from huddle_placement.model.cluster import NODE
from huddle_placement.model.gang import Pod, PodTerm, Together
from huddle_placement.model.plan import Placed
from huddle_placement.model.selectors import Requirement
from tests.placement.clusters import BLOCK, RACK, busy, gang, nodes, plan, shape, where


def racks(placed: Placed) -> list[str]:
    return [node[:5] for node in where(placed)]


def test_the_block_is_chosen_by_its_racks() -> None:
    # b1: [oo] [oo] [oo] [oo]    b2: [ooooo] [oooo]
    placed = plan(nodes([2, 2, 2, 2], [5, 4]), [gang("g", 8)])["g"]
    assert (placed.spread, placed.optimal) == ((1, 2, 8), True)


def test_the_blocks_are_chosen_by_their_racks_too() -> None:
    # b1: [o] [o] [o] [o]    b2: [ooo]    b3: [ooo]
    assert plan(nodes([1, 1, 1, 1], [3], [3]), [gang("g", 6)])["g"].spread == (2, 2, 6)


def test_roles_that_each_need_a_rack_are_fitted_together() -> None:
    # [oooooo] [oooo]
    roles = [Together(RACK, tuple(ranks), len(ranks)) for ranks in (range(3), range(3, 6), range(6, 10))]
    placed = plan(nodes([6, 4]), [gang("g", 10, together=roles)])["g"]
    assert racks(placed) == ["b1-r1"] * 6 + ["b1-r2"] * 4


def test_a_leader_does_not_take_the_room_of_a_worker() -> None:
    # [8 8 2] GPUs free
    job = gang("g", [shape(2), shape(8), shape(8)])
    placed = plan(nodes([3]), [job], busy("x", "b1-r1-n3", gpus=6))["g"]
    assert where(placed)[0] == "b1-r1-n3"


def test_a_split_is_even_where_segments_ask_for_it() -> None:
    # [oooooooooo] [oooooooooo]
    placed = plan(nodes([10, 10]), [gang("g", 12, segment=(6, RACK))])["g"]
    assert racks(placed) == ["b1-r1"] * 6 + ["b1-r2"] * 6


def test_segments_of_unlike_pods_do_not_straddle_racks() -> None:
    # [ooo] [ooo] [ooo]: two racks have the six nodes, but a rack takes only one segment of two nodes
    job = gang("g", [shape(8)] * 2 + [shape(4)] * 8, together=[Together(RACK, (0, 1), 2)])
    job = replace(job, together=(*job.together, Together(RACK, tuple(range(2, 10)), 4)))
    placed = plan(nodes([3, 3, 3]), [job])["g"]
    assert (placed.spread, placed.optimal) == ((1, 3, 6), True)


def test_a_required_block_and_few_racks_are_had_at_once() -> None:
    # b1: [o] [o] [o] [o]    b2: [ooo] [oo]
    assert plan(nodes([1, 1, 1, 1], [3, 2]), [gang("g", 4, required=BLOCK)])["g"].spread == (1, 2, 4)


def test_a_replacement_joins_the_survivors() -> None:
    # b1: [Xooo]    b2: [o], which is the tighter fit
    job = gang("g", [Pod("0", shape(), fixed="b1-r1-n1"), Pod("1", shape())], repair=True)
    assert racks(plan(nodes([4], [1]), [job], busy("g", "b1-r1-n1"))["g"]) == ["b1-r1"] * 2


def test_a_pod_without_gpus_strands_none() -> None:
    # [8 0] GPUs free
    placed = plan(nodes([2]), [gang("g", [shape(0, 60)])], busy("x", "b1-r1-n2"))["g"]
    assert where(placed) == ["b1-r1-n2"]


def test_anti_affinity_is_honoured() -> None:
    # [oo], and both pods would fit on one node
    apart = PodTerm((Requirement("app", "In", ("a",)),), None, NODE.label)
    pods = [Pod(str(rank), shape(1, anti_affinity=(apart,)), {"app": "a"}) for rank in range(2)]
    assert plan(nodes([2]), [gang("g", pods)])["g"].spread == (1, 1, 2)
