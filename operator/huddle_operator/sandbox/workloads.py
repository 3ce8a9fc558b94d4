"""Small pods and Jobs for simulated nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

from huddle_operator.api import names
from huddle_operator.raw import Json
from huddle_operator.sandbox.nodes import GPU


def template(
    *,
    gpus: int = 8,
    resources: Mapping[str, str] | None = None,
    gates: Sequence[str] = (names.GATE,),
    annotations: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    **spec: Any,
) -> Json:
    """A gated pod template. Other keywords are fields of the pod's spec; `nodeName` leaves the gates out."""
    limits = {**({GPU: str(gpus)} if gpus else {}), **(resources or {})}
    return {
        "metadata": {"annotations": dict(annotations or {}), "labels": dict(labels or {})},
        "spec": {
            "schedulingGates": [] if "nodeName" in spec else [{"name": gate} for gate in gates],
            "restartPolicy": "Never",
            "containers": [{"name": "main", "image": "trainer", "resources": {"limits": limits}}],
            **spec,
        },
    }


def pod(name: str, **options: Any) -> Json:
    """`options` are those of `template`."""
    body = template(**options)
    body["metadata"]["name"] = name
    return {"apiVersion": "v1", "kind": "Pod", **body}


def job(name: str, size: int, *, indexed: bool = True, job_spec: Json | None = None, **options: Any) -> Json:
    """`options` are those of `template`."""
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {
            "completions": size,
            "parallelism": size,
            "completionMode": "Indexed" if indexed else "NonIndexed",
            "template": template(**options),
            **(job_spec or {}),
        },
    }
