"""Elastic gangs: the size at which they start, how they shrink, and when they grow."""

import time
from dataclasses import replace

import pytest

from huddle_placement.admit import admit
from huddle_placement.cycle import Pass
from huddle_placement.model.ledger import Claim
from huddle_placement.model.plan import Eviction, EvictionCause, Placed, Proposal, Reason, Waiting
from huddle_placement.model.sizes import with_min_size
from huddle_placement.model.snapshot import EvictionCandidate, Snapshot
from huddle_placement.queue.refusals import RefusalCache
from tests.placement.clusters import POLICY, RACK, busy, by_name, gang, nodes, plan, shape, state, where

PREEMPTS = replace(POLICY, preempts=True)


def names(cluster):
    return [node.name for node in cluster]


def running(whole, least, on, **fields):
    """Return the gang with its first pods on these nodes, their claims, and the gang as a victim."""
    pods = [replace(pod, fixed=node) for pod, node in zip(whole.pods, on, strict=False)]
    job = with_min_size(replace(whole, pods=(*pods, *whole.pods[len(on) :])), least, **fields)
    claims = [Claim(f"{job.key} {p.seat}", p.fixed, p.shape.requests, job.key) for p in pods]
    surplus = tuple(tuple(claims[rank].id for rank in step) for step in job.elastic.surplus)
    return job, claims, EvictionCandidate(job.priority, started=-3600, surplus=surplus)


def lost(placed):
    return {
        e.holder: sorted(c.id.split()[-1] for c in e.claims) if e.shrinks else "all" for e in placed.evictions
    }


@pytest.mark.parametrize(
    ("free", "rules", "size"),
    [
        (8, {}, 8),
        (5, {}, 5),
        (3, {}, 3),
        (2, {}, 0),
        (7, {"segment": (2, RACK)}, 6),
        (3, {"segment": (2, RACK)}, 0),
        (7, {"pipeline_size": 4}, 4),
        (8, {"required": RACK}, 4),
    ],
)
def test_a_gang_starts_at_the_largest_size_that_fits_its_rules(free, rules, size):
    cluster = nodes([4, 4])
    job = with_min_size(gang("job", 8, **rules), 3)
    decision = plan(cluster, [job], busy("other", *names(cluster)[free:]))["job"]
    if size:
        assert [pod.seat for pod in decision.gang.pods] == [str(rank) for rank in range(size)]
        assert decision.optimal
    else:
        assert isinstance(decision, Waiting)


@pytest.mark.parametrize(("cost", "size"), [(0.1, 9), (0.2, 8)])
def test_a_gang_leaves_out_a_pod_whose_block_costs_more_than_it_adds(cost, size):
    # b1: [oooooooo xxxx]   b2: [o xxxxxxxxxxx]
    cluster = nodes([12], [12])
    taken = busy("other", *names(cluster)[8:12], *names(cluster)[13:])
    job = with_min_size(gang("job", 12, slowdown=(cost, 0, 0), duration=60), 2)
    assert len(plan(cluster, [job], taken)["job"].spots) == size


def test_only_the_minimum_preempts_or_holds_room():
    cluster = nodes([4])
    claims = [claim for name in names(cluster) for claim in busy(name, name)]
    evictable = {name: EvictionCandidate(0) for name in names(cluster)}
    job = with_min_size(gang("job", 4, policy=PREEMPTS, priority=1), 2)
    assert len(plan(cluster, [job], claims, evictable=evictable)["job"].victims) == 2
    started = plan(cluster, [job], claims[:1], evictable=evictable)["job"]
    assert (len(started.spots), started.victims) == (3, ())
    starving = replace(job, policy=replace(POLICY, hold_after=0))
    assert len(plan(cluster, [starving], claims)["job"].held_nodes) == 2


@pytest.mark.parametrize(
    ("rules", "needs", "loses"),
    [({}, 1, ["5"]), ({}, 4, list("2345")), ({}, 5, "all"), ({"segment": (2, RACK)}, 1, ["4", "5"])],
)
def test_a_victim_loses_the_fewest_steps_from_the_top(rules, needs, loses):
    cluster = nodes([6])
    _, claims, victim = running(gang("job", 6, **rules), 2, names(cluster))
    taker = gang("taker", needs, policy=PREEMPTS, priority=1)
    placed = plan(cluster, [taker], claims, evictable={"job": victim})["taker"]
    assert lost(placed) == {"job": loses} and placed.cheapest_victims


def test_a_step_takes_those_above_it_along_even_from_nodes_that_are_of_no_use():
    cluster = nodes([4])
    _, claims, victim = running(gang("job", 4), 1, names(cluster))
    taker = gang("taker", 1, policy=PREEMPTS, priority=1).confined(("b1-r1-n3",), "selector")
    assert lost(plan(cluster, [taker], claims, evictable={"job": victim})["taker"]) == {"job": ["2", "3"]}


def test_shrinking_is_preferred_to_stopping_and_keeps_to_budgets():
    cluster = nodes([5])
    _, claims, victim = running(gang("job", 4), 1, names(cluster)[:4])
    claims += busy("small", "b1-r1-n5")
    evictable = {"job": replace(victim, disruptions={"pdb": 4}), "small": EvictionCandidate(0, started=-60)}
    taker = gang("taker", 2, policy=PREEMPTS, priority=1)
    for allowed, expected in ((2, {"job": ["2", "3"]}), (1, {"job": ["3"], "small": "all"})):
        assert (
            lost(plan(cluster, [taker], claims, evictable=evictable, budgets={"pdb": allowed})["taker"])
            == expected
        )


def test_two_takers_of_one_pass_shrink_a_gang_in_turn_and_share_a_node():
    cluster = nodes([2])
    _, claims, victim = running(gang("job", [shape(4)] * 4), 1, sorted(names(cluster) * 2))
    takers = [gang(name, [shape(4)], policy=PREEMPTS, priority=1) for name in "ab"]
    placed = plan(cluster, takers, claims, evictable={"job": victim})
    assert [lost(placed[name]) for name in "ab"] == [{"job": ["3"]}, {"job": ["2"]}]


def test_a_search_that_ends_late_still_only_shrinks():
    cluster, memory = nodes([4]), RefusalCache()
    _, claims, victim = running(gang("job", 4), 1, names(cluster))
    taker = gang("taker", 2, policy=PREEMPTS, priority=1)
    snapshot = Snapshot(
        state(cluster, claims).room, (taker,), time.perf_counter, (), {"job": victim}, first_try=0
    )
    searched = 0
    while isinstance(decision := by_name(decisions := Pass(snapshot, 0, memory).run())["taker"], Waiting):
        assert decision.reason is Reason.SOLVING and (searched := searched + 1) < 4
        for search in decisions.searches:
            search.run()
    assert searched and lost(decision) == {"job": ["2", "3"]}


@pytest.mark.parametrize(
    ("ranks", "allowed"), [([4, 5], True), ([5], False), ([2, 3], False), (range(6), False)]
)
def test_a_shrink_that_would_break_the_gang_is_refused(ranks, allowed):
    cluster = nodes([6])
    _, claims, victim = running(gang("job", 6, segment=(2, RACK)), 2, names(cluster))
    shrink = Eviction("job", EvictionCause.PREEMPTED, tuple(claims[rank] for rank in ranks), whole=False)
    offer = Proposal(gang("taker", 1, policy=PREEMPTS, priority=1), evictions=(shrink,))
    assert isinstance(admit(state(cluster, claims, evictable={"job": victim}), offer), Waiting) != allowed


@pytest.mark.parametrize(
    ("room", "rested", "size"), [(9, 600, 0), (10, 600, 10), (10, 599, 0), (12, 60, 12), (12, 59, 0)]
)
def test_a_gang_grows_rarely_and_in_large_steps(room, rested, size):
    cluster = nodes([room])
    job, claims, _ = running(gang("job", 12), 2, names(cluster)[:8], resized_at=0)
    grown = plan(cluster, [], claims, now=rested, growing=(job,)).get("job")
    assert (len(grown.spots) if grown else 0) == size


def test_a_gang_grows_only_within_its_required_rack():
    # [jjoo] [oooo]
    cluster = nodes([4, 4])
    job, claims, _ = running(gang("job", 8, required=RACK), 2, names(cluster)[:2])
    assert where(plan(cluster, [], claims, growing=(job,))["job"]) == names(cluster)[:4]


def test_a_gang_does_not_grow_into_a_spread_that_costs_more_than_it_gains():
    cluster = nodes([9], [9])
    job, claims, _ = running(gang("job", 9, slowdown=(0.2, 0, 0)), 2, names(cluster)[:8])
    assert plan(cluster, [], claims + busy("other", "b1-r1-n9"), growing=(job,)) == {}
    assert len(plan(cluster, [], claims, growing=(job,))["job"].spots) == 9


def test_growth_comes_after_the_queue_and_its_holds():
    cluster = nodes([4])
    job, claims, _ = running(gang("job", 4, priority=9), 2, names(cluster)[:2])
    decisions = plan(cluster, [gang("new", 2)], claims, growing=(job,))
    assert list(decisions) == ["new"] and isinstance(decisions["new"], Placed)
    starving = gang("large", 4, policy=replace(POLICY, hold_after=0))
    assert list(plan(cluster, [starving], claims, growing=(job,))) == ["large"]
