"""Each team's guarantee, use, borrowing, fair share and queue, as the JSON of `huddle teams`."""

import math

from huddle_operator.api.team import Team as TeamModel
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.snapshot import gangs_to_plan, snapshot_for
from huddle_operator.raw import Json
from huddle_placement.model.teams import Team, Teams, unit
from huddle_placement.teams.accounts import Account, Balance, accounts_of


def report(cache: ClusterCache) -> Json:
    """Return each Team, and each namespace that is in no Team but uses accelerators or has a waiting gang."""
    snapshot, models = snapshot_for(cache, gangs_to_plan(cache, cache.queue)), cache.store.models(TeamModel)
    if (teams := snapshot.teams) is None:
        return {"teams": []}
    faults = cache.teams.all_faults(snapshot.room)
    return {
        "teams": [
            {
                "name": name,
                "parent": account.path[-2] if len(account.path) > 1 else None,
                "weight": teams.weight(name),
                "namespaces": _namespaces(teams, account),
                **figures(teams, account),
                "gpuHours": models[name].status.gpu_hours if name in models else {},
                "problems": [fault.message for fault in faults if fault.team == name],
            }
            for name, account in accounts_of(snapshot).items()
            if name in models or account.waiting or any(each.used for each in account.balances.values())
        ]
    }


def _namespaces(teams: Teams, account: Account) -> list[str]:
    declared = teams.along(account.path)
    return list(declared[-1].namespaces) if declared else [account.path[0].removeprefix("namespace/")]


def figures(teams: Teams, account: Account) -> Json:
    """Return what `huddle teams` and a Team's status have in common."""
    team = teams.by_name.get(account.path[-1]) or Team(account.path[-1])
    return {
        "resources": [_resource(name, balance) for name, balance in account.balances.items()],
        "waitingGangs": account.waiting,
        "domains": [{"name": domain.name, "nodes": list(domain.nodes)} for domain in team.promised],
        "missingNamespaces": list(team.missing),
    }


def _resource(name: str, balance: Balance) -> Json:
    def plain(amount: float) -> float:
        number = round(amount / unit(name), 3)
        return int(number) if number == int(number) else number

    return {
        "name": name,
        "guarantee": plain(balance.guarantee),
        "limit": plain(balance.limit) if balance.limit < math.inf else None,
        "used": plain(balance.used),
        "borrowed": plain(balance.borrowed),
        "fairShare": plain(round(balance.fair_share / unit(name), 1) * unit(name)),
        "pastUse": float(f"{balance.past_use / unit(name):.6g}"),
    }
