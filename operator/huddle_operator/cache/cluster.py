"""The cluster as Huddle knows it. Objects go in, and each gang's state and the ledger come out.

`apply` and `remove` only record an event and mark what it makes stale, so they are cheap. `refresh` rebuilds
what is stale, and must come before any reading. The operator calls the steps of `refresh` itself, so that
it can pause between them. One event loop, or one command, owns a ClusterCache.
"""

import itertools
import math
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from huddle_operator.api import names, values
from huddle_operator.api.devices import DeviceProfile
from huddle_operator.api.policy import PlacementPolicy
from huddle_operator.api.reservation import Reservation as ReservationModel
from huddle_operator.cache import claims, failures
from huddle_operator.cache.deadlines import Deadlines
from huddle_operator.cache.dependencies import Dependencies
from huddle_operator.cache.device_claims import DeviceClaims
from huddle_operator.cache.failover import Backups, lost_claims
from huddle_operator.cache.gangs import GangIndex, reusing
from huddle_operator.cache.history import Learner
from huddle_operator.cache.nodes import Inventory
from huddle_operator.cache.objects import Store
from huddle_operator.cache.pods import PodIndex
from huddle_operator.cache.remade import would_be_remade
from huddle_operator.cache.settings import chosen_spec, cluster_levels, round_trips
from huddle_operator.cache.teams import TeamCache
from huddle_operator.errors import MALFORMED, InputError
from huddle_operator.gangs.allowances import SPARES, Allowances
from huddle_operator.gangs.build import assemble
from huddle_operator.gangs.orders import add_order
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.seats import Seat, is_live
from huddle_operator.gangs.state import GangState, NotReadyReason
from huddle_operator.raw import Json, describe, dig, group_of
from huddle_operator.read import devices
from huddle_operator.read.kinds import BUDGET, CLUSTER_SCOPED, CONFIG_MAP, NAMESPACE, QUOTA, key_of
from huddle_operator.read.levels import levels_of
from huddle_operator.read.pods import PodRecord, Scope, record_of, workload_of_gang
from huddle_operator.read.policy import ResolvedPolicy, apply_policy
from huddle_operator.read.workloads import member_of
from huddle_operator.read.workloads.base import GangId, Lookup, Member, ResourceKind
from huddle_operator.read.workloads.table import Table
from huddle_placement.model.cluster import Cluster, Level
from huddle_placement.model.ledger import Claim, ClaimKind, Ledger, LedgerView
from huddle_placement.model.round_trips import RoundTrips

QUIET_SECONDS = 5.0
#: What every gang with pods still to place depends on.
_NAMESPACES_AND_RESERVATIONS = object()

#: What building a gang gives. None means that it has no pod of Huddle's left, and that none is to come.
Built = GangState | Exception | None


class ClusterCache:
    def __init__(self, scope: Scope | None = None, *, live: bool = True, shadow: bool = False) -> None:
        """`live` says that it is fed a whole cluster as that changes, rather than files."""
        self.scope, self.live, self.shadow = scope or Scope(), live, shadow
        self.quiet_seconds = QUIET_SECONDS if live else 0.0
        self.store, self.ledger, self.nodes, self.index = Store(), Ledger(), Inventory(), PodIndex()
        self.backups, self.failures = Backups(self.ledger), failures.Failures()
        self.learner = Learner()
        self.device_claims = DeviceClaims(self.store, self.nodes, self.index, self.ledger)
        self.allowances, self.teams = Allowances(self.touch), TeamCache(self.store)
        self.pods, self.members = self.index.by_uid, self.index.members
        self.namespaces: dict[str, dict[str, str]] = {}
        self.levels: tuple[Level, ...] = cluster_levels(self.store, self.cluster)
        self.round_trips: tuple[RoundTrips, ...] = ()
        self.epoch = 0  # counts changes to Huddle's own resources
        self.being_evicted: Counter[str] = Counter()  # how many records list each UID as a victim
        #: While this is not None, it collects each holder whose pods or state have changed.
        self.changed_holders: set[str] | None = None
        self.on_rebuilt: Callable[[str], None] = lambda key: None

        # These are keyed by gang.
        self.records: dict[str, GangRecord] = {}
        self._gangs = gangs = GangIndex()
        self.gang_states, self.queue, self.growing = gangs.states, gangs.queue, gangs.growing
        self.with_spares, self.ordering, self.monitored = gangs.with_spares, gangs.ordering, gangs.monitored
        self.victims: dict[str, frozenset[str]] = {}  # the UIDs that each record lists
        self.requested_moves: dict[str, tuple[str, ...]] = {}  # the nodes that `move-to` names
        self.arrivals: dict[str, int] = {}
        self.last_change: dict[str, float] = {}
        self.stale: OrderedDict[str, None] = OrderedDict()  # oldest first

        self._stale_kinds: set[str] = set()
        self._grouped_by = self.kinds  # the table by which the pods were put into gangs
        self._dependencies, self._deadlines = Dependencies(), Deadlines()
        self._policies: dict[str, ResolvedPolicy] = {}
        self._counter = itertools.count(1)

    # Recording

    def apply(self, obj: Json, now: float = 0.0, member: Member | None = None) -> bool:
        """Record the object, and return whether that changed anything.

        A bad object raises InputError, and leaves the cache safe to plan on.
        """
        kind = obj["kind"] if not group_of(obj) or obj["kind"] not in ("Pod", "Node") else ""
        if kind == "Pod":
            return self._apply_pod(obj, now, member)
        if kind == "Node":
            return self.nodes.put(obj)
        if self.device_claims.reads(obj):
            self._mark_stale(self._dependencies.readers(key_of(obj)))
            self.device_claims.put(obj)
            return True
        old = None
        try:
            old = self.store.put(obj)
        finally:
            changed = self._object_changed(obj, old)
        return changed

    def remove(self, obj: Json) -> None:
        meta = obj["metadata"]
        if obj["kind"] == "Pod":
            self._drop_pod(meta["uid"])
            self.backups.forget_pod(meta["uid"])
        elif obj["kind"] == "Node":
            self.nodes.drop(meta["name"])
            self.backups.forget_node(meta["name"])
        elif self.device_claims.reads(obj):
            self._mark_stale(self._dependencies.readers(key_of(obj)))
            self.device_claims.drop(obj)
        else:
            self.store.drop(obj)
            self._object_changed(obj, None)

    def mark_evicted(self, uid: str) -> None:
        """Record an eviction before the watch reports it, so that the pod is not evicted twice."""
        if (pod := self.pods.get(uid)) and math.isinf(pod.deleted_at):
            pod.deleted_at = sys.float_info.max
            self._holder_changed(pod.holder)

    def touch(self, key: str) -> None:
        """Have the gang built again. Call this after changing its record."""
        self.stale[key] = None
        self._follow_victims(key)

    def drop_record(self, key: str) -> None:
        self.records.pop(key, None)
        self._follow_victims(key)

    def fail(self, key: str, error: Exception, doing: str, now: float) -> failures.Failure:
        """Report an exception, and make that gang wait with the reason InternalError until its retry."""
        if not self.failures.current(key, now):
            self.touch(key)
        return self.failures.add(key, error, doing, now)

    def _object_changed(self, obj: Json, old: Json | None) -> bool:
        key = key_of(obj)
        if key[:2] == QUOTA[:2]:
            return self.allowances.set_quota(key[2], key[3], self.store.get(QUOTA, key[2], key[3]))
        readers = self._dependencies.readers(key)
        self._mark_stale(readers)
        if key[:2] == NAMESPACE[:2]:
            found = self.store.get(NAMESPACE, "", key[3])
            labels = {names.NAMESPACE_NAME: key[3], **(dig(found, "metadata", "labels") or {})}
            if self.namespaces.get(key[3]) == labels and found:
                return False
            self.namespaces = self.namespaces | {key[3]: labels}  # a copy, as a build may be reading the old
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
            pod = self._in_stored_gang(record_of(obj, self.scope, member, self.kinds))
        except MALFORMED as error:
            if node := dig(obj, "spec", "nodeName"):
                self.nodes.close_node(uid, node, f"{describe(obj)} cannot be read")
            raise InputError(f"{describe(obj)}: {error}") from None
        old = self.pods.get(uid)
        if old == pod or (old and old.gate and not old.gated and pod.gated):
            return False  # the watch has yet to catch up with our own patch
        self._drop_pod(uid)
        if not self.pods:
            self._grouped_by = self.kinds
        if pod.finished and not pod.member:
            return old is not None
        self.index.add(pod)
        if pod.member and pod.gated and old is None:
            self.last_change[pod.holder] = now
            self.arrivals.setdefault(pod.holder, next(self._counter) if self.live else 0)
        self._recharge(pod)
        return True

    def _drop_pod(self, uid: str) -> None:
        self.nodes.reopen_node(uid)
        if pod := self.index.pop(uid):
            self._pod_changed(pod)
            if not pod.gate:
                self.ledger.drop(uid)

    def _recharge(self, pod: PodRecord) -> None:
        """Bring the pod's claim up to date. One of Huddle's pods is charged when its gang is next built."""
        self._pod_changed(pod)
        if not pod.gate and (claim := self.claim_of(pod)):
            self.ledger.put(claim)

    def _pod_changed(self, pod: PodRecord) -> None:
        holder = pod.holder
        self._holder_changed(holder)
        if pod.gate or holder in self.gang_states:
            self.stale[holder] = None

    def _holder_changed(self, holder: str) -> None:
        if self.changed_holders is not None:
            self.changed_holders.add(holder)

    def _mark_stale(self, keys: Iterable[str]) -> None:
        self.stale.update(dict.fromkeys(keys))

    def _follow_victims(self, key: str) -> None:
        record, before = self.records.get(key), self.victims.pop(key, frozenset())
        listed = frozenset(victim.uid for victim in record.status.victims) if record else frozenset()
        if listed:
            self.victims[key] = listed
        for uid in listed ^ before:
            self.being_evicted[uid] += 1 if uid in listed else -1
            if not self.being_evicted[uid]:
                del self.being_evicted[uid]
            if pod := self.pods.get(uid):
                self._recharge(pod)

    # Rebuilding

    def refresh(self, now: float) -> set[str]:
        """Bring everything up to date at once, and return the keys of the gangs that were built again."""
        for _ in self.refresh_shared(now):
            pass
        changed: set[str] = set()
        while self.stale:
            changed.add(key := next(iter(self.stale)))
            self.install(key, self.builder(key, now)(), now)
        return changed

    def refresh_shared(self, now: float) -> Iterator[None]:
        """Update the nodes and settings, and mark the gangs that they or a deadline make stale.

        The caller may pause at each yield, and must run it to its end.
        """
        self.backups.expire(now)
        yield from self._regroup()
        self._mark_stale(self._deadlines.pop_due(now))
        kinds, self._stale_kinds = self._stale_kinds, set()
        if kinds & {"DeviceProfile", "ConfigMap"}:
            upstream = self.store.get(CONFIG_MAP, *devices.UPSTREAM_CONFIG_MAP)
            profiles = self.store.models(DeviceProfile).values()
            self.nodes.use_templates(devices.templates_from(profiles, upstream))
        if kinds & {"LatencyMap", "ConfigMap"}:
            self.round_trips = tuple(round_trips(self.store))
        if kinds & {"Namespace", "Reservation", "Team"}:
            self._mark_stale(self._dependencies.readers(_NAMESPACES_AND_RESERVATIONS))
        if "Namespace" in kinds:
            yield from self._recharge_all(list(self.index.selecting_namespaces))
        cluster, traits = self.cluster, self._node_traits()
        while changed := self.nodes.refresh():
            yield from self._recharge_all([uid for node in changed for uid in self.index.depending_on(node)])
        for uids in self.device_claims.refresh(now):
            yield from self._recharge_all(uids)
        if self.cluster is not cluster:
            self.allowances.nodes_changed()
        if kinds or self.cluster is not cluster:
            self.levels = cluster_levels(self.store, self.cluster)
            self._refresh_teams(now)
        if "PlacementPolicy" in kinds or (self.cluster is not cluster and self._node_traits() != traits):
            self._policies = {}
            self._mark_stale(self.gang_states)

    def _refresh_teams(self, now: float) -> None:
        """Read the Teams again, and build again the gangs of each namespace that has gained or lost one."""
        namespaces = self.namespaces
        if not self.live:  # files need not list their namespaces
            used = {pod.namespace for pod in self.pods.values()}
            namespaces = {name: {names.NAMESPACE_NAME: name} for name in used} | namespaces
        if moved := self.teams.refresh(namespaces, self.cluster, self.levels, now):
            self._mark_stale([key for key in self.gang_states if key.partition("/")[0] in moved])

    def _regroup(self) -> Iterator[None]:
        """Move the pods whose gang has changed with the table of kinds, or with a record that has been loaded."""
        for key in self.index.by_former.keys() & self.records.keys():
            for stored in list(self.index.by_former[key].values()):
                self._reindex(stored)
        tables, self._grouped_by = (self._grouped_by, self.kinds), self.kinds
        for uid in list(self.pods) if tables[0] is not tables[1] else ():
            if (pod := self.pods.get(uid)) and any(t.is_added(pod.json, pod.owner) for t in tables):
                self._reindex(replace(pod, member=member_of(pod.json, pod.owner, pod.gate, table=self.kinds)))
            yield

    def _reindex(self, pod: PodRecord) -> None:
        self._drop_pod(pod.uid)
        self.index.add(pod := self._in_stored_gang(pod))
        self._recharge(pod)

    def _in_stored_gang(self, pod: PodRecord) -> PodRecord:
        """Keep the pod in the gang that an earlier release put it in, for as long as that gang has a record."""
        former = pod.member.former if pod.member else None
        return replace(pod, member=former) if former and former.gang.key in self.records else pod

    def _recharge_all(self, uids: list[str]) -> Iterator[None]:
        for pod in filter(None, map(self.pods.get, uids)):
            with self._closing_node_on_error(pod):
                self._recharge(pod)
            yield

    @contextmanager
    def _closing_node_on_error(self, pod: PodRecord) -> Iterator[None]:
        """If the pod's claim cannot be worked out, report that and keep new pods off its node."""
        try:
            yield
        except Exception as error:
            self.failures.report(pod.holder, error, "working out a pod's room")
            self.nodes.close_node(pod.uid, pod.place, f"pod {pod.namespace}/{pod.name} cannot be read")

    def _node_traits(self) -> object:
        """Return all about the nodes that bears on how every gang is read."""

        def derive() -> object:
            policies = self.store.models(PlacementPolicy).values()
            labels = {level.node_label for policy in policies for level in policy.spec.levels}
            in_use = {label for label in labels if (self.cluster.partition(label) >= 0).any()}
            return (
                levels_of((), self.cluster),
                in_use,
                self.nodes.hami,
                self.nodes.slotted,
                self.nodes.pools.sorts,
            )

        return self.cluster.memo(("node traits", self.epoch), derive)

    def builder(self, key: str, now: float) -> Callable[[], Built]:
        """Return a function that builds the gang. Pass its result to `install` before building another.

        The function may run on a thread while events are recorded. An event that it misses makes the
        gang stale again.
        """
        self._follow_victims(key)
        self.stale.pop(key, None)
        self._dependencies.forget(key)
        old, members = self.gang_states.get(key), list(self.members.get(key, {}).values())
        if old and self._has_lost_a_gated_pod(old):
            self.last_change[key] = now

        def build() -> Built:
            try:
                new = assemble(self, key, members, now)
                if new:
                    add_order(new, self.records.get(key), self.namespaces)
            except Exception as error:
                return error
            if old and old.gang and new and new.gang:
                new.gang = reusing(old.gang, new.gang)
            return new

        return build

    def _has_lost_a_gated_pod(self, old: GangState) -> bool:
        """The pods of a deleted workload go one by one. Those that are left must not pass for a smaller gang."""
        current = (self.pods.get(seat.pod.uid) for seat in old.seats if seat.pod and seat.pod.gated)
        return any(pod is None or math.isfinite(pod.deleted_at) for pod in current)

    def install(self, key: str, built: Built, now: float) -> None:
        """Replace the gang's state and its claims in one step."""
        old = self._gangs.pop(key)
        if isinstance(built, Exception):
            self.failures.add(key, built, "reading this gang", now)
            built = self._unreadable(key, old)
        self._holder_changed(key)
        if built:
            self._keep(key, built, now)
        else:
            self._dependencies.forget(key)
            self.failures.forget(key)
            self.allowances.forget(key)
            self.arrivals.pop(key, None)
            self.last_change.pop(key, None)
        if not (built and built.gang):
            self.allowances.forget(key + SPARES)
        self._deadlines.set(key, built.wake_at if built else math.inf)
        self._swap_claims(key, old.claims if old else {}, built.claims if built else {}, now)
        self.allowances.settle()
        self.learner.observe(key, built, self.records.get(key), now)
        self.on_rebuilt(key)

    def _keep(self, key: str, state: GangState, now: float) -> None:
        if failure := self.failures.current(key, now):
            state.not_ready = NotReadyReason(failures.REASON, failure.message)
            state.wake_at = min(state.wake_at, failure.retry_at)
        self._gangs.add(key, state, has_spares=bool(self.spares_of(key)))
        if state.not_ready or state.needs_placing:
            self._dependencies.note(key, _NAMESPACES_AND_RESERVATIONS)
            if state.gang:
                self._dependencies.note(key, _backups_of(state.gang.namespace, state.gang.workload))

    def _unreadable(self, key: str, old: GangState | None) -> GangState | None:
        """Return a state for a gang that cannot be built, in which its pods still take their room."""
        ours = [pod for pod in self.members.get(key, {}).values() if pod.gate]
        if not ours or not (member := ours[0].member):
            return None
        seats = [Seat(f"={pod.name}", pod=pod) for pod in ours if is_live(pod, self.being_evicted)]
        state = GangState(member.gang, workload_of_gang(member.gang, ours), seats=seats)
        if old and key in self.records and self.records[key].entries:
            state.claims = {c.id: c for c in old.claims.values() if c.kind is ClaimKind.HELD}
        for pod in ours:
            with self._closing_node_on_error(pod):
                if claim := self.claim_of(pod):
                    state.claims[claim.id] = claim
        return state

    def _swap_claims(self, key: str, before: dict[str, Claim], after: dict[str, Claim], now: float) -> None:
        for claim_id in before.keys() - after.keys():
            if claim_id not in self.pods or self.pods[claim_id].gate:
                self.ledger.drop(claim_id)
        for claim in after.values():
            self.ledger.put(claim)
        for lost in lost_claims(before, after, self.records.get(key), now):
            if self.backups.keep_for_replacement(lost, self.cluster, now):
                self._mark_stale(self._dependencies.readers(_backups_of(lost.namespace, lost.workload)))
            if lost.id not in self.pods:
                self.backups.forget_pod(lost.id)

    # Reading

    @property
    def kinds(self) -> Table:
        return self.store.kinds

    @property
    def cluster(self) -> Cluster:
        return self.nodes.cluster

    @property
    def room(self) -> LedgerView:
        return self.ledger.room(self.cluster)

    @property
    def wake_at(self) -> float:
        """When time alone will next make something stale."""
        return min(self._deadlines.earliest, self.backups.next_expiry)

    def claim_of(self, pod: PodRecord) -> Claim | None:
        claim = claims.claim_of(pod, self.nodes, self.namespaces, evicted=pod.uid in self.being_evicted)
        return self.device_claims.charged(pod, claim)

    def lookup_for(self, gang: GangId) -> Lookup:
        """Return a lookup that makes the gang stale when an object that it looked for changes or appears."""

        def lookup(kind: ResourceKind, name: str) -> Json | None:
            namespace = "" if kind.kind in CLUSTER_SCOPED else gang.namespace
            self._dependencies.note(gang.key, (kind.group, kind.kind, namespace, name))
            return self.store.get(kind, gang.namespace, name)

        return lookup

    def policy_of(self, pods: Sequence[Json]) -> ResolvedPolicy:
        name, spec = chosen_spec(self.store, self.namespaces, pods)
        if name not in self._policies:
            self._policies[name] = apply_policy(name, spec, self.cluster, self.shadow)
        return self._policies[name]

    def reservation_is_open(self, name: str, now: float) -> bool:
        model = self.store.models(ReservationModel).get(name) if name else None
        return model is not None and (not model.spec.end or now < values.timestamp(model.spec.end))

    def can_evict(self, pods: Sequence[PodRecord]) -> bool:
        """Return whether evicting all these pods is harmless, because their controllers will replace them."""
        return would_be_remade(pods, self.store)

    def spares_of(self, key: str) -> tuple[str, ...]:
        """Return the spare nodes that the gang's record names."""
        return tuple(record.status.spares) if (record := self.records.get(key)) else ()

    def pods_of(self, holder: str) -> list[PodRecord]:
        return self.index.of_holder(holder)

    def live_pods(self, uids: Iterable[str]) -> list[PodRecord]:
        return [pod for pod in map(self.pods.get, uids) if pod and not pod.finished]


def _backups_of(namespace: str, workload: str) -> tuple[str, ...]:
    """Name the backup room that a workload's lost pods leave, as something that a gang can depend on."""
    return "backups", namespace, workload
