"""Simulated DRA devices, named and described as NVIDIA's driver publishes its own. No driver runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from huddle_operator.kube.resources import Resource
from huddle_operator.raw import Json
from huddle_operator.read.dra.claims import CHANNEL_CLASS
from huddle_operator.sandbox.nodes import GPU

API_VERSION = "resource.k8s.io/v1"
CLASSES = Resource("resource.k8s.io", "v1", "deviceclasses", "DeviceClass")
SLICES = Resource("resource.k8s.io", "v1", "resourceslices", "ResourceSlice")
CLAIMS = Resource("resource.k8s.io", "v1", "resourceclaims", "ResourceClaim")
TEMPLATES = Resource("resource.k8s.io", "v1", "resourceclaimtemplates", "ResourceClaimTemplate")
#: Parts of DRA that are off by default in Kubernetes 1.34. DRAConsumableCapacity is left off, because with it
#: kube-scheduler 1.34.3 checks the wrong device of a slice, and can crash.
GATES = ("DRAPartitionableDevices", "DRADeviceTaints", "DRAExtendedResource")
GPU_DRIVER, CHANNEL_DRIVER = "gpu.nvidia.com", "compute-domain.nvidia.com"
GPU_CLASS = GPU_DRIVER
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"


def device(name: str, attributes: Mapping[str, object] | None = None, **fields: Any) -> Json:
    """Return a device. An attribute is text, a number, a truth value, or already typed as a mapping."""
    kinds = {str: "string", int: "int", bool: "bool"}
    typed = {k: v if isinstance(v, dict) else {kinds[type(v)]: v} for k, v in (attributes or {}).items()}
    return {"name": name, "attributes": typed, **fields}


def resource_slice(node: str, driver: str, devices: Sequence[Json], *, name: str = "", **spec: Any) -> Json:
    """Return the only slice of a node's pool. Other keywords replace fields of its spec, and None removes one."""
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": list(devices), **spec}
    return _object(
        "ResourceSlice", name or f"{node}-{driver}", {k: v for k, v in spec.items() if v is not None}
    )


def gpu_slice(node: str, gpus: int, product: str = "NVIDIA H100 80GB HBM3", memory: str = "80Gi") -> Json:
    def gpu(index: int) -> Json:
        attributes = {
            "type": "gpu",
            "uuid": f"GPU-{node}-{index}",
            "productName": product,
            "brand": "Nvidia",
            "driverVersion": {"version": "580.65.6"},
            "cudaDriverVersion": {"version": "13.0.0"},
            "resource.kubernetes.io/pciBusID": f"0000:{0x18 + 0x10 * index:02x}:00.0",
            PCIE_ROOT: f"pci0000:{0x10 + 0x20 * (index // 2):02x}",
        }
        return device(f"gpu-{index}", attributes, capacity={"memory": {"value": memory}})

    return resource_slice(node, GPU_DRIVER, [gpu(index) for index in range(gpus)])


def channel_slice(node: str) -> Json:
    return resource_slice(node, CHANNEL_DRIVER, [device("channel-0", {"type": "channel", "id": 0})])


def device_class(name: str, *expressions: str, **spec: Any) -> Json:
    return _object("DeviceClass", name, {"selectors": selectors(*expressions), **spec})


def classes() -> list[Json]:
    """Return the classes of GPUs and of channels. The first also serves plain requests for GPUs."""

    def of_type(driver: str, kind: str) -> str:
        return f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{kind}'"

    return [
        device_class(GPU_CLASS, of_type(GPU_DRIVER, "gpu"), extendedResourceName=GPU),
        device_class(CHANNEL_CLASS, of_type(CHANNEL_DRIVER, "channel")),
    ]


def selectors(*expressions: str) -> list[Json]:
    return [{"cel": {"expression": text}} for text in expressions]


def request(name: str = "gpu", device_class: str = GPU_CLASS, *expressions: str, **fields: Any) -> Json:
    exactly = {"deviceClassName": device_class, "selectors": selectors(*expressions), **fields}
    return {"name": name, "exactly": exactly}


def claim(name: str, *requests: Json, constraints: Sequence[Json] = ()) -> Json:
    devices = {"requests": list(requests), "constraints": list(constraints)}
    return _object("ResourceClaim", name, {"devices": devices})


def claim_template(name: str, *requests: Json, constraints: Sequence[Json] = ()) -> Json:
    spec = claim(name, *requests, constraints=constraints)["spec"]
    return _object("ResourceClaimTemplate", name, {"spec": spec})


def claiming(*templates: str, shared: Sequence[str] = ()) -> dict[str, Any]:
    """Return the options of `workloads.template` for a pod that has these claims and no plain GPUs."""
    own = ({"name": name, "resourceClaimTemplateName": name} for name in templates)
    return {"gpus": 0, "resourceClaims": [*own, *({"name": n, "resourceClaimName": n} for n in shared)]}


def _object(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
