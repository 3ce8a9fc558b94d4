"""What building a gang needs to know about the rest of the cluster. ClusterCache provides it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from huddle_operator.gangs.allowances import Allowances
from huddle_operator.gangs.records import GangRecord
from huddle_operator.raw import Json
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.policy import ResolvedPolicy
from huddle_operator.read.selectors import Namespaces
from huddle_operator.read.workloads.base import GangId, Lookup
from huddle_operator.read.workloads.table import Table
from huddle_placement.model.cluster import Cluster
from huddle_placement.model.ledger import Claim


class Nodes(Protocol):
    @property
    def hami(self) -> bool:
        """Whether a plain GPU request asks for a card that HAMi shares."""

    @property
    def slotted(self) -> tuple[str, ...]:
        """The HAMi nodes that a plain GPU request must avoid, where other nodes have plain GPUs."""


class Backups(Protocol):
    def take_over_backup(self, pod: PodRecord) -> Claim | None:
        """Return the backup room that a lost pod of the same workload left for this one, if any."""


class Teams(Protocol):
    def check_member(self, namespace: str, name: str) -> None:
        """Raise InputError if there are Teams, and the one named does not select the namespace."""


class Inputs(Protocol):
    @property
    def live(self) -> bool:
        """Whether this is a whole cluster, so that an object which is not found does not exist."""

    @property
    def quiet_seconds(self) -> float:
        """How long a gang of unknown size waits for further pods."""

    @property
    def kinds(self) -> Table: ...

    @property
    def cluster(self) -> Cluster: ...

    @property
    def nodes(self) -> Nodes: ...

    @property
    def backups(self) -> Backups: ...

    @property
    def allowances(self) -> Allowances: ...

    @property
    def teams(self) -> Teams: ...

    @property
    def namespaces(self) -> Namespaces: ...

    @property
    def records(self) -> Mapping[str, GangRecord]:
        """The stored records, by gang key."""

    @property
    def arrivals(self) -> Mapping[str, int]:
        """The order in which gangs were first seen, by gang key."""

    @property
    def last_change(self) -> Mapping[str, float]:
        """When a gated pod of each gang last came or went, by gang key."""

    @property
    def being_evicted(self) -> Collection[str]:
        """The UIDs of the pods that Huddle has decided to evict."""

    def lookup_for(self, gang: GangId) -> Lookup:
        """Return a lookup that has the gang built again when an object that it looked for changes."""

    def policy_of(self, pods: Sequence[Json]) -> ResolvedPolicy:
        """Return the policy that covers these pods."""

    def claim_of(self, pod: PodRecord) -> Claim | None:
        """Return the room that the pod takes, or None if it has no node or has finished."""

    def can_evict(self, pods: Sequence[PodRecord]) -> bool:
        """Return whether these pods' controllers would replace them all and carry on."""

    def reservation_is_open(self, name: str, now: float) -> bool:
        """Return whether the reservation exists and has not ended."""
