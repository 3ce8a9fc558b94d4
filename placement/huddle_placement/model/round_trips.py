"""Round-trip times, and the nodes within a bound of an origin."""

from collections.abc import Sequence

import numpy as np

from huddle_placement.model.cluster import Cluster, Ints, Mask
from huddle_placement.model.gang import LatencyBound
from huddle_placement.model.ledger import LedgerView

UNKNOWN = -1


class RoundTrips:
    """Microseconds between nodes or, with `site_label`, between the sites that the label names."""

    def __init__(self, names: Sequence[str], times: Ints, site_label: str = "") -> None:
        self.site_label = site_label
        self.row = {name: i for i, name in enumerate(names)}
        both_known = (times >= 0) & (times.T >= 0)
        larger = np.where(both_known, np.maximum(times, times.T), UNKNOWN)
        self._times: Ints = np.pad(larger, (0, 1), constant_values=UNKNOWN)  # row -1: not in the map
        self._hash = hash((site_label, tuple(names), self._times.tobytes()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        """Compare by content, so that reading the same times again is no reason to plan again."""
        return self is other or (
            isinstance(other, RoundTrips)
            and (self.site_label, self.row) == (other.site_label, other.row)
            and np.array_equal(self._times, other._times)
        )

    def from_node(self, cluster: Cluster, node: str) -> Ints:
        rows = self._rows(cluster)
        times: Ints = self._times[rows[cluster.index[node]]][rows]
        return times

    def from_site(self, cluster: Cluster, site: str) -> Ints:
        times: Ints = self._times[self.row.get(site, -1)][self._rows(cluster)]
        return times

    def reach(self, cluster: Cluster, microseconds: int, rivals: tuple[int, ...] = ()) -> Ints:
        """Return, for each node, how many of the map's places are within this time of it and of no rival."""

        def derive() -> Ints:
            rows, within = self._rows(cluster), (self._times >= 0) & (self._times <= microseconds)
            counts: Ints = within[~within[rows[list(rivals)]].any(axis=0)].sum(axis=0)
            return counts[rows]

        return cluster.memo(("reach", self._hash, microseconds, rivals), derive)

    def _rows(self, cluster: Cluster) -> Ints:
        def derive() -> Ints:
            keys = (n.labels.get(self.site_label, "") if self.site_label else n.name for n in cluster.nodes)
            return np.array([self.row.get(key, -1) for key in keys], np.int64)

        return cluster.memo(("rows", self._hash), derive)


def times_from(origin: str, namespace: str, room: LedgerView, maps: Sequence[RoundTrips]) -> Ints | None:
    """Return the round trip from the origin to each node, or None if there is no such origin.

    Where maps disagree, or a workload has several pods, the largest time counts.
    """
    cluster = room.cluster

    def largest(rows: list[Ints]) -> Ints:
        times: Ints = np.max([np.full(len(cluster), UNKNOWN), *rows], axis=0)
        return times

    def from_node(node: str) -> Ints:
        times = largest([one.from_node(cluster, node) for one in maps])
        times[cluster.index[node]] = 0
        return times

    if origin in cluster.index:
        return from_node(origin)
    if any(origin in one.row for one in maps):
        return largest([one.from_site(cluster, origin) for one in maps])
    workload = workload_called(origin, namespace, room)
    rows = [from_node(node) for node in _hosts(namespace, room)[workload]] if workload else []
    return np.where(np.min(rows, axis=0) < 0, UNKNOWN, largest(rows)) if rows else None


def workload_called(origin: str, namespace: str, room: LedgerView) -> str | None:
    """Return the workload with this name or, failing that, the only one whose name contains it."""
    hosts = _hosts(namespace, room)
    similar = [origin] if origin in hosts else [name for name in hosts if origin in name]
    return similar[0] if len(similar) == 1 else None


def _hosts(namespace: str, room: LedgerView) -> dict[str, set[str]]:
    """Return the ready nodes that each workload's pods are on."""

    def derive() -> dict[str, set[str]]:
        hosts: dict[str, set[str]] = {}
        for claim in room.claims():
            if claim.namespace == namespace and claim.is_pod and not claim.leaving:
                node = room.cluster.node(claim.node)
                hosts.setdefault(claim.workload, set()).update([claim.node] if node and node.ready else [])
        return hosts

    return room.memo(("hosts", namespace), derive)


def radius(bound: LatencyBound, namespace: str, room: LedgerView, maps: Sequence[RoundTrips]) -> Mask:
    times = times_from(bound.origin, namespace, room, maps)
    if times is None:
        return np.zeros(len(room.cluster), np.bool_)
    return (times >= 0) & (times <= bound.microseconds)


def reach(
    cluster: Cluster, maps: Sequence[RoundTrips], microseconds: int, rivals: tuple[int, ...] = ()
) -> Ints:
    """Return, for each node, how many places are within this time of it and of none of the `rivals` nodes."""
    return sum((one.reach(cluster, microseconds, rivals) for one in maps), np.zeros(len(cluster), np.int64))
