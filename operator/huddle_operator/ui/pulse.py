"""Tells from the operator's Lease whether a replica is at work. If none is, the stored queue is out of date."""

import math
from typing import Literal

from huddle_operator import clock
from huddle_operator.api import names, values
from huddle_operator.kube import lease
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import LEASES
from huddle_operator.raw import Json

_POLL_SECONDS = 2.0
_FORBIDDEN_POLL_SECONDS = 60.0  # each refusal is a line in the cluster's audit log


class Pulse:
    def __init__(self, kube: Kube) -> None:
        #: "hidden" means that the user may not read the Lease.
        self.operator: Literal["unknown", "hidden", "running", "down"] = "unknown"
        self._kube = kube
        self._renewal: str | None = None  # the `renewTime` that was last seen
        self._changed_at = -math.inf  # when that was seen to change, by `clock.elapsed`

    async def run(self) -> None:
        while True:
            await self.check()
            await clock.sleep(_FORBIDDEN_POLL_SECONDS if self.operator == "hidden" else _POLL_SECONDS)

    async def check(self) -> None:
        """Read the Lease once. If the API server fails, the last verdict stands."""
        try:
            self.operator = "running" if self._is_renewed(await self._spec()) else "down"
        except ApiError as error:
            if error.status == 403:
                self.operator = "hidden"

    async def _spec(self) -> Json:
        """Return the Lease's spec. It is looked for elsewhere too, as `huddle run --lease-namespace` moves it."""
        usual = await self._kube.get(LEASES, names.SYSTEM_NAMESPACE, lease.NAME)
        if usual and (usual.get("spec") or {}).get("holderIdentity"):
            return dict(usual["spec"])
        try:
            found = await self._kube.items(LEASES, fieldSelector=f"metadata.name={lease.NAME}")
        except ApiError as error:
            if error.status != 403 or not usual:
                raise
            found = []
        specs: list[Json] = [each.get("spec") or {} for each in found]
        return max(specs, key=lambda spec: spec.get("renewTime") or "", default={})

    def _is_renewed(self, spec: Json) -> bool:
        """Return whether the Lease is held. This machine's clock may be wrong, so a recent change counts too."""
        if not (spec.get("holderIdentity") and (renewal := spec.get("renewTime"))):
            return False
        if self._renewal not in (None, renewal):
            self._changed_at = clock.elapsed()
        self._renewal = renewal
        age = min(abs(clock.now() - values.timestamp(renewal)), clock.elapsed() - self._changed_at)
        return bool(age < (spec.get("leaseDurationSeconds") or 0))
