"""JobSet, and so Kubeflow's TrainJob, which runs as a JobSet of the same name."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from huddle_operator.api import names
from huddle_operator.errors import InputError
from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads import job
from huddle_operator.read.workloads.base import (
    ExpectedPods,
    GangId,
    Lookup,
    Member,
    Owner,
    ResourceKind,
    Role,
    has_succeeded,
    index_in,
    is_over,
    mark,
    number,
)
from huddle_operator.read.workloads.stamps import Stamp, unit_key

JOB_SET = ResourceKind("jobset.x-k8s.io", "JobSet", "jobsets")
_PREFIX = "jobset.sigs.k8s.io/"
_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"  # exclusive placement by labelled nodes instead
_JOB_KEY = _PREFIX + "job-key"


def member(pod: Json, owner: Owner | None) -> Member | None:
    if not (name := mark(pod, _PREFIX + "jobset-name")):
        return None
    gang = GangId(pod["metadata"]["namespace"], "JobSet", name, mark(pod, _PREFIX + "jobset-uid"))
    index, attempt = index_in(pod, job.INDEX), _attempt(pod)
    return Member(gang, sys.modules[__name__], _role(pod), index, attempt=str(attempt), precedence=attempt)


def _role(pod: Json) -> str:
    return f"{mark(pod, _PREFIX + 'replicatedjob-name')}-{index_in(pod, _PREFIX + 'job-index') or 0}"


def _attempt(obj: Json) -> int:
    return index_in(obj, _PREFIX + "restart-attempt") or 0


def expected_pods(gang: GangId, pods: Sequence[Json], lookup: Lookup) -> ExpectedPods:
    if (obj := lookup(JOB_SET, gang.workload)) is None:
        return ExpectedPods()
    roles: list[Role] = []
    attempt = max([number(obj, "status", "restarts", default=0), *map(_attempt, pods)])
    staged = dig(obj, "spec", "startupPolicy", "startupPolicyOrder") == "InOrder"
    for replicated in dig(obj, "spec", "replicatedJobs") or ():
        within = mark(replicated["template"], _EXCLUSIVE) or mark(obj, _EXCLUSIVE)
        staged |= bool(within or replicated.get("dependsOn"))
        if (replicas := number(replicated, "replicas", default=1)) > names.MAX_GANG_SIZE:
            raise InputError(f"replicas: {replicas} is over the limit of {names.MAX_GANG_SIZE} pods")
        roles += (
            replace(role, group=replicated["name"], within=within)
            for role in _roles(gang, replicated, replicas, attempt, lookup)
        )
    deadlines = [
        dig(each, "template", "spec", "activeDeadlineSeconds")
        for each in dig(obj, "spec", "replicatedJobs") or ()
    ]
    deadline = (sum(deadlines) if staged else max(deadlines)) if deadlines and all(deadlines) else None
    return ExpectedPods(roles, owner=obj, staged=staged, deadline=deadline, stamps=_stamps(gang, obj, pods))


def _stamps(gang: GangId, obj: Json, pods: Sequence[Json]) -> Callable[[Role, int, int], tuple[Stamp, ...]]:
    """Every pod gets its Job's key and its priority. The first pod of an exclusive Job repels the other Jobs."""
    keys = cache(lambda: {_role(pod): mark(pod, _JOB_KEY) for pod in pods})

    def stamps(role: Role, index: int, priority: int) -> tuple[Stamp, ...]:
        if mark(obj, _BY_NODE_SELECTOR):
            return ()
        key = keys().get(role.name) or unit_key(gang.namespace, f"{gang.workload}-{role.name}")
        topology = "" if index else role.within
        return (Stamp(_JOB_KEY, key, topology, rivals=(_PREFIX + "priority", str(priority))),)

    return stamps


def _roles(gang: GangId, replicated: Json, replicas: int, attempt: int, lookup: Lookup) -> Iterator[Role]:
    """Yield a role for each Job up to the first that does not exist, and then one role for all the rest.

    A Job that has failed, or is left from an earlier attempt, will be made again from the template.
    """
    fresh = job.role_of(replicated["name"], replicated["template"], indexed_by_default=True)
    for index in range(replicas):
        name = f"{replicated['name']}-{index}"
        if (child := lookup(job.JOB, f"{gang.workload}-{name}")) is None:
            yield replace(fresh, copies=range(index, replicas))
            return
        if _attempt(child) < attempt or (is_over(child) and not has_succeeded(child)):
            yield fresh.copy(index)
        else:
            role = job.role_of(name, child, indexed_by_default=True)
            yield replace(role, indices=()) if has_succeeded(child) else role
