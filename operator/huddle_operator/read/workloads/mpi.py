"""MPIJob, of both the MPI operator (v2beta1) and the older training operator (v1)."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads.base import ExpectedPods, GangId, Lookup, Member, Owner, index_in, mark
from huddle_operator.read.workloads.table import BUILT_IN

_FIELDS = BUILT_IN.readers["kubeflow.org", "MPIJob"]
_PREFIX = "training.kubeflow.org/"


def member(pod: Json, owner: Owner | None) -> Member | None:
    """Find the pod's gang by its labels. Its owner will not do, as a launcher may belong to a Job."""
    if not (name := mark(pod, _PREFIX + "job-name")):
        return None
    if not ((owner and owner.kind == "MPIJob") or mark(pod, _PREFIX + "operator-name").startswith("mpi")):
        return None
    # The training operator gives the launcher the job-role `master`. The MPI operator sets no replica-type.
    role = mark(pod, _PREFIX + "replica-type") or mark(pod, _PREFIX + "job-role")
    index = 0 if role == "launcher" else index_in(pod, _PREFIX + "replica-index")
    return Member(GangId(pod["metadata"]["namespace"], "MPIJob", name), sys.modules[__name__], role, index)


def expected_pods(gang: GangId, pods: Sequence[Json], lookup: Lookup) -> ExpectedPods:
    expected = _FIELDS.expected_pods(gang, pods, lookup)
    spec = dig(expected.owner, "spec") or {}
    shifted = spec.get("runLauncherAsWorker")  # then the launcher has index 0, and the workers follow it
    roles = [
        replace(role, indices=range(1, role.size + 1), first=1) if shifted and role.name == "worker" else role
        for role in expected.roles
    ]
    return replace(expected, roles=roles, staged=spec.get("launcherCreationPolicy") == "WaitForWorkersReady")
