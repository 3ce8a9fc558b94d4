"""Evicting gangs of lower priority, and moving gangs that can restart."""

from dataclasses import replace

import pytest

from huddle_placement.actions.relocate import with_fewest_moves
from huddle_placement.actions.victims import EvictionPool
from huddle_placement.cycle import decide
from huddle_placement.model.plan import Placed, Waiting
from huddle_placement.model.snapshot import EvictionCandidate
from huddle_placement.queue.refusals import RefusalCache
from tests.placement.clusters import POLICY, RACK, busy, gang, nodes, plan, shape, state, where

PREEMPTING = replace(POLICY, preempts=True)
URGENT = gang("g", 2, required=RACK, policy=PREEMPTING, priority=9)
# [aa] [bc] [c]: c is one gang across two racks
CLUSTER = nodes([2, 2, 1])
CLAIMS = busy("a", "b1-r1-n1", "b1-r1-n2") + busy("b", "b1-r2-n1") + busy("c", "b1-r2-n2", "b1-r3-n1")


def evictable(**priorities: int) -> dict[str, EvictionCandidate]:
    return {holder: EvictionCandidate(priority) for holder, priority in priorities.items()}


def test_the_fewest_gpus_go_and_a_gang_counts_whole() -> None:
    placed = plan(CLUSTER, [URGENT], CLAIMS, evictable=evictable(a=1, b=1, c=1))["g"]
    assert (placed.victims, placed.cheapest_victims, placed.waits_for_room) == (("a",), True, True)


def test_a_lower_priority_goes_before_fewer_gpus() -> None:
    assert sorted(plan(CLUSTER, [URGENT], CLAIMS, evictable=evictable(a=2, b=1, c=1))["g"].victims) == [
        "b",
        "c",
    ]


def test_nothing_is_evicted_in_vain() -> None:
    assert isinstance(plan(CLUSTER, [URGENT], CLAIMS, evictable=evictable(a=9, b=1, c=9))["g"], Waiting)


def test_nothing_is_evicted_unless_the_policy_allows() -> None:
    polite = replace(URGENT, policy=POLICY)
    assert isinstance(plan(CLUSTER, [polite], CLAIMS, evictable=evictable(a=1, b=1, c=1))["g"], Waiting)


def test_nothing_is_evicted_for_a_better_spread() -> None:
    # [ao] [o]
    job = replace(URGENT, together=())
    assert plan(nodes([2, 1]), [job], busy("a", "b1-r1-n1"), evictable=evictable(a=1))["g"].victims == ()


def test_pods_that_are_leaving_anyway_are_awaited() -> None:
    claims = [replace(claim, leaving=claim.holder != "a") for claim in CLAIMS]
    placed = plan(CLUSTER, [URGENT], claims, evictable=evictable(a=1))["g"]
    assert (placed.victims, placed.waits_for_room, where(placed)) == ((), True, ["b1-r2-n1", "b1-r2-n2"])


@pytest.mark.parametrize(("allowed", "victims"), [(3, ["b", "c"]), (2, ["a"])])
def test_a_budget_counts_all_victims_together(allowed: int, victims: list[str]) -> None:
    guarded = {
        "a": EvictionCandidate(2),
        "b": EvictionCandidate(1, {"pdb": 1}),
        "c": EvictionCandidate(1, {"pdb": 2}),
    }
    assert (
        sorted(plan(CLUSTER, [URGENT], CLAIMS, evictable=guarded, budgets={"pdb": allowed})["g"].victims)
        == victims
    )


def test_two_preemptors_share_one_budget() -> None:
    # [ab]
    gangs = [gang(name, 1, policy=PREEMPTING, priority=9) for name in "gh"]
    guarded = {holder: EvictionCandidate(1, {"pdb": 1}) for holder in "ab"}
    claims = busy("a", "b1-r1-n1") + busy("b", "b1-r1-n2")
    decisions = plan(nodes([2]), gangs, claims, evictable=guarded, budgets={"pdb": 1})
    assert len(decisions["g"].victims) == 1 and isinstance(decisions["h"], Waiting)


def test_freed_room_is_kept_for_the_preemptor() -> None:
    # [ao]
    decisions = plan(nodes([2]), [URGENT, gang("later", 1)], busy("a", "b1-r1-n1"), evictable=evictable(a=1))
    assert isinstance(decisions["g"], Placed) and isinstance(decisions["later"], Waiting)


def test_only_the_needed_part_of_a_shared_node_is_cleared() -> None:
    # one node: a has 1 GPU, b 3 and c 4
    claims = [c for h, gpus in (("a", 1), ("b", 3), ("c", 4)) for c in busy(h, "b1-r1-n1", gpus=gpus)]
    job = gang("g", [shape(2)], policy=PREEMPTING, priority=9)
    assert plan(nodes([1]), [job], claims, evictable=evictable(a=1, b=1, c=1))["g"].victims == ("b",)


def make_room(pool, job, among="abc"):
    placed = with_fewest_moves(pool, replace(job, may_move=frozenset(among)))
    return placed and (placed, [eviction.destination for eviction in placed.evictions])


def scattered(**restartable: bool) -> EvictionPool:
    # [abo] [coo] [o]
    claims = busy("a", "b1-r1-n1") + busy("b", "b1-r1-n2") + busy("c", "b1-r2-n1")
    holders = {
        h: EvictionCandidate(0, restart=gang(h, 1) if restartable.get(h, True) else None) for h in "abc"
    }
    return EvictionPool(state(nodes([3, 3, 1]), claims, evictable=holders))


def test_the_fewest_gangs_are_moved() -> None:
    placed, moves = make_room(scattered(), gang("g", 3, required=RACK))
    assert (placed.victims, placed.cheapest_victims) == (("c",), True)
    assert [move.gang.name for move in moves] == ["c"] and not set(where(moves[0])) & set(where(placed))


def test_a_gang_that_cannot_restart_stays() -> None:
    placed, _ = make_room(scattered(c=False), gang("g", 3, required=RACK))
    assert sorted(placed.victims) == ["a", "b"]
    assert make_room(scattered(a=False, c=False), gang("g", 3, required=RACK)) is None


def test_only_the_gangs_named_may_move() -> None:
    placed, _ = make_room(scattered(), gang("g", 3, required=RACK), among={"a", "b"})
    assert sorted(placed.victims) == ["a", "b"]


def test_nothing_moves_that_would_have_nowhere_to_go() -> None:
    # [aao] [o] [o]: a needs a rack too
    holders = {"a": EvictionCandidate(0, restart=gang("a", 2, required=RACK))}
    pool = EvictionPool(state(nodes([3, 1, 1]), busy("a", "b1-r1-n1", "b1-r1-n2"), evictable=holders))
    assert make_room(pool, gang("g", 3, required=RACK)) is None


def test_the_destination_of_a_move_is_kept_from_later_gangs() -> None:
    # [ao] [o]
    holders = {"a": EvictionCandidate(0, restart=gang("a", 1))}
    gangs = [gang("g", 2, required=RACK, may_move=frozenset("a")), gang("later", 1)]
    decisions = plan(nodes([2, 1]), gangs, busy("a", "b1-r1-n1"), evictable=holders)
    assert where(decisions["g"].evictions[0].destination) == ["b1-r2-n1"]
    assert isinstance(decisions["later"], Waiting)


# [ab]
PAIR, ONE = busy("a", "b1-r1-n1") + busy("b", "b1-r1-n2"), gang("g", 1, policy=PREEMPTING, priority=9)
DAY = 86_400.0


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (EvictionCandidate(1, started=0), EvictionCandidate(1, started=DAY - 60)),
        (EvictionCandidate(1, started=DAY - 700), EvictionCandidate(1, started=0, restart_cost=600)),
        (EvictionCandidate(1, started=DAY, would_fail=True), EvictionCandidate(1, started=0)),
        (EvictionCandidate(2, started=DAY), EvictionCandidate(1, started=0, would_fail=True)),
        (EvictionCandidate(1, started=DAY - 59, min_run_time=60), EvictionCandidate(2, started=0)),
    ],
    ids=["younger", "checkpointed", "survives", "lower priority", "unprotected"],
)
def test_the_victim_is_the_one_that_is_harmed_least(a: EvictionCandidate, b: EvictionCandidate) -> None:
    placed = plan(nodes([2]), [ONE], PAIR, now=DAY, evictable={"a": a, "b": b})["g"]
    assert (placed.victims, placed.cheapest_victims) == (("b",), True)


def test_many_gpus_that_have_just_started_go_before_a_few_that_have_run_for_long() -> None:
    holders = {h: EvictionCandidate(1, started=0 if h == "a" else DAY - 60) for h in "abc"}
    assert plan(CLUSTER, [URGENT], CLAIMS, now=DAY, evictable=holders)["g"].victims == ("b", "c")


@pytest.mark.parametrize("taker", [ONE, gang("g", 2, required=RACK, may_move=frozenset("a"))])
def test_the_taker_is_woken_when_the_minimum_run_time_ends(taker) -> None:
    # [ao] [o] for the move, and [a] for the preemption
    young = EvictionCandidate(1, restart=gang("a", 1), started=100, min_run_time=60)
    cluster = nodes([2, 1] if taker.may_move else [1])
    snapshot = replace(state(cluster, busy("a", "b1-r1-n1"), evictable={"a": young}).snapshot, gangs=(taker,))
    memory = RefusalCache()
    for now in (110, 159):
        decisions = decide(snapshot, now, memory)
        assert (decisions.wake_at, decisions.gangs[0].protected) == (160, (160, "a"))
    assert decide(snapshot, 160, memory).gangs[0].victims == ("a",)
