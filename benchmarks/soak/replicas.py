"""The operator's two replicas, and the few reasons for which one may exit."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from huddle_operator.sandbox import Sandbox
from huddle_operator.sandbox.operator_process import Operator
from tests.cluster.proxy import Proxy

#: The default, for which the invariants' patience is chosen.
LEASE_SECONDS = 12


class Replicas:
    def __init__(self, sandbox: Sandbox, proxy: Proxy, lease_seconds: int) -> None:
        self._sandbox, self._proxy, self.lease_seconds = sandbox, proxy, lease_seconds
        self.running = [self._spawn(), self._spawn()]
        #: The replicas that a fault has killed, stopped or frozen.
        self.harmed: set[Operator] = set()
        #: The replicas that exited with no excuse.
        self.crashed: list[Operator] = []
        self._cut_off_until = -math.inf

    async def supervise(self) -> None:
        """Replaces a replica that has exited, as a kubelet would."""
        while True:
            await asyncio.sleep(0.1)
            for index, replica in enumerate(self.running):
                if replica.returncode is not None:
                    if not self._is_excused(replica):
                        self.crashed.append(replica)
                    self.running[index] = self._spawn()

    async def leader(self) -> Operator:
        """Waits until a replica leads, and returns it."""
        while True:
            for replica in self.running:
                if replica not in self.harmed and "\nhuddle_leader 1" in (await replica.get("/metrics"))[1]:
                    return replica
            await asyncio.sleep(0.1)

    @asynccontextmanager
    async def down(self) -> AsyncIterator[None]:
        """No replica runs during the block."""
        stopped, self.running = self.running, []
        await asyncio.gather(*(replica.stop() for replica in stopped))
        yield
        self.running = [self._spawn(), self._spawn()]

    @contextmanager
    def cut_off(self) -> Iterator[None]:
        """The API server is down during the block. That may cost the Lease, or spoil a replica's start."""
        self._cut_off_until = math.inf
        yield
        self._cut_off_until = time.monotonic() + self.lease_seconds

    def _is_excused(self, replica: Operator) -> bool:
        """An exit for a lost Lease is a crash too, unless a fault kept the replica from renewing it."""
        status, logs = replica.returncode, replica.logs()
        deposed = status != 0 and ("lost the Lease" in logs or "a later leader" in logs)
        if replica in self.harmed:
            return deposed or (status is not None and status <= 0)
        never_started = status != 0 and "synced" not in logs and "Traceback" not in logs
        return time.monotonic() < self._cut_off_until and (deposed or never_started)

    def _spawn(self) -> Operator:
        flags = (f"--lease-seconds={self.lease_seconds}", "--watch-seconds=6")
        return self._sandbox.spawn_operator(*flags, kubeconfig=self._proxy.kubeconfig)
