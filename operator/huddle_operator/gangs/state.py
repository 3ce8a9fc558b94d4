"""All that is known of one gang at one moment."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from huddle_operator.api.gang import Absence, Entry, Granted, Hold, Standing
from huddle_operator.gangs.seats import Seat
from huddle_operator.raw import Json
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.policy import ResolvedPolicy
from huddle_operator.read.workloads.base import GangId
from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import Claim, ClaimKind
from huddle_placement.model.snapshot import MonitoredPod


class NotReadyReason(NamedTuple):
    """Why a gang is not put to the planner."""

    reason: str
    message: str
    phase: str = "Waiting"


class Promise(NamedTuple):
    """What the gang's record is to say about its room. See `promises`."""

    as_it_stands: Granted | None
    if_placed: Granted
    hold: Hold | None


@dataclass(slots=True)
class GangState:
    id: GangId
    workload: tuple[str, str]  # kind and name
    owner: Json | None = None  # what owns its Gang object
    size: int | None = None
    seats: list[Seat] = field(default_factory=list)  # in the order of `gang.pods`
    min_size: int | None = None  # of an elastic gang
    left_out: list[Seat] = field(default_factory=list)  # the seats that an elastic gang does without for now
    shrinks: bool = True  # False: its controller stops all its pods if one is evicted
    applied: ResolvedPolicy | None = None
    gang: Gang | None = None
    not_ready: NotReadyReason | None = None
    claims: dict[str, Claim] = field(default_factory=dict)
    monitored: list[MonitoredPod] = field(default_factory=list)
    overdue: list[PodRecord] = field(default_factory=list)  # pinned, and unbound past the deadline
    pinned_at: dict[str, float] = field(default_factory=dict)  # of the unbound pods, by UID
    promise: Promise | None = None
    missing: int = 0  # pods that are gone, with no template to expect new ones from
    unmodelled: list[str] = field(default_factory=list)
    wake_at: float = math.inf
    standing: Standing | None = None
    absence: Absence | None = None  # set while it keeps room or holds from its last run; see `absence`
    away: NotReadyReason | None = None  # why it lacks the pods for its next run
    lapsed: dict[str, Entry] = field(default_factory=dict)  # its record's entries that hold no room any more

    @property
    def pods(self) -> list[PodRecord]:
        """The pods in its seats. None of them has finished or is being deleted."""
        return [seat.pod for seat in self.seats if seat.pod]

    @property
    def released(self) -> list[PodRecord]:
        return [pod for pod in self.pods if not pod.gated]

    @property
    def full_size(self) -> int:
        return max(self.size or 0, len(self.seats) + len(self.left_out))

    def seats_of(self, gang: Gang) -> list[Seat]:
        """Return the seat of each of the gang's pods. A pass may have made an elastic gang larger."""
        if not gang.resized_from:
            return self.seats
        by_key = {seat.key: seat for seat in (*self.seats, *self.left_out)}
        return [by_key[pod.seat] for pod in gang.pods]

    @property
    def could_grow(self) -> bool:
        gang = self.gang
        return bool(gang and gang.elastic and gang.elastic.steps and not (self.not_ready or gang.unplaced))

    @property
    def priority(self) -> int:
        return max(
            (pod.priority for pod in self.pods), default=self.standing.priority if self.standing else 0
        )

    @property
    def keeps_room(self) -> bool:
        """Whether its record's entries stay, although none of its pods runs and it may be unable to start."""
        return self.absence is not None

    @property
    def kept_nodes(self) -> list[str]:
        return sorted({claim.node for claim in self.claims.values() if claim.kind is ClaimKind.HELD})

    @property
    def needs_placing(self) -> bool:
        return self.gang is not None and self.not_ready is None and bool(self.gang.unplaced)
