"""Device claims, and the whole GPUs that they come to."""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import orjson

from huddle_operator.errors import InputError, NotReady, within
from huddle_operator.raw import Json, dig
from huddle_operator.read.dra import claims
from huddle_operator.read.dra.census import census, gpus_in, has_devices, parts_in
from huddle_operator.read.kinds import DEVICE_CLAIM
from huddle_operator.read.needs.base import PodInput
from huddle_operator.read.selectors import node_terms
from huddle_operator.read.workloads.base import Lookup
from huddle_placement.model.cluster import resources
from huddle_placement.model.devices import MOST_CONSUMERS, DeviceClaim, DeviceUse
from huddle_placement.model.gang import NodeRule, Shape
from huddle_placement.rules.cliques import Channel


def read(pod: PodInput, shape: Shape) -> Shape:
    by_class = {name: n for name, n in shape.requests if name.startswith(claims.CLASS_RESOURCE)}
    if not (by_class or pod.spec.get("resourceClaims")):
        _note_init_containers(pod)
        return shape
    reader = _Reader(pod)
    references = claims.references({"spec": pod.spec, "status": pod.status})
    for reference in (each for each in references if each.template or each.shared):
        with reader.reading(reference.template or reference.name):
            reader.add(reference)
    for name, number in by_class.items():
        with reader.reading(name):
            reader.add_class(name.removeprefix(claims.CLASS_RESOURCE), number)
    for entry in pod.spec.get("resourceClaims") or ():
        if not (entry.get("resourceClaimName") or entry.get("resourceClaimTemplateName")):
            pod.note_unmodelled(f"device claim {entry.get('name')}")
    gpus = gpus_in(pod.cluster, reader.pending)
    plain = Counter({name: amount for name, amount in shape.requests if name not in by_class})
    parts = resources(parts_in(pod.cluster, reader.pending))
    use = DeviceUse(tuple(reader.pending), (), resources(gpus), tuple(reader.places_left.items()), parts)
    return replace(
        shape,
        requests=resources(plain + gpus),
        node_rules=(*shape.node_rules, *reader.node_rules),
        needs=(*shape.needs, *([use] if any(use) else ()), *reader.channels[-1:]),
    )


def own_claims(pod: Json, lookup: Lookup) -> bytes:
    """Return all that the pod's shape depends on in the claims that were made for it from templates."""
    made = (each.name for each in claims.references(pod) if each.name and each.template)
    found = filter(None, (lookup(DEVICE_CLAIM, name) for name in made))
    gated = bool(pod["spec"].get("schedulingGates"))
    return orjson.dumps([(each.get("spec"), gated and dig(each, "status", "allocation")) for each in found])


class _Reader:
    def __init__(self, pod: PodInput) -> None:
        self.pod = pod
        self.pending: list[DeviceClaim] = []
        self.node_rules: list[NodeRule] = []
        self.places_left: dict[str, int] = {}
        self.channels: list[Hashable] = []

    def add(self, reference: claims.Reference) -> None:
        pod, key = self.pod, f"{self.pod.metadata.get('namespace')}/{reference.name}" * reference.shared
        spec = claims.spec_of(reference, pod.lookup)
        options = (
            o for request in dig(spec, "devices", "requests") or () for o in claims.options_in(request)
        )
        if any(option.get("deviceClassName") == claims.CHANNEL_CLASS for option in options):
            self.channels.append(Channel(own=not reference.shared))
        claim = pod.lookup(DEVICE_CLAIM, reference.name) if reference.shared or pod.waiting else None
        if pod.waiting and dig(claim, "metadata", "deletionTimestamp"):
            raise NotReady(claims.NOT_READY, f"the ResourceClaim {reference.name} is being deleted")
        if reference.shared:
            self.places_left[key] = MOST_CONSUMERS - len(dig(claim, "status", "reservedFor") or ())
        if not (allocation := dig(claim, "status", "allocation")):
            self._add_pending(spec, key)
        elif allocation.get("nodeSelector"):
            source = f"reach of device claim {reference.name}"
            self.node_rules.append(NodeRule(source, node_terms(allocation["nodeSelector"])))

    def add_class(self, name: str, number: int) -> None:
        self.pod.note_unmodelled(f"whether kube-scheduler serves {claims.CLASS_RESOURCE}{name}")
        request = {"name": name, "deviceClassName": name, "count": number}
        self._add_pending({"devices": {"requests": [request]}}, "")

    def _add_pending(self, spec: Json, shared: str) -> None:
        claim = claims.claim_of(spec, self.pod.lookup, self.pod.note_unmodelled)._replace(shared=shared)
        if not (self.pod.complete or has_devices(self.pod.cluster)):
            self.pod.note_unmodelled("device claims, as the input has no ResourceSlice")
        elif claim.requests:
            self.pending.append(claim)
            for remark in _doubts(self.pod, claim):
                self.pod.note_unmodelled(remark)

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Let a fault stop only a gated pod. Files that have no devices at all are planned without them."""
        try:
            with within(f"device claim {name}"):
                yield
        except claims.Missing as error:
            if self.pod.waiting and (self.pod.complete or has_devices(self.pod.cluster)):
                raise
            if self.pod.waiting:
                self.pod.note_unmodelled(f"{error.what}, which is not in the input")
        except InputError:
            if self.pod.waiting:
                raise


def _doubts(pod: PodInput, claim: DeviceClaim) -> Iterator[str]:
    found = [(option, census(pod.cluster, option.selectors)) for option in claim.options]
    for option, devices in found:
        yield from (f"{field}, on devices of class {option.device_class}" for field in devices.unmodelled)
    tied = [devices for option, devices in found if option.constraints]
    if any(devices.networked for devices in tied) and any(devices.local for devices in tied):
        yield "a constraint between a node's own devices and devices that several nodes share"


def _note_init_containers(pod: PodInput) -> None:
    """Releases of kube-scheduler differ in whether an init container's devices are used again."""
    containers = (each for each in pod.spec.get("initContainers") or () if not each.get("restartPolicy"))
    for name in {
        name for each in containers for name in dig(each, "resources", "limits") or () if "/" in name
    }:
        if any(dict(node.devices.counted).get(name) for node, *_ in pod.cluster.outfits().values()):
            pod.note_unmodelled(f"{name} in an init container, where a DeviceClass serves it")
