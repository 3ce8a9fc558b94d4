"""Chooses the racks, or other domains, that are promised to each team.

A promised domain is lent like any idle guarantee. Its owner may take it back, as `teams.entitlement` says.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from huddle_placement.model.cluster import Ints, Level, Mask
from huddle_placement.model.ledger import LedgerView, Load
from huddle_placement.model.teams import Domain, Quota, Team, Teams
from huddle_placement.teams.amounts import in_service, offered


def with_domains(teams: Iterable[Team], room: LedgerView, levels: tuple[Level, ...]) -> list[Team]:
    """Return the teams with their `promised` domains chosen. A team gets fewer if the cluster has too few.

    A team keeps the domains that `promised` names already, unless one is short of nodes and another is not.
    """
    directory = Teams(teams)
    owners = [team for team in directory.by_name.values() if any(quota.domains for quota in team.quotas)]
    chooser = _Chooser(directory, room, levels)
    found = {team.name: replace(team, promised=tuple(chooser.choose(team))) for team in owners}
    return [found.get(name) or replace(team, promised=()) for name, team in directory.by_name.items()]


class _Chooser:
    def __init__(self, teams: Teams, room: LedgerView, levels: tuple[Level, ...]) -> None:
        self._teams, self._room, self._tree = teams, room, room.cluster.tree(levels)
        self._given = np.zeros(len(room.cluster), np.bool_)

    def choose(self, team: Team) -> Iterator[Domain]:
        for quota in team.quotas:
            for level, count in quota.domains.items():
                for _ in range(count if level in self._tree.levels else 0):
                    if (domain := self._best(team, quota, level)) is None:
                        break
                    yield domain

    def _best(self, team: Team, quota: Quota, level: Level) -> Domain | None:
        """Return the domain with most in service. Among equals, keep one that it has, or disturb the fewest."""
        tree, cluster, depth = self._tree, self._room.cluster, self._tree.depth(level)
        resource = self._teams.main_resource(quota.guarantee)
        amounts = (
            offered(cluster, resource) * cluster.matching(quota.pool) * (cluster.partition(level.label) >= 0)
        )
        others = self._teams.promised_to_others(cluster, (team.name,))
        size = tree.totals(depth, amounts * in_service(cluster)) * (self._any(depth, self._given) == 0)
        if not size.any():
            return None
        own = self._any(depth, self._teams.promised_to(cluster, (team.name,)))
        candidates = np.flatnonzero(size)
        enough = np.minimum(size, quota.guarantee[resource] // quota.domains[level])
        for merit in (1 - self._any(depth, others), enough, own):
            candidates = candidates[merit[candidates] == merit[candidates].max()]
        if not own[candidates[0]]:
            candidates = candidates[np.argsort(self._rivals(team, depth)[candidates], kind="stable")]
        nodes = (tree.domain[depth] == candidates[0]) & (amounts > 0)
        self._given |= nodes
        return Domain(f"{level.name} {tree.path(depth, int(candidates[0]))}", cluster.names(nodes))

    def _any(self, depth: int, nodes: Mask) -> Ints:
        return np.minimum(self._tree.totals(depth, nodes.astype(np.int64)), 1)

    def _rivals(self, team: Team, depth: int) -> Ints:
        """Return the accelerators that other teams use in each domain, less those that this team uses there."""

        def balance(load: Load) -> int:
            paths = (self._teams.path(claim.namespace, claim.team) for claim in load.claims)
            signs = (-1 if team.name in path else 1 for path in paths)
            return sum(sign * claim.milli_gpus for sign, claim in zip(signs, load.claims, strict=True))

        by_node = self._room.memo(
            ("rivals", self._teams, team.name), lambda: list(map(balance, self._room.loads()))
        )
        return self._tree.totals(depth, np.array(by_node, np.int64))
