"""`huddle run` as a child process."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import aiohttp

from huddle_operator.sandbox.processes import LOOPBACK, Process, ProcessGroup, free_port

HUDDLE = (sys.executable, "-P", "-m", "huddle_operator")
#: For an operator with no standby. A short Lease would only make it give up when the machine is overloaded.
LONG_LEASE = "--lease-seconds=120"


class Operator(Process):
    def __init__(
        self, group: ProcessGroup, kubeconfig: Path, args: Sequence[str], env: Mapping[str, str]
    ) -> None:
        address = f"{LOOPBACK}:{free_port()}"
        self.url = f"http://{address}"
        command = (*HUDDLE, "run", f"--kubeconfig={kubeconfig}", f"--listen={address}", *args)
        super().__init__(group, "huddle-run", command, {**os.environ, "KUBECONFIG": str(kubeconfig), **env})

    async def get(self, path: str) -> tuple[int, str]:
        """Return the status and body of /healthz, /readyz or /metrics. The status is 0 if nothing answers."""
        try:
            async with aiohttp.request("GET", self.url + path, timeout=aiohttp.ClientTimeout(10)) as reply:
                return reply.status, await reply.text()
        except (aiohttp.ClientError, TimeoutError) as error:
            return 0, str(error)

    async def ready(self, timeout: float = 120) -> None:
        async def answers() -> bool:
            status, _ = await self.get("/readyz")
            return status == 200

        await self.until(answers, timeout)
