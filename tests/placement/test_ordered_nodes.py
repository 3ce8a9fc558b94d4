"""Whatever else a pass does, it leaves alone the nodes that are kept for a gang's order."""

from dataclasses import replace

import pytest

from huddle_placement.cycle import decide
from huddle_placement.model.gang import NodeOrder
from huddle_placement.model.plan import Cause, Reason
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.rules.ordered_nodes import deliveries
from tests.placement.clusters import by_name, gang, nodes, plan, shape
from tests.placement.teams import Site, job, team
from tests.placement.test_whole_passes import CLUSTER, History, plans_of


@pytest.mark.parametrize("seed", range(4))
def test_only_a_gang_that_could_preempt_the_owner_is_placed_or_moved_there(seed):
    history, memory, placed = History(seed), RefusalCache(), 0
    order = NodeOrder("order", 0.0, (CLUSTER.nodes[0].name,), ((shape(), 1),))
    owner = gang("owner", 99, priority=1, order=order)
    for _ in range(25):
        history.advance()
        snapshot = replace(history.snapshot(explain=False), ordering=(owner,))
        decisions = decide(snapshot, history.now, memory)
        plans, (delivery,) = plans_of(decisions), deliveries(snapshot)
        evictions = [*decisions.moves, *(eviction for plan in plans for eviction in plan.evictions)]
        for each in (*plans, *filter(None, (eviction.destination for eviction in evictions))):
            if not (each.gang.policy.preempts and each.gang.priority > owner.priority):
                assert not {claim.node for claim in each.claims(history.now)} & set(delivery.kept)
                placed += 1
        history.check_and_carry_out(decisions)
    assert placed


def test_a_gang_that_only_an_order_keeps_out_is_not_said_never_to_fit():
    cluster, small = nodes([2]), gang("small", 1)
    order = NodeOrder("order", 1.0, tuple(node.name for node in cluster), ((shape(), 2),))
    waiting = plan(cluster, [small], ordering=(gang("owner", 4, order=order),))["small"]
    assert waiting.reason is Reason.NO_ROOM
    assert [(each.cause, each.detail) for each in waiting.shortage.obstacles] == [(Cause.ORDERED, "owner")]


def test_the_owner_reclaims_although_a_like_gang_ahead_of_it_cannot():
    site = Site(nodes([2]), team("a", 2), team("b"))
    site.run(job("b-0", 1), "b1-r1-n2")
    owner = job("a-owner", 2, created=1, order=NodeOrder("order", 1.0, ("b1-r1-n1",), ((shape(), 1),)))
    snapshot = replace(site.snapshot(), gangs=(job("a-first", 2), owner), ordering=(owner,))
    assert by_name(decide(snapshot, 2))["a-owner"].victims == ("b-0",)
