"""PyTorchJob and MPIJob."""

import sys
from collections.abc import Sequence

from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads.base import (
    ExpectedPods,
    GangId,
    Lookup,
    Member,
    Owner,
    ResourceKind,
    Role,
    index_in,
    mark,
    number,
    optional_number,
)

PYTORCH = ResourceKind("kubeflow.org", "PyTorchJob", "pytorchjobs")
MPI = ResourceKind("kubeflow.org", "MPIJob", "mpijobs")
KINDS = (PYTORCH, MPI)
_PREFIX = "training.kubeflow.org/"


def member(pod: Json, owner: Owner | None) -> Member | None:
    """Find the pod's gang by its labels. Its owner will not do, as an MPI launcher belongs to a Job."""
    if not (name := mark(pod, _PREFIX + "job-name")):
        return None
    operator, kind = mark(pod, _PREFIX + "operator-name"), owner.kind if owner else ""
    namespace = pod["metadata"]["namespace"]
    if kind == "MPIJob" or operator.startswith("mpi"):
        role = mark(pod, _PREFIX + "job-role") or mark(pod, _PREFIX + "replica-type")
        index = 0 if role == "launcher" else index_in(pod, _PREFIX + "replica-index")
        return Member(GangId(namespace, "MPIJob", name), sys.modules[__name__], role, index)
    if kind == "PyTorchJob" or operator.startswith("pytorch"):
        gang = GangId(namespace, "PyTorchJob", name, owner.uid if owner else "")
        role, index = mark(pod, _PREFIX + "replica-type"), index_in(pod, _PREFIX + "replica-index")
        return Member(gang, sys.modules[__name__], role, index)
    return None


def expected_pods(gang: GangId, pods: Sequence[Json], lookup: Lookup) -> ExpectedPods:
    mpi = gang.kind == "MPIJob"
    if (obj := lookup(MPI if mpi else PYTORCH, gang.workload)) is None:
        return ExpectedPods()
    field = "mpiReplicaSpecs" if mpi else "pytorchReplicaSpecs"
    roles = []
    for name in sorted(dig(obj, "spec", field) or (), key=lambda name: name == "Worker"):
        first = int(name == "Worker" and bool(dig(obj, "spec", "runLauncherAsWorker")))
        indices = range(first, first + number(obj, "spec", field, name, "replicas", default=1))
        least = optional_number(obj, "spec", "elasticPolicy", "minReplicas") if name == "Worker" else None
        template = dig(obj, "spec", field, name, "template")
        roles.append(Role(name.lower(), indices, template, first=first, least=least))
    staged = dig(obj, "spec", "launcherCreationPolicy") == "WaitForWorkersReady"
    return ExpectedPods(
        roles, owner=obj, staged=staged, deadline=dig(obj, "spec", "runPolicy", "activeDeadlineSeconds")
    )
