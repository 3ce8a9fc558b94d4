"""Hosts and backup nodes that need the least backup room in all.

A node's backup room, in each resource, is the most that any one failed host would send it.
A small relaxation says where room should be and proves a bound; the pairs are then searched around that.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

from ortools.sat.python import cp_model

from huddle_placement.model.cluster import PORT_PREFIX, Resources
from huddle_placement.model.ledger import LedgerView
from huddle_placement.solver.search import new_solver
from huddle_placement.solver.variables import total

Pair = tuple[int, int]  # host and backup, as indices into the cluster

_MOST_OPTIONS = 6000  # variables in a model
_MOST_STEPS = 1000  # the relaxation rounds prices down to this many sizes
_WHOLE = 2**90  # what the largest node's stock of a resource costs; so large that prices are exact integers
_SOLVED = (cp_model.OPTIMAL, cp_model.FEASIBLE)


@dataclass(frozen=True, slots=True)
class BackedUpPod:
    requests: Resources
    hosts: Sequence[int]  # the preferred first
    backups: Sequence[int]  # likewise
    charged: bool = False  # it is on its one host already


class Tally:
    """The room as wards are added to it."""

    def __init__(self, room: LedgerView) -> None:
        self.room = room
        self.used: Counter[tuple[int, str]] = Counter()  # beyond the room's own
        self.size: Counter[tuple[int, str]] = Counter()
        self.sent: Counter[tuple[int, int, str]] = Counter()
        index, gone = room.cluster.index, dict[str, int]()
        for claim in room.special_claims.values():
            for name, amount in claim.resources if claim.backup in index else ():
                host = index[claim.node] if claim.node in index else gone.setdefault(claim.node, ~len(gone))
                key = (host, index[claim.backup], name)
                self.sent[key] += amount
                self.size[key[1:]] = max(self.size[key[1:]], self.sent[key])

    def rate(self, name: str) -> int:
        """Resources are compared by their share of the largest node. Pod slots and ports only have to fit."""

        def derive() -> int:
            free = name == "pods" or name.startswith(PORT_PREFIX)
            return 0 if free else _WHOLE // int(self.room.cluster.allocatable(name).max(initial=1))

        return self.room.cluster.memo(("rate", name), derive)

    def price(self, amounts: Iterable[tuple[str, int]]) -> int:
        return sum(self.rate(name) * amount for name, amount in amounts)

    @property
    def cost(self) -> int:
        return self.price((name, amount) for (_, name), amount in self.size.items())

    def free(self, node: int, name: str) -> int:
        return int(self.room.free(name)[node]) - self.used[node, name]

    def growth(self, ward: BackedUpPod, pair: Pair) -> Resources:
        return tuple((n, max(self.sent[*pair, n] + a - self.size[pair[1], n], 0)) for n, a in ward.requests)

    def fits(self, node: int, requests: Resources) -> bool:
        return all(amount <= self.free(node, name) for name, amount in requests if amount)

    def cheapest(self, ward: BackedUpPod, favoured: Mapping[int, int] | None = None) -> Pair | None:
        """The pair that adds least room. `favoured` is room, by backup node, that counts as paid for."""
        favoured = favoured or {}
        shared, alone = {backup for backup, _ in self.size} | favoured.keys(), self.price(ward.requests)
        best: tuple[int, Pair] | None = None
        for backup in sorted(ward.backups, key=lambda node: node not in shared):
            if best and best[0] <= (0 if backup in shared else alone):
                break
            paid = favoured.get(backup, 0) - self.price((n, self.size[backup, n]) for n, _ in ward.requests)
            for host in ward.hosts:
                if host == backup or not (ward.charged or self.fits(host, ward.requests)):
                    continue
                growth = self.growth(ward, (host, backup))
                cost = max(self.price(growth) - max(paid, 0), 0)
                if (best is None or cost < best[0]) and self.fits(backup, growth):
                    best = cost, (host, backup)
                if not any(self.sent[host, backup, name] for name, _ in ward.requests):
                    break  # no other host can do better
        return best[1] if best else None

    def add(self, ward: BackedUpPod, pair: Pair) -> None:
        for (name, amount), (_, growth) in zip(ward.requests, self.growth(ward, pair), strict=True):
            self.sent[*pair, name] += amount
            self.size[pair[1], name] += growth
            self.used[pair[1], name] += growth
            self.used[pair[0], name] += 0 if ward.charged else amount


def least_room(
    room: LedgerView, wards: Sequence[BackedUpPod], start: Sequence[Pair], seconds: float
) -> list[Pair]:
    """`start`, which must be valid, unless less room will do. `room` holds none of the wards' backups."""
    favoured, bound = _relax(Tally(room), wards, seconds / 3)
    options = [list(start), *filter(None, [_greedy(room, wards, favoured)])]
    best = min(options, key=lambda pairs: _cost(room, wards, pairs))
    if _cost(room, wards, best) > bound and (found := _search(room, wards, best, favoured, seconds / 2)):
        best = min(best, found, key=lambda pairs: _cost(room, wards, pairs))
    return best


def least_of(room: LedgerView, wards: Sequence[BackedUpPod], resource: str, seconds: float) -> int:
    """Proven: the wards cannot do with less room of this resource. `room` holds no backups."""
    tally = Tally(room)
    wards = [replace(ward, requests=tuple(r for r in ward.requests if r[0] == resource)) for ward in wards]
    return _relax(tally, wards, seconds)[1] // tally.rate(resource)


def _cost(room: LedgerView, wards: Sequence[BackedUpPod], pairs: Iterable[Pair]) -> int:
    tally = Tally(room)
    for ward, pair in zip(wards, pairs, strict=True):
        tally.add(ward, pair)
    return tally.cost


def _greedy(room: LedgerView, wards: Sequence[BackedUpPod], favoured: Mapping[int, int]) -> list[Pair] | None:
    """The wards with fewest ways to use the favoured room choose first, from the nodes least in demand."""
    tally, pairs = Tally(room), {}
    ways = [len(ward.hosts) * len(favoured.keys() & set(ward.backups)) for ward in wards]
    as_host: defaultdict[int, float] = defaultdict(float)
    as_backup: defaultdict[int, float] = defaultdict(float)
    for ward, count in zip(wards, ways, strict=True):
        for demand, nodes in ((as_host, ward.hosts), (as_backup, ward.backups)):
            for node in nodes:
                demand[node] += 1 / max(count, 1)
    for i in sorted(range(len(wards)), key=lambda i: (-tally.price(wards[i].requests), ways[i])):
        hosts = sorted(wards[i].hosts, key=as_host.__getitem__)
        backups = sorted(wards[i].backups, key=lambda n: as_backup[n] if n in favoured else math.inf)
        if not (pair := tally.cheapest(replace(wards[i], hosts=hosts, backups=backups), favoured)):
            return None
        pairs[i] = pair
        tally.add(wards[i], pair)
    return [pairs[i] for i in range(len(wards))]


@dataclass(frozen=True, slots=True)
class _Kind:
    """Wards that the relaxation cannot tell apart."""

    size: int
    hosts: frozenset[int]
    backups: tuple[int, ...]


def _relax(tally: Tally, wards: Sequence[BackedUpPod], seconds: float) -> tuple[dict[int, int], int]:
    """Room by node, and a lower bound on the cost, with hosts' capacity and the choice of hosts left out.

    Each ward needs a backup with room of its size; and what n hosts send a node is at most n times its room.
    """
    prices = [tally.price(ward.requests) for ward in wards]
    if not any(prices):
        return {}, tally.cost
    floor: Counter[int] = Counter()
    for (node, name), amount in tally.size.items():
        floor[node] += tally.rate(name) * amount
    unit = max(math.gcd(*prices, *floor.values()), max(prices) // _MOST_STEPS)

    @cache
    def could_take(node: int, requests: Resources) -> bool:
        return tally.fits(node, tuple((n, max(a - tally.size[node, n], 0)) for n, a in requests))

    kinds: Counter[_Kind] = Counter()
    for ward, price in zip(wards, prices, strict=True):
        backups = (n for n in ward.backups if [*ward.hosts[:2]] != [n] and could_take(n, ward.requests))
        if price >= unit:
            kinds[_Kind(price // unit, frozenset(ward.hosts), tuple(sorted(backups)))] += 1
    model, most = cp_model.CpModel(), sum(kind.size * count for kind, count in kinds.items())
    had = {node: -(-floor[node] // unit) for kind in kinds for node in kind.backups}
    grown = {node: model.new_int_var(0, most, "") for node in had}
    at_least: defaultdict[int, dict[int, cp_model.IntVar]] = defaultdict(dict)  # by node and size
    for kind in kinds:
        for node in (node for node in kind.backups if kind.size not in at_least[node]):
            at_least[node][kind.size] = model.new_bool_var("")
        model.add_bool_or(at_least[node][kind.size] for node in kind.backups)
    for node, flags in at_least.items():
        steps = list(zip([0, *sorted(flags)], sorted(flags), strict=False))
        model.add(total([(high - low) * flags[high] for low, high in steps]) <= had[node] + grown[node])
        for low, high in steps[1:]:
            model.add_implication(flags[high], flags[low])
    shares: dict[_Kind, dict[int, cp_model.IntVar]] = {}
    for hosts, crowd in _crowds(kinds):
        for kind in (kind for kind in crowd if kind not in shares):
            shares[kind] = {node: model.new_int_var(0, kinds[kind], "") for node in kind.backups}
            model.add(total(list(shares[kind].values())) == kinds[kind])
            for node, share in shares[kind].items():
                model.add(share <= kinds[kind] * at_least[node][kind.size])
        for node in {node for kind in crowd for node in kind.backups}:
            sent = [kind.size * shares[kind][node] for kind in crowd if node in shares[kind]]
            model.add(total(sent) <= (len(hosts) - (node in hosts)) * (had[node] + grown[node]))
    model.minimize(total(list(grown.values())))
    solver = new_solver(seconds)
    if solver.solve(model) not in _SOLVED:
        return {}, tally.cost
    sizes = {node: (had[node] + solver.value(grown[node])) * unit for node in had}
    exact = all(price % unit == 0 for price in prices)
    slack = 0 if exact else unit * len(wards)  # gives back what rounding took, for the greedy choice only
    favoured = {node: size + min(slack, size // 50) for node, size in sizes.items() if size}
    return favoured, tally.cost + unit * math.ceil(solver.best_objective_bound - 1e-6)


def _crowds(kinds: Mapping[_Kind, int]) -> Iterator[tuple[frozenset[int], list[_Kind]]]:
    """Sets of hosts that have more wards than members, with those wards: the most crowded that fit a model."""
    sets = dict.fromkeys([*(kind.hosts for kind in kinds), frozenset[int]().union(*(k.hosts for k in kinds))])
    crowds = [(hosts, [kind for kind in kinds if kind.hosts <= hosts]) for hosts in sets]
    density = {hosts: sum(kinds[kind] for kind in crowd) / max(len(hosts) - 1, 1) for hosts, crowd in crowds}
    taken: set[_Kind] = set()
    terms = 0
    for hosts, crowd in sorted(crowds, key=lambda item: -density[item[0]]):
        more = sum(len(kind.backups) for kind in crowd)
        variables = sum(len(kind.backups) for kind in taken.union(crowd))
        if density[hosts] > 1 and variables <= _MOST_OPTIONS // 2 and terms + more <= 2 * _MOST_OPTIONS:
            taken.update(crowd)
            terms += more
            yield hosts, crowd


def _options(
    wards: Sequence[BackedUpPod], start: Sequence[Pair], favoured: Iterable[int]
) -> Iterator[list[Pair]]:
    """Each ward's pairs: all of them if they are few, or else some with the backup nodes that look good."""
    complete = sum(len(ward.hosts) * len(ward.backups) for ward in wards) <= _MOST_OPTIONS // 2
    promising = {*favoured, *(backup for _, backup in start)}
    for i, (ward, current) in enumerate(zip(wards, start, strict=True)):
        backups = [node for node in ward.backups if complete or node in promising]
        turn = 7 * i % max(len(ward.hosts), 1)  # so that wards are offered different hosts
        pairs = ((h, b) for h in (*ward.hosts[turn:], *ward.hosts[:turn]) for b in backups if h != b)
        yield list(
            dict.fromkeys([current, *islice(pairs, None if complete else _MOST_OPTIONS // len(wards))])
        )


def _search(
    room: LedgerView,
    wards: Sequence[BackedUpPod],
    start: Sequence[Pair],
    favoured: Iterable[int],
    seconds: float,
) -> list[Pair] | None:
    """CP-SAT over pairs. Amounts are counted in their greatest common divisor, which makes proofs short."""
    tally, model, after = Tally(room), cp_model.CpModel(), Tally(room)
    unit: Counter[str] = Counter()
    known = [(name, amount) for (_, _, name), amount in tally.sent.items()]
    for name, amount in (*known, *(request for ward in wards for request in ward.requests)):
        unit[name] = math.gcd(unit[name], amount)
    choices: list[dict[Pair, cp_model.IntVar]] = []
    sent: defaultdict[tuple[int, int, str], list[cp_model.LinearExpr]] = defaultdict(list)
    used: defaultdict[tuple[int, str], list[cp_model.LinearExpr]] = defaultdict(list)
    asked: Counter[str] = Counter()
    for ward in wards:
        asked.update(dict(ward.requests))

    def binds(node: int, name: str) -> bool:
        return tally.free(node, name) < asked[name]

    for ward, current, pairs in zip(wards, start, _options(wards, start, favoured), strict=True):
        after.add(ward, current)
        choices.append({pair: model.new_bool_var("") for pair in pairs})
        model.add_exactly_one(choices[-1].values())
        for pair, flag in choices[-1].items():
            model.add_hint(flag, pair == current)
            for name, amount in ward.requests:
                if tally.rate(name) or binds(pair[1], name):
                    sent[*pair, name].append(amount // unit[name] * flag)
                if not ward.charged and binds(pair[0], name):
                    used[pair[0], name].append(amount // unit[name] * flag)
    growth: dict[tuple[int, str], cp_model.IntVar] = {}
    for (host, backup, name), amounts in sent.items():
        key = backup, name
        if key not in growth:
            growth[key] = model.new_int_var(0, min(max(tally.free(*key), 0), asked[name]) // unit[name], "")
            model.add_hint(growth[key], (after.size[key] - tally.size[key]) // unit[name])
            used[key].append(growth[key])
        spare = (tally.size[key] - tally.sent[host, backup, name]) // unit[name]
        model.add(total(amounts) <= spare + growth[key])
    for (node, name), amounts in used.items():
        model.add(total(amounts) <= max(tally.free(node, name), 0) // unit[name])
    prices = {name: tally.rate(name) * unit[name] for name in asked}
    model.minimize(sum(prices[name] / max(*prices.values(), 1) * more for (_, name), more in growth.items()))
    solver = new_solver(seconds)
    if solver.solve(model) not in _SOLVED:
        return None
    return [next(pair for pair, flag in flags.items() if solver.value(flag)) for flags in choices]
