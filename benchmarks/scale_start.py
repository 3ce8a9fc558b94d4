"""How long the operator takes to start on a large cluster, and how much memory."""

import asyncio
import base64
import re
import time
import uuid
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import aiohttp
import orjson

from benchmarks.options import importing
from huddle_operator.api import names
from huddle_operator.kube.resources import LEASES, NODES, PODS, Resource
from huddle_operator.raw import Json, dig
from huddle_operator.sandbox import Sandbox, open_sandbox, pod_status
from huddle_operator.sandbox.nodes import node, position
from huddle_operator.sandbox.workloads import pod

_PODS_A_NODE = 20
_WRITES_A_TRANSACTION = 128  # etcd's limit


class Start(NamedTuple):
    nodes: int
    pods: int
    pod_bytes: int
    bare: float
    ready: float
    imports: float
    memory: int
    baseline: float | None  # until another checkout's operator is ready


async def measure(sizes: Sequence[int], baseline: Path | None) -> list[Start]:
    """`sizes` are numbers of pods, in rising order."""
    starts: list[Start] = []
    async with open_sandbox(kubelet=False) as sandbox:
        for name in ("kube-scheduler", "kube-controller-manager"):  # they would only copy every object
            sandbox.control_plane.components[name].kill()
        model = await _model_pod(sandbox)
        for pods in sizes:
            known_nodes, known_pods = (starts[-1].nodes, starts[-1].pods) if starts else (0, 0)
            nodes = -(-pods // _PODS_A_NODE)
            await _store(sandbox, "minions", map(_node, range(known_nodes, nodes)))
            await _store(sandbox, "pods", (_copy(model, number) for number in range(known_pods, pods)))
            await _until_cached(sandbox)
            began = time.monotonic()
            listed = await asyncio.gather(_count(sandbox, NODES), _count(sandbox, PODS))
            bare = time.monotonic() - began
            assert list(listed) == [nodes, pods]
            theirs = (await _start(sandbox, baseline))[0] if baseline else None
            starts.append(Start(nodes, pods, len(orjson.dumps(model)), bare, *await _start(sandbox), theirs))
    return starts


async def _start(sandbox: Sandbox, checkout: Path | None = None) -> tuple[float, float, int]:
    began = time.monotonic()
    operator = sandbox.spawn_operator("--lease-seconds=120", env=importing(checkout))

    async def listening() -> bool:
        return "listening" in operator.logs()

    await operator.until(listening)
    imports = time.monotonic() - began
    await operator.ready(900)
    ready = time.monotonic() - began

    async def pinned() -> bool:
        return not dig(await sandbox.kube.get(PODS, "default", "first"), "spec", "schedulingGates")

    first = pod("first", annotations={names.GANG: "first", names.GANG_SIZE: "1"})
    await sandbox.kube.request("POST", PODS.path("default"), first)
    await operator.until(pinned)
    peak = re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{operator.pid}/status").read_text())
    assert peak is not None
    operator.kill()
    await sandbox.kube.delete(PODS, "default", "first")
    await sandbox.kube.delete(LEASES, names.SYSTEM_NAMESPACE, "huddle")
    return ready, imports, int(peak[1]) * 1024


async def _count(sandbox: Sandbox, resource: Resource) -> int:
    count, params = 0, {"limit": "500"}
    while True:
        page = await sandbox.kube.request("GET", resource.path(), params=params)
        count += len(page["items"])
        if not page["metadata"].get("continue"):
            return count
        params["continue"] = page["metadata"]["continue"]


async def _model_pod(sandbox: Sandbox) -> Json:
    """A running pod as the API server stores it, with its defaults and managed fields."""
    kube, labels = sandbox.kube, {"app": "service", "pod-template-hash": "7d9c6b5f4"}
    body = pod("model", gpus=0, resources={"cpu": "2", "memory": "4Gi"}, labels=labels, nodeName="b1-r1-n1")
    body["spec"]["containers"][0]["env"] = [{"name": f"SETTING_{n}", "value": "value"} for n in range(8)]
    created = await kube.request("POST", PODS.path("default"), body)
    model = await kube.patch(PODS, "default", "model", {"status": pod_status.running(created)}, "status")
    await kube.delete(PODS, "default", "model", gracePeriodSeconds=0)
    del model["metadata"]["resourceVersion"]
    return model


def _node_name(number: int) -> str:
    return f"b{number // 256 + 1}-r{number // 16 % 16 + 1}-n{number % 16 + 1}"


def _node(number: int) -> Json:
    obj = node(_node_name(number), position(_node_name(number)))
    obj["metadata"]["uid"] = str(uuid.uuid4())
    return obj


def _copy(model: Json, number: int) -> Json:
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": True}
    owner |= {"name": f"service{number // 50}-7d9c6b5f4", "uid": str(uuid.UUID(int=number // 50 + 1))}
    identity = {"name": f"{owner['name']}-{number}", "uid": str(uuid.uuid4()), "ownerReferences": [owner]}
    spec = model["spec"] | {"nodeName": _node_name(number // _PODS_A_NODE)}
    return model | {"metadata": model["metadata"] | identity, "spec": spec}


async def _store(sandbox: Sandbox, folder: str, objects: Iterable[Json]) -> None:
    """Writes to the sandbox's etcd, as creating this many through the API server takes many minutes."""

    def put(obj: Json) -> Json:
        meta = obj["metadata"]
        key = "/".join(filter(None, ("/registry", folder, meta.get("namespace"), meta["name"])))
        texts = (base64.b64encode(each).decode() for each in (key.encode(), orjson.dumps(obj)))
        return {"requestPut": dict(zip(("key", "value"), texts, strict=True))}

    puts, url = map(put, objects), f"{sandbox.control_plane.etcd}/v3/kv/txn"
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        while batch := list(islice(puts, _WRITES_A_TRANSACTION)):
            async with session.post(url, data=orjson.dumps({"success": batch})) as reply:
                await reply.read()


async def _until_cached(sandbox: Sandbox) -> None:
    """Until the API server has taken in what was stored, which would slow whichever list came first."""
    marker = await sandbox.kube.request("POST", PODS.path("default"), pod("marker"))

    async def cached() -> bool:
        params = {"resourceVersion": "0", "fieldSelector": "metadata.name=marker"}
        found = await sandbox.kube.request("GET", PODS.path("default"), params=params)
        return any(each["metadata"]["uid"] == marker["metadata"]["uid"] for each in found["items"])

    await sandbox.control_plane.components["kube-apiserver"].until(cached, 900)
    await sandbox.kube.delete(PODS, "default", "marker")
