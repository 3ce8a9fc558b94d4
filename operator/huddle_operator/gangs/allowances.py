"""Limits the room that gangs may hold for pods that do not exist yet.

With 64 GPUs of quota left, two StatefulSets that each lack 40 GPUs' worth of pods cannot both get them. So
the gangs of a namespace share what is left, in a fixed order. A gang is built again when its share changes.

A quota and the pods arrive by different watches, so its `used` may lack a pod that is already known. The pods
that these gangs have therefore count as used, whatever the quota says.

A gang may be built on a thread while events are recorded, so a lock guards the state.
"""

import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from huddle_operator.errors import MALFORMED, InputError
from huddle_operator.raw import Json
from huddle_operator.read.quotas import Headroom, Quota, Usage, quota_of
from huddle_placement.model.cluster import Cluster

#: A gang asks for its spare nodes' share under its key with this suffix.
SPARES = " spares"
#: A quota's `used` runs a little ahead of new pods and behind deleted ones. Room outlasts a shorter shortage.
QUOTA_LAG_SECONDS = 10.0


class Request(NamedTuple):
    """The absent pods that one gang wants room for."""

    order: tuple[float | str, ...]  # the lowest is served first
    batches: tuple[tuple[Usage, int], ...]  # what one pod uses, and the number of such pods
    leaving: tuple[Usage, ...]  # its terminating pods, whose quota passes to their replacements
    whole: bool  # whether it needs all of the pods or none
    present: tuple[tuple[Usage, int], ...]  # the pods that it has, in the form of `batches`


class Share(NamedTuple):
    pods: tuple[int, ...]  # how many of each batch the quotas would admit
    cause: str = ""  # why that is not all of them


@dataclass(slots=True)
class _Namespace:
    quotas: dict[str, Quota] = field(default_factory=dict)
    requests: dict[str, Request] = field(default_factory=dict)  # by gang key
    shares: dict[str, Share] = field(default_factory=dict)


class Allowances:
    def __init__(self, touch: Callable[[str], None]) -> None:
        """`touch` is called with the key of each gang that must be built again, never from a build."""
        self._touch, self._lock = touch, threading.Lock()
        self._namespaces: dict[str, _Namespace] = {}
        self._short_since: dict[str, float] = {}
        self._too_large: set[str] = set()
        self._stale: set[str] = set()

    # For the cache

    def set_quota(self, namespace: str, name: str, obj: Json | None) -> bool:
        """Record a ResourceQuota, or its deletion. Return whether any gang's share changed."""
        try:
            quota = quota_of(obj) if obj else None
        except MALFORMED as error:
            raise InputError(str(error)) from None
        with self._lock:
            space = self._namespaces.setdefault(namespace, _Namespace())
            space.quotas.pop(name, None)
            space.quotas |= {name: quota} if quota else {}
            self._share_out(namespace)
        return self.settle()

    def nodes_changed(self) -> None:
        """Have the gangs that were too large for the cluster built again."""
        with self._lock:
            self._stale |= self._too_large
        self.settle()

    def settle(self) -> bool:
        """Touch the gangs whose shares have changed, and return whether there were any. Call after a build."""
        with self._lock:
            stale, self._stale = self._stale, set()
        for key in sorted(stale):
            self._touch(key.removesuffix(SPARES))
        return bool(stale)

    # For a build

    def forget(self, key: str) -> None:
        """Give up the share of a gang that has gone, or that lacks no pods."""
        namespace = key.partition("/")[0]
        with self._lock:
            self._short_since.pop(key, None)
            self._too_large.discard(key)
            if (space := self._namespaces.get(namespace)) and space.requests.pop(key, None):
                del space.shares[key]
                self._share_out(namespace, only_with_quotas=True)

    def lacking(self, key: str, demand: Mapping[str, int], cluster: Cluster) -> tuple[str, int] | None:
        """Return a resource that all the nodes together have too little of, and how much they have."""
        with self._lock:
            self._too_large.discard(key)
            for name, amount in demand.items():
                if (total := int(cluster.allocatable(name).sum(dtype=float))) < amount:
                    self._too_large.add(key)
                    return name, total
        return None

    def share(self, key: str, request: Request, now: float) -> tuple[Share, float]:
        """Return the gang's share of the quotas, and since when that has been less than it asks for."""
        namespace = key.partition("/")[0]
        with self._lock:
            space = self._namespaces.setdefault(namespace, _Namespace())
            if space.requests.get(key) != request:
                space.requests[key] = request
                space.shares[key] = Share(tuple(pods for _, pods in request.batches))
                self._share_out(namespace, only_with_quotas=True)
            self._stale.discard(key)
            if not (share := space.shares[key]).cause:
                self._short_since.pop(key, None)
                return share, math.inf
            return share, self._short_since.setdefault(key, now)

    def _share_out(self, namespace: str, *, only_with_quotas: bool = False) -> None:
        space = self._namespaces[namespace]
        if space.quotas or not only_with_quotas:
            requests = sorted(space.requests.items(), key=lambda item: item[1].order)
            by_gang = {key.removesuffix(SPARES): request.present for key, request in reversed(requests)}
            present = [batch for batches in by_gang.values() for batch in batches]
            headroom = Headroom([quota.counting(present) for quota in space.quotas.values()])
            for key, request in requests:
                before, space.shares[key] = space.shares[key], _serve(request, headroom)
                if before != space.shares[key]:
                    self._stale.add(key)
        if not (space.quotas or space.requests):
            del self._namespaces[namespace]


def _serve(request: Request, headroom: Headroom) -> Share:
    """Take from the headroom what it has for the request."""
    for usage in request.leaving:
        headroom.take(usage, -1)
    admitted, first_cause = [], ""
    for usage, wanted in request.batches:
        pods, cause = headroom.admits(usage, wanted)
        headroom.take(usage, pods)
        admitted.append(pods)
        first_cause = first_cause or cause
    for usage in request.leaving:
        headroom.take(usage, 1)
    if first_cause and request.whole:
        for (usage, _), pods in zip(request.batches, admitted, strict=True):
            headroom.take(usage, -pods)
        admitted = [0] * len(admitted)
    return Share(tuple(admitted), first_cause)
