"""Hosts and backup nodes that need the least backup room in all.

A node's backup room, in each resource, is the most that any one failed host would send it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ortools.sat.python import cp_model

from huddle_placement.cluster import PORT_PREFIX, Resources
from huddle_placement.ledger import Room
from huddle_placement.solver.search import new_solver
from huddle_placement.solver.variables import total

Pair = tuple[int, int]  # host and backup, as indices into the cluster

_MOST_OPTIONS = 6000
_UNITS = 10**6  # what the largest node's whole stock of a resource costs


@dataclass(frozen=True, slots=True)
class Ward:
    requests: Resources
    hosts: Sequence[int]  # the preferred first
    backups: Sequence[int]
    charged: bool = False  # it is on its one host already


@dataclass(frozen=True, slots=True)
class Cover:
    pairs: list[Pair]
    cost: int
    lower_bound: int


class Tally:
    """The room as wards are added to it."""

    def __init__(self, room: Room) -> None:
        self.room = room
        self.used: Counter[tuple[int, str]] = Counter()  # beyond the room's own
        self.size: Counter[tuple[int, str]] = Counter()
        self.sent: Counter[tuple[int, int, str]] = Counter()
        index = room.cluster.index
        for claim in room.notable.values():
            for name, amount in claim.resources if claim.backup in index else ():
                key = (index.get(claim.node, -1), index[claim.backup], name)
                self.sent[key] += amount
                self.size[key[1:]] = max(self.size[key[1:]], self.sent[key])

    def price(self, name: str, amount: int) -> int:
        """Resources are compared by their share of the largest node. Pod slots and ports only have to fit."""
        if name == "pods" or name.startswith(PORT_PREFIX):
            return 0
        most = self.room.cluster.memo(("most", name), lambda: int(self.room.cluster.allocatable(name).max()))
        return -(-amount * _UNITS // max(most, 1))

    @property
    def cost(self) -> int:
        return sum(self.price(name, amount) for (_, name), amount in self.size.items())

    def free(self, node: int, name: str) -> int:
        return int(self.room.free(name)[node]) - self.used[node, name]

    def growth(self, ward: Ward, pair: Pair) -> Resources:
        return tuple((n, max(self.sent[*pair, n] + a - self.size[pair[1], n], 0)) for n, a in ward.requests)

    def fits(self, node: int, requests: Resources) -> bool:
        return all(amount <= self.free(node, name) for name, amount in requests if amount)

    def cheapest(self, ward: Ward, favoured: Mapping[int, int] | None = None) -> Pair | None:
        """The pair that adds least room. `favoured` is room, by backup node, that counts as paid for."""
        hosts = [host for host in ward.hosts if ward.charged or self.fits(host, ward.requests)]
        shared = {backup for backup, _ in self.size} | set(favoured or ())
        best: tuple[int, Pair] | None = None
        for backup in sorted(ward.backups, key=lambda node: node not in shared):
            if best and backup not in shared and best[0] <= sum(self.price(*r) for r in ward.requests):
                break
            paid = (favoured or {}).get(backup, 0) - sum(
                self.price(n, self.size[backup, n]) for n, _ in ward.requests
            )
            for host in (host for host in hosts if host != backup):
                growth = self.growth(ward, (host, backup))
                cost = max(sum(self.price(*part) for part in growth) - max(paid, 0), 0)
                if self.fits(backup, growth) and (best is None or cost < best[0]):
                    best = cost, (host, backup)
                if not any(self.sent[host, backup, name] for name, _ in ward.requests):
                    break  # no other host can do better
        return best[1] if best else None

    def add(self, ward: Ward, pair: Pair) -> None:
        for (name, amount), (_, growth) in zip(ward.requests, self.growth(ward, pair), strict=True):
            self.sent[*pair, name] += amount
            self.size[pair[1], name] += growth
            self.used[pair[1], name] += growth
            self.used[pair[0], name] += 0 if ward.charged else amount


def least_room(room: Room, wards: Sequence[Ward], start: Sequence[Pair], seconds: float) -> Cover:
    """Improves on `start`, which must be valid. `room` holds none of the wards' backups."""
    favoured, bound = _set_cover(Tally(room), wards, seconds / 4)
    best = Cover(list(start), _cost(room, wards, start), bound)
    tally, pairs = Tally(room), {}
    for i in sorted(range(len(wards)), key=lambda i: (len(wards[i].hosts), len(wards[i].backups))):
        if pair := tally.cheapest(wards[i], favoured):
            pairs[i] = pair
            tally.add(wards[i], pair)
    if len(pairs) == len(wards) and tally.cost < best.cost:
        best = Cover([pairs[i] for i in range(len(wards))], tally.cost, bound)
    return best if best.cost <= bound else _search(room, wards, best, favoured, seconds / 2)


def _cost(room: Room, wards: Sequence[Ward], pairs: Iterable[Pair]) -> int:
    tally = Tally(room)
    for ward, pair in zip(wards, pairs, strict=True):
        tally.add(ward, pair)
    return tally.cost


def _set_cover(tally: Tally, wards: Sequence[Ward], seconds: float) -> tuple[dict[int, int], int]:
    """If hosts never sent two wards to one node, this room by node would do. So it is a lower bound."""
    model = cp_model.CpModel()
    floor: Counter[int] = Counter()
    for (node, name), amount in tally.size.items():
        floor[node] += tally.price(name, amount)
    sizes: defaultdict[int, dict[int, cp_model.IntVar]] = defaultdict(dict)  # has at least this much room
    for ward in wards:
        price = sum(tally.price(*request) for request in ward.requests)
        nodes = [
            n
            for n in ward.backups
            if list(ward.hosts[:2]) != [n] and (floor[n] or tally.fits(n, ward.requests))
        ]
        if all(floor[node] < price for node in nodes):
            for node in (node for node in nodes if price not in sizes[node]):
                sizes[node][price] = model.new_bool_var("")
            model.add_bool_or(sizes[node][price] for node in nodes)
    steps = []
    for node, flags in sizes.items():
        prices = sorted(flags)
        for lower, price in zip([floor[node], *prices], prices, strict=False):
            steps.append((price - lower) * flags[price])
            if lower in flags:
                model.add_implication(flags[price], flags[lower])
    model.minimize(total(steps))
    solver = new_solver(seconds)
    if solver.solve(model) not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return {}, tally.cost
    chosen = {
        node: price for node, flags in sizes.items() for price in sorted(flags) if solver.value(flags[price])
    }
    return chosen, tally.cost + round(solver.best_objective_bound)


def _search(
    room: Room, wards: Sequence[Ward], start: Cover, favoured: Mapping[int, int], seconds: float
) -> Cover:
    """CP-SAT over pairs: all of them if they are few, or else those with the backup nodes that look good."""
    tally, model = Tally(room), cp_model.CpModel()
    complete = sum(len(ward.hosts) * len(ward.backups) for ward in wards) <= _MOST_OPTIONS
    promising = {*favoured, *(backup for _, backup in start.pairs)}
    choices: list[dict[Pair, cp_model.IntVar]] = []
    sent: defaultdict[tuple[int, int, str], list[cp_model.LinearExpr]] = defaultdict(list)
    used: defaultdict[tuple[int, str], list[cp_model.LinearExpr]] = defaultdict(list)
    for i, (ward, current) in enumerate(zip(wards, start.pairs, strict=True)):
        backups = [node for node in ward.backups if complete or node in promising]
        hosts = [
            *ward.hosts[i % len(ward.hosts) :],
            *ward.hosts[: i % len(ward.hosts)],
        ]  # so that wards differ
        pairs = [(host, backup) for host in hosts for backup in backups if host != backup]
        pairs = [current, *(pairs if complete else pairs[: _MOST_OPTIONS // len(wards)])]
        choices.append({pair: model.new_bool_var("") for pair in dict.fromkeys(pairs)})
        model.add_exactly_one(choices[-1].values())
        for pair, flag in choices[-1].items():
            model.add_hint(flag, pair == current)
            for name, amount in ward.requests:
                sent[*pair, name].append(amount * flag)
                used[pair[0], name] += [] if ward.charged else [amount * flag]
    growth: dict[tuple[int, str], cp_model.IntVar] = {}
    for (host, backup, name), amounts in sent.items():
        if (backup, name) not in growth:
            growth[backup, name] = model.new_int_var(0, max(tally.free(backup, name), 0), "")
            used[backup, name].append(growth[backup, name])
        model.add(
            total(amounts) + tally.sent[host, backup, name] <= tally.size[backup, name] + growth[backup, name]
        )
    for (node, name), amounts in used.items():
        model.add(total(amounts) <= max(tally.free(node, name), 0))
    rates = {name: tally.price(name, 2**40) / 2**40 for _, name in growth}
    model.minimize(sum(rates[name] * amount for (_, name), amount in growth.items()))
    solver = new_solver(seconds)
    status = solver.solve(model)
    if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return start
    pairs = [next(pair for pair, flag in flags.items() if solver.value(flag)) for flags in choices]
    cost = _cost(room, wards, pairs)
    bound = min(cost, start.cost) if complete and status == cp_model.OPTIMAL else start.lower_bound
    return Cover(pairs, cost, bound) if cost < start.cost else Cover(start.pairs, start.cost, bound)
