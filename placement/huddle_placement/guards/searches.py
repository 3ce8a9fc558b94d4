"""A gang whose search goes on in the background keeps its claim to the room against lower priorities."""

import math

from huddle_placement.model.plan import Proposal, Reason, Waiting
from huddle_placement.model.seams import Guard
from huddle_placement.model.state import State


class SearchesAhead(Guard):
    def refuse(self, state: State, proposal: Proposal) -> Waiting | None:
        gang, index = proposal.gang, state.cluster.index
        for claim in state.searching:
            binds = gang and (claim.below_priority == math.inf or claim.team == state.team_of(gang))
            if gang and binds and gang.priority < claim.below_priority:
                nodes = (spot.node for plan in proposal.plans if not plan.kept for spot in plan.spots)
                if any(claim.nodes[index[node]] for node in nodes if node in index):
                    return Waiting(gang, Reason.SOLVING, detail=claim.holder)
        return None
