"""Builds the gang that a job would have been, had it come through Huddle's gate. The cache is only read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from huddle_operator.api import names
from huddle_operator.api.policy import PlacementPolicy
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.failover import Backups
from huddle_operator.cache.nodes import Inventory
from huddle_operator.cache.settings import chosen_spec
from huddle_operator.cache.teams import TeamCache
from huddle_operator.gangs.allowances import Allowances
from huddle_operator.gangs.build import assemble
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.state import GangState
from huddle_operator.raw import Json, dig
from huddle_operator.read.pins import without_node
from huddle_operator.read.pods import PodRecord, record_of
from huddle_operator.read.policy import ResolvedPolicy, apply_policy
from huddle_operator.read.selectors import Namespaces
from huddle_operator.read.workloads import bare, kueue
from huddle_operator.read.workloads.base import GangId, Lookup, Member
from huddle_operator.read.workloads.table import Table
from huddle_placement.model.cluster import Cluster
from huddle_placement.model.ledger import Claim, Ledger
from huddle_placement.model.teams import is_card


def may_shadow(cache: ClusterCache) -> bool:
    """Return whether shadow mode is on, for the whole operator or in some policy."""
    return cache.shadow or any(each.spec.shadow for each in cache.store.models(PlacementPolicy).values())


def wants_accelerators(pod: PodRecord) -> bool:
    return bool(pod.device_claims) or any(is_card(name) for name, _ in pod.requests)


def as_if_gated(
    cache: ClusterCache, pods: Sequence[PodRecord], objects: Mapping[str, Json], now: float
) -> GangState | None:
    """Return the state of the gang that one job's pods would make, or None if shadow mode does not cover it.

    `objects` are its live pods by UID, as the API server has them. This may run on a thread.
    """
    first = pods[0]
    alone = Member(GangId(first.namespace, "Pod", first.name), bare)
    members = [pod for pod in pods if pod.finished]
    for pod in (pod for pod in pods if pod.uid in objects):
        gated = record_of(_as_submitted(cache, objects[pod.uid]), cache.scope, kinds=cache.kinds)
        members.append(replace(gated, member=pod.member or alone))
    inputs = _Untouched(cache, cache.kinds, cache.cluster, cache.nodes, cache.teams, cache.namespaces)
    state = assemble(inputs, first.holder, members, now)
    return state if state and (cache.shadow or (state.applied and state.applied.policy.shadow)) else None


def _as_submitted(cache: ClusterCache, pod: Json) -> Json:
    """Return the pod behind Huddle's gate alone, and without what its scheduler has added to place it."""
    spec: Json = without_node(pod["spec"]) | {"schedulingGates": [{"name": names.GATE}]}
    if kueue.manages(dig(pod, "metadata", "labels") or {}):  # Kueue selects the domain that it has chosen
        levels = {level.label for level in cache.levels}
        spec["nodeSelector"] = {k: v for k, v in spec["nodeSelector"].items() if k not in levels}
    return {"metadata": pod["metadata"], "spec": spec}


@dataclass
class _Untouched:
    """The inputs for building a gang that has no past, and that leaves no trace in the cache."""

    cache: ClusterCache
    kinds: Table
    cluster: Cluster
    nodes: Inventory
    teams: TeamCache
    namespaces: Namespaces
    live: bool = True
    quiet_seconds: float = 0.0
    backups: Backups = field(default_factory=lambda: Backups(Ledger()))
    allowances: Allowances = field(default_factory=lambda: Allowances(lambda key: None))
    records: Mapping[str, GangRecord] = field(default_factory=dict)
    arrivals: Mapping[str, int] = field(default_factory=dict)
    last_change: Mapping[str, float] = field(default_factory=dict)
    being_evicted: Collection[str] = ()

    def lookup_for(self, gang: GangId) -> Lookup:
        return lambda kind, name: self.cache.store.get(kind, gang.namespace, name)

    def policy_of(self, pods: Sequence[Json]) -> ResolvedPolicy:
        name, spec = chosen_spec(self.cache.store, self.namespaces, pods)
        return apply_policy(name, spec, self.cluster, self.cache.shadow)

    def claim_of(self, pod: PodRecord) -> Claim | None:
        return None

    def can_evict(self, pods: Sequence[PodRecord]) -> bool:
        return False

    def reservation_is_open(self, name: str, now: float) -> bool:
        return False
