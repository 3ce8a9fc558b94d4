"""Carries out the plan of `huddle defrag`. Room is always held before any pod is evicted."""

from collections.abc import Sequence

from huddle_operator import clock
from huddle_operator.api import names, values
from huddle_operator.errors import HuddleError
from huddle_operator.gangs.records import gang_key
from huddle_operator.kube.client import Kube
from huddle_operator.kube.evict import EvictionRefused, evict
from huddle_operator.kube.resources import GANGS, RESERVATIONS
from huddle_operator.raw import Json, dig
from huddle_operator.read.pods import PodRecord

_ACTIVE_SECONDS = 60.0
_POLL_SECONDS = 0.2


async def approve(kube: Kube, key: str, movers: Sequence[str]) -> None:
    """Annotate the Gang so that the operator may evict these holders. It holds their room for the gang."""
    namespace = key.partition("/")[0]
    obj = next((each for each in await kube.items(GANGS, namespace) if gang_key(each) == key), None)
    if obj is None:
        raise HuddleError("the gang has no Gang object, so nothing was changed; is the operator running?")
    meta = {"uid": obj["metadata"]["uid"], "annotations": {names.MAKE_ROOM: "\n".join(movers)}}
    await kube.patch(GANGS, namespace, obj["metadata"]["name"], {"metadata": meta})


async def clear(
    kube: Kube, nodes: Sequence[str], namespace: str, seconds: float, pods: Sequence[PodRecord]
) -> str:
    """Reserve the nodes for the namespace, evict the pods, and return the Reservation's name.

    If this fails before the first eviction, the Reservation is deleted again.
    """
    spec = {"nodeNames": list(nodes), "namespaces": [namespace], "end": values.rfc3339(clock.now() + seconds)}
    body = {"apiVersion": names.API_VERSION, "kind": "Reservation", "metadata": {"generateName": "defrag-"}}
    name: str = (await kube.create(RESERVATIONS, body | {"spec": spec}))["metadata"]["name"]
    evicting = False

    async def keep_reservation() -> None:
        nonlocal evicting
        evicting = True

    try:
        await _until_active(kube, name, nodes)
        await evict(kube, pods, after_dry_run=keep_reservation)
    except BaseException as error:  # also Ctrl-C
        if not evicting:
            await kube.delete(RESERVATIONS, None, name)
        elif isinstance(error, EvictionRefused):
            raise HuddleError(f"{error}; the Reservation {name} stays") from None
        raise
    return name


async def _until_active(kube: Kube, name: str, nodes: Sequence[str]) -> None:
    deadline = clock.elapsed() + _ACTIVE_SECONDS
    while clock.elapsed() < deadline:
        status: Json = dig(await kube.get(RESERVATIONS, None, name), "status") or {}
        if status.get("phase") == "Active" and set(status.get("nodes") or ()) == set(nodes):
            return
        if status.get("phase"):
            why = status.get("message") or status["phase"]
            raise HuddleError(f"the nodes could not be reserved, so nothing was evicted: {why}")
        await clock.sleep(_POLL_SECONDS)
    raise HuddleError(
        f"the nodes were not reserved within {_ACTIVE_SECONDS:g} s, so nothing was evicted; "
        "is the operator running?"
    )
