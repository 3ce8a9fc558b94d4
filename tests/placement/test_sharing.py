"""Fitting requests onto the cards of one node, against cases checked by eye and against exhaustive search."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from huddle_placement.model.cards import ALONE, WHOLE, Card, CardGrant, CardRequest, Template
from huddle_placement.model.cluster import Cluster, Node
from huddle_placement.model.ledger import Claim, LedgerView, Load
from huddle_placement.model.per_node import per_node
from huddle_placement.packing import card_fitting

HARD: dict[str, Any] = {
    "hard": True,
    "cores": 8,
    "cpus": 7,
    "templates": (Template("small", 2, 2), Template("half", 4, 4), Template("half-3c", 4, 3)),
}


def cards(count: int, **fields: Any) -> list[Card]:
    return [replace(Card(f"c{i}", i, "gpu", "T4", 10, 100, 1000), **fields) for i in range(count)]


def wants(percent: int, **fields: Any) -> CardRequest:
    return replace(CardRequest("gpu", 0, cores=percent, memory=10 * percent), **fields)


def used(*percents: int, policy: str = "") -> list[CardGrant]:
    """One share on each card in turn."""
    return [CardGrant(f"c{i}", 0, p, 10 * p, 0, policy=policy) for i, p in enumerate(percents) if p]


def chosen(
    node: Sequence[Card], granted: Sequence[CardGrant], *requests: CardRequest
) -> list[list[str]] | None:
    found = card_fitting.fit(node, card_fitting.remaining(node, granted), requests)
    return None if found is None else [[grant.card for grant in grants] for grants in found]


def linked(count: int, groups: Sequence[Sequence[int]]) -> list[Card]:
    """Cards of one group have a fast link, and others a slow one."""

    def score(i: int, j: int) -> int:
        return 100 if any(i in group and j in group for group in groups) else 10

    return [
        replace(card, links=tuple((f"c{j}", score(i, j)) for j in range(count) if j != i))
        for i, card in enumerate(cards(count))
    ]


@pytest.mark.parametrize(("strategy", "card"), [("", "c2"), ("binpack", "c2"), ("spread", "c1")])
def test_the_strategy_picks_among_cards_with_room(strategy: str, card: str) -> None:
    assert chosen(cards(4), used(30, 0, 60, 80), wants(30, card_strategy=strategy)) == [[card]]


def test_a_first_choice_is_undone_when_it_blocks_the_rest() -> None:
    # 60 and 70 are free. The tightest card for the 50 would leave no room for all of the others.
    assert chosen(cards(2), used(40, 30), wants(50), wants(30), wants(30), wants(20)) == [
        ["c1"],
        ["c0"],
        ["c0"],
        ["c1"],
    ]


def test_a_whole_card_must_be_idle_and_then_takes_nobody() -> None:
    idler = CardGrant("c0", 0, 0, 0, 0)
    assert chosen(cards(2), [idler], wants(100, memory=1)) == [["c1"]]
    assert chosen(cards(1), [CardGrant("c0", 0, 100, 1, 0)], wants(0, memory=1)) is None


def test_a_card_holds_one_policy() -> None:
    assert chosen(cards(2), used(10, policy="elastic"), wants(10, policy="fixed")) == [["c1"]]
    assert chosen(cards(2), used(10, policy="elastic"), wants(10, policy="elastic")) == [["c0"]]
    assert chosen(cards(2), used(10, policy=ALONE), wants(10, policy=ALONE)) == [["c1"]]


def test_partitions_are_limited_by_cpus_as_well_as_cores() -> None:
    node = cards(1, **HARD)
    left = card_fitting.remaining(node, ())
    assert card_fitting.most_pods(node, left, [wants(50, hard=True)], 9) == 2
    assert card_fitting.most_pods(node, left, [wants(50, hard=True, most_cpus=True)], 9) == 1
    assert card_fitting.share(node[0], wants(100, hard=True)) == CardGrant("c0", 0, 8, 1000, 0, 7, WHOLE)


def test_several_cards_are_the_best_linked_free_ones() -> None:
    node = linked(6, [(0, 1), (2, 5)])
    assert chosen(node, (), wants(100, count=2)) == [["c0", "c1"]]
    assert chosen(node, used(10), wants(100, count=2)) == [["c2", "c5"]]


def test_links_are_followed_where_there_are_too_many_sets_to_compare() -> None:
    odd = range(1, 32, 4)
    assert chosen(linked(32, [odd]), (), wants(100, count=8)) == [[f"c{i}" for i in odd]]


def test_cards_bound_to_one_numa_node() -> None:
    node = [replace(card, numa=card.index // 2) for card in cards(4)]
    assert chosen(node, used(10), wants(100, count=2, one_numa=True)) == [["c2", "c3"]]
    left = card_fitting.remaining(node, used(10, 0, 10))
    assert (
        card_fitting.why_not(node, left, [wants(100, count=2, one_numa=True)])
        == "too few free cards on one NUMA node"
    )


@pytest.mark.parametrize(("count", "each", "pods"), [(8, 3, 26), (16, 7, 22)])
def test_all_the_pods_that_are_counted_get_cards(count: int, each: int, pods: int) -> None:
    node, requests = cards(count), [wants(10, count=each)]
    assert card_fitting.most_pods(node, card_fitting.remaining(node, ()), requests, 1000) == pods
    assert card_fitting.grant_all(node, (), [requests] * pods) is not None


def test_small_containers_are_counted_by_slices() -> None:
    node, requests = cards(8), [wants(5), wants(3, container=1)]
    assert card_fitting.most_pods(node, card_fitting.remaining(node, ()), requests, 1000) == 40
    assert card_fitting.grant_all(node, (), [requests] * 40) is not None


def test_slice_ids_fill_the_gaps_on_their_card() -> None:
    granted = [CardGrant("c0", 0, 10, 100, 0), CardGrant("c0", 0, 10, 100, 2)]
    pods = card_fitting.grant_all(cards(1), granted, [[wants(10), wants(10, container=1)], [wants(10)]])
    assert pods and [[(g.container, g.slot) for g in pod] for pod in pods] == [[(0, 1), (1, 3)], [(0, 4)]]


@pytest.mark.parametrize(
    ("node", "granted", "requests", "reason"),
    [
        (cards(2), used(60, 60), [wants(50)], "fits the node, but no single card"),
        (cards(2), used(90, 90), [wants(50)], "cards are full"),
        (cards(2), [], [wants(50, memory=9000)], "cards are too small"),
        (cards(1, slots=1), used(10), [wants(10)], "cards have no free slice"),
        (cards(1), used(10, policy="a"), [wants(10, policy="b")], "cards shared under another policy"),
        (
            cards(1),
            [],
            [wants(60), wants(60, container=1)],
            "its containers fit one by one, but not together",
        ),
        (cards(1), [], [wants(100, count=2)], "too few cards"),
        ([], [], [wants(10)], "no card of this kind"),
        (cards(1, family="npu"), [], [wants(10)], "no card of this kind"),
        (cards(1, healthy=False), [], [wants(10)], "unhealthy cards"),
        (cards(1, **HARD), [], [wants(10)], "cards in hard mode"),
        (cards(1, **HARD), [], [wants(60, hard=True)], "no partition template with 60% of the cores"),
        (cards(1), [], [wants(10, types=("t",))], "cards of another type"),
        (cards(1), [], [wants(10, not_types=("t",), exact_types=False)], "cards of another type"),
        (cards(1), [], [wants(10, ids=("c9",))], "cards with other ids"),
        (cards(1), [], [wants(10, not_ids=("c0",))], "cards with other ids"),
        (cards(1), [], [wants(10, needs=("mode mps",))], "cards without mode mps"),
    ],
)
def test_a_refusal_has_its_reason(
    node: list[Card], granted: list[CardGrant], requests: list[CardRequest], reason: str
) -> None:
    left = card_fitting.remaining(node, granted)
    assert card_fitting.fit(node, left, requests) is None
    assert card_fitting.why_not(node, left, requests) == reason


def is_sound(node: Sequence[Card], grants: Sequence[CardGrant]) -> bool:
    """The rules of a card, stated apart from the code under test."""
    for card in node:
        on = [grant for grant in grants if grant.card == card.id]
        policies = {grant.policy for grant in on}
        if len(on) > card.slots or len(policies) > 1 or (ALONE in policies and len(on) > 1):
            return False
        if sum(grant.cores for grant in on) > card.cores or sum(grant.memory for grant in on) > card.memory:
            return False
    return True


def can_fit(node: Sequence[Card], granted: list[CardGrant], requests: Sequence[CardRequest]) -> bool:
    if not requests:
        return True
    first = requests[0]
    options = (
        granted
        + [CardGrant(card.id, 0, first.cores, first.memory or 0, 0, policy=first.policy) for card in some]
        for some in combinations(node, first.count)
        if not any(card.id in first.not_ids for card in some)
        if not first.one_numa or len({card.numa for card in some}) == 1
    )
    return any(is_sound(node, grants) and can_fit(node, grants, requests[1:]) for grants in options)


some_requests = st.builds(
    wants,
    st.sampled_from([20, 30, 40, 50, 70, 100]),
    memory=st.sampled_from([100, 300, 600]),
    count=st.sampled_from([1, 1, 2]),
    policy=st.sampled_from(["", "", "", "other", ALONE]),
    not_ids=st.sampled_from([(), (), ("c0",)]),
    one_numa=st.booleans(),
    card_strategy=st.sampled_from(["", "spread"]),
)
some_use = st.lists(st.sampled_from([0, 0, 20, 30, 60]), min_size=2, max_size=4)


def numa_cards(count: int) -> list[Card]:
    return [replace(card, numa=card.index // 2) for card in cards(count, slots=3)]


@settings(max_examples=400, deadline=None, derandomize=True)
@given(some_use, st.lists(some_requests, min_size=1, max_size=5))
def test_asks_fit_exactly_when_exhaustive_search_says_so(
    percents: list[int], requests: list[CardRequest]
) -> None:
    node, granted = numa_cards(len(percents)), used(*percents)
    found = card_fitting.fit(node, card_fitting.remaining(node, granted), requests)
    assert (found is not None) == can_fit(node, granted, requests)
    if found:
        assert [len({grant.card for grant in grants}) for grants in found] == [one.count for one in requests]
        assert is_sound(node, [*granted, *(grant for grants in found for grant in grants)])


@settings(max_examples=150, deadline=None, derandomize=True)
@given(some_use, st.lists(some_requests, min_size=1, max_size=2))
def test_the_count_of_pods_is_exact(percents: list[int], requests: list[CardRequest]) -> None:
    node, granted = numa_cards(len(percents)), used(*percents)
    pods = card_fitting.most_pods(node, card_fitting.remaining(node, granted), requests, 4)
    assert card_fitting.grant_all(node, granted, [requests] * pods) is not None
    assert pods == 4 or not can_fit(node, granted, requests * (pods + 1))


def test_only_changed_nodes_are_judged_again() -> None:
    judged = []

    def claims(node: Node, load: Load) -> int:
        judged.append(node.name)
        return len(load.claims)

    empty = LedgerView(Cluster(Node(name, {}, {}) for name in "abc"))
    busy = empty.change([Claim("pod", "b", (), "gang")])
    assert [per_node(room, "claims", claims) for room in (empty, busy, empty)] == [
        [0, 0, 0],
        [0, 1, 0],
        [0, 0, 0],
    ]
    assert judged == ["a", "b", "c", "b", "b"]
