"""Judges what has come of a gang's request for nodes. It makes no request of its own.

Blocked --> Requesting --> Requested --> Failed

The record is dropped once the gang is bound, or if the request is taken back before anything was bought. A
gang asks only while it has no record or a Blocked one, so it never buys twice in one wait.
"""

from huddle_operator.api import values
from huddle_operator.api.gang import NodeRequest
from huddle_operator.api.policy import AutoscaleSpec
from huddle_operator.control.autoscale.objects import BUFFERS, Answer
from huddle_operator.gangs import promises
from huddle_operator.gangs.orders import lacks_room
from huddle_operator.gangs.state import GangState
from huddle_operator.words import counted, listed
from huddle_placement.model.cluster import Cluster
from huddle_placement.model.gang import Gang
from huddle_placement.rules.ordered_nodes import Delivery

# All these are seconds.
BOOT_SECONDS = 20 * 60.0  # nodes that are ordered just before the timeout still get this long to come
SETTLE_SECONDS = 2 * 60.0  # once all the nodes can be used, the gang has this long to be placed
_CLOCK_SKEW = 60.0  # between one leader and the next
_ALL_USABLE = ("Arrived", "Scattered")


def needs_objects(request: NodeRequest | None) -> bool:
    """Return whether the request's objects should exist. A buffer would buy again as its room is taken."""
    return bool(request and request.is_open and not (request.kind == BUFFERS.kind and request.provisioned_at))


def advance(
    request: NodeRequest,
    state: GangState,
    terms: AutoscaleSpec | None,
    answer: Answer | None,
    delivery: Delivery | None,
    cluster: Cluster,
    now: float,
) -> NodeRequest | None:
    """Return an open request as it now stands, or None if it is to be forgotten.

    `terms` is None if the gang may no longer ask, `answer` if the request's objects are missing, and
    `delivery` if no nodes are being kept for the gang.
    """
    if answer is None and request.phase == "Requesting":
        return None  # the last leader stopped before it had asked
    if answer and answer.provisioned and not request.provisioned_at:
        request = request.model_copy(update={"provisioned_at": values.rfc3339(now)})
    quiet = state.not_ready and state.not_ready.reason == "AwaitingQuiet"  # as after a change of leader
    if quiet and terms and len(state.pods) >= request.size.pods:
        return request if now < _deadline(request, terms, now) else _taken_back(request, now)
    if not (terms and state.gang and lacks_room(state)):
        placed = terms and state.gang and state.pods and not state.not_ready
        return (request if request.provisioned_at else None) if placed else _taken_back(request, now)
    if _has_shrunk(request, state.gang):
        return _taken_back(request, now)
    if answer and answer.failed:
        return failed(request, "Refused", f"the autoscaler refused its request ({answer.words})", now)
    if answer is None and needs_objects(request):
        return failed(request, "RequestDeleted", f"someone deleted its request {request.name}", now)
    return _awaiting(request, terms, answer or Answer(), delivery, cluster, now) if delivery else request


def _awaiting(
    request: NodeRequest,
    terms: AutoscaleSpec,
    answer: Answer,
    delivery: Delivery,
    cluster: Cluster,
    now: float,
) -> NodeRequest:
    reason, message = _standing(request, answer, delivery, cluster)
    if delivery.pods >= request.pods and not request.provisioned_at and request.kind == BUFFERS.kind:
        request = request.model_copy(update={"provisioned_at": values.rfc3339(now)})
    request = _with(request, "Requested", reason, message, now)
    if now < _deadline(request, terms, now):
        return request
    if reason in _ALL_USABLE:
        return failed(
            request, "StillShort" if reason == "Arrived" else reason, f"{message}, and it does not fit", now
        )
    return failed(request, reason if delivery.pods else "TimedOut", f"{message}, and the time is up", now)


def _deadline(request: NodeRequest, terms: AutoscaleSpec, now: float) -> float:
    def after(time: str | None, seconds: float) -> float:
        """A time in the future is forged, and earns no more waiting."""
        start = values.timestamp_or(time, 0.0)
        return start + seconds if start <= now + _CLOCK_SKEW else 0.0

    last = max(
        after(request.requested_at, values.duration(terms.timeout)),
        after(request.provisioned_at, BOOT_SECONDS),
    )
    return min(last, after(request.changed_at, SETTLE_SECONDS)) if request.reason in _ALL_USABLE else last


def _standing(request: NodeRequest, answer: Answer, delivery: Delivery, cluster: Cluster) -> tuple[str, str]:
    """Return what the gang is waiting for, as a reason and in words."""
    pods, gang = counted(request.pods, "pod"), delivery.gang
    if not delivery.pods and request.provisioned_at:
        return "Provisioned", f"the autoscaler has ordered nodes for {pods}, but none has come"
    if not delivery.pods:
        said = f"the autoscaler says {answer.words}" if answer.words else "no autoscaler has answered"
        return "Pending", f"the {request.kind} {request.name} asks for nodes for {pods}; {said}"
    if delivery.pods < request.pods:
        return "Partial", f"new nodes have room for {delivery.pods} of the {pods} that they were asked for"
    if delivery.unusable:
        return (
            "NotReady",
            f"of its new nodes, {listed(delivery.unusable)} cannot be used: not ready, or tainted",
        )
    for rule in gang.together:
        label, depth = rule.level.label, gang.policy.levels.index(rule.level)
        if depth == len(gang.policy.levels) - 1:
            continue
        rows = [cluster.index[name] for name in delivery.new]
        if bare := [cluster.nodes[row].name for row in rows if label not in cluster.nodes[row].labels]:
            return "Unlabelled", f"the label {label} is missing from its new nodes {listed(bare)}"
        domains = len(set(cluster.tree(gang.policy.levels).domain[depth][rows].tolist()))
        if domains > -(-request.pods // rule.size):
            return "Scattered", f"its new nodes lie in {counted(domains, rule.level.name)}"
    return "Arrived", f"the nodes for {pods} have come"


def _has_shrunk(request: NodeRequest, gang: Gang) -> bool:
    """Return whether the gang now wants less. Its quota and its team's limit then no longer cover the request."""
    size = promises.total(gang.pods[rank].shape.requests for rank in gang.unplaced)
    return size.pods < request.size.pods or size.accelerators < request.size.accelerators


def _taken_back(request: NodeRequest, now: float) -> NodeRequest | None:
    if request.reason == "Pending" and not request.provisioned_at:
        return None
    cause = "its request was taken back after nodes were ordered, as the gang or what it is allowed changed"
    return failed(request, "Withdrawn", cause, now)


def failed(request: NodeRequest, reason: str, cause: str, now: float) -> NodeRequest:
    """Return the request as one that has ended for good."""
    message = f"{cause}; Huddle asks for no more nodes for it, so submit it again to have another try"
    return _with(request, "Failed", reason, message, now).model_copy(update={"counted_on": []})


def _with(request: NodeRequest, phase: str, reason: str, message: str, now: float) -> NodeRequest:
    same = (request.phase, request.reason) == (phase, reason)
    time = request.changed_at if same else values.rfc3339(now)
    return request.model_copy(
        update={"phase": phase, "reason": reason, "message": message, "changed_at": time}
    )
