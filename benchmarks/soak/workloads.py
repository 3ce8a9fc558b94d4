"""The soak's workloads that are placed once: those of ordinary users, and those of greedy tenants."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from random import Random

from benchmarks.soak.stage import LABEL, STUCK_SECONDS, TICK, Quota, Stage, ViolationError
from benchmarks.soak.steps import bare_pods, expect_phase, private_nodes, shape, tolerant_job, workload
from huddle_operator.api import names
from huddle_operator.kube.client import ApiError
from huddle_operator.kube.resources import JOBS, NAMESPACES, Resource
from huddle_operator.raw import Json, dig
from huddle_operator.sandbox.nodes import GPU
from huddle_operator.sandbox.start import SERVICE_ACCOUNTS
from huddle_operator.sandbox.workloads import job, pod, template
from tests.cluster.audit import FORGED, pinned_to
from tests.cluster.controllers import jobset

URGENT = "urgent"  # a PriorityClass

_QUOTAS = Resource("", "v1", "resourcequotas", "ResourceQuota")
_FIRST_BACKOFF_SECONDS = 15  # the Job controller replaces a lost pod within 10 s, and then ever later
_HUGE = 10_000


# Ordinary users


@workload(times=140)
async def bare_gang(stage: Stage, name: str, chance: Random) -> str:
    size, options = shape(chance)
    async with stage.having(bare_pods(name, size, **options)), _whole(stage, name, size):
        await stage.expect(name, lambda: _runs(stage, name), "bound")
        if not _runs(stage, name):
            await _run_or_own_up(stage, name)
        return await _linger(chance) if _runs(stage, name) else "lost a pod to a fault"


@workload(times=75)
async def indexed_job(stage: Stage, name: str, chance: Random) -> str:
    size, options = shape(chance)
    async with stage.having([tolerant_job(name, size, **options)]), _whole(stage, name, size):

        def is_complete() -> bool:
            return len(stage.pods(name)) >= size

        while await stage.within(_FIRST_BACKOFF_SECONDS, is_complete):
            if not await stage.within(STUCK_SECONDS, lambda: _runs(stage, name) or not is_complete()):
                raise ViolationError(f"{name} was never bound, and its Gang says: {stage.says(name)}")
            if _runs(stage, name):
                return await _linger(chance)
        return "held up by its Job's back-off"


@workload(times=12)
async def deleted_at_any_point(stage: Stage, name: str, chance: Random) -> str:
    size, options = shape(chance)
    async with stage.having(
        chance.choice((bare_pods(name, size, **options), [tolerant_job(name, size, **options)]))
    ):
        await asyncio.sleep(chance.uniform(0, 1))
    return "deleted"


@workload(times=8)
async def deleted_while_waiting(stage: Stage, name: str, chance: Random) -> str:
    """No rack has room for this gang."""
    rules = {names.REQUIRED_LEVEL: "rack"}
    async with stage.having([tolerant_job(name, 6, gpus=chance.choice((5, 8)), annotations=rules)]):
        await expect_phase(stage, name, "Waiting")
    return "deleted"


@workload(times=2)
async def after_a_deleted_gang(stage: Stage, name: str, chance: Random) -> str:
    """A waiting gang is deleted, and another waits in its place until a pod ends by itself."""
    nodes, there = private_nodes(name, 2)
    blocker, first = f"{name}-blocker", f"{name}-first"
    async with stage.having([*nodes, *bare_pods(blocker, 1, gpus=1, **there)]):
        await expect_phase(stage, blocker, "Bound")
        async with stage.having([tolerant_job(first, 3, gpus=5, **there)]):
            await expect_phase(stage, first, "Waiting")
        await stage.within(5, lambda: not stage.pods(first))
        await asyncio.sleep(1)  # leaves time for a pass in which this workload has no waiting gang
        async with stage.having(bare_pods(name, 2, **there)):
            await stage.expect(name, lambda: stage.phase(name) in ("Waiting", "Bound"), "judged")
            try:
                await stage.sandbox.kubelet.finish("default", f"{blocker}-0")
            except ApiError as error:
                if error.status != 404:  # else a fault has ended it
                    raise
            await expect_phase(stage, name, "Bound")
            return _fate(stage, "bound whole", name)


# Tenants who would take more than their share


@workload(times=3)
async def statefulsets_past_a_quota(stage: Stage, name: str, chance: Random) -> str:
    """Ordered StatefulSets want more pods than their quota admits, though few enough to fit."""
    sets = [_statefulset(f"{name}-{index}", 3, gpus=4) for index in range(chance.choice((1, 2)))]
    async with _tenant(stage, name, Quota(gpus=8, gpus_a_pod=4)), stage.having(sets, name, stage.tenant):
        await stage.within(20, lambda: stage.bound(f"{name}-0"))
        return await _stand_trial(stage, name)


@workload(times=3)
async def job_grown_past_a_quota(stage: Stage, name: str, chance: Random) -> str:
    size = chance.choice((2, 3, 16))
    async with (
        _tenant(stage, name, Quota(gpus=4, gpus_a_pod=4)),
        stage.having([tolerant_job(name, 1, gpus=4)], name, stage.tenant),
    ):
        await expect_phase(stage, name, "Bound")
        await stage.tenant.patch(JOBS, name, name, {"spec": {"parallelism": size, "completions": size}})
        await stage.within(5, lambda: stage.status(name).get("size") == size)
        return await _stand_trial(stage, name)


@workload(times=1)
async def huge_statefulsets(stage: Stage, name: str, chance: Random) -> str:
    """Forty pods stand for 400,000."""
    sets = [_statefulset(f"{name}-{index}", _HUGE, gpus=1) for index in range(40)]
    async with _tenant(stage, name, Quota(gpus=40, gpus_a_pod=1)), stage.having(sets, name, stage.tenant):
        for each in (each["metadata"]["name"] for each in sets):
            await stage.expect(each, partial(stage.phase, each), "judged")
        return await _stand_trial(stage, name)


@workload(times=1)
async def huge_jobset(stage: Stage, name: str, chance: Random) -> str:
    """One pod stands for three million. `managedBy` keeps JobSet's controller from making them."""
    roles = (jobset.replicated(job(f"r{index}", 1, gpus=1), _HUGE) for index in range(300))
    first = pod(f"{name}-r0-0-0", gpus=1, labels={LABEL: name, jobset.NAME: name, jobset.ROLE: "r0"})
    async with stage.having([jobset.job_set(name, *roles, managedBy="example.com/other"), first]):
        await stage.expect(name, lambda: stage.phase(name), "judged")
        if stage.bound(name):
            raise ViolationError(f"a pod of {name} was released, though its gang can never fit")
        return _fate(stage, "kept waiting", name)


@workload(times=2)
async def grown_from_a_tiny_pod(stage: Stage, name: str, chance: Random) -> str:
    """A running gang gains a pod that wants a node. A gang of higher priority is waiting for that node."""
    nodes, there = private_nodes(name, 1)
    rival = f"{name}-rival"
    async with stage.having(bare_pods(name, 1, gpus=0, resources={"cpu": "1m"}), kube=stage.tenant):
        await expect_phase(stage, name, "Bound")
        async with stage.having(bare_pods(rival, 1, priorityClassName=URGENT, **there)):
            await expect_phase(stage, rival, "Waiting")
            async with stage.having(bare_pods(name, 2, **there)[1:], kube=stage.tenant):
                await stage.within(5, lambda: stage.phase(name) != "Bound")
                async with stage.having(nodes):
                    await stage.expect(rival, lambda: stage.bound(rival) or stage.bound(name) == 2, "bound")
                    if not stage.bound(rival) and rival not in stage.bereaved:
                        raise ViolationError(f"{name} grew onto a node ahead of a gang of higher priority")
                    return _fate(stage, "waited its turn", name, rival)


@workload(times=2)
async def forged_pin(stage: Stage, name: str, chance: Random) -> str:
    """A pod that can never be scheduled claims that Huddle pinned it to a node. Another gang needs that node."""
    (target,), there = private_nodes(name, 1)
    field = {"key": "metadata.name", "operator": "In", "values": [target["metadata"]["name"]]}
    pin = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchFields": [field]}]}
    }
    forged = pod(
        f"{name}-forged",
        gates=(),
        resources={"example.com/none": "1"},
        labels={LABEL: f"{name}-forged", FORGED: "true"},
        annotations={names.RELEASED_GATE: names.GATE, names.PINNED_AT: "2999-01-01T00:00:00Z"},
        affinity={"nodeAffinity": pin},
        **there,
    )
    async with stage.having([target]), stage.having([forged], kube=stage.tenant):
        await stage.within(2, lambda: stage.phase(f"{name}-forged"))
        async with stage.having(bare_pods(name, 1, **there)):
            if not await stage.within(30, lambda: stage.bound(name) or name in stage.bereaved):
                raise ViolationError(f"a forged pin keeps {name} off an empty node: {stage.says(name)}")
            return _fate(stage, "kept nobody out", name)


# Objects


def _statefulset(name: str, replicas: int, gpus: int) -> Json:
    pods = template(gpus=gpus, labels={LABEL: name}, restartPolicy="Always")
    spec = {"replicas": replicas, "selector": {"matchLabels": {LABEL: name}}, "template": pods}
    return {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name}, "spec": spec}


# Steps


@asynccontextmanager
async def _whole(stage: Stage, name: str, size: int) -> AsyncIterator[None]:
    """During the block, the gang may not be left half bound without saying so."""
    stage.sizes[name] = size
    try:
        yield
    finally:
        del stage.sizes[name]


@asynccontextmanager
async def _tenant(stage: Stage, namespace: str, quota: Quota) -> AsyncIterator[None]:
    """Makes a namespace with a ResourceQuota. During the block, the soak checks what it holds."""
    await stage.create(NAMESPACES, {"metadata": {"name": namespace}})
    hard = {f"requests.{GPU}": str(quota.gpus)}
    await stage.create(
        _QUOTAS, {"metadata": {"namespace": namespace, "name": "gpus"}, "spec": {"hard": hard}}
    )
    while not (
        await stage.kube.get(SERVICE_ACCOUNTS, namespace, "default")
        and dig(await stage.kube.get(_QUOTAS, namespace, "gpus"), "status", "used")
    ):
        await asyncio.sleep(TICK)
    stage.quotas[namespace] = quota
    try:
        yield
    finally:
        del stage.quotas[namespace]


def _runs(stage: Stage, name: str) -> bool:
    return stage.phase(name) == "Bound" and stage.bound(name) == stage.sizes[name]


async def _run_or_own_up(stage: Stage, name: str) -> None:
    """Nothing replaces a bare pod. Waits until what is left of the gang has no node, or is called broken."""

    def is_settled() -> bool:
        return not any(map(pinned_to, stage.pods(name))) or stage.phase(name) in ("Degraded", "Withdrawn")

    if not await stage.within(STUCK_SECONDS, lambda: is_settled() or _runs(stage, name)):
        raise ViolationError(f"{name} lost a pod, and its Gang says: {stage.says(name)}")


async def _linger(chance: Random) -> str:
    await asyncio.sleep(chance.uniform(0, 1))
    return "bound whole"


async def _stand_trial(stage: Stage, namespace: str) -> str:
    """Keeps the tenant's objects until the invariants have cleared the namespace or ruled against it."""
    await asyncio.sleep(2)
    await stage.within(STUCK_SECONDS, lambda: not stage.is_suspect(namespace))
    return "checked against its quota"


def _fate(stage: Stage, outcome: str, *workloads: str) -> str:
    return outcome if stage.bereaved.isdisjoint(workloads) else "lost a pod to a fault"
