"""What a slowdown, a restart cost and the history change about a decision."""

import gc
import time
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from huddle_placement.cycle import decide
from huddle_placement.model.cluster import Cluster
from huddle_placement.model.history import RUNS_A_TENANT, History, PastRun
from huddle_placement.model.ledger import LedgerView
from huddle_placement.model.plan import Placed, Reason
from huddle_placement.model.price import price
from huddle_placement.model.snapshot import EvictionCandidate, Reservation, Snapshot
from huddle_placement.queue.refusals import RefusalCache
from tests.placement.clusters import BLOCK, GPU, POLICY, busy, by_name, gang, nodes, plan, shape, state, where

MINUTE, HOUR = 60, 3600
PRICE = (0.1, 0.03, 0.0)
TWO_BLOCKS = nodes([4], [4])


def priced(name, pods, duration=10 * HOUR, **fields):
    return gang(name, pods, slowdown=PRICE, duration=duration, **fields)


def past(*runs, tenant="ml", history=None):
    history = history or History()
    for run in runs:
        history = history.with_run(tenant, run)
    return history


def of_nodes(count, times):
    return [PastRun(GPU, 8 * count, HOUR)] * times


def running(one, *names, **fields):
    """Returns the claims of a gang that began at time 0, and its entry in `evictable`."""
    known = EvictionCandidate(0, restart=one, started=0, restart_cost=one.restart_cost, nodes=names, **fields)
    return busy(one.key, *names, namespace="ml", ends_at=one.duration), {one.key: known}


def run_pass(cluster, gangs, residents, now=0.0, memory=None, **fields):
    claims = [claim for its, _ in residents for claim in its]
    evictable = {key: each for _, known in residents for key, each in known.items()}
    room = state(cluster, claims).room
    return decide(Snapshot(room, tuple(gangs), time.perf_counter, evictable=evictable, **fields), now, memory)


def one_in_each_block(duration=float("inf"), first=None, **fields):
    """Two nodes of b2 and one of b1 are taken, so a gang of four must cross."""
    return [
        running(gang("one", 1, duration=duration, **fields), "b1-r1-n1", **(first or {})),
        running(gang("two", 2, duration=duration, **fields), "b2-r1-n1", "b2-r1-n2"),
    ]


def test_the_price_counts_domains_over_the_least() -> None:
    assert price(PRICE, (1, 18, 128), (1, 16, 128)) == pytest.approx(0.00375)
    assert price(PRICE, (3, 16, 128), (1, 16, 128)) == pytest.approx(0.1)


@pytest.mark.parametrize(("usual", "block"), [(6, "b2"), (8, "b1")])
def test_the_history_chooses_the_block(usual, block):
    history = past(*of_nodes(usual, 40))
    placed = plan(nodes([2] * 3, [2] * 4), [gang("g", 2)], history=history)["g"]
    assert ({node[:2] for node in where(placed)}, placed.optimal) == ({block}, True)


@pytest.mark.parametrize(("usual", "rack"), [(5, "b1-r2"), (6, "b1-r1")])
def test_the_history_chooses_the_rack(usual, rack):
    placed = plan(nodes([5, 6]), [gang("g", 1)], history=past(*of_nodes(usual, 40)))["g"]
    assert where(placed)[0].startswith(rack)


def test_a_flood_changes_only_its_own_share():
    flood = [PastRun(GPU, 8 * (100 + i % 20), HOUR) for i in range(2000)]
    history = past(*flood, tenant="noisy", history=past(*of_nodes(6, 40)))
    weights = dict(history.demand(GPU, 8))
    assert len(history.tenants["noisy"].runs) == RUNS_A_TENANT
    assert weights[48] / sum(weights.values()) > 0.49


def test_only_a_gang_with_a_slowdown_takes_a_rack_more():
    cluster, history = nodes([4, 4], [2, 2]), past(*of_nodes(8, 40))
    plain, kind = (plan(cluster, [g], history=history)["g"] for g in (gang("g", 4), priced("g", 4)))
    assert (plain.spread, plain.optimal) == ((1, 1, 4), True)
    assert (kind.spread, kind.optimal, kind.lower_bound, kind.spared) == ((1, 2, 4), False, (1, 1, 4), "b1")


def test_a_gang_waits_if_a_block_frees_soon_and_keeps_its_free_nodes():
    decisions = run_pass(
        TWO_BLOCKS,
        [priced("g", 4), gang("later", 3, created=1)],
        [
            running(gang("soon", 1, duration=12 * MINUTE), "b1-r1-n1"),
            running(gang("long", 1), "b2-r1-n1"),
        ],
    )
    found = by_name(decisions)
    payoff = found["g"].payoff
    assert (found["g"].reason, payoff.level, payoff.domains) == (Reason.WAIT_PAYS, BLOCK, 1)
    assert (payoff.wait, payoff.saving) == pytest.approx((12 * MINUTE, 78 * MINUTE))
    assert {node[:2] for node in where(found["later"])} == {"b2"}


def test_a_waiting_gang_does_not_lose_its_place_to_a_lower_priority():
    gangs = [priced("g", 4, priority=1), gang("low", 2)]
    found = by_name(run_pass(TWO_BLOCKS, gangs, one_in_each_block(12 * MINUTE)))
    assert (found["g"].reason, isinstance(found["low"], Placed)) == (Reason.WAIT_PAYS, False)


@pytest.mark.parametrize(
    ("declared", "runs", "waits"),
    [
        (2 * HOUR, [], False),
        (2 * HOUR, [PastRun(GPU, 8, HOUR, 10 * HOUR)] * 5 + [PastRun(GPU, 8, 9 * HOUR, 10 * HOUR)], True),
        (float("inf"), [], False),
        (float("inf"), [PastRun(GPU, 8, 10 * MINUTE)] * 5, True),
    ],
)
def test_past_runs_correct_declared_durations_and_stand_in_for_them(declared, runs, waits):
    found = by_name(run_pass(TWO_BLOCKS, [priced("g", 4)], one_in_each_block(declared), history=past(*runs)))
    assert isinstance(found["g"], Placed) != waits


def test_the_wait_is_bounded_though_a_block_always_seems_near():
    memory, big = RefusalCache(), priced("g", 4)

    def at(now):
        return by_name(run_pass(TWO_BLOCKS, [big], one_in_each_block(now + 5 * MINUTE), now, memory))["g"]

    until = at(0).payoff.until
    assert until == pytest.approx(2 * 78 * MINUTE)
    assert at(until - 10 * MINUTE).retry_at <= until
    assert at(until).spread[0] == 2


def test_the_cheapest_gang_moves_to_a_held_destination():
    residents = one_in_each_block(restart_cost=10 * MINUTE)
    decisions = run_pass(TWO_BLOCKS, [priced("g", 4), gang("later", 2, created=1)], residents)
    placed, later = by_name(decisions).values()
    (move,) = placed.evictions
    assert (placed.spread[0], move.holder, where(move.destination)[0][:2]) == (1, "one", "b2")
    assert move.gain == pytest.approx(32 * 78 * MINUTE - 8 * 10 * MINUTE)
    assert not isinstance(later, Placed)


def test_the_set_of_moves_is_exact_where_the_smallest_first_is_not():
    def mover(name, *numbers):
        return running(gang(name, len(numbers), restart_cost=MINUTE), *(f"b1-r1-n{n}" for n in numbers))

    residents = [mover("two", 1, 2), mover("three", 3, 4, 5), running(gang("stays", 1), "b2-r1-n1")]
    placed = by_name(run_pass(nodes([8], [6]), [priced("g", 6)], residents))["g"]
    assert (placed.victims, placed.cheapest_victims) == (("three",), True)


@pytest.mark.parametrize(
    ("why", "victims"),
    [
        ("no restart cost", ()),
        ("too dear", ()),
        ("the hour's limit", ()),
        ("moved today", ("two",)),
        ("budget", ("two",)),
        ("too young", ("two",)),
    ],
)
def test_what_keeps_a_gang_from_being_moved(why, victims):
    cost = {"no restart cost": float("inf"), "too dear": 4 * HOUR}.get(why, 10 * MINUTE)
    first = {"budget": {"disruptions": {"pdb": 1}}, "too young": {"min_run_time": HOUR}}.get(why, {})
    moves = {"the hour's limit": {"ml/a": -1, "ml/b": -1}, "moved today": {"ml/one": -2 * HOUR}}.get(why, {})
    big = priced("g", 4, policy=replace(POLICY, max_moves_per_hour=2))
    residents = one_in_each_block(restart_cost=cost, first=first)
    decisions = run_pass(TWO_BLOCKS, [big], residents, budgets={"pdb": 0}, history=History(moves=moves))
    assert by_name(decisions)["g"].victims == victims


def test_gangs_that_share_a_node_move_together():
    halves = [gang(name, [shape(4)], restart_cost=MINUTE) for name in "ab"]
    residents = [(busy(h.key, "b1-r1-n1", gpus=4), running(h, "b1-r1-n1")[1]) for h in halves]
    residents.append(running(gang("stays", 1), "b2-r1-n1"))
    assert by_name(run_pass(TWO_BLOCKS, [priced("g", 4)], residents))["g"].victims == ("a", "b")


def test_a_required_block_is_cleared_in_place_of_a_long_wait():
    found = by_name(run_pass(TWO_BLOCKS, [gang("g", 4, BLOCK)], one_in_each_block(restart_cost=MINUTE)))
    assert found["g"].victims == ("one",)


@pytest.mark.parametrize(
    ("moved", "due"),
    [({"ml/a": -23 * HOUR, "ml/b": -23.5 * HOUR}, HOUR), ({"ml/other": -MINUTE}, 59 * MINUTE)],
)
def test_a_search_for_moves_is_made_again_when_their_limits_ease(moved, due):
    # b1: [a][b][ ][ ]    b2: [stays][ ][ ][ ]
    big = gang("g", 4, BLOCK, policy=replace(POLICY, max_moves_per_hour=2))
    claims, evictable = busy("stays", "b2-r1-n1"), {}
    for name, node in (("a", "b1-r1-n1"), ("b", "b1-r1-n2")):
        its, known = running(gang(name, 1, restart_cost=MINUTE), node)
        claims, evictable = claims + its, evictable | known
    room, history = state(TWO_BLOCKS, claims).room, History(moves=moved)
    snapshot = Snapshot(room, (big,), time.perf_counter, evictable=evictable, history=history)
    now, memory = 0.0, RefusalCache()
    while not isinstance((decisions := decide(snapshot, now, memory)).gangs[0], Placed):
        now = decisions.wake_at
        assert now <= due
    assert (now, sorted(decisions.gangs[0].victims)) == (due, ["a", "b"])


@pytest.mark.parametrize(("now", "moves"), [(HOUR, 1), (9 * HOUR, 0)])
def test_a_gang_across_blocks_restarts_in_one_while_that_pays(now, moves):
    resident = running(priced("g", 2, restart_cost=10 * MINUTE), "b1-r1-n1", "b2-r1-n1")
    decisions = run_pass(TWO_BLOCKS, [], [resident], now)
    assert [move.destination.spread for move in decisions.moves] == [(1, 1, 2)] * moves
    assert not decisions.errors


def test_a_move_that_the_limit_puts_off_wakes_the_planner():
    across = priced("g", 2, restart_cost=MINUTE, policy=replace(POLICY, max_moves_per_hour=1))
    residents = [running(across, "b1-r1-n1", "b2-r1-n1")]
    decisions = run_pass(TWO_BLOCKS, [], residents, 100, history=History(moves={"ml/other": 40}))
    assert (decisions.moves, decisions.wake_at) == ([], 40 + HOUR)


def test_a_gang_that_no_move_can_help_does_not_speak_for_one_outside_its_reservation():
    reserved = Reservation("mine", frozenset({"ml"}), 4, named=tuple(f"b3-r1-n{n}" for n in range(1, 5)))
    gangs = [gang("inside", 4, BLOCK, reservation="mine"), gang("outside", 4, BLOCK, created=1)]
    residents = one_in_each_block(restart_cost=MINUTE)
    residents.append(running(gang("stays", 1), "b3-r1-n1"))
    found = by_name(run_pass(nodes([4], [4], [4]), gangs, residents, reservations=(reserved,)))
    assert (found["inside"].reason, found["outside"].victims) == (Reason.NO_DOMAIN, ("one",))


def test_a_gang_that_a_repair_has_spread_is_priced_again():
    job, cluster = priced("g", 2, restart_cost=10 * MINUTE), Cluster(TWO_BLOCKS)

    def moves(*names):
        claims, evictable = running(job, *names)
        return decide(
            Snapshot(LedgerView(cluster).change(claims), (), time.perf_counter, evictable=evictable), HOUR
        ).moves

    assert not moves("b1-r1-n1", "b1-r1-n2")
    assert [move.destination.spread for move in moves("b1-r1-n1", "b2-r1-n1")] == [(1, 1, 2)]


def test_a_gang_that_outlives_its_reservation_does_not_price_a_like_gang():
    over = Reservation("over", frozenset({"ml"}), 4, end=MINUTE)
    old_claims, evictable = running(
        priced("old", 4, restart_cost=HOUR, reservation="over"), *(f"b3-r1-n{n}" for n in range(1, 5))
    )
    claims = [*old_claims, *busy("soon", "b1-r1-n1", "b2-r1-n1", ends_at=12 * MINUTE)]
    empty = Snapshot(state(nodes([4], [4], [4]), claims).room, (), time.perf_counter, (over,), evictable)
    by_name(decide(empty, 2 * MINUTE))
    assert (
        by_name(decide(replace(empty, gangs=(priced("g", 4),)), 2 * MINUTE))["g"].reason is Reason.WAIT_PAYS
    )


def test_passes_over_an_unchanged_ledger_keep_no_old_forecasts():
    cluster = [replace(node, cordoned=node.name > "b3") for node in nodes([4], [4], [1000])]
    room = state(cluster, busy("soon", "b1-r1-n1", "b2-r1-n1", ends_at=12 * MINUTE)).room
    snapshot = Snapshot(room, (priced("g", 4),), time.perf_counter)

    def bytes_in_arrays_after(times):
        for now in times:
            assert decide(snapshot, now).gangs[0].reason is Reason.WAIT_PAYS
        gc.collect()
        traces = tracemalloc.take_snapshot().traces
        return sum(trace.size for trace in traces if trace.domain == np.lib.tracemalloc_domain)

    tracemalloc.start()
    try:
        early, late = bytes_in_arrays_after(range(2)), bytes_in_arrays_after(range(2, 12))
    finally:
        tracemalloc.stop()
    assert 0 < late < 1.5 * early
