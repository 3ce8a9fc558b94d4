"""Keeps the round-trip times of each LatencyMap fresh."""

import asyncio
import logging
import math

from huddle_operator import clock
from huddle_operator.api.latency import LatencyMap
from huddle_operator.cache import history
from huddle_operator.cache.settings import own_config_maps
from huddle_operator.control.leader import Leader
from huddle_operator.kube.client import ApiError
from huddle_operator.kube.resources import LATENCY_MAPS
from huddle_operator.latency.refresh import refresh
from huddle_operator.raw import Json, dig

log = logging.getLogger(__name__)


async def refresh_maps(leader: Leader) -> None:
    """Read each LatencyMap's source on its interval, and at once when the map or a ConfigMap changes."""
    store, changed = leader.cache.store, asyncio.Event()
    due: dict[tuple[object, ...], float] = {}  # by name, UID and generation

    def observe(obj: Json, deleted: bool) -> None:
        if obj["kind"] == "ConfigMap" and obj["metadata"]["name"] != history.NAME:
            due.clear()
        changed.set()

    for kind in ("LatencyMap", "ConfigMap"):
        leader.watches.observers.setdefault(kind, []).append(observe)
    while True:
        changed.clear()
        maps: dict[tuple[object, ...], LatencyMap] = {
            (name, model.metadata["uid"], model.metadata.get("generation")): model
            for name, model in store.models(LatencyMap).items()
            if ("LatencyMap", name) not in store.refused
        }
        for key in due.keys() - maps.keys():
            del due[key]
        for key, model in maps.items():
            if due.get(key, 0) <= clock.now():
                due[key] = clock.now() + model.spec.refresh_seconds
                await _refresh_map(leader, model)
        await clock.wait(changed, max(min(due.values(), default=math.inf) - clock.now(), 0.1))


async def _refresh_map(leader: Leader, model: LatencyMap) -> None:
    cache = leader.cache
    nodes = {
        name: (obj["metadata"]["labels"] or {}, [a["address"] for a in dig(obj, "status", "addresses") or ()])
        for name, obj in cache.nodes.objects.items()
    }
    status = await refresh(leader.kube, model, nodes, own_config_maps(cache.store), clock.now())
    try:
        await leader.kube.patch(LATENCY_MAPS, None, model.name, {"status": status}, "status")
    except ApiError as error:
        log.warning("cannot write the status of LatencyMap %s: %s", model.name, error)
