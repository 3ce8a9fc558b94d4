"""The soak's workloads whose pods are replaced: by a restart, a rollout, a suspension, a drain or a preemption.

Most run on private nodes, so that the right outcome is known whatever the rest of the stream does.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from random import Random
from typing import Any

from benchmarks.soak.stage import LABEL, RESOURCES, STUCK_SECONDS, Stage, ViolationError
from benchmarks.soak.steps import bare_pods, expect_phase, private_nodes, shape, tolerant_job, workload
from huddle_operator import clock
from huddle_operator.api import names, values
from huddle_operator.kube.client import ApiError
from huddle_operator.kube.resources import NODES, PODS, RESERVATIONS
from huddle_operator.raw import Json
from huddle_operator.sandbox.workloads import job, template
from tests.cluster.controllers import jobset, lws

PREEMPTING = "preempting"  # a PriorityClass
_MOVABLE = {names.REQUIRED_LEVEL: "rack", names.RESTART_COST: "1s"}


# A rival waits for the gang's nodes


@workload(times=10)
async def jobset_restarted(stage: Stage, name: str, chance: Random) -> str:
    nodes, there = private_nodes(name, 2)
    policy = {"maxRestarts": 10, "restartStrategy": chance.choice(("Recreate", "BlockingRecreate"))}
    async with stage.having(nodes), _contested(stage, _jobset(name, policy, **there), 2, there):
        for _ in range(chance.choice((1, 2))):
            old = _running(stage, name)
            with suppress(ApiError, IndexError):  # a fault has taken the pods
                await stage.sandbox.kubelet.finish("default", chance.choice(old)["metadata"]["name"], 1)
            await _runs(stage, name, 2, old)
    return _fate(stage, "kept its room", name)


@workload(times=6)
async def leaderworkerset_rolled(stage: Stage, name: str, chance: Random) -> str:
    nodes, there = private_nodes(name, 4)
    pods = template(labels={LABEL: name}, restartPolicy="Always", **there)
    server = lws.leader_worker_set(name, 2, pods, replicas=2)
    async with stage.having(nodes), _contested(stage, server, 4, there):
        old, revised = _running(stage, name), {"metadata": {"labels": {"version": "2"}}}
        await _change(stage, server, leaderWorkerTemplate={"workerTemplate": revised})
        await _runs(stage, name, 4, old)
    return _fate(stage, "kept its room", name)


@workload(times=10)
async def suspended_by_its_user(stage: Stage, name: str, chance: Random) -> str:
    """It is resumed at any point, or else deleted while it is suspended."""
    nodes, there = private_nodes(name, 2)
    owner, is_resumed = _brittle(name, chance, **there), chance.random() < 0.7
    async with stage.having(nodes), _contested(stage, owner, 2, there):
        old = _running(stage, name)
        stage.paused.add(name)
        await _change(stage, owner, suspend=True)
        await _until(stage, name, lambda: len(_running(stage, name)) < 2, "suspended")
        await asyncio.sleep(chance.uniform(0, 3))
        if is_resumed:
            await _change(stage, owner, suspend=False)
            await _until(stage, name, lambda: _is_replaced(stage, name, old), "resumed")
    return _fate(stage, "kept its room" if is_resumed else "gave up its room when deleted", name)


# Huddle stops the gang


@workload(times=10)
async def preempted(stage: Stage, name: str, chance: Random) -> str:
    """The taker runs and ends, or else is deleted while its victim is being stopped."""
    nodes, there = private_nodes(name, 2)
    taker = f"{name}-taker"
    async with stage.having([*nodes, _brittle(name, chance, **there)]):
        await _runs(stage, name, 2)
        old = _running(stage, name)
        async with stage.having(bare_pods(taker, 1, priorityClassName=PREEMPTING, **there)):
            await _until(stage, name, lambda: name in stage.stopped or stage.is_harmed(taker), "preempted")
            if has_run := chance.random() < 0.7:
                await _runs(stage, taker, 1)
        await _until(stage, name, lambda: not stage.status(name).get("stopped"), "let back")
        await _runs(stage, name, 2, old if has_run and not stage.is_harmed(taker) else [])
    return _fate(stage, "came back" if has_run else "outlived its taker", name, taker)


@workload(times=6)
async def preempting_job(stage: Stage, name: str, chance: Random) -> str:
    """Its victims are whatever runs on the shared nodes."""
    size, options = shape(chance)
    async with stage.having([tolerant_job(name, size, priorityClassName=PREEMPTING, **options)]):
        await _runs(stage, name, size)
    return _fate(stage, "bound whole", name)


@workload(times=4)
async def drained(stage: Stage, name: str, chance: Random) -> str:
    """The gang fills its rack, so it must move whole to the other."""
    nodes, there = private_nodes(name, 2, racks=2)
    async with stage.having([*nodes, tolerant_job(name, 2, annotations=_MOVABLE, **there)]):
        await _runs(stage, name, 2)
        old = _running(stage, name)
        for each in old[:1]:
            await stage.kube.patch(NODES, None, each["spec"]["nodeName"], {"spec": {"unschedulable": True}})
            await _evict(stage, each["metadata"]["name"])
        await _moves(stage, name, old)
    return _fate(stage, "moved whole", name)


@workload(times=4)
async def moved_for_maintenance(stage: Stage, name: str, chance: Random) -> str:
    nodes, there = private_nodes(name, 2, racks=2)
    async with stage.having([*nodes, _brittle(name, chance, annotations=_MOVABLE, **there)]):
        await _runs(stage, name, 2)
        if old := _running(stage, name):
            spec = {"maintenance": True, "nodeNames": [old[0]["spec"]["nodeName"]]}
            window = {"apiVersion": names.API_VERSION, "kind": RESERVATIONS.kind, "metadata": {"name": name}}
            async with stage.having([window | {"spec": spec | {"start": values.rfc3339(clock.now() + 600)}}]):
                await _moves(stage, name, old)
    return _fate(stage, "moved whole", name)


# Objects


def _brittle(name: str, chance: Random, **options: Any) -> Json:
    """Returns a Job or a JobSet of two pods, which fails for good if one of them does."""
    return chance.choice((_brittle_job(name, name, 2, **options), _jobset(name, {}, **options)))


def _brittle_job(name: str, label: str, size: int, **options: Any) -> Json:
    return job(name, size, job_spec={"backoffLimit": 0}, labels={LABEL: label}, **options)


def _jobset(name: str, failure_policy: Json, **options: Any) -> Json:
    role = jobset.replicated(_brittle_job("work", name, 1, **options), 2)
    return jobset.job_set(name, role, failurePolicy=failure_policy)


# Steps


@asynccontextmanager
async def _contested(stage: Stage, owner: Json, size: int, there: Json) -> AsyncIterator[None]:
    """During the block the owner has all the nodes, and a rival must wait. Then the owner goes, and it must start."""
    name = owner["metadata"]["name"]
    rival = f"{name}-rival"
    async with AsyncExitStack() as outlasting:
        async with stage.having([owner]):
            await _runs(stage, name, size)
            await outlasting.enter_async_context(stage.having(bare_pods(rival, 1, **there)))
            stage.kept_from[rival] = name
            try:
                await _until(stage, name, lambda: stage.phase(rival) or stage.is_harmed(rival), "contested")
                yield
            finally:
                del stage.kept_from[rival]
        stage.left_to[rival] = name
        try:
            await expect_phase(stage, rival, "Bound")
        finally:
            del stage.left_to[rival]


def _running(stage: Stage, name: str) -> list[Json]:
    pods = (each for each in stage.pods(name) if "deletionTimestamp" not in each["metadata"])
    return [each for each in pods if each["status"]["phase"] == "Running"]


def _uids(pods: list[Json]) -> set[str]:
    return {each["metadata"]["uid"] for each in pods}


def _is_replaced(stage: Stage, name: str, old: list[Json]) -> bool:
    """Returns whether as many pods run as before, and any of them is new."""
    return len(now := _running(stage, name)) == len(old) and _uids(now) != _uids(old)


async def _until(stage: Stage, name: str, test: Callable[[], object], what: str) -> None:
    if not await stage.within(STUCK_SECONDS, lambda: test() or stage.is_harmed(name)):
        raise ViolationError(f"{name} was never {what}, and its Gang says: {stage.says(name)}")


async def _runs(stage: Stage, name: str, size: int, old: list[Json] | None = None) -> None:
    """Waits until that many pods run that are not among `old`."""
    gone = _uids(old or [])
    what = "run again" if gone else "run"
    await _until(stage, name, lambda: len(_uids(_running(stage, name)) - gone) == size, what)


async def _moves(stage: Stage, name: str, old: list[Json]) -> None:
    await _runs(stage, name, len(old), old)
    before, after = ({each["spec"]["nodeName"] for each in pods} for pods in (old, _running(stage, name)))
    if before & after and not stage.is_harmed(name):
        raise ViolationError(f"{name} was to leave its rack, but went from {before} to {after}")


async def _change(stage: Stage, obj: Json, **spec: Any) -> None:
    await stage.kube.patch(RESOURCES[obj["kind"]], "default", obj["metadata"]["name"], {"spec": spec})


async def _evict(stage: Stage, pod: str) -> None:
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    try:
        await stage.kube.request("POST", PODS.path("default", pod, "eviction"), eviction)
    except ApiError as error:
        if error.status != 404:  # else a fault has taken it
            raise


def _fate(stage: Stage, outcome: str, *workloads: str) -> str:
    return "met another fault" if stage.is_harmed(*workloads) else outcome
