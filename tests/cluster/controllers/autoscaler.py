"""A double for Cluster Autoscaler's atomic class and for Karpenter's buffers, and the CRDs of both.

The schemas have the fields and the validation of the real ones, in kubernetes/autoscaler as of August 2026.
Like the real autoscalers, the double first fits a request's pods on the nodes that exist, and orders nodes only
for the rest. It knows only GPUs and node affinity. It says that it has ordered nodes before they exist, and they
come when the test calls `deliver`.
"""

import math
from collections import Counter
from collections.abc import Iterable

from huddle_operator import clock
from huddle_operator.api.values import rfc3339
from huddle_operator.kube.client import Kube
from huddle_operator.kube.resources import NODES, PODS, Resource
from huddle_operator.raw import Json, dig
from huddle_operator.sandbox.nodes import GPU, node, position
from tests.cluster.controllers.base import Controller, Key, install_crd

TEMPLATES = Resource("", "v1", "podtemplates", "PodTemplate")
REQUESTS = Resource("autoscaling.x-k8s.io", "v1", "provisioningrequests", "ProvisioningRequest")
BUFFERS = Resource("autoscaling.x-k8s.io", "v1beta1", "capacitybuffers", "CapacityBuffer")
_GPUS_A_NODE = 8


def _text(**limits: object) -> Json:
    return {"type": "string", **limits}


def _number(bits: int = 32, **limits: int) -> Json:
    return {"type": "integer", "format": f"int{bits}", **limits}


def _record(required: str = "", **fields: Json) -> Json:
    return {"type": "object", "properties": fields, "required": required.split()}


def _map(values: Json, **limits: int) -> Json:
    return {"type": "object", "additionalProperties": values, **limits}


def _checked(schema: Json, *rules: str) -> Json:
    return schema | {"x-kubernetes-validations": [{"rule": rule} for rule in rules]}


_FIXED = "self == oldSelf"
_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DOMAIN = _text(maxLength=253, pattern=rf"^{_LABEL}(\.{_LABEL})*$")
_DECIMAL = r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)"
_QUANTITY = {
    "x-kubernetes-int-or-string": True,
    "pattern": f"^{_DECIMAL}([KMGTPE]i|[numkMGTPE]|[eE]{_DECIMAL})?$",
}
_NAMED = _record("name", name=_text(minLength=1))
_CONDITIONS = {
    "type": "array",
    "x-kubernetes-list-type": "map",
    "x-kubernetes-list-map-keys": ["type"],
    "items": _record(
        "type status reason message lastTransitionTime",
        type=_text(maxLength=316, pattern=rf"^({_LABEL}(\.{_LABEL})*/)?([A-Za-z0-9][-\w.]*)?[A-Za-z0-9]$"),
        status=_text(enum=["True", "False", "Unknown"]),
        reason=_text(minLength=1, maxLength=1024, pattern=r"^[A-Za-z]([\w,:]*\w)?$"),
        message=_text(maxLength=32768),
        lastTransitionTime=_text(format="date-time"),
        observedGeneration=_number(64, minimum=0),
    ),
}
_POD_SET = _record(
    "count podTemplateRef", count=_number(minimum=1), podTemplateRef=_record("name", name=_DOMAIN)
)
_SCHEMAS = {
    REQUESTS: _record(
        "spec",
        spec=_record(
            "provisioningClassName podSets",
            provisioningClassName=_checked(_DOMAIN, _FIXED),
            parameters=_checked(_map(_text(maxLength=255), maxProperties=100), _FIXED),
            podSets=_checked({"type": "array", "minItems": 1, "maxItems": 32, "items": _POD_SET}, _FIXED),
        ),
        status=_record(
            conditions=_CONDITIONS, provisioningClassDetails=_map(_text(maxLength=32768), maxProperties=64)
        ),
    ),
    BUFFERS: _record(
        "spec",
        spec=_checked(
            _record(
                provisioningStrategy=_text(default="buffer.x-k8s.io/active-capacity"),
                podTemplateRef=_NAMED,
                scalableRef=_record(
                    "kind name", apiGroup=_text(), kind=_text(minLength=1), name=_text(minLength=1)
                ),
                replicas=_number(minimum=0),
                percentage=_number(minimum=0),
                limits=_map(_QUANTITY),
            ),
            "!has(self.podTemplateRef) || has(self.replicas) || has(self.limits)",
            "!has(self.podTemplateRef) || !has(self.scalableRef)",
        ),
        status=_record(
            conditions=_CONDITIONS,
            podTemplateRef=_NAMED,
            podTemplateGeneration=_number(64),
            provisioningStrategy=_text(),
            replicas=_number(),
        ),
    ),
}


async def install(kube: Kube, kind: Resource) -> None:
    await install_crd(kube, kind, schema={"openAPIV3Schema": _SCHEMAS[kind]}, subresources={"status": {}})


class Autoscaler(Controller):
    kinds, admitted = (), ()

    def __init__(self, kind: Resource, *, stock: int = 100) -> None:
        """`kind` must be installed. A request for more nodes than are in `stock` is refused."""
        super().__init__()
        self.watched, self._kind, self._stock = ((kind, ""),), kind, stock
        self.orders: list[int] = []  # how many nodes it has ordered for each request

    def admit(self, obj: Json) -> None:
        """Neither autoscaler has a webhook for these kinds."""

    def keys(self, obj: Json) -> Iterable[Key]:
        yield Key(obj["kind"], obj["metadata"]["namespace"], obj["metadata"]["name"])

    async def deliver(self, *names: str) -> None:
        for name in names:
            await self.kube.create(NODES, node(name, position(name), gpus=_GPUS_A_NODE))

    async def reconcile(self, key: Key) -> None:
        obj = await self.kube.get(self._kind, key.namespace, key.name)
        if obj is None or obj.get("status"):
            return
        count, is_buffer = await self._nodes_needed(key.namespace, obj["spec"]), self._kind == BUFFERS
        if count > self._stock:
            answer = ("Provisioning", "False", "Infeasible") if is_buffer else ("Failed", "True", "Expired")
        elif is_buffer:
            answer = (
                "Provisioning",
                *(("False", "RequiresNewCapacity") if count else ("True", "FitsExistingCapacity")),
            )
        else:
            answer = "Provisioned", "True", "CapacityIsProvisioned" if count else "CapacityIsFound"
        condition = dict(zip(("type", "status", "reason"), answer, strict=True))
        condition |= {"message": f"{count} nodes are needed", "lastTransitionTime": rfc3339(clock.now())}
        await self.write_status(self._kind, obj, {"conditions": [condition]})
        self.orders += [count] if count <= self._stock else []

    async def _nodes_needed(self, namespace: str, spec: Json) -> int:
        nodes, needed = await self.kube.items(NODES), 0
        free = Counter({n["metadata"]["name"]: int(n["status"]["allocatable"].get(GPU, 0)) for n in nodes})
        for pod in await self.kube.items(PODS):
            free[pod["spec"].get("nodeName")] -= _gpus(pod["spec"])
        for each in spec.get("podSets") or [spec | {"count": spec["replicas"]}]:
            template = await self.kube.request(
                "GET", TEMPLATES.path(namespace, each["podTemplateRef"]["name"])
            )
            pod, left = template["template"]["spec"], each["count"]
            for name in (n["metadata"]["name"] for n in nodes if _admits(pod, n["metadata"]["labels"])):
                fit = min(left, free[name] // _gpus(pod))
                free[name], left = free[name] - fit * _gpus(pod), left - fit
            needed += math.ceil(left / (_GPUS_A_NODE // _gpus(pod)))
        return needed


def _gpus(spec: Json) -> int:
    return sum(int(dig(each, "resources", "requests", GPU) or 0) for each in spec["containers"])


def _admits(spec: Json, labels: Json) -> bool:
    required = dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    return not required or any(
        all(
            (labels.get(t["key"]) in t["values"]) == (t["operator"] == "In") for t in term["matchExpressions"]
        )
        for term in required["nodeSelectorTerms"]
    )
