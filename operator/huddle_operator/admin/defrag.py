"""Carries out the plan of `huddle defrag`. Room is always held before any pod is evicted."""

import asyncio
import time
from collections.abc import Sequence

from huddle_operator.api import names, values
from huddle_operator.errors import HuddleError
from huddle_operator.gangs.records import gang_key
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import GANGS, RESERVATIONS
from huddle_operator.raw import Json, dig
from huddle_operator.read.pods import PodRecord
from huddle_operator.words import counted, listed

_ACTIVE_SECONDS = 60.0
_POLL_SECONDS = 0.2
_EVICTIONS_AT_ONCE = 32


async def approve(kube: Kube, key: str, movers: Sequence[str]) -> None:
    """Lets the operator evict these holders for the gang. It holds the room as it does so."""
    namespace = key.partition("/")[0]
    obj = next((each for each in await kube.items(GANGS, namespace) if gang_key(each) == key), None)
    if obj is None:
        raise HuddleError("the gang has no Gang object, so nothing was changed; is the operator running?")
    meta = {"uid": obj["metadata"]["uid"], "annotations": {names.MAKE_ROOM: "\n".join(movers)}}
    await kube.patch(GANGS, namespace, obj["metadata"]["name"], {"metadata": meta})


async def clear(
    kube: Kube, nodes: Sequence[str], namespace: str, seconds: float, pods: Sequence[PodRecord]
) -> str:
    """Reserves the nodes for the namespace, then evicts the pods. Returns the Reservation's name."""
    spec = {"nodeNames": list(nodes), "namespaces": [namespace], "end": values.rfc3339(time.time() + seconds)}
    body = {"apiVersion": names.API_VERSION, "kind": "Reservation", "metadata": {"generateName": "defrag-"}}
    name: str = (await kube.create(RESERVATIONS, body | {"spec": spec}))["metadata"]["name"]
    try:
        await _until_active(kube, name, nodes)
        if refusals := await _evict(kube, pods, dry_run=True):
            raise HuddleError(f"an eviction would be refused, so none was made: {listed(refusals)}")
    except BaseException:  # also Ctrl-C
        await kube.delete(RESERVATIONS, None, name)
        raise
    if refusals := await _evict(kube, pods, dry_run=False):
        raise HuddleError(
            f"{len(refusals)} of {counted(len(pods), 'pod')} could not be evicted: {listed(refusals)}; "
            f"the Reservation {name} stays"
        )
    return name


async def _until_active(kube: Kube, name: str, nodes: Sequence[str]) -> None:
    deadline = time.monotonic() + _ACTIVE_SECONDS
    while time.monotonic() < deadline:
        status: Json = dig(await kube.get(RESERVATIONS, None, name), "status") or {}
        if status.get("phase") == "Active" and set(status.get("nodes") or ()) == set(nodes):
            return
        if status.get("phase"):
            why = status.get("message") or status["phase"]
            raise HuddleError(f"the nodes could not be reserved, so nothing was evicted: {why}")
        await asyncio.sleep(_POLL_SECONDS)
    raise HuddleError(
        f"the nodes were not reserved within {_ACTIVE_SECONDS:g} s, so nothing was evicted; "
        "is the operator running?"
    )


async def _evict(kube: Kube, pods: Sequence[PodRecord], *, dry_run: bool) -> list[str]:
    """All at once, so that no gang is repaired where it stands. Returns the refusals."""
    slots = asyncio.Semaphore(_EVICTIONS_AT_ONCE)

    async def evict(pod: PodRecord) -> str:
        try:
            async with slots:
                await kube.evict(pod.namespace, pod.name, pod.uid, dry_run=dry_run)
        except ApiError as error:
            return f"{pod.namespace}/{pod.name} ({error})"
        return ""

    return [refusal for refusal in await asyncio.gather(*map(evict, pods)) if refusal]
