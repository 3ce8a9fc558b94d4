"""Where a waiting gang stands with its team: whether it would pass a limit, and whether it would borrow."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from huddle_placement.model.cluster import Cluster
from huddle_placement.model.gang import Gang, Kind, Shape
from huddle_placement.model.plan import Overrun
from huddle_placement.model.selectors import Selector
from huddle_placement.model.state import State
from huddle_placement.model.teams import UNGUARANTEED, Path, Teams
from huddle_placement.teams.amounts import Charge, asked_by
from huddle_placement.teams.usage import Tally, Usage, by_pool, usage_in


class Demand(NamedTuple):
    """What the gangs of one kind ask for, and where."""

    amounts: Counter[str]
    resource: str  # the main one
    cells: tuple[int, ...]  # those with a node that its pods select and could ever fit


class Option(NamedTuple):
    """Some nodes on which a gang would use the same guarantees."""

    cells: tuple[int, ...]
    charge: Charge
    covered: int  # see `covered_depth`


@dataclass(frozen=True, eq=False)
class Standing:
    """It is shared by all gangs of one kind and team, for as long as the ledger stays the same."""

    staying: Tally
    path: Path
    demand: Demand
    overruns: tuple[tuple[int, Overrun], ...]  # each limit that it would pass, with the limit's pool

    @cached_property
    def closed(self) -> tuple[int, ...]:
        """The cells where it would pass a limit."""
        return tuple(cell for cell in self.demand.cells if any(cell & pool for pool, _ in self.overruns))

    @cached_property
    def is_over_limit(self) -> bool:
        return bool(self.closed) and len(self.closed) == len(self.demand.cells)

    @cached_property
    def options(self) -> list[Option]:
        """Those that a guarantee covers come first."""
        teams, amounts, groups = self.staying.teams, self.demand.amounts, dict[object, list[int]]()
        for cell in self.demand.cells:
            pools = tuple(teams.covering_pool(name, r, cell) for name in self.path for r in teams.guaranteed)
            limits = tuple(
                pool for name in self.path for pool, _, _ in teams.limits.get(name, ()) if pool & cell
            )
            groups.setdefault((pools, limits), []).append(cell)
        found = []
        for cells in groups.values():
            charge = Charge({(cells[0], name): amount for name, amount in amounts.items()})
            covered = covered_depth(self.staying, self.path, self.demand.resource, charge)
            found.append(Option(tuple(cells), charge, covered))
        return sorted(found, key=lambda option: -option.covered)

    @cached_property
    def covered(self) -> int:
        """The greatest `covered_depth` that it has on any nodes. It is 0 if no guarantee has room for it."""
        resource = self.demand.resource
        if all(
            self.staying.surplus(name, resource) + self.demand.amounts[resource] > 0 for name in self.path
        ):
            return 0
        return self.options[0].covered if self.options else 0


def standing_of(state: State, gang: Gang) -> Standing:
    """Return the gang's standing on this state's ledger. The snapshot must have teams."""
    usage = usage_in(state)
    known: dict[object, Standing] = usage.standings
    if (found := known.get(key := (gang.namespace, gang.team, gang.kind, ignores_limits(gang)))) is None:
        found = known[key] = _standing(usage, gang)
    return found


def ignores_limits(gang: Gang) -> bool:
    """No limit stops a repair, as its gang has been given that room before. An elastic gang's new steps have not."""
    return gang.repair and not gang.resized_from


def _standing(usage: Usage, gang: Gang) -> Standing:
    teams, cluster = usage.teams, usage.cluster
    path = teams.path(gang.namespace, gang.team)
    demand = cluster.memo(("demand", teams, gang.kind), lambda: _demand(teams, cluster, gang.kind))
    if ignores_limits(gang) or not any(map(teams.limits.get, path)):
        return Standing(usage.staying, path, demand, ())
    anywhere = {(-1, name): amount for name, amount in demand.amounts.items()}
    return Standing(usage.staying, path, demand, overruns(usage.taken, path, anywhere))


def _demand(teams: Teams, cluster: Cluster, kind: Kind) -> Demand:
    amounts: Counter[str] = Counter()
    for shape, pods in kind.pods:
        amounts.update({name: amount * pods for name, amount in asked_by(shape).items()})
    resource, usable = teams.main_resource(amounts), np.zeros(len(cluster), np.bool_)
    for shape, _ in kind.pods:
        if not resource or resource in asked_by(shape):
            usable |= shape.large_enough_nodes(cluster)
    cells = (cell for cell, nodes in teams.nodes_by_cell(cluster).items() if (nodes & usable).any())
    return Demand(amounts, resource, tuple(cells))


def overruns(
    tally: Tally, path: Path, charge: Mapping[tuple[int, str], int]
) -> tuple[tuple[int, Overrun], ...]:
    """Return each limit that the charge would pass, with its pool. The lowest team's come first."""
    found = []
    for name in reversed(path):
        for pool, resource, limit in tally.teams.limits.get(name, ()):
            wanted = sum(n for (cell, r), n in charge.items() if r == resource and cell & pool)
            if wanted and (used := tally.used(name, resource, pool)) + wanted > limit:
                found.append(
                    (pool, Overrun(name, tally.teams.selectors[pool], resource, limit, used, wanted))
                )
    return tuple(found)


def covered_depth(tally: Tally, path: Path, resource: str, charge: Charge) -> int:
    """Return how many teams lead down to the lowest one whose guarantee has room for the charge, or else 0.

    A guarantee must cover the main resource. Any other resource matters only where the team guarantees it.
    """
    teams = tally.teams
    for depth, name in reversed(list(enumerate(path, 1))):
        guaranteed = teams.guarantees.get(name, {})
        if resource in guaranteed and all(
            tally.excess(name, each).get(pool, 0) + amount <= 0
            for each in guaranteed
            for pool, amount in by_pool(teams, name, each, charge).items()
            if each == resource or pool != UNGUARANTEED
        ):
            return depth
    return 0


def passes_limit(state: State, gangs: Iterable[Gang]) -> Overrun | None:
    """Return a limit that these gangs would pass together, on nodes that need not exist yet.

    A limit on a pool counts for a gang unless its node selector rules that pool's labels out.
    """
    if not (teams := state.snapshot.teams):
        return None
    tally = usage_in(state).taken
    for gang in gangs:
        path, charge = state.team_of(gang), Charge()
        for shape, pods in gang.kind.pods:
            cell = sum(pool for selector, pool in teams.pools.items() if _may_match(shape, selector))
            charge.update({(cell, name): amount * pods for name, amount in asked_by(shape).items()})
        for _, overrun in overruns(tally, path, charge):
            return overrun
        tally = tally.plus({path: charge})
    return None


def _may_match(shape: Shape, pool: Selector) -> bool:
    def agrees(selector: Selector) -> bool:
        pairs = (
            (mine, its) for mine in selector for its in pool if mine.key == its.key and mine.operator == "In"
        )
        return all(any(map(its.admits, mine.values)) for mine, its in pairs)

    return all(any(map(agrees, rule.any_of)) for rule in shape.node_rules)


def pods_under_limits(state: State, gang: Gang, shape: Shape) -> float:
    """Return how many more pods of this shape the limits of the gang's teams allow, wherever they go."""
    if not (teams := state.snapshot.teams):
        return math.inf
    tally, asked = usage_in(state).taken, asked_by(shape)
    limits = ((name, *each) for name in state.team_of(gang) for each in teams.limits.get(name, ()))
    room = (
        max(limit - tally.used(name, resource, pool), 0) // asked[resource]
        for name, pool, resource, limit in limits
        if resource in asked and _may_match(shape, teams.selectors[pool])
    )
    return min(room, default=math.inf)
