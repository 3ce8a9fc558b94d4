"""Says whether, and how often, pods' device claims fit the devices of one node.

The questions are about a Stock, which names no node. So nodes that are alike share their answers.
"""

from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from huddle_placement.model.devices import (
    MOST_CONSUMERS,
    MOST_DEVICES,
    Amounts,
    Column,
    Device,
    DeviceClaim,
    DeviceGrant,
    DeviceSelector,
    Layout,
    NodeDevices,
    Option,
    Slice,
)
from huddle_placement.packing.device_search import Candidate, Choice, Wish, Wishes, always_fit

Claims = tuple[DeviceClaim, ...]


class Arrival(NamedTuple):
    """A pod whose claims kube-scheduler has yet to allocate."""

    claims: Claims
    reach: frozenset[int] | None = None  # the slices that its node can reach, if not all


class Stock(NamedTuple):
    """Some slices, and what is taken or awaited there. Pools are numbered."""

    slices: tuple[tuple[int, Layout, tuple[Column, ...]], ...]
    taken: frozenset[tuple[int, str, str, Amounts]]
    awaited: tuple[Arrival, ...]
    incomplete: bool
    fault: str


def stock_of(
    devices: NodeDevices, granted: Iterable[DeviceGrant], awaited: Sequence[Arrival], new: Iterable[Arrival]
) -> Stock:
    """Return the stock, with only the attributes that the awaited and the new pods look at."""
    names = attributes_read(frozenset([*awaited, *new]))
    pools: dict[str, int] = {}
    slices = [(pools.setdefault(s.pool, len(pools)), s.layout, s.columns(names)) for s in devices.slices]
    taken = [(pools[g.pool], g.device, g.share, g.consumed) for g in granted if g.pool in pools]
    return Stock(tuple(slices), frozenset(taken), tuple(awaited), bool(devices.incomplete), devices.fault)


@lru_cache(maxsize=1024)
def attributes_read(pods: frozenset[Arrival]) -> tuple[str, ...] | None:
    """Return the attributes that the pods' claims look at, or None if they may look at any."""
    claims = [claim for pod in pods for claim in pod.claims]
    names = read_by(tuple(s for claim in claims for option in claim.options for s in option.selectors))
    constrained = {each.attribute for claim in claims for each in claim.constraints}
    return None if names is None else tuple(sorted({*names, *constrained}))


@lru_cache(maxsize=1024)
def read_by(selectors: tuple[DeviceSelector, ...]) -> tuple[str, ...] | None:
    if any(selector.reads is None for selector in selectors):
        return None
    return tuple(sorted({name for selector in selectors for name in selector.reads or ()}))


def matching(selectors: tuple[DeviceSelector, ...], where: Slice) -> tuple[Device, ...]:
    """Return the slice's devices that pass all the selectors."""
    return _matching(selectors, where.layout, where.columns(read_by(selectors)))


@lru_cache(maxsize=4096)
def _matching(
    selectors: tuple[DeviceSelector, ...], layout: Layout, columns: tuple[Column, ...]
) -> tuple[Device, ...]:
    verdicts = zip(layout.devices, _verdicts(selectors, layout, columns), strict=True)
    return tuple(device for device, verdict in verdicts if verdict is True)


@lru_cache(maxsize=4096)
def _verdicts(
    selectors: tuple[DeviceSelector, ...], layout: Layout, columns: tuple[Column, ...]
) -> tuple[bool | str, ...]:
    """Return for each device whether it passes all the selectors, or why one of them fails on it."""

    def verdict(i: int, device: Device) -> bool | str:
        attributes = {c.name: value for c in columns if (value := c.values[i]) is not None}
        answers = (selector(layout.driver, device, attributes) for selector in selectors)
        return next((answer for answer in answers if answer is not True), True)

    return tuple(verdict(i, device) for i, device in enumerate(layout.devices))


@lru_cache(maxsize=4096)
def fit(stock: Stock, new: tuple[Arrival, ...]) -> bool:
    """Return whether kube-scheduler would find devices for the new pods, in any order of arrival."""
    return _Meters(stock).fit(new)


@lru_cache(maxsize=4096)
def most_pods(stock: Stock, pod: Arrival) -> int:
    """Return how many such pods fit, up to as many as one claim can serve."""
    meters, fitting, too_many = _Meters(stock), 0, MOST_CONSUMERS + 1
    while too_many - fitting > 1:
        trial = min(2 * fitting + 1, (fitting + too_many) // 2)
        fitting, too_many = (trial, too_many) if meters.fit([pod] * trial) else (fitting, trial)
    return fitting


@lru_cache(maxsize=1024)
def why_not(stock: Stock, pod: Arrival) -> str:
    """Return, as a phrase about the node, why it does not take one more such pod."""
    if stock.fault:
        return stock.fault
    idle = stock._replace(taken=frozenset(), awaited=())
    for claim in pod.claims:
        if not _fits_alone(idle, claim):
            return _why_never(idle, claim)
    for claim in pod.claims:
        loose = _without_constraints(claim)
        if not _fits_alone(stock._replace(awaited=()), claim):
            in_the_way = claim.constraints and _fits_alone(stock._replace(awaited=()), loose)
            return f"no free devices {_agreeing(claim)}" if in_the_way else _too_few_free(stock, loose)
    if not fit(idle, (pod,)):
        return "its device claims fit one by one, but not together"
    short = next((claim for claim in pod.claims if not _fits_alone(stock, claim)), pod.claims[0])
    return _too_few_free(stock, _without_constraints(short))


def _fits_alone(stock: Stock, claim: DeviceClaim) -> bool:
    return fit(stock, (Arrival((claim,)),))


def _without_constraints(claim: DeviceClaim) -> DeviceClaim:
    return DeviceClaim(tuple(tuple(o._replace(constraints=()) for o in each) for each in claim.requests))


def _agreeing(claim: DeviceClaim) -> str:
    words = (f"{'a different' if c.distinct else 'the same'} {c.attribute}" for c in claim.constraints)
    return "with " + " and ".join(dict.fromkeys(words))


def _too_few_free(stock: Stock, claim: DeviceClaim) -> str:
    short = (request for request in claim.requests if not _fits_alone(stock, DeviceClaim((request,))))
    return f"too few free devices of class {next(short, claim.requests[0])[0].device_class}"


def _why_never(idle: Stock, claim: DeviceClaim) -> str:
    for option in claim.options:
        verdicts = (v for _, layout, cols in idle.slices for v in _verdicts(option.selectors, layout, cols))
        if error := next((verdict for verdict in verdicts if isinstance(verdict, str)), ""):
            return f"a selector for class {option.device_class} fails: {error}"
    loose = _without_constraints(claim)
    if claim.constraints and _fits_alone(idle, loose):
        return f"no devices {_agreeing(claim)}"
    for request in loose.requests:
        if not _fits_alone(idle, DeviceClaim((request,))):
            devices = (
                d for _, layout, cols in idle.slices for d in _matching(request[0].selectors, layout, cols)
            )
            tainted = "".join({", as some are tainted" for d in devices if not _tolerates(request[0], d)})
            updating = " while a pool is incomplete" if idle.incomplete else ""
            return f"too few suitable devices of class {request[0].device_class}{tainted or updating}"
    return f"its requests fit one by one, but not together in a claim of at most {MOST_DEVICES} devices"


def _tolerates(option: Option, device: Device) -> bool:
    return all(any(each.tolerates(taint) for each in option.tolerations) for taint in device.taints)


def shares_of(option: Option, device: Device) -> Amounts | None:
    """Return what the option would take of each of the device's capacities, or None if it is too small."""
    asked = dict(option.capacity)
    if asked.keys() - {each.name for each in device.capacity}:
        return None
    shares = []
    for each in device.capacity:
        share = each.share(asked.get(each.name)) if device.shareable else asked.get(each.name, 0)
        if share is None or share > each.amount:
            return None
        shares.append((each.name, share))
    return tuple(shares)


_IMPOSSIBLE: Wish = ((Choice((), 1),),)


class _Meters:
    """Puts a stock and claims in the terms of `device_search`."""

    def __init__(self, stock: Stock) -> None:
        self._stock = stock
        self._numbers: dict[Hashable, int] = {}
        self._values: dict[Hashable, int] = {}
        self._left: list[int] = []
        self._wishes: dict[tuple[DeviceClaim, frozenset[int] | None], Wish] = {}
        self._grants: dict[tuple[int, str], list[Amounts]] = {}
        for pool, name, _, consumed in stock.taken:
            self._grants.setdefault((pool, name), []).append(consumed)
        self._counters = {(pool, name): n for pool, layout, _ in stock.slices for name, n in layout.counters}
        for pool, layout, _ in stock.slices:
            for name, amount in (
                c for d in layout.devices if (pool, d.name) in self._grants for c in d.counters
            ):
                self._counters[pool, name] = self._counters.get((pool, name), 0) - amount

    def fit(self, new: Iterable[Arrival]) -> bool:
        shared: set[str] = set()
        earlier, later = self._pods(self._stock.awaited, shared), self._pods(new, shared)
        return not (later and self._stock.fault) and always_fit(tuple(self._left), earlier, later)

    def _pods(self, pods: Iterable[Arrival], shared: set[str]) -> list[Wishes]:
        """Return the pods' wishes. A shared claim comes once, as if it were a pod of its own."""
        found: list[Wishes] = []
        for claims, reach in pods:
            if own := tuple(self._wish(claim, reach) for claim in claims if not claim.shared):
                found.append(own)
            for claim in claims:
                if claim.shared and claim.shared not in shared:
                    shared.add(claim.shared)
                    found.append((self._wish(claim, reach),))
        return found

    def _wish(self, claim: DeviceClaim, reach: frozenset[int] | None) -> Wish:
        if (claim, reach) not in self._wishes:
            wish = tuple(tuple(self._choice(claim, o, reach) for o in request) for request in claim.requests)
            # kube-scheduler counts "all" devices before it searches, and any error there ends the attempt.
            counted = [choice for request in wish for choice in request if choice.every]
            broken = any(self._stock.incomplete or any(c.breaks for c in each.candidates) for each in counted)
            self._wishes[claim, reach] = _IMPOSSIBLE if broken else wish
        return self._wishes[claim, reach]

    def _choice(self, claim: DeviceClaim, option: Option, reach: frozenset[int] | None) -> Choice:
        candidates, barred = [], 0
        names = [claim.constraints[number].attribute for number in option.constraints]
        for index, (pool, layout, columns) in enumerate(self._stock.slices):
            verdicts = _verdicts(option.selectors, layout, columns) if reach is None or index in reach else ()
            by_name = {column.name: column.values for column in columns}
            for i, verdict in ((i, verdict) for i, verdict in enumerate(verdicts) if verdict):
                device = layout.devices[i]
                candidate = self._candidate(index, pool, device, shares_of(option, device) or ())
                if verdict is not True:
                    candidates.append(candidate._replace(breaks=True))
                elif shares_of(option, device) is None:
                    continue
                elif _tolerates(option, device):
                    values = (by_name[name][i] if name in by_name else None for name in names)
                    candidates.append(candidate._replace(values=tuple(map(self._value, values))))
                elif device.counters and option.number:
                    candidates.append(candidate._replace(tainted=True))
                else:
                    barred += 1
        number = option.number or max(len(candidates) + barred, 1)
        constraints = tuple((n, claim.constraints[n].distinct) for n in option.constraints)
        return Choice(tuple(candidates), number, option.number is None, option.admin, constraints)

    def _candidate(self, index: int, pool: int, device: Device, shares: Amounts) -> Candidate:
        grants = self._grants.get((pool, device.name), [])
        meter = self._meter((pool, device.name), 0 if grants else 1)
        counters = tuple(
            (self._meter(("counter", pool, name), self._counters.get((pool, name), 0)), amount)
            for name, amount in device.counters
        )
        if not device.shareable:
            return Candidate(meter, index, counters)
        # A grant that states no amount dates from before the device became shareable, and has all of it.
        left = {
            c.name: c.amount - sum(dict(g).get(c.name, c.amount) for g in grants) for c in device.capacity
        }
        draws = tuple((self._meter((meter, name), left[name]), amount) for name, amount in shares)
        return Candidate(meter, index, counters, draws)

    def _meter(self, key: Hashable, left: int) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self._left)
            self._left.append(left)
        return self._numbers[key]

    def _value(self, value: Hashable) -> int | None:
        return None if value is None else self._values.setdefault(value, len(self._values))
