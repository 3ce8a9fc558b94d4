"""The teams that share a cluster: their tree, their namespaces, and what each is guaranteed.

    Teams([Team("speech", ("speech",), quotas=(Quota(guarantee={"nvidia.com/gpu": 64_000}),))])

Accelerators are counted in thousandths here, so that a share of a card counts. All else is as in `Resources`.

A *pool* is the set of nodes that a quota selects, and has one bit. A node's *cell* is the bits of all its pools,
so the nodes of one cell are alike to every team.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from huddle_placement.model.cluster import Cluster, Level, Mask, is_accelerator
from huddle_placement.model.selectors import Selector

ALL_NODES = 1  # the bit of the pool that has every node
UNGUARANTEED = 0  # stands for the nodes on which a team has no guarantee

#: A team's name and those of its ancestors, the topmost first.
Path = tuple[str, ...]
#: By team and resource: the mean of what it has borrowed, in which older use counts for less.
PastUse = Mapping[tuple[str, str], float]


def is_card(resource: str) -> bool:
    """Return whether a resource counts accelerators, whole or shared."""
    return is_accelerator(resource) or resource.endswith("-number")


def unit(resource: str) -> int:
    """Return how much one core, one accelerator or one of anything else counts for."""
    return 1000 if resource == "cpu" or is_card(resource) else 1


@dataclass(frozen=True, slots=True)
class Quota:
    pool: Selector = ()
    guarantee: Mapping[str, int] = field(default_factory=dict)
    limit: Mapping[str, int] = field(default_factory=dict)
    domains: Mapping[Level, int] = field(default_factory=dict)  # of the guarantee, that come whole


@dataclass(frozen=True, slots=True)
class Domain:
    """A rack or the like that is promised to a team. `teams.domains` chooses it."""

    name: str  # such as "rack b1/r2"
    nodes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Team:
    name: str
    namespaces: tuple[str, ...] = ()
    parent: str = ""  # must be one of the teams, and must not lead back to this one
    weight: float = 1.0
    min_run_time: float = 0.0
    quotas: tuple[Quota, ...] = ()
    promised: tuple[Domain, ...] = ()
    in_doubt: bool = False  # its spec may be mistyped, so it neither reclaims room nor loses any
    aliases: tuple[str, ...] = ()  # each is "namespace/name"
    missing: tuple[str, ...] = ()  # those of its namespaces that are known not to exist


class Teams:
    """All the teams. This never changes, and what is worked out from it is cached by its identity.

    Two kinds of team are implied. A namespace that no team selects is the team `namespace/NAME`. The pods of a
    parent's own namespaces are its child `NAME/own`. Both have weight 1 and no quota.
    """

    def __init__(self, teams: Iterable[Team], disbanded: Mapping[str, float] | None = None) -> None:
        """Index the teams. A namespace that several teams select belongs to the first, unless a gang names another."""
        self.by_name = {team.name: team for team in teams}
        #: When each namespace lost a team. What ran there by then is never reclaimed.
        #: It is infinite for a namespace whose name a team seems to have mistyped.
        self.disbanded = disbanded or {}
        self.parents = {team.parent for team in self.by_name.values()} - {""}
        self.selecting: dict[str, list[str]] = {}  # team names, by namespace
        self.pools: dict[Selector, int] = {(): ALL_NODES}
        for team in self.by_name.values():
            for namespace in team.namespaces:
                self.selecting.setdefault(namespace, []).append(team.name)
            for quota in team.quotas:
                self.pools.setdefault(quota.pool, 1 << len(self.pools))
        self.selectors = {pool: selector for selector, pool in self.pools.items()}
        #: By team, resource and pool. A parent that states none of a resource has the sum of its children's.
        self.guarantees = self._guarantees()
        #: By team: the pool, resource and amount of each limit.
        self.limits = {
            name: [(self.pools[q.pool], *limit) for q in team.quotas for limit in q.limit.items()]
            for name, team in self.by_name.items()
        }
        self.guaranteed = {resource for each in self.guarantees.values() for resource in each}
        self.limited = {resource for each in self.limits.values() for _, resource, _ in each}
        self._aliases = {alias: team.name for team in self.by_name.values() for alias in team.aliases}
        self.owners = [name for name, team in self.by_name.items() if team.promised]  # of domains
        #: Whether any node is as safe from reclaim as any other.
        self.is_uniform = len(self.pools) == 1 and not self.owners
        self._paths: dict[tuple[str, str], Path] = {}

    def _guarantees(self) -> dict[str, dict[str, dict[int, int]]]:
        found: dict[str, dict[str, Counter[int]]] = {name: {} for name in self.by_name}
        for name in sorted(self.by_name, key=lambda name: -len(self.lineage(name))):
            team, own = self.by_name[name], dict[str, Counter[int]]()
            for quota in team.quotas:
                for resource, amount in quota.guarantee.items():
                    own.setdefault(resource, Counter())[self.pools[quota.pool]] += amount
            found[name] |= own
            for resource, by_pool in found[name].items() if team.parent else ():
                found[team.parent].setdefault(resource, Counter()).update(by_pool)
        return {name: {r: dict(by_pool) for r, by_pool in each.items()} for name, each in found.items()}

    def lineage(self, name: str) -> Path:
        parent = self.by_name[name].parent
        return (*self.lineage(parent), name) if parent else (name,)

    def named(self, namespace: str, wanted: str = "") -> str:
        """Return the Team of a pod that asks for this one, or "" if no Team selects its namespace."""
        names = self.selecting.get(namespace, ("",))
        if wanted not in names:
            wanted = self._aliases.get(f"{namespace}/{wanted}", "")
        return wanted if wanted in names else names[0]

    def path(self, namespace: str, wanted: str = "") -> Path:
        """Return all the teams that such a pod counts towards."""
        if (path := self._paths.get((namespace, wanted))) is None:
            name = self.named(namespace, wanted)
            path = self.lineage(name) if name else (f"namespace/{namespace}",)
            path += (f"{name}/own",) if name in self.parents else ()
            if wanted in ("", name):  # tenants can make up any number of other names
                self._paths[namespace, wanted] = path
        return path

    def along(self, path: Path) -> list[Team]:
        """Return the teams of a path, without the implied one."""
        return [self.by_name[name] for name in path if name in self.by_name]

    def weight(self, name: str) -> float:
        return self.by_name[name].weight if name in self.by_name else 1.0

    def min_run_time(self, path: Path) -> float:
        return max((team.min_run_time for team in self.along(path)), default=0.0)

    def guarantee(self, name: str, resource: str) -> Mapping[int, int]:
        """Return what the team is guaranteed, by pool."""
        return self.guarantees[name].get(resource, {}) if name in self.guarantees else {}

    def limit(self, name: str, resource: str) -> float:
        """Return the team's limit on all nodes together."""
        limits = self.limits.get(name, ())
        return min((n for pool, r, n in limits if (pool, r) == (ALL_NODES, resource)), default=math.inf)

    def covering_pool(self, name: str, resource: str, cell: int) -> int:
        """Return the pool whose guarantee the team uses on these nodes. One with a selector is used first."""
        pools = self.guarantee(name, resource)
        chosen = (pool for pool in pools if pool & cell and pool != ALL_NODES)
        return next(chosen, ALL_NODES if ALL_NODES in pools else UNGUARANTEED)

    def main_resource(self, resources: Iterable[str]) -> str:
        """Return the resource by which a gang's share is judged: its accelerator, or else one that is guaranteed.

        It is "" for a gang with neither. Such a gang takes no part in reclaim.
        """
        counted = (name for name in resources if is_card(name) or name in self.guaranteed)
        return min(counted, key=lambda r: (not is_card(r), "/" not in r, r != "cpu", r), default="")

    def cells(self, cluster: Cluster) -> list[int]:
        """Return each node's cell."""

        def derive() -> list[int]:
            cells = [ALL_NODES] * len(cluster)
            for selector, pool in self.pools.items():
                for node in np.flatnonzero(cluster.matching(selector)).tolist() if selector else ():
                    cells[node] |= pool
            return cells

        return cluster.memo(("cells", self), derive)

    def nodes_by_cell(self, cluster: Cluster) -> dict[int, Mask]:
        def derive() -> dict[int, Mask]:
            cells = np.array(self.cells(cluster), object)
            return {cell: (cells == cell).astype(np.bool_) for cell in dict.fromkeys(self.cells(cluster))}

        return cluster.memo(("nodes by cell", self), derive)

    def nodes_in(self, cluster: Cluster, cells: Iterable[int]) -> Mask:
        by_cell = self.nodes_by_cell(cluster)
        mask: Mask = np.any([np.zeros(len(cluster), np.bool_), *(by_cell[cell] for cell in cells)], axis=0)
        return mask

    def promised_to(self, cluster: Cluster, path: Path) -> Mask:
        """Return the nodes of the domains that are promised to a team of this path."""
        nodes = (domain.nodes for team in self.along(path) for domain in team.promised)
        return cluster.memo(("promised", self, path), lambda: cluster.named(chain.from_iterable(nodes)))

    def promised_to_others(self, cluster: Cluster, path: Path) -> Mask:
        anyone = cluster.memo(("promised", self), lambda: self.promised_to(cluster, tuple(self.by_name)))
        return anyone & ~self.promised_to(cluster, path)


def fork(one: Path, other: Path) -> int:
    """Return the depth at which two different paths part. The teams at that depth are siblings."""
    return next(depth for depth, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
