"""Priority, holds, preemption and reservations, as `huddle plan` shows them. The time is 12:00."""

import pytest

from huddle_operator.api import names
from huddle_operator.sandbox.workloads import job
from tests.cluster.harness import custom, gang_pods
from tests.unit.planning import plan, run_plan, running, tree, where, with_meta

PREEMPT = custom("PlacementPolicy", "p", preemption=True)


def at(time):
    return f"2026-01-01T{time}:00Z"


def priority_class(name, value, **more):
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
        **more,
    }


def reservation(name="r", **spec):
    return custom("Reservation", name, **{"namespaces": ["default"], **spec})


def lasting(name, size, duration, **annotations):
    return job(name, size, annotations={**({names.DURATION: duration} if duration else {}), **annotations})


def states(gangs):
    return {name: gang["state"] for name, gang in gangs.items()}


def test_priority_outranks_age():
    old = with_meta(job("old", 2), creationTimestamp=at("08:00"))
    gangs = plan(*tree([2]), priority_class("high", 10), old, job("urgent", 2, priorityClassName="high"))
    assert states(gangs) == {"urgent": "Placed", "old": "Waiting"}


@pytest.mark.parametrize(("duration", "state"), [("30m", "Placed"), ("61m", "Waiting"), (None, "Waiting")])
def test_only_a_gang_that_ends_in_time_backfills_a_hold(duration, state):
    hog = running("hog", "b1-r1-n1", activeDeadlineSeconds=7200)
    hog["status"]["startTime"] = at("11:00")
    policy = custom("PlacementPolicy", "p", starvation={"after": "1h"})
    starving = [
        with_meta(job(name, size), creationTimestamp=at("10:00")) for name, size in (("big", 2), ("vast", 3))
    ]
    gangs = plan(*tree([2]), hog, policy, *starving, lasting("small", 1, duration))
    assert (gangs["big"]["expectedStart"], len(gangs["big"]["heldNodes"])) == (at("13:00"), 2)
    assert state == "Placed" or "held for default/big" in gangs["small"]["message"]
    assert (gangs["vast"]["heldNodes"], gangs["small"]["state"]) == ([], state)


def test_a_victim_gang_goes_whole_and_the_cheapest_is_chosen():
    wide = gang_pods("wide", 2, priority=1)
    for each, name in zip(wide, ["b1-r1-n1", "b1-r2-n1"], strict=True):
        each["spec"] |= {"nodeName": name, "schedulingGates": []}
    others = [running("small", "b1-r1-n2", gpus=1, priority=5), running("peer", "b1-r2-n2", priority=9)]
    gang = plan(*tree([2, 2]), PREEMPT, *wide, *others, job("urgent", 1, priority=9))["urgent"]
    assert [victim["name"] for victim in gang["victims"]] == ["wide-0", "wide-1"]
    assert "proven cheapest" in gang["message"]


@pytest.mark.parametrize("obstacle", ["no policy", "never", "budget", "would not fit"])
def test_nothing_is_evicted_when(obstacle):
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "x"}}}
    objects = [
        *([] if obstacle == "no policy" else [PREEMPT]),
        priority_class(
            "high", 10, preemptionPolicy="Never" if obstacle == "never" else "PreemptLowerPriority"
        ),
        *(
            [
                {
                    "apiVersion": "policy/v1",
                    "kind": "PodDisruptionBudget",
                    "metadata": {"name": "b"},
                    "spec": budget,
                }
            ]
            * (obstacle == "budget")
        ),
        running("low", "b1-r1-n1", labels={"app": "x"}),
        running("top", "b1-r1-n2", priority=99),
    ]
    gang = plan(
        *tree([2]), *objects, job("urgent", 2 if obstacle == "would not fit" else 1, priorityClassName="high")
    )["urgent"]
    assert (gang["state"], gang["victims"]) == ("Waiting", [])


def test_a_reservation_is_picked_compactly_and_kept_for_those_who_name_it():
    inside = job("inside", 3, annotations={names.RESERVATION: "r"})
    gangs = plan(*tree([2, 3]), reservation(nodeCount=3), inside, job("also", 3))
    assert where(gangs["inside"]) == ["b1-r2-n1", "b1-r2-n2", "b1-r2-n3"]
    assert "reserved by r" in gangs["also"]["message"]


@pytest.mark.parametrize(("duration", "state"), [("1h", "Placed"), ("61m", "Waiting"), (None, "Waiting")])
def test_others_use_reserved_nodes_only_if_they_end_before_the_start(duration, state):
    assert states(
        plan(*tree([1]), reservation(nodeCount=1, start=at("13:00")), lasting("j", 1, duration))
    ) == {"j": state}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"namespaces": ["other"]}, "is not for this namespace"),
        ({"start": at("13:00")}, "has not started"),
        ({"end": at("11:00")}, "has ended"),
    ],
)
def test_a_gang_says_why_its_reservation_is_closed(spec, cause):
    gang = plan(
        *tree([1]), reservation(nodeCount=1, **spec), job("j", 1, annotations={names.RESERVATION: "r"})
    )["j"]
    assert gang["reason"] == "ReservationNotReady" and cause in gang["message"]


def test_overlaps_are_refused_and_a_failed_node_is_replaced_nearby():
    nodes = tree([1, 3])
    nodes[1]["status"]["conditions"][0]["status"] = "Unknown"
    first = reservation("a", nodeNames=["b1-r2-n1", "b1-r2-n2"], end=at("14:00"))
    clash, later = (
        reservation(n, nodeNames=["b1-r2-n2"], start=at(t)) for n, t in (("b", "13:00"), ("c", "14:00"))
    )
    a, b, c = run_plan(*nodes, first, clash, later)[1]["reservations"]
    assert (a["phase"], a["nodes"]) == ("Active", ["b1-r2-n2", "b1-r2-n3"])
    assert (b["phase"], b["message"]) == ("Refused", "overlaps the reservation a on b1-r2-n2")
    assert c["phase"] == "Scheduled"


def test_fill_draws_by_class_and_the_extra_queue_runs_nowhere_else():
    fill = reservation(nodeNames=["b1-r1-n1"], fill={"order": ["flat", "tile"], "extraNodes": 1})
    blocked = job("flat-0", 1, gates=[names.GATE, "other"])
    gangs = plan(
        *tree([1, 4]), fill, blocked, *(job(name, 1) for name in ("arc", "tile-2", "tile-1", "flat-9"))
    )
    assert where(gangs["flat-9"]) == ["b1-r1-n1"]
    assert gangs["tile-1"]["state"] == "Waiting"
    assert all(where(gangs[name])[0].startswith("b1-r2") for name in ("arc", "tile-2"))


def test_picked_nodes_avoid_broken_ones_and_those_that_another_reservation_names():
    nodes = tree([2, 4])
    nodes[2]["spec"]["taints"] = [{"key": "broken", "effect": "NoSchedule"}]
    picked, named = run_plan(*nodes, reservation("a", nodeCount=2), reservation("b", nodeNames=["b1-r1-n1"]))[
        1
    ]["reservations"]
    assert (picked["nodes"], named["nodes"]) == (["b1-r2-n2", "b1-r2-n3"], ["b1-r1-n1"])


def test_a_policy_can_keep_holds_for_large_gangs():
    policy = custom("PlacementPolicy", "p", starvation={"after": "1h", "minPods": 3})
    small, big = (
        with_meta(job(name, size), creationTimestamp=at(time))
        for name, size, time in (("small", 2, "09:00"), ("big", 3, "10:00"))
    )
    gangs = plan(*tree([3]), running("hog", "b1-r1-n1"), policy, small, big)
    assert (len(gangs["big"]["heldNodes"]), gangs["small"]["heldNodes"]) == (3, [])
    assert "held for default/big" in gangs["small"]["message"]
