"""Elastic gangs between teams: they borrow with their steps, and give those back."""

from dataclasses import replace

import pytest

from huddle_placement.cycle import decide
from huddle_placement.model.ledger import ClaimKind
from huddle_placement.model.plan import EvictionCause
from huddle_placement.model.sizes import with_min_size
from huddle_placement.model.snapshot import EvictionCandidate
from tests.placement.clusters import by_name, nodes
from tests.placement.teams import Site, job, team


class ElasticSite(Site):
    """Every gang here has a minimum, and none is stopped whole."""

    def __init__(self, *args):
        super().__init__(*args)
        self.ranges, self.resized_at = {}, {}

    def submit(self, *ranges):
        self.ranges |= {whole.key: (whole, least) for whole, least in ranges}
        return super().submit(*(with_min_size(*each) for each in ranges))

    def finish(self, key):
        del self.ranges[key]
        super().finish(key)

    def snapshot(self):
        growing = []
        for key in self.running:
            (whole, least), places = self.ranges[key], {claim.id: claim.node for claim in self.room.claims()}
            pods = tuple(replace(pod, fixed=places.get(f"{key} {pod.seat}", "")) for pod in whole.pods)
            gang = with_min_size(replace(whole, pods=pods), least, self.resized_at.get(key, -1e9))
            steps = gang.elastic.surplus if gang.elastic else ()
            surplus = tuple(tuple(f"{key} {rank}" for rank in step) for step in steps)
            self.running[key] = EvictionCandidate(0, started=0, surplus=surplus)
            growing += [gang] if gang.elastic else []
        return replace(super().snapshot(), growing=tuple(growing))

    def step(self):
        decisions = decide(self.snapshot(), self.now, self._memory)
        for plan in decisions.state.plans.values():
            for eviction in plan.evictions:
                assert eviction.shrinks and eviction.cause is EvictionCause.RECLAIMED
                self.evictions.append((eviction.holder, len(eviction.claims)))
                self.room, self.resized_at[eviction.holder] = (
                    self.room.change(remove=eviction.claims),
                    self.now,
                )
            self.room = self.room.change(plan.claims(self.now, ClaimKind.BOUND))
            self.running[plan.gang.key] = None
            self.waiting.pop(plan.gang.key, None)
        return by_name(decisions)


@pytest.mark.parametrize("together", [False, True])
def test_two_jobs_that_each_want_nearly_everything_settle(together):
    """There are 11 GPUs, and each team is owed 5. Each job has five pods of 2 GPUs, and needs two."""
    site = ElasticSite(nodes([1], gpus=11), team("a", 5 / 8), team("b", 5 / 8))
    first, second = ((job(f"{name}-job", 5, gpus=2), 2) for name in "ab")
    for arrivals in [(first, second)] if together else [(first,), (second,)]:
        site.submit(*arrivals)
    site.now += 3600
    site.settle()
    assert [site.nodes_of(name) * 4 for name in "ab"] == [3, 2]
    assert site.evictions == ([] if together else [("a-job", 2)])


def test_a_borrower_shrinks_to_its_guarantee_when_the_lender_returns_and_grows_when_it_leaves():
    site = ElasticSite(nodes([10]), team("ray", 1), team("lender", 9))
    site.submit((job("ray-cluster", 10), 1))
    assert site.nodes_of("ray") == 10
    site.submit((job("lender-job", 9), 9))
    assert (site.nodes_of("ray"), site.nodes_of("lender"), site.evictions) == (1, 9, [("ray-cluster", 9)])
    site.finish("lender-job")
    site.settle()
    assert site.nodes_of("ray") == 1
    site.now += 60
    site.settle()
    assert site.nodes_of("ray") == 10


def test_pods_above_the_minimum_reclaim_nothing():
    site = ElasticSite(nodes([4]), team("a"), team("b", 4))
    site.submit((job("a-job", 4), 1))
    site.submit((job("b-job", 4), 2))
    assert (site.nodes_of("a"), site.nodes_of("b")) == (2, 2)


@pytest.mark.parametrize("running", [5, 0])
def test_a_job_takes_what_its_limit_allows_and_the_rest_when_that_frees(running):
    """The limit is 10, of which another job has 3. A job of 5 asks for 10, or a new one does."""
    site = ElasticSite(nodes([12]), team("a", limit=10))
    site.submit((job("a-other", 3), 3), *([(job("a-job", running), running)] if running else []))
    if running:
        site.ranges["a-job"] = job("a-job", 10), 5
        site.settle()
    else:
        site.submit((job("a-job", 10), 5))
    assert site.nodes_of("a-job") == 7
    site.finish("a-other")
    site.settle()
    assert site.nodes_of("a-job") == 10
