"""Guarantees, limits, fair share and reclaim. Sizes are in nodes of 8 GPUs."""

import math
from collections import Counter
from dataclasses import replace

import pytest

from huddle_placement.actions.await_ends import LONGEST_WAIT
from huddle_placement.admit import admit, state_of
from huddle_placement.advice.outlook import Outlooks
from huddle_placement.cycle import decide
from huddle_placement.model.cards import Card, CardRequest
from huddle_placement.model.gang import NodeRule, PodTerm
from huddle_placement.model.plan import Eviction, EvictionCause, Proposal, Reason, Waiting
from huddle_placement.model.selectors import Requirement
from huddle_placement.model.teams import Quota, Team
from huddle_placement.teams.accounts import accounts_of, past_use_after
from huddle_placement.teams.shares import HALF_LIFE
from huddle_placement.teams.standing import passes_limit
from tests.placement.clusters import GPU, POLICY, RACK, nodes, shape, where
from tests.placement.teams import Site, job, team

PREEMPTING = replace(POLICY, preempts=True)
RACK_1 = (Requirement("rack", "In", ("r1",)),)


def jobs(name, count, size=1, **fields):
    return [job(f"{name}-{i}", size, **fields) for i in range(count)]


def victims(site):
    return [holder for holder, _ in site.evictions]


# Limits


def test_a_limit_holds_within_one_pass_and_lifts_when_room_is_freed():
    site = Site(nodes([4]), team("a", limit=2))
    last = site.submit(*jobs("a", 3))["a-2"]
    assert (last.reason, last.overrun.used, last.overrun.wanted) == (Reason.OVER_LIMIT, 16_000, 8_000)
    site.finish("a-0")
    assert where(site.settle()["a-2"])


def test_a_gang_goes_to_another_pool_when_its_team_is_at_the_limit_of_one():
    site = Site(nodes([2, 1]), team("a", limit=1, pool=RACK_1))
    pinned = job("a-pinned", [shape(node_rules=(NodeRule("selector", (RACK_1,)),))])
    site.run(job("a-first", 1), "b1-r1-n1")
    decided = site.submit(pinned, job("a-free", 1))
    assert decided["a-pinned"].reason is Reason.OVER_LIMIT
    assert where(decided["a-free"]) == ["b1-r2-n1"]


def test_one_teams_limit_does_not_make_a_like_gang_of_another_never_fit():
    site = Site(nodes([2, 1]), team("a", limit=0, pool=RACK_1), team("b", 3))
    site.run(job("b-0", 1), "b1-r1-n1")
    decided = site.submit(job("a-big", 3), job("b-big", 3))
    assert {decision.reason for decision in decided.values()} == {Reason.NO_ROOM}


def test_a_limit_on_cpu_and_a_parents_limit_both_bind():
    parent = replace(team("p", limit=2), namespaces=())
    site = Site(
        nodes([8]), parent, team("a", parent="p"), team("b", parent="p", quotas=(Quota(limit={"cpu": 4000}),))
    )
    decided = site.submit(job("a-0", 1), job("b-cpu", [shape(cpu=5)]), job("b-0", 1), job("a-1", 1))
    assert [decided[name].overrun.team for name in ("b-cpu", "a-1")] == ["b", "p"]
    assert set(site.running) == {"a-0", "b-0"}


def test_shares_of_a_card_count_by_their_cores_or_their_memory():
    cards = tuple(Card(f"c{i}", i, "hami", "A100", 10, 100, 80_000) for i in range(2))
    site = Site([replace(node, cards=cards) for node in nodes([1], gpus=20)], team("a", limit=1 / 8))

    def share(name, cores, memory):
        return job(name, [shape(1, card_requests=(CardRequest("hami", 0, cores=cores, memory=memory),))])

    decided = site.submit(share("a-0", 50, 8000), share("a-1", 10, 48_000), share("a-2", 10, 40_000))
    assert decided["a-1"].reason is Reason.OVER_LIMIT
    assert accounts_of(site.snapshot())["a"].balances[GPU].used == 1000


def test_at_its_limit_a_team_preempts_its_own_lowest_priority_wherever_that_runs():
    site = Site(nodes([2, 2]), team("a", limit=2), team("b"))
    site.submit(job("a-mid", 1, priority=5), job("a-low", 1), job("b-lower", 1, priority=-1))
    site.submit(job("a-urgent", 1, priority=9, policy=PREEMPTING))
    assert site.evictions == [("a-low", "Preempted")]
    assert "a-urgent" in site.running


def test_spare_nodes_count_towards_a_limit_and_give_way_to_a_guarantee():
    site = Site(nodes([4]), team("a", limit=3), team("b", 3))
    site.waiting = {gang.key: gang for gang in (job("a-0", 1, spares=3), job("a-1", 1, created=1))}
    decisions = decide(site.snapshot(), 0.0)
    assert (len(decisions.spares["a-0"]), decisions.gangs[1].reason) == (2, Reason.OVER_LIMIT)
    later = replace(site.snapshot(), room=decisions.room, spares=tuple(decisions.state.spares.values()))
    assert len(where(decide(replace(later, gangs=(job("b-0", 3),)), 0.0).gangs[0])) == 3


def test_gangs_that_wait_for_new_nodes_are_held_to_the_limits_of_the_pools_that_they_could_use():
    state = state_of(Site([], team("a", limit=2, pool=RACK_1)).snapshot(), 0.0)
    elsewhere = shape(node_rules=(NodeRule("selector", ((Requirement("rack", "In", ("r2",)),),)),))
    assert passes_limit(state, [job("a-0", 2), job("a-1", [elsewhere])]) is None
    assert passes_limit(state, [job("a-0", 2), job("a-1", 1)]).used == 16_000


# The order


def test_free_room_goes_by_weight_whatever_the_priorities_and_ages():
    site = Site(nodes([8]), team("a"), team("b", weight=3))
    site.submit(*jobs("a", 8, priority=1000), *jobs("b", 8))
    assert (site.nodes_of("a"), site.nodes_of("b"), site.evictions) == (2, 6, [])


def test_guarantees_come_first_and_the_tree_divides_the_rest():
    parent = replace(team("p"), namespaces=())
    site = Site(nodes([12]), parent, team("a", parent="p"), team("b", parent="p"), team("c", 4))
    site.submit(*jobs("a", 12), *jobs("b", 12), *jobs("c", 12))
    assert [site.nodes_of(name) for name in "abc"] == [2, 2, 8]
    shares = {name: a.balances[GPU].fair_share / 8000 for name, a in accounts_of(site.snapshot()).items()}
    assert shares == {"p": 4, "a": 2, "b": 2, "c": 8}


def test_a_childs_own_guarantee_comes_before_a_siblings_use_of_their_parents():
    site = Site(nodes([1]), Team("p"), team("a", parent="p"), team("b", 1, parent="p"))
    site.submit(job("a-0", 1), job("b-0", 1))
    assert (set(site.running), site.evictions) == ({"b-0"}, [])


def test_gangs_that_do_not_fit_cost_their_team_no_turn():
    site = Site(nodes([4]), team("a"), team("b"))
    site.submit(*jobs("a-huge", 5, 9), *jobs("a", 4), *jobs("b", 4))
    assert (site.nodes_of("a"), site.nodes_of("b"), site.evictions) == (2, 2, [])


def test_a_priority_orders_a_teams_own_gangs_and_preempts_no_other_teams():
    site = Site(nodes([2]), team("a"), team("b"))
    site.submit(job("b-0", 1), job("a-low", 1), job("a-high", 1, priority=5))
    assert set(site.running) == {"b-0", "a-high"}
    site.submit(job("a-urgent", 1, priority=9, policy=PREEMPTING))
    assert site.evictions == [("a-high", "Preempted")]


def test_teams_that_each_need_the_whole_cluster_get_it_by_weight_over_time():
    site, runs = Site(nodes([2]), team("a"), team("b", weight=3)), []
    site.submit(*jobs("a", 40, 2), *jobs("b", 40, 2))
    for _ in range(40):
        site.past_use = past_use_after(site.past_use, site.teams, site.room, 3600)
        runs.append(site.finish(next(iter(site.running))).namespace)
        site.settle()
    assert (runs.count("a"), site.evictions) == (10, [])


def test_past_use_halves_in_a_week_and_use_within_a_guarantee_is_not_held_against_a_team():
    site = Site(nodes([2]), team("a", 1))
    site.submit(job("a-0", 1))
    assert past_use_after({("a", GPU): 800.0}, site.teams, site.room, HALF_LIFE) == {("a", GPU): 400.0}


def test_an_idle_guarantee_makes_up_for_past_borrowing_and_earns_nothing_beyond():
    site = Site(nodes([2]), team("a", 1), team("b", 1))
    past = {("a", GPU): 20_000.0, ("b", GPU): 800.0}
    assert past_use_after(past, site.teams, site.room, HALF_LIFE) == {("a", GPU): 6000.0}


# Reclaim


def test_an_owner_takes_back_what_it_lent_with_one_eviction():
    site = Site(nodes([8]), team("a", 3), team("b", 5))
    site.submit(*jobs("a", 4), job("b-0", 1))
    plan = site.submit(job("b-big", 4))["b-big"]
    assert [cause for _, cause in site.evictions] == ["Reclaimed"]
    assert (site.nodes_of("a"), site.nodes_of("b"), len(site.waiting), plan.cheapest_victims) == (
        3,
        5,
        1,
        True,
    )


@pytest.mark.parametrize("weight", [0, 1, 10**7])
def test_two_borrowers_of_equal_weight_do_not_take_turns(weight):
    site = Site(nodes([3]), team("a", weight=weight), team("b", weight=weight))
    site.submit(job("a-0", 2))
    site.submit(job("b-0", 2))
    assert site.evictions == []


def test_a_newcomer_takes_up_to_its_fair_share_and_no_more():
    site = Site(nodes([8]), team("a"), team("b"))
    site.submit(*jobs("a", 4, 2))
    site.submit(job("b-four", 4))
    assert len(site.evictions) == 2
    site.submit(job("b-three", 3))
    assert len(site.evictions) == 2


def test_a_gang_cannot_reach_past_its_fair_share_by_also_preempting_its_own_team():
    site = Site(nodes([8]), team("a"), team("b"))
    site.submit(*jobs("a", 4), *jobs("b", 4))
    site.submit(job("b-big", 6, priority=9, policy=PREEMPTING))
    assert site.evictions == []


def test_only_a_team_above_its_fair_share_pays():
    site = Site(nodes([12]), team("a"), team("b"), team("c"))
    site.submit(*jobs("b", 9))
    site.now = 1000
    site.submit(*jobs("a", 3))  # the cheapest to stop
    site.submit(job("c-0", 1))
    assert [holder[0] for holder in victims(site)] == ["b"]


def test_heavy_past_use_lessens_what_a_team_may_take():
    site = Site(nodes([8]), team("a"), team("b"), past_use={("b", GPU): 64_000.0})
    site.submit(*jobs("a", 8))
    site.submit(*jobs("b", 8))
    assert site.nodes_of("b") == 2


def test_the_minimum_run_time_delays_reclaim_and_the_taker_is_woken_for_its_end():
    site = Site(nodes([1]), team("a", min_run_time=600), team("b", 1))
    site.submit(job("a-0", 1))
    site.now = 120
    waiting = site.submit(job("b-0", 1))["b-0"]
    assert (waiting.retry_at, waiting.protected, site.evictions) == (600, (600, "a-0"), [])
    site.now = 600
    site.settle()
    assert set(site.running) == {"b-0"}


def test_victims_come_from_the_one_rack_that_loses_least_work():
    site = Site(nodes([4, 4, 4]), team("a"), team("b", 4))
    for site.now, node in enumerate(["b1-r1-n1", "b1-r2-n1", "b1-r2-n2", "b1-r3-n1", "b1-r3-n2", "b1-r3-n3"]):
        site.now = 0 if node.startswith("b1-r1") else 900
        site.run(job(f"a-{node}", 1), node)
    site.now = 1000
    site.submit(job("b-0", 4, required=RACK))
    assert victims(site) == ["a-b1-r2-n1", "a-b1-r2-n2"]


def test_quota_and_topology_are_solved_together():
    # The cheap rack is all team a's, which may lose only one node. So the dear rack is cleared.
    site = Site(nodes([2, 2]), team("a", 2), team("b"), team("c", 2))
    site.run(job("a-old", 1), "b1-r2-n1")
    site.run(job("b-old", 1), "b1-r2-n2")
    site.now = 999
    site.run(job("a-0", 1), "b1-r1-n1")
    site.run(job("a-1", 1), "b1-r1-n2")
    site.now = 1000
    site.submit(job("c-0", 2, required=RACK))
    assert victims(site) == ["a-old", "b-old"]


@pytest.mark.parametrize("restart_cost", [60.0, math.inf])
def test_gangs_within_their_guarantees_are_moved_if_they_allow_it_and_are_named_if_not(restart_cost):
    site = Site(nodes([4, 4]), team("a", 2), team("b", 2), team("c", 4))
    site.run(job("a-0", 1, restart_cost=restart_cost), "b1-r1-n1")
    site.run(job("b-0", 1), "b1-r2-n1")
    decision = site.submit(job("c-0", 4, required=RACK))["c-0"]
    if restart_cost < math.inf:
        assert (site.evictions, set(site.running)) == ([("a-0", "Moved")], {"a-0", "b-0", "c-0"})
    else:
        assert (site.evictions, decision.reason, decision.shortage.blockers) == (
            [],
            Reason.NO_DOMAIN,
            ("a-0",),
        )


def test_moves_for_a_guarantee_count_against_the_limit_for_an_hour():
    policy = replace(POLICY, max_moves_per_hour=1)
    site = Site(nodes([2, 2, 2, 2]), team("a", 4), team("b", 4))
    for rack in range(1, 5):
        site.run(job(f"a-{rack}", 1, restart_cost=60, policy=policy), f"b1-r{rack}-n1")
    site.submit(*jobs("b", 2, 2, required=RACK, policy=policy))
    assert (len(site.evictions), set(site.waiting)) == (1, {"b-1"})
    site.now = site.settle()["b-1"].retry_at
    site.settle()
    assert (site.now, len(site.evictions), site.waiting) == (3600, 2, {})


def test_nobody_is_disturbed_if_the_taker_still_could_not_run():
    site = Site(nodes([1]), team("a"), team("b", 1))
    site.submit(job("a-0", 1))
    near_nothing = PodTerm((Requirement("app", "In", ("absent",)),), None, "rack")
    site.submit(job("b-0", [shape(affinity=(near_nothing,))]))
    assert site.evictions == []


def test_the_victim_is_the_one_that_checkpointed_last():
    site = Site(nodes([2]), team("a"), team("b", 1))
    site.submit(job("a-0", 1, restart_cost=3000), job("a-1", 1, restart_cost=60))
    site.now = 7200
    site.submit(job("b-0", 1))
    assert victims(site) == ["a-1"]


def test_a_gang_within_its_guarantee_is_spared_although_it_would_lose_less_than_a_borrower():
    site = Site(nodes([2]), team("a", 1), team("b", 1))
    site.submit(job("a-covered", 1, restart_cost=60))
    site.now = 10
    site.submit(job("a-borrower", 1))
    site.now = 7200
    site.submit(job("b-0", 1))
    assert victims(site) == ["a-borrower"]


def test_a_gang_that_straddles_its_guarantee_goes_only_as_a_last_resort():
    site = Site(nodes([4]), team("a", 1), team("b"), team("c", 2))
    site.submit(job("b-0", 1))
    site.now = 999
    site.submit(job("a-0", 3))
    site.now = 1000
    site.submit(job("c-0", 1))
    assert victims(site) == ["b-0"]
    site.submit(job("c-1", 1))
    assert victims(site) == ["b-0", "a-0"]


def test_one_gang_that_is_larger_than_its_guarantee_does_not_keep_an_owner_out():
    site = Site(nodes([8]), team("a", 3), team("b", 5))
    site.submit(job("a-large", 4), job("b-0", 1))
    site.submit(job("b-1", 4), job("a-within", 3))
    assert (victims(site), set(site.running)) == (["a-large"], {"b-0", "b-1", "a-within"})


def test_a_gang_that_straddles_its_guarantee_is_spared_while_a_young_borrower_will_do():
    site = Site(nodes([4]), team("a", 2), team("b", min_run_time=600), team("c", 1))
    site.submit(job("a-0", 3), job("b-0", 1))
    site.now = site.submit(job("c-0", 1))["c-0"].retry_at
    site.settle()
    assert (site.now, victims(site)) == (600, ["b-0"])


def test_a_guarantee_is_taken_back_in_its_own_pool():
    site = Site(nodes([1, 1]), team("a"), team("b", 1, pool=RACK_1))
    site.run(job("a-dear", 1), "b1-r1-n1")
    site.now = 999
    site.run(job("a-cheap", 1), "b1-r2-n1")
    site.now = 1000
    assert where(site.submit(job("b-0", 1))["b-0"]) == ["b1-r1-n1"]


def test_a_gang_prefers_the_pool_of_its_guarantee():
    site = Site(nodes([3, 1]), team("a", 1, pool=RACK_1))
    assert where(site.submit(job("a-0", 1))["a-0"])[0].startswith("b1-r1")


def test_a_sibling_gives_way_under_a_parents_limit_although_nodes_are_free():
    parent = replace(team("p", limit=2), namespaces=())
    site = Site(nodes([8]), parent, team("a", 1, parent="p"), team("b", 1, parent="p"))
    site.submit(*jobs("a", 2))
    site.submit(job("b-0", 1))
    assert (site.nodes_of("a"), site.nodes_of("b"), len(site.evictions)) == (1, 1, 1)


def test_siblings_have_first_call_on_their_parents_guarantee():
    parent = Team("p")
    site = Site(nodes([4]), parent, team("a", 1, parent="p"), team("b", 2, parent="p"), team("c", 1))
    site.submit(*jobs("c", 4))
    site.submit(*jobs("a", 4))
    assert (site.nodes_of("a"), site.nodes_of("c")) == (3, 1)


def test_pods_without_accelerators_are_not_reclaimed_for_a_guarantee_of_gpus():
    site = Site(nodes([1]), team("a", 1))
    site.submit(job("web-0", [shape(0, cpu=60)]))
    site.submit(job("a-0", [shape(8, cpu=8)]))
    assert site.evictions == []


def test_a_guarantee_of_cpu_is_taken_back():
    site = Site(nodes([1]), team("a", quotas=(Quota(guarantee={"cpu": 32_000}),)))
    site.submit(*(job(f"web-{i}", [shape(0, cpu=32)]) for i in range(2)))
    site.submit(job("a-0", [shape(0, cpu=32)]))
    assert len(site.evictions) == 1


def test_admit_refuses_victims_that_take_a_team_below_its_guarantee():
    site = Site(nodes([3]), team("a", 2), team("b", 3))
    site.submit(*jobs("a", 3))
    site.waiting = {"b-0": job("b-0", 1)}
    state = state_of(site.snapshot(), 0.0)
    plan = site.step()["b-0"]
    everyone = tuple(Eviction(c.holder, EvictionCause.RECLAIMED, (c,)) for c in state.room.claims())
    assert not isinstance(admit(state, Proposal.of(plan)), Waiting)
    assert admit(state, Proposal.of(replace(plan, evictions=everyone))).reason is Reason.REJECTED


# Whole domains


def test_others_keep_out_of_a_promised_rack_while_they_fit_elsewhere():
    site = Site(nodes([4, 4, 4]), team("a", 4, domains={RACK: 1}), team("b", 8))
    site.submit(job("b-0", 3), job("b-1", 3), job("b-2", 2))
    site.submit(job("a-0", 4, required=RACK))
    assert (site.evictions, site.waiting) == ([], {})


def test_a_gang_within_its_guarantee_reclaims_rather_than_settle_in_a_promised_rack():
    site = Site(nodes([2, 2]), team("a", 2, domains={RACK: 1}), team("b", 2), team("c"))
    site.submit(job("c-0", 2))
    site.submit(job("b-0", 2))
    site.submit(job("a-0", 2, required=RACK))
    assert (victims(site), set(site.running)) == (["c-0", "c-0"], {"a-0", "b-0"})


@pytest.mark.parametrize(("roomy", "tight"), ["ab", "ba"])
def test_a_borrower_takes_the_rack_of_an_owner_that_has_another(roomy, tight):
    owners = sorted(
        [team(roomy, 4, domains={RACK: 2}), team(tight, 2, domains={RACK: 1})], key=lambda t: t.name
    )
    site = Site(nodes([2, 2, 2]), *owners, team("c"))
    site.submit(job("c-0", 1))
    site.submit(*(job(f"{name}-0", 2, required=RACK) for name in (tight, roomy)))
    assert (site.evictions, site.waiting) == ([], {})


def scattered(*others):
    """Team b has a gang within its guarantee in each rack, and one of the racks is then promised to team a."""
    site = Site(nodes([3, 3]), team("a", 3, domains={RACK: 1}), team("b", 2), *others)
    site.run(job("b-0", 1), "b1-r1-n1")
    site.run(job("b-1", 1), "b1-r2-n1")
    return site


def test_a_gang_within_its_guarantee_leaves_a_promised_rack_for_another_place():
    site = scattered()
    (eviction,) = site.submit(job("a-0", 3, required=RACK))["a-0"].evictions
    assert (eviction.holder, where(eviction.destination)[0][:5], site.waiting) == ("b-0", "b1-r2", {})


def test_borrowers_make_room_for_a_gang_that_must_leave_a_promised_rack():
    site = scattered(team("c"))
    site.submit(*jobs("c", 4))
    plan = site.submit(job("a-0", 3, required=RACK))["a-0"]
    assert [eviction.holder for eviction in plan.evictions if eviction.destination] == ["b-0"]
    assert ([site.nodes_of(name) for name in "abc"], len(site.evictions)) == ([3, 2, 1], 4)


def test_a_gang_within_its_guarantee_stays_in_a_promised_rack_if_it_has_nowhere_to_go():
    site = scattered()
    site.finish("b-0")
    site.run(job("b-pinned", [shape(node_rules=(NodeRule("selector", (RACK_1,)),))]), "b1-r1-n1")
    assert site.submit(job("a-0", 3, required=RACK))["a-0"].reason is Reason.NO_DOMAIN
    assert site.evictions == []


def test_admit_refuses_to_stop_a_gang_within_its_guarantee_for_a_promised_rack():
    site = scattered()
    site.waiting = {"a-0": job("a-0", 3, required=RACK)}
    state, plan = state_of(site.snapshot(), 0.0), site.step()["a-0"]
    stops = tuple(replace(eviction, destination=None) for eviction in plan.evictions)
    assert admit(state, Proposal.of(replace(plan, evictions=stops))).reason is Reason.REJECTED


# Waiting for gangs to end


def ending_soon(taker):
    """Team a has 3 of 4 nodes, in a gang that has run for 10 hours and one that ends in 10 minutes."""
    site = Site(nodes([4]), team("a", min_run_time=1800), taker)
    site.submit(job("a-old", 2), job("a-ending", 1, duration=36_600))
    site.now = 36_000
    return site


@pytest.mark.parametrize(("guarantee", "patience"), [(2, 1800), (0, LONGEST_WAIT)])
def test_a_gang_collects_room_that_is_about_to_come_free_and_stops_nobody(guarantee, patience):
    site = ending_soon(team("b", guarantee))
    decided = site.submit(job("b-0", 2), job("a-small", 1))
    assert (decided["b-0"].patient_until, len(decided["b-0"].held_nodes)) == (36_000 + patience, 2)
    assert "a-small" in site.waiting
    site.finish("a-ending")
    site.settle()
    assert (set(site.running), site.evictions) == ({"a-old", "b-0"}, [])


def test_a_hold_for_only_the_workers_of_a_gang_names_whom_they_wait_for():
    site = ending_soon(team("b", 2))
    site.submit(job("b-0", [shape(0, 1), shape(), shape()]))
    decisions = decide(site.snapshot(), site.now)
    (waiting,) = decisions.gangs
    outlook = Outlooks(decisions, 0).of(waiting)
    assert len(waiting.held_nodes) == 2 and set(outlook.nodes) == set(waiting.held_nodes)
    assert [blocker.holder for blocker in outlook.blockers] == ["a-ending"]


def test_a_guarantee_waits_for_an_end_no_longer_than_the_minimum_run_time():
    site = ending_soon(team("b", 2))
    site.submit(job("b-0", 2))
    site.now += 1799
    assert (site.settle()["b-0"].retry_at <= 37_800, site.evictions) == (True, [])
    site.now += 1
    site.settle()
    assert victims(site) == ["a-ending"]


def test_a_gang_does_not_wait_if_that_costs_more_than_the_victim_would_lose():
    site = Site(nodes([2]), team("a"), team("b"))
    site.submit(*jobs("a", 2, duration=3600))
    site.now = 600
    site.submit(job("b-0", 1))
    assert len(site.evictions) == 1


def test_room_is_kept_for_a_guarantee_while_a_borrower_is_too_young_to_stop():
    site = Site(nodes([2]), team("a", min_run_time=600), team("b", 2))
    site.submit(job("a-0", 1))
    site.now = 500
    site.submit(job("b-0", 2), job("a-1", 1))
    site.now = 600
    site.settle()
    assert (set(site.running), victims(site)) == ({"b-0"}, ["a-0"])


def test_a_team_with_large_gangs_gets_its_share_beside_one_whose_small_gangs_fit_every_gap():
    site, hours = (
        Site(nodes([4]), team("a", min_run_time=math.inf), team("b", min_run_time=math.inf)),
        Counter(),
    )
    site.submit(*(job(f"a-{i}", 1, duration=3600 * (2 + i % 2)) for i in range(3)))
    for hour in range(100):
        for name, size, runs in (("a", 1, 2 + hour % 2), ("b", 4, 2)):
            wanted = 4 // size - sum(key[0] == name for key in site.waiting)
            site.submit(*jobs(f"{name}-{hour}", wanted, size, duration=3600 * runs))
        hours.update({name: site.nodes_of(name) for name in "ab"})
        site.past_use = past_use_after(site.past_use, site.teams, site.room, 3600)
        site.now += 3600
        for key in {claim.holder for claim in site.room.claims() if claim.ends_at <= site.now}:
            site.finish(key)
    assert hours["b"] == pytest.approx(hours["a"], rel=0.1) and hours.total() > 320


def test_no_room_is_held_for_a_team_that_is_behind_if_no_gang_is_likely_to_end():
    site = Site(nodes([3]), team("a"), team("b"), past_use={("a", GPU): 24_000.0})
    site.submit(job("a-0", 1))
    site.submit(job("b-0", 3), job("a-1", 1))
    assert set(site.running) == {"a-0", "a-1"}
