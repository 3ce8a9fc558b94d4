"""The pods that a workload's controller would make, for planning a workload that is not applied yet."""

import copy
from collections.abc import Iterator
from dataclasses import replace

from huddle_operator.api import names
from huddle_operator.cache.objects import Store
from huddle_operator.errors import InputError
from huddle_operator.offline import schema
from huddle_operator.raw import Json, dig
from huddle_operator.read.kinds import PRIORITY_CLASS
from huddle_operator.read.workloads import adapter_for, job, jobset, spark, statefulset, trainjob
from huddle_operator.read.workloads.base import ExpectedPods, GangId, Member, Role, number, owner_of
from huddle_operator.read.workloads.stamps import stamped
from huddle_operator.read.workloads.table import MOST_NESTED, Entry, makes_pods, steps

_BUILT_IN_CLASSES: dict[str, Json] = {
    "system-cluster-critical": {"value": 2_000_000_000},
    "system-node-critical": {"value": 2_000_001_000},
}


def is_workload(obj: Json, store: Store) -> bool:
    """Return whether the object makes pods, even if it is of a kind that cannot be expanded."""
    if (entry := store.kinds.of(obj)) and entry.reader != "none":
        return True
    only_describes = obj["kind"] == "Pod" or obj["kind"].endswith("Runtime")
    return not (only_describes or owner_of(obj)) and makes_pods(obj)


def as_run(obj: Json, store: Store, remarks: list[str], depth: int = 0) -> Iterator[Json]:
    """Yield the objects that make the workload's pods, which for a wrapper are the workloads that it makes.

    Add to `remarks` what is not planned.
    """
    entry = store.kinds.of(obj)
    if entry is None or entry.reader == "none" or depth > MOST_NESTED:
        subject = f"its {obj['kind']} {obj['metadata']['name']}" if depth else "it"
        remarks.append(
            f"{subject} is not planned, as Huddle cannot expand this kind; "
            "give its pods, or describe the kind in the ConfigMap huddle-kinds"
        )
        return
    remarks += (f"{path} is not read, so its pods may differ from the plan" for path in entry.unread_in(obj))
    if not entry.wraps and entry.reader != "spark":
        yield {**obj, "spec": _resumed(obj.get("spec") or {})}
        return
    if entry.runs and not any(store.kinds.children(obj)):
        where = ".".join(filter(None, (entry.runs[0].path, entry.runs[0].spec)))
        raise InputError(f"{where}: is missing, so this {entry.kind} makes no gang")
    for child in _children(obj, entry, store):
        if child["kind"] == "Pod" or is_workload(child, store):
            schema.check(child := _owned(child, obj, store))
            yield from as_run(child, store, remarks, depth + 1)


def _children(obj: Json, entry: Entry, store: Store) -> Iterator[Json]:
    if entry.reader == "spark":
        yield from spark.as_jobs(obj)
    elif entry.reader == "trainjob":
        runtime, name = trainjob.runtime_of(obj)
        made = trainjob.as_job_set(obj, store.get(runtime, obj["metadata"]["namespace"], name))
        yield made | {"metadata": {}}
    for fields, found, child in store.kinds.children(obj):
        copies, meta = _count(obj, fields.copies), child.get("metadata") or {}
        for copy_number in range(copies):
            part = (found.key or found.value.get("name")) if "*" in fields.path else ""
            words = (obj["metadata"]["name"], str(copy_number) if copies > 1 else "", part)
            name = (not fields.kind and meta.get("name")) or "-".join(filter(None, words))
            yield child | {"metadata": meta | {"name": name}}


def _owned(child: Json, parent: Json, store: Store) -> Json:
    """Return the child with its parent's metadata, and with a name that no other workload's object has."""
    above, entry = parent["metadata"], store.kinds.of(child)
    owner = {"apiVersion": parent["apiVersion"], "kind": parent["kind"], "name": above["name"]}
    meta = above | {"name": child["metadata"].get("name") or above["name"], "ownerReferences": [owner]}
    for key in ("labels", "annotations"):
        meta[key] = (above.get(key) or {}) | (child["metadata"].get(key) or {})
    namesake = store.get(entry.resource, meta["namespace"], meta["name"]) if entry else None
    if namesake and (owner_of(namesake) or ("",) * 3)[1:3] != (parent["kind"], above["name"]):
        meta["name"] += f"-{parent['kind'].lower()}"
    return child | {"metadata": meta}


def _resumed(spec: Json) -> Json:
    """Return the spec unsuspended, so that a workload which waits for Kueue is planned as it would run."""
    return {**spec, "suspend": False, "runPolicy": {**(spec.get("runPolicy") or {}), "suspend": False}}


def count_pods(obj: Json, store: Store) -> int:
    """Return how many pods `pods_of` would yield, without making any."""
    entry = _entry(obj, store)
    if entry.reader == "deployment":
        return _count(obj, "spec.replicas")
    return (_expected(obj, _gang(obj, ""), store).count or 0) * _count(obj, entry.gangs)


def pods_of(obj: Json, store: Store) -> Iterator[tuple[Json, Member | None]]:
    """Yield the pods of a workload that is in the store. One with no Member finds its gang as a real pod would."""
    meta, entry = obj["metadata"], _entry(obj, store)
    if entry.reader == "deployment":
        name, role = meta["name"], Role("", (), dig(obj, "spec", "template"))
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-new", "uid": meta["uid"]}
        for index in range(_count(obj, "spec.replicas")):
            pod = _pod(obj, role, f"{name}-{index}", owner, check=not index)
            pod["metadata"]["labels"]["pod-template-hash"] = "new"
            yield pod, None
        return
    for part in map(str, range(_count(obj, entry.gangs))) if entry.gangs else [""]:
        expected = _expected(obj, gang := _gang(obj, part), store)
        for role in (role for folded in expected.roles if folded.size for role in folded.unfolded()):
            for index in role.indices:
                pod, member = _member(obj, gang, role, index, store)
                yield stamped(pod, expected.stamps(role, index, pod["spec"]["priority"])), member


def with_priority(pod: Json, store: Store) -> Json:
    """Return the pod with the priority that admission would give it."""
    spec = pod["spec"]
    if spec.get("priority") is not None:
        return pod
    if name := spec.get("priorityClassName"):
        if not (found := store.get(PRIORITY_CLASS, "", name) or _BUILT_IN_CLASSES.get(name)):
            raise InputError(f"priorityClassName: there is no PriorityClass {name}; add it with -f")
    else:
        found = next((each for each in store.all(PRIORITY_CLASS) if each.get("globalDefault")), {})
    policy = spec.get("preemptionPolicy") or found.get("preemptionPolicy")
    return {**pod, "spec": {**spec, "priority": dig(found, "value") or 0, "preemptionPolicy": policy}}


def _entry(obj: Json, store: Store) -> Entry:
    entry = store.kinds.of(obj)
    assert entry is not None
    return entry


def _gang(obj: Json, part: str) -> GangId:
    meta = obj["metadata"]
    return GangId(meta["namespace"], obj["kind"], meta["name"], meta["uid"], part)


def _expected(obj: Json, gang: GangId, store: Store) -> ExpectedPods:
    """Return the pods of one gang. If it is too large, one pod of each role is enough to have it refused."""
    adapter = adapter_for(_entry(obj, store), store.kinds)
    expected = adapter.expected_pods(gang, [], lambda kind, name: store.get(kind, gang.namespace, name))
    if (expected.count or 0) <= names.MAX_GANG_SIZE:
        return expected
    roles = [replace(next(role.unfolded()), indices=role.indices[:1]) for role in expected.roles]
    return replace(expected, roles=roles)


def _member(obj: Json, gang: GangId, role: Role, index: int, store: Store) -> tuple[Json, Member | None]:
    meta, adapter = obj["metadata"], adapter_for(_entry(obj, store), store.kinds)
    owner = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "name": meta["name"], "uid": meta["uid"]}
    name = "-".join(filter(None, (gang.name, role.name, str(index))))
    pod = with_priority(_pod(obj, role, name, owner, check=index == role.indices[0]), store)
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


def _count(obj: Json, path: str) -> int:
    """Return the number at the path, which is 1 if there is none."""
    if (count := number(obj, *steps(path), default=1) if path else 1) > names.MAX_GANG_SIZE:
        raise InputError(f"{path}: {count} is over the limit of {names.MAX_GANG_SIZE}")
    return count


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
        "uid": f"{meta['uid'] or meta['namespace'] + '/' + obj['kind']}/{name}",
        "creationTimestamp": meta.get("creationTimestamp"),
        "labels": labels | (dig(role.template, "metadata", "labels") or {}),
        "annotations": dict(dig(role.template, "metadata", "annotations") or {}),
        "ownerReferences": [owner],
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": pod_meta, "spec": spec}
    if check:
        schema.check(pod)
    return pod
