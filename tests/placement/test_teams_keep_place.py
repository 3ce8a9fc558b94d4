"""A gang keeps the place that its team gives it: within a guarantee, and in the queue under a limit."""

from dataclasses import replace

import pytest

from huddle_placement.model.gang import NodeRule
from huddle_placement.model.plan import Reason
from huddle_placement.model.selectors import Requirement
from tests.placement.clusters import POLICY, RACK, nodes, shape, where
from tests.placement.teams import Site, job, team

HOLDING = replace(POLICY, hold_after=600)


def racks(*names):
    return (Requirement("rack", "In", names),)


def only_on(*names):
    return [shape(node_rules=(NodeRule("selector", (racks(*names),)),))]


# Regrouping


@pytest.mark.parametrize(("pool", "rival_runs"), [(racks("r1"), False), (racks("r1", "r3"), True)])
def test_a_gang_is_regrouped_only_within_the_pool_of_its_guarantee(pool, rival_runs):
    site = Site(nodes([1, 1, 1]), team("a", 1, pool=pool), team("b"))
    decided = site.submit(job("a-0", 1), job("b-0", only_on("r1")))
    assert where(decided["a-0"]) == ["b1-r3-n1" if rival_runs else "b1-r1-n1"]
    assert (("b-0" in site.running), site.evictions) == (rival_runs, [])


def test_a_covered_gang_is_not_regrouped_into_a_rack_that_is_promised_to_another_team():
    site = Site(nodes([1, 1]), team("owner", 1, domains={RACK: 1}), team("a", 1), team("b"))
    decided = site.submit(job("a-0", 1), job("b-0", only_on("r2")))
    assert (where(decided["a-0"]), set(site.running)) == (["b1-r2-n1"], {"a-0"})


def test_the_gang_that_others_are_regrouped_for_goes_where_its_guarantee_covers_it():
    site = Site(nodes([1, 1, 1, 1]), team("a", 2), team("b", 1, pool=racks("r2")))
    decided = site.submit(job("a-0", 2), job("b-0", only_on("r1", "r2")))
    assert (where(decided["b-0"]), site.evictions, site.waiting) == (["b1-r2-n1"], [], {})


# Starving under a limit


def starving(large, *teams, waited=600):
    """Team a has a limit of 2 nodes and uses one, and its large gang waits."""
    site = Site(nodes([2, 2]), *(teams or [team("a", limit=2)]), team("b"))
    site.submit(job("a-first", 1))
    site.submit(replace(large, policy=HOLDING))
    site.now = waited
    return site


def test_a_starving_gang_keeps_its_place_under_its_teams_limit_and_holds_no_node():
    site = starving(job("a-large", 2))
    decided = site.submit(job("a-small", 1), job("a-cpu", [shape(0, cpu=1)]), job("b-0", 3))
    assert (decided["a-small"].reason, decided["a-small"].behind) == (Reason.OVER_LIMIT, "a-large")
    assert set(site.running) == {"a-first", "a-cpu", "b-0"}
    site.finish("a-first")
    site.finish("b-0")
    site.settle()
    assert set(site.running) == {"a-large", "a-cpu"}


def test_a_gang_does_not_get_past_a_starving_one_by_reclaiming():
    site = starving(job("a-large", 2), team("a", 2, limit=2))
    site.submit(job("b-0", 3))
    site.submit(job("a-small", 1))
    assert (site.evictions, set(site.waiting)) == ([], {"a-large", "a-small"})


@pytest.mark.parametrize(
    ("large", "teams", "waited", "small"),
    [
        pytest.param(job("a-large", 2), (), 599, {}, id="it has not starved"),
        pytest.param(job("a-large", 2), (), 600, {"priority": 1}, id="it is behind in the queue"),
        pytest.param(job("a-large", 3), (), 600, {}, id="it is larger than the limit"),
        pytest.param(job("a-large", 3, required=RACK), [team("a", limit=3)], 600, {}, id="it never fits"),
        pytest.param(
            job("a-large", 2),
            [team("p", limit=2), team("a", parent="p")],
            600,
            {},
            id="the limit is a parent's",
        ),
    ],
)
def test_a_gang_over_a_limit_delays_nobody_if(large, teams, waited, small):
    site = starving(large, *teams, waited=waited)
    decided = site.submit(job("a-small", 1, **small))
    assert decided["a-large"].reason is Reason.OVER_LIMIT and "a-small" in site.running
