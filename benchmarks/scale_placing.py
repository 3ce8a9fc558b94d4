"""How long the operator takes to get a gang bound: a large one, and a small one behind a long queue."""

import asyncio
import itertools
import random
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from huddle_operator.api import names
from huddle_operator.api.values import rfc3339
from huddle_operator.kube.resources import GANGS, LEASES, NODES, PODS
from huddle_operator.kube.watch import Watch
from huddle_operator.raw import Json
from huddle_operator.read.pins import release_patch
from huddle_operator.sandbox import Sandbox, open_sandbox
from huddle_operator.sandbox.nodes import node, position, tree_names
from huddle_operator.sandbox.operator_process import Operator
from huddle_operator.sandbox.workloads import pod

CHURN = 20  # changes a second
_TIMEOUT = 300.0


class Times(NamedTuple):
    huddle: list[float]
    bare: list[float]


async def measure(size: int, rounds: int, waiting: int, trials: int) -> tuple[Times, Times]:
    """`size` is that of the large gang, and of the cluster: a multiple of 32."""
    async with open_sandbox(kubelet=False) as sandbox, asyncio.TaskGroup() as tasks:
        bench = _Bench(sandbox, tree_names(size // 32, 4, 8))
        watching = tasks.create_task(bench.watch.run())
        await sandbox.create_all(NODES, (node(name, position(name)) for name in bench.nodes))
        release = Times([], [])
        for _ in range(rounds):
            release.bare.append(await bench.release_by_script())
            release.huddle.append(await bench.release_by_huddle())
        queue = await bench.queue(waiting, trials)
        watching.cancel()
    return release, queue


def _pod(name: str, **options: Any) -> Json:
    obj = pod(name, **options)
    obj["metadata"]["namespace"] = "default"
    return obj


def _gang(name: str, size: int, gpus: int = 8, level: str = "") -> list[Json]:
    shared = {names.GANG: name, names.GANG_SIZE: str(size)} | ({names.REQUIRED_LEVEL: level} if level else {})
    return [_pod(f"{name}-{rank}", gpus=gpus, annotations=shared) for rank in range(size)]


class _Bench:
    def __init__(self, sandbox: Sandbox, nodes: list[str]) -> None:
        self.sandbox, self.kube, self.nodes = sandbox, sandbox.kube, nodes
        self.watch = Watch(self.kube, PODS, self._note, lambda _: None, fieldSelector="spec.nodeName!=")
        self._bound: set[str] = set()
        self._more = asyncio.Event()
        self._numbers = itertools.count()

    def _note(self, obj: Json) -> None:
        self._bound.add(obj["metadata"]["uid"])
        self._more.set()

    async def _until_bound(self, pods: Sequence[Json]) -> None:
        async with asyncio.timeout(_TIMEOUT):
            for each in pods:
                while each["metadata"]["uid"] not in self._bound:
                    self._more.clear()
                    await self._more.wait()

    async def _time_to_bind(self, gang: list[Json]) -> float:
        pods = await self.sandbox.create_all(PODS, gang)
        began = time.monotonic()
        await self._until_bound(pods)
        return time.monotonic() - began

    async def _start_operator(self) -> Operator:
        """Returns once it has placed a gang, and so leads."""
        await self.kube.delete(LEASES, names.SYSTEM_NAMESPACE, "huddle")
        operator = self.sandbox.spawn_operator("--lease-seconds=120")
        await self._time_to_bind(_gang("first", 1, gpus=0))
        return operator

    async def _clear(self) -> None:
        for resource in (PODS, GANGS):
            await self.kube.request("DELETE", resource.path("default"), {"gracePeriodSeconds": 0})

    async def release_by_script(self) -> float:
        pods = await self.sandbox.create_all(PODS, _gang("large", len(self.nodes)))
        began, slots = time.monotonic(), asyncio.Semaphore(32)
        marks = {names.RELEASED_GATE: names.GATE, names.PINNED_AT: rfc3339(time.time())}

        async def pin(obj: Json, name: str) -> None:
            async with slots:
                patch = release_patch(obj, [names.GATE], name, marks)
                await self.kube.patch(PODS, "default", obj["metadata"]["name"], patch)

        await asyncio.gather(*map(pin, pods, self.nodes))
        await self._until_bound(pods)
        took = time.monotonic() - began
        await self._clear()
        return took

    async def release_by_huddle(self) -> float:
        operator = await self._start_operator()
        took = await self._time_to_bind(_gang("large", len(self.nodes)))
        operator.kill()
        await self._clear()
        return took

    async def queue(self, waiting: int, trials: int) -> Times:
        empty = [name for name in self.nodes if name.endswith("-n1")]
        busy = (_pod(f"busy-{name}", gpus=4, nodeName=name) for name in self.nodes if name not in empty)
        await self.sandbox.create_all(PODS, busy)
        operator = await self._start_operator()

        async def queued() -> bool:
            await asyncio.sleep(1)
            gangs = await self.kube.items(GANGS)
            return sum(gang["status"]["phase"] == "Waiting" for gang in gangs) == waiting

        alone = await self._newcomers(trials, empty)
        queue = (_gang(f"waiting{number}", 2, level="rack") for number in range(waiting))
        await self.sandbox.create_all(PODS, itertools.chain.from_iterable(queue))
        await operator.until(queued, _TIMEOUT)
        return Times(await self._newcomers(trials, empty), alone)

    async def _newcomers(self, trials: int, empty: list[str]) -> list[float]:
        times, chance, done = [], random.Random(0), asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._churn(empty, done))
            for _ in range(trials):
                await asyncio.sleep(chance.uniform(0.2, 0.8))  # to arrive at any point of a planning pass
                gang = _gang(f"new{next(self._numbers)}", 4, gpus=3)
                times.append(await self._time_to_bind(gang))
                for each in gang:
                    await self.kube.delete(PODS, "default", each["metadata"]["name"], gracePeriodSeconds=0)
            done.set()
        return times

    async def _churn(self, nodes: list[str], done: asyncio.Event) -> None:
        chance, taken = random.Random(0), set[str]()
        while not done.is_set():
            began, name = time.monotonic(), chance.choice(nodes)
            if name in taken:
                await self.kube.delete(PODS, "default", f"churn-{name}", gracePeriodSeconds=0)
            else:
                await self.kube.create(PODS, _pod(f"churn-{name}", gpus=1, nodeName=name))
            taken ^= {name}
            await asyncio.sleep(began + 1 / CHURN - time.monotonic())
        for name in taken:
            await self.kube.delete(PODS, "default", f"churn-{name}", gracePeriodSeconds=0)
