"""Who holds what.

Everything that takes room is a Claim. A pod is charged once, under one kind after another:

    HELD ---pin---> PINNED ---kube-scheduler binds---> BOUND ---finishes or is deleted---> (gone)

The Ledger is the live record, which changes. A LedgerView is a copy that never changes, for planning.
"""

import enum
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat

import numpy as np

from huddle_placement.model.cards import CardGrant
from huddle_placement.model.cluster import Cluster, Ints, Memo, Resources, is_accelerator
from huddle_placement.model.gang import Gang, Pod, PodPlacement, PodTerm, Replica
from huddle_placement.model.layered import LayeredMap


class ClaimKind(enum.Enum):
    BOUND = "bound"
    PINNED = "pinned"
    HELD = "held"  # committed, for a pod not yet released
    STARVATION = "starvation"  # kept for a starving gang from `starts_at`; others may use it until then
    RESERVED = "reserved"  # the whole node, from `starts_at` to `ends_at`
    BACKUP = "backup"  # a lost pod's backup room, kept for its replacement


@dataclass(frozen=True, slots=True)
class Claim:
    id: str
    node: str
    resources: Resources
    holder: str  # a gang's key, or a reservation's name
    kind: ClaimKind = ClaimKind.BOUND
    namespace: str = ""
    workload: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    repels: tuple[PodTerm, ...] = ()  # its required anti-affinity
    cards: tuple[CardGrant, ...] = ()
    backup: str = ""  # the node that keeps room for it
    milli_cards: int = 0  # how much of their cards the grants are, where that is known
    starts_at: float = -math.inf
    ends_at: float = math.inf
    leaving: bool = False  # being deleted or evicted
    permanent: bool = False  # a daemon: waiting will not free it
    replica: Replica | None = None
    team: str = ""  # as `Gang.team`
    needs: tuple[Hashable, ...] = ()  # what any other rule charges to the node; see `Shape.needs`

    @property
    def is_pod(self) -> bool:
        return self.kind in (ClaimKind.BOUND, ClaimKind.PINNED, ClaimKind.HELD)

    def is_overdue(self, now: float) -> bool:
        """Return whether the pod has run past its declared duration, or is stuck terminating."""
        return self.ends_at < now and self.kind in (ClaimKind.BOUND, ClaimKind.PINNED)

    def expected_end(self, now: float) -> float:
        """Return when the room comes free. That is unknown, and so infinite, for a pod that is overdue."""
        return math.inf if self.is_overdue(now) else self.ends_at

    @property
    def milli_gpus(self) -> int:
        if self.cards or self.milli_cards:
            return self.milli_cards or sum(10 * grant.cores for grant in self.cards)
        return 1000 * sum(amount for name, amount in self.resources if is_accelerator(name))


def seat_claim_id(gang: str, seat: str) -> str:
    return f"{gang} {seat}"


def claim_for_seat(
    gang: Gang, pod: Pod, spot: PodPlacement, now: float, kind: ClaimKind = ClaimKind.HELD
) -> Claim:
    """Return the claim that keeps a place for a pod."""
    return Claim(
        seat_claim_id(gang.key, pod.seat),
        spot.node,
        pod.shape.requests,
        gang.key,
        kind,
        gang.namespace,
        gang.workload,
        pod.labels,
        pod.shape.anti_affinity,
        spot.cards,
        spot.backup,
        ends_at=now + gang.duration,
        replica=gang.replica,
        team=gang.team,
        needs=pod.shape.needs,
    )


def backup_room(backed_up: Iterable[Claim]) -> Counter[str]:
    """Return the room that a backup node needs to take in these pods from any one failed node."""
    by_host: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for claim in backed_up:
        by_host[claim.node].update(dict(claim.resources))
    room: Counter[str] = Counter()
    for amounts in by_host.values():
        room |= amounts
    return room


@dataclass(frozen=True)
class Load:
    """What is on one node."""

    claims: tuple[Claim, ...] = ()
    backed_up: tuple[Claim, ...] = ()  # claims on other nodes that have this one as their backup
    used: Mapping[str, int] = field(default_factory=dict)

    def plus(self, node: str, added: Iterable[Claim]) -> "Load":
        """Return the node's load with more claims, each of which is on the node or has it as its backup."""
        claims, backed_up, used = list(self.claims), list(self.backed_up), dict(self.used)
        for claim in added:
            (claims if claim.node == node else backed_up).append(claim)
            if claim.node == node and claim.kind is not ClaimKind.BACKUP:
                for name, amount in claim.resources:
                    used[name] = used.get(name, 0) + amount
        if len(backed_up) > len(self.backed_up):
            for name, amount in (backup_room(backed_up) - backup_room(self.backed_up)).items():
                used[name] = used.get(name, 0) + amount
        return Load(tuple(claims), tuple(backed_up), used)

    @property
    def grants(self) -> list[CardGrant]:
        return [grant for claim in self.claims for grant in claim.cards]

    @cached_property
    def digest(self) -> int:
        """A hash of all about the claims that bears on where other pods can go."""
        return sum(
            hash(
                (
                    c.id,
                    c.node,
                    c.resources,
                    c.cards,
                    c.needs,
                    c.backup,
                    c.leaving,
                    c.repels,
                    *c.labels.items(),
                )
            )
            for c in self.claims
        )


_EMPTY = Load()
_MOST_USED = 2**62
PLENTY = 1 << 20  # more pods than any gang has; a node's capacity for a pod that asks for nothing
_Usage = tuple[Ints, list[Mapping[str, int]]]  # some nodes' places in the cluster, and what is used on each


class LedgerView(Memo):
    """The claims on a cluster at one moment."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__()
        self.cluster = cluster
        self._loads: dict[str, Load] = {}
        self._free: dict[str, Ints] = {}
        #: By id, the claims that are no pod's, or whose pod repels others, is leaving or has a backup.
        self.special_claims: dict[str, Claim] = {}
        #: By id, the claims of seats whose pods are not yet released.
        self.held: LayeredMap[Claim] = LayeredMap()
        #: What the teams use here, or in the view that this was made from. See `teams.usage`.
        self.usage: object = None
        self._daemons: list[LedgerView] = []  # shared by all views with the same permanent claims

    def load(self, node: str) -> Load:
        return self._loads.get(node, _EMPTY)

    def loads(self) -> list[Load]:
        """Return the load of each node of the cluster. Do not change the list."""
        return self.memo("loads", lambda: list(map(self._loads.get, self.cluster.index, repeat(_EMPTY))))

    def claims(self) -> Iterator[Claim]:
        return (claim for load in self._loads.values() for claim in load.claims)

    @property
    def digest(self) -> int:
        """A hash that is equal for views with the same claims, however they came about."""
        return self.memo("digest", lambda: sum(load.digest for load in self._loads.values()))

    def has_in_total(self, demand: Mapping[str, int]) -> bool:
        """Return whether that much is free on all nodes together."""
        return all(amount <= self.free_in_total(name) for name, amount in demand.items())

    def free_in_total(self, resource: str) -> float:
        return self.memo(
            ("all free", resource), lambda: float(np.maximum(self.free(resource), 0).sum(dtype=float))
        )

    def room_for(self, requests: Resources) -> Ints:
        """Return how many times over each node has these amounts free."""

        def derive() -> Ints:
            pods: Ints = np.full(len(self.cluster), PLENTY)
            for name, amount in requests:
                np.minimum(pods, self.free(name) // amount, out=pods)
            return np.maximum(pods, 0)

        return self.memo(("room for", requests), derive)

    def free(self, resource: str) -> Ints:
        """Return what is free on each node. It is negative where a node is overcommitted."""
        if resource not in self._free:
            usage = self.memo("usage", lambda: self._usage(self._loads))
            self._free[resource] = self._patched(self.cluster.allocatable(resource), resource, usage)
        return self._free[resource]

    def change(self, add: Iterable[Claim] = (), remove: Iterable[Claim] = ()) -> "LedgerView":
        """Return a view without the claims in `remove`, and with those in `add`."""
        gone = {claim.id: claim for claim in remove}
        added = list(add)
        if not gone and not added:
            return self
        room = self.on(self.cluster)
        if any(claim.permanent for claim in (*gone.values(), *added)):
            room._daemons = []
        room._reindex(gone, added)
        loads = self._changed_loads(gone, added)
        room._loads.update(loads)
        for node in (node for node, load in loads.items() if not (load.claims or load.backed_up)):
            del room._loads[node]
        if known := list(self._free.items()):
            usage = self._usage(loads)
            room._free = {name: self._patched(free, name, usage) for name, free in known}
        return room

    def _changed_loads(self, gone: Mapping[str, Claim], added: Iterable[Claim]) -> dict[str, Load]:
        """Return the new load of each node that the change touches."""
        losing = dict.fromkeys(node for claim in gone.values() for node in (claim.node, claim.backup) if node)
        gains: dict[str, list[Claim]] = {node: [] for node in losing}
        for claim in added:
            if claim.node:
                gains.setdefault(claim.node, []).append(claim)
            if claim.backup and claim.backup != claim.node:
                gains.setdefault(claim.backup, []).append(claim)
        loads = {}
        for node, claims in gains.items():
            load = self.load(node)
            if node in losing:
                load, claims = (
                    _EMPTY,
                    [c for c in (*load.claims, *load.backed_up) if c.id not in gone] + claims,
                )
            loads[node] = load.plus(node, claims)
        return loads

    def _reindex(self, gone: Iterable[str], added: Iterable[Claim]) -> None:
        held: dict[str, Claim | None] = {}
        for claim_id in gone:
            self.special_claims.pop(claim_id, None)
            if claim_id in self.held:
                held[claim_id] = None
        for claim in added:
            if claim.kind is ClaimKind.HELD:
                held[claim.id] = claim
            if not claim.is_pod or claim.repels or claim.leaving or claim.backup:
                self.special_claims[claim.id] = claim
        if held:
            self.held = self.held.updated(held)

    def on(self, cluster: Cluster) -> "LedgerView":
        """Return the same claims on another set of nodes."""
        room = LedgerView(cluster)
        room._loads, room.held = self._loads.copy(), self.held
        room.special_claims = self.special_claims.copy()
        room._daemons, room.usage = self._daemons, self.usage
        return room

    def daemons_only(self, cluster: Cluster) -> "LedgerView":
        """Return a view of only the permanent claims, on those nodes."""
        known = next((room for room in self._daemons if room.cluster is cluster), None)
        if known is None:
            known = LedgerView(cluster).change(claim for claim in self.claims() if claim.permanent)
            # Two are kept, as callers ask in turn about the real nodes and about those nodes mended.
            self._daemons[:] = [*self._daemons[-1:], known]
        return known

    def _usage(self, loads: Mapping[str, Load]) -> _Usage:
        index = self.cluster.index
        known = [node for node in loads if node in index]
        return np.array([index[node] for node in known], np.int64), [loads[node].used for node in known]

    def _patched(self, free: Ints, resource: str, usage: _Usage) -> Ints:
        rows, used = usage
        amounts = [each.get(resource, 0) for each in used]
        if max(amounts, default=0) > _MOST_USED:
            amounts = [min(amount, _MOST_USED) for amount in amounts]
        free = free.copy()
        free[rows] = self.cluster.allocatable(resource)[rows] - np.array(amounts, np.int64)
        return free


class Ledger:
    """The live record of claims. It is not thread-safe, so its owner hands views of it to whoever plans."""

    def __init__(self) -> None:
        self.claims: dict[str, Claim] = {}
        self._room = LedgerView(Cluster(()))
        self._stale: dict[str, Claim | None] = {}  # by changed id: the claim that `_room` still has

    def put(self, claim: Claim) -> bool:
        """Add or replace a claim, and return whether that changed anything."""
        old = self.claims.get(claim.id)
        if old == claim:
            return False
        self._stale.setdefault(claim.id, old)
        self.claims[claim.id] = claim
        return True

    def drop(self, claim_id: str) -> bool:
        old = self.claims.pop(claim_id, None)
        if old and self._stale.setdefault(claim_id, old) is None:
            del self._stale[claim_id]
        return old is not None

    def room(self, cluster: Cluster) -> LedgerView:
        if cluster is not self._room.cluster:
            self._room = self._room.on(cluster)
        added = [self.claims[claim_id] for claim_id in self._stale if claim_id in self.claims]
        self._room = self._room.change(added, filter(None, self._stale.values()))
        self._stale = {}
        return self._room
