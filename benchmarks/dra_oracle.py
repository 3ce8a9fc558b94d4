"""Plans random DRA cases, and lets the real kube-scheduler judge the plans."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import NamedTuple

from benchmarks.dra_cases import CLASSES, Case
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.snapshot import snapshot_of
from huddle_operator.kube.resources import NAMESPACES, NODES, PODS
from huddle_operator.raw import Json
from huddle_operator.read.selectors import REQUIRED
from huddle_operator.sandbox import Sandbox, dra, open_sandbox
from huddle_operator.sandbox.start import SERVICE_ACCOUNTS
from huddle_placement.cycle import decide
from huddle_placement.model.plan import Placed

_UNJUDGED = "kube-scheduler has not decided"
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
    message: str  # why kube-scheduler did not bind a pinned pod
    could_run: bool | None  # whether kube-scheduler alone bound the waiting gang; None if it was not tried


@asynccontextmanager
async def oracle(*more_gates: str) -> AsyncIterator[Sandbox]:
    async with open_sandbox(kubelet=False, gates=(*dra.GATES, *more_gates)) as sandbox:
        await sandbox.create_all(dra.CLASSES, CLASSES)
        yield sandbox


async def judge(sandbox: Sandbox, cases: Sequence[Case]) -> list[Verdict]:
    """Run the cases side by side, in a namespace of their own."""
    namespace, nodes = cases[0].name, {name: node for case in cases for name, node in _plan(case).items()}
    await _set_up(sandbox, namespace, cases)
    pods = [pod for case in cases for gang in case.gangs.values() for pod in gang]
    waiting = [[gang for gang, its in case.gangs.items() if _name(its[0]) not in nodes] for case in cases]
    tried = {gangs[0] for gangs in waiting if gangs}  # a second gang would compete with the first
    pinned = [_ungated(pod, nodes[_name(pod)]) for pod in pods if _name(pod) in nodes]
    found = await _schedule(sandbox, namespace, pinned, patient=True)
    found |= await _schedule(sandbox, namespace, [_ungated(pod) for pod in pods if _gang(pod) in tried])
    for name in (name for name, refusal in found.items() if refusal):  # they would be retried for ever
        await sandbox.kube.delete(PODS, namespace, name)

    def verdict(case: Case, gang: str) -> Verdict:
        refusals = [found[_name(pod)] for pod in case.gangs[gang] if _name(pod) in found]
        if gang in tried:
            return Verdict(case, gang, 0, 0, "", not any(refusals))
        return Verdict(case, gang, len(refusals), refusals.count(""), max(refusals, default=""), None)

    return [verdict(case, gang) for case in cases for gang in case.gangs]


def _plan(case: Case) -> dict[str, str]:
    """Return the node of each pod that Huddle places, by the pod's name."""
    cache = ClusterCache()
    for obj in (*CLASSES, *case.objects, *(pod for gang in case.gangs.values() for pod in gang)):
        cache.apply({**obj, "metadata": {**obj["metadata"], "namespace": "cases", "uid": _name(obj)}})
    cache.refresh(0)
    if len(cache.queue) < len(case.gangs):
        raise RuntimeError(f"{case.name}: {[state.not_ready for state in cache.gang_states.values()]}")
    nodes = {}
    for decision in decide(replace(snapshot_of(cache), stopwatch=time.process_time, explain=False), 0).gangs:
        if isinstance(decision, Placed):
            seats = cache.gang_states[decision.gang.key].seats
            nodes |= {seat.name: spot.node for seat, spot in zip(seats, decision.spots, strict=True)}
        elif decision.error:
            raise decision.error
    return nodes


async def _schedule(
    sandbox: Sandbox, namespace: str, pods: list[Json], *, patient: bool = False
) -> dict[str, str]:
    """Create the pods in a random order. Return why kube-scheduler refuses each, or "" where it has bound it.

    With `patient`, a refusal counts only at the deadline, as a slow kube-scheduler may yet take it back.
    """
    random.Random(namespace).shuffle(pods)
    await sandbox.create_all(PODS, (_within(namespace, pod) for pod in pods))
    found: dict[str, str] = dict.fromkeys(map(_name, pods), _UNJUDGED)

    async def judged() -> dict[str, str] | None:
        unbound = await sandbox.kube.items(PODS, namespace, fieldSelector="spec.nodeName=")
        refusals = {_name(pod): _refusal(pod) for pod in unbound}
        found.update({name: refusals.get(name, "") for name in found})
        return None if _UNJUDGED in found.values() or (patient and any(found.values())) else dict(found)

    await _settled(judged)
    return found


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


def _within(namespace: str, obj: Json) -> Json:
    return {**obj, "metadata": {**obj["metadata"], "namespace": namespace}}


def _name(obj: Json) -> str:
    return str(obj["metadata"]["name"])


def _gang(pod: Json) -> str:
    return _name(pod).rpartition("-")[0]


def _ungated(pod: Json, node: str = "") -> Json:
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    pin = {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [here]}}}} if node else {}
    return {**pod, "spec": {**pod["spec"], "schedulingGates": [], **pin}}


def _refusal(pod: Json) -> str:
    """Return why an unbound pod is refused. One whose claim is being allocated for another pod is not yet."""
    said = " ".join(each.get("message", "") for each in pod["status"].get("conditions") or ())
    return said if said and "in the process of being allocated" not in said else _UNJUDGED
