"""Says what a gang keeps between two runs of its pods, and for how long.

A JobSet that restarts deletes all its pods, and then makes new ones. Its gang is *absent* in between. It keeps
its age for as long as the workload lives. It keeps its room, or the nodes held for it, for `restartGrace`.

The grace counts from when the last old pod has gone. Grace that was used comes back only slowly, so a
workload that is suspended again and again runs out of it.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from huddle_operator.api import values
from huddle_operator.api.gang import Absence, Entry, Standing
from huddle_operator.api.policy import PolicySpec
from huddle_operator.gangs.membership import Membership
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.state import GangState, NotReadyReason
from huddle_operator.raw import dig
from huddle_operator.read.workloads import kueue
from huddle_operator.words import counted
from huddle_placement.model.gang import Gang

#: A gang earns back one second of grace in this many seconds.
_RECOVERY = 4
#: Kueue gates the new pods of a group that it has admitted for only a moment, and those of an evicted one for long.
_OTHER_GATE_SECONDS = 10.0
#: A gang that Huddle moves has at least this long to come back, whatever its policy says.
_LEAST_FOR_A_MOVE = 120.0


class Grace(NamedTuple):
    absence: Absence
    until: float


def standing_of(record: GangRecord, membership: Membership) -> Standing | None:
    """Return what must be remembered of the gang's pods once they have gone."""
    before = record.status.standing
    if not membership.live:
        return before
    return Standing(
        since=values.rfc3339(min(membership.created, values.timestamp_or(before and before.since, math.inf))),
        priority=membership.priority,
        kueue=kueue.manages(membership.live[0].labels),
        grace_restored_at=before.grace_restored_at if before else None,
    )


def grace_of(record: GangRecord, membership: Membership, policy: PolicySpec, now: float) -> Grace | None:
    """Return until when the absent gang keeps its room, or None if it must give that up now."""
    status = record.status
    if not status.stopped and _must_make_way(record, membership):
        return None
    since = min(values.timestamp_or(status.absence and status.absence.since, now), now)
    emptied = min(values.timestamp_or(status.absence and status.absence.emptied, now), now)
    seconds = values.duration(policy.restart_grace)
    seconds = max(seconds, _LEAST_FOR_A_MOVE) if status.stopped else seconds - _used(status.standing, since)
    lingering = any(pod.place for pod in membership.leaving)
    until = since + values.duration(policy.hold_deadline) if lingering and seconds > 0 else emptied + seconds
    if waiting := [pod.created for pod in membership.gated if pod.other_gates]:
        until = min(until, min(waiting) + _OTHER_GATE_SECONDS)
    absence = Absence(since=_text(since), emptied=None if lingering else _text(emptied))
    return Grace(absence, until) if now < until else None


def keep(
    state: GangState, gang: Gang, membership: Membership, entries: Mapping[str, Entry], grace: Grace
) -> None:
    """Note in the state that the gang keeps its entries, or else the nodes that were held for it.

    Only a queued gang can have nodes held for it. So it stays in the queue, as pods that do not exist.
    """
    state.absence, state.wake_at = grace.absence, min(state.wake_at, grace.until)
    if state.not_ready is None or state.not_ready.reason == "OtherGate":
        return
    nodes = counted(len({entry.node for entry in entries.values()} or gang.held_nodes), "node")
    until = f"until {values.rfc3339(grace.until)}"
    if grace.absence.emptied is None:
        until = "while its old pods go, and then for restartGrace"
    kept = f"its {'room' if entries else 'hold'} on {nodes} is kept {until}"
    state.away = state.not_ready = describe(membership, kept)
    if not entries and len(gang.pods) == state.size:
        pods = tuple(replace(pod, exists=False) for pod in gang.pods)
        state.gang = replace(gang, pods=pods, policy=replace(gang.policy, preempts=False))
        state.seats, state.not_ready = [replace(seat, pod=None) for seat in state.seats], None


def end(state: GangState, record: GangRecord, now: float, *, in_time: bool) -> None:
    """Charge the gang for the grace that it has used. One that has lost its room starts with a full grace."""
    if (absence := record.status.absence) and (standing := state.standing):
        used = _used(standing, values.timestamp(absence.since)) + max(
            now - values.timestamp_or(absence.emptied, now), 0
        )
        restored_at = _text(now + _RECOVERY * used) if in_time else None
        state.standing = standing.model_copy(update={"grace_restored_at": restored_at})


def describe(membership: Membership, kept: str = "it keeps its age, and no room") -> NotReadyReason:
    """Return what to tell the user about an absent gang."""
    if membership.suspended:
        until = " until Kueue admits it" if _is_queued_in_kueue(membership) else ""
        return NotReadyReason("Suspended", f"its workload is suspended{until}; {kept}")
    cause = membership.presence if membership.absent > 0 else "it waits for the pods of its last run to go"
    return NotReadyReason("Restarting", f"{cause}; {kept}")


def _must_make_way(record: GangRecord, membership: Membership) -> bool:
    """Return whether Kueue or Huddle has stopped the gang, so that another needs its room."""
    standing = record.status.standing
    by_kueue = (standing and standing.kueue) or _is_queued_in_kueue(membership)
    own_victims = {victim.uid for victim in record.status.victims}
    return bool(membership.suspended and by_kueue) or not membership.evicted <= own_victims


def _is_queued_in_kueue(membership: Membership) -> bool:
    return kueue.manages(dig(membership.expected_pods.owner, "metadata", "labels") or {})


def _used(standing: Standing | None, when: float) -> float:
    """Return the seconds of grace that the gang had used, and not yet earned back, at that time."""
    return max(values.timestamp_or(standing and standing.grace_restored_at, when) - when, 0) / _RECOVERY


def _text(seconds: float) -> str:
    return values.rfc3339(seconds, "milliseconds")
