"""Finds what is amiss in a set of Teams. A fault that names a condition makes it false."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from huddle_operator.api.values import shown
from huddle_operator.words import amount, counted, listed
from huddle_placement.model.cluster import Cluster
from huddle_placement.model.teams import ALL_NODES, Team, Teams, unit
from huddle_placement.teams.amounts import offered

PARENT, GUARANTEE, NAMESPACES = CONDITIONS = ("ParentValid", "GuaranteeFits", "NamespacesExclusive")
_PAUSED = "until that is put right, it neither reclaims room nor loses any"
_LONGEST_NAME = 64  # a namespace's, with one letter too many


class Fault(NamedTuple):
    team: str
    condition: str  # empty if it may be no mistake
    reason: str
    message: str


def broken_parents(teams: Mapping[str, Team]) -> Iterator[Fault]:
    """Yield a fault for each team whose parent does not exist, or that is its own ancestor."""
    for name, team in teams.items():
        above = {name: None}
        while team.parent in teams and team.parent not in above:
            above[team.parent], team = None, teams[team.parent]
        if team.parent == name:
            circle = listed(list(above))
            yield Fault(name, PARENT, "ParentCycle", f"spec.parent: a cycle runs through {circle}; {_PAUSED}")
        elif team.name == name and team.parent:
            message = f"spec.parent: there is no valid Team {shown(team.parent)}; {_PAUSED}"
            yield Fault(name, PARENT, "ParentNotFound", message)


def empty_guarantees(teams: Mapping[str, Team], cluster: Cluster) -> Iterator[Fault]:
    """Yield a fault for each guarantee of something that no node of its pool has."""
    for team in teams.values():
        for index, quota in enumerate(team.quotas):
            for resource in quota.guarantee:
                if not offered(cluster, resource)[cluster.matching(quota.pool)].any():
                    where = "no node of its pool" if quota.pool else "no node"
                    message = f"spec.quotas[{index}].guarantee: {where} has {shown(resource)}; {_PAUSED}"
                    yield Fault(team.name, GUARANTEE, "NoSuchResource", message)


def empty_limits(teams: Mapping[str, Team], cluster: Cluster) -> Iterator[Fault]:
    """Yield a fault for each limit on something that no node has. If it is mistyped, the team is unlimited."""
    for team in teams.values():
        for index, quota in enumerate(team.quotas):
            for resource in quota.limit:
                if not offered(cluster, resource).any():
                    message = (
                        f"spec.quotas[{index}].limit: no node has {shown(resource)}, so it limits nothing"
                    )
                    yield Fault(team.name, GUARANTEE, "NoSuchLimitResource", message)


def near_misses(teams: Mapping[str, Team], namespaces: Iterable[str]) -> Iterator[tuple[str, Fault]]:
    """Yield each namespace with no Team whose name is one slip away from one that a Team lists in vain."""
    listed_as: dict[str, list[tuple[str, str]]] = {}
    for owner, name in ((team.name, name) for team in teams.values() for name in team.missing):
        for stem in _stems(name):
            listed_as.setdefault(stem, []).append((owner, name))
    selected = {name for team in teams.values() for name in team.namespaces} if listed_as else set()
    for meant in sorted(set(namespaces) - selected) if listed_as else ():
        for owner, name in sorted({each for stem in _stems(meant) for each in listed_as.get(stem, ())}):
            message = (
                f"spec.namespaces: there is no namespace {shown(name)}; in case {meant} was meant, "
                f"nothing is reclaimed from {meant} until a Team selects it"
            )
            yield meant, Fault(owner, "", "", message)


@lru_cache(maxsize=4096)
def _stems(name: str) -> frozenset[str]:
    """Return the name, and the name less any one letter. Two names that are one slip apart share one of these."""
    name = name.strip().lower()[:_LONGEST_NAME]
    return frozenset({name, *(name[:i] + name[i + 1 :] for i in range(len(name)) if len(name) > 2)})


def oversubscribed(teams: Teams, cluster: Cluster) -> Iterator[Fault]:
    """Yield a fault for each team with a part in guarantees that add up to more than a pool or a parent has."""
    cells = teams.nodes_by_cell(cluster)
    for parent in ("", *sorted(teams.parents)):
        siblings = [name for name, team in teams.by_name.items() if team.parent == parent]
        for resource in sorted(teams.guaranteed):
            stated = [(name, *each) for name in siblings for each in teams.guarantee(name, resource).items()]
            for pool in sorted({pool for _, pool, _ in stated} | {ALL_NODES}):
                inside = [each for each in stated if all(cell & pool for cell in cells if cell & each[1])]
                total, (there, owner) = (
                    sum(each[2] for each in inside),
                    _available(teams, cluster, parent, pool, resource),
                )
                largest_first = dict.fromkeys(each[0] for each in sorted(inside, key=lambda e: (-e[2], e[0])))
                message = (
                    f"the guarantees of {listed(list(largest_first))} add up to "
                    f"{amount(total / unit(resource))} {resource}, but {owner} {amount(there / unit(resource))}"
                )
                if total > there:
                    yield from (Fault(each[0], GUARANTEE, "Oversubscribed", message) for each in inside)


def _available(teams: Teams, cluster: Cluster, parent: str, pool: int, resource: str) -> tuple[float, str]:
    """Return how much there is to guarantee under a parent, with words for whose it is."""
    there = float(offered(cluster, resource)[cluster.matching(teams.selectors[pool])].sum(dtype=float))
    if parent and (own := sum(teams.guarantee(parent, resource).values())) < there:
        return own, f"their parent {parent} is guaranteed"
    return there, "the cluster has" if pool == ALL_NODES else "their pool has"


def shared_namespaces(teams: Teams) -> Iterator[Fault]:
    for namespace, names in teams.selecting.items():
        if len(names) > 1:
            message = (
                f"{listed(names)} select the namespace {namespace}; its pods count towards {names[0]}, "
                "the oldest, unless they name another"
            )
            yield from (Fault(name, NAMESPACES, "NamespaceShared", message) for name in names)


def short_of_domains(teams: Teams, cluster: Cluster) -> Iterator[Fault]:
    for name, team in teams.by_name.items():
        wanted = sum(count for quota in team.quotas for count in quota.domains.values())
        if len(team.promised) < wanted:
            message = (
                f"it asks for {counted(wanted, 'whole domain')}, but its pool has {len(team.promised)} left"
            )
            yield Fault(name, GUARANTEE, "TooFewDomains", message)
        elif wanted:
            resource = teams.main_resource(teams.guarantees[name])
            nodes = cluster.named(node for domain in team.promised for node in domain.nodes)
            size = float(offered(cluster, resource)[nodes].sum(dtype=float))
            if size > sum(teams.guarantee(name, resource).values()):
                message = (
                    f"its domains have {amount(size / unit(resource))} {resource}, more than its guarantee"
                )
                yield Fault(name, GUARANTEE, "DomainsAboveGuarantee", message)
