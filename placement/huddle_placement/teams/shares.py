"""Divides a resource among the teams: each gets its guarantee, and the rest goes by weight to those that want it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from huddle_placement.model.snapshot import Snapshot
from huddle_placement.model.teams import PastUse, Path, Teams
from huddle_placement.teams.amounts import capacity


class Weights:
    """The teams' weights for one resource, lowered by what each has borrowed in the past.

    A team that has borrowed just its weight's part of the cluster counts half, and twice that, a third.
    """

    def __init__(self, teams: Teams, past: PastUse, resource: str, total: float) -> None:
        self._teams, self.history, self._resource, self._capacity = teams, past, resource, max(total, 1)
        self._among_siblings: dict[str, float] = {}  # the sum of the weights under each parent
        for team in teams.by_name.values():
            self._among_siblings[team.parent] = self._among_siblings.get(team.parent, 0.0) + team.weight

    def past(self, name: str) -> float:
        return self.history.get((name, self._resource), 0.0)

    def of(self, path: Path) -> float:
        """Return the weight of the last team of the path."""
        weight, past = self._teams.weight(path[-1]), self.past(path[-1])
        if not (weight and past):
            return weight
        its_part = self._capacity
        for parent, name in zip(("", *path), path, strict=False):
            own = self._teams.weight(name)
            its_part *= own / max(self._among_siblings.get(parent, 0.0), own) if own else 1.0
        return weight / (1 + past / its_part)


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
