"""Carries out the plan of `huddle defrag`. The operator stops the movers, once it holds the room."""

from collections.abc import Mapping, Sequence

from huddle_operator import clock
from huddle_operator.api import names, values
from huddle_operator.errors import HuddleError
from huddle_operator.gangs.records import gang_key
from huddle_operator.kube.client import Kube
from huddle_operator.kube.evict import evict
from huddle_operator.kube.resources import GANGS, RESERVATIONS
from huddle_operator.raw import Json, dig
from huddle_operator.read.pods import PodRecord
from huddle_operator.words import listed

_ACTIVE_SECONDS = 60.0
_POLL_SECONDS = 0.2


async def approve(kube: Kube, key: str, movers: Sequence[str]) -> None:
    """Annotate the Gang so that the operator may move these holders. It holds their room for the gang."""
    await _annotate(kube, await _gang(kube, key), names.MAKE_ROOM, "\n".join(movers))


async def clear(
    kube: Kube,
    nodes: Sequence[str],
    namespace: str,
    seconds: float,
    pods: Sequence[PodRecord],
    destinations: Mapping[str, Sequence[str]] = {},
) -> str:
    """Reserve the nodes for the namespace, have their gangs moved, and return the Reservation's name.

    `pods` are those of the movers, and `destinations` has the nodes for each mover. If this fails before
    the operator is asked to move any, the Reservation is deleted again.
    """
    spec = {"nodeNames": list(nodes), "namespaces": [namespace], "end": values.rfc3339(clock.now() + seconds)}
    body = {"apiVersion": names.API_VERSION, "kind": "Reservation", "metadata": {"generateName": "defrag-"}}
    name: str = (await kube.create(RESERVATIONS, body | {"spec": spec}))["metadata"]["name"]
    try:
        await _until_active(kube, name, nodes)
        await evict(kube, pods, only_check=True)
    except BaseException:  # also Ctrl-C
        await kube.delete(RESERVATIONS, None, name)
        raise
    try:
        await move(kube, destinations)
    except HuddleError as error:
        raise HuddleError(f"{error}; the Reservation {name} stays") from None
    return name


async def move(kube: Kube, destinations: Mapping[str, Sequence[str]]) -> None:
    """Ask the operator to restart each of these gangs on its nodes, and return once it has begun with all.

    The operator removes each request as it takes it up. One that it has not taken up in time is taken back.
    """
    asked = {key: await _gang(kube, key) for key in destinations}
    deadline = clock.elapsed() + _ACTIVE_SECONDS
    try:
        for key, obj in asked.items():
            await _annotate(kube, obj, names.MOVE_TO, "\n".join(dict.fromkeys(destinations[key])))
        while asked and clock.elapsed() < deadline:
            await clock.sleep(_POLL_SECONDS)
            asked = {key: obj for key, obj in asked.items() if await _is_asked_to_move(kube, obj)}
    finally:
        for obj in asked.values():
            await _annotate(kube, obj, names.MOVE_TO, None)
    if asked:
        left = listed([f"{obj['metadata']['namespace']}/{obj['metadata']['name']}" for obj in asked.values()])
        raise HuddleError(
            f"the operator did not move {left} within {_ACTIVE_SECONDS:g} s; "
            "the place may have been taken, or a disruption budget or minRunTime may forbid it"
        )


async def _gang(kube: Kube, key: str) -> Json:
    obj = next(
        (each for each in await kube.items(GANGS, key.partition("/")[0]) if gang_key(each) == key), None
    )
    if obj is None:
        raise HuddleError("the gang has no Gang object, so nothing was moved; is the operator running?")
    return obj


async def _annotate(kube: Kube, gang: Json, key: str, value: str | None) -> None:
    meta = gang["metadata"]
    patch = {"metadata": {"uid": meta["uid"], "annotations": {key: value}}}
    await kube.patch(GANGS, meta["namespace"], meta["name"], patch)


async def _is_asked_to_move(kube: Kube, gang: Json) -> bool:
    found = await kube.get(GANGS, gang["metadata"]["namespace"], gang["metadata"]["name"])
    return bool(dig(found, "metadata", "annotations", names.MOVE_TO))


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
