"""All that one planning pass is given."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from huddle_placement.model.cluster import NODE, Cluster, Level, Mask
from huddle_placement.model.fill import FillPolicy
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.history import History
from huddle_placement.model.ledger import Claim, ClaimKind, LedgerView
from huddle_placement.model.round_trips import RoundTrips
from huddle_placement.model.selectors import Selector
from huddle_placement.model.teams import PastUse, Teams


@dataclass(frozen=True, slots=True)
class EvictionCandidate:
    """What is known of a holder that could be evicted."""

    priority: int
    disruptions: Mapping[str, int] = field(default_factory=dict)  # pods it takes from each budget
    restart: Gang | None = None  # what would come back, if it can be stopped without harm
    started: float = math.inf  # when its present run began; infinite if none of its pods has a node
    would_fail: bool = False  # stopping it ends it for good
    fragile: bool = False  # its owner allows for no restart, so it is never moved for another's sake
    restart_cost: float = math.inf  # as `Gang.restart_cost`
    min_run_time: float = 0.0  # the seconds of a run during which nothing may disturb it
    team: str = ""  # the Team that it ran under, if that is on record
    nodes: tuple[str, ...] = ()  # where each pod of `restart` runs now, by rank
    surplus: tuple[tuple[str, ...], ...] = ()  # the claims of each step that it can run without, from the top

    @property
    def protected_until(self) -> float:
        """The time from which it may be disturbed."""
        return (
            self.started + self.min_run_time if self.min_run_time and self.started < math.inf else -math.inf
        )

    @property
    def may_be_moved(self) -> bool:
        """Whether its owner lets Huddle restart it elsewhere, and it would come back."""
        comes_back = self.restart is not None and not self.restart.policy.shadow
        return comes_back and self.restart_cost < math.inf and not self.fragile

    def lost_seconds(self, now: float) -> float:
        """Return the time that it would lose by a stop now: its restart cost, or else its whole run so far."""
        if self.started == math.inf:
            return 0.0
        return self.restart_cost if self.restart_cost < math.inf else max(now - self.started, 0.0)


@dataclass(frozen=True, slots=True)
class MonitoredPod:
    """A released pod whose latency bound or backup node Huddle keeps checking."""

    claim: Claim
    gang: Gang
    shape: Shape


@dataclass(frozen=True, slots=True)
class Reservation:
    name: str
    namespaces: frozenset[str]
    count: int
    named: tuple[str, ...] = ()  # the nodes asked for by name
    current: tuple[str, ...] = ()  # the nodes it was last given
    selector: Selector | None = None
    levels: tuple[Level, ...] = (NODE,)
    required: Level | None = None
    start: float = -math.inf
    end: float = math.inf
    created: float = 0.0
    fill: FillPolicy | None = None
    maintenance: bool = False  # it has all the nodes that it names or selects, and no gang may use them

    def overlaps(self, other: "Reservation") -> bool:
        return self.start < other.end and other.start < self.end

    def members(self, room: LedgerView, node: str) -> list[Claim]:
        """Return the claims on the node that are of pods of the reservation's namespaces."""
        claims = room.load(node).claims
        return [c for c in claims if c.is_pod and not c.permanent and c.namespace in self.namespaces]


@dataclass(frozen=True, slots=True)
class Occupant:
    """A holder on the nodes of a maintenance window, which will not have ended when the window opens."""

    holder: str
    nodes: tuple[str, ...]
    ends_at: float
    moves_at: float = math.inf  # when Huddle will move it
    obstacle: str = ""  # why it cannot be moved in time, although it has a restart cost

    @property
    def stays(self) -> bool:
        """Whether it will still be there when the window opens, as things stand."""
        return bool(self.obstacle) or self.moves_at == math.inf


@dataclass(frozen=True, slots=True)
class Spares:
    """The idle nodes that are kept for a placed gang."""

    gang: Gang
    nodes: tuple[str, ...] = ()

    def has_owner(self, room: LedgerView) -> bool:
        """Return whether the gang still has room of its own. Its spares go with the last of that."""
        return any(c.holder == self.gang.key for pod in self.gang.pods for c in room.load(pod.node).claims)


@dataclass(frozen=True, slots=True)
class Booking:
    """The nodes that a reservation has."""

    reservation: Reservation
    nodes: tuple[str, ...] = ()
    in_use: int = 0
    overlaps: str = ""  # the reservation that it is refused for
    contested: tuple[str, ...] = ()  # the nodes that both want
    occupants: tuple[Occupant, ...] = ()  # of a maintenance window

    def mask(self, cluster: Cluster) -> Mask:
        return cluster.memo(("booked", self.nodes), lambda: cluster.named(self.nodes))

    def claims(self) -> list[Claim]:
        name, start, end = self.reservation.name, self.reservation.start, self.reservation.end
        return [
            Claim(f"{name} reserves {node}", node, (), name, ClaimKind.RESERVED, starts_at=start, ends_at=end)
            for node in self.nodes
        ]


@dataclass(frozen=True)
class Snapshot:
    room: LedgerView
    gangs: tuple[Gang, ...]  # those with pods to place
    stopwatch: Callable[[], float]  # seconds; read only for time limits and timings
    reservations: tuple[Reservation, ...] = ()
    evictable: Mapping[str, EvictionCandidate] = field(default_factory=dict)  # by holder
    budgets: Mapping[str, int] = field(default_factory=dict)  # disruptions that each budget allows
    round_trips: tuple[RoundTrips, ...] = ()
    monitored: tuple[MonitoredPod, ...] = ()
    movable: frozenset[str] = frozenset()  # the claims of monitored pods that may be moved if out of bounds
    spares: tuple[Spares, ...] = ()  # of each gang that asks for some, as last recorded
    #: The running gangs that an administrator wants moved, each with the nodes for it.
    requested_moves: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    growing: tuple[Gang, ...] = ()  # the elastic gangs that run below their full size, and need no repair
    reoptimise: bool = False  # spend a solve on making the monitored pods' backup room smaller
    explain: bool = True  # False: a waiting gang gets a bare reason, which is quicker
    first_try: float = math.inf  # seconds; a solve that needs longer is handed back, to run on a worker
    teams: Teams | None = None
    past_use: PastUse = field(default_factory=dict)  # give a new mapping when it changes
    partial: bool = False  # `gangs` is only a part of the queue
    ordering: tuple[Gang, ...] = ()  # the waiting gangs that have an order for new nodes
    history: History = field(default_factory=History)

    def can_recall(self, claim: Claim, now: float) -> bool:
        """Return whether the claim's holder may be stopped, if it has borrowed a spare node."""
        victim = self.evictable.get(claim.holder)
        overdue = claim.is_overdue(now) and not claim.leaving
        return victim is not None and (victim.may_be_moved or (overdue and not victim.would_fail))

    @cached_property
    def restartable(self) -> list[Gang]:
        """The running gangs that have a restart cost, and so may be moved, as each would come back."""
        return [each.restart for each in self.evictable.values() if each.restart and each.may_be_moved]

    @cached_property
    def shrinkable(self) -> list[str]:
        """The holders that run with more pods than they need."""
        return [holder for holder, each in self.evictable.items() if each.surplus]

    @cached_property
    def lowest_priority(self) -> float:
        """The priority of the cheapest holder that could be evicted."""
        return min((candidate.priority for candidate in self.evictable.values()), default=math.inf)

    @cached_property
    def protections(self) -> list[tuple[float, str]]:
        """When each minimum run time ends or ended, with its holder. The earliest comes first."""
        return sorted((each.protected_until, h) for h, each in self.evictable.items() if each.min_run_time)
