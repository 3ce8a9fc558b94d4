"""A gang's phase, from what is observed.

Forming --> Waiting --> Placed --> Bound <--> Degraded
   ^                      |                      ^
   +----- Withdrawn <-----+----------------------+   a pinned pod could not be bound
"""

from typing import NamedTuple

import numpy as np

from huddle_operator.api.base import with_condition
from huddle_operator.api.values import rfc3339
from huddle_operator.translate import wording
from huddle_operator.translate.records import Record
from huddle_operator.translate.report import expected_start
from huddle_operator.translate.view import View
from huddle_operator.translate.wording import counted, listed
from huddle_operator.translate.world import World
from huddle_placement.cluster import Level
from huddle_placement.gang import Bound
from huddle_placement.plan import Decision, Placed, Waiting

PHASES = ("Forming", "Waiting", "Placed", "Bound", "Degraded", "Withdrawn")
_LONGEST_MESSAGE = 4000


class State(NamedTuple):
    phase: str
    reason: str
    message: str


def _state(
    world: World, view: View, record: Record, decision: Decision | None, drift: dict[str, Bound]
) -> State | None:
    """None leaves the phase as it is, until the planner has spoken."""
    status, released = record.status, view.released
    replacing = (status.phase, status.reason) == ("Degraded", "BindDeadlineExceeded")
    if status.victims and (status.phase == "Withdrawn" or (replacing and not view.pods)):
        return None
    if not view.pods:
        return State(
            "Bound" if record.started else "Withdrawn", "Finished", "none of its pods is left running"
        )
    if view.stall:
        half_running = released and view.stall.phase != "Forming"
        return State("Degraded" if half_running else view.stall.phase, view.stall.reason, view.stall.message)
    if view.overdue:
        names = listed([f"{pod.name} (pinned to {pod.pin})" for pod in view.overdue])
        cure = "it is being replaced" if world.can_evict(view.overdue) else _STUCK_ADVICE
        return State("Degraded", "BindDeadlineExceeded", f"kube-scheduler has not bound {names}; {cure}")
    if isinstance(decision, Waiting):
        return State("Degraded" if released else "Waiting", decision.reason.value, wording.refusal(decision))
    if (
        view.needs_placing
        and decision is None
        and not all(seat.key in record.entries for seat in view.seats if not seat.pod or seat.pod.gated)
    ):
        return None
    if replacing and not all(seat.pod and seat.pod.node for seat in view.seats):
        return State(status.phase, status.reason, status.message)
    if view.gang and view.gang.policy.shadow and view.needs_placing:
        return State("Placed", "Shadow", "planned in shadow mode; no pod is touched")
    if isinstance(decision, Placed) and decision.awaits:
        going = (
            listed([f"{victim.namespace}/{victim.name}" for victim in status.victims]) or "terminating pods"
        )
        return State(
            "Degraded" if record.started else "Placed",
            "AwaitingRoom",
            f"its nodes are held until {going} have gone",
        )
    lost = sorted(
        {pod.node for pod in released if pod.node and not ((n := world.cluster.node(pod.node)) and n.ready)}
    )
    if lost:
        return State(
            "Degraded",
            "NodeLost",
            f"{listed(lost)} failed; replacements are placed once Kubernetes removes the pods there",
        )
    empty = [seat for seat in view.seats if not seat.pod]
    if view.missing or (record.started and empty):
        held = "room is held for a replacement" if empty else "create them again, or delete the rest"
        return State("Degraded", "PodsMissing", f"{counted(view.missing or len(empty), 'pod')} gone; {held}")
    if empty:
        return State(
            "Placed", "AwaitingPods", f"room is held for {counted(len(empty), 'pod')} yet to be made"
        )
    if not all(pod.node for pod in view.pods):
        return State("Placed", "Binding", "its pods are being pinned and bound")
    for pod in released:
        if bound := drift.get(pod.uid):
            limit = f"{bound.microseconds / 1000:g} ms from {bound.origin}"
            return State("Degraded", "LatencyExceeded", f"{pod.name} on {pod.node} is more than {limit}")
    bare = [r for r in view.residents if r.shape.backup is not False and not r.claim.backup]
    return State("Bound", "", "all pods are bound" + (f"; {len(bare)} without a backup node" if bare else ""))


_STUCK_ADVICE = (
    "evicting it would lose it or fail its Job, so the gang keeps its room: "
    "free that node, or delete the pod and create it again"
)


def update(
    world: World,
    view: View,
    record: Record,
    decision: Decision | None,
    drift: dict[str, Bound],
    refusal: str | None,
    now: float,
) -> None:
    """Brings the record's status up to date, in memory. `refusal` is why its last commit failed."""
    state = _state(world, view, record, decision, drift)
    if refusal and view.needs_placing:
        state = State("Degraded" if view.released else "Waiting", "CommitRefused", refusal)
    if state is None:
        return
    status, bound = record.status, sum(bool(pod.node) for pod in view.pods)
    placed = state.phase in ("Placed", "Bound", "Degraded")
    conditions = with_condition(
        status.conditions, "Bound", state.phase == "Bound", state.reason, rfc3339(now)
    )
    started = state.phase == "Bound" or (record.started and placed)
    waiting = decision if isinstance(decision, Waiting) else None
    record.update(
        phase=state.phase,
        reason=state.reason,
        message=state.message[:_LONGEST_MESSAGE],
        size=view.size or len(view.pods) or status.size,
        pods=f"{bound if placed else len(view.pods)}/{view.size or len(view.pods) or status.size or 0}",
        conditions=with_condition(conditions, "Started", started, "", rfc3339(now)),
        unmodelled=view.unmodelled,
        held_nodes=list(waiting.held_nodes) if waiting else [],
        expected_start=expected_start(waiting.expected_start) if waiting else None,
    )
    if not placed and state.reason != "CommitRefused":
        record.update(spread={}, spread_summary="", optimal=None, lower_bound={}, solve_seconds=None)
    elif not status.spread and view.gang and view.released:  # the record was lost; the pods still tell
        levels = view.gang.policy.levels
        nodes = np.flatnonzero(world.cluster.named(pod.place for pod in view.released))
        note_spread(record, view.gang.policy.levels, world.cluster.tree(levels).spread(nodes))


def note_spread(record: Record, levels: tuple[Level, ...], spread: tuple[int, ...]) -> None:
    by_label = {level.label: count for level, count in zip(levels, spread, strict=True)}
    record.update(spread=by_label, spread_summary=wording.spread_words(levels, spread))
