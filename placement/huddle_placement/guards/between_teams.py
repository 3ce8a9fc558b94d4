"""A priority counts only within a team. Between teams, a gang takes only what `teams.entitlement` allows."""

from huddle_placement.guards.permission import borrowers
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import EvictionCause, Proposal, Waiting
from huddle_placement.model.seams import Guard
from huddle_placement.model.state import State
from huddle_placement.model.teams import Teams, fork
from huddle_placement.teams.amounts import charge_of
from huddle_placement.teams.entitlement import Entitlement
from huddle_placement.teams.holders import Holder, holders_of, is_sheltered, is_sound
from huddle_placement.teams.standing import Standing, standing_of
from huddle_placement.teams.usage import usage_of


class BetweenTeams(Guard):
    def may_evict(self, state: State, gang: Gang, holder: str, cause: EvictionCause) -> bool:
        teams = state.snapshot.teams
        if teams is None:
            return cause is not EvictionCause.RECLAIMED
        if cause is EvictionCause.MOVED or holder == gang.key or holder in borrowers(state, gang):
            return cause is not EvictionCause.RECLAIMED
        known, victim = holders_of(state.snapshot).get(holder), state.snapshot.evictable.get(holder)
        if not (known and victim):
            return False
        if known.path == teams.path(gang.namespace, gang.team):
            return cause is not EvictionCause.RECLAIMED
        if (
            cause is EvictionCause.PREEMPTED
            or not may_reclaim(teams, gang)
            or is_sheltered(teams, known, victim)
        ):
            return False
        if gang.replaces:
            state = state.room.memo(("without", gang), lambda: state.without_replaced(gang))
        return _is_in_reach(state, standing_of(state, gang), known)

    def refuse(self, state: State, proposal: Proposal) -> Waiting | None:
        teams, gang = state.snapshot.teams, proposal.gang
        if not (teams and gang):
            return None
        if not (reclaimed := [e for e in proposal.all_evictions if e.cause is EvictionCause.RECLAIMED]):
            return None
        claims = [
            claim for plan in proposal.plans if plan.gang.key == gang.key for claim in plan.claims(state.now)
        ]
        charge = charge_of(teams, state.cluster, claims)
        if claims and Entitlement(state.seen_by(gang).after_evictions(), gang, charge).allows(reclaimed):
            return None
        return proposal.rejected("its team may not take that much from the others")


def may_reclaim(teams: Teams, gang: Gang) -> bool:
    """Return whether the gang has a Team that is not in doubt. Otherwise it only takes room that is free."""
    return gang.namespace in teams.selecting and is_sound(teams, teams.path(gang.namespace, gang.team))


def _is_in_reach(state: State, taker: Standing, victim: Holder) -> bool:
    """Pods that are leaving count here, as the operator asks again about victims that it has begun to stop."""
    teams, resource = taker.staying.teams, taker.demand.resource
    if not resource or victim.resource != resource:
        return False
    if taker.covered and any(team.promised for team in teams.along(taker.path)):
        promised, index = teams.promised_to(state.cluster, taker.path), state.cluster.index
        if any(claim.node in index and promised[index[claim.node]] for claim in victim.claims):
            return True
    depth, tally = fork(taker.path, victim.path), usage_of(teams, state.room).taken
    if not all(tally.borrowed(name, resource) for name in victim.path[depth:]):
        return False
    ours, theirs = taker.path[depth], victim.path[depth]
    after = taker.staying.surplus(ours, resource) + taker.demand.amounts[resource]
    is_poorer = after * teams.weight(theirs) < tally.borrowed(theirs, resource) * teams.weight(ours)
    return is_poorer or taker.covered > depth
