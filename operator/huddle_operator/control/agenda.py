"""Chooses the gangs for each planning pass, so that a long queue does not delay a new gang.

Suppose that 10,000 gangs wait, and that they are of three kinds. If the oldest gang of a kind does not fit,
none of that kind does. So a short pass takes only those three, the gangs that are new, and the gangs that
hold or claim room. If one of the three can now be placed, the short pass is dropped for a full one.
Otherwise a full pass follows at leisure, to keep every gang's message up to date.
"""

import math
from collections.abc import Collection, Hashable, Iterable
from dataclasses import fields
from weakref import WeakKeyDictionary, WeakValueDictionary

from huddle_operator import clock
from huddle_operator.api.reservation import Reservation
from huddle_operator.cache.cluster import ClusterCache
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Decision, Reason, Waiting

_LONG_QUEUE = 100  # gangs; a full pass over fewer is quick
_LEISURE = 20  # the next full pass waits this many times as long as the last one took,
_LONGEST_LEISURE = 30.0  # but no longer than this many seconds
_LACK_OF_ROOM = (Reason.NO_ROOM, Reason.NO_DOMAIN, Reason.NOT_TOGETHER, Reason.NEVER_FITS, Reason.OVER_LIMIT)
_NOT_OF_ITS_KIND = ("key", "name", "workload", "created", "arrival", "pods")


class _Kind:
    """Stands for all gangs that ask for the same thing, on the same terms."""


class Agenda:
    def __init__(self, cache: ClusterCache, committing: Collection[str]) -> None:
        #: The gangs that are ready, and that no pass has been given in their present form.
        self.arrived: set[str] = set()
        self.full_at = math.inf  # when a full pass is owed, in Unix time
        self._cache, self._committing = cache, committing
        self._given: dict[str, Gang] = {}
        self._firsts: set[str] | None = None  # the first waiting gang of each kind; None if unknown
        self._others: set[str] = set()  # the gangs that no other speaks for
        self._found: tuple[dict[_Kind, Gang], set[str]] = {}, set()  # the same two, from the pass under way
        self._short = False  # whether the pass under way is a short one
        self._leisure_ends, self._patience = -math.inf, 0.0
        self._kinds: WeakValueDictionary[Hashable, _Kind] = WeakValueDictionary()
        self._kind_of: WeakKeyDictionary[Gang, _Kind] = WeakKeyDictionary()

    def rebuilt(self, key: str) -> None:
        """Take note that the cache has built this gang again."""
        gang = None if key in self._committing else self._cache.queue.get(key)
        if gang is not None and gang is self._given.get(key):
            return
        self._given.pop(key, None)
        (self.arrived.add if gang else self.arrived.discard)(key)
        if self._firsts and key in self._firsts:
            self._firsts = None

    def put_first(self, key: str) -> None:
        """Treat the gang as newly arrived."""
        if key in self._cache.queue and key not in self._committing:
            self.arrived.add(key)

    def begin_pass(self) -> set[str] | None:
        """Return the gangs for a short pass, or None if the pass is a full one."""
        queue = self._cache.queue
        self._others = {key for key in self._others | self.arrived if key in queue}
        self._short = self._firsts is not None and self._short_will_do(self._firsts)
        if self._short:
            self._given |= {key: queue[key] for key in self.arrived}
        else:
            self._given, self._found = queue.copy(), ({}, set())
        self.arrived, self.full_at = set(), self._leisure_ends
        return self._firsts | self._others if self._short and self._firsts is not None else None

    def _short_will_do(self, firsts: set[str]) -> bool:
        cache = self._cache
        return (
            len(cache.queue) >= max(_LONG_QUEUE, 2 * (len(firsts) + len(self._others)))
            and (bool(self.arrived) or clock.now() < self._leisure_ends)
            and not any(each.spec.fill for each in cache.store.models(Reservation).values())
            and not self._repelled(firsts)
        )

    def is_upset_by(self, decisions: Iterable[Decision]) -> bool:
        """Return whether these decisions of a short pass mean that a gang which was left out may now fit."""
        if self._short and any(
            d.gang.key in (self._firsts or ()) and not _only_lacks_room(d) for d in decisions
        ):
            self._firsts = None
        return self._short and self._firsts is None

    def decided(self, decision: Decision) -> None:
        """Take note of a decision. They must come in queue order."""
        if self._short:
            return
        firsts, others = self._found
        if (
            len(self._given) >= _LONG_QUEUE
            and _only_lacks_room(decision)
            and (kind := self._kind(decision.gang))
        ):
            firsts.setdefault(kind, decision.gang)
        else:
            others.add(decision.gang.key)
            if self._firsts and decision.gang.key in self._firsts:
                self._firsts = None

    def gives_way(self, seconds: float) -> bool:
        """Return whether a full pass that has run for this long should be dropped, because a gang has arrived.

        Each pass that is dropped lets the next run twice as long, so the end of the queue is always reached.
        """
        if self._short or not self.arrived or seconds < self._patience:
            return False
        self._patience = 2 * seconds
        return True

    def end_pass(self, took: float) -> None:
        """Take note that every gang of the pass has been decided."""
        if self._short:
            return
        firsts, self._others = self._found
        known = len(self._given) >= _LONG_QUEUE and all(
            self._cache.queue.get(g.key) is g for g in firsts.values()
        )
        self._firsts = {gang.key for gang in firsts.values()} if known else None
        self._leisure_ends = clock.now() + min(took * _LEISURE, _LONGEST_LEISURE)
        self._found, self.full_at, self._patience = ({}, set()), math.inf, 0.0

    def _kind(self, gang: Gang) -> _Kind | None:
        """Return None for a gang whose chances depend on more than free room."""
        if gang not in self._kind_of:
            if gang.replaces or gang.repair or any(p.fixed or not p.shape.needs_only_room for p in gang.pods):
                return None
            terms = (
                getattr(gang, field.name) for field in fields(Gang) if field.name not in _NOT_OF_ITS_KIND
            )
            traits = (*terms, *((pod.shape, pod.exists) for pod in gang.pods))
            self._kind_of[gang] = self._kinds.setdefault(traits, _Kind())
        return self._kind_of[gang]

    def _repelled(self, keys: set[str]) -> bool:
        """Return whether a pod's anti-affinity selects one of these gangs. It may spare others of that kind."""
        terms = {term for claim in self._cache.room.special_claims.values() for term in claim.repels}
        gangs = [self._cache.queue[key] for key in keys]
        return any(term.selects(g.namespace, pod.labels) for term in terms for g in gangs for pod in g.pods)


def _only_lacks_room(decision: Decision) -> bool:
    return isinstance(decision, Waiting) and decision.reason in _LACK_OF_ROOM and not decision.held_nodes
