"""The kinds of workload that can be suspended, and the field that does it for each.

A controller deletes the pods of a suspended workload without counting them as failures. It makes new ones
when the workload is resumed.
"""

from typing import NamedTuple

from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads import job, jobset, kubeflow, ray, trainjob
from huddle_operator.read.workloads.base import ResourceKind


class Switch(NamedTuple):
    """The field of one kind that stops a workload."""

    kind: ResourceKind
    path: tuple[str, ...] = ("spec", "suspend")
    stopped: bool = True  # the field's value while the workload is stopped
    needs: tuple[str, ...] = ()  # a field that must be true, or the controller rejects the suspension
    wraps: bool = False  # it runs as one workload of another kind, which it owns

    def is_stopped(self, obj: Json) -> bool:
        return dig(obj, *self.path) is self.stopped

    def patch(self, *, stop: bool) -> Json:
        """Return the merge patch that stops or resumes a workload."""
        patch: Json = {self.path[-1]: self.stopped == stop}
        for key in reversed(self.path[:-1]):
            patch = {key: patch}
        return patch


_RUN_POLICY = ("spec", "runPolicy", "suspend")
#: By group and kind.
SWITCHES = {
    switch.kind[:2]: switch
    for switch in (
        Switch(job.JOB),
        Switch(jobset.JOB_SET),
        Switch(trainjob.TRAIN_JOB, wraps=True),
        Switch(kubeflow.PYTORCH, _RUN_POLICY),
        Switch(kubeflow.MPI, _RUN_POLICY),
        Switch(ray.RAY_CLUSTER),
        Switch(
            ResourceKind("ray.io", "RayJob", "rayjobs"),
            needs=("spec", "shutdownAfterJobFinishes"),
            wraps=True,
        ),
    )
}
#: Kueue resumes a job that it has admitted, whoever suspended it. So such a job is stopped by its Workload.
KUEUE = Switch(ResourceKind("kueue.x-k8s.io", "Workload", "workloads"), ("spec", "active"), stopped=False)
