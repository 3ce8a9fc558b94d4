"""Which node a share goes to, through the whole planning pass."""

from dataclasses import replace

import pytest

from huddle_placement.cycle import decide
from huddle_placement.model.cards import Card, CardGrant, CardRequest
from huddle_placement.model.cluster import Cluster, Node, resources
from huddle_placement.model.gang import Gang, Pod, Shape
from huddle_placement.model.ledger import Claim, LedgerView
from huddle_placement.model.plan import Placed
from huddle_placement.model.snapshot import Snapshot


def node(name: str, cards: int = 1, cpu: int = 64) -> Node:
    own = tuple(Card(f"{name}{i}", i, "gpu", "T4", 10, 100, 100) for i in range(cards))
    return Node(name, {}, {"cpu": cpu}, cards=own)


def running(card: str, percent: int, cpu: int = 1) -> Claim:
    grant = CardGrant(card, 0, percent, percent, 0)
    return Claim(f"{card} {percent}", card[0], resources({"cpu": cpu}), "other", cards=(grant,))


def place(nodes: list[Node], claims: list[Claim], percent: int, cpu: int = 1, strategy: str = "") -> str:
    ask = CardRequest("gpu", 0, cores=percent, memory=percent, node_strategy=strategy)
    gang = Gang("new", "ml", "new", (Pod("0", Shape(resources({"cpu": cpu}), card_requests=(ask,))),))
    (decision,) = decide(Snapshot(LedgerView(Cluster(nodes)).change(claims), (gang,), lambda: 0.0), 0.0).gangs
    assert isinstance(decision, Placed)
    return decision.spots[0].node


@pytest.mark.parametrize(("strategy", "chosen"), [("", "b"), ("binpack", "a"), ("spread", "c")])
def test_a_small_share_spares_the_gap_that_common_pods_need(strategy: str, chosen: str) -> None:
    # Free: a 50, b 70, c 100, d 0. Most pods want 50, and so the tightest card is the wrong one for a 20.
    claims = [running("a0", 50), running("b0", 30), running("d0", 50)]
    claims.append(replace(claims[-1], id="another"))
    assert place([node(name) for name in "abcd"], claims, 20, strategy=strategy) == chosen


def test_a_pod_heavy_on_cpu_does_not_strand_cards() -> None:
    nodes = [node("a", cards=2, cpu=16), node("b", cards=4, cpu=64), node("c", cards=1)]
    claims = [running("c0", 100, cpu=8)]
    assert place(nodes, claims, 100, cpu=16) == "b"
    assert place(nodes, claims, 100, cpu=2) == "a"
