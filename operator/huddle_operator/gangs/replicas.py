"""Keeps the hosts of each multi-host replica together, as Ray's `numOfHosts` means them to be.

The workload names no level. So a role gets the lowest level at which the empty cluster has room for all its
replicas. If there is no such level, its replicas may be divided.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from huddle_operator.gangs.seats import Seat
from huddle_operator.raw import Json
from huddle_operator.read.requests import requests_of
from huddle_operator.read.selectors import equal_to
from huddle_operator.read.workloads.base import mark
from huddle_operator.read.workloads.ray import REPLICA
from huddle_placement.model.cluster import NODE, Cluster, Level


def units(
    seats: Sequence[Seat],
    pods: Sequence[Json],
    levels: Sequence[Level],
    cluster: Cluster,
    *,
    unless: Sequence[str],
) -> dict[tuple[object, Level], list[int]]:
    """Return the places of each replica that is still to be placed, by a name for it and its level.

    A role with one of the `unless` annotations has said for itself how it may be divided.
    """
    roles: dict[str, list[int]] = {}
    for place, seat in enumerate(seats):
        if seat.role.hosts > 1:
            roles.setdefault(seat.role.name, []).append(place)
    found: dict[tuple[object, Level], list[int]] = {}
    for name, places in roles.items():
        hosts, model = seats[places[0]].role.hosts, pods[places[0]]
        level = _lowest_level(model, hosts, len(places) // hosts, levels, cluster)
        if level and not any(mark(model, key) for key in unless):
            found |= {((name, run[0]), level): run for run in _replicas(seats, places, hosts)}
    return found


def _replicas(seats: Sequence[Seat], places: list[int], hosts: int) -> list[list[int]]:
    """Group the pods by their label. Those that have none, or do not exist yet, make replicas in rank order."""
    labelled: dict[str, list[int]] = {}
    for place in places:
        pod = seats[place].pod
        if (index := pod.labels.get(REPLICA, "") if pod else "") or not pod or pod.gated:
            labelled.setdefault(index, []).append(place)
    rest = labelled.pop("", [])
    runs = [*labelled.values(), *(rest[start : start + hosts] for start in range(0, len(rest), hosts))]
    return [run for run in runs if any(not (pod := seats[place].pod) or pod.gated for place in run)]


def _lowest_level(
    pod: Json, hosts: int, replicas: int, levels: Sequence[Level], cluster: Cluster
) -> Level | None:
    requests, selector = requests_of(pod), equal_to(pod["spec"].get("nodeSelector"))

    def domain_sizes(level: Level) -> list[int]:
        nodes = (node for node in cluster.nodes if level.label in node.labels and node.matches(selector))
        suited = (node for node in nodes if all(node.offers(name) >= amount for name, amount in requests))
        return list(Counter(node.labels[level.label] for node in suited).values())

    for level in (each for each in reversed(levels) if each != NODE):
        sizes = cluster.memo(("domain sizes", level, requests, selector), partial(domain_sizes, level))
        if sum(size // hosts for size in sizes) >= replicas:
            return level
    return None
