"""The cases of the load section. Each takes the checkout whose operator it runs; None means this one."""

import asyncio
import random
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.load_bench import Bench, Stall, bare_pod, gang, open_bench, probing
from huddle_operator.api import names
from huddle_operator.errors import HuddleError
from huddle_operator.kube.resources import PODS
from huddle_operator.raw import Json
from huddle_operator.sandbox.nodes import tree_names

CHURN = 20  # changes a second
_BACKLOG_NODES = tree_names(4, 4, 8)  # they have room for 14,080 pods


class Drain(NamedTuple):
    seconds: float  # from the launch until all are bound, or until the operator exited
    working: float  # the same, from when the operator was ready
    first: float  # from when it was ready until the first pod was bound
    bound: int
    stall: Stall


class Trials(NamedTuple):
    loaded: list[float]
    alone: list[float]


def _backlog(gangs: int) -> list[Json]:
    return [gang(f"small{n}", 1, gpus=0, resources={"cpu": "100m"})[0] for n in range(gangs)]


async def drain(gangs: int, checkout: Path | None) -> Drain:
    """Start an operator, with the default Lease, on a backlog of one-pod gangs that all fit."""
    async with open_bench(_BACKLOG_NODES) as bench:
        pods = await bench.create(_backlog(gangs))
        began, operator = time.monotonic(), bench.launch(checkout)
        await operator.ready()
        ready = time.monotonic()
        with probing(operator) as stall:
            try:
                await bench.until_bound(pods)
            except HuddleError:
                if checkout is None:
                    raise
            ended = time.monotonic()
        first = min(bench.bound.values(), default=ended)
        return Drain(ended - began, ended - ready, first - ready, len(bench.bound), stall)


async def drain_by_script(gangs: int) -> float:
    async with open_bench(_BACKLOG_NODES) as bench:
        await bench.create(_backlog(gangs))
        began = time.monotonic()
        await bench.pin_by_script(await bench.kube.items(PODS, "default"))
        return time.monotonic() - began


async def release(size: int, rounds: int, checkouts: Sequence[Path | None]) -> list[list[float]]:
    """Time one gang with a pod for every node. Return the script's times, and then those of each checkout."""
    times: list[list[float]] = [[] for _ in range(len(checkouts) + 1)]
    async with open_bench(tree_names(size // 32, 4, 8)) as bench:
        for _ in range(rounds):
            pods = await bench.create(gang("large", size))
            began = time.monotonic()
            await bench.pin_by_script(pods)
            times[0].append(time.monotonic() - began)
            await bench.clear()
            for checkout, its_times in zip(checkouts, times[1:], strict=True):
                await bench.lead(checkout)
                its_times.append(await bench.time_to_bind(gang("large", size)))
                await bench.clear()
    return times


async def queue(waiting: int, trials: int, checkout: Path | None) -> Trials:
    """Time new gangs behind a queue that cannot be placed, while other pods come and go."""
    async with open_bench(tree_names(4, 4, 8)) as bench:
        empty = [name for name in bench.nodes if name.endswith("-n1")]
        await bench.create(bare_pod(f"busy-{n}", gpus=4, nodeName=n) for n in bench.nodes if n not in empty)
        await bench.lead(checkout)
        alone = await _with_churn(bench, empty, trials)
        await bench.create(p for n in range(waiting) for p in gang(f"waiting{n}", 2, level="rack"))
        await bench.until_waiting(waiting)
        return Trials(await _with_churn(bench, empty, trials), alone)


async def behind_hard_gangs(hard: int, trials: int, checkout: Path | None) -> Trials:
    """Time easy gangs that arrive behind gangs which need far longer than a first try.

    The easy gangs stay. So each changes the room, and what was found out about the hard ones no longer holds.
    """
    async with open_bench(tree_names(1, 4, 4), resources={"cpu": "64"}) as bench:
        await bench.lead(checkout)
        alone = await _newcomers(bench, trials, size=1, cpu="1m", stay=True)
        await bench.create(p for n in range(hard) for p in _hard_gang(f"hard{n}", len(bench.nodes)))
        await bench.until_waiting(hard)
        return Trials(await _newcomers(bench, trials, size=1, cpu="1m", stay=True), alone)


def _hard_gang(name: str, nodes: int) -> list[Json]:
    """Return pods of unlike sizes that fit only if every node gets its own three. This is 3-partition."""
    chance, cores = random.Random(name), []
    for _ in range(nodes):
        two = [chance.randrange(16_200, 23_800) for _ in range(2)]
        cores += [*two, 63_950 - sum(two)]
    pods = gang(name, len(cores), gpus=0)
    for each, amount in zip(pods, chance.sample(cores, len(cores)), strict=True):
        each["spec"]["containers"][0]["resources"]["limits"]["cpu"] = f"{amount}m"
        each["metadata"]["annotations"] |= {names.SEGMENT_SIZE: "12", names.SEGMENT_LEVEL: "rack"}
    return pods


async def _newcomers(bench: Bench, trials: int, size: int, cpu: str, *, stay: bool = False) -> list[float]:
    times, chance = [], random.Random(0)
    for _ in range(trials):
        await asyncio.sleep(chance.uniform(0.2, 0.8))  # to arrive at any point of a planning pass
        pods = gang(f"new{next(bench.numbers)}", size, gpus=3, resources={"cpu": cpu})
        times.append(await bench.time_to_bind(pods))
        if not stay:
            await bench.delete(*(each["metadata"]["name"] for each in pods))
    return times


async def _with_churn(bench: Bench, nodes: list[str], trials: int) -> list[float]:
    timing = asyncio.create_task(_newcomers(bench, trials, size=4, cpu="1"))
    chance, taken = random.Random(0), set[str]()
    while not timing.done():
        began, name = time.monotonic(), chance.choice(nodes)
        if name in taken:
            await bench.delete(f"churn-{name}")
        else:
            await bench.create([bare_pod(f"churn-{name}", gpus=1, nodeName=name)])
        taken ^= {name}
        await asyncio.sleep(began + 1 / CHURN - time.monotonic())
    await bench.delete(*(f"churn-{name}" for name in taken))
    return await timing
