"""A real control plane with no kubelet, on which an operator is timed until kube-scheduler has bound its pods."""

import asyncio
import http.client
import itertools
import threading
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.options import importing
from huddle_operator.api import names
from huddle_operator.api.values import rfc3339
from huddle_operator.kube.client import Kube, connect
from huddle_operator.kube.resources import GANGS, LEASES, NODES, PODS
from huddle_operator.kube.watch import Watch
from huddle_operator.raw import Json
from huddle_operator.read.pins import release_patch
from huddle_operator.sandbox import Sandbox, open_sandbox
from huddle_operator.sandbox.nodes import node, position
from huddle_operator.sandbox.operator_process import Operator
from huddle_operator.sandbox.workloads import pod

TIMEOUT = 900.0


def bare_pod(name: str, **options: Any) -> Json:
    obj = pod(name, **options)
    obj["metadata"]["namespace"] = "default"
    return obj


def gang(name: str, size: int, gpus: int = 8, level: str = "", **options: Any) -> list[Json]:
    shared = {names.GANG: name, names.GANG_SIZE: str(size)} | ({names.REQUIRED_LEVEL: level} if level else {})
    return [bare_pod(f"{name}-{rank}", gpus=gpus, annotations=shared, **options) for rank in range(size)]


class Bench:
    def __init__(self, sandbox: Sandbox, nodes: list[str]) -> None:
        self.sandbox, self.kube, self.nodes = sandbox, sandbox.kube, nodes
        self.watch = Watch(self.kube, PODS, self._note, lambda _: None, fieldSelector="spec.nodeName!=")
        self.bound: dict[str, float] = {}  # when each pod was first seen bound, by UID
        self.numbers = itertools.count()
        self.operator: Operator | None = None
        self._more = asyncio.Event()

    def _note(self, obj: Json) -> None:
        self.bound.setdefault(obj["metadata"]["uid"], time.monotonic())
        self._more.set()

    async def create(self, pods: Iterable[Json]) -> list[Json]:
        return await self.sandbox.create_all(PODS, pods)

    async def delete(self, *pods: str) -> None:
        for name in pods:
            await self.kube.delete(PODS, "default", name, gracePeriodSeconds=0)

    async def until_bound(self, pods: Sequence[Json]) -> None:
        """Raise HuddleError if the operator exits first."""
        async with asyncio.timeout(TIMEOUT):
            for each in pods:
                while each["metadata"]["uid"] not in self.bound:
                    if self.operator and self.operator.returncode is not None:
                        raise self.operator.failure(f"exited with status {self.operator.returncode}")
                    self._more.clear()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._more.wait(), 1)

    async def until_waiting(self, count: int) -> None:
        """Return once that many Gangs say that they wait."""

        async def queued() -> bool:
            await asyncio.sleep(1 + count / 2000)
            return sum(each["status"]["phase"] == "Waiting" for each in await self.kube.items(GANGS)) == count

        assert self.operator
        await self.operator.until(queued, TIMEOUT)

    async def time_to_bind(self, pods: list[Json]) -> float:
        """Create the pods, and return the time from when the last exists until all are bound."""
        created = await self.create(pods)
        began = time.monotonic()
        await self.until_bound(created)
        return time.monotonic() - began

    def launch(self, checkout: Path | None, *args: str) -> Operator:
        """Start the operator of that checkout, or else this one's."""
        self.operator = self.sandbox.spawn_operator(*args, env=importing(checkout))
        return self.operator

    async def lead(self, checkout: Path | None) -> None:
        """Start an operator, and return once it has placed a gang. Its Lease is long enough to outlast a stall."""
        self.launch(checkout, "--lease-seconds=300")
        await self.time_to_bind(gang(f"first{next(self.numbers)}", 1, gpus=0))

    async def clear(self) -> None:
        """Stop the operator, and delete the pods and Gangs."""
        if self.operator:
            self.operator.kill()
            self.operator = None
        await self.kube.delete(LEASES, names.SYSTEM_NAMESPACE, "huddle")
        for resource in (PODS, GANGS):
            await self.kube.request("DELETE", resource.path("default"), {"gracePeriodSeconds": 0})

    async def pin_by_script(self, pods: Sequence[Json]) -> None:
        """Send Huddle's patch to each pod, 32 at a time, dealing out the nodes in turn. Return when all are bound."""
        marks = {names.RELEASED_GATE: names.GATE, names.PINNED_AT: rfc3339(time.time())}
        work = zip(pods, itertools.cycle(self.nodes))

        async def send(kube: Kube) -> None:
            for obj, name in work:
                patch = release_patch(obj, [names.GATE], name, marks)
                await kube.patch(PODS, "default", obj["metadata"]["name"], patch)

        # With the operator's credentials, so that the same admission policies check each patch.
        async with connect(self.sandbox.operator_kubeconfig) as kube:
            await asyncio.gather(*(send(kube) for _ in range(32)))
        await self.until_bound(pods)


@asynccontextmanager
async def open_bench(nodes: list[str], **options: Any) -> AsyncIterator[Bench]:
    """`options` are those of `node`."""
    async with open_sandbox(kubelet=False) as sandbox:
        bench = Bench(sandbox, nodes)
        watching = asyncio.create_task(bench.watch.run())
        try:
            await sandbox.create_all(NODES, (node(name, position(name), **options) for name in nodes))
            yield bench
        finally:
            watching.cancel()


@dataclass
class Stall:
    """The longest wait for an answer from /healthz, and the most CPU that the event loop used during one wait."""

    seconds: float = 0.0
    cpu: float = 0.0


@contextmanager
def probing(operator: Operator) -> Iterator[Stall]:
    """Ask /healthz over and over, from a thread, so that this process's own event loop does not count."""
    stall, done = Stall(), threading.Event()
    statistics = Path(f"/proc/{operator.pid}/task/{operator.pid}/schedstat")

    def cpu() -> float:
        return int(statistics.read_text().split()[0]) / 1e9 if statistics.exists() else 0.0

    def probe() -> None:
        connection = http.client.HTTPConnection(operator.url.removeprefix("http://"), timeout=TIMEOUT)
        while not done.wait(0.02):
            with suppress(OSError, http.client.HTTPException):  # it has exited
                began, used = time.monotonic(), cpu()
                try:
                    connection.request("GET", "/healthz")
                    connection.getresponse().read()
                finally:
                    stall.seconds = max(stall.seconds, time.monotonic() - began)
                stall.cpu = max(stall.cpu, cpu() - used)
        connection.close()

    thread = threading.Thread(target=probe, daemon=True)
    thread.start()
    try:
        yield stall
    finally:
        done.set()
        thread.join(5)
