"""Restarts a running gang on the nodes that an administrator has chosen for it."""

from collections.abc import Iterator
from dataclasses import replace

from huddle_placement.actions.move_whole import moving, vacated
from huddle_placement.actions.victims import EvictionPool
from huddle_placement.model.plan import Placed, Proposal
from huddle_placement.model.state import State
from huddle_placement.solver.solve import solve


def move_on_request(state: State) -> Iterator[Proposal]:
    """Propose each requested move. One that cannot be made now is tried again in each pass."""
    for holder, nodes in sorted(state.snapshot.requested_moves.items()):
        victim, pool = state.snapshot.evictable.get(holder), EvictionPool(state)
        if not (victim and (gang := victim.restart) and holder in pool.claims) or holder in state.plans:
            continue
        if state.now < victim.protected_until:
            yield Proposal(wake_at=victim.protected_until)
            continue
        room = vacated(state, holder).seen_by(gang).after_evictions().with_patience()
        if isinstance(found := solve(room, gang.confined(nodes, "requested nodes")), Placed):
            yield moving(state, replace(found, gang=gang))
