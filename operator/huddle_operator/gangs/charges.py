"""Works out the room that a gang takes. Each pod is charged once: where it is, or else where its seat is held.

A pod's owner can write the annotations that mark it as pinned by Huddle. So a pin has Huddle's backing only
if the gang's record names the pod, or Huddle is about to evict it. Any other pin takes room only while
kube-scheduler may be about to bind it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from huddle_operator.api import names, values
from huddle_operator.api.gang import Entry
from huddle_operator.errors import InputError
from huddle_operator.gangs.inputs import Inputs
from huddle_operator.gangs.records import UID_PREFIX, spot_of
from huddle_operator.gangs.state import GangState, NotReadyReason
from huddle_operator.read.pods import PodRecord
from huddle_placement.model.gang import Gang, PodPlacement, Shape
from huddle_placement.model.ledger import Claim, ClaimKind, claim_for_seat
from huddle_placement.model.snapshot import MonitoredPod

_CLOCK_SKEW_SECONDS = 60.0  # between one leader and the next


def pinned_at(pod: PodRecord, now: float) -> float:
    """Return when the pod says that it was pinned. If that cannot be true, return when it was created."""
    try:
        stated = values.timestamp(pod.annotations.get(names.PINNED_AT, ""))
    except InputError:
        return pod.created
    return stated if stated <= now + _CLOCK_SKEW_SECONDS else pod.created


def held_spot(entry: Entry, shape: Shape) -> PodPlacement:
    """Return the place that an entry holds, with a backup node only for a pod that asks for one."""
    return spot_of(entry._replace(backup="") if entry.backup and shape.backup is False else entry)


def charge(
    inputs: Inputs, state: GangState, pods: Sequence[PodRecord], entries: Mapping[str, Entry], now: float
) -> None:
    """Fill in the state's claims and monitored pods. `pods` are all that have or had Huddle's gate."""
    by_uid, gang = {entry.pod: entry for entry in entries.values()}, state.gang
    seated = zip(state.seats, gang.pods, strict=True) if gang else ()
    fixed = {seat.pod.uid: pod for seat, pod in seated if seat.pod and not seat.pod.gated}
    for pod in pods:
        entry, placed = by_uid.get(pod.uid[:UID_PREFIX]), fixed.get(pod.uid)
        if (claim := inputs.claim_of(pod)) is None:
            continue
        is_victim = claim.leaving and math.isinf(pod.deleted_at)
        if pod.unlikely and not (is_victim or (entry and entry.node == pod.pin)):
            state.claims[pod.uid] = Claim(pod.uid, pod.pin, (), pod.holder, ClaimKind.PINNED, pod.namespace)
            _report_unbacked(state, pod)
            continue
        if not claim.leaving:
            ends_at = min(claim.ends_at, pinned_at(pod, now) + (gang.duration if gang else math.inf))
            backup = entry.backup if entry and placed and placed.shape.backup is not False else ""
            claim = replace(claim, ends_at=ends_at, backup=backup, replica=gang.replica if gang else None)
        if gang and gang.team != claim.team:
            claim = replace(claim, team=gang.team)
        state.claims[claim.id] = claim
        if gang and placed and placed.fixed and (placed.shape.bounds or placed.shape.backup is not False):
            state.monitored.append(MonitoredPod(claim, gang, placed.shape))
    held = _held_seats(state, gang, entries, now) if gang else _held_pods(state, by_uid)
    state.claims |= {claim.id: claim for claim in held}


def _report_unbacked(state: GangState, pod: PodRecord) -> None:
    """Make the gang Degraded, unless it has a more pressing cause or pods to place."""
    if not (state.not_ready or state.overdue or state.needs_placing) and math.isinf(pod.deleted_at):
        state.not_ready = NotReadyReason(
            "PinNotRecorded",
            f"pod {pod.name} is tied to {pod.pin}, but Huddle has no record of that and kube-scheduler will "
            "not bind it, so no room is kept for it; delete the pod and create it again with the gate",
        )


def _held_seats(state: GangState, gang: Gang, entries: Mapping[str, Entry], now: float) -> Iterator[Claim]:
    for seat, pod in zip(state.seats, gang.pods, strict=True) if entries and not gang.policy.shadow else ():
        waits = seat.pod is None or (seat.pod.gated and (state.keeps_room or not seat.pod.other_gates))
        if seat.key in entries and waits:
            yield claim_for_seat(gang, pod, held_spot(entries[seat.key], pod.shape), now)


def _held_pods(state: GangState, by_uid: Mapping[str, Entry]) -> Iterator[Claim]:
    """Keep what was promised to the gated pods of a gang that has become invalid since it was placed."""
    for pod in state.pods:
        if pod.gated and (entry := by_uid.get(pod.uid[:UID_PREFIX])):
            yield Claim(pod.uid, entry.node, pod.requests, state.id.key, ClaimKind.HELD, pod.namespace)
