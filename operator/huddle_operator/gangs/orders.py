"""Reads a gang's request for new nodes from its record, and believes no more of it than the policy allows."""

from dataclasses import replace

from huddle_operator.api import names, values
from huddle_operator.api.gang import NodeRequest
from huddle_operator.api.policy import AutoscaleSpec
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.state import GangState
from huddle_operator.read.selectors import Namespaces
from huddle_placement.model.gang import Gang, NodeOrder


def autoscale_for(state: GangState, namespaces: Namespaces) -> AutoscaleSpec | None:
    """Return the terms on which the gang may ask for nodes, or None if it may not.

    A pod can name any policy, but that does not let a namespace which the policy leaves out spend money.
    """
    if not state.applied or state.applied.policy.shadow:
        return None
    spec, namespace = state.applied.spec, state.id.namespace
    labels = namespaces.get(namespace) or {names.NAMESPACE_NAME: namespace}
    return (
        spec.autoscale if spec.namespace_selector is None or spec.namespace_selector.matches(labels) else None
    )


def lacks_room(state: GangState) -> bool:
    """Return whether the gang is ready, and has a pod with neither a node nor room that is held for it."""
    return state.needs_placing and state.gang is not None and not all(pod.node for pod in state.gang.pods)


def add_order(state: GangState, record: GangRecord | None, namespaces: Namespaces) -> None:
    """Give the state's gang the order that its record describes, if that is open and the gang still waits."""
    request = record.status.autoscale if record else None
    if request and request.is_open and state.gang and lacks_room(state) and autoscale_for(state, namespaces):
        state.gang = replace(state.gang, order=order_of(state.gang, request))


def order_of(gang: Gang, request: NodeRequest) -> NodeOrder:
    """Return the request as the placement package knows it."""
    asked = {gang.pods[each.rank].shape: each.count for each in request.lacking if each.rank < len(gang.pods)}
    lacking = {shape: min(count, len(gang.by_shape.get(shape, ()))) for shape, count in asked.items()}
    others = len(gang.unplaced) - sum(lacking.values())
    return NodeOrder(
        request.name,
        values.timestamp(request.requested_at or request.changed_at),
        tuple(request.counted_on[:others]),
        tuple(lacking.items()),
        provisioned=bool(request.provisioned_at),
    )
