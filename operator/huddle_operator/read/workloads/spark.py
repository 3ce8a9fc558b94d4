"""SparkApplication. Its driver is a gang of one, and the executors that the driver then makes are another."""

import re
import sys
from collections.abc import Iterator, Sequence

from huddle_operator.errors import InputError
from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads.base import (
    ExpectedPods,
    GangId,
    Lookup,
    Member,
    Owner,
    ResourceKind,
    mark,
    number,
)

APPLICATION = ResourceKind("sparkoperator.k8s.io", "SparkApplication", "sparkapplications")
_NAME = "sparkoperator.k8s.io/app-name"
_MEBIBYTES = {"k": 2**-10, "": 1, "m": 1, "g": 2**10, "t": 2**20}
_LEAST_OVERHEAD = 384  # in MiB


def member(pod: Json, owner: Owner | None) -> Member | None:
    """Put the pod with the others of its owner. That is the driver for an executor."""
    if not (owner and mark(pod, _NAME) and mark(pod, "spark-role") in ("driver", "executor")):
        return None
    return Member(
        GangId(pod["metadata"]["namespace"], owner.kind, owner.name, owner.uid), sys.modules[__name__]
    )


def expected_pods(gang: GangId, pods: Sequence[Json], lookup: Lookup) -> ExpectedPods:
    if not pods:
        return ExpectedPods()
    if mark(pods[0], "spark-role") == "driver":
        return ExpectedPods(size=1)
    spec = dig(lookup(APPLICATION, mark(pods[0], _NAME)), "spec")
    conf = dig(spec, "sparkConf") or {}
    if dig(spec, "dynamicAllocation", "enabled") or conf.get("spark.dynamicAllocation.enabled") == "true":
        return ExpectedPods()  # the driver decides how many there are
    return ExpectedPods(size=number(spec, "executor", "instances", default=0) or None)


def as_jobs(obj: Json) -> Iterator[Json]:
    """Yield a Job like the driver and a Job like the executors. Only `huddle plan` needs these."""
    for role, count in (("driver", 1), ("executor", number(obj, "spec", "executor", "instances", default=1))):
        yield {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": f"{obj['metadata']['name']}-{role}"},
            "spec": {"parallelism": count, "template": _template(obj["spec"], role)},
        }


def _template(application: Json, role: str) -> Json:
    """Return the role's template, with what Spark and its operator add from the other fields."""
    fields = application.get(role) or {}
    spec = dict(dig(fields, "template", "spec") or {})
    first, *others = spec.get("containers") or [{"name": role}]
    cpu = fields.get("coreRequest") or fields.get("cores") or 1
    requests = {"cpu": cpu, "memory": f"{_memory(application, role)}Mi"}
    if gpu := fields.get("gpu"):
        requests[gpu["name"]] = gpu["quantity"]
    resources = first.get("resources") or {}
    resources = resources | {"requests": (resources.get("requests") or {}) | requests}
    spec["containers"] = [first | {"resources": resources}, *others]
    spec |= {key: fields[key] for key in ("affinity", "tolerations", "priorityClassName") if fields.get(key)}
    spec["nodeSelector"] = {
        key: value
        for each in (spec, application, fields)
        for key, value in (each.get("nodeSelector") or {}).items()
    }
    meta = {
        key: (dig(fields, "template", "metadata", key) or {}) | (fields.get(key) or {})
        for key in ("labels", "annotations")
    }
    return {"metadata": meta, "spec": spec}


def _memory(application: Json, role: str) -> int:
    """Return the MiB that a pod requests, which is its heap and an overhead."""

    def mebibytes(field: str, default: str) -> int:
        text = str(dig(application, role, field) or default)
        if not (match := re.fullmatch(r"(\d{1,15})([kmgt]?)b?", text.lower())):
            raise InputError(f"spec.{role}.{field}: must be a size such as 512m or 4g")
        return int(int(match[1]) * _MEBIBYTES[match[2]])

    heap, outside_jvm = mebibytes("memory", "1g"), application.get("type") in ("Python", "R")
    factor = float(application.get("memoryOverheadFactor") or (0.4 if outside_jvm else 0.1))
    return heap + (mebibytes("memoryOverhead", "0") or max(int(heap * factor), _LEAST_OVERHEAD))
