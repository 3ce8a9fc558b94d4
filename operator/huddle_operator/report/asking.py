"""Decides what a waiting gang asks an autoscaler for, or why it asks for nothing. This solves, so use a thread."""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import replace

from huddle_operator.api import names
from huddle_operator.api.gang import NodeRequest, PodSet
from huddle_operator.api.values import rfc3339
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.gangs import promises
from huddle_operator.gangs.orders import autoscale_for, lacks_room, order_of
from huddle_operator.report.team_words import over_limit
from huddle_operator.words import counted
from huddle_placement.actions.book import bookings_of
from huddle_placement.admit import state_of
from huddle_placement.advice.shortfall import UnprovenError, obstacle, shortfall
from huddle_placement.decisions import Decisions
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Overrun, Reason, Waiting
from huddle_placement.model.snapshot import Snapshot
from huddle_placement.model.state import State
from huddle_placement.teams.standing import passes_limit

MOST_OPEN, MOST_OPEN_A_NAMESPACE = 64, 8
_MOST_POD_SETS = 32  # the limit of a ProvisioningRequest
#: A gang asks only if it waits for one of these reasons.
PROVEN = (Reason.NO_ROOM, Reason.NO_DOMAIN, Reason.NOT_TOGETHER, Reason.NEVER_FITS)


def blocked(reason: str, cause: str, now: float) -> NodeRequest:
    """Return the record of a gang that asks for nothing for the time being."""
    message = f"no nodes are asked for, as {cause}"
    return NodeRequest(phase="Blocked", reason=reason, message=message, changed_at=rfc3339(now))


def ask(snapshot: Snapshot, gang: Gang, kind: str, held: Collection[str], now: float) -> NodeRequest | None:
    """Return the gang's request, or None if it lacks nothing. `held` are the nodes held for other gangs."""
    state = state_of(snapshot, now, bookings_of(snapshot.room, snapshot.reservations, now))
    return _request(state, gang, kind, held)


def previews(cache: ClusterCache, decisions: Decisions) -> Iterator[tuple[str, str]]:
    """Yield the key of each waiting gang that may ask for nodes, and what it has asked for or would ask for."""
    state, queue = decisions.state, [each for each in decisions.gangs if isinstance(each, Waiting)]
    holders = {node: each.gang.key for each in queue for node in each.held_nodes}
    for waiting in queue:
        gang, gang_state = waiting.gang, cache.gang_states[waiting.gang.key]
        if not (terms := autoscale_for(gang_state, cache.namespaces)):
            continue
        stored = record.status.autoscale if (record := cache.records.get(gang.key)) else None
        if stored:
            yield gang.key, stored.message
        elif waiting.reason in PROVEN and lacks_room(gang_state):
            request = _request(state, gang, "", [node for node, key in holders.items() if key != gang.key])
            if request and request.is_open:
                pods = counted(sum(each.count for each in request.lacking), "pod")
                yield (
                    gang.key,
                    f"once it has waited {terms.after}, the autoscaler is asked for nodes for {pods}",
                )
                ordering = (*state.snapshot.ordering, replace(gang, order=order_of(gang, request)))
                state = replace(state, snapshot=replace(state.snapshot, ordering=ordering))
            elif request:
                yield gang.key, request.message


def _request(state: State, gang: Gang, kind: str, held: Collection[str]) -> NodeRequest | None:
    snapshot, now = state.snapshot, state.now
    neighbours = [other for other in snapshot.ordering if other.namespace == gang.namespace]
    if len(snapshot.ordering) >= MOST_OPEN or len(neighbours) >= MOST_OPEN_A_NAMESPACE:
        cause = f"at most {MOST_OPEN_A_NAMESPACE} requests are open in a namespace, and {MOST_OPEN} in all"
        return blocked("TooManyRequests", cause, now)
    if overrun := _overrun(state, gang):
        return blocked("OverLimit", f"with the team's other requests counted, it {over_limit(overrun)}", now)
    if len(gang.by_shape) > _MOST_POD_SETS:
        return blocked("Unsupported", f"it has more than {_MOST_POD_SETS} kinds of pod", now)
    try:
        lacking, counted_on = shortfall(state, gang, held)
    except UnprovenError:
        return blocked("NotProven", "the time limit was too short to prove what it lacks", now)
    if not lacking:
        return None
    if cause := obstacle(gang, lacking):
        return blocked("Unsupported", cause, now)
    time = rfc3339(now)
    name = names.REQUEST_PREFIX + hashlib.sha256(f"{gang.key} {time}".encode()).hexdigest()[:16]
    return NodeRequest(
        phase="Requesting",
        reason="Pending",
        message=f"the {kind} {name} asks for nodes for {counted(sum(lacking.values()), 'pod')}",
        kind=kind,
        name=name,
        lacking=[PodSet(rank=rank, count=count) for rank, count in lacking.items()],
        counted_on=list(counted_on),
        size=promises.total(gang.pods[rank].shape.requests for rank in gang.unplaced),
        requested_at=time,
        changed_at=time,
    )


def _overrun(state: State, gang: Gang) -> Overrun | None:
    """Return a limit that the gang would pass, after the related teams' gangs that have asked. Repairs are exempt."""
    if not state.snapshot.teams or gang.repair:
        return None
    related = (
        other for other in state.snapshot.ordering if state.team_of(other)[0] == state.team_of(gang)[0]
    )
    return passes_limit(state, [*related, gang])
