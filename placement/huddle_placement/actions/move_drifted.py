"""Finds the running pods that have left a latency bound, and moves one that has a place to go."""

import math
from collections.abc import Iterator
from dataclasses import replace

from huddle_placement.actions.share_backups import still_running
from huddle_placement.admit import admit
from huddle_placement.model.gang import LatencyBound
from huddle_placement.model.plan import Eviction, EvictionCause, Placed, Proposal
from huddle_placement.model.snapshot import MonitoredPod
from huddle_placement.model.state import State
from huddle_placement.rules.latency import times_to
from huddle_placement.solver.solve import solve


def move_drifted(state: State) -> Iterator[Proposal]:
    """Report the drifted pods, and move only one, so that two never count on the same place."""
    drifted = [(pod, bound) for pod in still_running(state) if (bound := _broken_bound(state, pod))]
    movers = filter(None, (state.snapshot.evictable.get(pod.gang.key) for pod, _ in drifted))
    wake_at = min(
        (each.protected_until for each in movers if each.protected_until > state.now), default=math.inf
    )
    yield Proposal(drifted={pod.claim.id: bound for pod, bound in drifted}, wake_at=wake_at)
    for pod, _ in drifted:
        if pod.claim.id in state.snapshot.movable and pod.gang.key not in state.plans:
            eviction = Eviction(pod.gang.key, EvictionCause.MOVED, (pod.claim,), whole=False)
            proposal = Proposal(pod.gang, evictions=(eviction,))
            if isinstance(after := admit(state, proposal), State) and _has_a_place(after, pod):
                yield proposal
                return


def _broken_bound(state: State, pod: MonitoredPod) -> LatencyBound | None:
    """Return a bound that the pod is measured to be out of. An unknown time is no reason to move it."""
    for bound in pod.shape.bounds if pod.claim.node in state.cluster.index else ():
        times = times_to(state, pod.gang, bound)
        if times is not None and times[state.cluster.index[pod.claim.node]] > bound.microseconds:
            return bound
    return None


def _has_a_place(state: State, mover: MonitoredPod) -> bool:
    """Return whether the pod's replacement would get a host and a backup at once."""
    pods = list(mover.gang.pods)
    rank = next(r for r, pod in enumerate(pods) if pod.fixed == mover.claim.node and pod.shape == mover.shape)
    pods[rank] = replace(pods[rank], fixed="")
    gang = replace(mover.gang, pods=tuple(pods), repair=len(pods) > 1).with_short_limit()
    state = state.change(remove=[mover.claim]).with_patience()
    placed = solve(state.seen_by(gang), gang, first_fit=True)
    return isinstance(placed, Placed) and isinstance(admit(state, Proposal.of(placed)), State)
