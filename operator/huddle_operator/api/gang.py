"""Gang: Huddle's record of one job's placement. Writing its assignment is the commit point."""

import base64
import zlib
from typing import ClassVar, NamedTuple

import orjson
from pydantic import Field

from huddle_operator.api.base import Column, CustomResource, Model, Status, Time
from huddle_operator.errors import InputError

#: etcd refuses objects over 1.5 MiB; this leaves room for the rest of the record.
MAX_ASSIGNMENT_BYTES = 1_000_000
#: A Gang stores its exact place in the queue up to this number, and a round number beyond it.
EXACT_QUEUE_POSITIONS = 20
#: Shadow mode names at most this many nodes of a placement.
MOST_SHADOW_NODES = 256
_FORMAT = "1:"
# The limits on an unpacked assignment leave room for 10,000 pods with 16 cards each.
_MAX_BYTES = 24 * 2**20
_MAX_ROWS = 100_000
_MAX_CARDS = 200_000
_MAX_LISTS = 1 + 2 * _MAX_ROWS + _MAX_CARDS
_MAX_VALUES = 5 * _MAX_ROWS + 8 * _MAX_CARDS
_BYTES_PER_LIST = 100
#: The most that a valid assignment weighs; see `weight_of`.
MAX_ASSIGNMENT_WEIGHT = _MAX_BYTES + _BYTES_PER_LIST * _MAX_LISTS
_CARD_TYPES = (str, int, int, int, int, int, str, str)  # the fields of a card grant
_LEAST_CARD_FIELDS = 5


class Entry(NamedTuple):
    """Where one seat of a gang is placed."""

    node: str
    pod: str = ""  # the start of the UID of the pod it was planned for; empty if planned from a template
    backup: str = ""  # the node that keeps room for it
    cards: tuple[tuple[str | int, ...], ...] = ()  # the fields of each card grant


def pack(assignment: dict[str, Entry]) -> str:
    """Return the entries, given by seat, as the text of `status.assignment`."""
    rows = orjson.dumps([[seat, *entry] for seat, entry in sorted(assignment.items())])
    return _FORMAT + base64.b64encode(zlib.compress(rows)).decode()


def unpack(text: str) -> dict[str, Entry]:
    """Return the entries by seat. Raises InputError if the text is malformed, or too large when unpacked."""
    if not text:
        return {}
    if not text.startswith(_FORMAT):
        raise InputError("status.assignment: written in a format that this release does not know")
    try:
        data = _decompress(text)
        # Counting first is cheap, and bounds the number of objects that parsing makes.
        _require(len(data) <= _MAX_BYTES, "too many bytes")
        _require(data.count(b"[") + data.count(b"{") <= _MAX_LISTS, "too many rows or cards")
        _require(data.count(b",") <= _MAX_VALUES, "too many values")
        rows = orjson.loads(data)
        _require(len(rows) <= _MAX_ROWS, "too many rows")
        entries = dict(_row(*row) for row in rows)
        _require(sum(len(entry.cards) for entry in entries.values()) <= _MAX_CARDS, "too many cards")
    except (ValueError, TypeError, zlib.error) as error:
        raise InputError(f"status.assignment: cannot be decoded ({error})") from None
    return entries


def weight_of(text: str) -> int:
    """Return roughly how many bytes of memory `unpack` would need. This is much cheaper than unpacking."""
    try:
        data = _decompress(text)
    except (ValueError, zlib.error):
        return min(_MAX_BYTES, 1000 * len(text))  # as much as may have been inflated before the fault
    return len(data) + _BYTES_PER_LIST * (data.count(b"[") + data.count(b"{"))


def _decompress(text: str) -> bytes:
    return zlib.decompressobj().decompress(base64.b64decode(text.removeprefix(_FORMAT)), _MAX_BYTES + 1)


def _row(seat: str, node: str, pod: str, backup: str, cards: list[list[str | int]]) -> tuple[str, Entry]:
    _require(type(seat) is type(node) is type(pod) is type(backup) is str, "a name is not a string")
    for card in cards:
        types = tuple(map(type, card))
        _require(len(card) >= _LEAST_CARD_FIELDS and types == _CARD_TYPES[: len(card)], "a malformed card")
        _require(all(-1 <= n < 2**48 for n in card if isinstance(n, int)), "a card's share is out of range")
    return seat, Entry(node, pod, backup, tuple(map(tuple, cards)))


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


class WorkloadRef(Model):
    """What the pods belong to."""

    kind: str
    """Its kind; `Pod` for bare pods."""
    name: str
    """Its name."""


class GangSpec(Model):
    """Which pods the record is about."""

    workload: WorkloadRef
    """What the pods belong to."""
    id: str
    """An opaque identity. It differs from that of every other gang in the namespace, and of earlier runs."""


class Victim(Model):
    """A pod that is evicted to make room."""

    namespace: str
    """Its namespace."""
    name: str
    """Its name."""
    uid: str
    """Its UID."""


class Blocker(Model):
    """A gang or pod that must leave some nodes before this gang can start on them."""

    namespace: str
    """Its namespace."""
    name: str
    """Its name."""
    state: str
    """Bound, Placed, Waiting (it has those nodes first), Overdue (past its duration) or Stuck (terminating)."""
    nodes: list[str] = Field(default_factory=list)
    """The first 8 of the nodes that it must leave."""
    cards: list[str] = Field(default_factory=list)
    """The first 8 of the shared cards that it uses there."""
    ends_at: Time | None = None
    """When it is expected to end."""


class Stopped(Model):
    """Why Huddle stopped a gang."""

    cause: str
    """Preempted, Reclaimed, Moved or QuotaReturned. Later releases may add more."""
    by: str = ""
    """The gang that took its place, as namespace/name."""
    message: str = ""
    """The cause as a sentence, with what happens next."""
    time: Time
    """When it was stopped."""


class Resize(Model):
    """A change in the size of an elastic gang that runs."""

    cause: str
    """Shrunk or Grown."""
    message: str = ""
    """What happened, and why."""
    time: Time
    """When it happened. The pause before the gang may grow again counts from this time."""


class Granted(Model):
    """How much room Huddle has given a gang. Pods beyond this are growth, and wait their turn in the queue."""

    pods: int = 0
    """The number of pods."""
    accelerators: int = 0
    """The GPUs and other accelerators that those pods request."""


class Hold(Model):
    """The clock on room that is held for pods that do not exist. See the policy's `holdDeadline`."""

    since: Time
    """When the room was first held."""
    renewed: Time
    """When more of the gang's pods last started. The policy's `holdDeadline` counts from this time."""
    pods: int = 0
    """How many of its pods had started by then. The clock is renewed only when this number rises."""


class Standing(Model):
    """What Huddle remembers of a gang's pods, for when its workload replaces them all."""

    since: Time
    """When its first pod was created. Its age in the queue counts from here."""
    priority: int = 0
    """The priority of its latest pods, which is also that of the room kept for it."""
    kueue: bool = False
    """Whether Kueue admits it. Such a gang keeps no room while it is suspended."""
    grace_restored_at: Time | None = None
    """When the gang will have its whole `restartGrace` again. Grace that it has used comes back slowly."""


class Absence(Model):
    """The clock on the room that a gang keeps between two runs. See the policy's `restartGrace`."""

    since: Time
    """When its last run ended."""
    emptied: Time | None = None
    """When the last pod of that run had gone. The policy's `restartGrace` counts from this time."""


class PodSet(Model):
    """Pods that are alike."""

    rank: int = Field(ge=0)
    """The number in the gang, counted from 0, of one pod of the group."""
    count: int = Field(ge=1)
    """How many pods the group has."""


class NodeRequest(Model):
    """What Huddle has asked an autoscaler for on a gang's behalf, and what has come of it."""

    phase: str
    """Blocked (nothing is asked for now), Requesting, Requested or Failed (nothing more will be asked for)."""
    reason: str = ""
    """Why it is in this phase, in CamelCase. Later releases may add reasons."""
    message: str = ""
    """The reason as a sentence."""
    kind: str = ""
    """ProvisioningRequest or CapacityBuffer."""
    name: str = ""
    """The request's name. Its objects have this as their label `huddle.dev/node-request`."""
    lacking: list[PodSet] = Field(default_factory=list, max_length=32)
    """The pods that new nodes were asked for, in groups of pods that are alike."""
    counted_on: list[str] = Field(default_factory=list)
    """Nodes that existed before the request, and are kept for the gang's other pods."""
    size: Granted = Granted()
    """All that the gang had to place when it asked. The request is taken back if that shrinks."""
    requested_at: Time | None = None
    """When it asked."""
    provisioned_at: Time | None = None
    """When the autoscaler was seen to have ordered the nodes."""
    changed_at: Time
    """When the phase or the reason last changed."""

    @property
    def is_open(self) -> bool:
        return self.phase in ("Requesting", "Requested")

    @property
    def pods(self) -> int:
        """How many pods new nodes were asked for."""
        return sum(each.count for each in self.lacking)


class Whereabouts(Model):
    """Where a job's pods are, or would be. If some of them have accelerators, only those count."""

    spread: dict[str, int] = Field(default_factory=dict)
    """Domains used, by the level's node label."""
    spread_summary: str = ""
    """The spread in words."""
    nodes: list[str] = Field(default_factory=list)
    """The first 256 of the nodes, in the order of the ranks."""


class Shadow(Model):
    """What Huddle would have done with a job that it only watches."""

    planned: Whereabouts | None = None
    """Where Huddle would have put the job. It is absent if Huddle would have kept the job waiting."""
    actual: Whereabouts | None = None
    """Where the job went. It is absent until all its pods are bound."""
    compared_at: Time | None = None
    """When the two were compared. `planned` uses the room that was free then, and the job's own."""
    newest_pod: Time | None = None
    """When the newest of the compared pods was created. A later pod has the job compared again."""


class GangStatus(Status):
    """Where the gang stands. The condition `Bound` is true while all its pods have nodes."""

    phase: str = "Forming"
    """Forming, Waiting, Placed, Bound, Degraded or Withdrawn. Later releases may add more."""
    reason: str = ""
    """Why it is in this phase, in CamelCase. Later releases may add reasons."""
    message: str = ""
    """The reason as a sentence, with what would let the gang run."""
    size: int | None = None
    """How many pods the gang has when whole."""
    min_size: int | None = None
    """The fewest pods with which an elastic gang runs."""
    resized: Resize | None = None
    """The last change in size of an elastic gang that is still below its full size."""
    pods: str = ""
    """How many of its pods have nodes, out of its size. While the gang waits, how many exist."""
    spread: dict[str, int] = Field(default_factory=dict)
    """How many blocks, racks and nodes the gang uses. Each key is the node label of a level."""
    spread_summary: str = ""
    """The spread in words."""
    optimal: bool | None = None
    """Whether the spread was proven to be the least possible when the gang was placed."""
    lower_bound: dict[str, int] = Field(default_factory=dict)
    """A spread that no placement could have beaten. Spreads are compared level by level, from the top."""
    solve_seconds: float | None = None
    """How long the placement took to find."""
    assignment: str = ""
    """The node of each pod, compressed so that 10,000 pods fit. `huddle explain` shows it."""
    victims: list[Victim] = Field(default_factory=list)
    """The pods of other jobs that must be stopped before this gang can start."""
    stopped: Stopped | None = None
    """Set from when Huddle stops the gang until it starts again. If it is moved, `assignment` is its destination."""
    team: str = ""
    """The Team whose quota it uses. If that Team drops the namespace, it stays here until the run ends."""
    granted: Granted | None = None
    """How much room the gang has been given. Pods beyond this wait in the queue like a new gang."""
    hold: Hold | None = None
    """The clock on room that is held for pods that do not exist yet. It stays set after the policy's `holdDeadline` has
    passed."""
    standing: Standing | None = None
    """The gang's age and priority in the queue. They are kept when its workload replaces all its pods."""
    absence: Absence | None = None
    """Set while room is kept for a gang that restarts or is suspended."""
    reservation: str = ""
    """The Reservation that it runs in. Either the gang named it, or the Reservation's `fill` chose the gang."""
    spares: list[str] = Field(default_factory=list)
    """Idle nodes that are kept to replace its failed nodes. A short or movable gang may be borrowing one."""
    held_nodes: list[str] = Field(default_factory=list)
    """The nodes that are kept for it as they come free, because it has waited too long."""
    autoscale: NodeRequest | None = None
    """Its request for new nodes, until it is bound. See the policy's `autoscale`."""
    expected_start: Time | None = None
    """When a waiting gang is expected to start, if the pods that it waits for declare durations."""
    queue_position: int | None = None
    """A waiting gang's place in the queue, from 1. Beyond 20 it is rounded up to one significant digit."""
    blockers: list[Blocker] = Field(default_factory=list)
    """The gangs and pods in a waiting gang's way. At most 12 are listed, and the last to end comes first."""
    remedies: list[str] = Field(default_factory=list)
    """Changes that would let a waiting gang start. Any one of them is enough."""
    unmodelled: list[str] = Field(default_factory=list)
    """What the pods ask for that Huddle does not check. kube-scheduler may still refuse a pod for it."""
    shadow: Shadow | None = None
    """Set in shadow mode."""
    leader_epoch: int | None = None
    """Which term of leadership wrote this. An operator that finds another term checks that it still leads."""


class Gang(CustomResource):
    """A gang is the pods of one job, which run together or not at all. Its Gang says where they run, or why they wait.
    Huddle writes it, and the workload owns it."""

    plural: ClassVar[str] = "gangs"
    namespaced: ClassVar[bool] = True
    user_written: ClassVar[bool] = False  # so that one write creates the record with its assignment
    columns: ClassVar[tuple[Column, ...]] = (
        Column("Phase", ".status.phase"),
        Column("Pods", ".status.pods"),
        Column("Spread", ".status.spreadSummary"),
        Column("Reason", ".status.reason"),
        Column("Queue", ".status.queuePosition", "integer"),
        Column("Expected start", ".status.expectedStart"),
        Column("Optimal", ".status.optimal", "boolean", wide=True),
        Column("Message", ".status.message", wide=True),
    )

    spec: GangSpec
    status: GangStatus = GangStatus()
