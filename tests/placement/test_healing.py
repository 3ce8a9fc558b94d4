"""Broken gangs, spare nodes and maintenance windows, in one pass."""

import math
import time
from dataclasses import replace

import pytest

from huddle_placement.cycle import decide
from huddle_placement.model.gang import Pod
from huddle_placement.model.plan import EvictionCause, Motive, Placed, Reason
from huddle_placement.model.selectors import Requirement
from huddle_placement.model.snapshot import EvictionCandidate, Reservation, Snapshot, Spares
from tests.placement.clusters import POLICY, RACK, busy, by_name, gang, nodes, shape, state, where

HOUR = 3600.0
R1, R2, R3 = ([f"b1-r{r}-n{n}" for n in range(1, 4)] for r in (1, 2, 3))


class Site:
    """Racks of one block, and the gangs that run there."""

    def __init__(self, *racks, down=(), cordoned=()):
        self.nodes = [replace(n, ready=n.name not in down, cordoned=n.name in cordoned) for n in nodes(racks)]
        self.claims, self.evictable, self.queue, self.spares = [], {}, [], []

    def run(self, name, *on, lost=0, ends_at=math.inf, spare_nodes=(), victim=None, **fields):
        """Run a gang on these nodes. It lacks `lost` more pods, for which it is in the queue."""
        whole = gang(name, len(on) + lost, spares=len(spare_nodes), **fields)
        pods = [Pod(str(rank), shape(), fixed=node) for rank, node in enumerate((*on, *[""] * lost))]
        now = replace(whole, pods=tuple(pods), repair=True)
        self.claims += busy(name, *on, ends_at=ends_at)
        candidate = EvictionCandidate(
            whole.priority, restart=whole, started=0, restart_cost=whole.restart_cost
        )
        self.evictable[name] = replace(candidate, **(victim or {}))
        self.queue += [now] if lost else []
        self.spares += [Spares(now, tuple(spare_nodes))] if spare_nodes else []
        return self

    def decide(self, *gangs, now=0.0, **fields):
        room, queue = state(self.nodes, self.claims).room, (*self.queue, *gangs)
        fields |= {"evictable": self.evictable, "spares": tuple(self.spares)}
        decisions = decide(Snapshot(room, queue, time.perf_counter, **fields), now)
        by_name(decisions)
        return decisions


def moves(decisions):
    return {move.holder: sorted(where(move.destination)) for move in decisions.moves}


def spares(decisions):
    return {key: list(each.nodes) for key, each in decisions.state.spares.items()}


def window(start, *names, **fields):
    return Reservation("fix", frozenset(), 0, names, start=start, maintenance=True, **fields)


# Healing


def broken(*racks, **fields):
    # r1: [a][a][dead]
    return Site(*racks, down=[R1[2]]).run(
        "a", *R1[:2], lost=1, **{"required": RACK, "restart_cost": 600} | fields
    )


def test_a_gang_is_repaired_in_place_if_it_can_be():
    decisions = broken(4, 3).decide()
    assert where(by_name(decisions)["a"]) == [*R1[:2], "b1-r1-n4"]
    assert not decisions.moves


def test_a_broken_gang_restarts_whole_and_a_rival_cannot_take_its_destination():
    decisions = broken(3, 3).decide(gang("rival", 1, priority=5))
    assert moves(decisions) == {"a": R2}
    assert decisions.moves[0].motive is Motive.BROKEN
    assert [each.reason for each in decisions.gangs] == [Reason.MOVED, Reason.NO_ROOM]


def test_a_restart_may_reuse_the_gangs_sound_nodes():
    # r1: [a][a]   r2: [a][dead]   r3: [ ][ ]   Each pair of ranks must share a rack.
    site = Site(2, 2, 2, down=[R2[1]]).run("a", *R1[:2], R2[0], lost=1, segment=(2, RACK), restart_cost=600)
    assert moves(site.decide()) == {"a": [*R1[:2], *R3[:2]]}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"restart_cost": math.inf}, ""),
        ({"victim": {"restart": None}}, "it would not survive being stopped"),
        ({"policy": replace(POLICY, shadow=True)}, "its policy is in shadow mode"),
    ],
)
def test_a_broken_gang_stays_without_leave_to_move(fields, cause):
    decisions = broken(3, 3, **fields).decide()
    assert (decisions.moves, decisions.gangs[0].unmoved) == ([], cause)


def test_a_broken_gang_says_what_keeps_it():
    assert broken(3, 2).decide().gangs[0].unmoved == "no other place has room for it"
    kept = broken(3, 3, victim={"disruptions": {"pdb": 2}}).decide(budgets={"pdb": 1})
    assert "disruption budget pdb" in kept.gangs[0].unmoved
    young = broken(3, 3, victim={"min_run_time": 60})
    assert (young.decide().wake_at, moves(young.decide(now=60))) == (60, {"a": R2})


@pytest.mark.parametrize(("ends_at", "moved"), [(300, False), (900, True)])
def test_a_broken_gang_waits_for_a_node_only_if_that_is_quicker_than_a_restart(ends_at, moved):
    decisions = broken(4, 3).run("other", "b1-r1-n4", ends_at=ends_at).decide()
    assert (bool(decisions.moves), "should come free" in decisions.gangs[0].unmoved) == (moved, not moved)


def test_a_broken_gang_waits_for_its_own_terminating_pod():
    site = broken(4, 3)
    site.claims += busy("a", "b1-r1-n4", leaving=True, ends_at=30)
    assert (bool(site.decide().moves), bool(site.decide(now=31).moves)) == (False, True)


@pytest.mark.parametrize(
    ("priority", "young", "starts"), [(1, False, True), (0, False, False), (1, True, False)]
)
def test_a_repairs_hold_gives_way_to_a_gang_that_could_preempt_its_holder(priority, young, starts):
    # r1: [a][a][held for a][other]   The second node that `a` lacks is the other's.
    site = Site(4).run("a", *R1[:2], lost=2, victim={"min_run_time": 60.0 * young})
    site.run("other", "b1-r1-n4", priority=9)
    repair, taker = site.decide(gang("b", 1, priority=priority, policy=replace(POLICY, preempts=True))).gangs
    assert R1[2] in repair.held_nodes
    assert isinstance(taker, Placed) == starts
    assert not starts or (where(taker), taker.victims) == ([R1[2]], ())


# Spares


def test_a_gang_goes_where_its_spares_fit_and_keeps_them_from_the_next():
    decisions = Site(2, 3).decide(gang("a", 2, RACK, spares=1), gang("b", 3, created=1))
    assert {*where(decisions.gangs[0]), *spares(decisions)["a"]} == set(R2)
    assert decisions.gangs[1].reason is Reason.NO_ROOM


def test_a_gang_neither_waits_nor_spreads_for_its_spares():
    decisions = Site(2, 2).decide(gang("a", 2, RACK, spares=2))
    assert (decisions.gangs[0].spread, spares(decisions)) == ((1, 1, 2), {"a": []})
    decisions = Site(2, 1).decide(gang("a", 2, spares=2))
    assert (where(decisions.gangs[0]), spares(decisions)) == (R1[:2], {"a": R2[:1]})


@pytest.mark.parametrize(
    ("fields", "lent"),
    [
        ({}, False),
        ({"duration": 24 * HOUR}, False),
        ({"duration": 600}, True),
        ({"restart_cost": 60}, True),
        ({"restart_cost": 60, "policy": replace(POLICY, min_run_time=24 * HOUR)}, False),
    ],
)
def test_a_spare_is_lent_only_to_a_gang_that_can_give_it_back(fields, lent):
    decisions = Site(3).run("a", *R1[:2], spare_nodes=R1[2:]).decide(gang("b", 1, **fields))
    assert isinstance(decisions.gangs[0], Placed) == lent
    assert spares(decisions) == {"a": R1[2:]}


def test_a_gang_that_could_preempt_the_owner_takes_the_spare_instead():
    urgent = gang("b", 1, priority=1, policy=replace(POLICY, preempts=True))
    decisions = Site(3).run("a", *R1[:2], spare_nodes=R1[2:]).decide(urgent)
    assert (where(decisions.gangs[0]), decisions.gangs[0].victims, spares(decisions)) == (
        R1[2:],
        (),
        {"a": []},
    )


def test_a_repair_takes_the_spare_and_another_is_found():
    decisions = Site(4, down=[R1[1]]).run("a", R1[0], lost=1, spare_nodes=["b1-r1-n4"]).decide()
    assert (where(decisions.gangs[0]), spares(decisions)) == ([R1[0], "b1-r1-n4"], {"a": [R1[2]]})


def test_a_lost_spare_is_replaced_ahead_of_equals_but_not_of_higher_priorities():
    site = Site(3, cordoned=[R1[1]]).run("a", R1[0], spare_nodes=[R1[1]])
    assert spares(site.decide(gang("b", 1))) == {"a": [R1[2]]}
    assert spares(site.decide(gang("b", 1, priority=1))) == {"a": []}


@pytest.mark.parametrize(("racks", "cause"), [((3, 1), EvictionCause.MOVED), ((3,), EvictionCause.PREEMPTED)])
def test_a_movable_borrower_gives_the_spare_back_whatever_its_priority(racks, cause):
    site = Site(*racks, down=[R1[1]]).run("a", R1[0], lost=1, required=RACK, spare_nodes=[R1[2]])
    decisions = site.run("b", R1[2], restart_cost=60, priority=9).decide()
    (plan,) = decisions.gangs
    assert spares(decisions) == {"a": [R1[2]]}  # the operator checks the eviction against this
    assert where(plan) == [R1[0], R1[2]]
    assert [(each.holder, each.cause, bool(each.destination)) for each in plan.evictions] == [
        ("b", cause, len(racks) > 1)
    ]


def test_a_short_borrower_finishes_unless_it_overruns():
    site = Site(3, down=[R1[1]]).run("a", R1[0], lost=1, spare_nodes=[R1[2]]).run("b", R1[2], ends_at=300)
    assert (site.decide().gangs[0].held_nodes, site.decide().gangs[0].expected_start) == ((R1[2],), 300)
    assert site.decide(now=301).gangs[0].victims == ("b",)


def test_a_spare_is_replaced_when_a_window_is_extended_to_it():
    site = Site(3, 1).run("a", R1[0], spare_nodes=[R1[1]])
    snapshot = site.decide(reservations=(window(0, R2[0]),)).state.snapshot
    assert spares(decide(snapshot, 1)) == {"a": [R1[1]]}
    extended = replace(snapshot, reservations=(window(0, R2[0], R1[1]),))
    assert spares(decide(extended, 2)) == {"a": [R1[2]]}


def test_a_starving_gang_can_hold_the_spares_of_a_gang_that_will_end():
    site = Site(3).run("a", *R1[:2], ends_at=HOUR, spare_nodes=R1[2:])
    (big,) = site.decide(gang("big", 3, policy=replace(POLICY, hold_after=0))).gangs
    assert (sorted(big.held_nodes), big.expected_start) == (R1, HOUR)


# Maintenance


def test_a_window_has_its_nodes_whatever_their_state_and_takes_them_from_a_reservation():
    rack = window(HOUR, selector=(Requirement("rack", "In", ("r1",)),))
    team = Reservation("team", frozenset({"ml"}), 3, current=tuple(R1))

    def booked(*racks, now=0.0):
        bookings = Site(*racks, cordoned=R1[:1]).decide(now=now, reservations=(team, rack)).bookings
        return [sorted(booking.nodes) for booking in bookings]

    assert booked(3, 3) == [R1, R2]
    assert booked(3) == [R1, R1[1:]]
    assert booked(3, now=HOUR) == [R1, []]


def test_only_gangs_that_end_in_time_start_before_a_window():
    gangs = [
        gang("short", 1, duration=HOUR),
        gang("long", 1),
        gang("named", 1, duration=1, reservation="fix"),
    ]
    decided = by_name(Site(3).decide(*gangs, reservations=(window(HOUR, *R1),)))
    assert isinstance(decided["short"], Placed)
    assert (decided["long"].reason, decided["named"].detail) == (Reason.NO_ROOM, "maintenance")


def test_a_movable_gang_leaves_shortly_before_the_window_and_the_rest_are_named():
    site = Site(3, 3).run("mover", R1[0], restart_cost=600).run("fixed", R1[1])
    site.run("short", R1[2], ends_at=10 * HOUR, restart_cost=600)
    fix = (window(10 * HOUR, *R1),)
    early = site.decide(reservations=fix)
    assert (moves(early), early.wake_at) == ({}, 10 * HOUR - 1500)
    assert [(o.holder, o.stays) for o in early.bookings[0].occupants] == [("fixed", True), ("mover", False)]
    due = site.decide(gang("rival", 3), now=early.wake_at, reservations=fix)
    assert (list(moves(due)), due.gangs[0].reason) == (["mover"], Reason.NO_ROOM)
    assert moves(due)["mover"][0] in R2


def test_a_gang_with_nowhere_to_go_is_named_and_holds_the_room_that_frees_first():
    site = Site(2, 2).run("mover", *R1[:2], restart_cost=60).run("other", R2[0], ends_at=300)
    decisions = site.decide(gang("small", 1), reservations=(window(600, *R1[:2]),))
    assert [(o.holder, o.stays) for o in decisions.bookings[0].occupants] == [("mover", True)]
    assert decisions.gangs[0].reason is Reason.NO_ROOM


def test_a_gang_is_still_repaired_on_its_rack_before_the_window():
    site, fix = Site(3).run("a", *R1[:2], lost=1, required=RACK), (window(HOUR, *R1),)
    assert where(site.decide(reservations=fix).gangs[0]) == R1
    assert not isinstance(site.decide(now=HOUR, reservations=fix).gangs[0], Placed)
