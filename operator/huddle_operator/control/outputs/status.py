"""A gang's phase, from what is observed.

Forming --> Waiting --> Placed --> Bound <--> Degraded
   ^                      |                      ^
   +----- Withdrawn <-----+----------------------+   a pinned pod could not be bound
"""

from typing import NamedTuple

import numpy as np

from huddle_operator import clock
from huddle_operator.api.base import with_condition
from huddle_operator.api.gang import Shadow, Whereabouts
from huddle_operator.api.values import rfc3339
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.control.outputs.advisor import Advice, status_fields
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.seats import is_live
from huddle_operator.gangs.state import GangState
from huddle_operator.report import shadow, sizes, wording
from huddle_operator.report.advice import message
from huddle_operator.words import counted, listed
from huddle_placement.model.cluster import Level
from huddle_placement.model.gang import LatencyBound
from huddle_placement.model.plan import Decision, Placed, Waiting

PHASES = ("Forming", "Waiting", "Placed", "Bound", "Degraded", "Withdrawn")
_LONGEST_MESSAGE = 4000


class Phase(NamedTuple):
    phase: str
    reason: str
    message: str
    planned: Whereabouts | None = None  # in shadow mode


def _state(
    cache: ClusterCache,
    gang_state: GangState,
    record: GangRecord,
    decision: Decision | None,
    advice: Advice,
    drift: dict[str, LatencyBound],
) -> Phase | None:
    """Return the gang's phase, or None to leave it as it is until the planner decides."""
    status, released = record.status, gang_state.released
    replacing = (status.phase, status.reason) == ("Degraded", "BindDeadlineExceeded")
    if status.victims and (status.phase == "Withdrawn" or (replacing and not gang_state.pods)):
        return None
    if status.stopped and (gang_state.away or not gang_state.pods):
        return Phase("Waiting", status.stopped.cause, status.stopped.message)
    if away := gang_state.away and (gang_state.not_ready or gang_state.away):
        return Phase("Waiting", away.reason, away.message)
    if not gang_state.pods:
        return Phase(
            "Bound" if record.started else "Withdrawn", "Finished", "none of its pods is left running"
        )
    if gang_state.not_ready:
        half_running = released and gang_state.not_ready.phase != "Forming"
        return Phase(
            "Degraded" if half_running else gang_state.not_ready.phase,
            gang_state.not_ready.reason,
            gang_state.not_ready.message,
        )
    if gang_state.overdue:
        names = listed([f"{pod.name} (pinned to {pod.pin})" for pod in gang_state.overdue])
        cure = "it is being replaced" if cache.can_evict(gang_state.overdue) else _STUCK_ADVICE
        return Phase("Degraded", "BindDeadlineExceeded", f"kube-scheduler has not bound {names}; {cure}")
    if isinstance(decision, Waiting):
        why = message(gang_state, decision, advice.outlook)
        why += f"; {status.autoscale.message}" if status.autoscale else ""
        return Phase("Degraded" if released else "Waiting", decision.reason.value, why)
    if (
        gang_state.needs_placing
        and decision is None
        and not all(seat.key in record.entries for seat in gang_state.seats if not seat.pod or seat.pod.gated)
    ):
        return None
    if replacing and not all(seat.pod and seat.pod.node for seat in gang_state.seats):
        return Phase(status.phase, status.reason, status.message)
    return _before_release(cache, gang_state, record, decision) or _after_release(
        cache, gang_state, record, drift
    )


def _before_release(
    cache: ClusterCache, gang_state: GangState, record: GangRecord, decision: Decision | None
) -> Phase | None:
    """Return the phase of a gang that is placed but may not be released, or None for any other."""
    if gang_state.gang and gang_state.gang.policy.shadow and gang_state.needs_placing:
        nodes = {seat: entry.node for seat, entry in record.entries.items()}
        planned = shadow.planned_for(gang_state, cache.cluster, nodes)
        return Phase("Placed", shadow.REASON, shadow.would_use(planned), planned)
    if isinstance(decision, Placed) and decision.waits_for_room:
        going = (
            listed([f"{victim.namespace}/{victim.name}" for victim in record.status.victims])
            or "terminating pods"
        )
        return Phase(
            "Degraded" if record.started else "Placed",
            "AwaitingRoom",
            f"its nodes are held until {going} have gone",
        )
    return None


def _after_release(
    cache: ClusterCache, gang_state: GangState, record: GangRecord, drift: dict[str, LatencyBound]
) -> Phase:
    """Return the phase of a gang whose pods are free to run, from what has become of them."""
    released = gang_state.released
    lost = sorted(
        {pod.node for pod in released if pod.node and not ((n := cache.cluster.node(pod.node)) and n.ready)}
    )
    if lost:
        return Phase(
            "Degraded",
            "NodeLost",
            f"{listed(lost)} failed; replacements are placed once Kubernetes removes the pods there",
        )
    empty = [seat for seat in gang_state.seats if not seat.pod]
    if gang_state.missing or (record.started and empty):
        held = "room is held for a replacement" if empty else "create them again, or delete the rest"
        return Phase(
            "Degraded", "PodsMissing", f"{counted(gang_state.missing or len(empty), 'pod')} gone; {held}"
        )
    if empty:
        return Phase(
            "Placed", "AwaitingPods", f"room is held for {counted(len(empty), 'pod')} yet to be made"
        )
    if not all(pod.node for pod in gang_state.pods):
        return Phase("Placed", "Binding", "its pods are being pinned and bound")
    for pod in released:
        if bound := drift.get(pod.uid):
            limit = f"{bound.microseconds / 1000:g} ms from {bound.origin}"
            return Phase("Degraded", "LatencyExceeded", f"{pod.name} on {pod.node} is more than {limit}")
    window = f"; {record.maintenance}" if record.maintenance else ""
    if smaller := sizes.of_running(gang_state, record, clock.now()):
        return Phase("Bound", "BelowFullSize", smaller + window)
    bare = [r for r in gang_state.monitored if r.shape.backup is not False and not r.claim.backup]
    backups = f"; {len(bare)} without a backup node" if bare else ""
    return Phase("Bound", "", f"all pods are bound{backups}{window}")


_STUCK_ADVICE = (
    "evicting it would lose it or fail its Job, so the gang keeps its room: "
    "free that node, or delete the pod and create it again"
)


def update(
    cache: ClusterCache,
    gang_state: GangState,
    record: GangRecord,
    decision: Decision | None,
    advice: Advice,
    drift: dict[str, LatencyBound],
    refusal: str | None,
    now: float,
) -> None:
    """Bring the record's status up to date, in memory. `refusal` is why its last commit failed."""
    state = _state(cache, gang_state, record, decision, advice, drift)
    if refusal and gang_state.needs_placing:
        state = Phase("Degraded" if gang_state.released else "Waiting", "CommitRefused", refusal)
    if state is None:
        return
    status, bound = record.status, sum(bool(pod.node) for pod in gang_state.pods)
    placed = state.phase in ("Placed", "Bound", "Degraded")
    conditions = with_condition(
        status.conditions, "Bound", state.phase == "Bound", state.reason, rfc3339(now)
    )
    started = state.phase == "Bound" or (record.started and placed)
    waiting = decision if isinstance(decision, Waiting) else None
    wanted = gang_state.gang.team if gang_state.gang else status.team
    size = gang_state.size or len(gang_state.pods) + len(gang_state.left_out) or status.size
    present = len(gang_state.pods) + sum(seat.pod is not None for seat in gang_state.left_out)
    record.update(
        phase=state.phase,
        reason=state.reason,
        message=state.message[:_LONGEST_MESSAGE],
        size=size,
        min_size=gang_state.min_size,
        pods=f"{bound if placed else present}/{size or 0}",
        conditions=with_condition(conditions, "Started", started, "", rfc3339(now)),
        unmodelled=gang_state.unmodelled,
        shadow=Shadow(planned=state.planned) if state.planned else None,
        team=cache.teams.on_record(
            gang_state.id.namespace, wanted, status.team, running=bool(gang_state.released)
        ),
        autoscale=None if state.phase == "Bound" else status.autoscale,
        spares=status.spares if gang_state.gang else [],
        held_nodes=list(waiting.held_nodes) if waiting else [],
        **status_fields(gang_state, waiting, advice),
    )
    if not (placed or gang_state.keeps_room) and state.reason != "CommitRefused":
        record.update(spread={}, spread_summary="", optimal=None, lower_bound={}, solve_seconds=None)
    elif not status.spread and gang_state.gang and gang_state.released:
        # The record was lost, but the pods still show the spread.
        levels = gang_state.gang.policy.levels
        nodes = np.flatnonzero(cache.cluster.named(pod.place for pod in gang_state.released))
        note_spread(record, levels, cache.cluster.tree(levels).spread(nodes))


def call_off_if_running(cache: ClusterCache, gang_state: GangState, record: GangRecord) -> None:
    """Take back the notice of a gang that was spared after all, and with it the destination of its move."""
    if record.status.stopped and any(is_live(pod, cache.being_evicted) for pod in gang_state.released):
        record.update(stopped=None)
        record.assign({})


def note_spread(record: GangRecord, levels: tuple[Level, ...], spread: tuple[int, ...]) -> None:
    by_label = {level.label: count for level, count in zip(levels, spread, strict=True)}
    record.update(spread=by_label, spread_summary=wording.spread_words(levels, spread))
