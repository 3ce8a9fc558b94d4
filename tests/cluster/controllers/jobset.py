"""A double of the JobSet controller, after kubernetes-sigs/jobset at commit 08dfbdfd.

It leaves out exclusive placement, `startupPolicy`, the headless Service, volume claims, the time to live,
message patterns in failure rules, validation, and all that is behind a feature gate.
"""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

from huddle_operator.kube.resources import JOBS, Resource
from huddle_operator.raw import Json, dig
from tests.cluster.controllers.base import (
    Controller,
    Key,
    child_of,
    clear_condition,
    condition,
    holds,
    label,
    marked,
    set_condition,
    sha1,
)

JOB_SETS = Resource("jobset.x-k8s.io", "v1alpha2", "jobsets", "JobSet")
PREFIX = "jobset.sigs.k8s.io/"
NAME, ROLE, ATTEMPT = (PREFIX + key for key in ("jobset-name", "replicatedjob-name", "restart-attempt"))
_OWN_NAME = "jobset.sigs.k8s.io/jobset-controller"
_RESTARTING = "RestartingJobSet"


def job_set(name: str, *roles: Json, **spec: Any) -> Json:
    """Returns a JobSet of the replicated jobs `roles`."""
    spec = {"replicatedJobs": list(roles), **spec}
    return {"apiVersion": JOB_SETS.api_version, "kind": "JobSet", "metadata": {"name": name}, "spec": spec}


def replicated(job: Json, replicas: int = 1, **fields: Any) -> Json:
    """Returns a replicated job with the name and spec of a Job."""
    return {
        "name": job["metadata"]["name"],
        "replicas": replicas,
        "template": {"spec": job["spec"]},
        **fields,
    }


def pods_at_once(job_spec: Json) -> int:
    parallelism = job_spec.get("parallelism", 1)
    return min(parallelism, job_spec.get("completions", parallelism))


def all_jobs_ready(spec: Json, status: Json) -> bool:
    ready = sum(each["ready"] + each["succeeded"] for each in status.get("replicatedJobsStatus", ()))
    return ready == sum(role["replicas"] for role in spec["replicatedJobs"])


class JobSetController(Controller):
    kinds = (JOB_SETS,)
    watched = ((JOB_SETS, ""), (JOBS, NAME))
    admitted = ((JOB_SETS, ""),)

    def admit(self, obj: Json) -> None:
        obj["spec"].setdefault("successPolicy", {"operator": "All"})
        obj["spec"].setdefault("startupPolicy", {"startupPolicyOrder": "AnyOrder"})
        for role in obj["spec"]["replicatedJobs"]:
            role.setdefault("replicas", 1)
            role.setdefault("groupName", "default")
            role["template"]["spec"].setdefault("completionMode", "Indexed")
            role["template"]["spec"]["template"]["spec"].setdefault("restartPolicy", "OnFailure")

    def keys(self, obj: Json) -> Iterable[Key]:
        meta = obj["metadata"]
        if name := meta["name"] if obj["kind"] == "JobSet" else label(obj, NAME):
            yield Key("JobSet", meta["namespace"], name)

    async def reconcile(self, key: Key) -> None:
        obj = await self.kube.get(JOB_SETS, key.namespace, key.name)
        jobs = await self.owned(JOBS, key, obj, f"{NAME}={key.name}")
        if not obj or "deletionTimestamp" in obj["metadata"]:
            return
        if obj["spec"].get("managedBy", _OWN_NAME) != _OWN_NAME:
            return
        status = {"restarts": 0} | copy.deepcopy(obj.get("status", {}))
        current = [job for job in jobs if int(label(job, ATTEMPT)) >= status["restarts"]]
        earlier = [job for job in jobs if job not in current]
        status["replicatedJobsStatus"] = [_count(role, current) for role in obj["spec"]["replicatedJobs"]]
        if status.get("terminalState"):
            for job in filter(_is_active, current):
                await self.delete(JOBS, job, "Foreground")
        else:
            for job in earlier:
                await self.delete(JOBS, job, "Foreground")
            if not _apply_policies(obj["spec"], status, current):
                await self._create_jobs(obj, status, jobs, restarting=bool(earlier))
                await self._suspend_or_resume(obj["spec"], status, list(filter(_is_active, current)))
        await self.write_status(JOB_SETS, obj, status)

    async def _create_jobs(self, obj: Json, status: Json, jobs: list[Json], *, restarting: bool) -> None:
        """A new Job waits for the old one of its name to go, or with `BlockingRecreate` for all old ones."""
        if restarting and dig(obj, "spec", "failurePolicy", "restartStrategy") == "BlockingRecreate":
            return
        taken = {job["metadata"]["name"] for job in jobs}
        for role in _startable(obj["spec"], status):
            for index in range(role["replicas"]):
                job = _child(obj, role, index, status["restarts"])
                if job["metadata"]["name"] not in taken:
                    await self.kube.create(JOBS, job)

    async def _suspend_or_resume(self, spec: Json, status: Json, active: list[Json]) -> None:
        if spec.get("suspend"):
            for job in active:
                if not job["spec"]["suspend"]:
                    await self.kube.update(JOBS, job | {"spec": job["spec"] | {"suspend": True}})
            set_condition(status, "Suspended", True, "SuspendedJobs")
            clear_condition(status, _RESTARTING, "JobSetSuspended")
            return
        for role in _startable(spec, status):
            for job in active:
                if label(job, ROLE) == role["name"] and job["spec"]["suspend"]:
                    await self._resume(job, role["template"]["spec"]["template"])
        clear_condition(status, "Suspended", "ResumeJobs")

    async def _resume(self, job: Json, template: Json) -> None:
        """Resumes a Job with what its template has gained. A Job with a start time would refuse that."""
        job = await self.write_status(JOBS, job, {k: v for k, v in job["status"].items() if k != "startTime"})
        gained = (dig(template, "metadata", key) or {} for key in ("labels", "annotations"))
        merged = marked(job["spec"]["template"], *gained)
        pod = merged["spec"]
        pod["nodeSelector"] = pod.get("nodeSelector", {}) | template["spec"].get("nodeSelector", {})
        for key in ("tolerations", "schedulingGates"):
            had = pod.get(key, [])
            pod[key] = had + [each for each in template["spec"].get(key, ()) if each not in had]
        await self.kube.update(JOBS, job | {"spec": job["spec"] | {"suspend": False, "template": merged}})


def _is_active(job: Json) -> bool:
    return not (holds(job["status"], "Complete") or holds(job["status"], "Failed"))


def _count(role: Json, jobs: list[Json]) -> Json:
    """Returns a replicated job's status, which counts Jobs and not pods."""
    own = [job for job in jobs if label(job, ROLE) == role["name"]]
    active = [(job["spec"], job["status"]) for job in own if _is_active(job)]
    return {
        "name": role["name"],
        "ready": sum(now.get("ready", 0) + now.get("succeeded", 0) >= pods_at_once(s) for s, now in active),
        "active": sum(now.get("active", 0) > 0 for _, now in active),
        "suspended": sum(spec["suspend"] for spec, _ in active),
        "succeeded": sum(holds(job["status"], "Complete") for job in own),
        "failed": sum(holds(job["status"], "Failed") for job in own),
    }


def _startable(spec: Json, status: Json) -> Iterator[Json]:
    """Yields the replicated jobs whose `dependsOn` is met."""
    replicas = {role["name"]: role["replicas"] for role in spec["replicatedJobs"]}
    reached = {}
    for each in status["replicatedJobsStatus"]:
        reached[each["name"], "Complete"] = each["succeeded"]
        reached[each["name"], "Ready"] = each["succeeded"] + each["ready"] + each["failed"]
    for role in spec["replicatedJobs"]:
        if all(reached[on["name"], on["status"]] == replicas[on["name"]] for on in role.get("dependsOn", ())):
            yield role


def _apply_policies(spec: Json, status: Json, jobs: list[Json]) -> bool:
    """Restarts, fails or completes the JobSet in its status. Returns whether it did."""
    if not spec.get("suspend") and all_jobs_ready(spec, status):
        clear_condition(status, _RESTARTING, "JobsReady")
    if failed := [job for job in jobs if holds(job["status"], "Failed")]:
        _restart_or_fail(spec.get("failurePolicy"), status, failed)
        return True
    policy = spec["successPolicy"]
    roles = [role for role in spec["replicatedJobs"] if _targets(policy, role["name"])]
    wanted = 1 if policy["operator"] == "Any" else sum(role["replicas"] for role in roles)
    done = sum(holds(job["status"], "Complete") and _targets(policy, label(job, ROLE)) for job in jobs)
    if done and done >= wanted:
        _end(status, "Completed", "AllJobsCompleted")
    return "terminalState" in status


def _targets(rule: Json, role: str) -> bool:
    return role in (rule.get("targetReplicatedJobs") or [role])


def _applies(rule: Json, job: Json) -> bool:
    reason = condition(job["status"], "Failed")["reason"]
    return _targets(rule, label(job, ROLE)) and reason in (rule.get("onJobFailureReasons") or [reason])


def _restart_or_fail(policy: Json | None, status: Json, failed: list[Json]) -> None:
    if policy is None:
        _end(status, "Failed", "FailedJobs")
        return
    rule = next((each for each in policy.get("rules", ()) if any(_applies(each, j) for j in failed)), {})
    action, counted = rule.get("action", "RestartJobSet"), status.get("restartsCountTowardsMax", 0)
    if action == "FailJobSet":
        _end(status, "Failed", "FailJobSetFailurePolicyAction")
    elif action == "RestartJobSet" and counted >= policy.get("maxRestarts", 0):
        _end(status, "Failed", "ReachedMaxRestarts")
    else:
        status["restarts"] += 1
        status["restartsCountTowardsMax"] = counted + (action == "RestartJobSet")
        reason = f"FailurePolicy_{rule['name']}" if rule else "DefaultFailurePolicy"
        set_condition(status, _RESTARTING, True, reason)


def _end(status: Json, state: str, reason: str) -> None:
    status["terminalState"] = state
    set_condition(status, state, True, reason)
    clear_condition(status, _RESTARTING, f"JobSet{state}")


def _child(obj: Json, role: Json, index: int, attempt: int) -> Json:
    meta, roles = obj["metadata"], obj["spec"]["replicatedJobs"]
    name, before = f"{meta['name']}-{role['name']}-{index}", roles[: roles.index(role)]

    def jobs_in(some: list[Json], group: str = "") -> int:
        return sum(each["replicas"] for each in some if group in ("", each["groupName"]))

    values = {
        "jobset-name": meta["name"],
        "jobset-uid": meta["uid"],
        "restart-attempt": attempt,
        "replicatedjob-name": role["name"],
        "replicatedjob-replicas": role["replicas"],
        "job-index": index,
        "job-key": sha1(f"{meta['namespace']}/{name}"),
        "global-replicas": jobs_in(roles),
        "job-global-index": jobs_in(before) + index,
        "group-name": role["groupName"],
        "group-replicas": jobs_in(roles, role["groupName"]),
        "job-group-index": jobs_in(before, role["groupName"]) + index,
    }
    marks = {PREFIX + key: str(value) for key, value in values.items()}
    job = marked(copy.deepcopy(role["template"]), marks, marks)
    job["metadata"] |= child_of(obj, name)
    job["spec"]["template"] = marked(job["spec"]["template"], marks, marks)
    job["spec"]["template"]["spec"]["subdomain"] = meta["name"]
    job["spec"]["suspend"] = bool(obj["spec"].get("suspend"))
    return job
