"""Divides a resource among the teams: each gets its guarantee, and the rest goes by weight to those that want it."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from huddle_placement.model.snapshot import Snapshot
from huddle_placement.model.teams import PastUse, Path, Teams
from huddle_placement.teams.amounts import capacity

#: Use from this many seconds ago counts half.
HALF_LIFE = 7 * 24 * 3600.0
#: A lead of so many seconds over a sibling has its full effect.
_FULL_LEAD = 2 * 3600.0


class Weights:
    """The teams' weights for one resource, corrected so that siblings come to borrow by weight over time.

    A team's *part* is the cluster divided by weight. Its past use is measured as the time for which it has
    borrowed that much. A team that is two hours ahead of each sibling that has borrowed counts half, and one
    that is as far behind counts double. So a small gap is soon closed, and a large one shuts no team out.
    """

    def __init__(self, teams: Teams, past: PastUse, resource: str, total: float) -> None:
        self._teams, self.history, self._resource, self._capacity = teams, past, resource, max(total, 1)
        self._among_siblings: dict[str, float] = {}  # the sum of the weights under each parent
        for team in teams.by_name.values():
            self._among_siblings[team.parent] = self._among_siblings.get(team.parent, 0.0) + team.weight
        self._factors: dict[Path, float] = {}
        self._seconds: dict[Path, float] = {}

    def past(self, name: str) -> float:
        return self.history.get((name, self._resource), 0.0)

    def part(self, path: Path) -> float:
        """Return the share of the cluster that the weights alone give the last team of the path."""
        part = 1.0
        for parent, name in zip(("", *path), path, strict=False):
            own = self._teams.weight(name)
            part *= own / max(self._among_siblings.get(parent, 0.0), own) if own else 1.0
        return part

    def seconds(self, path: Path) -> float:
        """Return for how long the team would have to borrow its part, to borrow what it has in the past."""
        if path not in self._seconds:
            parts = self.past(path[-1]) / (self.part(path) * self._capacity)
            self._seconds[path] = parts * HALF_LIFE / math.log(2)
        return self._seconds[path]

    def of(self, path: Path) -> float:
        """Return the corrected weight of the last team of the path."""
        return self._teams.weight(path[-1]) * self.factor(path)

    def factor(self, path: Path) -> float:
        """Return what the team's weight is multiplied by, which is from a half to 2."""
        if path not in self._factors:
            siblings = self._past_borrowers.get(path[:-1], {})
            leads = (self.seconds(path) - np.fromiter(siblings.values(), float)) / _FULL_LEAD
            others = max(len(siblings) - (path in siblings), 1)
            self._factors[path] = 0.5 ** (float(leads.clip(-1, 1).sum()) / others) if siblings else 1.0
        return self._factors[path]

    @cached_property
    def _past_borrowers(self) -> dict[Path, dict[Path, float]]:
        """The `seconds` of each team that has borrowed and has a weight, by its parent."""
        found: dict[Path, dict[Path, float]] = {}
        for (name, resource), past in self.history.items():
            if (
                past
                and resource == self._resource
                and self._teams.weight(name)
                and (path := self._path(name))
            ):
                found.setdefault(path[:-1], {})[path] = self.seconds(path)
        return found

    def _path(self, name: str) -> Path:
        """Return the path of a declared or implied team, or nothing for one that has gone."""
        teams, (parent, _, last) = self._teams, name.partition("/")
        if name in teams.by_name:
            return teams.lineage(name)
        if last == "own" and parent in teams.parents:
            return (*teams.lineage(parent), name)
        return (name,) if parent == "namespace" and last not in teams.selecting else ()


class Want(NamedTuple):
    """What a team would use if it could."""

    total: float
    guaranteed: float  # the part of that which its guarantee covers


def fair_shares(
    teams: Teams, resource: str, total: float, weights: Weights, wants: Mapping[Path, Want]
) -> dict[str, float]:
    """Return each team's fair share. `wants` must have every team that wants any, and all their ancestors."""
    children: dict[Path, list[Path]] = {}
    most: dict[Path, float] = {}
    for path in sorted(wants, key=len, reverse=True):
        below = sum(most[child] for child in children[path]) if path in children else wants[path].total
        most[path] = min(below, teams.limit(path[-1], resource))
        children.setdefault(path[:-1], []).append(path)
    shares: dict[Path, float] = {(): total}
    for parent in sorted(children, key=len):
        owed = {path: min(wants[path].guaranteed, most[path]) for path in children[parent]}
        claims = ((path, most[path] - owed[path], weights.of(path)) for path in owed)
        extra = _by_weight(max(shares[parent] - sum(owed.values()), 0.0), claims)
        shares |= {path: owed[path] + extra[path] for path in owed}
    return {path[-1]: share for path, share in shares.items() if path}


def _by_weight(amount: float, claims: Iterable[tuple[Path, float, float]]) -> dict[Path, float]:
    """Divide the amount by weight, giving none more than it wants. Those of weight 0 divide what is left."""
    claims, given = list(claims), {}
    for group in ([c for c in claims if c[2]], [(path, wanted, 1.0) for path, wanted, w in claims if not w]):
        weight_left = sum(weight for _, _, weight in group)
        for path, wanted, weight in sorted(group, key=lambda claim: claim[1] / claim[2]):
            given[path] = min(wanted, amount * weight / max(weight_left, weight))
            amount, weight_left = amount - given[path], weight_left - weight
    return given


def weights_of(snapshot: Snapshot, resource: str) -> Weights:
    """Return the weights of the snapshot's teams. It must have some."""
    teams, past, cluster = snapshot.teams, snapshot.past_use, snapshot.room.cluster
    assert teams is not None
    latest = cluster.memo(("weights", teams), dict[str, Weights])
    if (weights := latest.get(resource)) is None or weights.history is not past:
        weights = latest[resource] = Weights(teams, past, resource, capacity(cluster, resource))
    return weights
