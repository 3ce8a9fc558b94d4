"""A pod with no latency bound prefers the policy's cloud nodes, which leaves the edge to those that need it."""

from huddle_placement.model.cluster import Ints
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.state import State


def cloud_first(state: State, gang: Gang, shape: Shape, room_for: Ints, costs: list[Ints]) -> None:
    """Charge for each node outside the cloud. This outweighs the scores that come before it."""
    if gang.policy.cloud is not None and not shape.bounds:
        costs[-1] += ~state.cluster.matching(gang.policy.cloud) * (1 + costs[-1].max(initial=0))
