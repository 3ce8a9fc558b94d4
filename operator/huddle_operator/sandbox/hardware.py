"""Gives a sandbox its nodes, with GPUs that are offered in one of several ways."""

import asyncio
from contextlib import suppress

from huddle_operator.errors import InputError
from huddle_operator.kube.client import ApiError
from huddle_operator.kube.resources import CRDS, NODES, Resource
from huddle_operator.kube.watch import Watch
from huddle_operator.raw import Json
from huddle_operator.read.dra.claims import channel_template
from huddle_operator.sandbox import dra, nodes
from huddle_operator.sandbox.device_plugins import HAMI, card_node
from huddle_operator.sandbox.start import Sandbox
from huddle_placement.model.cluster import CLIQUE

COMPUTE_DOMAINS = Resource("resource.nvidia.com", "v1beta1", "computedomains", "ComputeDomain")


async def add_nodes(sandbox: Sandbox, devices: str, names: list[str], gpus: int) -> None:
    """Create nodes named like b1-r2-n3. `devices` is a choice of `huddle sandbox --devices`."""
    if devices in ("dra", "nvl72"):
        await _add_devices(sandbox, names, gpus, nvl72=devices == "nvl72")
    await sandbox.create_all(NODES, (_node(devices, name, gpus) for name in names))


def _node(devices: str, name: str, gpus: int) -> Json:
    if devices == "shared":
        return card_node(HAMI, name, gpus)
    labels = nodes.position(name)
    if devices == "nvl72":
        labels[CLIQUE.label] = f"sandbox.{labels[nodes.RACK]}"
    return nodes.node(name, labels, gpus=gpus if devices == "plugin" else 0)


async def _add_devices(sandbox: Sandbox, names: list[str], gpus: int, *, nvl72: bool) -> None:
    await sandbox.create_all(dra.CLASSES, dra.classes())
    model = ("NVIDIA GB200", "186Gi") if nvl72 else ()
    await sandbox.create_all(dra.SLICES, (dra.gpu_slice(name, gpus, *model) for name in names))
    if nvl72:
        await sandbox.create_all(dra.SLICES, map(dra.channel_slice, names))
        await sandbox.kube.create(CRDS, _definition())
        await sandbox.kubectl("wait", "--for=condition=Established", "crd", "--all")


async def serve_compute_domains(sandbox: Sandbox) -> None:
    """Make the claim template of each ComputeDomain until cancelled. It stands in for NVIDIA's controller."""

    async def make_template(domain: Json) -> None:
        meta = domain["metadata"]
        owner = {
            "apiVersion": domain["apiVersion"],
            "kind": domain["kind"],
            "name": meta["name"],
            "uid": meta["uid"],
        }
        with suppress(ApiError, InputError):  # it exists already, or the domain names no template
            template = channel_template(domain)
            template["metadata"]["ownerReferences"] = [owner]
            await sandbox.kube.create(dra.TEMPLATES, template)

    async with asyncio.TaskGroup() as tasks:

        def changed(domain: Json) -> None:
            tasks.create_task(make_template(domain))

        await Watch(sandbox.kube, COMPUTE_DOMAINS, changed, lambda _: None).run()


def _definition() -> Json:
    kind = COMPUTE_DOMAINS
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "metadata": {"name": f"{kind.plural}.{kind.group}"},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {"kind": kind.kind, "plural": kind.plural},
            "versions": [{"name": kind.version, "served": True, "storage": True, "schema": schema}],
        },
    }
