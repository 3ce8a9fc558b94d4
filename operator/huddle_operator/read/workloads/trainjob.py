"""A TrainJob as the JobSet it will become. Only `huddle plan` needs this: a cluster has the JobSet itself."""

import copy

from huddle_operator.errors import InputError
from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads.base import ResourceKind, mark, number

_GROUP = "trainer.kubeflow.org"
TRAIN_JOB = ResourceKind(_GROUP, "TrainJob", "trainjobs")
RUNTIMES = (
    ResourceKind(_GROUP, "ClusterTrainingRuntime", "clustertrainingruntimes"),
    ResourceKind(_GROUP, "TrainingRuntime", "trainingruntimes"),
)


def runtime_of(obj: Json) -> tuple[ResourceKind, str]:
    namespaced = dig(obj, "spec", "runtimeRef", "kind") == "TrainingRuntime"
    return RUNTIMES[namespaced], str(dig(obj, "spec", "runtimeRef", "name"))


def as_job_set(obj: Json, runtime: Json | None) -> Json:
    if runtime is None:
        kind, name = runtime_of(obj)
        raise InputError(f"spec.runtimeRef: its pods come from the {kind.kind} {name}; add that with -f")
    spec = copy.deepcopy(dig(runtime, "spec", "template", "spec") or {})
    nodes = number(
        obj, "spec", "trainer", "numNodes", default=number(runtime, "spec", "mlPolicy", "numNodes", default=1)
    )
    if dig(runtime, "spec", "mlPolicy", "mpi", "runLauncherAsNode"):
        nodes = max(nodes - 1, 1)
    for replicated in spec.get("replicatedJobs") or ():
        job = replicated["template"]
        trains = (
            mark(job, f"{_GROUP}/trainjob-ancestor-step") == "trainer" and replicated["name"] != "launcher"
        )
        if trains or replicated["name"] == "node":
            job["spec"] |= {"parallelism": nodes, "completions": nodes}
        for container in dig(job, "spec", "template", "spec", "containers") or ():
            if container.get("name") == "node" and (
                wanted := dig(obj, "spec", "trainer", "resourcesPerNode")
            ):
                container["resources"] = wanted
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": obj["metadata"],
        "spec": spec,
    }
