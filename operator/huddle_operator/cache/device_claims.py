"""Takes in the objects of DRA, and charges each device claim to the ledger.

A device claim is charged with the pods that use it, so evicting them frees its devices. Until it is allocated,
the charge is what it asks for. An allocated claim that no placed pod uses has a claim of its own in the ledger.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from huddle_operator.cache.nodes import Inventory
from huddle_operator.cache.objects import Store
from huddle_operator.cache.pods import PodIndex
from huddle_operator.errors import MALFORMED, InputError, NotReady
from huddle_operator.raw import Json, describe, dig, group_of
from huddle_operator.read.dra import claims, slices
from huddle_operator.read.dra.census import gpus_in, part_of_a_gpu, parts_in
from huddle_operator.read.kinds import (
    DEVICE_CLAIM,
    DEVICE_CLASS,
    DEVICE_KINDS,
    DEVICE_SLICE,
    DEVICE_TAINT_RULE,
    key_of,
)
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.workloads.base import ResourceKind
from huddle_placement.model.cluster import resources
from huddle_placement.model.devices import DeviceClaim, DeviceGrant, DeviceUse
from huddle_placement.model.ledger import Claim, Ledger

_KINDS = {kind[:2] for kind in DEVICE_KINDS}
_NO_NODE = "(network)"  # where the ledger keeps devices that belong to no one node
_FREEING_SECONDS = 30.0  # how long the controller manager is given to free the devices of a pod that has gone


class DeviceClaims:
    def __init__(self, store: Store, nodes: Inventory, pods: PodIndex, ledger: Ledger) -> None:
        self._store, self._nodes, self._pods, self._ledger = store, nodes, pods, ledger
        self._unused: set[tuple[str, str]] = set()  # the device claims that are in the ledger by themselves
        self._classes_changed = False
        self._cluster = nodes.cluster

    @staticmethod
    def reads(obj: Json) -> bool:
        return (group_of(obj), obj["kind"]) in _KINDS

    def put(self, obj: Json) -> None:
        """Record the object. One that cannot be read raises InputError, and counts as absent."""
        try:
            self._record(obj, present=True)
        except MALFORMED as error:
            self.drop(obj)
            cause = (
                error
                if isinstance(error, InputError)
                else f"a field is missing or of the wrong type: {error}"
            )
            raise InputError(f"{describe(obj)}: {cause}") from None

    def drop(self, obj: Json) -> None:
        self._record(obj, present=False)

    def _record(self, obj: Json, *, present: bool) -> None:
        _, kind, namespace, name = key_of(obj)
        if kind == DEVICE_SLICE.kind:
            self._nodes.pools.set_slice(name, slices.slice_of(obj) if present else None)
            return
        if kind == DEVICE_TAINT_RULE.kind:
            self._nodes.pools.set_taint_rule(name, slices.taint_rule_of(obj) if present else None)
            return
        if present:
            self._store.put(_essentials(obj))
        else:
            self._store.drop(obj)
        if kind == DEVICE_CLASS.kind:
            self._nodes.pools.set_classes(self._store.all(DEVICE_CLASS))
            self._classes_changed = True
        else:
            self._pods.stale_device_claims.add((namespace, name))

    def refresh(self, now: float) -> Iterator[list[str]]:
        """Update the claims that no pod uses, and yield the UIDs of the pods that must be charged again."""
        stale = self._pods.stale_device_claims
        if self._classes_changed:
            stale |= self._pods.by_device_claim.keys()
        if self._cluster is not self._nodes.cluster:
            stale |= self._unused
        self._classes_changed, self._cluster = False, self._nodes.cluster
        while stale:
            key = stale.pop()
            self._charge_unused(key, now)
            yield [pod.uid for pod in self._users(key)]

    def _users(self, key: tuple[str, str]) -> list[PodRecord]:
        return [
            pod
            for pod in self._pods.by_device_claim.get(key, {}).copy().values()
            if pod.place and not pod.finished
        ]

    def _carriers(self, key: tuple[str, str], grants: Iterable[DeviceGrant]) -> list[PodRecord]:
        """Return the pods that are charged with an allocated claim. They are on the node of its devices."""
        node = self._node_of(grants)
        users = (pod for pod in self._users(key) if any(each.name == key[1] for each in pod.device_claims))
        return [pod for pod in users if node in (pod.place, _NO_NODE) and (pod.node or not pod.unlikely)]

    def _node_of(self, grants: Iterable[DeviceGrant]) -> str:
        return next(filter(None, (self._nodes.pools.node_of(grant.pool) for grant in grants)), _NO_NODE)

    def _charge_unused(self, key: tuple[str, str], now: float) -> None:
        claim, holder = self._store.get(DEVICE_CLAIM, *key) or {}, f"{key[0]}/{DEVICE_CLAIM.kind}/{key[1]}/"
        if not (grants := claims.grants_of(claim)) or self._carriers(key, grants):
            self._unused.discard(key)
            self._ledger.drop(holder)
            return
        self._unused.add(key)
        consumers = dig(claim, "status", "reservedFor") or ()
        leaving = bool(consumers) and all(
            each.get("resource") == "pods"
            and getattr(self._pods.by_uid.get(each.get("uid")), "finished", True)
            for each in consumers
        )
        old = self._ledger.claims.get(holder)
        ends_at = min(now + _FREEING_SECONDS, old.ends_at if old else math.inf) if leaving else math.inf
        bare = Claim(
            holder, self._node_of(grants), (), holder, namespace=key[0], ends_at=ends_at, leaving=leaving
        )
        self._ledger.put(self._with_devices(bare, DeviceUse(granted=grants), grants))

    def charged(self, pod: PodRecord, claim: Claim | None) -> Claim | None:
        """Return the pod's claim in the ledger, with its devices. This may be called on a thread."""
        if claim is None or not pod.device_claims:
            return claim
        pending: list[DeviceClaim] = []
        granted: list[DeviceGrant] = []
        counted: list[DeviceGrant] = []
        implied = False
        for reference in pod.device_claims:
            key, explicit = (pod.namespace, reference.name), bool(reference.template or reference.shared)
            found = self._store.get(DEVICE_CLAIM, *key) or {}
            if not dig(found, "status", "allocation"):
                pending += self._asked(pod, reference) if explicit else ()
                continue
            grants = claims.grants_of(found)
            carriers = sorted((each.created, each.uid) for each in self._carriers(key, grants))
            if (pod.created, pod.uid) in carriers:
                granted += grants
                counted += grants if pod.uid == carriers[0][1] else ()
                implied |= not explicit
        node = self._nodes.cluster.node(claim.node)
        if implied and node:  # the plain limits have become devices, and are counted as those
            served = {name for name, option in node.devices.counted if option}
            claim = replace(claim, resources=tuple(each for each in claim.resources if each[0] not in served))
        return self._with_devices(claim, DeviceUse(tuple(pending), tuple(granted)), counted)

    def _asked(self, pod: PodRecord, reference: claims.Reference) -> list[DeviceClaim]:
        def lookup(kind: ResourceKind, name: str) -> Json | None:
            return self._store.get(kind, pod.namespace, name)

        with suppress(NotReady, *MALFORMED):  # kube-scheduler allocates nothing for it either
            claim = claims.claim_of(claims.spec_of(reference, lookup), lookup, str)
            shared = f"{pod.namespace}/{reference.name}" * reference.shared
            return [claim._replace(shared=shared)] if claim.requests else []
        return []

    def _with_devices(self, claim: Claim, use: DeviceUse, counted: Iterable[DeviceGrant]) -> Claim:
        """Add the use to the claim. Whole GPUs among the pending and `counted` devices join its resources."""
        cluster, parts = self._nodes.cluster, Counter[str]()
        gpus, node = gpus_in(cluster, use.pending), cluster.node(claim.node)
        wanted = {grant[:2]: grant for grant in counted}
        for each in node.devices.slices if node and wanted else ():
            for device in (d for d in each.layout.devices if (each.pool, d.name) in wanted):
                if device.counts_as and not device.shareable:
                    gpus[device.counts_as] += 1
                else:
                    parts += part_of_a_gpu(each.layout, device, wanted[each.pool, device.name].consumed)
        total = resources(Counter(dict(claim.resources)) + gpus)
        use = use._replace(counted=resources(gpus), parts=resources(parts + parts_in(cluster, use.pending)))
        claim = replace(claim, resources=total, needs=(use,))
        return replace(claim, milli_cards=claim.milli_gpus + parts.total()) if parts else claim


def _essentials(obj: Json) -> Json:
    """Return the parts of a class, claim or template that Huddle reads."""
    claims.grants_of(obj)  # raises if they cannot be read
    meta, status = obj["metadata"], obj.get("status") or {}
    allocation = {
        k: v for k, v in (status.get("allocation") or {}).items() if k in ("devices", "nodeSelector")
    }
    consumers = [{k: each.get(k) for k in ("resource", "uid")} for each in status.get("reservedFor") or ()]
    return {
        **{key: obj.get(key) for key in ("apiVersion", "kind", "spec")},
        "metadata": {
            key: meta.get(key) for key in ("name", "namespace", "creationTimestamp", "deletionTimestamp")
        },
        "status": {"allocation": allocation, "reservedFor": consumers},
    }
