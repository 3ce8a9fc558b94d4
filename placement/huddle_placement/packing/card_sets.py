"""Chooses several cards of one node for one container, the best linked first."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from math import comb

from huddle_placement.model.cards import Card

_MOST_COMPARED = 2000  # sets of cards; beyond this, as with 5 of 16, only likely ones are

_Links = Mapping[int, Mapping[int, int]]


def card_sets(
    cards: Sequence[Card], copies: Mapping[int, int], count: int, one_numa: bool
) -> Iterator[tuple[int, ...]]:
    """Return sets of `count` indices into `cards`, the best linked first.

    `copies` has the cards that may be used, with how many such shares each has room for. Its order breaks ties.
    """
    if count == 1:
        return ((i,) for i in copies)
    place = {cards[i].id: i for i in copies}
    links = {i: {place[to]: score for to, score in cards[i].links if to in place} for i in copies}
    groups: dict[int, list[int]] = {}
    for i in copies:
        groups.setdefault(cards[i].numa if one_numa else 0, []).append(i)
    sets: list[tuple[int, ...]] = []
    for group in groups.values():
        few = comb(len(group), count) <= _MOST_COMPARED
        sets += combinations(group, count) if few else _likely(group, copies, count, links)
    if any(links.values()):
        sets.sort(key=lambda chosen: -sum(links[i].get(j, 0) for i in chosen for j in chosen))
    return iter(sets)


def _likely(
    group: list[int], copies: Mapping[int, int], count: int, links: _Links
) -> Iterator[tuple[int, ...]]:
    """Yield a set grown along the best links from each card, and then the set of the emptiest cards."""
    for first in group:
        chosen, pull = [first], {i: 0 for i in group if i != first}
        while len(chosen) < count:
            for i in pull:
                pull[i] += links[chosen[-1]].get(i, 0) + links[i].get(chosen[-1], 0)
            chosen.append(max(pull, key=pull.__getitem__))
            del pull[chosen[-1]]
        yield tuple(chosen)
    yield tuple(sorted(group, key=lambda i: -copies[i])[:count])
