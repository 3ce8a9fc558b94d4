"""Turns a network's wiring into labels for the cluster's nodes."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import replace

from huddle_operator.api import names
from huddle_operator.api.values import shown
from huddle_operator.errors import MALFORMED, InputError
from huddle_operator.files.fabrics.wiring import Wiring, as_tree
from huddle_operator.files.traces import Topology
from huddle_operator.raw import Json, describe, dig
from huddle_operator.read.levels import levels_of
from huddle_operator.words import counted, listed
from huddle_placement.model.cluster import Cluster, Node

_NODE_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_LONGEST_VALUE = 63
_MOST_NAMED = 200


def labelled_nodes(wiring: Wiring, nodes: Sequence[Json] | None) -> tuple[list[Json], list[str]]:
    """Return Nodes that have only a name and topology labels, and sentences for the person who will apply them.

    If the cluster's `nodes` are given, the result has no others.
    """
    if nodes is None:
        wiring = wiring.without_doubtful()
    node_of = _as_named(wiring.hosts.keys()) if nodes is None else _match(wiring.hosts, nodes)
    if not node_of:
        raise InputError(f"no host matches a node; the hosts are {listed(sorted(wiring.hosts))}")
    cabled: dict[str, set[str]] = defaultdict(set)
    for host, node in node_of.items():
        cabled[node].update(wiring.hosts[host])
    topology, remarks = as_tree(replace(wiring, hosts=cabled))
    labels = _labels(topology)
    if nodes is None:
        remarks.append(
            "the cluster's nodes were not given, so applying this creates a Node for any host that is not one; "
            "add --context NAME, --kubeconfig FILE or -f nodes.json"
        )
    else:
        remarks += _mismatches(wiring.hosts.keys() - node_of.keys(), nodes, labels)
    items = [
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": n, "labels": labels[n]}} for n in labels
    ]
    return items, [*remarks, _summary(topology)]


def _as_named(hosts: Set[str]) -> dict[str, str]:
    """Return each host's name in lower case, as the kubelet would register it."""
    for host in sorted(hosts):
        if not _NODE_NAME.fullmatch(host.lower()):
            raise InputError(
                f"the host {shown(host)} cannot be a Node's name; rename it, or give the cluster's nodes"
            )
    return {host: host.lower() for host in hosts}


def _match(hosts: Collection[str], nodes: Sequence[Json]) -> dict[str, str]:
    """Return the node of each host that has one.

    A node's own name is tried first, then its hostname and addresses, and last a name with or without a domain.
    """
    exact, alias, short = (defaultdict[str, set[str]](set) for _ in range(3))
    for node in nodes:
        name, *others = _names_of(node)
        exact[name].add(name)
        for each in (name, *others):
            alias[each.lower()].add(name)
            short[_without_domain(each.lower())].add(name)
    found = {}
    for host in hosts:
        key = host.lower()
        if len(matches := exact[key] or alias[key] or short[key] or alias[_without_domain(key)]) > 1:
            raise InputError(
                f"the host {shown(host)} may be any of {listed(sorted(matches))}; write its full name"
            )
        if matches:
            found[host] = min(matches)
    first: dict[str, str] = {}
    for host, name in found.items():
        other = first.setdefault(name, host)
        if other.lower() != host.lower() and "." in other and "." in host:
            raise InputError(
                f"the hosts {shown(other)} and {shown(host)} both match the node {name}; keep one"
            )
    return found


def _names_of(node: Json) -> list[str]:
    try:
        found = [node["metadata"]["name"], *filter(None, [dig(node, "metadata", "labels", names.HOSTNAME)])]
        return [
            str(name) for name in (*found, *(a["address"] for a in dig(node, "status", "addresses") or ()))
        ]
    except MALFORMED:
        raise InputError(f"{describe(node)}: its name, labels or addresses cannot be read") from None


def _without_domain(name: str) -> str:
    return name if re.fullmatch(r"[\d.]+", name) else name.partition(".")[0]


def _labels(topology: Topology) -> dict[str, dict[str, str]]:
    labels: dict[str, dict[str, str]] = {host.name: {} for host in topology.hosts}
    for at, level in enumerate(topology.levels):
        value = _label_values({host.path[at] for host in topology.hosts})
        for host in topology.hosts:
            labels[host.name][names.TOPOLOGY_PREFIX + level] = value[host.path[at]]
    return labels


def _label_values(domains: Set[str]) -> dict[str, str]:
    """Make each name a valid label value. One that is then too long, empty or like another ends in a hash."""
    plain = {name: re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("-_.") for name in domains}
    uses = Counter(plain.values())
    return {
        name: value
        if 0 < len(value) <= _LONGEST_VALUE and (uses[value] == 1 or value == name)
        else f"{value[: _LONGEST_VALUE - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}".lstrip("-")
        for name, value in plain.items()
    }


def _mismatches(
    strangers: Set[str], nodes: Sequence[Json], new: Mapping[str, dict[str, str]]
) -> Iterator[str]:
    if strangers:
        yield f"left out {counted(len(strangers), 'host')} with no node: {listed(sorted(strangers), _MOST_NAMED)}"
    old = {str(node["metadata"]["name"]): dig(node, "metadata", "labels") or {} for node in nodes}
    if absent := sorted(old.keys() - new.keys()):
        yield f"the file does not place {counted(len(absent), 'node')}: {listed(absent, _MOST_NAMED)}"
    after = Cluster(Node(name, dict.fromkeys([*old[name], *new.get(name, ())], ""), {}) for name in old)
    if not (label := levels_of((), after)[0].label).startswith(names.TOPOLOGY_PREFIX):
        yield f"more nodes have {label}, so Huddle will use these labels only if a policy lists them as levels"


def _summary(topology: Topology) -> str:
    counts = [
        counted(len({host.path[at] for host in topology.hosts}), level)
        for at, level in enumerate(topology.levels)
    ]
    sizes = Counter(host.path for host in topology.hosts).values()
    span = " to ".join(map(str, sorted({min(sizes), max(sizes)})))
    return f"{counted(len(topology.hosts), 'node')} in {', '.join(reversed(counts))}; nodes in a rack: {span}"
