"""The cluster as Huddle knows it: objects go in, and a View of each gang and the ledger come out.

`apply` and `remove` only record and mark gangs as stale, so they are cheap. `refresh` does the rest, and
must come before any reading. Not thread-safe: one event loop, or one command, owns a ClusterCache.
"""

import itertools
import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace

from huddle_operator.api import names, values
from huddle_operator.api.devices import DeviceProfile
from huddle_operator.api.policy import PlacementPolicy
from huddle_operator.api.reservation import Reservation as ReservationModel
from huddle_operator.cache.failover import Backups, recalled
from huddle_operator.cache.nodes import Inventory
from huddle_operator.cache.objects import Store
from huddle_operator.cache.settings import chosen_spec, cluster_levels, round_trips
from huddle_operator.errors import MALFORMED, InputError
from huddle_operator.gangs.build import assemble
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.state import GangState
from huddle_operator.raw import Json, describe, dig, group_of
from huddle_operator.read import devices
from huddle_operator.read.kinds import BUDGET, CLUSTER_SCOPED, CONFIG_MAP, NAMESPACE, Key, key_of
from huddle_operator.read.levels import levels_of
from huddle_operator.read.pods import PodRecord, Scope, record_of
from huddle_operator.read.policy import ResolvedPolicy, apply_policy
from huddle_operator.read.selectors import pod_term
from huddle_operator.read.workloads import ADAPTERS, job
from huddle_operator.read.workloads.base import GangId, Lookup, Member, ResourceKind
from huddle_placement.model import ledger
from huddle_placement.model.cards import CardGrant
from huddle_placement.model.cluster import Cluster, Level
from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import Claim, Ledger, LedgerView
from huddle_placement.model.round_trips import RoundTrips

QUIET_SECONDS = 5.0
_LATE_SECONDS = 30.0  # how long past its grace a terminating pod is still expected to go
#: The controllers that make a new pod for one that is evicted, whatever their settings.
_REMAKERS = {("apps", "ReplicaSet"), ("", "ReplicationController")}
_REMAKERS |= {kind[:2] for adapter in ADAPTERS for kind in adapter.KINDS if kind.plural != "podgroups"}


class ClusterCache:
    def __init__(self, scope: Scope | None = None, *, live: bool = True, shadow: bool = False) -> None:
        """`live` says that it is fed a whole cluster as it changes, rather than files."""
        self.scope, self.live, self.shadow = scope or Scope(), live, shadow
        self.quiet_seconds = QUIET_SECONDS if live else 0.0
        self.store, self.ledger = Store(), Ledger()
        self.backups = Backups(self.ledger)
        self.pods: dict[str, PodRecord] = {}  # by UID
        self.nodes = Inventory()
        self.namespaces: dict[str, dict[str, str]] = {}
        self.records: dict[str, GangRecord] = {}  # by gang key, like all below
        self.members: dict[str, dict[str, PodRecord]] = {}
        self.gang_states: dict[str, GangState] = {}  # of the gangs that have pods of ours
        self.arrivals: dict[str, int] = {}
        self.last_arrival: dict[str, float] = {}
        self.being_evicted: set[str] = set()  # the UIDs that some record lists as victims
        self.levels: tuple[Level, ...] = cluster_levels(self.store, self.cluster)
        self.round_trips: tuple[RoundTrips, ...] = ()
        self.epoch = 0  # counts changes to Huddle's own resources
        self.wake_at = math.inf
        self._stale: set[str] = set()
        self._stale_kinds: set[str] = set()
        self._readers: dict[Key, set[str]] = {}
        self._policies: dict[str, ResolvedPolicy] = {}
        self._counter = itertools.count(1)

    # Recording

    def apply(self, obj: Json, now: float = 0.0, member: Member | None = None) -> bool:
        """Says whether anything changed. Raises InputError for a bad object, having made things safe."""
        kind = obj["kind"] if not group_of(obj) or obj["kind"] not in ("Pod", "Node") else ""
        if kind == "Pod":
            return self._apply_pod(obj, now, member)
        if kind == "Node":
            return self.nodes.put(obj)
        old = None
        try:
            old = self.store.put(obj)
        finally:
            changed = self._touch(obj, old)
        return changed

    def remove(self, obj: Json) -> None:
        meta = obj["metadata"]
        if obj["kind"] == "Pod":
            self._drop_pod(meta["uid"])
            self.backups.forget_pod(meta["uid"])
        elif obj["kind"] == "Node":
            self.nodes.drop(meta["name"])
            self.backups.forget_node(meta["name"])
        else:
            self.store.drop(obj)
            self._touch(obj, None)

    def _touch(self, obj: Json, old: Json | None) -> bool:
        key = key_of(obj)
        readers = self._readers.pop(key, set())
        self._stale |= readers
        if key[:2] == NAMESPACE[:2]:
            found = self.store.get(NAMESPACE, "", key[3])
            labels = {"kubernetes.io/metadata.name": key[3], **(dig(found, "metadata", "labels") or {})}
            if self.namespaces.get(key[3]) == labels and found:
                return False
            self.namespaces[key[3]] = labels
            if not found:
                del self.namespaces[key[3]]
        elif key[0] == names.GROUP and key[1] != "LatencyMap":
            if old is not None and old.get("spec") == obj.get("spec"):
                return False
            self.epoch += 1
        elif key[1] not in ("LatencyMap", "ConfigMap"):
            return bool(readers) or key[1] == BUDGET.kind
        self._stale_kinds.add(key[1])
        return True

    def _apply_pod(self, obj: Json, now: float, member: Member | None) -> bool:
        uid = obj["metadata"]["uid"]
        try:
            pod = record_of(obj, self.scope, member)
        except MALFORMED as error:
            if node := dig(obj, "spec", "nodeName"):
                self.nodes.blame(uid, node, f"{describe(obj)} cannot be read")
            raise InputError(f"{describe(obj)}: {error}") from None
        old = self.pods.get(uid)
        if old == pod or (old and old.gate and not old.gated and pod.gated):
            return False  # the watch has yet to catch up with our own patch
        self._drop_pod(uid)
        if pod.finished and not pod.member:
            return old is not None
        self.pods[uid] = pod
        if pod.member:
            key = pod.holder
            self.members.setdefault(key, {})[uid] = pod
            if pod.gate or key in self.gang_states:
                self._stale.add(key)
            if pod.gated and old is None:
                self.last_arrival[key] = now
                self.arrivals.setdefault(key, next(self._counter) if self.live else 0)
        self._recharge(pod)
        return True

    def _drop_pod(self, uid: str) -> None:
        self.nodes.acquit(uid)
        if (pod := self.pods.pop(uid, None)) is None:
            return
        if not pod.gate:
            self.ledger.drop(uid)
        if pod.member:
            del self.members[pod.holder][uid]
            if not self.members[pod.holder]:
                del self.members[pod.holder]
            if pod.gate or pod.holder in self.gang_states:
                self._stale.add(pod.holder)

    def _recharge(self, pod: PodRecord) -> None:
        if pod.gate:
            self._stale.add(pod.holder)  # charged with its gang
        elif claim := self.claim_of(pod):
            self.ledger.put(claim)

    def mark_evicted(self, uid: str) -> None:
        """Ahead of the watch, so that the pod is not evicted twice."""
        if (pod := self.pods.get(uid)) and math.isinf(pod.deleted_at):
            pod.deleted_at = sys.float_info.max

    def touch(self, key: str) -> None:
        """Call after changing a gang's record."""
        self._stale.add(key)

    # Deriving

    def refresh(self, now: float) -> set[str]:
        """Brings the views and the ledger up to date, and returns the keys of the gangs that may have changed."""
        self._refresh_cluster()
        being_evicted = {victim.uid for record in self.records.values() for victim in record.status.victims}
        being_evicted, self.being_evicted = being_evicted ^ self.being_evicted, being_evicted
        for pod in filter(None, map(self.pods.get, being_evicted)):
            self._recharge(pod)
        if self.wake_at <= now:
            self._stale |= {key for key, gang_state in self.gang_states.items() if gang_state.wake_at <= now}
        changed: set[str] = set()
        while self._stale:
            changed.add(key := self._stale.pop())
            self._reassemble(key, now)
        self.wake_at = min(
            [self.backups.expire(now), *(gang_state.wake_at for gang_state in self.gang_states.values())]
        )
        return changed

    def _refresh_cluster(self) -> None:
        kinds, self._stale_kinds = self._stale_kinds, set()
        if kinds & {"DeviceProfile", "ConfigMap"}:
            upstream = self.store.get(CONFIG_MAP, *devices.UPSTREAM_CONFIG_MAP)
            self.nodes.use_templates(
                devices.templates_from(self.store.models(DeviceProfile).values(), upstream)
            )
        if kinds & {"LatencyMap", "ConfigMap"}:
            self.round_trips = tuple(round_trips(self.store))
        cluster, outlook = self.cluster, self._outlook()
        while changed := self.nodes.refresh():
            for pod in self.pods.values():
                if (pod.gate or pod.granted) and pod.place in changed:
                    self._recharge(pod)
        self.levels = cluster_levels(self.store, self.cluster)
        if "PlacementPolicy" in kinds or (self.cluster is not cluster and self._outlook() != outlook):
            self._policies.clear()
            self._stale |= self.gang_states.keys()
        if kinds & {"Namespace", "Reservation"}:
            self._stale |= {
                key
                for key, gang_state in self.gang_states.items()
                if gang_state.not_ready or gang_state.needs_placing
            }
        if "Namespace" in kinds:
            for pod in self.pods.values():
                if pod.repels and any("namespaceSelector" in term for term in pod.repels):
                    self._recharge(pod)

    def _outlook(self) -> object:
        """All about the nodes that bears on how every gang is read."""

        def derive() -> object:
            policies = self.store.models(PlacementPolicy).values()
            labels = {level.node_label for policy in policies for level in policy.spec.levels}
            in_use = {label for label in labels if (self.cluster.partition(label) >= 0).any()}
            return levels_of((), self.cluster), in_use, self.nodes.hami

        return self.cluster.memo(("outlook", self.epoch), derive)

    def _reassemble(self, key: str, now: float) -> None:
        old = self.gang_states.pop(key, None)
        members = list(self.members.get(key, {}).values())
        claims: dict[str, Claim] = {}
        if ours := next((pod.member for pod in members if pod.gate), None):
            gang_state = self.gang_states[key] = assemble(self, ours.gang, members, now)
            claims = gang_state.claims
            if old and old.gang and gang_state.gang:
                gang_state.gang = _reusing(old.gang, gang_state.gang)
        else:
            self.arrivals.pop(key, None)
            self.last_arrival.pop(key, None)
        before = old.claims if old else {}
        for claim_id in before.keys() - claims.keys():
            if claim_id not in self.pods or self.pods[claim_id].gate:
                self.ledger.drop(claim_id)
        for claim in claims.values():
            self.ledger.put(claim)
        gone = (c for c in before.values() if c.id not in claims and c.kind is not ledger.ClaimKind.HELD)
        for claim in (*gone, *recalled(claims, self.records.get(key), now).values()):
            self._fail_over(claim, now)

    def _fail_over(self, lost: Claim, now: float) -> None:
        """If the pod went with its node, its backup room passes to a replacement."""
        node = self.cluster.node(lost.node)
        failed = node is None or not node.ready or node.cordoned
        if failed and self.cluster.node(lost.backup) and self.backups.keep_for_replacement(lost, now):
            self._stale |= {
                key
                for key, gang_state in self.gang_states.items()
                if gang_state.gang and gang_state.gang.workload == lost.workload
            }
        if lost.id not in self.pods:
            self.backups.forget_pod(lost.id)

    # Reading

    @property
    def cluster(self) -> Cluster:
        return self.nodes.cluster

    @property
    def room(self) -> LedgerView:
        return self.ledger.room(self.cluster)

    def claim_of(self, pod: PodRecord) -> Claim | None:
        if pod.finished or not pod.place:
            return None
        node = self.cluster.node(pod.place)
        grants: tuple[CardGrant, ...] = ()
        try:
            if pod.granted and node:
                grants = devices.grants_of({"metadata": {"annotations": pod.granted}}, node.cards)
        except InputError as error:
            self.nodes.blame(pod.uid, pod.place, f"pod {pod.namespace}/{pod.name}: {error}")
        cores = (
            {card.id: card.cores for card in node.cards if card.hard and card.cores}
            if node and grants
            else {}
        )
        leaving = pod.uid in self.being_evicted or math.isfinite(pod.deleted_at)
        return Claim(
            pod.uid,
            pod.place,
            pod.requests,
            pod.holder,
            ledger.ClaimKind.BOUND if pod.node else ledger.ClaimKind.PINNED,
            pod.namespace,
            pod.workload,
            pod.labels,
            tuple(pod_term(term, pod.namespace, pod.labels, self.namespaces) for term in pod.repels or ()),
            grants,
            milli_cards=sum(1000 * grant.cores // cores.get(grant.card, 100) for grant in grants),
            ends_at=pod.deleted_at + _LATE_SECONDS if leaving else pod.ends_at,
            leaving=leaving,
            permanent=pod.permanent,
        )

    def lookup_for(self, gang: GangId) -> Lookup:
        """A lookup that marks the gang as stale when what it looked for changes, or appears."""

        def lookup(kind: ResourceKind, name: str) -> Json | None:
            namespace = "" if kind.kind in CLUSTER_SCOPED else gang.namespace
            self._readers.setdefault((kind.group, kind.kind, namespace, name), set()).add(gang.key)
            return self.store.get(kind, gang.namespace, name)

        return lookup

    def policy_of(self, pods: Sequence[Json]) -> ResolvedPolicy:
        name, spec = chosen_spec(self.store, self.namespaces, pods)
        if name not in self._policies:
            self._policies[name] = apply_policy(spec, self.cluster, self.shadow)
        return self._policies[name]

    def reservation_is_open(self, name: str, now: float) -> bool:
        model = self.store.models(ReservationModel).get(name)
        return model is not None and (not model.spec.end or now < values.timestamp(model.spec.end))

    def can_evict(self, pods: Sequence[PodRecord]) -> bool:
        """Whether evicting all these pods is harmless: their controllers will make new ones and carry on."""
        owners = [pod.owner for pod in pods]
        for owner in set(owners):
            if owner is None or owner[:2] not in _REMAKERS:
                return False
            if owner[:2] == job.JOB[:2]:
                obj = self.store.get(job.JOB, pods[0].namespace, owner.name)
                if obj is None or not job.survives(obj, owners.count(owner)):
                    return False
        return True

    def live_pods(self, uids: Iterable[str]) -> list[PodRecord]:
        return [pod for pod in map(self.pods.get, uids) if pod and not pod.finished]


def _reusing(old: Gang, new: Gang) -> Gang:
    """The planner knows an unchanged gang by identity."""
    changed = {field.name for field in fields(Gang) if getattr(old, field.name) != getattr(new, field.name)}
    if changed == {"held_nodes"}:
        return replace(new, pods=old.pods)
    return new if changed else old
