"""A pod goes only where kube-scheduler will find devices for its device claims.

Most devices belong to one node. Networked devices serve several, so `capacity` cannot see every rival for them,
and `check` judges them over the whole cluster.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from huddle_placement.model.cluster import Cluster, Ints, Mask, Node, Resources, is_accelerator
from huddle_placement.model.devices import DeviceClaim, DeviceGrant, DeviceUse, NodeDevices, Slice, use_in
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.ledger import PLENTY, Claim, ClaimKind, LedgerView, Load
from huddle_placement.model.per_node import per_node
from huddle_placement.model.plan import Cause
from huddle_placement.model.seams import Rule, Seated
from huddle_placement.model.state import State
from huddle_placement.model.ties import Exclusion, Runs, Tie
from huddle_placement.packing import device_fitting
from huddle_placement.packing.device_fitting import Arrival, Stock, matching

T = TypeVar("T")


class DeviceClaims(Rule):
    def exclusions(self, state: State, gang: Gang, shape: Shape) -> Iterator[Exclusion]:
        use, counted = use_in(shape.needs), _counted(state.cluster)
        for name in _plain(shape.requests, use) if counted else ():
            if (name, False) in counted:
                yield Exclusion(
                    Cause.CARDS, f"only a device claim can have their {name}", counted[name, False]
                )
        for claim in (claim for claim in use.pending if claim.shared):
            if (node := _sharers(state.room).get(claim.shared)) in state.cluster.index:
                reach = _reach(state.cluster, claim)
                away = reach != reach[state.cluster.index[node]]
                yield Exclusion(Cause.OTHER_PODS, f"the other users of device claim {claim.shared}", away)

    def packs(self, state: State, shape: Shape) -> bool:
        use, counted = use_in(shape.needs), _counted(state.cluster)
        served = counted and any((name, True) in counted for name in _plain(shape.requests, use))
        return bool(use.pending or use.places_left or served)

    def capacity(self, state: State, shape: Shape) -> Ints | None:
        if not self.packs(state, shape):
            return None
        room, use = state.room, use_in(shape.needs)
        elsewhere = _networked_grants(room)
        gpus = [(name, amount) for name, amount in shape.requests if is_accelerator(name)]

        def by_devices(node: Node, load: Load) -> int:
            pod = _arrival(node, shape.requests, use)
            return (
                device_fitting.most_pods(_stock(node, load, elsewhere, [pod]), pod) if pod.claims else PLENTY
            )

        by_sort = _once_for_each_sort([shape], by_devices)

        def most(node: Node, load: Load) -> int:
            for name, amount in gpus if load.claims else ():  # counting spares most busy nodes a search
                if load.used.get(name, 0) > max(node.offers(name) - amount, 0):
                    return 0
            return by_sort(node, load)

        key = ("most pods", use, tuple(each for each in shape.requests if "/" in each[0]), elsewhere)
        return room.memo(key, lambda: np.array(per_node(room, key, most), np.int64))

    def fit_together(self, state: State, node: Node, load: Load, shapes: Sequence[Shape]) -> bool:
        pods = _arrivals(node, shapes)
        return not pods or device_fitting.fit(_stock(node, load, _networked_grants(state.room), pods), pods)

    def likeness(self, state: State, shapes: Sequence[Shape]) -> list[Hashable]:
        elsewhere = _networked_grants(state.room)

        def situation(node: Node, load: Load) -> Hashable:
            pods = _arrivals(node, shapes)
            return pods, _stock(node, load, elsewhere, pods)

        return per_node(
            state.room, ("device stock", *shapes, elsewhere), _once_for_each_sort(shapes, situation)
        )

    def why_full(self, state: State, shape: Shape, nodes: Mask) -> list[Exclusion]:
        names: dict[str, list[str]] = {}
        for i in np.flatnonzero(nodes).tolist() if self.packs(state, shape) else ():
            node = state.cluster.nodes[i]
            if pods := _arrivals(node, [shape]):
                stock = _stock(node, state.room.load(node.name), _networked_grants(state.room), pods)
                names.setdefault(device_fitting.why_not(stock, *pods), []).append(node.name)
        return [Exclusion(Cause.CARDS, why, state.cluster.named(them)) for why, them in names.items()]

    def ties(self, state: State, gang: Gang) -> Iterator[Tie]:
        sharers: dict[DeviceClaim, list[int]] = {}
        for shape, ranks in gang.by_shape.items():
            for claim in {claim for claim in use_in(shape.needs).pending if claim.shared}:
                sharers.setdefault(claim, []).extend(ranks)
        for claim, ranks in sharers.items():
            if len(ranks) > 1 and len(set((reach := _reach(state.cluster, claim)).tolist())) > 1:
                tree, run = state.cluster.tree(gang.policy.levels), [tuple(sorted(ranks))]
                local = not any(_networked_part(claim, [each]).requests for each in _networked(state.cluster))
                yield Runs(run, tree.domain[-1], len(tree.levels) - 1) if local else Runs(run, reach, None)

    def check(self, state: State, gang: Gang, new: Seated) -> Iterator[str]:
        cluster, by_node = state.cluster, dict[str, list[Shape]]()
        counted = _counted(cluster)
        for pod, spot in new:
            if pod.shape.needs or counted:
                by_node.setdefault(spot.node, []).append(pod.shape)
        loads = [(cluster.nodes[cluster.index[name]], shapes) for name, shapes in by_node.items()]
        judges: dict[tuple[int, ...], Callable[[Node, Load], str]] = {}
        for node, shapes in loads:
            if (mix := tuple(map(id, shapes))) not in judges:
                judges[mix] = _once_for_each_sort(shapes, partial(self._problem, state, shapes))
            if problem := judges[mix](node, state.room.load(node.name)):
                yield problem.format(node.name)
        yield from _check_shared(state, loads)
        if loads and _networked(cluster) and not _networked_devices_suffice(state.room, loads):
            yield "too few are free of the devices that several nodes share"

    def _problem(self, state: State, shapes: list[Shape], node: Node, load: Load) -> str:
        """Return why the node does not take these pods, with braces for its name, or an empty string."""
        unserved = {name for name, served_by in node.devices.counted if served_by is None}
        if any(unserved & _plain(shape.requests, use_in(shape.needs)).keys() for shape in shapes):
            return "only a device claim can have the GPUs of {}"
        return (
            ""
            if self.fit_together(state, node, load, shapes)
            else "{} may lack the devices that its pods claim"
        )


def _counted(cluster: Cluster) -> dict[tuple[str, bool], Mask]:
    """Return the nodes on which a resource counts devices, by the resource and whether a class serves it."""

    def derive() -> dict[tuple[str, bool], Mask]:
        names: dict[tuple[str, bool], list[str]] = {}
        for nodes in cluster.outfits().values():
            for name, served_by in nodes[0].devices.counted:
                names.setdefault((name, served_by is not None), []).extend([node.name for node in nodes])
        return {key: cluster.named(nodes) for key, nodes in names.items()}

    return cluster.memo("counted devices", derive)


def _plain(requests: Resources, use: DeviceUse) -> dict[str, int]:
    """Return what the pod requests besides the devices of its claims."""
    counted = dict(use.counted)
    return {name: amount - counted.get(name, 0) for name, amount in requests if amount > counted.get(name, 0)}


def _arrival(node: Node, requests: Resources, use: DeviceUse) -> Arrival:
    """Return the pod's claims on this node. kube-scheduler makes one more for the resources that a class serves."""
    served = [(name, option) for name, option in node.devices.counted if option]
    plain = _plain(requests, use) if served else {}
    implied = tuple((option._replace(number=plain[name]),) for name, option in served if name in plain)
    return Arrival((*use.pending, DeviceClaim(implied)) if implied else use.pending)


def _arrivals(node: Node, pods: Iterable[Shape]) -> tuple[Arrival, ...]:
    return tuple(a for shape in pods if (a := _arrival(node, shape.requests, use_in(shape.needs))).claims)


def _awaited(node: Node, load: Load) -> list[Arrival]:
    claims = (claim for claim in load.claims if claim.kind is not ClaimKind.BACKUP)
    return [a for claim in claims if (a := _arrival(node, claim.resources, use_in(claim.needs))).claims]


def _grants(claims: Iterable[Claim]) -> list[DeviceGrant]:
    return [grant for claim in claims if claim.needs for grant in use_in(claim.needs).granted]


def _stock(node: Node, load: Load, elsewhere: Iterable[DeviceGrant], new: Sequence[Arrival]) -> Stock:
    return device_fitting.stock_of(
        node.devices, [*_grants(load.claims), *elsewhere], _awaited(node, load), new
    )


def _once_for_each_sort(
    shapes: Sequence[Shape], answer: Callable[[Node, Load], T]
) -> Callable[[Node, Load], T]:
    """Return the same function, which is called only once for all the nodes that are alike and idle."""
    names: dict[Hashable, tuple[str, ...] | None] = {}
    answers: dict[Hashable, T] = {}

    def cached(node: Node, load: Load) -> T:
        devices = node.devices
        if load.claims and (
            any(c.needs for c in load.claims) or any(load.used.get(n) for n, _ in devices.counted)
        ):
            return answer(node, load)
        if devices.outfit not in names:
            names[devices.outfit] = device_fitting.attributes_read(frozenset(_arrivals(node, shapes)))
        if (sort := devices.sort(names[devices.outfit])) not in answers:
            answers[sort] = answer(node, load)
        return answers[sort]

    return cached


# Shared claims


def _sharers(room: LedgerView) -> dict[str, str]:
    """Return a node to which each shared claim is already tied, though it is not yet allocated."""

    def derive() -> dict[str, str]:
        pending = ((c, each) for c in room.claims() if c.needs for each in use_in(c.needs).pending)
        return {each.shared: claim.node for claim, each in pending if each.shared and claim.is_pod}

    return room.memo("shared device claims", derive)


def _reach(cluster: Cluster, claim: DeviceClaim) -> Ints:
    """Return a number for each node. Nodes with the same number would choose among the same devices."""

    def derive() -> Ints:
        numbers: dict[Hashable, int] = {}
        return np.array(
            [numbers.setdefault(_sources(n, claim), len(numbers)) for n in cluster.nodes], np.int64
        )

    return cluster.memo(("reach", claim.requests), derive)


def _sources(node: Node, claim: DeviceClaim) -> tuple[Slice, ...]:
    options = claim.options
    return tuple(each for each in node.devices.slices if any(matching(o.selectors, each) for o in options))


def _check_shared(state: State, loads: Sequence[tuple[Node, list[Shape]]]) -> Iterator[str]:
    sources: dict[DeviceClaim, set[Hashable]] = {}
    users: Counter[tuple[str, int]] = Counter()
    for node, use in ((node, use_in(shape.needs)) for node, shapes in loads for shape in shapes):
        if use.places_left:
            users.update(use.places_left)
        for claim in (claim for claim in use.pending if claim.shared):
            earlier = state.cluster.node(_sharers(state.room).get(claim.shared, "")) or node
            sources.setdefault(claim, set()).update((_sources(node, claim), _sources(earlier, claim)))
    for claim in (claim for claim, found in sources.items() if len(found) > 1):
        yield f"the pods that share device claim {claim.shared} cannot all reach its devices"
    for name, left in (key for key, pods in users.items() if pods > key[1]):
        yield f"device claim {name} can serve only {left} more pods"


# Networked devices


def _networked(cluster: Cluster) -> dict[Slice, int]:
    """Return the slices whose devices several nodes compete for, each with its place in that list."""

    def derive() -> dict[Slice, int]:
        examples = (nodes[0].devices for nodes in cluster.outfits().values())
        found = dict.fromkeys(s for devices in examples for s in devices.slices if s.layout.networked)
        return {each: place for place, each in enumerate(found)}

    return cluster.memo("networked slices", derive)


def _networked_grants(room: LedgerView) -> frozenset[DeviceGrant]:
    def derive() -> frozenset[DeviceGrant]:
        pools = {each.pool for each in _networked(room.cluster)}
        return frozenset(g for g in _grants(room.claims()) if g.pool in pools) if pools else frozenset()

    return room.memo("networked grants", derive)


def _networked_part(claim: DeviceClaim, slices: Sequence[Slice]) -> DeviceClaim:
    """Return the claim with only the requests that could take devices from these slices."""
    wanted = (r for r in claim.requests if any(matching(o.selectors, each) for o in r for each in slices))
    return claim._replace(requests=tuple(wanted))


def _networked_devices_suffice(room: LedgerView, loads: Sequence[tuple[Node, list[Shape]]]) -> bool:
    places = _networked(room.cluster)

    def parts(node: Node, pods: Iterable[Arrival]) -> Iterator[Arrival]:
        slices = [each for each in node.devices.slices if each in places]
        for pod in pods if slices else ():
            if claims := tuple(part for c in pod.claims if (part := _networked_part(c, slices)).requests):
                yield Arrival(claims, frozenset(places[each] for each in slices))

    if not (new := tuple(part for node, shapes in loads for part in parts(node, _arrivals(node, shapes)))):
        return True
    by_node = per_node(room, "awaited networked", lambda node, load: list(parts(node, _awaited(node, load))))
    awaited = [pod for pods in by_node for pod in pods]
    stock = device_fitting.stock_of(NodeDevices(tuple(places)), _networked_grants(room), awaited, new)
    return device_fitting.fit(stock, new)
