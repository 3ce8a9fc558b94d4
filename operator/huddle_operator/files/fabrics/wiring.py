"""Makes a tree of domains from a network's cables, which seldom form a tree.

Hosts that are plugged into the same switches form a rack. Racks whose switches lead up to the same switches form a
block, and so on up.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from huddle_operator.api.names import TOPOLOGY_LEVELS
from huddle_operator.files.traces import Host, Topology
from huddle_operator.words import counted, listed

_Switches = frozenset[str]


@dataclass(frozen=True, slots=True)
class Wiring:
    hosts: Mapping[str, Set[str]]  # the switches that each host is plugged into
    links: Mapping[str, Set[str]]  # the switches above each switch
    remarks: Sequence[str] = ()
    #: The file does not say which way is up, so `links` has all of a switch's neighbours.
    two_way: bool = False
    doubtful: Set[str] = frozenset()  # hosts whose names suggest that they run no jobs

    def without_doubtful(self) -> "Wiring":
        if not self.doubtful:
            return self
        remark = f"left out as default or management names: {listed(sorted(self.doubtful), 20)}"
        hosts = {host: leaves for host, leaves in self.hosts.items() if host not in self.doubtful}
        return replace(self, hosts=hosts, remarks=[*self.remarks, remark], doubtful=frozenset())


@dataclass(slots=True)
class _Domain:
    name: str
    switches: _Switches  # those that most of its hosts are under
    hosts: list[str] = field(default_factory=list)


def as_tree(wiring: Wiring) -> tuple[Topology, list[str]]:
    """Return the tree, and sentences that say how it was made."""
    remarks = list(wiring.remarks)
    members = [_Domain(host, frozenset(wiring.hosts[host]), [host]) for host in sorted(wiring.hosts)]
    above = _upwards(wiring.links, members) if wiring.two_way else wiring.links
    paths: dict[str, list[str]] = {member.name: [] for member in members}
    levels: list[str] = []
    for level in TOPOLOGY_LEVELS:
        domains, strays = _group(members)
        if wiring.two_way and len(levels) > 1 and len(domains) == len(members):
            break  # these are leaves with no hosts, which only seem to be above the spines
        remarks += _account(level, levels[0] if levels else "host", members, domains, strays)
        levels.insert(0, level)
        for domain in domains:
            for host in domain.hosts:
                paths[host].insert(0, domain.name)
        if not any(above.get(switch) for domain in domains for switch in domain.switches):
            break
        members = [_Domain(domain.name, _step_up(domain.switches, above), domain.hosts) for domain in domains]
    else:
        remarks.append(f"only the lowest {len(TOPOLOGY_LEVELS)} levels are kept")
    return Topology(tuple(levels), tuple(Host(host, tuple(path)) for host, path in paths.items())), remarks


def _upwards(neighbours: Mapping[str, Set[str]], hosts: Sequence[_Domain]) -> dict[str, Set[str]]:
    """Keep the links that lead away from the hosts."""
    above: dict[str, Set[str]] = {}
    tier = {switch for host in hosts for switch in host.switches}
    while tier:
        above |= {s: {n for n in neighbours.get(s, ()) if n not in tier and n not in above} for s in tier}
        tier = {parent for switch in tier for parent in above[switch]}
    return above


def _step_up(switches: _Switches, above: Mapping[str, Set[str]]) -> _Switches:
    """Return the switches above these. A branch that ends early stays at its top."""
    return frozenset(parent for switch in switches for parent in above.get(switch, ())) or switches


def _group(members: Sequence[_Domain]) -> tuple[list[_Domain], list[str]]:
    """Return the domains of the next level up, and the members that are cabled unlike the rest of theirs.

    Each set of switches starts a domain, the most used first. A set that overlaps earlier ones joins the domain
    that has most of it. So a dead link splits no rack, and a stray cable does not join two.
    """
    alike: dict[_Switches, list[_Domain]] = defaultdict(list)
    for member in members:
        alike[member.switches].append(member)
    domains: list[_Domain] = []
    strays: list[str] = []
    owner: dict[str, int] = {}
    for switches in sorted(alike, key=lambda s: (-sum(len(m.hosts) for m in alike[s]), -len(s), sorted(s))):
        votes = Counter(owner[switch] for switch in switches if switch in owner)
        at = min(votes, key=lambda index: (-votes[index], index), default=len(domains))
        if votes:
            strays += [f"{member.name} (put in {domains[at].name})" for member in alike[switches]]
        else:
            domains.append(_Domain(min(switches), switches))
        domains[at].hosts += [host for member in alike[switches] for host in member.hosts]
        owner |= {switch: at for switch in switches if switch not in owner}
    return domains, strays


def _account(
    level: str, below: str, members: Sequence[_Domain], domains: Sequence[_Domain], strays: Sequence[str]
) -> Iterator[str]:
    if (most := max((len(member.switches) for member in members), default=0)) > 1:
        yield (
            f"the fabric is not a tree: a {below} is under as many as {most} switches. So {below}s under the same "
            f"switches form one {level}, named after the first of them, which gives {counted(len(domains), level)}"
        )
    if strays:
        yield (
            f"cabled unlike the rest of their {level}, perhaps by a dead or stray link, and put where most of "
            f"their links lead: {listed(strays, 20)}"
        )
