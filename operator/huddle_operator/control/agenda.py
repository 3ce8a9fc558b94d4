"""Chooses the gangs for each planning pass, so that a long queue does not delay a new gang.

Suppose that 10,000 gangs wait, and that they are of three kinds. If the oldest gang of a kind does not fit,
none of that kind does. So a short pass takes only those three, the gangs that are new, and the gangs that
hold or claim room. If one of the three can now be placed, the short pass is dropped for a full one.
Otherwise a full pass follows at leisure, to keep every gang's message up to date.
"""

import math
from collections.abc import Collection, Hashable
from dataclasses import fields
from weakref import WeakKeyDictionary, WeakValueDictionary

from huddle_operator import clock
from huddle_operator.cache.cluster import ClusterCache
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Decision, Reason, Waiting

LONG_QUEUE = 100  # gangs; a full pass over fewer is quick
_LEISURE = 20  # the next full pass waits this many times as long as the last one took,
_LONGEST_LEISURE = 30.0  # but no longer than this many seconds
_LACK_OF_ROOM = (Reason.NO_ROOM, Reason.NO_DOMAIN, Reason.NOT_TOGETHER, Reason.NEVER_FITS)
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
        self._leisure_ends = -math.inf
        self._found: tuple[dict[_Kind, Gang], set[str]] = {}, set()  # the same two, from the pass under way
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

    def short_pass(self) -> set[str] | None:
        """Return the gangs for a short pass, or None if the pass must be a full one."""
        queue = self._cache.queue
        if self._firsts is None or len(queue) < LONG_QUEUE:
            return None
        if not self.arrived and clock.now() >= self._leisure_ends:
            return None
        self._others = {key for key in self._others | self.arrived if key in queue}
        if 2 * (len(self._firsts) + len(self._others)) > len(queue) or self._repelled(self._firsts):
            return None
        self._given |= {key: queue[key] for key in self.arrived}
        self.arrived, self.full_at = set(), self._leisure_ends
        return self._firsts | self._others

    def upsets(self, decision: Decision) -> bool:
        """Return whether this decision of a short pass means that a gang which was left out may now fit."""
        if self._firsts is not None and (decision.gang.key not in self._firsts or _only_lacks_room(decision)):
            return False
        self._firsts = None
        return True

    def begin_full_pass(self) -> None:
        self._given, self.arrived = dict(self._cache.queue), set()
        self._found = {}, set(self._committing)
        self.full_at = clock.now()

    def decided(self, decision: Decision) -> None:
        """Take note of a decision of the full pass. They must come in queue order."""
        firsts, others = self._found
        if (
            len(self._given) >= LONG_QUEUE
            and _only_lacks_room(decision)
            and (kind := self._kind(decision.gang))
        ):
            firsts.setdefault(kind, decision.gang)
        else:
            others.add(decision.gang.key)
            if self._firsts and decision.gang.key in self._firsts:
                self._firsts = None

    def end_full_pass(self, took: float) -> None:
        firsts, self._others = self._found
        unchanged = all(self._cache.queue.get(gang.key) is gang for gang in firsts.values())
        self._firsts = {gang.key for gang in firsts.values()} if unchanged else None
        self._leisure_ends = clock.now() + min(took * _LEISURE, _LONGEST_LEISURE)
        self._found, self.full_at = ({}, set()), math.inf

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
