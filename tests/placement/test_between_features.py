"""Cases in which one feature could undo another."""

import itertools
import math
import time
from dataclasses import replace

import numpy as np
import pytest

from huddle_placement import actions
from huddle_placement.actions.allocate import allocate
from huddle_placement.cycle import Pass, decide
from huddle_placement.model.cluster import NODE, Node
from huddle_placement.model.gang import LatencyBound, Pod, PodPlacement, PodTerm, Together
from huddle_placement.model.ledger import claim_for_seat
from huddle_placement.model.plan import Placed, Proposal, Reason, StarvationHold, Waiting
from huddle_placement.model.round_trips import RoundTrips
from huddle_placement.model.selectors import Requirement
from huddle_placement.model.snapshot import EvictionCandidate, Snapshot
from huddle_placement.queue.refusals import RefusalCache
from tests.placement.clusters import POLICY, RACK, busy, by_name, gang, nodes, plan, shape, state, where

N1, N2 = "b1-r1-n1", "b1-r1-n2"
PREEMPTING = replace(POLICY, preempts=True)
NEAR_DB = (PodTerm((Requirement("app", "In", ("db",)),), None, NODE.label),)


def passes(memory, room, gangs, now=0.0, stopwatch=time.perf_counter, **fields):
    return decide(Snapshot(room, tuple(gangs), stopwatch, **fields), now, memory)


def test_a_deleted_gang_leaves_no_refusal_for_the_next() -> None:
    # [x] with 4 of 8 GPUs busy. The first gang would fit once, as the second will when x has ended.
    memory, (blocker,) = RefusalCache(), busy("x", N1, gpus=4)
    room = state(nodes([1]), [blocker]).room
    passes(memory, room, [gang("deleted", [shape(4)] * 2)])
    passes(memory, room, [])
    train = gang("train", 1)
    assert isinstance(by_name(passes(memory, room, [train]))["train"], Waiting)
    assert where(by_name(passes(memory, room.change(remove=[blocker]), [train]))["train"]) == [N1]


def hard_gang(name="hard", **fields):
    """Only CP-SAT places it: 6 ranks in one rack of [oooooo] [oooo], and 4 in another."""
    roles = (Together(RACK, tuple(range(4)), 4), Together(RACK, tuple(range(4, 10)), 6))
    return gang(name, 10, together=roles, **fields)


def test_a_solve_that_timed_out_is_tried_again_after_a_growing_pause() -> None:
    memory, room, job = RefusalCache(), state(nodes([6, 4])).room, hard_gang()
    racing = itertools.count(0.0, 3600.0).__next__
    first = passes(memory, room, [job], 0, racing)
    assert (first.gangs[0].reason, first.wake_at) == (Reason.UNDECIDED, 5)
    assert passes(memory, room, [job], 4).gangs[0].reason is Reason.UNDECIDED
    assert passes(memory, room, [job], 5, racing).wake_at == 15
    assert isinstance(passes(memory, room, [job], 15).gangs[0], Placed)


def test_nobody_is_evicted_for_a_pod_that_would_have_no_backup() -> None:
    # [x]
    urgent = gang("urgent", [shape(backup=True)], policy=PREEMPTING, priority=9)
    result = plan(nodes([1]), [urgent], busy("x", N1), evictable={"x": EvictionCandidate(0)})
    assert isinstance(result["urgent"], Waiting)


@pytest.mark.parametrize("need", [{"affinity": NEAR_DB}, {"bounds": (LatencyBound("a-db", 1000),)}])
def test_regrouping_leaves_a_gang_that_another_follows(need) -> None:
    # n1 has 4 GPUs free and n2 has 8, 50 ms away. The last gang wants n1, which the first has taken.
    db = gang("a-db", [Pod("0", shape(4), {"app": "db"})])
    gangs = [db, gang("b-cache", [shape(0, 1, **need)]), gang("c", [shape(4)]).confined((N1,), "test")]
    trips = (RoundTrips([N1, N2], np.array([[0, 50_000], [50_000, 0]])),)
    result = plan(nodes([2]), gangs, busy("x", N1, gpus=4), round_trips=trips)
    assert where(result["a-db"]) == where(result["b-cache"]) == [N1] and isinstance(result["c"], Waiting)
    assert where(plan(nodes([2]), gangs[::2], busy("x", N1, gpus=4))["c"]) == [N1]


def test_sharing_backup_room_leaves_a_pod_that_another_follows() -> None:
    cluster = [Node(f"n{i}", {}, {"cpu": 1000 * cpu, "pods": 9}) for i, cpu in enumerate((4, 8, 6))]
    gangs = [
        gang(name, [Pod("0", shape(0, cpu, backup=True), {"app": name})])
        for name, cpu in (("db", 1), ("e", 1), ("f", 2))
    ]
    result = plan(cluster, [*gangs, gang("g", [shape(0, 1, affinity=NEAR_DB)])])
    assert where(result["db"]) == where(result["g"])


def test_a_gang_with_a_held_seat_is_preempted_like_any_other() -> None:
    # [v h]: v runs, and h is held for its lost pod
    pods = [Pod("0", shape(), fixed=N1), Pod("1", shape(), exists=False, held=PodPlacement(N2))]
    victim = gang("v", pods, repair=True, replaces=frozenset({"v 1"}))
    claims = [*busy("v", N1), claim_for_seat(victim, pods[1], PodPlacement(N2), 0)]
    urgent = gang("urgent", 2, policy=PREEMPTING, priority=9)
    for job in (victim, replace(victim, repair=False)):  # before the preemptor in the queue, and after it
        result = plan(nodes([2]), [job, urgent], claims, evictable={"v": EvictionCandidate(0)})
        assert result["urgent"].victims == ("v",) and result["v"].reason is Reason.PREEMPTED


@pytest.mark.parametrize("leaving", [False, True])
def test_a_hold_moves_away_from_an_overdue_pod_and_names_it(leaving) -> None:
    # [ao] [bb]: a should have ended at 50, and b will at 700
    claims = busy("a", N1, ends_at=50, leaving=leaving) + busy("b", "b1-r2-n1", "b1-r2-n2", ends_at=700)
    big = gang("big", 2, required=RACK, policy=replace(POLICY, hold_after=0))
    memory, room = RefusalCache(), state(nodes([2, 2]), claims).room
    early = passes(memory, room, [big], 40)
    assert (early.gangs[0].held_nodes, early.wake_at) == ((N1, N2), 50 if leaving else 51)
    (late,) = passes(memory, room, [replace(big, held_nodes=(N1, N2))], 51).gangs
    assert (late.held_nodes, late.expected_start) == (("b1-r2-n1", "b1-r2-n2"), 700)
    assert [claim.holder for claim in late.overdue] == ["a"]


def test_an_error_for_one_gang_stops_no_other_and_is_retried(monkeypatch) -> None:
    def faulty(state, gang, why, memory):
        if gang.name == "bad" and state.now < 1:
            raise RuntimeError("boom")
        return iter(())

    monkeypatch.setattr(actions, "FOR_EACH_GANG", (faulty, *actions.FOR_EACH_GANG))
    memory, room, gangs = RefusalCache(), state(nodes([2])).room, [gang("bad", 1), gang("good", 1)]
    bad, good = (first := passes(memory, room, gangs)).gangs
    assert (bad.reason, str(bad.error), first.wake_at) == (Reason.INTERNAL_ERROR, "boom", 5)
    assert isinstance(good, Placed)
    assert passes(memory, room, gangs[:1], 4).gangs[0].error is bad.error
    assert isinstance(passes(memory, room, gangs[:1], 5).gangs[0], Placed)


@pytest.mark.parametrize(
    ("plan_on", "hold_on", "problem"),
    [
        ((N1, N1), None, "lacks"),
        ((N1, "gone"), None, "node gone does not exist"),
        ((N1,), None, "1 places for 2 pods"),
        (None, (N1, "gone"), "node gone does not exist"),
        (None, (), "a hold has no claims"),
    ],
)
def test_an_invalid_proposal_is_refused_and_leaves_no_trace(monkeypatch, plan_on, hold_on, problem) -> None:
    def careless(state, gang, why, memory):
        if gang.name != "bad":
            yield from allocate(state, gang, why, memory)
        elif plan_on:
            yield Proposal.of(Placed(gang, tuple(map(PodPlacement, plan_on)), (), (), optimal=True))
        else:
            claims = (claim_for_seat(gang, gang.pods[0], PodPlacement(node), 0) for node in hold_on)
            yield Proposal(gang, holds=(StarvationHold(-math.inf, tuple(claims)),))

    monkeypatch.setattr(actions, "FOR_EACH_GANG", (careless,))
    result = plan(nodes([2]), [gang("bad", 2), gang("good", 2)])
    assert result["bad"].reason is Reason.REJECTED and problem in result["bad"].detail
    assert where(result["good"]) == [N1, N2]


def test_a_pass_in_slices_decides_each_gang_once() -> None:
    gangs = tuple(gang(name, 1) for name in "abc")
    sliced = Pass(Snapshot(state(nodes([2])).room, gangs, time.perf_counter), 0, RefusalCache())
    slices = [sliced.run(0) for _ in gangs]
    assert [(len(s.gangs), len(s.proposals), s.complete) for s in slices] == [(1, 1, False)] * 2 + [
        (1, 0, True)
    ]
    assert [where(s.gangs[0]) for s in slices[:2]] == [[N1], [N2]]


class TestHardGangs:
    # b1: [oooooo] [oooo]   b2: [o], where the hard gang's ranks do not fit
    room = state(nodes([6, 4], [1])).room

    def run(self, memory, gangs, claims=()):
        return passes(memory, self.room.change(claims), gangs, first_try=0)

    def test_an_equal_goes_first_and_the_search_then_places_the_gang(self) -> None:
        memory, hard = RefusalCache(), hard_gang()
        first = self.run(memory, [hard, gang("later", 1).confined(("b2-r1-n1",), "test")])
        assert first.gangs[0].reason is Reason.SOLVING and isinstance(first.gangs[1], Placed)
        assert self.run(memory, [hard]).searches == first.searches
        first.searches[0].run()
        assert self.run(memory, [hard], first.gangs[1].claims(0)).gangs[0].optimal

    def test_a_lower_priority_waits_for_the_search(self) -> None:
        low = self.run(RefusalCache(), [hard_gang(priority=1), gang("low", 2)]).gangs[1]
        assert (low.reason, low.detail) == (Reason.SOLVING, "hard")

    def test_a_gang_that_lost_its_room_keeps_equals_back_the_next_time(self) -> None:
        memory, hard = RefusalCache(), hard_gang()
        self.run(memory, [hard]).searches[0].run()
        lost = self.run(memory, [hard], busy("rival", N1))
        assert isinstance(lost.gangs[0], Waiting)
        for search in lost.searches:
            search.run()
        again = self.run(memory, [hard, gang("later", 2)])
        assert [decision.reason for decision in again.gangs] == [Reason.SOLVING] * 2
        again.searches[0].run()
        assert isinstance(self.run(memory, [hard, gang("later", 2)]).gangs[0], Placed)

    def test_the_search_of_a_deleted_gang_does_not_run(self) -> None:
        memory = RefusalCache()
        (search,) = self.run(memory, [hard_gang()]).searches
        self.run(memory, [])
        search.run()
        assert search.offers is None
