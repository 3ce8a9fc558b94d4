"""The pools of devices that drivers publish through DRA, and which of them each node can reach."""

from collections import Counter
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakValueDictionary

from huddle_operator.errors import MALFORMED
from huddle_operator.raw import Json, dig
from huddle_operator.read.dra import claims, slices
from huddle_operator.read.dra.slices import Published, Reach, TaintRule
from huddle_placement.model.cluster import Node
from huddle_placement.model.devices import NodeDevices, Option, Outfit, Slice
from huddle_placement.packing.device_fitting import matching


class _Pool(NamedTuple):
    """The slices of a pool's newest generation."""

    parts: tuple[tuple[Reach, Slice], ...]
    complete: bool
    fault: str


class Pools:
    """Changes are only recorded. `refresh` says which nodes they bear on."""

    def __init__(self) -> None:
        self._published: dict[str, dict[str, Published]] = {}  # by pool, and then by the slice's name
        self._pool_of: dict[str, str] = {}  # by the slice's name
        self._rules: dict[str, TaintRule] = {}
        self._served: dict[str, Option] = {}  # by resource
        self._pools: dict[str, _Pool] = {}
        self._by_reach: dict[Reach, set[str]] = {}
        self._selecting: set[Reach] = set()  # each reach that is not one node's name
        self._sorts: Counter[Hashable] = Counter()
        self._outfits: WeakValueDictionary[Hashable, Outfit] = WeakValueDictionary()
        self._stale: set[str] = set()
        self._all_nodes_stale = False

    @property
    def sorts(self) -> frozenset[Hashable]:
        """A value that changes when a new sort of slice appears, or the last one of a sort goes."""
        return frozenset(self._sorts)

    def set_slice(self, name: str, published: Published | None) -> None:
        if pool := self._pool_of.pop(name, None):
            del self._published[pool][name]
            self._stale.add(pool)
        if published:
            self._pool_of[name] = published.pool
            self._published.setdefault(published.pool, {})[name] = published
            self._stale.add(published.pool)

    def set_taint_rule(self, name: str, rule: TaintRule | None) -> None:
        if self._rules.pop(name, None) != rule:
            self._stale |= self._published.keys()
        if rule:
            self._rules[name] = rule

    def set_classes(self, classes: Iterable[Json]) -> None:
        """Note which class serves each extended resource. Of several, that is the newest, then the first by name."""
        served = {}
        by_name = sorted(classes, key=lambda each: each["metadata"]["name"], reverse=True)
        for each in sorted(by_name, key=lambda each: str(each["metadata"].get("creationTimestamp"))):
            if resource := dig(each, "spec", "extendedResourceName"):
                with suppress(*MALFORMED):  # a gang that names the class is told what is wrong with it
                    served[resource] = Option(each["metadata"]["name"], claims.class_selectors(each, str))
        self._all_nodes_stale |= served != self._served
        self._served = served

    def node_of(self, pool: str) -> str:
        """Return the one node that can reach the pool's devices, or an empty string."""
        parts = self._pools[pool].parts if pool in self._pools else ()
        return next((r for r, part in parts if isinstance(r, str) and not part.layout.networked), "")

    def refresh(self, nodes: Iterable[str]) -> set[str]:
        """Take in the changes, and return the nodes whose devices may have changed."""
        reaches: set[Reach] = set()
        while self._stale:
            name = self._stale.pop()
            if old := self._pools.pop(name, None):
                reaches |= self._index(name, old, -1)
            if published := self._published.get(name):
                self._pools[name] = self._assemble(name, [published[key] for key in sorted(published)])
                reaches |= self._index(name, self._pools[name], 1)
            else:
                self._published.pop(name, None)
        named = {reach for reach in reaches if isinstance(reach, str)}
        everywhere, self._all_nodes_stale = self._all_nodes_stale or len(named) < len(reaches), False
        return set(nodes) if everywhere else named

    def _index(self, name: str, pool: _Pool, sign: int) -> set[Reach]:
        for reach, part in pool.parts:
            layout, product = part.layout, part.attributes.get(f"{part.layout.driver}/productName")
            gpus = tuple((device.counts_as, device.shareable) for device in layout.devices)
            sort = layout.driver, layout.networked, layout.unmodelled, gpus, product, pool.complete
            self._sorts[sort] += sign
            if not self._sorts[sort]:
                del self._sorts[sort]
            if sign > 0:
                self._by_reach.setdefault(reach, set()).add(name)
                self._selecting |= set() if isinstance(reach, str) else {reach}
            elif reach in self._by_reach:
                self._by_reach[reach].discard(name)
                if not self._by_reach[reach]:
                    del self._by_reach[reach]
                    self._selecting.discard(reach)
        return {reach for reach, _ in pool.parts}

    def _assemble(self, name: str, published: list[Published]) -> _Pool:
        generation = max(each.generation for each in published)
        newest = [each for each in published if each.generation == generation]
        parts = [part for each in newest for part in each.parts]
        counters = tuple(counter for each in newest for counter in each.counters)
        reaches = {reach for reach, part in parts if part.layout.devices}
        networked = len(reaches) > 1 or not all(isinstance(reach, str) for reach in reaches)
        devices = [device.name for _, part in parts for device in part.layout.devices]
        rules = self._rules.values()
        return _Pool(
            tuple(
                (reach, slices.in_pool(part, counters, rules, networked=networked)) for reach, part in parts
            ),
            len(newest) == newest[0].slice_count,
            f"pool {name} lists a device twice" if len(set(devices)) < len(devices) else "",
        )

    def equip(self, node: Node) -> Node:
        """Return the node with its devices. It offers a count of them under each resource that it lacks."""
        reaches: list[Reach] = [
            node.name,
            *(r for r in self._selecting if not isinstance(r, str) and any(map(node.matches, r))),
        ]
        names = sorted({name for reach in reaches for name in self._by_reach.get(reach, ())})
        if not names:
            return node
        pools = [self._pools[name] for name in names]
        found = tuple(
            part for pool in pools if pool.complete for reach, part in pool.parts if reach in reaches
        )
        counts = Counter([d.counts_as for part in found for d in part.layout.devices if d.counts_as])
        for resource, option in self._served.items():
            counts |= Counter({resource: sum(len(matching(option.selectors, part)) for part in found)})
        offered = {name: count for name, count in counts.items() if not node.allocatable.get(name)}
        devices = NodeDevices(
            found,
            tuple((name, self._served.get(name)) for name in sorted(offered)),
            next((name for name in names if not self._pools[name].complete), ""),
            next((pool.fault for pool in pools if pool.fault), ""),
        )
        devices = devices._replace(outfit=self._outfit(devices))
        return replace(node, allocatable={**node.allocatable, **offered}, devices=devices)

    def _outfit(self, devices: NodeDevices) -> Outfit:
        """An attribute counts as an identifier if it is a text that no two devices of a slice share."""
        columns = [
            (i, column) for i, part in enumerate(devices.slices) for column in part.attributes.values()
        ]
        identifiers = frozenset(
            c.name
            for _, c in columns
            if isinstance(c.values[0], str) and len(set(c.values)) == len(c.values) > 1
        )
        pools = [part.pool for part in devices.slices]
        traits = (
            *(
                (part if part.layout.networked else part.layout, pools.index(part.pool))
                for part in devices.slices
            ),
            *(each for each in columns if each[1].name not in identifiers),
            (identifiers, devices.counted, bool(devices.incomplete), devices.fault),
        )
        return self._outfits.setdefault(traits, Outfit(identifiers))
