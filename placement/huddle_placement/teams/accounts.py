"""Each team's guarantee, use, fair share and queue, and how its past use is kept."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import LedgerView
from huddle_placement.model.snapshot import Snapshot
from huddle_placement.model.teams import PastUse, Path, Teams, is_card
from huddle_placement.teams.amounts import asked_by, capacity
from huddle_placement.teams.shares import HALF_LIFE, Want, fair_shares, weights_of
from huddle_placement.teams.usage import usage_of

_FORGOTTEN = 1e-6


class Balance(NamedTuple):
    """A team's figures for one resource, on all nodes together."""

    guarantee: int
    limit: float
    used: int
    borrowed: int
    fair_share: float
    queued: int  # what its waiting gangs ask for
    past_use: float


class Account(NamedTuple):
    path: Path
    waiting: int  # gangs
    balances: dict[str, Balance]  # by resource; the main one comes first


def accounts_of(snapshot: Snapshot) -> dict[str, Account]:
    """Return the account of every Team, and of each implied team that has pods. A parent precedes its children."""
    teams, cluster = snapshot.teams, snapshot.room.cluster
    if teams is None:
        return {}
    usage, (waiting, queued) = (
        usage_of(teams, snapshot.room).with_spares(snapshot.spares),
        _queues(teams, snapshot.gangs),
    )
    tally, ends = usage.taken, (*usage.paths, *waiting, *map(teams.lineage, teams.by_name))
    paths = sorted({end[:depth] for end in ends for depth in range(1, len(end) + 1)})
    in_use = {resource for amounts in tally.by_team.values() for _, resource in amounts if is_card(resource)}
    resources = {*cluster.accelerators(), *in_use, *teams.guaranteed, *teams.limited} or {"cpu"}
    accounts = {path[-1]: Account(path, waiting[path], {}) for path in paths}
    for resource in sorted(resources, key=lambda r: (not is_card(r), -capacity(cluster, r) * is_card(r), r)):
        wants, weights = {}, weights_of(snapshot, resource)
        for path in paths:
            total = tally.used(path[-1], resource) + queued[path, resource]
            wants[path] = Want(total, min(total, sum(teams.guarantee(path[-1], resource).values())))
        shares = fair_shares(teams, resource, capacity(cluster, resource), weights, wants)
        for name, account in accounts.items():
            account.balances[resource] = Balance(
                sum(teams.guarantee(name, resource).values()),
                teams.limit(name, resource),
                tally.used(name, resource),
                tally.borrowed(name, resource),
                shares[name],
                queued[account.path, resource],
                weights.past(name),
            )
    return {name: _with_its_own_first(teams, account) for name, account in accounts.items()}


def _queues(teams: Teams, gangs: Iterable[Gang]) -> tuple[Counter[Path], Counter[tuple[Path, str]]]:
    """Return how many gangs wait under each team, and how much they ask for. A gang with seats waits for none."""
    waiting, queued = Counter[Path](), Counter[tuple[Path, str]]()
    alike = Counter((gang.namespace, gang.team, gang.kind) for gang in gangs if not gang.replaces)
    for (namespace, team, kind), count in alike.items():
        path = teams.path(namespace, team)
        for depth in range(1, len(path) + 1):
            waiting[path[:depth]] += count
            for shape, pods in kind.pods:
                queued.update({(path[:depth], r): n * pods * count for r, n in asked_by(shape).items()})
    return waiting, queued


def _with_its_own_first(teams: Teams, account: Account) -> Account:
    """Keep the resources that the team has a quota of or an accelerator of, or else the cluster's main one."""
    name = account.path[-1]
    stated = {*teams.guarantees.get(name, ()), *(resource for _, resource, _ in teams.limits.get(name, ()))}
    own = {
        resource: each
        for resource, each in account.balances.items()
        if resource in stated or (is_card(resource) and (each.used or each.queued or each.past_use))
    }
    return account._replace(balances=own or dict([next(iter(account.balances.items()))]))


def past_use_after(past: PastUse, teams: Teams, room: LedgerView, seconds: float) -> PastUse:
    """Return the past use once the teams have used what they do on this ledger for so many seconds more.

    Borrowing adds to it. Leaving a guarantee idle takes from it, but never below zero. A team whose gangs are
    larger than its guarantee does both in turn, and would otherwise fall short of its share.
    """
    tally, kept = usage_of(teams, room).taken, 0.5 ** (seconds / HALF_LIFE)
    in_use = {(name, resource) for name, amounts in tally.by_team.items() for _, resource in amounts}
    after = ((key, past.get(key, 0.0) * kept + tally.surplus(*key) * (1 - kept)) for key in {*past, *in_use})
    return {key: mean for key, mean in sorted(after) if mean > _FORGOTTEN}
