"""Changes that would let a waiting gang start, as data. Each can be applied to a snapshot, to try it out."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from huddle_placement.advice.forecast import queue_in
from huddle_placement.model.cluster import NODE, Cluster, Node
from huddle_placement.model.gang import Gang
from huddle_placement.model.selectors import Toleration
from huddle_placement.model.snapshot import Snapshot


class RemedyKind(enum.StrEnum):
    """What is to be done. The comments name the fields of a Remedy that say more."""

    WAIT = "Wait"  # for `holders` to end, which is by `until`; and for `count` gangs ahead in the queue
    STOP = "StopOverdue"  # stop `overdue`, and then wait as above
    UNCORDON = "Uncordon"  # `nodes`
    RECOVER = "RecoverNodes"  # `nodes`
    END_RESERVATION = "EndReservation"  # `name`, which has `nodes`
    ADD_NODES = "AddNodes"  # `count` like the first of `nodes`, to the domain `name` of `level`
    HOLD = "HoldRoom"  # give gangs of `count` pods or more a starvation policy
    MOVE = "Move"  # restart the whole gang elsewhere
    USE_RESERVATION = "UseReservation"  # submit the gang again, naming the reservation `name`
    TOLERATE = "TolerateTaint"  # submit it again, tolerating the taint `name`, which is on `nodes`
    LOOSEN = "LoosenLevel"  # submit it again, with its rules on `level` moved to the level `name`, or dropped


@dataclass(frozen=True, slots=True)
class Remedy:
    kind: RemedyKind
    holders: tuple[str, ...] = ()
    overdue: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    name: str = ""
    level: str = ""
    count: int = 0
    until: float = math.inf

    def applied(self, snapshot: Snapshot, gang: Gang, now: float) -> Snapshot:
        """Return the snapshot once the remedy is carried out for this gang of it."""
        if change := _RESUBMISSIONS.get(self.kind):  # a template cannot be edited, so the gang loses its age
            again = replace(change(self, gang), created=now, arrival=_LAST, held_nodes=())
            return _with_gang(snapshot, again)
        return _CHANGES[self.kind](self, snapshot, gang, now)


_LAST = 2**62


def _with_gang(snapshot: Snapshot, gang: Gang) -> Snapshot:
    return replace(snapshot, gangs=tuple(gang if each.key == gang.key else each for each in snapshot.gangs))


def _with_nodes(snapshot: Snapshot, nodes: list[Node]) -> Snapshot:
    return replace(snapshot, room=snapshot.room.on(Cluster(nodes)))


def _ended(remedy: Remedy, snapshot: Snapshot, gang: Gang, now: float) -> Snapshot:
    room, holders, queue = snapshot.room, set(remedy.holders), queue_in(snapshot, now)
    gone = [
        claim
        for claim in room.claims()
        if claim.holder in holders or (claim.holder in remedy.overdue and claim.is_overdue(now))
    ]
    queue = queue[queue.index(gang) if remedy.count else 0 :]
    gangs = tuple(each for each in queue if each.key not in holders)
    return replace(snapshot, room=room.change(remove=gone), gangs=gangs)


def _in_service(remedy: Remedy, snapshot: Snapshot, gang: Gang, now: float) -> Snapshot:
    def mend(node: Node) -> Node:
        cordon = remedy.kind is RemedyKind.UNCORDON
        lifted = ("unschedulable",) if cordon else ("not-ready", "unreachable")
        taints = tuple(t for t in node.taints if t.key.removeprefix("node.kubernetes.io/") not in lifted)
        return replace(
            node, taints=taints, cordoned=node.cordoned and not cordon, ready=node.ready or not cordon
        )

    names = set(remedy.nodes)
    return _with_nodes(snapshot, [mend(n) if n.name in names else n for n in snapshot.room.cluster.nodes])


def _with_more_nodes(remedy: Remedy, snapshot: Snapshot, gang: Gang, now: float) -> Snapshot:
    cluster = snapshot.room.cluster
    model = cluster.nodes[cluster.index[remedy.nodes[0]]].mended()
    names = (f"{model.name}+{n}" for n in range(remedy.count))
    added = (replace(model, name=name, labels={**model.labels, NODE.label: name}) for name in names)
    return _with_nodes(snapshot, [*cluster.nodes, *added])


def _without_reservation(remedy: Remedy, snapshot: Snapshot, gang: Gang, now: float) -> Snapshot:
    return replace(snapshot, reservations=tuple(r for r in snapshot.reservations if r.name != remedy.name))


def _with_holds(remedy: Remedy, snapshot: Snapshot, gang: Gang, now: float) -> Snapshot:
    policy = replace(gang.policy, hold_after=0, hold_min_pods=remedy.count)
    gangs = (replace(each, policy=policy) if each.policy == gang.policy else each for each in snapshot.gangs)
    return replace(snapshot, gangs=tuple(gangs))


def _restarted(remedy: Remedy, snapshot: Snapshot, gang: Gang, now: float) -> Snapshot:
    pods = tuple(replace(pod, fixed="", held=None) for pod in gang.pods)
    whole = replace(gang, pods=pods, held_nodes=(), failover=(), replaces=frozenset())
    room = snapshot.room.change(
        remove=[claim for claim in snapshot.room.claims() if claim.holder == gang.key]
    )
    return _with_gang(replace(snapshot, room=room), whole)


def _tolerating(remedy: Remedy, gang: Gang) -> Gang:
    return gang.with_shapes(lambda s: replace(s, tolerations=(*s.tolerations, Toleration(remedy.name))))


def _loosened(remedy: Remedy, gang: Gang) -> Gang:
    coarser = next((level for level in gang.policy.levels if level.name == remedy.name), None)
    return gang.loosened(remedy.level, coarser)


_CHANGES: dict[RemedyKind, Callable[[Remedy, Snapshot, Gang, float], Snapshot]] = {
    RemedyKind.WAIT: _ended,
    RemedyKind.STOP: _ended,
    RemedyKind.UNCORDON: _in_service,
    RemedyKind.RECOVER: _in_service,
    RemedyKind.END_RESERVATION: _without_reservation,
    RemedyKind.ADD_NODES: _with_more_nodes,
    RemedyKind.HOLD: _with_holds,
    RemedyKind.MOVE: _restarted,
}
_RESUBMISSIONS: dict[RemedyKind, Callable[[Remedy, Gang], Gang]] = {
    RemedyKind.USE_RESERVATION: lambda remedy, gang: replace(gang, reservation=remedy.name),
    RemedyKind.TOLERATE: _tolerating,
    RemedyKind.LOOSEN: _loosened,
}
