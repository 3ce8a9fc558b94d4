"""Fitting containers' asks onto the cards of one node."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, islice
from typing import NamedTuple

from huddle_placement.cards import ALONE, WHOLE, Ask, Card, Grant

_MOST_SETS = 2000  # of cards, compared for one container
_MOST_STEPS = 5000  # of the search on one node


class Left(NamedTuple):
    """What remains of a card."""

    slots: int
    cores: int
    memory: int
    cpus: int
    policy: str | None  # None while the card is idle


def remaining(cards: Sequence[Card], grants: Iterable[Grant]) -> tuple[Left, ...]:
    left = {card.id: Left(card.slots, card.cores, card.memory, card.cpus, None) for card in cards}
    for grant in grants:
        if grant.card in left:
            left[grant.card] = _less(left[grant.card], grant)
    return tuple(left.values())


def _less(left: Left, grant: Grant) -> Left:
    return Left(
        left.slots - 1,
        left.cores - grant.cores,
        left.memory - grant.memory,
        left.cpus - grant.cpus,
        grant.policy,
    )


def share(card: Card, ask: Ask) -> Grant | str:
    """What the ask would take of this card, or why the card can never serve it."""

    def among(types: tuple[str, ...]) -> bool:
        return card.type in types if ask.exact_types else any(t.upper() in card.type.upper() for t in types)

    if card.family != ask.family:
        return "no card of this kind"
    if not card.healthy:
        return "unhealthy cards"
    if card.hard != ask.hard:
        return f"cards in {'hard' if card.hard else 'soft'} mode"
    if (ask.types and not among(ask.types)) or among(ask.not_types):
        return "cards of another type"
    if (ask.ids and card.id not in ask.ids) or card.id in ask.not_ids:
        return "cards with other ids"
    if lacking := [trait for trait in ask.needs if trait not in card.traits]:
        return f"cards without {lacking[0]}"
    if not ask.hard:
        memory = card.memory * ask.memory_percent // 100 if ask.memory is None else ask.memory
        return Grant(card.id, ask.container, ask.cores, memory, 0, policy=ask.policy)
    if ask.cores == 100:
        return Grant(card.id, ask.container, card.cores, card.memory, 0, card.cpus, WHOLE)
    large_enough = [t for t in card.templates if t.cores * 100 >= card.cores * ask.cores]
    if not large_enough:
        return f"no partition template with {ask.cores}% of the cores"
    best = min(large_enough, key=lambda t: (t.cores, -t.cpus if ask.most_cpus else t.cpus, t.name))
    return Grant(card.id, ask.container, best.cores, 0, 0, best.cpus, best.name)


def takes(card: Card, left: Left, grant: Grant) -> bool:
    idle = left.policy is None
    if left.slots < 1 or grant.cores > left.cores or grant.memory > left.memory or grant.cpus > left.cpus:
        return False
    # A share of all the cores wants the card to itself, and a card with none left takes nobody.
    return idle or (left.policy == grant.policy != ALONE and grant.cores < card.cores and left.cores > 0)


def why_not(cards: Sequence[Card], left: Sequence[Left], asks: Sequence[Ask]) -> str:
    for ask in asks:
        offers = [share(card, ask) for card in cards]
        usable = [
            (c, rest, g) for c, rest, g in zip(cards, left, offers, strict=True) if isinstance(g, Grant)
        ]
        if len(usable) < ask.count:
            refusals = [offer for offer in offers if isinstance(offer, str)]
            return refusals[0] if refusals else "too few cards" if cards else "no card of this kind"
        if sum(takes(*option) for option in usable) >= ask.count:
            continue
        if (
            sum(takes(c, rest._replace(policy=rest.policy and g.policy), g) for c, rest, g in usable)
            >= ask.count
        ):
            return "cards shared under another policy"
        wanted = usable[0][2]
        cores, memory = sum(o[1].cores for o in usable), sum(o[1].memory for o in usable)
        if cores >= wanted.cores * ask.count and memory >= wanted.memory * ask.count:
            return "fits the node, but no single card"
    return "cards are full"


def fit(cards: Sequence[Card], left: Sequence[Left], asks: Sequence[Ask]) -> list[tuple[Grant, ...]] | None:
    """Grants for each ask, without slot numbers, or None. Tries the preferred cards first, and backtracks."""
    offers = {ask: [share(card, ask) for card in cards] for ask in set(asks)}
    turn = sorted(range(len(asks)), key=lambda i: (-asks[i].count * asks[i].cores, i))
    states = [tuple(left)]
    choices: list[Iterator[list[tuple[int, Grant]]]] = []
    picked: list[list[tuple[int, Grant]]] = []
    dead_ends: set[tuple[int, tuple[Left, ...]]] = set()
    while len(picked) < len(turn):
        depth, ask = len(picked), asks[turn[len(picked)]]
        if len(choices) == depth:
            alike = list(
                zip(
                    *([o if isinstance(o, str) else o[1:] for o in row] for row in offers.values()),
                    strict=True,
                )
            )
            choices.append(_card_sets(cards, states[-1], ask, offers[ask], alike))
        if (choice := next(choices[-1], None)) is None:
            dead_ends.add((depth, states.pop()))
            choices.pop()
            if not picked or len(dead_ends) > _MOST_STEPS:
                return None
            picked.pop()
            continue
        after = list(states[-1])
        for i, grant in choice:
            after[i] = _less(after[i], grant)
        if (depth + 1, tuple(after)) not in dead_ends:
            picked.append(choice)
            states.append(tuple(after))
    return [tuple(grant for _, grant in choice) for _, choice in sorted(zip(turn, picked, strict=True))]


def _card_sets(
    cards: Sequence[Card],
    left: Sequence[Left],
    ask: Ask,
    offers: Sequence[Grant | str],
    alike: Sequence[object],
) -> Iterator[list[tuple[int, Grant]]]:
    """The sets of cards that could serve an ask, best first, and one only of those that are equivalent."""

    def emptiness(option: tuple[int, Grant]) -> float:
        card, rest = cards[option[0]], left[option[0]]
        free = rest.cores / max(card.cores, 1) + rest.memory / max(card.memory, 1)
        return -free if ask.card_strategy == "spread" else free

    def link_score(chosen: tuple[tuple[int, Grant], ...]) -> int:
        ids = {grant.card for _, grant in chosen}
        return sum(score for i, _ in chosen for other, score in cards[i].links if other in ids)

    options = [(i, g) for i, g in enumerate(offers) if isinstance(g, Grant) and takes(cards[i], left[i], g)]
    sets = combinations(sorted(options, key=emptiness), ask.count)
    one_numa = (s for s in sets if not ask.one_numa or len({cards[i].numa for i, _ in s}) == 1)
    ranked = list(islice(one_numa, _MOST_SETS))
    if ask.count > 1:
        ranked.sort(key=lambda chosen: -link_score(chosen))
    seen = set()
    for chosen in ranked:
        if (kind := tuple((left[i], cards[i].numa, alike[i]) for i, _ in chosen)) not in seen:
            seen.add(kind)
            yield list(chosen)


def most_pods(cards: Sequence[Card], left: Sequence[Left], asks: Sequence[Ask], limit: int) -> int:
    """How many pods with these asks fit, up to `limit`."""
    if len(asks) == 1 and asks[0].count == 1:
        total = 0
        for card, rest in zip(cards, left, strict=True):
            grant = share(card, asks[0])
            while isinstance(grant, Grant) and total < limit and takes(card, rest, grant):
                total, rest = total + 1, _less(rest, grant)
        return total
    pods = 0
    while pods < limit and fit(cards, left, list(asks) * (pods + 1)):
        pods += 1
    return pods


def grant_all(
    cards: Sequence[Card], granted: Sequence[Grant], pods: Sequence[Sequence[Ask]]
) -> list[tuple[Grant, ...]] | None:
    """Each pod's grants, with slot numbers that are free on their cards."""
    found = fit(cards, remaining(cards, granted), [ask for asks in pods for ask in asks])
    if found is None:
        return None
    taken = {(grant.card, grant.slot) for grant in granted}

    def numbered(grant: Grant) -> Grant:
        slot = next(slot for slot in range(len(taken) + 1) if (grant.card, slot) not in taken)
        taken.add((grant.card, slot))
        return grant._replace(slot=slot)

    by_ask = iter(found)
    return [tuple(numbered(grant) for _ in asks for grant in next(by_ask)) for asks in pods]
