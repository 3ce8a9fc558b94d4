"""Lifts Huddle's gates, and ends its suspensions, for `huddle release`. It works with no operator."""

import asyncio
from collections.abc import Sequence

from huddle_operator.control.autoscale.marks import changes, set_protection
from huddle_operator.control.sources import read_kinds
from huddle_operator.control.stopping import switches
from huddle_operator.errors import MALFORMED
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import NODES, PODS
from huddle_operator.raw import Json
from huddle_operator.read.pins import release_patch
from huddle_operator.read.pods import Scope
from huddle_operator.read.suspension import KUEUE, all_switches
from huddle_operator.read.workloads import member_of
from huddle_operator.read.workloads.base import owner_of, workload_of
from huddle_operator.report.lookup import no_such_gang

_PATCHES_AT_ONCE = 32
_TRIES = 3  # another controller may be lifting its own gate meanwhile


async def gated_pods(
    kube: Kube, scope: Scope, namespace: str | None, gang: str | None, *, required: bool = True
) -> list[Json]:
    """Return the pods that are behind Huddle's gates.

    If `gang` is given, return only those of the gang or workload of that name. If there are none and the gang
    is `required`, raise InputError.
    """
    pages = kube.pages(PODS, namespace, fieldSelector="status.phase=Pending")
    pods = [pod async for page in pages for pod in page["items"] if scope.gates_of(pod)]
    if gang is None:
        return pods
    named = [(pod, _names(pod, scope)) for pod in pods]
    if (found := [pod for pod, its in named if gang in its]) or not required:
        return found
    known = {(pod["metadata"]["namespace"], its[0]) for pod, its in named}
    raise no_such_gang(gang, namespace, known, "gated gang")


def _names(pod: Json, scope: Scope) -> list[str]:
    owner = owner_of(pod)
    try:
        member = member_of(pod, owner, scope.gates_of(pod)[0])
    except MALFORMED:
        member = None
    return [*((member.gang.name, member.gang.workload) if member else ()), workload_of(pod, owner)[1]]


async def unprotect_nodes(kube: Kube, *, dry_run: bool) -> list[str]:
    """Remove the protections from scale-down that Huddle has set, and return the names of those nodes."""
    try:
        nodes = await kube.items(NODES)
    except ApiError as error:
        if error.status != 403:  # someone who may release pods need not have any right to nodes
            raise
        return []
    protected = [node["metadata"]["name"] for node in nodes if changes(node, protect=False)]
    for name in () if dry_run else protected:
        await set_protection(kube, name, protect=False)
    return protected


async def lift(kube: Kube, scope: Scope, pods: Sequence[Json]) -> list[str | None]:
    """Remove Huddle's gates from the pods. Return for each pod the error that prevented it, or None."""
    slots = asyncio.Semaphore(_PATCHES_AT_ONCE)

    async def one(pod: Json) -> str | None:
        try:
            async with slots:
                await _lift(kube, scope, pod)
        except ApiError as error:
            return str(error)
        return None

    return await asyncio.gather(*map(one, pods))


async def _lift(kube: Kube, scope: Scope, pod: Json) -> None:
    namespace, name, uid = (pod["metadata"][key] for key in ("namespace", "name", "uid"))
    for tries_left in reversed(range(_TRIES)):
        try:
            await kube.patch(PODS, namespace, name, release_patch(pod, scope.gates_of(pod), None, {}))
            return
        except ApiError as error:
            if error.status not in (404, 409, 422) or not tries_left:
                raise
        found = await kube.get(PODS, namespace, name)
        if found is None or found["metadata"]["uid"] != uid or not scope.gates_of(found):
            return
        pod = found


async def resume_workloads(
    kube: Kube, namespace: str | None, gang: str | None, *, dry_run: bool
) -> list[Json]:
    """Resume the workloads that Huddle has suspended. Return each one's name, with the error if that failed.

    A kind that the user may not list is passed over, so that the right to patch pods is enough to lift gates.
    """
    results = []
    for switch in all_switches(await read_kinds(kube)):
        try:
            targets = await switches.marked(kube, switch, namespace)
        except ApiError as error:
            if error.status != 403:
                results.append(_result(switch.kind.kind, {"namespace": namespace, "name": "*"}, str(error)))
            continue
        for target in targets:
            meta, owner = target.obj["metadata"], owner_of(target.obj)
            if gang in (None, owner.name if owner and switch is KUEUE else meta["name"]):
                results.append(
                    _result(switch.kind.kind, meta, None if dry_run else await _resume(kube, target))
                )
    return results


async def _resume(kube: Kube, target: switches.Target) -> str | None:
    try:
        await switches.resume(kube, target)
    except ApiError as error:
        return str(error)
    return None


def _result(kind: str, meta: Json, error: str | None) -> Json:
    return {"kind": kind, "namespace": meta["namespace"], "name": meta["name"], "error": error}
