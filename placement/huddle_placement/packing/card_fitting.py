"""Fits containers' requests for shares onto the cards of one node."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from huddle_placement.model.cards import ALONE, IN_DOUBT, WHOLE, Card, CardGrant, CardRequest
from huddle_placement.model.ledger import LedgerView
from huddle_placement.packing.card_sets import card_sets

#: The search on one node gives up after this many dead ends. Counting gives up sooner, as it is done for
#: every node; what it finds, the longer search finds too.
_PATIENCE, _COUNTING_PATIENCE = 2000, 100

#: What one request would take of each card of a node, or why it cannot use that card.
_Offers = Sequence[CardGrant | str]


class Left(NamedTuple):
    """What remains of a card."""

    slots: int
    cores: int
    memory: int
    cpus: int
    policy: str | None  # None while the card is idle


def remaining(cards: Sequence[Card], grants: Iterable[CardGrant]) -> tuple[Left, ...]:
    """Return what is left of each card after these grants."""
    left = {card.id: Left(card.slots, card.cores, card.memory, card.cpus, None) for card in cards}
    for grant in grants:
        if grant.card in left:
            left[grant.card] = _less(left[grant.card], grant)
    return tuple(left.values())


def cards_left(room: LedgerView, index: int) -> tuple[Left, ...]:
    node = room.cluster.nodes[index]
    return remaining(node.cards, room.load(node.name).grants) if node.cards else ()


def _less(left: Left, grant: CardGrant) -> Left:
    """Return what remains after one more grant. A card on which policies are mixed takes nothing more."""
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


def _mismatch(card: Card, request: CardRequest) -> str:
    """Return why the card is of the wrong sort for the request, or an empty string."""

    def among(types: tuple[str, ...]) -> bool:
        return (
            card.type in types if request.exact_types else any(t.upper() in card.type.upper() for t in types)
        )

    if card.family != request.family:
        return "no card of this kind"
    if not card.healthy:
        return "unhealthy cards"
    if card.hard != request.hard:
        return f"cards in {'hard' if card.hard else 'soft'} mode"
    if (request.types and not among(request.types)) or (request.not_types and among(request.not_types)):
        return "cards of another type"
    if (request.ids and card.id not in request.ids) or card.id in request.not_ids:
        return "cards with other ids"
    lacking = [trait for trait in request.needs if trait not in card.traits]
    return f"cards without {lacking[0]}" if lacking else ""


def share(card: Card, request: CardRequest) -> CardGrant | str:
    """Return what the request would take of this card, or why the card can never serve it."""
    if why := _mismatch(card, request):
        return why
    if not request.hard:
        memory = card.memory * request.memory_percent // 100 if request.memory is None else request.memory
        return CardGrant(card.id, request.container, request.cores, memory, 0, policy=request.policy)
    if request.cores == 100:
        return CardGrant(card.id, request.container, card.cores, card.memory, 0, card.cpus, WHOLE)
    large_enough = [t for t in card.templates if t.cores * 100 >= card.cores * request.cores]
    if not large_enough:
        return f"no partition template with {request.cores}% of the cores"
    best = min(large_enough, key=lambda t: (t.cores, -t.cpus if request.most_cpus else t.cpus, t.name))
    return CardGrant(card.id, request.container, best.cores, 0, 0, best.cpus, best.name)


def takes(card: Card, left: Left, grant: CardGrant) -> bool:
    """Return whether what is left of the card has room for the grant."""
    idle = left.policy is None
    if left.slots < 1 or grant.cores > left.cores or grant.memory > left.memory or grant.cpus > left.cpus:
        return False
    # A share of all the cores wants the card to itself, and a card with none left takes nobody.
    return idle or (left.policy == grant.policy != ALONE and grant.cores < card.cores and left.cores > 0)


def _copies(card: Card, left: Left, offer: CardGrant | str) -> int:
    """Return how many times over the card has room for a share."""
    if isinstance(offer, str) or not takes(card, left, offer):
        return 0
    if offer.policy == ALONE:
        return 1
    amounts = ((left.cores, offer.cores), (left.memory, offer.memory), (left.cpus, offer.cpus))
    return min([left.slots, *(have // need for have, need in amounts if need)])


def _most_containers(
    cards: Sequence[Card], left: Sequence[Left], request: CardRequest, offers: _Offers
) -> int:
    """Return exactly how many containers with this request fit. Each uses a card at most once."""
    if request.count == 1:
        return sum(map(_copies, cards, left, offers))
    groups: dict[int, list[int]] = {}
    for card, rest, offer in zip(cards, left, offers, strict=True):
        groups.setdefault(card.numa if request.one_numa else 0, []).append(_copies(card, rest, offer))
    total = 0
    for copies in groups.values():
        copies.sort(reverse=True)
        # The `k` roomiest cards serve a container once each at best, and the others must supply the rest.
        total += min(
            sum(copies[k:]) // (request.count - k) for k in range(min(request.count, len(copies) + 1))
        )
    return total


def why_not(cards: Sequence[Card], left: Sequence[Left], requests: Sequence[CardRequest]) -> str:
    """Return why a node takes no more such pods, in words that many nodes can share."""
    for request in requests:
        if reason := _why_not_alone(cards, left, request):
            return reason
    return (
        "cards are full" if fit(cards, left, requests) else "its containers fit one by one, but not together"
    )


def _why_not_alone(cards: Sequence[Card], left: Sequence[Left], request: CardRequest) -> str:
    offers = [share(card, request) for card in cards]
    if _most_containers(cards, left, request, offers):
        return ""
    usable = [
        (c, rest, g) for c, rest, g in zip(cards, left, offers, strict=True) if isinstance(g, CardGrant)
    ]
    if len(usable) < request.count:
        kin = [offer for card, offer in zip(cards, offers, strict=True) if card.family == request.family]
        if len(kin) < request.count:
            return "too few cards" if kin else "no card of this kind"
        return Counter(offer for offer in kin if isinstance(offer, str)).most_common(1)[0][0]
    if any(rest.policy == IN_DOUBT for _, rest, _ in usable):
        return "an earlier pod's allocation has stalled"
    if sum(takes(*option) for option in usable) >= request.count:
        return "too few free cards on one NUMA node"
    if (
        sum(takes(c, rest._replace(policy=None), g) and g.cores < c.cores for c, rest, g in usable)
        >= request.count
    ):
        full = any(rest.cores <= 0 for _, rest, _ in usable) and not request.cores
        return "cards are full" if full else "cards shared under another policy"
    if sum(takes(c, rest._replace(slots=1), g) for c, rest, g in usable) >= request.count:
        return "cards have no free slice"
    wanted = usable[0][2]
    cores, memory = sum(max(o[1].cores, 0) for o in usable), sum(max(o[1].memory, 0) for o in usable)
    if cores >= wanted.cores * request.count and memory >= wanted.memory * request.count:
        return "fits the node, but no single card"
    return "cards are too small" if all(g.memory > c.memory for c, _, g in usable) else "cards are full"


def fit(
    cards: Sequence[Card], left: Sequence[Left], requests: Sequence[CardRequest]
) -> list[tuple[CardGrant, ...]] | None:
    """Return grants for each request, without slot numbers, or None. Preferred cards are tried first."""
    return _search(cards, left, requests, _PATIENCE)


def _search(
    cards: Sequence[Card], left: Sequence[Left], requests: Sequence[CardRequest], patience: int
) -> list[tuple[CardGrant, ...]] | None:
    if not requests:
        return []
    to_come = Counter(requests)
    offers = {request: [share(card, request) for card in cards] for request in to_come}
    # Shares of no cores go last, which makes the result valid in any order.
    turn = sorted(
        range(len(requests)), key=lambda i: (-requests[i].count * requests[i].cores, requests[i].container, i)
    )
    if not _may_hold(cards, left, to_come, offers):
        return None
    path = [(tuple(left), _choices(cards, left, requests[turn[0]], offers))]
    picked: list[tuple[CardGrant, ...]] = []
    dead_ends: set[tuple[int, tuple[Left, ...]]] = set()
    while path and len(dead_ends) <= patience:
        depth, (before, choices) = len(picked), path[-1]
        if (choice := next(choices, None)) is None:
            dead_ends.add((depth, path.pop()[0]))
            if picked:
                picked.pop()
                to_come[requests[turn[depth - 1]]] += 1
            continue
        if depth + 1 == len(turn):
            by_request = dict(zip(turn, [*picked, tuple(choice.values())], strict=True))
            return [by_request[i] for i in range(len(requests))]
        after = tuple(_less(rest, choice[i]) if i in choice else rest for i, rest in enumerate(before))
        to_come[requests[turn[depth]]] -= 1
        if (depth + 1, after) not in dead_ends and _may_hold(cards, after, to_come, offers):
            picked.append(tuple(choice.values()))
            path.append((after, _choices(cards, after, requests[turn[depth + 1]], offers)))
        else:
            dead_ends.add((depth + 1, after))
            to_come[requests[turn[depth]]] += 1
    return None


def _may_hold(
    cards: Sequence[Card],
    left: Sequence[Left],
    requests: Mapping[CardRequest, int],
    offers: Mapping[CardRequest, _Offers],
) -> bool:
    """Return False only if the requests cannot all fit. The answer is exact if they are all alike."""
    slots = cores = memory = 0
    for request, times in requests.items():
        if times:
            if _most_containers(cards, left, request, offers[request]) < times:
                return False
            grants = [offer for offer in offers[request] if isinstance(offer, CardGrant)]
            slots += times * request.count
            cores += times * request.count * min(grant.cores for grant in grants)
            memory += times * request.count * min(grant.memory for grant in grants)
    free = [rest for rest in left if min(rest.slots, rest.cores) > 0 and rest.memory >= 0]
    return (
        slots <= sum(rest.slots for rest in free)
        and cores <= sum(rest.cores for rest in free)
        and memory <= sum(rest.memory for rest in free)
    )


def _choices(
    cards: Sequence[Card], left: Sequence[Left], request: CardRequest, offers: Mapping[CardRequest, _Offers]
) -> Iterator[dict[int, CardGrant]]:
    """Yield the sets of cards that could serve a request, the best first. Equivalent sets come only once."""

    def emptiness(i: int) -> float:
        free = left[i].cores / max(cards[i].cores, 1) + left[i].memory / max(cards[i].memory, 1)
        return -free if request.card_strategy == "spread" else free

    def traits(i: int) -> object:
        shares = tuple(None if isinstance(row[i], str) else row[i][1:] for row in offers.values())
        return left[i], cards[i].cores, cards[i].numa, shares

    grants = {
        i: g
        for i, g in enumerate(offers[request])
        if isinstance(g, CardGrant) and takes(cards[i], left[i], g)
    }
    copies = {i: _copies(cards[i], left[i], grants[i]) for i in sorted(grants, key=emptiness)}
    seen = set()
    for chosen in card_sets(cards, copies, request.count, request.one_numa):
        if (kind := frozenset(Counter(map(traits, chosen)).items())) not in seen:
            seen.add(kind)
            yield {i: grants[i] for i in sorted(chosen)}


def most_pods(
    cards: Sequence[Card], left: Sequence[Left], requests: Sequence[CardRequest], limit: int
) -> int:
    """Return how many such pods fit, up to `limit`. With several requests a pod, the count may be too low."""
    for request in requests:
        limit = min(limit, _most_containers(cards, left, request, [share(card, request) for card in cards]))
    if len(requests) < 2 or not limit:
        return limit
    # Without ids, most nodes pose the same puzzle, so the answer can be cached.
    if not any(request.ids or request.not_ids for request in requests):
        place = {card.id: str(i) for i, card in enumerate(cards)}
        cards = [
            replace(
                card,
                id=place[card.id],
                links=tuple(sorted((place[to], n) for to, n in card.links if to in place)),
            )
            for card in cards
        ]
    return _most_by_search(tuple(cards), tuple(left), tuple(requests), limit)


@lru_cache(maxsize=4096)
def _most_by_search(
    cards: tuple[Card, ...], left: tuple[Left, ...], requests: tuple[CardRequest, ...], limit: int
) -> int:
    fitting = 0
    while fitting < limit:
        middle = (fitting + limit + 1) // 2
        fits = _search(cards, left, requests * middle, _COUNTING_PATIENCE)
        fitting, limit = (middle, limit) if fits else (fitting, middle - 1)
    return fitting


def grant_all(
    cards: Sequence[Card], granted: Sequence[CardGrant], pods: Sequence[Sequence[CardRequest]]
) -> list[tuple[CardGrant, ...]] | None:
    """Return each pod's grants, with slot numbers that are free on their cards, or None if they do not fit."""
    found = fit(cards, remaining(cards, granted), [request for requests in pods for request in requests])
    if found is None:
        return None
    taken = {(grant.card, grant.slot) for grant in granted}

    def numbered(grant: CardGrant) -> CardGrant:
        slot = next(slot for slot in range(len(taken) + 1) if (grant.card, slot) not in taken)
        taken.add((grant.card, slot))
        return grant._replace(slot=slot)

    by_request = iter(found)
    return [tuple(numbered(grant) for _ in requests for grant in next(by_request)) for requests in pods]
