"""Who could be evicted, at what cost to disruption budgets, and who would come back."""

import bisect
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, takewhile

from huddle_operator.api import values
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.suspendable import would_fail
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.seats import is_live
from huddle_operator.gangs.state import GangState
from huddle_operator.raw import Json, dig
from huddle_operator.read.kinds import BUDGET
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.selectors import label_selector
from huddle_operator.read.teams import queue_in
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Eviction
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
        self._teams = cache.teams.declared
        self._copy: tuple[set[str], Mapping[str, EvictionCandidate]] | None = None  # and who it leaves out
        self._changed = cache.changed_holders = {*cache.index.holders(), *cache.gang_states}

    def update(self) -> Iterator[None]:
        """Catch up with the cache. The caller may pause at each yield."""
        if self._budgets_read != self._cache.store.changes(BUDGET):
            self._read_budgets()
        if self._teams is not self._cache.teams.declared:  # a minimum run time may have changed
            self._teams = self._cache.teams.declared
            self._changed.update(self.candidates)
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
        candidate = candidate_of(self._cache, holder)
        if candidate is None or not (covering := self._selectors.get(holder.partition("/")[0])):
            return candidate
        released = [pod for pod in _evictable_pods(self._cache, holder) if not pod.gated]
        taken = (name for pod in released for name, test in covering.items() if matches(test, pod.labels))
        return replace(candidate, disruptions=Counter(taken))


def candidate_of(cache: ClusterCache, holder: str) -> EvictionCandidate | None:
    """Return what stopping the holder would cost, apart from disruption budgets.

    None means that it has no room to give up. A gang that only holds seats can give those up.
    """
    live, gang_state = _evictable_pods(cache, holder), cache.gang_states.get(holder)
    if gang_state and gang_state.gang and gang_state.keeps_room and not live:
        return EvictionCandidate(gang_state.gang.priority)
    released = [pod for pod in live if not pod.gated]
    if not (released or (live and gang_state and gang_state.claims)):
        return None
    gang, applied = (gang_state.gang, gang_state.applied) if gang_state else (None, None)
    fails, restart_cost = would_fail(released, cache.store), gang.restart_cost if gang else math.inf
    of_its_team = cache.teams.min_run_time(live[0].namespace, gang.team if gang else queue_in(live[0].labels))
    comes_back = released and not fails and all(pod.gate for pod in live)
    return EvictionCandidate(
        max(pod.priority for pod in live),
        restart=afresh(gang) if gang and comes_back else None,
        started=_started(released, cache.records.get(holder)),
        would_fail=fails,
        nodes=tuple(pod.fixed for pod in gang.pods) if gang and gang.slowdown else (),
        fragile=restart_cost == math.inf and not cache.can_evict(released),
        restart_cost=restart_cost,
        surplus=_surplus(cache, gang_state) if gang_state else (),
        min_run_time=max(applied.policy.min_run_time if applied else 0.0, of_its_team),
        team=cache.records[holder].status.team if holder in cache.records else "",
    )


def _surplus(cache: ClusterCache, gang_state: GangState) -> tuple[tuple[str, ...], ...]:
    """Return the UIDs of the steps that an elastic gang can lose, from the top, while its workload survives that.

    A pod with no controller does not come back, but stopping the whole gang would lose it too.
    """
    if not (gang_state.shrinks and gang_state.gang and (elastic := gang_state.gang.elastic)):
        return ()
    released = {seat.key: seat.pod for seat in gang_state.seats if seat.pod and not seat.pod.gated}
    seats = ([elastic.pods[rank].seat for rank in step] for step in elastic.surplus)
    steps = [[released[seat] for seat in step] for step in takewhile(released.keys().__ge__, map(set, seats))]
    leaving = [
        p for p in cache.pods_of(gang_state.id.key) if not (p.finished or is_live(p, cache.being_evicted))
    ]

    def is_fatal(last: int) -> bool:
        return not cache.can_evict([pod for pod in chain(leaving, *steps[: last + 1]) if pod.owner])

    safe = bisect.bisect_left(range(len(steps)), True, key=is_fatal)
    return tuple(tuple(sorted(pod.uid for pod in step)) for step in steps[:safe])


def _evictable_pods(cache: ClusterCache, holder: str) -> list[PodRecord]:
    """Daemons and pods of ignored namespaces are never evicted."""
    return [
        pod
        for pod in cache.pods_of(holder)
        if is_live(pod, cache.being_evicted)
        and not pod.permanent
        and pod.namespace not in cache.scope.ignored_namespaces
    ]


def _started(pods: list[PodRecord], record: GangRecord | None) -> float:
    """Return when the run began. The record counts too, so that replacing its pods does not keep a gang young."""
    first = min((pod.started for pod in pods), default=math.inf)
    conditions = record.status.conditions if record and record.started and first < math.inf else ()
    return min(
        [first, *(values.timestamp(c.last_transition_time) for c in conditions if c.type == "Started")]
    )


def eviction_candidates(cache: ClusterCache) -> tuple[dict[str, EvictionCandidate], dict[str, int]]:
    """Return the candidates by holder, and how many disruptions each budget allows, worked out afresh."""
    evictable = Evictable(cache)
    for _ in evictable.update():
        pass
    cache.changed_holders = None
    return evictable.candidates, evictable.budgets


def pods_to_evict(cache: ClusterCache, evictions: Iterable[Eviction]) -> list[PodRecord]:
    """Return the pods that these evictions take. A gated pod is not among them, as it only loses its seat."""
    pods = (
        pod
        for each in evictions
        for pod in (cache.pods_of(each.holder) if each.whole else cache.live_pods(c.id for c in each.claims))
    )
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
    return replace(
        gang, pods=pods, repair=False, starting=False, replaces=frozenset(), failover=(), elastic=None
    )
