"""Says how a waiting gang's team bears on its wait, and what would change that."""

import math
from typing import NamedTuple

from huddle_operator.api.values import rfc3339
from huddle_operator.report.team_words import below_full_size
from huddle_operator.report.wording import holder_name
from huddle_operator.words import amount, listed
from huddle_placement.guards.between_teams import may_reclaim
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import SHORT_OF_ROOM, Waiting
from huddle_placement.model.state import State
from huddle_placement.model.teams import Path, Teams, fork, unit
from huddle_placement.teams.accounts import Account, accounts_of
from huddle_placement.teams.holders import holders_of, is_sheltered
from huddle_placement.teams.standing import passes_limit, standing_of

_ENDING = "gangs are likely to end in time, which loses less work than stopping them"
_SOONER = "lower the `minRunTime` of the teams that borrow, as it waits no longer than that"


class Answer(NamedTuple):
    why: str
    remedy: str


def team_answer(state: State, waiting: Waiting) -> Answer | None:
    """Return None if teams have no part in the wait, or if the refusal itself says all, as over a limit."""
    gang, teams = waiting.gang, state.snapshot.teams
    if not teams or waiting.reason not in SHORT_OF_ROOM:
        return None
    standing, accounts = standing_of(state.without_replaced(gang), gang), accounts_of(state.snapshot)
    resource, path = standing.demand.resource, standing.path
    if resource not in accounts[path[-1]].balances:
        return None
    if not may_reclaim(teams, gang):
        if doubted := [team.name for team in teams.along(path) if team.in_doubt]:
            return Answer(
                f"it only takes free room, as Team {listed(doubted)} has a problem", "see `huddle teams`"
            )
        why = f"it only takes free room, as no Team selects the namespace {gang.namespace}"
        return Answer(why, f"add {gang.namespace} to a Team")
    if standing.covered:
        why, remedy = _short_of_a_place(teams, path[standing.covered - 1], waiting)
        return Answer(why + _sheltered(state, teams, path, resource), remedy)
    wanted = standing.demand.amounts[resource]
    answer = _borrowing(accounts, path, resource, wanted, teams.along(path)[-1].name)
    if waiting.patient_until < math.inf:
        return answer._replace(why=f"team {path[-1]} is below its fair share, but {_ENDING}")
    return answer


def limit_on_growth(state: State, gang: Gang) -> str:
    """Return a clause that names the limit which keeps a running elastic gang below its full size, if one does."""
    over = passes_limit(state, [gang.with_steps(len(gang.elastic.steps))]) if gang.elastic else None
    return f"; {below_full_size(over)}" if over else ""


def _sheltered(state: State, teams: Teams, path: Path, resource: str) -> str:
    """Return a clause that names the other teams' holders that are safe only because a Team may be mistaken."""
    holders = sorted(
        holder_name(key)
        for key, holder in holders_of(state.snapshot).items()
        if holder.resource == resource and holder.path != path
        if (victim := state.snapshot.evictable.get(key)) and is_sheltered(teams, holder, victim)
    )
    cause = "whose Team has a problem, has gone or has dropped the namespace"
    return f"; nothing is taken from {listed(holders)}, {cause}" if holders else ""


def _short_of_a_place(teams: Teams, team: str, waiting: Waiting) -> Answer:
    level = waiting.shortage.level if waiting.shortage else None
    why = (
        f"it is within the guarantee of team {team}, but short of {f'a {level.name}' if level else 'a place'}"
    )
    if waiting.patient_until < math.inf:
        return Answer(f"{why}: {_ENDING}", _SOONER)
    why += ": the pods in its way are within their own team's guarantee, or may not be disturbed now"
    if waiting.protected:
        ends, holder = waiting.protected
        return Answer(
            why, f"wait until {rfc3339(ends)}, or lower the `minRunTime` that protects {holder_name(holder)}"
        )
    own = teams.along(teams.path(waiting.gang.namespace, waiting.gang.team))
    promised = {its.name for each in own for quota in each.quotas for its in quota.domains}
    if level and level.name not in promised:
        return Answer(
            why, f"promise team {team} a whole {level.name}, with `domains: {{{level.name}: 1}}` in its quota"
        )
    return Answer(why, "")


def _borrowing(accounts: dict[str, Account], path: Path, resource: str, wanted: int, team: str) -> Answer:
    def figures(name: str) -> str:
        balance = accounts[name].balances[resource]
        used, share = (amount(round(n / unit(resource), 1)) for n in (balance.used, balance.fair_share))
        return f"uses {used} of a fair share of {share}"

    def filled(name: str) -> float:
        balance = accounts[name].balances[resource]
        return balance.used / balance.fair_share if balance.fair_share else math.inf

    queued = (a.path for a in accounts.values() if resource in a.balances and a.balances[resource].queued)
    forks = ((other, fork(other, path)) for other in queued if other != path[: len(other)])
    rivals = ((other[depth], path[depth]) for other, depth in forks if depth == len(other) - 1)
    poorer = [
        (filled(theirs), theirs, ours) for theirs, ours in rivals if filled(theirs) < min(filled(ours), 1)
    ]
    if poorer:
        _, theirs, ours = min(poorer)
        why = f"it is behind a poorer team: {theirs} {figures(theirs)} {resource}, and {ours} {figures(ours)}"
    else:
        why = (
            f"it would borrow, and no other team has enough above its fair share that may be taken now: "
            f"{path[-1]} {figures(path[-1])} {resource}"
        )
    enough = amount((accounts[team].balances[resource].used + wanted) / unit(resource))
    return Answer(why, f"raise the guarantee of team {team} to {enough} {resource}")
