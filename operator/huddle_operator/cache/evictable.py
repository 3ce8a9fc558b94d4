"""Who could be evicted, at what cost to disruption budgets, and who would come back."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from huddle_operator.api import values
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.gangs.seats import is_live
from huddle_operator.raw import Json, dig
from huddle_operator.read.kinds import BUDGET
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.selectors import label_selector
from huddle_placement.model.gang import Gang
from huddle_placement.model.selectors import Selector, matches
from huddle_placement.model.snapshot import EvictionCandidate


class Evictable:
    """Follows a cache, and works out again only the holders that have changed. A cache has one at a time."""

    def __init__(self, cache: ClusterCache) -> None:
        self.candidates: dict[str, EvictionCandidate] = {}  # by holder
        self.budgets: dict[str, int] = {}  # how many disruptions each budget allows
        self._cache = cache
        self._selectors: dict[str, dict[str, Selector]] = {}  # by namespace, then by budget
        self._budgets_read: int | None = None
        self._copy: tuple[set[str], Mapping[str, EvictionCandidate]] | None = None  # and who it leaves out
        self._changed = cache.changed_holders = set(cache.index.holders())

    def update(self) -> Iterator[None]:
        """Catch up with the cache. The caller may pause at each yield."""
        if self._budgets_read != self._cache.store.changes(BUDGET):
            self._read_budgets()
        for holder in sorted(self._changed):  # in an order that does not vary between runs
            self._changed.discard(holder)
            try:
                candidate = self._candidate(holder)
            except Exception as error:  # then it is never evicted
                self._cache.failures.report(holder, error, "working out what evicting this holder would cost")
                candidate = None
            if candidate != self.candidates.get(holder):
                self._copy = None
                if candidate:
                    self.candidates[holder] = candidate
                else:
                    del self.candidates[holder]
            yield

    def without(self, skip: Collection[str]) -> Mapping[str, EvictionCandidate]:
        """Return a copy of the candidates that lacks these. While nothing changes, it is the same object."""
        left_out = {holder for holder in skip if holder in self.candidates}
        if self._copy is None or self._copy[0] != left_out:
            copy = self.candidates.copy()
            for holder in left_out:
                del copy[holder]
            self._copy = left_out, copy
        return self._copy[1]

    def _read_budgets(self) -> None:
        cache, before = self._cache, self._selectors
        self._budgets_read, self._selectors, self.budgets = cache.store.changes(BUDGET), {}, {}
        for obj in cache.store.all(BUDGET):
            namespace = obj["metadata"]["namespace"]
            name, selector = (
                f"{namespace}/{obj['metadata']['name']}",
                label_selector(dig(obj, "spec", "selector")),
            )
            self._selectors.setdefault(namespace, {})[name] = selector
            if (allowed := dig(obj, "status", "disruptionsAllowed")) is None:  # only a file lacks a status
                pods = (
                    p for p in cache.pods.values() if p.namespace == namespace and p.node and not p.finished
                )
                allowed = _allowance(obj["spec"], sum(matches(selector, pod.labels) for pod in pods))
            self.budgets[name] = allowed
        if changed := tuple(
            f"{n}/" for n in before | self._selectors if before.get(n) != self._selectors.get(n)
        ):
            self._changed.update(holder for holder in self.candidates if holder.startswith(changed))

    def _candidate(self, holder: str) -> EvictionCandidate | None:
        """Daemons and pods of ignored namespaces are never evicted. A gang that only holds seats can be."""
        cache, gang_state = self._cache, self._cache.gang_states.get(holder)
        live = [
            pod
            for pod in cache.pods_of(holder)
            if is_live(pod, cache.being_evicted)
            and not pod.permanent
            and pod.namespace not in cache.scope.ignored_namespaces
        ]
        if gang_state and gang_state.gang and gang_state.keeps_room and not live:
            return EvictionCandidate(gang_state.gang.priority)
        released = [pod for pod in live if not pod.gated]
        if not (released or (live and gang_state and gang_state.claims)):
            return None
        covering = self._selectors.get(live[0].namespace, {}).items()
        disruptions = Counter(
            name for pod in released for name, test in covering if matches(test, pod.labels)
        )
        comes_back = all(pod.gate and not pod.gated for pod in live) and cache.can_evict(live)
        restart = afresh(gang_state.gang) if gang_state and gang_state.gang and comes_back else None
        return EvictionCandidate(max(pod.priority for pod in live), disruptions, restart)


def eviction_candidates(cache: ClusterCache) -> tuple[dict[str, EvictionCandidate], dict[str, int]]:
    """Return the candidates by holder, and how many disruptions each budget allows, worked out afresh."""
    evictable = Evictable(cache)
    for _ in evictable.update():
        pass
    cache.changed_holders = None
    return evictable.candidates, evictable.budgets


def pods_to_evict(cache: ClusterCache, holders: Iterable[str]) -> list[PodRecord]:
    """Return the pods that go when these holders are evicted. A gated pod stays, and only loses its seat."""
    pods = (pod for holder in set(holders) for pod in cache.pods_of(holder))
    going = (pod for pod in pods if is_live(pod, ()) and not pod.gated)
    return sorted(going, key=lambda pod: (pod.namespace, pod.name))


def _allowance(spec: Json, pods: int) -> int:
    def amount(value: int | str) -> int:
        text = str(value)
        return -(-pods * values.count(text[:-1]) // 100) if text.endswith("%") else values.count(text)

    if spec.get("maxUnavailable") is not None:
        return amount(spec["maxUnavailable"])
    return max(pods - amount(spec.get("minAvailable") or 0), 0)


def afresh(gang: Gang) -> Gang:
    """Return the gang as it would come back after all its pods were evicted."""
    pods = tuple(replace(pod, fixed="", held=None) for pod in gang.pods)
    return replace(gang, pods=pods, repair=False, replaces=frozenset(), failover=())
