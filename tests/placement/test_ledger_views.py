"""A view of the ledger is the same however it came about, and later changes leave it alone."""

import random
from dataclasses import replace

from huddle_placement.diagnose import diagnose
from huddle_placement.model.cluster import Cluster
from huddle_placement.model.ledger import ClaimKind, LedgerView
from tests.placement.clusters import GPU, busy, gang, nodes, state


def test_a_view_made_step_by_step_equals_one_made_at_once():
    rng, cluster = random.Random(0), Cluster(nodes([4]))
    view, live, history = LedgerView(cluster), {}, []
    for step in range(200):
        host, backup = rng.sample(list(cluster.index), 2)
        (claim,) = busy(
            str(step), host, gpus=rng.randint(1, 3), kind=rng.choice([ClaimKind.HELD, ClaimKind.BOUND])
        )
        claim = replace(claim, backup=rng.choice(["", backup]))
        gone = [live.pop(rng.choice(list(live)))] if live and rng.random() < 0.4 else []
        live[claim.id] = claim
        view = view.change([claim], gone)
        view.free(GPU)
        history.append((view, list(live.values())))
    for view, claims in history:
        assert view.free(GPU).tolist() == LedgerView(cluster).change(claims).free(GPU).tolist()
        assert dict(view.held) == {claim.id: claim for claim in claims if claim.kind is ClaimKind.HELD}


def test_like_gangs_share_a_diagnosis_but_none_is_in_its_own_way():
    given = state(nodes([2]), busy("a", "b1-r1-n1") + busy("other", "b1-r1-n2"))
    found = [diagnose(given, gang(name, 2)) for name in "abc"]
    assert [waiting.gang.name for waiting in found] == ["a", "b", "c"]
    assert [waiting.shortage.blockers for waiting in found] == [("other",), ("a", "other"), ("a", "other")]
