"""A Gang object as Huddle keeps it in memory."""

import re
from dataclasses import dataclass, field

from huddle_operator.api import gang as api
from huddle_operator.api import names
from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads.base import Owner, owner_of
from huddle_placement.model.cards import CardGrant
from huddle_placement.model.gang import PodPlacement
from huddle_placement.model.plan import EvictionCause
from huddle_placement.model.snapshot import EvictionCandidate

UID_PREFIX = 12  # this much of a pod's UID is stored with its seat
#: The first release ended these keys with a JobSet's attempt, a Volcano Job's version or the revision
#: of a LeaderWorkerSet or a Deployment.
_OLD_KEY = re.compile(
    r"([^/]*/Job(?:Set)?/[^/]+/[^/ ]*) \d*|([^/]*/(?:LeaderWorkerSet|Deployment)/[^/]+/)(?!alone-)[^/]+"
)


@dataclass(slots=True)
class Disturbance:
    """Why a gang makes one holder's pods go. It is not stored, so a new leader works it out again."""

    cause: EvictionCause
    victim: EvictionCandidate | None  # the holder as it was before its pods counted as leaving
    whole: bool = True  # all its pods go
    begun: bool = False  # some have been stopped
    inherited: bool = False  # an earlier leader decided it


@dataclass(slots=True)
class GangRecord:
    status: api.GangStatus = field(default_factory=api.GangStatus)
    entries: dict[str, api.Entry] = field(default_factory=dict)  # by seat
    may_move: frozenset[str] = frozenset()
    owner: Owner | None = None  # the workload that owns the Gang object
    disturbances: dict[str, Disturbance] = field(default_factory=dict)  # by the holder of each victim
    #: The earliest pin time seen on each unbound pod, by UID, so that editing the pod cannot put it off.
    pinned_at: dict[str, float] = field(default_factory=dict)
    maintenance: str = ""  # the warning about a window that the gang is in the way of

    @property
    def started(self) -> bool:
        return any(each.type == "Started" and each.status == "True" for each in self.status.conditions)

    def update(self, **fields: object) -> None:
        self.status = self.status.model_copy(update=fields)

    def assign(self, entries: dict[str, api.Entry]) -> None:
        if entries != self.entries:
            self.entries = entries
            self.update(assignment=api.pack(entries) if entries else "")


def gang_key(obj: Json) -> str:
    """Return the key of the gang that a Gang object records. It is always of the object's own namespace."""
    return _current_key(f"{obj['metadata'].get('namespace')}/{dig(obj, 'spec', 'id')}")


def _current_key(key: str) -> str:
    return (old[1] or old[2]) if (old := _OLD_KEY.fullmatch(key)) else key


def precedence(obj: Json) -> tuple[bool, str]:
    """Rank the objects of one gang, of which the first release stored one for each attempt. The highest counts."""
    return bool(dig(obj, "status", "assignment")), obj["metadata"].get("creationTimestamp") or ""


def record_from(obj: Json) -> GangRecord:
    status = api.Gang.parse(obj).status
    return GangRecord(status, api.unpack(status.assignment), approved_moves(obj), owner_of(obj))


def approved_moves(obj: Json) -> frozenset[str]:
    keys = (dig(obj, "metadata", "annotations", names.MAKE_ROOM) or "").split("\n")
    return frozenset(map(_current_key, filter(None, keys)))


def requested_move(obj: Json) -> tuple[str, ...]:
    """Return the nodes to which an administrator has asked that the gang be moved."""
    return tuple((dig(obj, "metadata", "annotations", names.MOVE_TO) or "").split())


def spot_of(entry: api.Entry) -> PodPlacement:
    return PodPlacement(entry.node, tuple(CardGrant._make(fields) for fields in entry.cards), entry.backup)


def entry_of(spot: PodPlacement, uid: str) -> api.Entry:
    return api.Entry(spot.node, uid[:UID_PREFIX], spot.backup, tuple((*grant,) for grant in spot.cards))
