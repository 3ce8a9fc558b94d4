"""Keeps track of the room that a running gang was promised, and of how long it may stay empty.

A gang that was placed with 4 pods and 32 GPUs is granted that much. If it loses a pod, the replacement fits
within the grant, so it is a repair. A fifth pod does not fit, so it is growth and waits its turn.
"""

import sys
from collections.abc import Collection, Iterable, Sequence

from huddle_operator.api import values
from huddle_operator.api.gang import Granted, Hold
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.state import GangState
from huddle_operator.raw import Json, group_of
from huddle_operator.read.workloads.base import Owner
from huddle_placement.model.cluster import Resources, is_accelerator
from huddle_placement.model.gang import Pod
from huddle_placement.model.plan import Decision, Placed

#: However a gang progresses, its absent pods have room for at most this many deadlines.
MOST_RENEWALS = 48


def accelerators(requests: Resources) -> int:
    return sum(amount for name, amount in requests if is_accelerator(name))


def total(requests: Iterable[Resources]) -> Granted:
    """Return the grant that pods with these requests need."""
    pods = count = 0
    last, each = None, 0
    for one in requests:
        if one is not last:
            last, each = one, accelerators(one)
        pods, count = pods + 1, count + each
    return Granted(pods=pods, accelerators=min(count, sys.maxsize))


def granted_by(record: GangRecord) -> Granted:
    """Return the gang's grant. A record of an earlier release has none, so its entries are counted."""
    if record.status.granted:
        return record.status.granted
    pods = len(record.entries) or (record.status.size if record.started else 0)
    return Granted(pods=pods or 0, accelerators=sys.maxsize)


def promised(pods: Sequence[Pod], granted: Granted, recorded: Collection[str]) -> set[str]:
    """Return the seats of the unplaced pods that fit within the grant. Seats that are `recorded` go first."""
    running = total(pod.shape.requests for pod in pods if pod.fixed)
    spare = max(granted.accelerators - running.accelerators, 0)
    seats: set[str] = set()
    for pod in sorted((pod for pod in pods if not pod.fixed), key=lambda pod: pod.seat not in recorded):
        if running.pods + len(seats) >= granted.pods:
            break
        if (wanted := accelerators(pod.shape.requests)) <= spare:
            spare -= wanted
            seats.add(pod.seat)
    return seats


def renewed(hold: Hold | None, started: int, now: float) -> Hold:
    """Return the clock of a gang of which so many pods have started. Replacing a pod is not progress."""
    if hold and started <= hold.pods:
        return hold
    moment = values.rfc3339(now, "milliseconds")
    return Hold(since=hold.since if hold else moment, renewed=moment, pods=started)


def expiry(hold: Hold, deadline: float) -> float:
    return min(
        values.timestamp(hold.renewed) + deadline, values.timestamp(hold.since) + MOST_RENEWALS * deadline
    )


def remember(gang_state: GangState, record: GangRecord, decision: Decision | None) -> bool:
    """Write the gang's grant, age and clocks to its record. Return whether it must be built again."""
    record.pinned_at = gang_state.pinned_at
    record.owner = _owner(gang_state.owner) or record.owner
    gang, promise, status = gang_state.gang, gang_state.promise, record.status
    placed = gang is not None and isinstance(decision, Placed) and decision.gang.queued_pods is gang.pods
    if (gang_state.standing or status.standing, gang_state.absence) != (status.standing, status.absence):
        record.update(standing=gang_state.standing or status.standing, absence=gang_state.absence)
    if (lapsed := gang_state.lapsed) and not placed:
        record.assign({seat: entry for seat, entry in record.entries.items() if lapsed.get(seat) != entry})
    if gang is None or promise is None:
        return False
    granted = promise.if_placed if placed else promise.as_it_stands
    if placed and decision and decision.gang.resized_from:
        granted = total(pod.shape.requests for pod in decision.gang.pods)
    holds = any(not pod.exists and (pod.held or placed or status.held_nodes) for pod in gang.pods)
    hold = promise.hold if holds or status.hold else None
    if (granted, hold) != (status.granted, status.hold):
        record.update(granted=granted, hold=hold)
    return placed and granted != status.granted


def _owner(obj: Json | None) -> Owner | None:
    if obj is None:
        return None
    meta = obj["metadata"]
    return Owner(group_of(obj), obj["kind"], meta["name"], meta.get("uid", ""), obj["apiVersion"])
