"""Predicts whether kube-scheduler will find devices for several pods, whichever of them comes first.

kube-scheduler takes one pod at a time, gives it the first devices that fit, and never goes back to an earlier
pod. It tries a slice's devices as they are listed, but older releases try the slices in any order.

Here all that can run out is a numbered meter: a device, a shareable device's capacity, or a pool's counter.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import permutations, product
from typing import NamedTuple

from huddle_placement.model.devices import MOST_DEVICES

#: What is left on each meter.
Left = tuple[int, ...]
Draws = tuple[tuple[int, int], ...]

_MOST_STEPS = 40_000  # of one question; beyond this the pods count as not fitting


class Candidate(NamedTuple):
    """A device that an option could take."""

    device: int  # its meter, which is 1 while it is idle and 0 after that
    slice: int
    counters: Draws = ()  # drawn when it stops being idle
    share: Draws | None = None  # None: it is taken whole
    values: tuple[int | None, ...] = ()  # a number for its value under each of the option's constraints
    breaks: bool = False  # a selector fails on it, so kube-scheduler gives up on reaching it
    tainted: bool = False  # it is refused, though only after its counters have been drawn

    @property
    def meters(self) -> list[int]:
        return [self.device, *(meter for meter, _ in self.counters)]


class Choice(NamedTuple):
    """An option, as so many of these candidates."""

    candidates: tuple[Candidate, ...]
    number: int
    every: bool = False  # it asks for all that match
    admin: bool = False
    constraints: tuple[tuple[int, bool], ...] = ()  # each one's number, and whether values must differ


#: A device claim is a list of requests, and a request is a list of choices in order of preference.
Wish = tuple[tuple[Choice, ...], ...]
#: The device claims of one pod, which kube-scheduler allocates together.
Wishes = tuple[Wish, ...]


class _GivesUp(Exception):
    """kube-scheduler would report an error, or the search has taken too many steps."""


def always_fit(left: Left, earlier: Sequence[Wishes], new: Sequence[Wishes]) -> bool:
    """Return whether the new pods get their devices in every order of arrival, and so do their rivals."""
    pods = Counter([*earlier, *new])
    group = _rival_groups({wish for pod in pods for wish in pod})
    for wanted in {group[wish] for pod in set(new) for wish in pod}:
        rivals: Counter[Wishes] = Counter()
        for pod, times in pods.items():
            if part := tuple(wish for wish in pod if group[wish] == wanted):
                rivals[part] += times
        if not _rivals_fit(left, tuple(rivals.items())):
            return False
    return True


def _choices(*wishes: Wish) -> list[Choice]:
    return [choice for wish in wishes for request in wish for choice in request]


def _rival_groups(wishes: set[Wish]) -> dict[Wish, int]:
    """Return a number for each wish. Wishes with different numbers can take nothing from each other."""
    groups: list[tuple[set[int], list[Wish]]] = []
    for wish in wishes:
        meters = {meter for choice in _choices(wish) for each in choice.candidates for meter in each.meters}
        met = [group for group in groups if group[0] & meters]
        groups = [group for group in groups if not group[0] & meters]
        groups.append((meters.union(*(m for m, _ in met)), [wish, *(w for _, them in met for w in them)]))
    return {wish: number for number, (_, members) in enumerate(groups) for wish in members}


@lru_cache(maxsize=4096)
def _rivals_fit(left: Left, rivals: tuple[tuple[Wishes, int], ...]) -> bool:
    pods, counts = zip(*rivals, strict=True)
    if _plenty(left, dict(rivals)):
        return True
    search, one_order = _Search(), len(pods) == 1 and _slices_fill_alike(pods[0])
    seen = {(counts, left)}
    stack = list(seen)
    while stack:
        counts, left = stack.pop()
        for kind in (kind for kind, waiting in enumerate(counts) if waiting):
            rest = (*counts[:kind], counts[kind] - 1, *counts[kind + 1 :])
            for habits in _habits(pods[kind], one_order or not any(rest)):
                if (after := search.allocate(left, pods[kind], habits)) is None:
                    return False
                if (rest, after) not in seen:
                    seen.add((rest, after))
                    stack.append((rest, after))
    return True


def _plenty(left: Left, pods: Mapping[Wishes, int]) -> bool:
    """Return whether all requests are for plain devices, and each has enough whatever the others take."""
    wanted: Counter[frozenset[int]] = Counter()
    for pod, times in pods.items():
        for choice, *others in (request for wish in pod for request in wish):
            special = any(c.counters or c.share is not None or c.breaks for c in choice.candidates)
            if others or special or choice.constraints or choice.admin:
                return False
            wanted[frozenset(c.device for c in choice.candidates if left[c.device])] += choice.number * times
        if any(sum(choice.number for choice in _choices(wish)) > MOST_DEVICES for wish in pod):
            return False
    return all(
        number + sum(min(n, len(free & other)) for other, n in wanted.items() if other != free) <= len(free)
        for free, number in wanted.items()
    )


def _slices_fill_alike(pod: Wishes) -> bool:
    """Return whether as many such pods fit in any order of slices, as each takes one device of one slice."""
    choice, *others = _choices(*pod)
    homes = {(meter, each.slice) for each in choice.candidates for meter in each.meters}
    return not others and choice.number == 1 and len(homes) == len(dict(homes))


class _Habits(NamedTuple):
    """What differs between releases and runs of kube-scheduler."""

    slices: tuple[int, ...]  # the order of the slices that one choice spans
    repeats: bool  # one request may get the same shareable device twice
    leaks: bool  # a device that a constraint or taint refuses keeps its counters until the pod is done
    lax: bool  # devices whose values must differ may have the same one, as in 1.34


def _habits(pod: Wishes, any_devices_will_do: bool) -> Iterator[_Habits]:
    choices = _choices(*pod)
    candidates = [each for choice in choices for each in choice.candidates]
    spans = ({each.slice for each in choice.candidates} for choice in choices)
    slices = sorted({index for span in spans if len(span) > 1 for index in span})
    twice = any(c.number > 1 and any(each.share is not None for each in c.candidates) for c in choices)
    leaky = any(each.counters and (each.values or each.tainted) for each in candidates)
    orders: Iterator[Sequence[int]] = permutations(slices)
    if any_devices_will_do and not leaky and not any(each.breaks for each in candidates):
        orders = iter([slices])
    elif slices and sum(map(len, pod)) == 1 and all(choice.number == 1 for choice in choices):
        orders = (slices[first:] + slices[:first] for first in range(len(slices)))
    differing = any(distinct for choice in choices for _, distinct in choice.constraints)
    for order in orders:
        for faults in product({False, twice}, {False, leaky}, {False, differing}):
            yield _Habits(tuple(order), *faults)


class _Taken(NamedTuple):
    """How far one pod's allocation has come."""

    left: Left
    watched: frozenset[int] = frozenset()  # the devices that it has for admin access
    mine: tuple[int, ...] = ()  # the devices of the claim in hand
    values: frozenset[tuple[int, int | None]] = frozenset()  # of the claim in hand, by constraint


class _Search:
    """kube-scheduler's depth-first search. All its runs together take a limited number of steps."""

    def __init__(self) -> None:
        self._steps = 0
        self._requests: list[tuple[tuple[Choice, ...], set[int] | None]] = []
        self._habits = _Habits((), False, False, False)
        self._leaked: Counter[int] = Counter()
        self._dead_ends: set[Hashable] = set()

    def allocate(self, left: Left, pod: Wishes, habits: _Habits) -> Left | None:
        """Return what is left after the pod's allocation, or None if it fails."""
        # Each request comes with the constraints that still matter there, or None if it begins a claim.
        self._requests = [
            (request, {number for c in _choices(wish[i:]) for number, _ in c.constraints} if i else None)
            for wish in pod
            for i, request in enumerate(wish)
        ]
        self._habits, self._dead_ends, self._leaked = habits, set(), Counter()
        with suppress(_GivesUp, RecursionError):
            if all(any(_may_do(choice, left) for choice in request) for request, _ in self._requests):
                return self._from_request(0, _Taken(left))
        return None

    def _from_request(self, index: int, taken: _Taken) -> Left | None:
        if index == len(self._requests):
            return taken.left
        request, live = self._requests[index]
        values = frozenset(pair for pair in taken.values if live and pair[0] in live)
        taken = _Taken(taken.left, taken.watched, () if live is None else tuple(sorted(taken.mine)), values)
        if (index, taken) in self._dead_ends and not self._habits.leaks:
            return None
        place = {number: rank for rank, number in enumerate(self._habits.slices)}
        for choice in request:
            if len(taken.mine) + choice.number <= MOST_DEVICES:
                ordered = sorted(choice.candidates, key=lambda each: place.get(each.slice, 0))
                matters = self._habits.leaks or any(each.breaks for each in ordered)
                if (matters or _may_do(choice, taken.left)) and (
                    found := self._pick(index, choice, ordered, choice.number, taken)
                ):
                    return found
        self._dead_ends.add((index, taken))
        return None

    def _pick(
        self, index: int, choice: Choice, candidates: list[Candidate], number: int, taken: _Taken
    ) -> Left | None:
        if not number:
            return self._from_request(index + 1, taken)
        for i, candidate in enumerate(candidates[:1] if choice.every else candidates):
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise _GivesUp
            if (after := self._take(choice, candidate, taken)) is not None:
                again = self._habits.repeats and candidate.share is not None and not choice.every
                # Trying the same devices in another order finds nothing new, but may leak more.
                rest = (
                    candidates if self._habits.leaks and not choice.every else candidates[i + (not again) :]
                )
                if found := self._pick(index, choice, rest, number - 1, after):
                    return found
        return None

    def _take(self, choice: Choice, candidate: Candidate, taken: _Taken) -> _Taken | None:
        """Return the allocation with one more device, or None if the device cannot be had."""
        device, idle = candidate.device, taken.left[candidate.device] > 0
        busy = device in taken.mine if choice.admin else not idle or device in taken.watched
        if busy and candidate.share is None:
            return None
        if candidate.breaks:
            raise _GivesUp
        left, counters = list(taken.left), candidate.counters if idle or choice.admin else ()
        left[device] = 0
        for meter, amount in (*counters, *(candidate.share or ())):
            left[meter] -= amount
            if left[meter] < self._leaked[meter]:
                return None
        if candidate.tainted or not _agrees(choice, candidate, taken, self._habits):
            if choice.every:
                raise _GivesUp
            self._leaked.update(dict(counters) if self._habits.leaks else {})
            return None
        values = taken.values.union(zip((n for n, _ in choice.constraints), candidate.values, strict=True))
        if choice.admin:
            return _Taken(taken.left, taken.watched | {device}, (*taken.mine, device), values)
        return _Taken(tuple(left), taken.watched, (*taken.mine, device), values)


def _may_do(choice: Choice, left: Left) -> bool:
    """Return whether the choice has enough candidates that are not wholly in use. Its "no" is certain."""
    if any(each.share is not None for each in choice.candidates):
        return True
    return sum(choice.admin or left[each.device] > 0 for each in choice.candidates) >= choice.number


def _agrees(choice: Choice, candidate: Candidate, taken: _Taken, habits: _Habits) -> bool:
    """Return whether the device meets the choice's constraints, beside the claim's other devices."""
    for (number, distinct), value in zip(choice.constraints, candidate.values, strict=True):
        met = {other for which, other in taken.values if which == number}
        if value is None or (value in met and not habits.lax if distinct else met - {value}):
            return False
    return True
