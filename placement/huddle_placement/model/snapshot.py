"""All that one planning pass is given, and all that it returns."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from huddle_placement.model.cluster import NODE, Level
from huddle_placement.model.gang import Gang, LatencyBound, Shape
from huddle_placement.model.ledger import Claim, LedgerView
from huddle_placement.model.plan import Decision
from huddle_placement.model.round_trips import RoundTrips
from huddle_placement.model.selectors import Selector
from huddle_placement.queue.fill import FillPolicy


@dataclass(frozen=True, slots=True)
class EvictionCandidate:
    """A holder that could be evicted, whole."""

    priority: int
    disruptions: Mapping[str, int] = field(default_factory=dict)  # pods it takes from each budget
    restart: Gang | None = None  # what would come back, if eviction is harmless to it


@dataclass(frozen=True, slots=True)
class MonitoredPod:
    """A released pod with a latency bound or a backup to look after."""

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


@dataclass(frozen=True, slots=True)
class Booking:
    """The nodes that a reservation has."""

    reservation: Reservation
    nodes: tuple[str, ...] = ()
    in_use: int = 0
    overlaps: str = ""  # the reservation that it is refused for
    contested: tuple[str, ...] = ()  # the nodes that both want


@dataclass(frozen=True, slots=True)
class Snapshot:
    room: LedgerView
    gangs: tuple[Gang, ...]
    stopwatch: Callable[[], float]
    reservations: tuple[Reservation, ...] = ()
    evictable: Mapping[str, EvictionCandidate] = field(default_factory=dict)  # by holder
    budgets: Mapping[str, int] = field(default_factory=dict)  # disruptions that each budget allows
    round_trips: tuple[RoundTrips, ...] = ()
    monitored: tuple[MonitoredPod, ...] = ()
    reoptimise: bool = False  # spend a solve on making the residents' backup room smaller
    explain: bool = True  # False: a waiting gang gets a bare reason, which is quicker


@dataclass(frozen=True, slots=True)
class Decisions:
    gangs: list[Decision]  # in queue order
    bookings: list[Booking]
    room: LedgerView  # with everything above charged
    backups: dict[str, str]  # new backup nodes for residents, by claim; empty where none is left
    drifted: dict[str, LatencyBound]  # residents that are out of a bound, by claim
    wake_at: float  # when time alone would change something
