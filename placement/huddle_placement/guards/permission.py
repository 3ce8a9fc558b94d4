"""A gang disturbs another only as its policy or an administrator allows."""

from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import EvictionCause
from huddle_placement.model.seams import Guard
from huddle_placement.model.state import State


class EvictionPermission(Guard):
    def may_evict(self, state: State, gang: Gang, holder: str, cause: EvictionCause) -> bool:
        victim = state.snapshot.evictable.get(holder)
        if victim is None or holder in _moving(state):
            return False
        if holder == gang.key and holder in state.snapshot.requested_moves:
            return cause is EvictionCause.MOVED and victim.restart is not None
        if holder == gang.key:  # it restarts whole, or one of its pods has left its latency bound
            return cause is EvictionCause.MOVED and (victim.may_be_moved or gang.policy.moves_pods)
        if holder in borrowers(state, gang):
            return holder not in state.plans
        if cause is EvictionCause.RECLAIMED:  # `between_teams` decides
            return True
        if cause is EvictionCause.PREEMPTED:
            return gang.policy.preempts and victim.priority < gang.priority
        approved = (
            holder in gang.may_move if gang.may_move else has_own_permission(gang) or victim.may_be_moved
        )
        return approved and victim.restart is not None and not victim.fragile and holder not in state.plans


def _moving(state: State) -> set[str]:
    """Return the holders that this pass has moved. Their destinations are not to be taken from them."""
    moved = (eviction.holder for eviction in state.evictions if eviction.destination)
    return state.room.memo(("moving", len(state.evictions)), lambda: set(moved))


def has_own_permission(gang: Gang) -> bool:
    """Return whether an administrator or its policy lets the gang move holders that have no restart cost."""
    return bool(gang.may_move or (gang.policy.moves_pods and gang.bounds))


def borrowers(state: State, gang: Gang) -> set[str]:
    """Return the holders that must give the gang's spare nodes back now.

    They must only for a repair, and only if they have a restart cost or have outstayed their duration.
    """
    if not (gang.repair and (spares := state.spares.get(gang.key))):
        return set()
    return {
        claim.holder
        for node in spares.nodes
        for claim in state.room.load(node).claims
        if claim.is_pod and claim.holder != gang.key and state.snapshot.can_recall(claim, state.now)
    }
