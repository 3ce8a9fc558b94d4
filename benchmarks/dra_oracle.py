"""Runs the operator on random DRA cases, and lets the real kube-scheduler judge what it does."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from benchmarks.dra_cases import CLASSES, Case
from huddle_operator.kube.resources import GANGS, NAMESPACES, NODES, PODS
from huddle_operator.raw import Json, dig
from huddle_operator.sandbox import Sandbox, dra, open_sandbox
from huddle_operator.sandbox.start import SERVICE_ACCOUNTS

_RESOURCES = (NODES, dra.SLICES, dra.CLAIMS, dra.TEMPLATES)
_PATIENCE_SECONDS = 90.0
#: kube-scheduler retries a pod within this time of a change that could help it.
_QUIET_SECONDS = 2.0


class Verdict(NamedTuple):
    """What became of one gang."""

    case: Case
    gang: str
    pinned: int
    bound: int  # of the pinned pods
    message: str  # why it waits
    could_run: bool | None  # whether kube-scheduler alone bound the waiting gang; None if it was not tried


@asynccontextmanager
async def oracle() -> AsyncIterator[Sandbox]:
    async with open_sandbox(kubelet=False, all_of_dra=True) as sandbox:
        await sandbox.create_all(dra.CLASSES, CLASSES)
        await sandbox.spawn_operator("--lease-seconds=120").ready()
        yield sandbox


async def judge(sandbox: Sandbox, cases: Sequence[Case]) -> list[Verdict]:
    """Run the cases side by side in a namespace of their own, and remove them again."""
    kube, namespace = sandbox.kube, cases[0].name
    await _set_up(sandbox, namespace, cases)
    pods = [_within(namespace, pod) for case in cases for gang in case.gangs.values() for pod in gang]
    await sandbox.create_all(PODS, pods)
    gangs: dict[str, Json] = {}

    async def decided() -> set[tuple[str, str]] | None:
        gangs.update(
            {g["spec"]["workload"]["name"]: g.get("status") or {} for g in await kube.items(GANGS, namespace)}
        )
        found = {(name, status.get("phase", "")) for name, status in gangs.items()}
        done = all(
            s.get("phase") in ("Bound", "Waiting") and s.get("reason") != "Solving" for s in gangs.values()
        )
        return found if done and len(found) == sum(len(case.gangs) for case in cases) else None

    await _settled(decided)
    first = await _pods_by_gang(sandbox, namespace)
    waiting = [[name for name in case.gangs if all(map(_gated, first[name]))] for case in cases]
    tried = [names[0] for names in waiting if names]  # a second gang would compete with the first
    for pod in (pod for name in tried for pod in first[name]):
        await kube.patch(PODS, namespace, pod["metadata"]["name"], {"spec": {"schedulingGates": None}})

    async def scheduled() -> set[str] | None:
        now = await _pods_by_gang(sandbox, namespace)
        pods = [pod for name in tried for pod in now[name]]
        return {pod["metadata"]["name"] for pod in pods if _bound(pod)} if all(map(_judged, pods)) else None

    await _settled(scheduled)
    last = await _pods_by_gang(sandbox, namespace)
    for resource in (PODS, *_RESOURCES):
        scope = None if resource in (NODES, dra.SLICES) else namespace
        await kube.request("DELETE", resource.path(scope), {"gracePeriodSeconds": 0})
    return [
        Verdict(
            case,
            name,
            sum(not _gated(pod) for pod in first[name]),
            sum(map(_bound, first[name])),
            dig(gangs, name, "message") or "",
            all(map(_bound, last[name])) if name in tried else None,
        )
        for case in cases
        for name in case.gangs
    ]


async def _set_up(sandbox: Sandbox, namespace: str, cases: Sequence[Case]) -> None:
    labels = {"resource.kubernetes.io/admin-access": "true"}
    await sandbox.kube.create(NAMESPACES, {"metadata": {"name": namespace, "labels": labels}})
    for resource in _RESOURCES:
        objects = [obj for case in cases for obj in case.objects if obj["kind"] == resource.kind]
        if resource in (dra.CLAIMS, dra.TEMPLATES):
            objects = [_within(namespace, obj) for obj in objects]
        await sandbox.create_all(resource, objects)
        for claim in (obj for obj in objects if resource == dra.CLAIMS and "status" in obj):
            await sandbox.kube.patch(
                resource, namespace, claim["metadata"]["name"], {"status": claim["status"]}, "status"
            )
    await _settled(lambda: sandbox.kube.get(SERVICE_ACCOUNTS, namespace, "default"))


async def _settled(look: Callable[[], Awaitable[object]]) -> None:
    """Wait until `look` has given the same answer for a while, and that is not None. Give up in the end."""
    last, since, deadline = None, 0.0, time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        if (seen := await look()) is None or seen != last:
            last, since = seen, time.monotonic()
        elif time.monotonic() - since >= _QUIET_SECONDS:
            return
        await asyncio.sleep(_QUIET_SECONDS / 2)


async def _pods_by_gang(sandbox: Sandbox, namespace: str) -> dict[str, list[Json]]:
    found: dict[str, list[Json]] = {}
    for pod in await sandbox.kube.items(PODS, namespace):
        found.setdefault(pod["metadata"]["name"].rpartition("-")[0], []).append(pod)
    return found


def _within(namespace: str, obj: Json) -> Json:
    return {**obj, "metadata": {**obj["metadata"], "namespace": namespace}}


def _gated(pod: Json) -> bool:
    return bool(pod["spec"].get("schedulingGates"))


def _bound(pod: Json) -> bool:
    return bool(pod["spec"].get("nodeName"))


def _judged(pod: Json) -> bool:
    reasons = {each.get("reason") for each in pod["status"].get("conditions") or ()}
    return _bound(pod) or not reasons.isdisjoint({"Unschedulable", "SchedulerError"})
