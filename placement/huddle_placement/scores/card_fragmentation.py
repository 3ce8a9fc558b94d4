"""A pod that shares cards goes where it takes least from what later pods could use.

This is fragmentation gradient descent (Weng et al., USENIX ATC 2023). Later pods are expected to be like
those that hold cards now. A node is worth the free share that such a pod could use: none of a card that
is too full for it, and none at all once the node lacks the CPU or memory for it. Nor is it worth more
than its CPU and memory can feed, which keeps cards from being stranded long before the last pod.

All shares here are in percent of their card.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from huddle_placement.model.cards import ALONE, Card, CardGrant, CardRequest
from huddle_placement.model.cluster import Ints, Node, Resources
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.ledger import LedgerView, Load
from huddle_placement.model.per_node import per_node
from huddle_placement.model.state import State
from huddle_placement.packing import card_fitting

_MOST_KINDS = 64  # of pods; rarer ones are not planned for
#: A node that runs short of CPU or memory attracts light pods, so those feed more share than average ones do.
_THRIFT = 1.3
#: The weight of what a node would lose to CPU or memory if all later pods were of one kind.
_ONE_KIND = 0.1
_HOST = ("cpu", "memory")
_BASE = 1024  # a card's free cores and memory are one number, with these as its two digits

Floats = NDArray[np.float64]


class _Kind(NamedTuple):
    """What a pod takes, roughly: several containers count as that many of the largest."""

    family: str
    cards: int
    cores: int
    card_memory: int
    cpu: int
    memory: int


def card_fragmentation(state: State, gang: Gang, shape: Shape, room_for: Ints, costs: list[Ints]) -> None:
    if shape.card_requests:
        costs[-1] += _cost(state.room, shape, room_for, len(gang.by_shape[shape]))


def _cost(room: LedgerView, shape: Shape, room_for: Ints, pods: int) -> Ints:
    """Return what one pod of this shape would cost later pods, for each node."""
    wanted = shape.card_requests
    cost = np.zeros(len(room.cluster), np.int64)
    nodes = np.flatnonzero(room_for)
    if not len(nodes):
        return cost
    before, after = _free_shares(room, wanted, nodes)
    free = (before // _BASE + before % _BASE).sum(axis=1)
    if strategy := wanted[0].node_strategy:
        cards = [
            sum(c.family == wanted[0].family for c in room.cluster.nodes[i].cards) for i in nodes.tolist()
        ]
        emptiness = free // np.maximum(cards, 1)
        cost[nodes] = emptiness.max() - emptiness if strategy == "spread" else emptiness
        return cost
    mix = _mix(room, shape, pods, int(nodes[0]))
    host = np.stack([room.free(name)[nodes] for name in _HOST], axis=1)
    loss = _worth(before, host, mix) - _worth(after, host - _host_amounts(shape.requests), mix)
    # Among equal losses, the fullest node.
    cost[nodes] = np.unique(loss.round() * (free.max() + 1) + free, return_inverse=True)[1]
    return cost


def _free_shares(room: LedgerView, wanted: tuple[CardRequest, ...], nodes: Ints) -> Ints:
    """Return what is free on each card of each node, both now and with one more pod."""
    width = room.cluster.memo("most cards", lambda: max(len(node.cards) for node in room.cluster.nodes))

    def derive(node: Node, load: Load) -> Ints:
        cards = [card for card in node.cards if card.family == wanted[0].family]
        before = after = card_fitting.remaining(cards, load.grants)
        if cards and (found := card_fitting.fit(cards, before, wanted)):
            after = card_fitting.remaining(cards, chain(load.grants, *found))
        padding = [0] * (width - len(cards))
        return np.array([[*map(_free_share, cards, left), *padding] for left in (before, after)], np.int64)

    rows = per_node(room, ("free shares", wanted), derive)
    return np.array([rows[i] for i in nodes.tolist()]).swapaxes(0, 1)


def _free_share(card: Card, left: card_fitting.Left) -> int:
    if not card.healthy or left.slots < 1 or left.cores < 1 or left.policy == ALONE:
        return 0
    cores = _percent(left.cores, card.cores)
    return cores * _BASE + (cores if card.hard else _percent(left.memory, card.memory))


def _percent(amount: int, whole: int) -> int:
    return min(max(round(100 * amount / max(whole, 1)), 0), 100)


def _host_amounts(requests: Resources) -> list[int]:
    amounts = dict(requests)
    return [amounts.get(name, 0) for name in _HOST]


def _kind(cards: Iterable[Card], grants: Sequence[CardGrant], requests: Resources) -> _Kind | None:
    by_id = {card.id: card for card in cards}
    held = [(by_id[grant.card], grant) for grant in grants if grant.card in by_id]
    if not held:
        return None
    cores = max(_percent(grant.cores, card.cores) for card, grant in held)
    memory = max(_percent(grant.memory, card.memory) for card, grant in held)
    return _Kind(held[0][0].family, len(held), cores, max(memory, 1), *_host_amounts(requests))


def _mix(room: LedgerView, shape: Shape, pods: int, example: int) -> dict[_Kind, int]:
    """Return the commonest kinds of pod that use this family of cards, counting the pods being placed."""

    def kinds_on(node: Node, load: Load) -> list[_Kind]:
        return [kind for c in load.claims if c.cards and (kind := _kind(node.cards, c.cards, c.resources))]

    counts = room.memo(
        "kinds", lambda: Counter(chain.from_iterable(per_node(room, "kinds", kinds_on)))
    ).copy()
    cards, wanted = room.cluster.nodes[example].cards, shape.card_requests
    own = card_fitting.fit(cards, card_fitting.remaining(cards, ()), wanted) or ()
    if kind := _kind(cards, list(chain(*own)), shape.requests):
        counts[kind] += pods
    ranked = sorted((-pods, kind) for kind, pods in counts.items() if kind.family == wanted[0].family)
    return {kind: -pods for pods, kind in ranked[:_MOST_KINDS]}


def _worth(free: Ints, host: Ints, mix: dict[_Kind, int]) -> Floats:
    """Return, for each node, the free share that later pods can be expected to use."""
    if not mix:
        return np.zeros(len(free))
    kinds = np.array([kind[1:] for kind in mix], np.float64)
    cards, cores, memory = kinds.T[:3]
    chance = np.fromiter(mix.values(), np.float64) / sum(mix.values())

    states, state_of = np.unique(free, return_inverse=True)
    free_cores, free_memory = np.divmod(states[:, None], _BASE)
    # By state and kind.
    copies = np.floor(np.minimum(free_cores / np.maximum(cores, 1), free_memory / memory))
    tally = np.zeros((len(free), len(states)))  # how many cards in each state a node has
    np.add.at(tally, (np.arange(len(free))[:, None], state_of.reshape(free.shape)), 1)

    usable = tally @ ((copies > 0) * (free_cores + free_memory) / 2)  # by node and kind
    by_cards = np.floor(tally @ copies / cards)
    fitting = np.minimum(by_cards, np.floor(_pods_hosted(host, kinds[:, 3:])))
    next_pod = (usable * (fitting > 0)) @ chance
    one_kind = (usable * fitting / np.maximum(by_cards, 1)) @ chance
    average_share = max((cards * (cores + memory) / 2) @ chance, 1)
    average_pods = _pods_hosted(host, (chance @ kinds[:, 3:])[None])[:, 0] * average_share
    worth: Floats = (1 - _ONE_KIND) * np.minimum(next_pod, _THRIFT * average_pods) + _ONE_KIND * one_kind
    return worth


def _pods_hosted(host: Ints, needs: Floats) -> Floats:
    """Return, for each node and kind of pod, how many pods the free CPU and memory are enough for."""
    pods = np.full((len(host), len(needs)), np.inf)
    for have, need in zip(host.T, needs.T, strict=True):
        np.minimum(pods, np.where(need > 0, have[:, None] / np.where(need > 0, need, 1), np.inf), out=pods)
    return pods
