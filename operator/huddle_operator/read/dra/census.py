"""Finds what sort of devices a selector matches in the cluster, so that a claim can be counted in GPUs."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

from huddle_operator.read.dra.slices import gpu_resource
from huddle_placement.model.cluster import Cluster
from huddle_placement.model.devices import (
    NO_DEVICES,
    Amounts,
    Device,
    DeviceClaim,
    DeviceSelector,
    Layout,
    Option,
)
from huddle_placement.packing.device_fitting import matching, read_by, shares_of


class Census(NamedTuple):
    """What the devices that match some selectors are like, over the whole cluster."""

    counts_as: str  # the resource of all the matching devices, if they are all whole GPUs
    fewest: int  # on any node that has some
    local: bool  # some belong to one node
    networked: bool  # some can be reached from several nodes
    unmodelled: tuple[str, ...]
    devices: frozenset[tuple[Layout, Device]]  # one that many nodes have is listed once


def has_devices(cluster: Cluster) -> bool:
    return cluster.memo(
        "has devices", lambda: any(nodes[0].devices is not NO_DEVICES for nodes in cluster.outfits().values())
    )


def census(cluster: Cluster, selectors: tuple[DeviceSelector, ...]) -> Census:
    def derive() -> Census:
        layouts: dict[Layout, None] = {}
        matched, counts = set[tuple[Layout, Device]](), set[int]()
        names = read_by(selectors)
        groups = cluster.outfits().items()
        for node in (
            n for o, nodes in groups for n in (nodes[:1] if nodes[0].devices.sort(names) is o else nodes)
        ):
            found = [(s.layout, devices) for s in node.devices.slices if (devices := matching(selectors, s))]
            counts.add(sum(len(devices) for _, devices in found))
            for layout, devices in found:
                layouts[layout] = None
                matched.update([(layout, device) for device in devices])
        kinds = {"" if device.shareable else device.counts_as for _, device in matched}
        return Census(
            kinds.pop() if len(kinds) == 1 else "",
            min(counts - {0}, default=0),
            any(not layout.networked for layout in layouts),
            any(layout.networked for layout in layouts),
            tuple(dict.fromkeys(field for layout in layouts for field in layout.unmodelled)),
            frozenset(matched),
        )

    return cluster.memo(("census", selectors), derive)


def gpus_in(cluster: Cluster, claims: Iterable[DeviceClaim]) -> Counter[str]:
    """Return the whole GPUs that one pod is sure to take, by resource."""

    def whole(option: Option) -> dict[str, int]:
        resource = census(cluster, option.selectors).counts_as
        return {resource: 1} if resource else {}

    return _least(cluster, claims, whole)


def parts_in(cluster: Cluster, claims: Sequence[DeviceClaim]) -> Counter[str]:
    """Return the thousandths of GPUs that one pod is sure to take besides its whole ones, by resource."""

    def smallest(option: Option) -> Counter[str]:
        parts = [
            part_of_a_gpu(layout, device, shares)
            for layout, device in census(cluster, option.selectors).devices
            if (shares := shares_of(option, device)) is not None
        ]
        return reduce(and_, parts) if parts else Counter()

    total = _least(cluster, claims, lambda o: cluster.memo(("smallest", o), lambda: smallest(o)))
    return total - Counter({name: 1000 * n for name, n in gpus_in(cluster, claims).items()})


def _least(
    cluster: Cluster, claims: Iterable[DeviceClaim], per_device: Callable[[Option], Mapping[str, int]]
) -> Counter[str]:
    """Add up what each request takes by its smallest option. A shared claim is no one pod's."""

    def taken(option: Option) -> Counter[str]:
        number = 0 if option.admin else option.number or census(cluster, option.selectors).fewest
        return Counter({name: amount * number for name, amount in per_device(option).items()})

    requests = (request for claim in claims if not claim.shared for request in claim.requests)
    return sum((reduce(and_, map(taken, request)) for request in requests), Counter())


def part_of_a_gpu(layout: Layout, device: Device, consumed: Amounts) -> Counter[str]:
    """Return, in thousandths, the largest part that the device takes of anything that its GPU has.

    `consumed` is the share that is taken of a shareable device.
    """
    if not (resource := gpu_resource(layout.driver)):
        return Counter()
    if device.counts_as and not device.shareable:
        return Counter({resource: 1000})
    if device.counts_as:
        taken, whole = consumed, {each.name: each.amount for each in device.capacity}
    else:  # a MIG device also takes whole counters for its own memory slices, which say nothing of its size
        taken, whole = device.counters, {name: amount for name, amount in layout.counters if amount > 1000}
    parts = (1000 * amount // whole[name] for name, amount in taken if whole.get(name))
    return Counter({resource: max(parts, default=0)})
