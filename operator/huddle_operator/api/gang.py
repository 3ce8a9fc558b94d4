"""Gang: Huddle's record of one job's placement. Writing its assignment is the commit point."""

import base64
import binascii
import zlib
from typing import ClassVar, NamedTuple

import orjson
from pydantic import Field

from huddle_operator.api.base import Column, CustomResource, Model, Status, Time
from huddle_operator.errors import InputError

#: etcd refuses objects over 1.5 MiB; this leaves room for the rest of the record.
MAX_ASSIGNMENT_BYTES = 1_000_000
_FORMAT = "1:"
_MAX_UNPACKED_BYTES = 64 * 2**20


class Entry(NamedTuple):
    """Where one seat of a gang is placed."""

    node: str
    pod: str = ""  # the start of the UID of the pod it was planned for; empty if planned from a template
    backup: str = ""  # the node that keeps room for it
    cards: tuple[tuple[str | int, ...], ...] = ()  # the fields of each card grant


def pack(assignment: dict[str, Entry]) -> str:
    rows = orjson.dumps([[seat, *entry] for seat, entry in sorted(assignment.items())])
    return _FORMAT + base64.b64encode(zlib.compress(rows)).decode()


def unpack(text: str) -> dict[str, Entry]:
    if not text:
        return {}
    if not text.startswith(_FORMAT):
        raise InputError("status.assignment: written in a format that this release does not know")
    try:
        packed = base64.b64decode(text.removeprefix(_FORMAT))
        rows = orjson.loads(zlib.decompressobj().decompress(packed, _MAX_UNPACKED_BYTES))
        return {
            str(seat): Entry(str(node), str(pod), str(backup), tuple(map(tuple, cards)))
            for seat, node, pod, backup, cards in rows
        }
    except (ValueError, TypeError, binascii.Error, zlib.error) as error:
        raise InputError(f"status.assignment: cannot be decoded ({error})") from None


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
    """Tells this gang from every other in the namespace, earlier runs of the workload included. Opaque."""


class Victim(Model):
    """A pod that is evicted to make room."""

    namespace: str
    """Its namespace."""
    name: str
    """Its name."""
    uid: str
    """Its UID."""


class GangStatus(Status):
    """Where the gang stands. The condition `Bound` is true while all its pods have nodes."""

    phase: str = "Forming"
    """Forming, Waiting, Placed, Bound, Degraded or Withdrawn. Later releases may add more."""
    reason: str = ""
    """Why it is in this phase, in CamelCase. Later releases may add reasons."""
    message: str = ""
    """The same as a sentence, with what would let the gang run."""
    size: int | None = None
    """How many pods the gang has when whole."""
    pods: str = ""
    """Pods bound, or present while the gang waits, out of its size."""
    spread: dict[str, int] = Field(default_factory=dict)
    """Domains used, by the level's node label."""
    spread_summary: str = ""
    """The spread in words."""
    optimal: bool | None = None
    """Whether the spread was proven to be the least possible when the gang was placed."""
    lower_bound: dict[str, int] = Field(default_factory=dict)
    """No placement had a better spread than this, comparing level by level from the top."""
    solve_seconds: float | None = None
    """How long the placement took to find."""
    assignment: str = ""
    """The node of each pod, compressed so that 10,000 pods fit. `huddle explain` shows it."""
    victims: list[Victim] = Field(default_factory=list)
    """Pods that must go before the gang is released."""
    reservation: str = ""
    """The reservation that it runs in, by its own choice or drawn in."""
    held_nodes: list[str] = Field(default_factory=list)
    """Nodes held for a gang that has waited too long."""
    expected_start: Time | None = None
    """When the held nodes will be free, if the pods on them declare durations."""
    unmodelled: list[str] = Field(default_factory=list)
    """What the pods ask for that Huddle leaves to kube-scheduler."""
    leader_epoch: int | None = None
    """The term of the leader that wrote this. A leader that finds a later term stops."""


class Gang(CustomResource):
    """One job's placement, or why it waits. Written by Huddle and owned by the workload."""

    plural: ClassVar[str] = "gangs"
    namespaced: ClassVar[bool] = True
    user_written: ClassVar[bool] = False  # so that one write creates the record with its assignment
    columns: ClassVar[tuple[Column, ...]] = (
        Column("Phase", ".status.phase"),
        Column("Pods", ".status.pods"),
        Column("Spread", ".status.spreadSummary"),
        Column("Reason", ".status.reason"),
        Column("Optimal", ".status.optimal", "boolean", wide=True),
        Column("Message", ".status.message", wide=True),
    )

    spec: GangSpec
    status: GangStatus = GangStatus()
