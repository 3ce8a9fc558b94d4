"""Fitting containers' asks onto the cards of one node."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from huddle_placement.model.card_sets import card_sets
from huddle_placement.model.cards import ALONE, IN_DOUBT, WHOLE, Card, CardGrant, CardRequest
from huddle_placement.model.ledger import LedgerView

#: The search on one node gives up after this many dead ends. Counting gives up sooner, as it is done for
#: every node; what it finds, the longer search finds too.
_PATIENCE, _COUNTING_PATIENCE = 2000, 100

#: What one ask would take of each card of a node, or why it cannot use that card.
_Offers = Sequence[CardGrant | str]


class Left(NamedTuple):
    """What remains of a card."""

    slots: int
    cores: int
    memory: int
    cpus: int
    policy: str | None  # None while the card is idle


def remaining(cards: Sequence[Card], grants: Iterable[CardGrant]) -> tuple[Left, ...]:
    left = {card.id: Left(card.slots, card.cores, card.memory, card.cpus, None) for card in cards}
    for grant in grants:
        if grant.card in left:
            left[grant.card] = _less(left[grant.card], grant)
    return tuple(left.values())


def cards_left(room: LedgerView, index: int) -> tuple[Left, ...]:
    node = room.cluster.nodes[index]
    return remaining(node.cards, room.load(node.name).grants) if node.cards else ()


def _less(left: Left, grant: CardGrant) -> Left:
    """A card on which policies are mixed takes no more, in whatever order they are counted."""
    policy = grant.policy
    if left.policy not in (None, policy):
        policy = IN_DOUBT if IN_DOUBT in (left.policy, policy) else ALONE
    return Left(
        left.slots - 1,
        left.cores - grant.cores,
        left.memory - grant.memory,
        left.cpus - grant.cpus,
        policy,
    )


def _mismatch(card: Card, ask: CardRequest) -> str:
    """Return why the card is of the wrong sort for the request, or an empty string."""

    def among(types: tuple[str, ...]) -> bool:
        return card.type in types if ask.exact_types else any(t.upper() in card.type.upper() for t in types)

    if card.family != ask.family:
        return "no card of this kind"
    if not card.healthy:
        return "unhealthy cards"
    if card.hard != ask.hard:
        return f"cards in {'hard' if card.hard else 'soft'} mode"
    if (ask.types and not among(ask.types)) or (ask.not_types and among(ask.not_types)):
        return "cards of another type"
    if (ask.ids and card.id not in ask.ids) or card.id in ask.not_ids:
        return "cards with other ids"
    lacking = [trait for trait in ask.needs if trait not in card.traits]
    return f"cards without {lacking[0]}" if lacking else ""


def share(card: Card, ask: CardRequest) -> CardGrant | str:
    """Return what the request would take of this card, or why the card can never serve it."""
    if why := _mismatch(card, ask):
        return why
    if not ask.hard:
        memory = card.memory * ask.memory_percent // 100 if ask.memory is None else ask.memory
        return CardGrant(card.id, ask.container, ask.cores, memory, 0, policy=ask.policy)
    if ask.cores == 100:
        return CardGrant(card.id, ask.container, card.cores, card.memory, 0, card.cpus, WHOLE)
    large_enough = [t for t in card.templates if t.cores * 100 >= card.cores * ask.cores]
    if not large_enough:
        return f"no partition template with {ask.cores}% of the cores"
    best = min(large_enough, key=lambda t: (t.cores, -t.cpus if ask.most_cpus else t.cpus, t.name))
    return CardGrant(card.id, ask.container, best.cores, 0, 0, best.cpus, best.name)


def takes(card: Card, left: Left, grant: CardGrant) -> bool:
    idle = left.policy is None
    if left.slots < 1 or grant.cores > left.cores or grant.memory > left.memory or grant.cpus > left.cpus:
        return False
    # A share of all the cores wants the card to itself, and a card with none left takes nobody.
    return idle or (left.policy == grant.policy != ALONE and grant.cores < card.cores and left.cores > 0)


def _copies(card: Card, left: Left, offer: CardGrant | str) -> int:
    """How many times over the card takes a share."""
    if isinstance(offer, str) or not takes(card, left, offer):
        return 0
    if offer.policy == ALONE:
        return 1
    amounts = ((left.cores, offer.cores), (left.memory, offer.memory), (left.cpus, offer.cpus))
    return min([left.slots, *(have // need for have, need in amounts if need)])


def _most_containers(cards: Sequence[Card], left: Sequence[Left], ask: CardRequest, offers: _Offers) -> int:
    """Exactly how many containers with this one ask fit. Each uses a card at most once."""
    if ask.count == 1:
        return sum(map(_copies, cards, left, offers))
    groups: dict[int, list[int]] = {}
    for card, rest, offer in zip(cards, left, offers, strict=True):
        groups.setdefault(card.numa if ask.one_numa else 0, []).append(_copies(card, rest, offer))
    total = 0
    for copies in groups.values():
        copies.sort(reverse=True)
        # The `k` roomiest cards serve a container once each at best, and the others must supply the rest.
        total += min(sum(copies[k:]) // (ask.count - k) for k in range(min(ask.count, len(copies) + 1)))
    return total


def why_not(cards: Sequence[Card], left: Sequence[Left], asks: Sequence[CardRequest]) -> str:
    """Why a node takes no more such pods, in words that many nodes can share."""
    for ask in asks:
        if reason := _why_not_alone(cards, left, ask):
            return reason
    return "cards are full" if fit(cards, left, asks) else "its containers fit one by one, but not together"


def _why_not_alone(cards: Sequence[Card], left: Sequence[Left], ask: CardRequest) -> str:
    offers = [share(card, ask) for card in cards]
    if _most_containers(cards, left, ask, offers):
        return ""
    usable = [
        (c, rest, g) for c, rest, g in zip(cards, left, offers, strict=True) if isinstance(g, CardGrant)
    ]
    if len(usable) < ask.count:
        kin = [offer for card, offer in zip(cards, offers, strict=True) if card.family == ask.family]
        if len(kin) < ask.count:
            return "too few cards" if kin else "no card of this kind"
        return Counter(offer for offer in kin if isinstance(offer, str)).most_common(1)[0][0]
    if any(rest.policy == IN_DOUBT for _, rest, _ in usable):
        return "an earlier pod's allocation has stalled"
    if sum(takes(*option) for option in usable) >= ask.count:
        return "too few free cards on one NUMA node"
    if (
        sum(takes(c, rest._replace(policy=None), g) and g.cores < c.cores for c, rest, g in usable)
        >= ask.count
    ):
        full = any(rest.cores <= 0 for _, rest, _ in usable) and not ask.cores
        return "cards are full" if full else "cards shared under another policy"
    if sum(takes(c, rest._replace(slots=1), g) for c, rest, g in usable) >= ask.count:
        return "cards have no free slice"
    wanted = usable[0][2]
    cores, memory = sum(max(o[1].cores, 0) for o in usable), sum(max(o[1].memory, 0) for o in usable)
    if cores >= wanted.cores * ask.count and memory >= wanted.memory * ask.count:
        return "fits the node, but no single card"
    return "cards are too small" if all(g.memory > c.memory for c, _, g in usable) else "cards are full"


def fit(
    cards: Sequence[Card], left: Sequence[Left], asks: Sequence[CardRequest]
) -> list[tuple[CardGrant, ...]] | None:
    """Grants for each ask, without slot numbers, or None. Tries the preferred cards first, and backtracks."""
    return _search(cards, left, asks, _PATIENCE)


def _search(
    cards: Sequence[Card], left: Sequence[Left], asks: Sequence[CardRequest], patience: int
) -> list[tuple[CardGrant, ...]] | None:
    if not asks:
        return []
    to_come = Counter(asks)
    offers = {ask: [share(card, ask) for card in cards] for ask in to_come}
    # Shares of no cores go last, which makes the result valid in any order.
    turn = sorted(range(len(asks)), key=lambda i: (-asks[i].count * asks[i].cores, asks[i].container, i))
    if not _may_hold(cards, left, to_come, offers):
        return None
    path = [(tuple(left), _choices(cards, left, asks[turn[0]], offers))]
    picked: list[tuple[CardGrant, ...]] = []
    dead_ends: set[tuple[int, tuple[Left, ...]]] = set()
    while path and len(dead_ends) <= patience:
        depth, (before, choices) = len(picked), path[-1]
        if (choice := next(choices, None)) is None:
            dead_ends.add((depth, path.pop()[0]))
            if picked:
                picked.pop()
                to_come[asks[turn[depth - 1]]] += 1
            continue
        if depth + 1 == len(turn):
            by_ask = dict(zip(turn, [*picked, tuple(choice.values())], strict=True))
            return [by_ask[i] for i in range(len(asks))]
        after = tuple(_less(rest, choice[i]) if i in choice else rest for i, rest in enumerate(before))
        to_come[asks[turn[depth]]] -= 1
        if (depth + 1, after) not in dead_ends and _may_hold(cards, after, to_come, offers):
            picked.append(tuple(choice.values()))
            path.append((after, _choices(cards, after, asks[turn[depth + 1]], offers)))
        else:
            dead_ends.add((depth + 1, after))
            to_come[asks[turn[depth]]] += 1
    return None


def _may_hold(
    cards: Sequence[Card],
    left: Sequence[Left],
    asks: Mapping[CardRequest, int],
    offers: Mapping[CardRequest, _Offers],
) -> bool:
    """False only if the asks cannot all fit. Exact when they are all alike."""
    slots = cores = memory = 0
    for ask, times in asks.items():
        if times:
            if _most_containers(cards, left, ask, offers[ask]) < times:
                return False
            grants = [offer for offer in offers[ask] if isinstance(offer, CardGrant)]
            slots += times * ask.count
            cores += times * ask.count * min(grant.cores for grant in grants)
            memory += times * ask.count * min(grant.memory for grant in grants)
    free = [rest for rest in left if min(rest.slots, rest.cores) > 0 and rest.memory >= 0]
    return (
        slots <= sum(rest.slots for rest in free)
        and cores <= sum(rest.cores for rest in free)
        and memory <= sum(rest.memory for rest in free)
    )


def _choices(
    cards: Sequence[Card], left: Sequence[Left], ask: CardRequest, offers: Mapping[CardRequest, _Offers]
) -> Iterator[dict[int, CardGrant]]:
    """The sets of cards that could serve an ask, best first, and one only of those that are equivalent."""

    def emptiness(i: int) -> float:
        free = left[i].cores / max(cards[i].cores, 1) + left[i].memory / max(cards[i].memory, 1)
        return -free if ask.card_strategy == "spread" else free

    def traits(i: int) -> object:
        shares = tuple(None if isinstance(row[i], str) else row[i][1:] for row in offers.values())
        return left[i], cards[i].cores, cards[i].numa, shares

    grants = {
        i: g for i, g in enumerate(offers[ask]) if isinstance(g, CardGrant) and takes(cards[i], left[i], g)
    }
    copies = {i: _copies(cards[i], left[i], grants[i]) for i in sorted(grants, key=emptiness)}
    seen = set()
    for chosen in card_sets(cards, copies, ask.count, ask.one_numa):
        if (kind := frozenset(Counter(map(traits, chosen)).items())) not in seen:
            seen.add(kind)
            yield {i: grants[i] for i in sorted(chosen)}


def most_pods(cards: Sequence[Card], left: Sequence[Left], asks: Sequence[CardRequest], limit: int) -> int:
    """How many pods with these asks fit, up to `limit`. Exact for one ask; a hard puzzle may be undercounted."""
    for ask in asks:
        limit = min(limit, _most_containers(cards, left, ask, [share(card, ask) for card in cards]))
    if len(asks) < 2 or not limit:
        return limit
    if not any(ask.ids or ask.not_ids for ask in asks):  # without ids, most nodes pose the same puzzle
        place = {card.id: str(i) for i, card in enumerate(cards)}
        cards = [
            replace(
                card,
                id=place[card.id],
                links=tuple(sorted((place[to], n) for to, n in card.links if to in place)),
            )
            for card in cards
        ]
    return _most_by_search(tuple(cards), tuple(left), tuple(asks), limit)


@lru_cache(maxsize=4096)
def _most_by_search(
    cards: tuple[Card, ...], left: tuple[Left, ...], asks: tuple[CardRequest, ...], limit: int
) -> int:
    fitting = 0
    while fitting < limit:
        middle = (fitting + limit + 1) // 2
        fits = _search(cards, left, asks * middle, _COUNTING_PATIENCE)
        fitting, limit = (middle, limit) if fits else (fitting, middle - 1)
    return fitting


def grant_all(
    cards: Sequence[Card], granted: Sequence[CardGrant], pods: Sequence[Sequence[CardRequest]]
) -> list[tuple[CardGrant, ...]] | None:
    """Each pod's grants, with slot numbers that are free on their cards."""
    found = fit(cards, remaining(cards, granted), [ask for asks in pods for ask in asks])
    if found is None:
        return None
    taken = {(grant.card, grant.slot) for grant in granted}

    def numbered(grant: CardGrant) -> CardGrant:
        slot = next(slot for slot in range(len(taken) + 1) if (grant.card, slot) not in taken)
        taken.add((grant.card, slot))
        return grant._replace(slot=slot)

    by_ask = iter(found)
    return [tuple(numbered(grant) for _ in asks for grant in next(by_ask)) for asks in pods]
