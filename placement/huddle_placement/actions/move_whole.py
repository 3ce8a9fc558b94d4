"""Finds the best other place for a running gang, and proposes its restart there."""

from dataclasses import replace

from huddle_placement.actions.victims import EvictionPool
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import (
    Decision,
    Eviction,
    EvictionCause,
    Motive,
    Placed,
    Proposal,
    Reason,
    Waiting,
)
from huddle_placement.model.state import State
from huddle_placement.solver.solve import solve


def movable(state: State, holder: str) -> Gang | None:
    """Return the gang as it would restart, if it has a restart cost and would survive being stopped."""
    victim = state.snapshot.evictable.get(holder)
    return victim.restart if victim and victim.may_be_moved else None


def vacated(state: State, holder: str) -> State:
    """Return the state once the holder's pods and holds have gone, except any pod that is stuck terminating."""
    leaving = (c for c in state.room.special_claims.values() if c.holder == holder and c.leaving)
    own = EvictionPool(state).claims.get(holder, ())
    state = replace(state, holds=tuple(hold for hold in state.holds if hold.holder != holder))
    return state.change(remove=[*own, *(claim for claim in leaving if claim.ends_at > state.now)])


def other_place(state: State, whole: Gang) -> Decision:
    """Return the best place in which the gang could restart. It may reuse some of its nodes, but not just those.

    `whole` is the gang with none of its pods placed.
    """
    present = {claim.node for claim in EvictionPool(state).claims.get(whole.key, ())}
    state = vacated(state, whole.key).seen_by(whole)
    found = best = solve(state, whole)
    if isinstance(best, Placed) and {spot.node for spot in best.spots} == present:
        others = state.cluster.names(~state.cluster.named(present))
        found = (
            solve(state, whole.confined(others, "other nodes")) if others else Waiting(whole, Reason.NO_ROOM)
        )
        if isinstance(found, Placed):  # its own proof holds only among those nodes
            as_good = best.optimal and found.spread == best.spread and not whole.pipeline_size
            found = replace(found, optimal=as_good, lower_bound=best.lower_bound)
    return replace(found, gang=whole)


def why_nowhere(refusal: Waiting) -> str:
    """Return a clause for a refusal by `other_place`."""
    timed_out = refusal.reason is Reason.UNDECIDED
    return "no other place was found in time" if timed_out else "no other place has room for it"


def moving(state: State, destination: Placed, motive: Motive | None = None) -> Proposal:
    """Return the proposal that stops a gang and holds this destination for it."""
    gang = destination.gang
    claims = tuple(EvictionPool(state).claims.get(gang.key, ()))
    move = Eviction(gang.key, EvictionCause.MOVED, claims, destination=destination, motive=motive)
    return Proposal(gang, evictions=(move,))
