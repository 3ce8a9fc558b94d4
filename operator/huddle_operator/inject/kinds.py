"""Where each kind of workload keeps its pod templates."""

from collections.abc import Iterator, Sequence
from typing import Any

from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.raw import Json, group_of

_JOBSET = "spec.replicatedJobs.*.template.spec.template"
_RAY = ("headGroupSpec.template", "workerGroupSpecs.*.template")

#: By API group and kind. `*` is every item of a list, or every value of a mapping.
_PATHS: dict[tuple[str, str], tuple[str, ...]] = {
    ("", "Pod"): ("",),
    ("apps", "Deployment"): ("spec.template",),
    ("apps", "ReplicaSet"): ("spec.template",),
    ("apps", "StatefulSet"): ("spec.template",),
    ("batch", "Job"): ("spec.template",),
    ("batch", "CronJob"): ("spec.jobTemplate.spec.template",),
    ("batch.volcano.sh", "Job"): ("spec.tasks.*.template",),
    ("jobset.x-k8s.io", "JobSet"): (_JOBSET,),
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): (
        "spec.leaderWorkerTemplate.leaderTemplate",
        "spec.leaderWorkerTemplate.workerTemplate",
    ),
    ("kubeflow.org", "PyTorchJob"): ("spec.pytorchReplicaSpecs.*.template",),
    ("kubeflow.org", "MPIJob"): ("spec.mpiReplicaSpecs.*.template",),
    ("trainer.kubeflow.org", "TrainingRuntime"): (f"spec.template.{_JOBSET}",),
    ("trainer.kubeflow.org", "ClusterTrainingRuntime"): (f"spec.template.{_JOBSET}",),
    ("ray.io", "RayCluster"): tuple(f"spec.{path}" for path in _RAY),
    ("ray.io", "RayJob"): (*(f"spec.rayClusterSpec.{path}" for path in _RAY), "spec.submitterPodTemplate"),
}
TRAIN_JOB = ("trainer.kubeflow.org", "TrainJob")


def kind_of(obj: Json) -> tuple[str, str]:
    kind = str(obj.get("kind"))
    if not obj.get("apiVersion") and any(kind == known for _, known in (*_PATHS, TRAIN_JOB)):
        raise InputError("it has no apiVersion")
    return group_of(obj), kind


def is_workload(obj: Json) -> bool:
    return kind_of(obj) in (*_PATHS, TRAIN_JOB)


def templates(obj: Json) -> list[tuple[str, Json]]:
    """Return the path of each pod template and the template itself, which is part of `obj` and not a copy."""
    paths = _PATHS.get(kind_of(obj), ())
    return [found for path in paths for found in _follow(obj, path.split(".") if path else (), "")]


def _follow(value: Any, steps: Sequence[str], path: str) -> Iterator[tuple[str, Json]]:
    if value is None:
        return
    if steps and steps[0] == "*" and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _follow(item, steps[1:], f"{path}[{index}]")
    elif not isinstance(value, dict):
        raise InputError(f"{path} must be a mapping, not {shown(value)}")
    elif not steps:
        yield path, value
    else:
        for key in value if steps[0] == "*" else steps[:1]:
            yield from _follow(value.get(key), steps[1:], f"{path}.{key}".lstrip("."))
