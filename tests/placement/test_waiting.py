"""Waiting for a preferred level, holds for starving gangs, and backfill."""

import math
from dataclasses import replace

import pytest

from huddle_placement.model.plan import Placed, Reason, Waiting
from tests.placement.clusters import BLOCK, POLICY, RACK, busy, gang, nodes, plan, shape, where

HOLDING = replace(POLICY, hold_after=60)
RACK_1, RACK_2 = (tuple(f"b1-r{rack}-n{n}" for n in (1, 2, 3)) for rack in (1, 2))


def test_a_gang_waits_for_its_preferred_level_until_its_time_is_up() -> None:
    # [xo] [xo]
    cluster, claims = nodes([2, 2]), busy("x", "b1-r1-n1", "b1-r2-n1")
    job = gang("g", 2, preferred=RACK, max_wait=600)
    waiting = plan(cluster, [job], claims, now=599)["g"]
    assert (waiting.reason, waiting.retry_at) == (Reason.PREFERRED, 600)
    assert plan(cluster, [job], claims, now=600)["g"].spread == (1, 2, 2)
    assert plan(cluster, [job], claims[:1], now=1)["g"].spread == (1, 1, 2)


def test_no_gang_waits_for_a_domain_that_could_never_hold_it() -> None:
    # [oo] [oo]
    assert plan(nodes([2, 2]), [gang("g", 3, preferred=RACK, max_wait=600)])["g"].spread == (1, 2, 3)


def test_the_required_level_outlasts_the_wait() -> None:
    # b1: [xo]    b2: [xo]
    job = gang("g", 2, required=BLOCK, preferred=RACK, max_wait=600)
    assert (
        plan(nodes([2], [2]), [job], busy("x", "b1-r1-n1", "b2-r1-n1"), now=601)["g"].reason
        is Reason.NO_DOMAIN
    )


def test_room_is_held_only_after_the_limit() -> None:
    # [xoo]
    gangs, claims = [gang("big", 3, policy=HOLDING), gang("small", 1, created=1)], busy("x", RACK_1[0])
    early, late = (plan(nodes([3]), gangs, claims, now=now) for now in (59, 60))
    assert (early["big"].held_nodes, early["big"].retry_at) == ((), 60) and isinstance(early["small"], Placed)
    assert late["big"].held_nodes == RACK_1 and isinstance(late["small"], Waiting)
    assert late["big"].expected_start == math.inf


def test_the_rack_that_frees_soonest_is_held() -> None:
    # [900 o o] [300 200 o]: when each node's gang ends
    claims = busy("x", RACK_1[0], ends_at=900) + busy("y", RACK_2[0], ends_at=300)
    claims += busy("z", RACK_2[1], ends_at=200)
    waiting = plan(nodes([3, 3]), [gang("g", 3, required=RACK, policy=HOLDING)], claims, now=100)["g"]
    assert (waiting.held_nodes, waiting.expected_start) == (RACK_2, 300)


def test_with_no_durations_the_rack_with_least_to_finish_is_held() -> None:
    # [xxo] [yoo]
    claims = busy("x", *RACK_1[:2]) + busy("y", RACK_2[0])
    assert (
        plan(nodes([3, 3]), [gang("g", 3, required=RACK, policy=HOLDING)], claims, now=100)["g"].held_nodes
        == RACK_2
    )


@pytest.mark.parametrize(("other_ends", "held"), [(300, RACK_1), (math.inf, RACK_1), (299, RACK_2)])
def test_a_hold_moves_only_to_start_sooner(other_ends: float, held: tuple[str, ...]) -> None:
    # [300 o o] [? o o]
    claims = busy("x", RACK_1[0], ends_at=300) + busy("y", RACK_2[0], ends_at=other_ends)
    job = gang("g", 3, required=RACK, policy=HOLDING, held_nodes=RACK_1)
    assert plan(nodes([3, 3]), [job], claims, now=100)["g"].held_nodes == held


def test_a_hold_on_a_node_that_fails_is_replaced() -> None:
    # [300 o cordoned] [900 o o]
    cluster = [replace(node, cordoned=node.name == RACK_1[2]) for node in nodes([3, 3])]
    claims = busy("x", RACK_1[0], ends_at=300) + busy("y", RACK_2[0], ends_at=900)
    job = gang("g", 3, required=RACK, policy=HOLDING, held_nodes=RACK_1)
    assert plan(cluster, [job], claims, now=100)["g"].held_nodes == RACK_2


@pytest.mark.parametrize(("duration", "runs"), [(200, True), (201, False), (math.inf, False)])
def test_backfill_must_end_in_time(duration: float, runs: bool) -> None:
    # [300 o o]
    gangs = [gang("big", 3, policy=HOLDING), gang("small", 2, created=1, duration=duration)]
    decisions = plan(nodes([3]), gangs, busy("x", RACK_1[0], ends_at=300), now=100)
    assert isinstance(decisions["small"], Placed) == runs


def test_what_a_hold_does_not_need_stays_in_use() -> None:
    # [300 o o] [o]
    gangs = [gang("big", 3, required=RACK, policy=HOLDING), gang("small", 1, created=1)]
    assert where(plan(nodes([3, 1]), gangs, busy("x", RACK_1[0], ends_at=300), now=100)["small"]) == [
        "b1-r2-n1"
    ]


def test_a_second_hold_starts_when_the_first_gang_would_end() -> None:
    # [300 o o]
    gangs = [gang(name, 3, policy=HOLDING, duration=1000) for name in "ab"]
    decisions = plan(nodes([3]), gangs, busy("x", RACK_1[0], ends_at=300), now=100)
    assert [waiting.expected_start for waiting in decisions.values()] == [300, 1300]


def test_holds_are_limited_in_number() -> None:
    # [xoo]
    gangs = [gang(name, 3, policy=replace(HOLDING, max_holds=1)) for name in "ab"]
    decisions = plan(nodes([3]), gangs, busy("x", RACK_1[0]), now=100)
    assert [waiting.held_nodes for waiting in decisions.values()] == [RACK_1, ()]


@pytest.mark.parametrize("explain", [True, False])
def test_a_gang_that_never_fits_holds_nothing(explain: bool) -> None:
    # [ooo]
    gangs = [gang("huge", 4, policy=HOLDING), gang("small", [shape(1)], created=1)]
    decisions = plan(nodes([3]), gangs, now=100, explain=explain)
    assert decisions["huge"].held_nodes == () and isinstance(decisions["small"], Placed)


@pytest.mark.parametrize(("now", "runs"), [(69, True), (70, False)])
def test_a_hold_for_large_gangs_only_binds_older_small_ones_too(now: float, runs: bool) -> None:
    # [xoo]
    policy = replace(HOLDING, hold_min_pods=3)
    gangs = [gang("small", 2, policy=policy), gang("big", 3, policy=policy, created=10)]
    decisions = plan(nodes([3]), gangs, busy("x", RACK_1[0]), now=now)
    assert isinstance(decisions["small"], Placed) == runs
    assert decisions["big"].held_nodes == (() if runs else RACK_1)


def test_a_gang_below_the_least_size_holds_nothing() -> None:
    # [xxo]
    job = gang("g", 2, policy=replace(HOLDING, hold_min_pods=3))
    assert plan(nodes([3]), [job], busy("x", *RACK_1[:2]), now=100)["g"].held_nodes == ()


def test_a_higher_priority_is_not_bound_by_a_hold() -> None:
    # [xoo]
    gangs = [gang("big", 3, policy=HOLDING), gang("urgent", 1, created=90, priority=1)]
    assert isinstance(plan(nodes([3]), gangs, busy("x", RACK_1[0]), now=100)["urgent"], Placed)


def test_a_gang_that_starves_within_its_wait_holds_a_domain_of_its_preferred_level() -> None:
    # [900 o] [300 o]
    claims = busy("x", "b1-r1-n1", ends_at=900) + busy("y", "b1-r2-n1", ends_at=300)
    gangs = [gang("g", 2, preferred=RACK, max_wait=600, policy=HOLDING), gang("small", 1, created=1)]
    decisions = plan(nodes([2, 2]), gangs, claims, now=100)
    waiting = decisions["g"]
    assert (waiting.reason, waiting.held_nodes) == (Reason.PREFERRED, ("b1-r2-n1", "b1-r2-n2"))
    assert (waiting.expected_start, waiting.retry_at) == (300, 301)  # it looks again if the pods overrun
    assert where(decisions["small"]) == ["b1-r1-n2"]
