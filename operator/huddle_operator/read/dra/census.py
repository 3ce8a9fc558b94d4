"""Finds what sort of devices a selector matches in the cluster, so that a claim can be counted in GPUs."""

from collections import Counter
from collections.abc import Iterable
from functools import reduce
from operator import and_
from typing import NamedTuple

from huddle_placement.model.cluster import Cluster
from huddle_placement.model.devices import NO_DEVICES, DeviceClaim, DeviceSelector, Layout, Option
from huddle_placement.packing.device_fitting import matching, read_by


class Census(NamedTuple):
    """What the devices that match some selectors are like, over the whole cluster."""

    counts_as: str  # the resource of all the matching devices, if they are all whole GPUs
    fewest: int  # on any node that has some
    local: bool  # some belong to one node
    networked: bool  # some can be reached from several nodes
    unmodelled: tuple[str, ...]


def has_devices(cluster: Cluster) -> bool:
    return cluster.memo(
        "has devices", lambda: any(nodes[0].devices is not NO_DEVICES for nodes in cluster.outfits().values())
    )


def census(cluster: Cluster, selectors: tuple[DeviceSelector, ...]) -> Census:
    def derive() -> Census:
        layouts: dict[Layout, None] = {}
        kinds, counts = set[str](), set[int]()
        names = read_by(selectors)
        groups = cluster.outfits().items()
        for node in (
            n for o, nodes in groups for n in (nodes[:1] if nodes[0].devices.sort(names) is o else nodes)
        ):
            found = [(s.layout, devices) for s in node.devices.slices if (devices := matching(selectors, s))]
            counts.add(sum(len(devices) for _, devices in found))
            for layout, devices in found:
                layouts[layout] = None
                kinds.update(["" if device.shareable else device.counts_as for device in devices])
        return Census(
            kinds.pop() if len(kinds) == 1 else "",
            min(counts - {0}, default=0),
            any(not layout.networked for layout in layouts),
            any(layout.networked for layout in layouts),
            tuple(dict.fromkeys(field for layout in layouts for field in layout.unmodelled)),
        )

    return cluster.memo(("census", selectors), derive)


def gpus_in(cluster: Cluster, claims: Iterable[DeviceClaim]) -> Counter[str]:
    """Return the whole GPUs that one pod is sure to take, by resource. A shared claim is no one pod's."""

    def least(option: Option) -> Counter[str]:
        found = census(cluster, option.selectors)
        return Counter(
            {found.counts_as: option.number or found.fewest} if found.counts_as and not option.admin else {}
        )

    requests = (request for claim in claims if not claim.shared for request in claim.requests)
    return sum((reduce(and_, map(least, request)) for request in requests), Counter())
