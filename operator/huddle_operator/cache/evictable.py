"""Who could be evicted, at what cost to disruption budgets, and who would come back."""

from collections import Counter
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


def pods_by_holder(cache: ClusterCache) -> dict[str, list[PodRecord]]:
    """The live pods that could be evicted: not daemons, nor those of ignored namespaces."""
    found: dict[str, list[PodRecord]] = {}
    for pod in cache.pods.values():
        if (
            is_live(pod, cache.being_evicted)
            and not pod.permanent
            and pod.namespace not in cache.scope.ignored_namespaces
        ):
            found.setdefault(pod.holder, []).append(pod)
    return found


def eviction_candidates(cache: ClusterCache) -> tuple[dict[str, EvictionCandidate], dict[str, int]]:
    """By holder; and the disruptions that each budget allows."""
    budgets: dict[str, int] = {}
    selectors: dict[str, list[tuple[str, Selector]]] = {}
    for obj in cache.store.all(BUDGET):
        namespace = obj["metadata"]["namespace"]
        name = f"{namespace}/{obj['metadata']['name']}"
        selector = label_selector(dig(obj, "spec", "selector"))
        selectors.setdefault(namespace, []).append((name, selector))
        if (allowed := dig(obj, "status", "disruptionsAllowed")) is None:  # written by hand, not yet judged
            pods = (p for p in cache.pods.values() if p.namespace == namespace and p.node and not p.finished)
            allowed = _allowance(obj["spec"], sum(matches(selector, pod.labels) for pod in pods))
        budgets[name] = allowed

    evictable = {}
    for holder, members in pods_by_holder(cache).items():
        if any(pod.gated for pod in members):
            continue  # it is being placed
        covering = selectors.get(members[0].namespace, ())
        disruptions = Counter(name for pod in members for name, test in covering if matches(test, pod.labels))
        gang_state = cache.gang_states.get(holder)
        comes_back = all(pod.gate for pod in members) and cache.can_evict(members)
        restart = afresh(gang_state.gang) if gang_state and gang_state.gang and comes_back else None
        evictable[holder] = EvictionCandidate(max(pod.priority for pod in members), disruptions, restart)
    return evictable, budgets


def _allowance(spec: Json, pods: int) -> int:
    def amount(value: int | str) -> int:
        text = str(value)
        return -(-pods * values.count(text[:-1]) // 100) if text.endswith("%") else values.count(text)

    if spec.get("maxUnavailable") is not None:
        return amount(spec["maxUnavailable"])
    return max(pods - amount(spec.get("minAvailable") or 0), 0)


def afresh(gang: Gang) -> Gang:
    """The gang as it would come back after all its pods were evicted."""
    pods = tuple(replace(pod, fixed="", held=None) for pod in gang.pods)
    return replace(gang, pods=pods, repair=False, replaces=frozenset(), failover=())
