"""What the soak's workloads share: their register, the objects that they are made of, and their common steps.

A workload is a function that lives one life, from its creation to its deletion. It returns how that went, in
words for the report, or raises `ViolationError`.
"""

from collections.abc import Awaitable, Callable
from random import Random
from typing import Any

from benchmarks.soak.stage import LABEL, Stage
from huddle_operator.api import names
from huddle_operator.raw import Json
from huddle_operator.sandbox.nodes import node, position
from huddle_operator.sandbox.workloads import job, pod

Workload = Callable[[Stage, str, Random], Awaitable[str]]
#: How often each workload comes in one round of them all.
WORKLOADS: dict[Workload, int] = {}
_TOLERANT = {
    "backoffLimit": 100,
    "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]},
}


def workload(times: int) -> Callable[[Workload], Workload]:
    def register(life: Workload) -> Workload:
        WORKLOADS[life] = times
        return life

    return register


def shape(chance: Random) -> tuple[int, Json]:
    """Returns the size of an ordinary gang, and the options of its template."""
    size, gpus = chance.choice((1, 1, 2, 2, 2, 4)), chance.choice((2, 4, 8, 8))
    rules = {names.REQUIRED_LEVEL: chance.choice(("rack", "block"))} if chance.random() < 0.3 else {}
    return size, {"gpus": gpus, "annotations": rules}


def bare_pods(name: str, size: int, annotations: Json | None = None, **options: Any) -> list[Json]:
    marks = {names.GANG: name, names.GANG_SIZE: str(size), **(annotations or {})}
    return [pod(f"{name}-{rank}", annotations=marks, labels={LABEL: name}, **options) for rank in range(size)]


def tolerant_job(name: str, size: int, **options: Any) -> Json:
    return job(name, size, job_spec=_TOLERANT, labels={LABEL: name}, **options)


def private_nodes(name: str, count: int, racks: int = 1) -> tuple[list[Json], Json]:
    """Returns `count` nodes a rack that no other workload or fault uses, and options that send a pod there."""
    taint = {"key": LABEL, "value": name, "effect": "NoSchedule"}
    hosts = (f"private-{name}r{rack}-n{index}" for rack in range(racks) for index in range(count))
    nodes = [node(host, position(host) | {LABEL: name}, taints=[taint]) for host in hosts]
    return nodes, {"nodeSelector": {LABEL: name}, "tolerations": [taint]}


async def expect_phase(stage: Stage, name: str, phase: str) -> None:
    await stage.expect(name, lambda: stage.phase(name) == phase, phase)
