"""Undoes what Huddle has done to pods, workloads and nodes, for `huddle release`. It needs no operator."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from huddle_operator import clock
from huddle_operator.api import names
from huddle_operator.control.autoscale.marks import changes, set_protection
from huddle_operator.control.outputs.reservations import set_taint
from huddle_operator.control.sources import read_kinds
from huddle_operator.control.stopping import switches
from huddle_operator.errors import MALFORMED
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import NODES, PODS, RESERVATIONS, Resource
from huddle_operator.raw import Json, dig
from huddle_operator.read.pins import release_patch, reservation_toleration
from huddle_operator.read.pods import Scope
from huddle_operator.read.suspension import KUEUE, all_switches
from huddle_operator.read.workloads import member_of
from huddle_operator.read.workloads.base import Owner, owner_of, workload_of
from huddle_operator.read.workloads.table import Table
from huddle_operator.report.lookup import no_such_gang

_PATCHES_AT_ONCE = 32
_TRIES = 3  # another controller may be lifting its own gate meanwhile
_PATIENCE, _POLL_SECONDS = 15.0, 0.5  # for the pods of a workload that has been resumed


class Resumed(NamedTuple):
    """A workload that Huddle had suspended."""

    kind: str
    namespace: str | None
    name: str
    error: str | None  # why it could not be resumed
    #: The name by which its new pods will be known, or an empty string if it stays suspended.
    restarts_as: str = ""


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
    named = await _with_names(kube, scope, pods)
    if (found := [pod for pod, its in named if gang in its]) or not required:
        return found
    known = {(pod["metadata"]["namespace"], its[0]) for pod, its in named}
    raise no_such_gang(gang, namespace, known, "gated gang")


async def _with_names(kube: Kube, scope: Scope, pods: Sequence[Json]) -> list[tuple[Json, list[str]]]:
    """Return each pod with the names that a user may call its job by. The first is its gang's."""
    kinds, makers, named = await read_kinds(kube), dict[Owner, list[str]](), []
    for pod in pods:
        if (owner := owner_of(pod)) and owner not in makers:
            makers[owner] = await _maker_of(kube, kinds, pod["metadata"]["namespace"], owner)
        try:
            member = member_of(pod, owner, scope.gates_of(pod)[0], table=kinds)
        except MALFORMED:
            member = None
        of_its_gang = (member.gang.name, member.gang.workload) if member else ()
        named.append((pod, [*of_its_gang, workload_of(pod, owner)[1], *(makers[owner] if owner else ())]))
    return named


async def _maker_of(kube: Kube, kinds: Table, namespace: str, owner: Owner) -> list[str]:
    """Return the name of the workload that made this one under a generated name, as a RayJob makes a RayCluster.

    The list is empty if there is none, or if the user may not read the object.
    """
    entry = kinds.get(owner.group, owner.kind)
    if not (entry and any(run.named and run.kind == owner.kind for each in kinds for run in each.runs)):
        return []
    resource = Resource(entry.group, owner.api_version.rpartition("/")[2], entry.plural, entry.kind)
    try:
        obj = await kube.get(resource, namespace, owner.name)
    except ApiError as error:
        if error.status != 403:
            raise
        return []
    return [maker.name] if obj and (maker := owner_of(obj)) else []


async def new_pods(
    kube: Kube, scope: Scope, namespace: str | None, workloads: Sequence[Resumed], known: Sequence[Json]
) -> AsyncIterator[list[Json]]:
    """Yield the gated pods that resumed workloads make, in batches, leaving out those that are `known`.

    This ends once each workload has made some and no more appear, or else after 15 seconds.
    """
    wanted = {(each.namespace, each.restarts_as) for each in workloads if each.restarts_as}
    awaited, deadline = set(wanted), clock.elapsed() + _PATIENCE
    seen = {pod["metadata"]["uid"] for pod in known}

    async def of_wanted(pods: Sequence[Json]) -> list[Json]:
        found = []
        for pod, its_names in await _with_names(kube, scope, pods):
            if its := wanted.intersection((pod["metadata"]["namespace"], name) for name in its_names):
                awaited.difference_update(its)
                found.append(pod)
        return found

    batch = await of_wanted(known) if wanted else []
    while (awaited or batch) and clock.elapsed() < deadline:
        await clock.sleep(_POLL_SECONDS)
        gated = await gated_pods(kube, scope, namespace, None)
        batch = await of_wanted([pod for pod in gated if pod["metadata"]["uid"] not in seen])
        seen |= {pod["metadata"]["uid"] for pod in batch}
        yield batch


async def unmark_nodes(kube: Kube, *, dry_run: bool) -> tuple[list[str], list[str]]:
    """Remove Huddle's protections from scale-down, and the taints of Reservations that no longer exist.

    Return the names of the nodes that were protected, and of those that were tainted.
    """
    try:
        nodes = await kube.items(NODES)
    except ApiError as error:
        if error.status != 403:  # someone who may release pods need not have any right to nodes
            raise
        return [], []
    unprotected, untainted = protected(nodes), await tainted_for_nothing(kube, nodes)
    if not dry_run:
        for name in unprotected:
            await set_protection(kube, name, protect=False)
        for name in untainted:
            await set_taint(kube, name, None)
    return unprotected, untainted


def protected(nodes: Sequence[Json]) -> list[str]:
    """Return the names of the nodes that Huddle protects from scale-down."""
    return [node["metadata"]["name"] for node in nodes if changes(node, protect=False)]


async def tainted_for_nothing(kube: Kube, nodes: Sequence[Json]) -> list[str]:
    """Return the names of the nodes that have the taint of a Reservation which no longer exists."""
    tainted = {
        node["metadata"]["name"]: taint.get("value")
        for node in nodes
        for taint in dig(node, "spec", "taints") or ()
        if taint["key"] == names.RESERVED_TAINT
    }
    try:
        reservations = await kube.items(RESERVATIONS) if tainted else []
    except ApiError as error:
        if error.status == 403:  # then any of them may exist
            return []
        if error.status != 404:  # the CRD has gone, and every Reservation with it
            raise
        reservations = []
    in_use = {reservation_toleration(each["metadata"]["name"])["value"] for each in reservations}
    return [name for name, value in tainted.items() if value not in in_use]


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
) -> list[Resumed]:
    """Resume the workloads that Huddle has suspended, and return what became of each.

    A kind that the user may not list is passed over, so that the right to patch pods is enough to lift gates.
    """
    results = []
    for switch in all_switches(await read_kinds(kube)):
        try:
            targets = await switches.marked(kube, switch, namespace)
        except ApiError as error:
            if error.status != 403:
                results.append(Resumed(switch.kind.kind, namespace, "*", str(error)))
            continue
        for target in targets:
            meta, owner = target.obj["metadata"], owner_of(target.obj)
            known_as = owner.name if owner and switch is KUEUE else meta["name"]
            if gang in (None, known_as):
                found = Resumed(switch.kind.kind, meta["namespace"], meta["name"], None)
                results.append(found if dry_run else await _resume(kube, target, found, known_as))
    return results


async def _resume(kube: Kube, target: switches.Target, found: Resumed, known_as: str) -> Resumed:
    try:
        await switches.resume(kube, target)
        now = await switches.read_again(kube, target)
    except ApiError as error:
        return found._replace(error=str(error))
    return found._replace(restarts_as=known_as) if now and not now.switch.is_stopped(now.obj) else found
