"""A repair takes the gang's own spare nodes first. Any gang takes the spares of others last."""

from huddle_placement.model.cluster import Ints
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.state import State


def own_spares_first(state: State, gang: Gang, shape: Shape, room_for: Ints, costs: list[Ints]) -> None:
    """Charge for others' spares, and a repair for all but its own. This outweighs the scores that come before it."""
    if not state.spares:
        return
    cluster, step = state.cluster, 1 + costs[-1].max(initial=0)
    theirs = (node for owner, spares in state.spares.items() if owner != gang.key for node in spares.nodes)
    costs[-1] += cluster.named(theirs) * step
    if gang.repair and (own := state.spares.get(gang.key)):
        costs[-1] += ~cluster.named(own.nodes) * step
