"""Device claims: whether kube-scheduler binds what Huddle pins, and what the devices cost in time and memory."""

import asyncio
import gc
import multiprocessing
import resource
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import orjson

from benchmarks import cases
from benchmarks.dra_cases import CONSUMABLE, FAMILIES, case
from benchmarks.dra_oracle import Verdict, judge, oracle
from benchmarks.markdown import ms, section, table, verdict
from benchmarks.options import Options
from huddle_operator.api import names
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.raw import Json
from huddle_operator.sandbox import dra
from huddle_operator.sandbox.nodes import node, position, tree_names
from huddle_operator.sandbox.workloads import pod

_SIDE_BY_SIDE = 144
_MOST_SLOWDOWN, _MOST_MIB = 2, 100


class _Figures(NamedTuple):
    whole: float  # from the pods' arrival to the decision, just after a node has changed
    cold: float
    warm: float
    idle_memory: int
    busy_memory: int


def run(options: Options) -> str:
    count, layout, pods = (14, (2, 4, 8), 16) if options.quick else (1008, (10, 32, 16), 256)
    verdicts = asyncio.run(_judge_all(count))
    return section("Device claims", *_oracle_text(count, verdicts), *_cost_text(layout, pods))


async def _judge_all(count: int) -> list[Verdict]:
    verdicts: list[Verdict] = []
    for gates in ((), ("DRAConsumableCapacity",)):
        some = [each for each in map(case, range(count)) if (each.family == CONSUMABLE) == bool(gates)]
        async with oracle(*gates) as sandbox:
            for first in range(0, len(some), _SIDE_BY_SIDE):
                verdicts += await judge(sandbox, some[first : first + _SIDE_BY_SIDE])
    for each in (each for each in verdicts if each.bound < each.pinned):
        print(
            f"{each.gang}: {each.bound} of {each.pinned} pinned pods were bound: {each.message}",
            file=sys.stderr,
        )
    return verdicts


def _oracle_text(count: int, verdicts: Sequence[Verdict]) -> list[str]:
    def tally(some: Sequence[Verdict]) -> list[int]:
        tried = [each.could_run for each in some if each.could_run is not None]
        return [len(some), sum(v.pinned for v in some), sum(v.bound for v in some), len(tried), sum(tried)]

    rows = [(family, *tally([v for v in verdicts if v.case.family == family])) for family in FAMILIES]
    gangs, pinned, bound, tried, needless = total = tally(verdicts)
    return [
        f"{count:,} random clusters of 1 to 3 nodes, each with one or two gangs of 1 to 4 pods. Huddle plans each "
        "cluster, and the pinned pods reach the real kube-scheduler in a random order. Where gangs wait, the "
        "first is then given to kube-scheduler with no pin, for one try. Consumable capacity is tried with one "
        "device to a slice and to a request, because of [a fault in kube-scheduler](limits.md#device-claims).",
        table(
            (
                "devices and claims",
                "gangs",
                "pods pinned",
                "of those, bound",
                "waiting gangs tried",
                "of those, bound whole",
            ),
            [*rows, ("all", *total)],
        ),
        f"Target, every pinned pod is bound: {verdict(bound == pinned)}. Huddle waited where kube-scheduler bound "
        f"the gang in {needless} of {tried} tries ({needless / max(tried, 1):.1%}), or {needless / gangs:.1%} of all "
        "gangs. [Limits](limits.md#device-claims) has the causes.",
    ]


def _cost_text(layout: tuple[int, int, int], pods: int) -> list[str]:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        plain, claimed = (pool.apply(_measure, (layout, pods, each)) for each in (False, True))
    nodes, ratios = len(tree_names(*layout)), [claimed[i] / plain[i] for i in range(3)]
    idle, busy = ((claimed[i] - plain[i]) / 2**20 for i in (3, 4))
    labels = ("reading the gang and placing it, cold", "`solveSeconds`, cold", "`solveSeconds`, warm")
    return [
        f"{pods} whole-node pods on {nodes:,} nodes of 8 GPUs, of which 40% are busy; the median of 5 runs. "
        "Cold and warm are as under [speed](#speed-and-growth).",
        table(
            ("", "device plugin", "DRA", "ratio"),
            ((label, ms(plain[i]), ms(claimed[i]), f"{ratios[i]:.1f}") for i, label in enumerate(labels)),
        ),
        f"Target, {_MOST_SLOWDOWN} times: cold {verdict(max(ratios[:2]) <= _MOST_SLOWDOWN)}, warm "
        f"{verdict(ratios[2] <= _MOST_SLOWDOWN)}. The {8 * nodes:,} devices, of 8 attributes, add {idle:.0f} MiB "
        f"of memory. With the running pods' claims and the CEL library they add {busy:.0f} "
        f"MiB. Target, {_MOST_MIB} MiB: {verdict(busy <= _MOST_MIB)}.",
    ]


def _measure(layout: tuple[int, int, int], pods: int, claimed: bool) -> _Figures:
    """Run this in a new process, so that its memory can be compared."""
    cache, hosts = ClusterCache(), tree_names(*layout)

    def apply(*objects: Json) -> None:
        for obj in objects:
            meta = {"namespace": "bench", "uid": obj["metadata"]["name"], **obj["metadata"]}
            cache.apply(
                orjson.loads(orjson.dumps({**obj, "metadata": meta}))
            )  # shares nothing, as from a watch

    for host in hosts:
        apply(node(host, position(host), gpus=0 if claimed else 8), *[dra.gpu_slice(host, 8)] * claimed)
    cache.refresh(0)
    idle_memory = _resident()
    apply(*[*dra.classes(), dra.claim_template("gpus", dra.request(count=8))] * claimed)
    for host in (host for i, host in enumerate(hosts) if i * 7919 % 100 < 40):
        apply(*_pod(f"busy-{host}", claimed, host))
    marks, runs = {names.GANG: "gang", names.GANG_SIZE: str(pods)}, []
    gang = [obj for i in range(pods) for obj in _pod(f"gang-{i}", claimed, annotations=marks)]
    for turn in range(5):
        apply(node("spare", {"turn": str(turn)}, gpus=0))
        cache.refresh(0)
        room = cache.room
        gc.freeze()
        began = time.process_time()
        apply(*gang)
        cache.refresh(0)
        (job,) = cache.queue.values()
        reading = time.process_time() - began
        cold, warm = cases.cold_and_warm(room, job)
        runs.append((reading + cold.seconds, cold.seconds, warm.seconds))
        for obj in gang:
            cache.remove(
                {**obj, "metadata": {"namespace": "bench", "uid": obj["metadata"]["name"], **obj["metadata"]}}
            )
    whole, cold_seconds, warm_seconds = map(median, zip(*runs, strict=True))
    return _Figures(whole, cold_seconds, warm_seconds, idle_memory, _resident())


def _pod(name: str, claimed: bool, host: str = "", **options: object) -> Iterator[Json]:
    """Yield a pod with 8 GPUs, and first the claim that is made for it. With a host, it runs there."""
    options |= {"nodeName": host} if host else {}
    if not claimed:
        yield pod(name, **options)
        return
    results = [
        {"request": "gpu", "driver": dra.GPU_DRIVER, "pool": host, "device": f"gpu-{i}"} for i in range(8)
    ]
    status = {"allocation": {"devices": {"results": results}}} if host else {}
    yield dra.claim(name, dra.request(count=8)) | {"status": status}
    made = [{"name": "gpus", "resourceClaimName": name}]
    yield pod(name, **dra.claiming("gpus"), **options) | {"status": {"resourceClaimStatuses": made}}


def _resident() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
