"""A gang disturbs another only as its policy or an administrator allows."""

from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import EvictionCause
from huddle_placement.model.seams import Guard
from huddle_placement.model.state import State


class EvictionPermission(Guard):
    def may_evict(self, state: State, gang: Gang, holder: str, cause: EvictionCause) -> bool:
        victim = state.snapshot.evictable.get(holder)
        if victim is None:
            return False
        if holder == gang.key:  # one of its own pods has left its latency bound
            return cause is EvictionCause.MOVED and gang.policy.moves_pods
        if cause is EvictionCause.PREEMPTED:
            return gang.policy.preempts and victim.priority < gang.priority
        approved = holder in gang.may_move if gang.may_move else gang.policy.moves_pods and bool(gang.bounds)
        return approved and victim.restart is not None and not victim.fragile and holder not in state.plans
