"""What planning says about a gang: a placement with its proof, or a refusal with its facts."""

import enum
import math
from dataclasses import dataclass

from huddle_placement.model.cluster import Level
from huddle_placement.model.gang import Gang, PodPlacement
from huddle_placement.model.ledger import Claim, claim_for_seat


@dataclass(frozen=True, slots=True)
class Placed:
    gang: Gang
    spots: tuple[PodPlacement, ...]  # by rank
    spread: tuple[int, ...]  # domains used, by level
    lower_bound: tuple[int, ...]  # no placement's spread is less, compared level by level from the top
    optimal: bool
    kept: bool = False  # the spots are those already held
    waits_for_room: bool = False  # pods that are leaving must be gone before it is released
    victims: tuple[str, ...] = ()  # holders to evict
    cheapest_victims: bool = True  # proven
    seconds: float = 0.0

    def claims(self, now: float) -> list[Claim]:
        pods = zip(self.gang.pods, self.spots, strict=True)
        return [claim_for_seat(self.gang, pod, spot, now) for pod, spot in pods if not pod.fixed]


class Reason(enum.StrEnum):
    NEVER_FITS = "NeverFits"
    NO_ROOM = "InsufficientCapacity"
    NO_DOMAIN = "NoDomainFits"
    NOT_TOGETHER = "PodsDoNotFitTogether"
    PREFERRED = "WaitingForPreferredLevel"
    UNDECIDED = "SolveTimedOut"
    RESERVATION = "ReservationNotReady"
    ORIGIN = "OriginUnknown"
    NO_BACKUP = "NoBackupRoom"


class Cause(enum.Enum):
    """Why a node is of no use to a pod, in the order they are reported."""

    SELECTOR = enum.auto()
    TOO_SMALL = enum.auto()
    OUT_OF_RANGE = enum.auto()
    CORDONED = enum.auto()
    NOT_READY = enum.auto()
    FAULT = enum.auto()
    TAINT = enum.auto()
    RESERVED = enum.auto()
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
class Waiting:
    gang: Gang
    reason: Reason
    shortage: Shortage | None = None
    detail: str = ""
    fits_within: tuple[str, str] | None = (
        None  # it would run now with this level loosened to that, or to none
    )
    retry_at: float = math.inf  # time alone changes the answer then
    held_nodes: tuple[str, ...] = ()
    expected_start: float = math.inf
    seconds: float = 0.0


Decision = Placed | Waiting
