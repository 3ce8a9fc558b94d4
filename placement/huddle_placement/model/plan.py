"""What planning says about a gang: a placement with its proof, or a refusal with its facts."""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from huddle_placement.model.cluster import Level, Mask
from huddle_placement.model.gang import Gang, LatencyBound, PodPlacement
from huddle_placement.model.ledger import Claim, ClaimKind, claim_for_seat
from huddle_placement.model.selectors import Selector
from huddle_placement.model.snapshot import Booking, Spares
from huddle_placement.model.teams import Path


class EvictionCause(enum.StrEnum):
    PREEMPTED = "Preempted"
    RECLAIMED = "Reclaimed"
    MOVED = "Moved"


#: What users are told in place of the cause, when a gang gives up some pods and runs on.
SHRUNK = "Shrunk"


def is_shrink(cause: EvictionCause, *, whole: bool) -> bool:
    """Return whether the holder is left smaller. A single pod that is moved comes back."""
    return not whole and cause is not EvictionCause.MOVED


class Motive(enum.StrEnum):
    """What makes an eviction necessary, where that is not another gang's wish for the room."""

    BROKEN = "Broken"  # its lost pods cannot be replaced beside the rest
    MAINTENANCE = "Maintenance"  # its nodes are to be emptied
    SPARE = "SpareRecalled"  # it has borrowed a spare node that the owner now needs


@dataclass(frozen=True, slots=True)
class Eviction:
    """The claims that a holder is to give up."""

    holder: str
    cause: EvictionCause
    claims: tuple[Claim, ...]
    whole: bool = True  # False: the holder's other pods stay
    destination: "Placed | None" = None  # where a moved holder restarts; that room is held for it at once
    gain: float = 0.0  # the GPU-seconds that this move and those made with it are expected to save, net
    motive: Motive | None = None
    for_guarantee: bool = False  # it is moved for a gang that a team's guarantee covers, and for no gain

    @property
    def is_automatic(self) -> bool:
        """Whether it is a move that Huddle chose to make, and so counts against `maxMovesPerHour`."""
        return self.gain > 0 or self.for_guarantee

    @property
    def shrinks(self) -> bool:
        return is_shrink(self.cause, whole=self.whole)

    def destination_claims(self, now: float) -> list[Claim]:
        claims = self.destination.claims(now) if self.destination else ()
        return [replace(claim, id=f"{claim.id} (moved)") for claim in claims]


@dataclass(frozen=True, slots=True)
class Placed:
    """A placement of a gang, with how good it is proven to be and who must go for it."""

    gang: Gang
    spots: tuple[PodPlacement, ...]  # by rank
    spread: tuple[int, ...]  # domains used, by level
    lower_bound: tuple[int, ...]  # no placement's spread is less, compared level by level from the top
    optimal: bool
    kept: bool = False  # the spots are those already held
    waits_for_room: bool = False  # pods that are leaving must be gone before it is released
    evictions: tuple[Eviction, ...] = ()
    cheapest_victims: bool = True  # whether that is proven
    victims_gap: float | None = None  # if not, the most that cheaper ones could save, as a share of the cost
    completed: bool = False  # the rules have added all that it needs; see `Rule.complete`
    spared: str = ""  # a domain where it would be tighter, and which it leaves to later gangs
    seconds: float = 0.0

    @property
    def victims(self) -> tuple[str, ...]:
        return tuple(eviction.holder for eviction in self.evictions)

    @property
    def is_new(self) -> bool:
        """Whether the gang is placed from nothing in free room, so that the pass may still move it."""
        return not (self.gang.replaces or self.gang.spares or self.waits_for_room or self.gang.policy.shadow)

    def claims(self, now: float, kind: ClaimKind = ClaimKind.HELD) -> list[Claim]:
        pods = zip(self.gang.pods, self.spots, strict=True)
        return [claim_for_seat(self.gang, pod, spot, now, kind) for pod, spot in pods if not pod.fixed]


class Reason(enum.StrEnum):
    NEVER_FITS = "NeverFits"
    NO_ROOM = "InsufficientCapacity"
    NO_DOMAIN = "NoDomainFits"
    NOT_TOGETHER = "PodsDoNotFitTogether"
    PREFERRED = "WaitingForPreferredLevel"
    WAIT_PAYS = "WaitingForBetterPlacement"
    UNDECIDED = "SolveTimedOut"
    SOLVING = "Solving"
    OVER_LIMIT = "OverLimit"
    RESERVATION = "ReservationNotReady"
    ORIGIN = "OriginUnknown"
    NO_BACKUP = "NoBackupRoom"
    PREEMPTED = "Preempted"
    MOVED = "Moved"
    REJECTED = "PlanRejected"
    INTERNAL_ERROR = "InternalError"


#: The reasons for waiting that more room, or room in other places, could cure.
SHORT_OF_ROOM = (Reason.NO_ROOM, Reason.NO_DOMAIN, Reason.NOT_TOGETHER, Reason.UNDECIDED)


class Cause(enum.Enum):
    """Why a node is of no use to a pod. A node is reported under the first of these that applies."""

    SELECTOR = enum.auto()
    TOO_SMALL = enum.auto()
    OUT_OF_RANGE = enum.auto()
    CORDONED = enum.auto()
    NOT_READY = enum.auto()
    FAULT = enum.auto()
    TAINT = enum.auto()
    LIMIT = enum.auto()
    RESERVED = enum.auto()
    SPARE = enum.auto()
    ORDERED = enum.auto()
    OTHER_PODS = enum.auto()
    HELD = enum.auto()
    BUSY = enum.auto()
    CARDS = enum.auto()


@dataclass(frozen=True, slots=True)
class Obstacle:
    cause: Cause
    detail: str
    nodes: tuple[str, ...]
    gain: int = 0  # how many more pods would fit with only this out of the way


@dataclass(frozen=True, slots=True)
class Shortage:
    """Some of a gang's pods need more than the best place for them has."""

    need: int
    have: int
    whole_nodes: bool  # one pod fills a node, so the counts are of nodes too
    seat: str = ""  # one of the pods, if they are not the whole gang
    level: Level | None = None  # they must share a domain of this level
    domain: str = ""  # the best one
    segment: tuple[int, Level] | None = None  # `have` counts whole segments' pods only
    obstacles: tuple[Obstacle, ...] = ()
    blockers: tuple[str, ...] = ()  # holders whose end would be enough, or else all in the way
    blockers_suffice: bool = False


@dataclass(frozen=True, slots=True)
class Payoff:
    """Why a gang that could run now waits for fewer domains. Both amounts are expected seconds."""

    level: Level
    domains: int
    wait: float
    saving: float
    until: float  # it takes what there is by this time


@dataclass(frozen=True, slots=True)
class Overrun:
    """A team's limit that a gang would pass. The amounts are as in `model.teams`."""

    team: str
    pool: Selector
    resource: str
    limit: int
    used: int
    wanted: int


@dataclass(frozen=True, slots=True)
class Waiting:
    """A refusal: why a gang is not placed, or why a proposal for it is not admitted."""

    gang: Gang
    reason: Reason
    shortage: Shortage | None = None
    detail: str = ""
    #: The gang would run now if its rule on the first level were on the second, or were dropped.
    fits_within: tuple[str, str] | None = None
    retry_at: float = math.inf  # time alone changes the answer then
    retry_in_pass: bool = False  # a later decision of the same pass may change the answer
    unexplained: bool = False  # the gang is proven not to fit, and the cause is still to be found
    unsure: bool = False  # time ran out on part of the explanation
    held_nodes: tuple[str, ...] = ()
    expected_start: float = math.inf
    overdue: tuple[Claim, ...] = ()  # a claim of each holder in its way that should have ended by now
    protected: tuple[float, str] | None = None  # when the next holder becomes old enough to evict, and who
    patient_until: float = math.inf  # it could reclaim room now, but waits until then for gangs to end
    unmoved: str = ""  # why a broken gang that has a restart cost is not restarted elsewhere
    payoff: Payoff | None = None
    overrun: Overrun | None = None
    behind: str = ""  # a starving gang of its team that waits under a limit; `overrun` is then that gang's
    error: Exception | None = None  # for the caller to log, as this package cannot
    seconds: float = 0.0


Decision = Placed | Waiting


@dataclass(frozen=True, slots=True, eq=False)
class StarvationHold:
    """Room that is kept for a waiting gang. Gangs behind it in the queue may use it until `start`."""

    start: float  # infinite if a pod in the way has no known end
    claims: tuple[Claim, ...]
    not_before: float = -math.inf  # the start of an earlier hold that it queues behind
    for_team: bool = False  # the gang's team is owed the room; the gang itself need not starve
    open_to: Path | None = None  # a team whose gangs may use the room all the same

    @property
    def holder(self) -> str:
        return self.claims[0].holder

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(claim.node for claim in self.claims))

    def binds(self, gang: Gang, now: float) -> bool:
        return now + gang.duration > (self.not_before if self.start == math.inf else self.start)


@dataclass(frozen=True, slots=True, eq=False)
class SearchClaim:
    """While a worker searches for a gang's placement, gangs of a priority below this keep off its nodes."""

    holder: str
    nodes: Mask
    below_priority: float  # if this is finite, it binds only the gangs of the same team
    team: Path = ()


@dataclass(frozen=True, slots=True)
class Proposal:
    """A change that an action offers. `admit` accepts all of it or none."""

    gang: Gang | None = None  # on whose behalf, if it is about one gang
    plans: tuple[Placed, ...] = ()  # new placements, and revisions of this pass's earlier ones
    evictions: tuple[Eviction, ...] = ()  # besides those of the plans
    holds: tuple[StarvationHold, ...] = ()
    searching: tuple[SearchClaim, ...] = ()
    bookings: tuple[Booking, ...] = ()
    spares: tuple[Spares, ...] = ()
    revised: tuple[Claim, ...] = ()  # claims of running pods, with another backup node
    drifted: Mapping[str, LatencyBound] = field(default_factory=dict)  # pods out of a bound, by claim
    wake_at: float = math.inf  # time alone would change it then

    @property
    def all_evictions(self) -> tuple[Eviction, ...]:
        return (*self.evictions, *(eviction for plan in self.plans for eviction in plan.evictions))

    @staticmethod
    def of(plan: Placed) -> "Proposal":
        return Proposal(plan.gang, (plan,))

    def rejected(self, why: str) -> Waiting:
        return Waiting(self.gang or _NOBODY, Reason.REJECTED, detail=why)


_NOBODY = Gang("", "", "", ())
