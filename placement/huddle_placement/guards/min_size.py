"""A gang that shrinks loses whole steps from the top, so it keeps its minimum, its leader and its segments."""

from huddle_placement.model.plan import Eviction, Proposal, Waiting
from huddle_placement.model.seams import Guard
from huddle_placement.model.state import State


class MinSize(Guard):
    def refuse(self, state: State, proposal: Proposal) -> Waiting | None:
        for eviction in proposal.all_evictions:
            if eviction.shrinks and not _takes_top_steps(state, eviction):
                return proposal.rejected(f"{eviction.holder} cannot run without those pods")
        return None


def _takes_top_steps(state: State, eviction: Eviction) -> bool:
    gone = {claim.id for each in state.evictions if each.holder == eviction.holder for claim in each.claims}
    left = {claim.id for claim in eviction.claims} - gone
    victim = state.snapshot.evictable.get(eviction.holder)
    for step in victim.surplus if victim else ():
        if not left.issuperset(set(step) - gone):
            break
        left.difference_update(step)
    return not left
