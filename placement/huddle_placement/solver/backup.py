"""Chooses the hosts and backup nodes that need the least backup room in all.

A node's backup room, in each resource, is the most that any one failed host would send it. An easier
problem first says which nodes should keep room, and gives a lower bound. Pairs are then sought near that.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice

from ortools.sat.python import cp_model

from huddle_placement.model.cluster import PORT_PREFIX, Resources
from huddle_placement.model.ledger import LedgerView
from huddle_placement.solver.problem import OutOfTimeError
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


class _Deadline:
    def __init__(self, seconds: float, stopwatch: Callable[[], float]) -> None:
        self._stopwatch, self._end = stopwatch, stopwatch() + seconds

    def left(self) -> float:
        """Return the seconds that are left, or raise if there are none."""
        if (seconds := self._end - self._stopwatch()) < 0:
            raise OutOfTimeError
        return seconds


class Tally:
    """Tracks free room and backup room while pods are given their pairs."""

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
        """Return the price of one unit, from its share of the largest node. Pod slots and ports are free."""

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

    def growth(self, pod: BackedUpPod, pair: Pair) -> Resources:
        return tuple((n, max(self.sent[*pair, n] + a - self.size[pair[1], n], 0)) for n, a in pod.requests)

    def fits(self, node: int, requests: Resources) -> bool:
        return all(amount <= self.free(node, name) for name, amount in requests if amount)

    def cheapest(self, pod: BackedUpPod, favoured: Mapping[int, int] | None = None) -> Pair | None:
        """Return the pair that adds least room. `favoured` is room, by backup node, that counts as paid for."""
        favoured = favoured or {}
        shared, alone = {backup for backup, _ in self.size} | favoured.keys(), self.price(pod.requests)
        best: tuple[int, Pair] | None = None
        for backup in sorted(pod.backups, key=lambda node: node not in shared):
            if best and best[0] <= (0 if backup in shared else alone):
                break
            paid = favoured.get(backup, 0) - self.price((n, self.size[backup, n]) for n, _ in pod.requests)
            for host in pod.hosts:
                if host == backup or not (pod.charged or self.fits(host, pod.requests)):
                    continue
                growth = self.growth(pod, (host, backup))
                cost = max(self.price(growth) - max(paid, 0), 0)
                if (best is None or cost < best[0]) and self.fits(backup, growth):
                    best = cost, (host, backup)
                if not any(self.sent[host, backup, name] for name, _ in pod.requests):
                    break  # no other host can do better
        return best[1] if best else None

    def add(self, pod: BackedUpPod, pair: Pair) -> None:
        for (name, amount), (_, growth) in zip(pod.requests, self.growth(pod, pair), strict=True):
            self.sent[*pair, name] += amount
            self.size[pair[1], name] += growth
            self.used[pair[1], name] += growth
            self.used[pair[0], name] += 0 if pod.charged else amount


def least_room(
    room: LedgerView,
    pods: Sequence[BackedUpPod],
    start: Sequence[Pair],
    seconds: float,
    stopwatch: Callable[[], float],
) -> list[Pair]:
    """Return a pair for each pod: those of `start`, unless some that need less room are found in time.

    `start` must be valid, and `room` must hold none of the pods' backups.
    """
    best, deadline = list(start), _Deadline(seconds, stopwatch)
    cost = partial(_cost, room, pods)
    favoured, bound = _relax(Tally(room), pods, _Deadline(seconds / 2, stopwatch))
    with suppress(OutOfTimeError):
        best = min(best, _greedy(room, pods, favoured, deadline) or best, key=cost)
        if cost(best) > bound:
            best = min(best, _search(room, pods, best, favoured, deadline) or best, key=cost)
    return best


def least_of(
    room: LedgerView,
    pods: Sequence[BackedUpPod],
    resource: str,
    seconds: float,
    stopwatch: Callable[[], float],
) -> int:
    """Return a proven lower bound on the pods' backup room in one resource. `room` must hold no backups."""
    tally = Tally(room)
    pods = [replace(pod, requests=tuple(r for r in pod.requests if r[0] == resource)) for pod in pods]
    return _relax(tally, pods, _Deadline(seconds, stopwatch))[1] // tally.rate(resource)


def _cost(room: LedgerView, pods: Sequence[BackedUpPod], pairs: Iterable[Pair]) -> int:
    tally = Tally(room)
    for pod, pair in zip(pods, pairs, strict=True):
        tally.add(pod, pair)
    return tally.cost


def _greedy(
    room: LedgerView, pods: Sequence[BackedUpPod], favoured: Mapping[int, int], deadline: _Deadline
) -> list[Pair] | None:
    """Return pairs chosen one pod at a time, from the nodes least in demand, or None if a pod finds none.

    The dearest pods choose first, and then those with the fewest ways to use the favoured room.
    """
    tally, pairs = Tally(room), {}
    deadline.left()
    ways = [len(pod.hosts) * len(favoured.keys() & pod.backups) for pod in pods]
    as_host: defaultdict[int, float] = defaultdict(float)
    as_backup: defaultdict[int, float] = defaultdict(float)
    for pod, count in zip(pods, ways, strict=True):
        deadline.left()
        for demand, nodes in ((as_host, pod.hosts), (as_backup, pod.backups)):
            for node in nodes:
                demand[node] += 1 / max(count, 1)
    for i in sorted(range(len(pods)), key=lambda i: (-tally.price(pods[i].requests), ways[i])):
        deadline.left()
        hosts = sorted(pods[i].hosts, key=as_host.__getitem__)
        backups = sorted(pods[i].backups, key=lambda n: as_backup[n] if n in favoured else math.inf)
        if not (pair := tally.cheapest(replace(pods[i], hosts=hosts, backups=backups), favoured)):
            return None
        pairs[i] = pair
        tally.add(pods[i], pair)
    return [pairs[i] for i in range(len(pods))]


@dataclass(frozen=True, slots=True)
class _Kind:
    """Pods that the relaxation cannot tell apart."""

    size: int
    hosts: frozenset[int]
    backups: tuple[int, ...]


def _relax(tally: Tally, pods: Sequence[BackedUpPod], deadline: _Deadline) -> tuple[dict[int, int], int]:
    """Return the price of the room that each node should keep, and a lower bound on the whole cost.

    This solves an easier problem, without the choice of hosts or their capacity. Each pod needs a backup
    with room of its size, and what n hosts send a node is at most n times its room.
    """
    prices = [tally.price(pod.requests) for pod in pods]
    if not any(prices):
        return {}, tally.cost
    floor: Counter[int] = Counter()
    for (node, name), amount in tally.size.items():
        floor[node] += tally.rate(name) * amount
    unit = max(math.gcd(*prices, *floor.values()), max(prices) // _MOST_STEPS)
    try:
        kinds = _kinds(tally, pods, unit, deadline)
        had = {node: -(-floor[node] // unit) for kind in kinds for node in kind.backups}
        model, grown = _relaxed_model(kinds, had, deadline)
        solver = new_solver(deadline.left())
    except OutOfTimeError:
        return {}, tally.cost
    if solver.solve(model) not in _SOLVED:
        return {}, tally.cost
    sizes = {node: (had[node] + solver.value(grown[node])) * unit for node in had}
    exact = all(price % unit == 0 for price in prices)
    slack = 0 if exact else unit * len(pods)  # gives back what rounding took, for the greedy choice only
    favoured = {node: size + min(slack, size // 50) for node, size in sizes.items() if size}
    return favoured, tally.cost + unit * math.ceil(solver.best_objective_bound - 1e-6)


def _kinds(tally: Tally, pods: Sequence[BackedUpPod], unit: int, deadline: _Deadline) -> Counter[_Kind]:
    @cache
    def could_take(node: int, requests: Resources) -> bool:
        return tally.fits(node, tuple((n, max(a - tally.size[node, n], 0)) for n, a in requests))

    kinds: Counter[_Kind] = Counter()
    for pod in pods:
        deadline.left()
        backups = (n for n in pod.backups if [*pod.hosts[:2]] != [n] and could_take(n, pod.requests))
        if size := tally.price(pod.requests) // unit:
            kinds[_Kind(size, frozenset(pod.hosts), tuple(sorted(backups)))] += 1
    return kinds


def _relaxed_model(
    kinds: Mapping[_Kind, int], had: Mapping[int, int], deadline: _Deadline
) -> tuple[cp_model.CpModel, dict[int, cp_model.IntVar]]:
    """Return the model, with a variable for how much each node's room grows beyond what it `had`."""
    model, most = cp_model.CpModel(), sum(kind.size * count for kind, count in kinds.items())
    grown = {node: model.new_int_var(0, most, "") for node in had}
    room = {node: had[node] + grown[node] for node in had}
    at_least = _size_flags(model, kinds, room, deadline)
    shares: dict[_Kind, dict[int, cp_model.IntVar]] = {}
    for hosts, crowd in _crowds(kinds, deadline):
        for kind in (kind for kind in crowd if kind not in shares):
            deadline.left()
            shares[kind] = {node: model.new_int_var(0, kinds[kind], "") for node in kind.backups}
            model.add(total(list(shares[kind].values())) == kinds[kind])
            for node, share in shares[kind].items():
                model.add(share <= kinds[kind] * at_least[node][kind.size])
        for node in {node for kind in crowd for node in kind.backups}:
            sent = [kind.size * shares[kind][node] for kind in crowd if node in shares[kind]]
            model.add(total(sent) <= (len(hosts) - (node in hosts)) * room[node])
    model.minimize(total(list(grown.values())))
    return model, grown


def _size_flags(
    model: cp_model.CpModel,
    kinds: Iterable[_Kind],
    room: Mapping[int, cp_model.LinearExpr],
    deadline: _Deadline,
) -> dict[int, dict[int, cp_model.IntVar]]:
    """Return flags, by node and size, that say that the node keeps so much room. Each kind needs one."""
    at_least: defaultdict[int, dict[int, cp_model.IntVar]] = defaultdict(dict)
    for kind in kinds:
        deadline.left()
        for node in (node for node in kind.backups if kind.size not in at_least[node]):
            at_least[node][kind.size] = model.new_bool_var("")
        model.add_bool_or(at_least[node][kind.size] for node in kind.backups)
    for node, flags in at_least.items():
        deadline.left()
        steps = list(zip([0, *sorted(flags)], sorted(flags), strict=False))
        model.add(total([(high - low) * flags[high] for low, high in steps]) <= room[node])
        for low, high in steps[1:]:
            model.add_implication(flags[high], flags[low])
    return at_least


def _crowds(kinds: Mapping[_Kind, int], deadline: _Deadline) -> Iterator[tuple[frozenset[int], list[_Kind]]]:
    """Yield sets of hosts that have more pods than nodes, with those pods. The most crowded come first."""
    sets = dict.fromkeys([*(kind.hosts for kind in kinds), frozenset[int]().union(*(k.hosts for k in kinds))])
    crowds = []
    for hosts in sets:
        deadline.left()
        crowds.append((hosts, [kind for kind in kinds if kind.hosts <= hosts]))
    density = {hosts: sum(kinds[kind] for kind in crowd) / max(len(hosts) - 1, 1) for hosts, crowd in crowds}
    taken: set[_Kind] = set()
    terms = 0
    for hosts, crowd in sorted(crowds, key=lambda item: -density[item[0]]):
        deadline.left()
        more = sum(len(kind.backups) for kind in crowd)
        variables = sum(len(kind.backups) for kind in taken.union(crowd))
        if density[hosts] > 1 and variables <= _MOST_OPTIONS // 2 and terms + more <= 2 * _MOST_OPTIONS:
            taken.update(crowd)
            terms += more
            yield hosts, crowd


def _options(
    pods: Sequence[BackedUpPod], start: Sequence[Pair], favoured: Iterable[int]
) -> Iterator[list[Pair]]:
    """Yield each pod's possible pairs. If they are many, only some with promising backup nodes are kept."""
    complete = sum(len(pod.hosts) * len(pod.backups) for pod in pods) <= _MOST_OPTIONS // 2
    promising = {*favoured, *(backup for _, backup in start)}
    for i, (pod, current) in enumerate(zip(pods, start, strict=True)):
        backups = [node for node in pod.backups if complete or node in promising]
        turn = 7 * i % max(len(pod.hosts), 1)  # so that pods are offered different hosts
        pairs = ((h, b) for h in (*pod.hosts[turn:], *pod.hosts[:turn]) for b in backups if h != b)
        yield list(dict.fromkeys([current, *islice(pairs, None if complete else _MOST_OPTIONS // len(pods))]))


def _search(
    room: LedgerView,
    pods: Sequence[BackedUpPod],
    start: Sequence[Pair],
    favoured: Iterable[int],
    deadline: _Deadline,
) -> list[Pair] | None:
    """Return the best pairs that CP-SAT finds, if it finds any."""
    pairs, choices = _PairModel(room, pods), []
    for pod, current, options in zip(pods, start, _options(pods, start, favoured), strict=True):
        deadline.left()
        choices.append(pairs.choose(pod, current, options))
    pairs.minimise_growth(deadline)
    solver = new_solver(deadline.left())
    if solver.solve(pairs.model) not in _SOLVED:
        return None
    return [next(pair for pair, flag in flags.items() if solver.value(flag)) for flags in choices]


class _PairModel:
    """Chooses a pair for each pod. Amounts are counted in their greatest common divisor, to keep proofs short."""

    def __init__(self, room: LedgerView, pods: Sequence[BackedUpPod]) -> None:
        self.model, self.before, self.hinted = cp_model.CpModel(), Tally(room), Tally(room)
        self.sent: defaultdict[tuple[int, int, str], list[cp_model.LinearExpr]] = defaultdict(list)
        self.used: defaultdict[tuple[int, str], list[cp_model.LinearExpr]] = defaultdict(list)
        self.unit: Counter[str] = Counter()
        self.requested: Counter[str] = Counter()
        for (_, _, name), amount in self.before.sent.items():
            self.unit[name] = math.gcd(self.unit[name], amount)
        for name, amount in (request for pod in pods for request in pod.requests):
            self.unit[name] = math.gcd(self.unit[name], amount)
            self.requested[name] += amount

    def _is_scarce(self, node: int, name: str) -> bool:
        return self.before.free(node, name) < self.requested[name]

    def choose(self, pod: BackedUpPod, current: Pair, options: list[Pair]) -> dict[Pair, cp_model.IntVar]:
        """Return a flag for each of the pod's options. Exactly one is set."""
        self.hinted.add(pod, current)
        flags = {pair: self.model.new_bool_var("") for pair in options}
        self.model.add_exactly_one(flags.values())
        for pair, flag in flags.items():
            self.model.add_hint(flag, pair == current)
            for name, amount in pod.requests:
                if self.before.rate(name) or self._is_scarce(pair[1], name):
                    self.sent[*pair, name].append(amount // self.unit[name] * flag)
                if not pod.charged and self._is_scarce(pair[0], name):
                    self.used[pair[0], name].append(amount // self.unit[name] * flag)
        return flags

    def minimise_growth(self, deadline: _Deadline) -> None:
        """Make each node's room cover what any one host sends it, and minimise the price of the new room."""
        model, before, unit = self.model, self.before, self.unit
        growth: dict[tuple[int, str], cp_model.IntVar] = {}
        for (host, backup, name), amounts in self.sent.items():
            deadline.left()
            if (key := (backup, name)) not in growth:
                most = min(max(before.free(*key), 0), self.requested[name])
                growth[key] = model.new_int_var(0, most // unit[name], "")
                model.add_hint(growth[key], (self.hinted.size[key] - before.size[key]) // unit[name])
                self.used[key].append(growth[key])
            spare = (before.size[key] - before.sent[host, backup, name]) // unit[name]
            model.add(total(amounts) <= spare + growth[key])
        for (node, name), amounts in self.used.items():
            model.add(total(amounts) <= max(before.free(node, name), 0) // unit[name])
        prices = {name: before.rate(name) * unit[name] for name in self.requested}
        dearest = max([*prices.values(), 1])
        model.minimize(sum(prices[name] / dearest * more for (_, name), more in growth.items()))
