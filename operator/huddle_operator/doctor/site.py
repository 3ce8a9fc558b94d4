"""What several checks need to know about a cluster. Each thing is read once, when a check first asks for it."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import yaml

from huddle_operator import clock
from huddle_operator.api import names, values
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.errors import InputError
from huddle_operator.kube import lease
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.discovery import objects_of
from huddle_operator.kube.resources import DEPLOYMENTS, LEASES, NODES
from huddle_operator.raw import Json, dig
from huddle_operator.read.kinds import DEVICE_CLASS, DEVICE_SLICE, MODELS, NAMESPACE
from huddle_operator.read.pods import Scope
from huddle_operator.read.workloads.base import ResourceKind
from huddle_operator.shipped import MANIFESTS

T = TypeVar("T")
_RENEWAL_WAIT = 5.0  # seconds; with the default Lease, the leader renews it every 2


class OperatorFlags(NamedTuple):
    """Those flags of `huddle run` that say which pods the operator releases, and where its Lease is."""

    scope: Scope
    shadow: bool
    lease_namespace: str


def shipped(name: str) -> list[Json]:
    """Return the objects in one file of this release's manifests."""
    return [obj for obj in yaml.safe_load_all((MANIFESTS / name).read_text()) if obj]


def own_kind(kind: str) -> ResourceKind:
    return ResourceKind(names.GROUP, kind, MODELS[kind].plural)


def _once(read: Callable[["Site"], Coroutine[Any, Any, T]]) -> Callable[["Site"], Awaitable[T]]:
    """Make all callers of a method share its first call, whether that returns or raises."""

    @functools.wraps(read)
    def shared(site: "Site") -> Awaitable[T]:
        if read not in site.reads:
            site.reads[read] = asyncio.create_task(read(site))
        return site.reads[read]

    return shared


@dataclass
class Site:
    kube: Kube
    namespace: str  # where the user's own rights are checked
    parse_flags: Callable[[Sequence[str]], OperatorFlags]
    reads: dict[object, asyncio.Task[Any]] = field(default_factory=dict)
    _refusals: dict[ResourceKind, ApiError] = field(default_factory=dict)

    @_once
    async def served(self) -> set[str]:
        """Return the plurals of those of Huddle's kinds that the server has. Every user may ask this."""
        try:
            listing = await self.kube.request("GET", f"/apis/{names.API_VERSION}")
        except ApiError as error:
            if error.status != 404:
                raise
            return set()
        return {each["name"] for each in listing["resources"]}

    @_once
    async def deployment(self) -> Json | None:
        """Return the operator's Deployment, or None if there is none or the user may not read it."""
        try:
            return await self.kube.get(DEPLOYMENTS, names.SYSTEM_NAMESPACE, "huddle")
        except ApiError as error:
            if error.status != 403:
                raise
            return None

    async def is_installed(self) -> bool:
        """Return whether Huddle is installed, even if only in part."""
        return bool(await self.served() or await self.deployment())

    async def flags(self) -> OperatorFlags:
        """Return the flags in the operator's Deployment, or else the defaults."""
        containers = dig(await self.deployment(), "spec", "template", "spec", "containers") or ()
        commands = (each.get("args") or () for each in containers)
        return self.parse_flags(next((args[1:] for args in commands if args[:1] == ["run"]), ()))

    @_once
    async def leader(self) -> str:
        """Return the identity of the replica that keeps renewing the Lease, or an empty string if none does."""
        if not await self.is_installed():
            return ""
        where = LEASES, (await self.flags()).lease_namespace, lease.NAME
        spec = dig(await self.kube.get(*where), "spec") or {}
        if not (spec.get("holderIdentity") and spec.get("renewTime")):
            return ""
        seconds = spec.get("leaseDurationSeconds") or 0
        if abs(clock.now() - values.timestamp(spec["renewTime"])) < seconds:
            return str(spec["holderIdentity"])
        # This machine's clock may be wrong, so look for a change.
        await clock.sleep(min(seconds, _RENEWAL_WAIT))
        later = dig(await self.kube.get(*where), "spec") or {}
        return (later.get("holderIdentity") or "") if later.get("renewTime") != spec["renewTime"] else ""

    @_once
    async def nodes(self) -> list[Json]:
        return await self.kube.items(NODES)

    async def cache(self, *needed: ResourceKind) -> ClusterCache:
        """Return the nodes, the namespaces and Huddle's resources, as the operator would read them.

        Raise ApiError if the user may not list the nodes, or one of the `needed` kinds.
        """
        cache = await self._filled_cache()
        for kind in needed:
            if kind in self._refusals:
                raise self._refusals[kind]
        return cache

    @_once
    async def _filled_cache(self) -> ClusterCache:
        cache, now = ClusterCache(live=False), clock.now()
        kinds = (NAMESPACE, DEVICE_CLASS, DEVICE_SLICE, *map(own_kind, MODELS))
        for objects in (await self.nodes(), *await asyncio.gather(*map(self._list, kinds))):
            for obj in objects:
                with suppress(InputError):  # the store keeps the object, and the checks say what is wrong
                    cache.apply(obj, now)
        cache.refresh(now)
        return cache

    async def _list(self, kind: ResourceKind) -> list[Json]:
        try:
            return [obj async for obj in objects_of(self.kube, kind)]
        except ApiError as error:
            self._refusals[kind] = error
            return []
