"""No plan takes a team past a limit. Lowering a limit stops nothing that runs or has been placed."""

from huddle_placement.model.plan import Placed, Proposal, Reason, Waiting
from huddle_placement.model.seams import Guard
from huddle_placement.model.state import State
from huddle_placement.teams.amounts import charge_of
from huddle_placement.teams.standing import ignores_limits, overruns
from huddle_placement.teams.usage import usage_in


class TeamLimits(Guard):
    def refuse(self, state: State, proposal: Proposal) -> Waiting | None:
        teams = state.snapshot.teams
        plans = [plan for plan in proposal.plans if not (plan.kept or ignores_limits(plan.gang))]
        if not (teams and teams.limited and plans):
            return None
        state = _once_cleared(state, proposal, plans)
        tally = usage_in(state).taken
        for plan in plans:
            path = teams.path(plan.gang.namespace, plan.gang.team)
            charge = charge_of(teams, state.cluster, plan.claims(state.now))
            for _, overrun in overruns(tally, path, charge):
                return Waiting(proposal.gang or plan.gang, Reason.OVER_LIMIT, overrun=overrun)
            tally = tally.plus({path: charge})
        return None


def _once_cleared(state: State, proposal: Proposal, plans: list[Placed]) -> State:
    """Return the state without the plans that these revise, and without the pods that they wait for."""
    revised = [state.plans[plan.gang.key] for plan in plans if plan.gang.key in state.plans]
    going = [claim for eviction in proposal.all_evictions for claim in eviction.claims]
    coming = [
        claim for eviction in proposal.all_evictions for claim in eviction.destination_claims(state.now)
    ]
    state = state.change(coming, [*going, *(claim for plan in revised for claim in plan.claims(state.now))])
    state = state.seen_by(plans[-1].gang)
    return state.after_evictions() if any(plan.waits_for_room for plan in plans) else state
