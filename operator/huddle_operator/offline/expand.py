"""The pods that a workload's controller would make, for planning a workload that is not applied yet."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace

from huddle_operator.api import names
from huddle_operator.cache.objects import Store
from huddle_operator.errors import InputError
from huddle_operator.offline import schema
from huddle_operator.raw import Json, dig, group_of
from huddle_operator.read.workloads import job, jobset, kubeflow, lws, ray, statefulset, trainjob, volcano
from huddle_operator.read.workloads.base import Adapter, GangId, Member, Role, number

_ADAPTERS: dict[tuple[str, str], Adapter] = {
    job.JOB[:2]: job,
    statefulset.STATEFUL_SET[:2]: statefulset,
    jobset.JOB_SET[:2]: jobset,
    lws.LEADER_WORKER_SET[:2]: lws,
    kubeflow.PYTORCH[:2]: kubeflow,
    kubeflow.MPI[:2]: kubeflow,
    ray.RAY_CLUSTER[:2]: ray,
    volcano.VOLCANO_JOB[:2]: volcano,
}
_DEPLOYMENT, _RAY_JOB = ("apps", "Deployment"), ("ray.io", "RayJob")


def is_workload(obj: Json) -> bool:
    return (group_of(obj), obj["kind"]) in (*_ADAPTERS, _DEPLOYMENT, _RAY_JOB, trainjob.TRAIN_JOB[:2])


def as_run(obj: Json, store: Store) -> Json:
    """Return the object that makes the pods. A TrainJob or a RayJob only makes another workload."""
    kind = (group_of(obj), obj["kind"])
    if kind in (trainjob.TRAIN_JOB[:2], _RAY_JOB):
        owner = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "name": obj["metadata"]["name"]}
        obj = {**obj, "metadata": {**obj["metadata"], "ownerReferences": [owner]}}
    if kind == trainjob.TRAIN_JOB[:2]:
        runtime, name = trainjob.runtime_of(obj)
        return trainjob.as_job_set(obj, store.get(runtime, obj["metadata"]["namespace"], name))
    if kind == _RAY_JOB:
        if not (spec := dig(obj, "spec", "rayClusterSpec")):
            raise InputError("spec.rayClusterSpec: is missing; a RayJob on an existing cluster makes no gang")
        return {**obj, "kind": "RayCluster", "spec": spec, "status": {}}
    return obj


def count_pods(obj: Json, store: Store) -> int:
    """Return how many pods `pods_of` would yield, without making any."""
    if (group_of(obj), obj["kind"]) == _DEPLOYMENT:
        return _replicas(obj)
    pods = sum(role.size * role.times for role in _roles(obj, store))
    return pods * _replicas(obj) if _adapter(obj) is lws else pods


def pods_of(obj: Json, store: Store) -> Iterator[tuple[Json, Member | None]]:
    """Yield the pods of a workload that is in the store. One with no Member finds its gang as a real pod would."""
    meta = obj["metadata"]
    if (group_of(obj), obj["kind"]) == _DEPLOYMENT:
        name, role = meta["name"], Role("", (), dig(obj, "spec", "template"))
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-new", "uid": meta["uid"]}
        for index in range(_replicas(obj)):
            pod = _pod(obj, role, f"{name}-{index}", owner, check=not index)
            pod["metadata"]["labels"]["pod-template-hash"] = "new"
            yield pod, None
        return
    roles = [role for folded in _roles(obj, store) if folded.size for role in folded.unfolded()]
    for part in map(str, range(_replicas(obj))) if _adapter(obj) is lws else [""]:
        gang = GangId(meta["namespace"], obj["kind"], meta["name"], meta["uid"], part)
        for role in roles:
            yield from (_member(obj, gang, role, index) for index in role.indices)


def _adapter(obj: Json) -> Adapter:
    return _ADAPTERS[group_of(obj), obj["kind"]]


def _roles(obj: Json, store: Store) -> Sequence[Role]:
    """Return the roles of one gang. If it is too large, one pod of each role is enough to have it refused."""
    meta = obj["metadata"]
    gang = GangId(meta["namespace"], obj["kind"], meta["name"], meta["uid"])
    expected = _adapter(obj).expected_pods(gang, [], lambda kind, name: store.get(kind, gang.namespace, name))
    if (expected.count or 0) <= names.MAX_GANG_SIZE:
        return expected.roles
    return [replace(next(role.unfolded()), indices=role.indices[:1]) for role in expected.roles]


def _member(obj: Json, gang: GangId, role: Role, index: int) -> tuple[Json, Member | None]:
    meta, adapter = obj["metadata"], _adapter(obj)
    owner = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "name": meta["name"], "uid": meta["uid"]}
    name = "-".join(filter(None, (gang.name, role.name, str(index))))
    pod = _pod(obj, role, name, owner, check=index == role.indices[0])
    pod["spec"]["volumes"] = [*(pod["spec"].get("volumes") or ()), *statefulset.claim_volumes(obj, index)]
    gates = [str(gate.get("name")) for gate in pod["spec"].get("schedulingGates") or ()]
    by_job = adapter is jobset and any(gate.startswith(names.GKE_GATE_PREFIX) for gate in gates)
    if by_job:
        child = {"apiVersion": "batch/v1", "kind": "Job", "name": f"{meta['name']}-{role.name}"}
        pod["metadata"]["ownerReferences"] = [child]
    if role.numbered and adapter in (job, jobset):
        pod["metadata"]["annotations"][job.INDEX] = str(index)
    known = Member(gang, adapter, role.name, index if role.numbered else None)
    return pod, None if by_job or adapter in (job, statefulset) else known


def _replicas(obj: Json) -> int:
    if (replicas := number(obj, "spec", "replicas", default=1)) > names.MAX_GANG_SIZE:
        raise InputError(f"spec.replicas: {replicas} is over the limit of {names.MAX_GANG_SIZE}")
    return replicas


def _pod(obj: Json, role: Role, name: str, owner: Json, *, check: bool) -> Json:
    """Return a pod made from the role's template. Its types need a `check` only once for each template."""
    if not isinstance(dig(role.template, "spec"), dict):
        raise InputError(f"the pod template{f' of {role.name}' if role.name else ''} has no spec")
    assert role.template is not None
    meta, spec = obj["metadata"], copy.copy(role.template["spec"])
    if obj["spec"].get("priorityClassName"):
        spec.setdefault("priorityClassName", obj["spec"]["priorityClassName"])
    labels = (
        {"job-name": meta["name"], "batch.kubernetes.io/job-name": meta["name"]}
        if obj["kind"] == "Job"
        else {}
    )
    pod_meta = {
        "name": name,
        "namespace": meta["namespace"],
        "uid": f"{meta['uid']}/{name}",
        "creationTimestamp": meta.get("creationTimestamp"),
        "labels": labels | (dig(role.template, "metadata", "labels") or {}),
        "annotations": dict(dig(role.template, "metadata", "annotations") or {}),
        "ownerReferences": [owner],
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": pod_meta, "spec": spec}
    if check:
        schema.check(pod)
    return pod
