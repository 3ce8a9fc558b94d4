"""What a Gang says in shadow mode: where Huddle would have put a job, beside where it went."""

from collections.abc import Mapping, Sequence

from huddle_operator.api import values
from huddle_operator.api.gang import MOST_SHADOW_NODES, GangStatus, Shadow, Whereabouts
from huddle_operator.cache.shadow import wants_accelerators
from huddle_operator.gangs.state import GangState
from huddle_operator.read.pods import PodRecord
from huddle_operator.report import advice, wording
from huddle_placement.model.cluster import Cluster, Level
from huddle_placement.model.plan import Decision, Placed, Waiting

REASON = "Shadow"
_NODES_IN_A_MESSAGE = 6


def planned_for(state: GangState, cluster: Cluster, nodes: Mapping[str, str]) -> Whereabouts:
    """Return where a plan puts the gang. `nodes` has the plan's node for each seat, by its key."""
    seats = [seat for seat in (*state.seats, *state.left_out) if seat.key in nodes]
    counting = [seat for seat in seats if seat.pod and wants_accelerators(seat.pod)] or seats
    return _whereabouts(
        cluster, state.gang.policy.levels if state.gang else (), [nodes[s.key] for s in counting]
    )


def would_use(planned: Whereabouts) -> str:
    return f"Huddle would use {_words(planned)}; in shadow mode it touches no pod"


def status_of(
    state: GangState,
    decision: Decision | None,
    pods: Sequence[PodRecord],
    cluster: Cluster,
    levels: tuple[Level, ...],
    now: float,
) -> GangStatus:
    """Return the status of a job that another scheduler places. `pods` are its live pods, as they really are.

    `state` is the gang that it would have been, and `decision` is Huddle's if that gang is ready.
    """
    status = _verdict(state, decision, cluster)
    bound = sum(bool(pod.node) for pod in pods)
    size = max(state.size or 0, len(pods))
    fields = {"size": size, "pods": f"{bound}/{size}", "unmodelled": state.unmodelled}
    if bound < len(pods) or status.phase == "Forming":
        return status.model_copy(update=fields)

    ranks = {seat.pod.uid: seat.rank for seat in state.seats if seat.pod}
    counting = sorted(
        list(filter(wants_accelerators, pods)) or pods, key=lambda pod: ranks.get(pod.uid, size)
    )
    actual = _whereabouts(
        cluster, state.gang.policy.levels if state.gang else levels, [p.node for p in counting]
    )
    planned = status.shadow.planned if status.shadow else None
    instead = f"used {_words(planned)}" if planned else f"kept it waiting: {status.message}"
    shadow = Shadow(
        planned=planned,
        actual=actual,
        compared_at=values.rfc3339(now),
        newest_pod=values.rfc3339(max(pod.created for pod in pods)),
    )
    message = f"it went to {_words(actual)}; Huddle would have {instead}"
    return _located("Bound", message, actual, shadow).model_copy(update=fields)


def is_compared(status: GangStatus, pods: Sequence[PodRecord]) -> bool:
    """Return whether the status has the comparison for the run that these live pods belong to."""
    if not (status.shadow and status.shadow.newest_pod):
        return False
    newest = values.timestamp(status.shadow.newest_pod)
    return len(pods) <= (status.size or 0) and all(pod.node and pod.created <= newest for pod in pods)


def _verdict(state: GangState, decision: Decision | None, cluster: Cluster) -> GangStatus:
    """Return the status that the job would have if it had not started."""
    if isinstance(decision, Placed):
        spots = zip(decision.gang.pods, decision.spots, strict=True)
        planned = planned_for(state, cluster, {pod.seat: spot.node for pod, spot in spots})
        return _located("Placed", would_use(planned), planned, Shadow(planned=planned))
    if isinstance(decision, Waiting):
        reason, message, phase = decision.reason.value, advice.message(state, decision, None), "Waiting"
    else:
        reason, message, phase = state.not_ready or ("AwaitingPods", "it has no pod to place", "Forming")
    return GangStatus(phase=phase, reason=reason, message=message, shadow=Shadow())


def _located(phase: str, message: str, where: Whereabouts, shadow: Shadow) -> GangStatus:
    spread, words = where.spread, where.spread_summary
    return GangStatus(
        phase=phase, reason=REASON, message=message, spread=spread, spread_summary=words, shadow=shadow
    )


def _whereabouts(cluster: Cluster, levels: tuple[Level, ...], by_rank: Sequence[str]) -> Whereabouts:
    spread = cluster.tree(levels).spread(cluster.named(by_rank).nonzero()[0])
    return Whereabouts(
        spread={level.label: count for level, count in zip(levels, spread, strict=True)},
        spread_summary=wording.spread_words(levels, spread),
        nodes=list(dict.fromkeys(by_rank))[:MOST_SHADOW_NODES],
    )


def _words(where: Whereabouts) -> str:
    return f"{where.spread_summary} ({first_nodes(where.nodes, _NODES_IN_A_MESSAGE)})"


def first_nodes(nodes: Sequence[str], most: int) -> str:
    """List so many of the nodes. The rest are not counted, as a Gang may store only some of them."""
    return ", ".join([*nodes[:most], "..."] if len(nodes) > most else nodes)
