"""Leader election on a Lease.

A Lease expires a fixed time after this process last saw it change, so the hosts' clocks need not agree.
A Lease alone does not stop a leader that was frozen and wakes up late. So `check` runs before every write.
Each Gang also records the `epoch`, which counts the changes of leader, and another epoch leads to `confirm`.
"""

import logging
import math
import socket
import uuid
from contextlib import suppress
from dataclasses import replace
from importlib import metadata

from huddle_operator import clock
from huddle_operator.api.values import rfc3339
from huddle_operator.errors import HuddleError
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import LEASES
from huddle_operator.raw import Json

log = logging.getLogger(__name__)

NAME = "huddle"
_LONGEST_POLL = 2.0  # seconds; a Lease that is handed back is taken this soon


class LeaseLost(HuddleError):
    pass


def version_of(identity: str) -> str:
    """Return the version of the replica that holds a Lease. It is empty for the first release, which stated none."""
    last = identity.rpartition("_")[2]
    return last[1:] if last.startswith("v") else ""


class Lease:
    def __init__(self, kube: Kube, namespace: str, seconds: int) -> None:
        """The leader stops writing after two thirds of `seconds` without a renewal."""
        self._kube = replace(kube, attempts=1, timeout=seconds / 3)
        self._namespace, self._seconds = namespace, seconds
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}_v{metadata.version('huddle')}"
        self._valid_until = -math.inf
        self._seen: tuple[object, float] = (None, -math.inf)  # another's last version, and its expiry
        self._written: Json | None = None
        self.epoch = 0

    @property
    def held(self) -> bool:
        return clock.elapsed() < self._valid_until

    def check(self) -> None:
        if not self.held:
            raise LeaseLost("lost the Lease; stopping, so that the new leader is the only writer")

    async def confirm(self) -> None:
        """Read the Lease, and raise LeaseLost if another replica holds it. Raise ApiError if it cannot be read."""
        lease = await self._kube.get(LEASES, self._namespace, NAME)
        if lease and lease["spec"].get("holderIdentity") != self._identity:
            self._valid_until = -math.inf
        self.check()

    async def acquire(self) -> None:
        while not await self._try():
            await clock.sleep(min(self._seconds / 7.5, _LONGEST_POLL))
        log.info("became the leader", extra={"epoch": self.epoch})

    async def keep(self) -> None:
        """Renew the Lease until that fails for too long, and then raise LeaseLost."""
        while True:
            await clock.sleep(self._seconds / 7.5)
            self.check()
            await self._try(renewing=True)

    async def release(self) -> None:
        if self.held:
            self._valid_until = -math.inf
            with suppress(ApiError):
                lease = await self._kube.get(LEASES, self._namespace, NAME)
                if lease and lease["spec"].get("holderIdentity") == self._identity:
                    await self._kube.update(
                        LEASES, {**lease, "spec": {**lease["spec"], "holderIdentity": ""}}
                    )

    def _held_by_another(self, lease: Json | None) -> bool:
        """Return whether another replica may still lead. It may even if the Lease was deleted, until it notices."""
        spec: Json = (lease or {}).get("spec") or {}
        if lease and spec.get("holderIdentity") not in (None, "", self._identity):
            if self._seen[0] != (version := lease["metadata"]["resourceVersion"]):
                self._seen = version, clock.elapsed() + spec.get("leaseDurationSeconds", self._seconds)
        elif lease:
            self._seen = None, -math.inf
        return clock.elapsed() < self._seen[1]

    async def _try(self, *, renewing: bool = False) -> bool:
        """Take or renew the Lease once, and return whether that worked."""
        began = clock.elapsed()
        try:
            lease, self._written = self._written, None  # a renewal needs no read, unless the last one failed
            lease = lease or await self._kube.get(LEASES, self._namespace, NAME)
            spec: Json = (lease or {}).get("spec") or {}
            holder = spec.get("holderIdentity")
            if renewing and lease and holder != self._identity:  # others may have led since
                self._valid_until = -math.inf
                self.check()
            if self._held_by_another(lease):
                return False
            now = rfc3339(clock.now(), "microseconds")
            if holder != self._identity:
                spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", self.epoch) + 1}
            spec |= {
                "holderIdentity": self._identity,
                "renewTime": now,
                "leaseDurationSeconds": self._seconds,
            }
            if lease:
                self._written = await self._kube.update(LEASES, {**lease, "spec": spec})
            else:
                self._written = await self._kube.create(
                    LEASES, {"metadata": {"namespace": self._namespace, "name": NAME}, "spec": spec}
                )
        except ApiError as error:
            if error.status != 409:
                log.warning("cannot reach the Lease: %s", error)
            return False
        self.epoch, self._valid_until = spec["leaseTransitions"], began + self._seconds * 2 / 3
        return True
