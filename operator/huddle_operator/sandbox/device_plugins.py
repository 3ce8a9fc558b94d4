"""Simulates the device plugins of HAMi, Huawei vNPU and Huawei vGPU. Add `admit` to the kubelet's admissions.

Like the real plugins, they are told only how many devices a container wants, and must work out from the
annotations which pod it is in. They share no code with `read.devices`, so that each checks the other.
"""

from dataclasses import dataclass, replace

import orjson

from huddle_operator.kube.client import Kube
from huddle_operator.kube.resources import NODES, PODS
from huddle_operator.raw import Json, dig
from huddle_operator.sandbox import nodes


@dataclass(frozen=True, slots=True)
class Plugin:
    resource: str
    register: str
    lock: str
    prefix: str  # of `node` and `devices-to-allocate`
    bind_prefix: str  # of `phase` and `time`
    fields: tuple[int, int, int]  # where a record has the card, the MiB and the cores
    reads_lock: bool
    #: Takes the oldest `allocating` pod of the node when no lock names one.
    searches: bool
    #: An allocation has an entry for every container, rather than for those with cards.
    entry_for_all: bool = False


HAMI = Plugin(
    "nvidia.com/gpu",
    "hami.io/node-nvidia-register",
    "hami.io/mutex.lock",
    "hami.io/vgpu-",
    "hami.io/bind-",
    fields=(0, 2, 3),
    reads_lock=True,
    searches=True,
    entry_for_all=True,
)
VNPU = Plugin(
    "huawei.com/vnpu-number",
    "huawei.com/node-vnpu-register",
    "vnpu/mutex.lock",
    "huawei.com/vnpu-",
    "huawei.com/bind-",
    fields=(1, 3, 4),
    reads_lock=True,
    searches=False,
)
VGPU = Plugin(
    "huawei.com/vgpu-number",
    "huawei.com/node-vgpu-register",
    "vxpu",
    "huawei.com/vgpu-",
    "huawei.com/bind-",
    fields=(1, 3, 4),
    reads_lock=False,
    searches=True,
)
PLUGINS = (HAMI, VNPU, VGPU)
SLICES = 10  # of a card


def card_node(plugin: Plugin, name: str, cards: int = 2, memory: int = 16384, *, hard: bool = False) -> Json:
    """Return a node as its plugin registers it. `name` is like b1-r2-n3, and the cards are NAME-0, NAME-1..."""
    ids = {i: f"{name}-{i}" for i in range(cards)}
    if plugin is HAMI:
        alike = {"count": SLICES, "devmem": memory, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": True}
        register = orjson.dumps([{"id": card, "index": i, **alike} for i, card in ids.items()]).decode()
    else:
        rest = (
            f"NPU-ASCEND-310P3,true,0,{'hard' if hard else 'soft'},8" if plugin is VNPU else "GPU-T4,true,0"
        )
        register = "".join(f"{i},{card},{SLICES},{memory},{rest}:" for i, card in ids.items())
    node = nodes.node(name, nodes.position(name), gpus=0, resources={plugin.resource: str(cards * SLICES)})
    node["metadata"]["annotations"] = {plugin.register: register}
    return node


@dataclass(frozen=True, slots=True)
class Handout:
    """A share of a card that a container was really given."""

    pod: str
    container: str
    card: str
    memory: int
    cores: int
    meant_for: tuple[str, str]  # the pod and container whose annotation it came from


class _RefusalError(Exception):
    """Allocate fails, and with it the pod's admission."""


class DevicePlugins:
    def __init__(self, kube: Kube) -> None:
        self.handouts: list[Handout] = []
        self.failing: set[str] = set()  # names of pods for which the driver fails
        self.sets_phase = self.unlocks = True  # a plugin only logs it when one of these writes fails
        self._kube = replace(kube, attempts=None)

    async def admit(self, pod: Json) -> str | None:
        """Call Allocate once for each container, as a kubelet does. Return the reason if the pod is rejected."""
        node = pod["spec"]["nodeName"]
        for plugin in PLUGINS:
            wanting = [each for each in _containers(pod) if _count(each, plugin)]
            if wanting and plugin.register in await self._node_annotations(node):
                try:
                    for container in wanting:
                        await self._allocate(plugin, node, pod["metadata"]["name"], container)
                except _RefusalError as refusal:
                    return f"Allocate failed due to {refusal}"
        return None

    async def _allocate(self, plugin: Plugin, node: str, admitted: str, container: Json) -> None:
        pod = await self._pod_being_allocated(plugin, node)
        key = plugin.prefix + "devices-to-allocate"
        entries = pod["metadata"]["annotations"].get(key, "").split(";")
        owners = [each for each in _containers(pod) if plugin.entry_for_all or _count(each, plugin)]
        position = next((i for i, entry in enumerate(entries) if entry), len(owners))
        records = [r.split(",") for r in entries[position].split(":") if r] if position < len(owners) else []
        if len(records) != _count(container, plugin) or admitted in self.failing:
            await self._answer(plugin, node, pod, "failed")
            raise _RefusalError("a driver error" if admitted in self.failing else "a wrong number of devices")
        meant_for = (pod["metadata"]["name"], owners[position]["name"])
        for record in records:
            card, memory, cores = (record[i] for i in plugin.fields)
            self.handouts.append(
                Handout(admitted, container["name"], card, int(memory), int(cores), meant_for)
            )
        entries[position] = ""
        await self._annotate(pod, {key: ";".join(entries)})
        if not any(entries):
            await self._answer(plugin, node, pod, "success")

    async def _pod_being_allocated(self, plugin: Plugin, node: str) -> Json:
        phase, time = plugin.bind_prefix + "phase", plugin.bind_prefix + "time"
        holder = (await self._node_annotations(node)).get(plugin.lock, "").split(",")[1:]
        if plugin.reads_lock and len(holder) == 2:
            pod = await self._kube.get(PODS, *holder)
            if pod and dig(pod, "metadata", "annotations", phase) in ("allocating", "success"):
                return pod
        elif plugin.searches:
            waiting = [
                (int(notes[time]), pod)
                for pod in await self._kube.items(PODS)
                if (notes := pod["metadata"].get("annotations", {})).get(phase) == "allocating"
                if notes.get(plugin.prefix + "node") == node and time in notes
            ]
            if waiting:
                return min(waiting, key=lambda entry: entry[0])[1]
        raise _RefusalError(f"no binding pod on node {node}")

    async def _answer(self, plugin: Plugin, node: str, pod: Json, phase: str) -> None:
        if self.sets_phase:
            await self._annotate(pod, {plugin.bind_prefix + "phase": phase})
        if self.unlocks:  # whoever holds it, as the least careful of the real ones do
            await self._kube.patch(NODES, None, node, {"metadata": {"annotations": {plugin.lock: None}}})

    async def _annotate(self, pod: Json, annotations: Json) -> None:
        meta = pod["metadata"]
        await self._kube.patch(
            PODS, meta["namespace"], meta["name"], {"metadata": {"annotations": annotations}}
        )

    async def _node_annotations(self, node: str) -> Json:
        return dig(await self._kube.get(NODES, None, node), "metadata", "annotations") or {}


def _containers(pod: Json) -> list[Json]:
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def _count(container: Json, plugin: Plugin) -> int:
    return int(dig(container, "resources", "limits", plugin.resource) or 0)
