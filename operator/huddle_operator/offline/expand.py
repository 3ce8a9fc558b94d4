"""The pods that a workload's controller would make, for planning a workload that is not applied yet."""

import copy
from collections.abc import Iterator

from huddle_operator.api import names
from huddle_operator.cache.objects import Store
from huddle_operator.errors import InputError
from huddle_operator.raw import Json, dig, group_of
from huddle_operator.read.workloads import job, jobset, kubeflow, lws, ray, statefulset, trainjob, volcano
from huddle_operator.read.workloads.base import Adapter, GangId, Member, ResourceKind, Role, number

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
    """The object that makes the pods: some workloads only make another workload."""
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


def pods_of(obj: Json, store: Store) -> Iterator[tuple[Json, Member | None]]:
    """`obj` must be in the store. A pod with no Member finds its gang as a real pod would."""
    meta = obj["metadata"]
    if (group_of(obj), obj["kind"]) == _DEPLOYMENT:
        owner = {
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "name": f"{meta['name']}-new",
            "uid": meta["uid"],
        }
        for index in range(_within_limit(number(obj, "spec", "replicas", default=1))):
            pod = _pod(obj, Role("", (), dig(obj, "spec", "template")), f"{meta['name']}-{index}", owner)
            pod["metadata"]["labels"]["pod-template-hash"] = "new"
            yield pod, None
        return

    def lookup(kind: ResourceKind, name: str) -> Json | None:
        return store.get(kind, meta["namespace"], name)

    adapter = _ADAPTERS[group_of(obj), obj["kind"]]
    owner = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "name": meta["name"], "uid": meta["uid"]}
    groups = range(_within_limit(number(obj, "spec", "replicas", default=1))) if adapter is lws else [None]
    for group in groups:
        gang = GangId(
            meta["namespace"], obj["kind"], meta["name"], meta["uid"], "" if group is None else str(group)
        )
        roles = adapter.expected_pods(gang, [], lookup).roles
        too_many = sum(len(role.indices) for role in roles) > names.MAX_GANG_SIZE
        for role in roles:
            for index in role.indices[:1] if too_many else role.indices:  # one is enough to be refused
                name = "-".join(filter(None, (gang.name, role.name, str(index))))
                pod = _pod(obj, role, name, owner)
                pod["spec"]["volumes"] = [
                    *(pod["spec"].get("volumes") or ()),
                    *statefulset.claim_volumes(obj, index),
                ]
                gates = [str(gate.get("name")) for gate in pod["spec"].get("schedulingGates") or ()]
                by_job = adapter is jobset and any(gate.startswith(names.GKE_GATE_PREFIX) for gate in gates)
                if by_job:
                    child = {"apiVersion": "batch/v1", "kind": "Job", "name": f"{meta['name']}-{role.name}"}
                    pod["metadata"]["ownerReferences"] = [child]
                if role.numbered and adapter in (job, jobset):
                    pod["metadata"]["annotations"][job.INDEX] = str(index)
                known = Member(gang, adapter, role.name, index if role.numbered else None)
                yield pod, None if by_job or adapter in (job, statefulset) else known


def _within_limit(replicas: int) -> int:
    if replicas > names.MAX_GANG_SIZE:
        raise InputError(f"spec.replicas: {replicas} is over the limit of {names.MAX_GANG_SIZE}")
    return replicas


def _pod(obj: Json, role: Role, name: str, owner: Json) -> Json:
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
    return {"apiVersion": "v1", "kind": "Pod", "metadata": pod_meta, "spec": spec}
