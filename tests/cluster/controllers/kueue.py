"""A double of Kueue for Jobs and JobSets, after kubernetes-sigs/kueue at commit ff69552e.

Each job with a queue name gets a Workload object, and runs only while that Workload is admitted. To evict
a job, Kueue marks its Workload, suspends the job, and takes the quota back once no pod is active.

Every queue name leads to one ClusterQueue, which has a quota of GPUs and preempts lower priorities. The
constructor's arguments stand for Kueue's configuration and its other objects. The double leaves out
flavors' node labels, cohorts, admission checks, topology, partial admission, reclaimable pods, finalizers,
Events, and the messages of conditions.
"""

import copy
import time
from collections.abc import Iterable, Mapping
from datetime import datetime

from huddle_operator.kube.resources import JOBS, Resource
from huddle_operator.raw import Json, dig
from huddle_operator.sandbox.nodes import GPU
from tests.cluster.controllers.base import (
    Controller,
    Key,
    child_of,
    clear_condition,
    condition,
    controller_of,
    holds,
    label,
    marked,
    set_condition,
    sha1,
    timestamp,
)
from tests.cluster.controllers.jobset import JOB_SETS, all_jobs_ready, pods_at_once

WORKLOADS = Resource("kueue.x-k8s.io", "v1beta2", "workloads", "Workload")
PREFIX = "kueue.x-k8s.io/"
QUEUE_NAME, PRIORITY_CLASS = PREFIX + "queue-name", PREFIX + "priority-class"
CLUSTER_QUEUE = "cluster-queue"
_PRIORITY_CLASSES = Resource("scheduling.k8s.io", "v1", "priorityclasses", "PriorityClass")
_JOB_KINDS = {"Job": JOBS, "JobSet": JOB_SETS}
_QUEUE = Key("ClusterQueue", "", CLUSTER_QUEUE)
_LONGEST_BACKOFF = 3600


def queued(job: Json, priority_class: str = "") -> Json:
    """Returns the Job or JobSet with a queue name, and with a WorkloadPriorityClass if one is named."""
    return marked(
        job, {QUEUE_NAME: "queue"} | ({PRIORITY_CLASS: priority_class} if priority_class else {}), {}
    )


class KueueController(Controller):
    kinds = (WORKLOADS, JOB_SETS)
    watched = ((WORKLOADS, ""), (JOBS, QUEUE_NAME), (JOB_SETS, QUEUE_NAME))
    admitted = ((JOBS, QUEUE_NAME), (JOB_SETS, QUEUE_NAME))

    def __init__(
        self,
        gpus: int,
        *,
        priority_classes: Mapping[str, int] = {},
        pods_ready_timeout: float = 1800,
        backoff_base: float = 60,
        backoff_limit: int | None = None,
    ) -> None:
        """`gpus` is the quota. The last three arguments are those of `waitForPodsReady`, in seconds.

        They may be changed while the double runs. Kubernetes stores whole seconds, so a wait can end up to
        a second early.
        """
        super().__init__()
        self._quota, self._priority_classes = gpus, priority_classes
        self.pods_ready_timeout = pods_ready_timeout
        self.backoff_base, self.backoff_limit = backoff_base, backoff_limit

    def admit(self, obj: Json) -> None:
        obj["spec"]["suspend"] = True

    def keys(self, obj: Json) -> Iterable[Key]:
        meta = obj["metadata"]
        if obj["kind"] != WORKLOADS.kind:
            return [Key(obj["kind"], meta["namespace"], meta["name"])]
        owner = controller_of(obj)
        return [Key(owner["kind"], meta["namespace"], owner["name"]), _QUEUE] if owner else [_QUEUE]

    async def reconcile(self, key: Key) -> None:
        if key == _QUEUE:
            await self._schedule()
            return
        job = await self.kube.get(_JOB_KINDS[key.kind], key.namespace, key.name)
        workload = next(iter(await self.owned(WORKLOADS, key, job)), None)
        if not job or holds(dig(workload, "status"), "Finished"):
            return
        if outcome := _outcome(job):
            if workload:
                status = _status_of(workload)
                set_condition(status, "Finished", True, outcome)
                await self.write_status(WORKLOADS, workload, status)
        elif workload and _counts(workload["spec"]["podSets"]) == _counts(_pod_sets(job)):
            await self._follow(key, job, workload)
        else:
            await self._replace_workload(await self._stop(job, workload), workload)

    # One job

    async def _replace_workload(self, job: Json, old: Json | None) -> None:
        """Gives a stopped job a Workload of its present size. One that holds quota cannot be changed."""
        if old and holds(old.get("status"), "QuotaReserved"):
            await self.delete(WORKLOADS, old, "Background")
        elif old:
            await self.kube.update(WORKLOADS, old | {"spec": old["spec"] | {"podSets": _pod_sets(job)}})
        elif not _is_active(job):
            meta = job["metadata"]
            name = f"{job['kind'].lower()}-{meta['name']}-{sha1(meta['uid'])[:5]}"
            spec = {"active": True, "queueName": label(job, QUEUE_NAME), "podSets": _pod_sets(job)}
            workload = {
                "apiVersion": WORKLOADS.api_version,
                "kind": WORKLOADS.kind,
                "metadata": child_of(job, name) | {"labels": {PREFIX + "job-uid": meta["uid"]}},
                "spec": spec | await self._priority(job),
            }
            await self.kube.create(WORKLOADS, workload)

    async def _priority(self, job: Json) -> Json:
        if name := label(job, PRIORITY_CLASS):
            reference = {"group": WORKLOADS.group, "kind": "WorkloadPriorityClass", "name": name}
            return {"priority": self._priority_classes[name], "priorityClassRef": reference}
        for pod_set in _pod_sets(job):
            if name := pod_set["template"]["spec"].get("priorityClassName"):
                found = await self.kube.request("GET", _PRIORITY_CLASSES.path(None, name))
                reference = {"group": _PRIORITY_CLASSES.group, "kind": "PriorityClass", "name": name}
                return {"priority": found["value"], "priorityClassRef": reference}
        return {"priority": 0}

    async def _follow(self, key: Key, job: Json, workload: Json) -> None:
        """Brings the Workload's status up to date, and then starts or stops the job as that says."""
        status = _status_of(workload)
        _note_readiness(job, status)
        if not workload["spec"].get("active", True):
            _deactivate(status)
        elif holds(status, "DeactivationTarget"):
            await self.kube.update(WORKLOADS, workload | {"spec": workload["spec"] | {"active": False}})
            return
        else:
            self._requeue(key, status)
            self._time_out(key, status)
        workload = await self.write_status(WORKLOADS, workload, status)
        if holds(status, "Admitted") and not holds(status, "Evicted"):
            if job["spec"].get("suspend"):  # whoever suspended it
                await self._start(job, workload)
        elif not _is_active(await self._stop(job, workload)) and holds(status, "QuotaReserved"):
            await self.write_status(WORKLOADS, workload, _without_quota(_status_of(workload)))

    def _time_out(self, key: Key, status: Json) -> None:
        """Evicts a job whose pods have taken too long to become ready, or to become ready again."""
        if not holds(status, "Admitted") or holds(status, "PodsReady") or holds(status, "Evicted"):
            return
        recovering = condition(status, "PodsReady")["reason"] == "WaitForRecovery"
        since = condition(status, "PodsReady" if recovering else "Admitted")["lastTransitionTime"]
        count = (dig(status, "requeueState", "count") or 0) + 1
        if (left := _seconds_until(since) + self.pods_ready_timeout) > 0:
            self.wake_after(key, left)
        elif self.backoff_limit is not None and count > self.backoff_limit:
            set_condition(status, "DeactivationTarget", True, "RequeuingLimitExceeded")
        else:
            backoff = min(self.backoff_base * 2 ** (count - 1), _LONGEST_BACKOFF)
            status["requeueState"] = {"count": count, "requeueAt": timestamp(time.time() + backoff)}
            set_condition(status, "Evicted", True, "PodsReadyTimeout")

    def _requeue(self, key: Key, status: Json) -> None:
        """Puts an evicted Workload back in the queue, if it was reactivated or its back-off is over."""
        requeued, due = condition(status, "Requeued"), dig(status, "requeueState", "requeueAt")
        if requeued.get("status") != "False":
            return
        if due and (left := _seconds_until(due)) > 0:
            self.wake_after(key, left)
        elif requeued["reason"] == "Deactivated":
            set_condition(status, "Requeued", True, "Reactivated")
        elif requeued["reason"] in ("PodsReadyTimeout", "AdmissionCheck"):
            status.get("requeueState", {}).pop("requeueAt", None)
            set_condition(status, "Requeued", True, "BackoffFinished")

    async def _start(self, job: Json, workload: Json) -> None:
        queues = {"local-queue-name": workload["spec"]["queueName"], "cluster-queue-name": CLUSTER_QUEUE}
        for name, (_, spec) in _job_specs(job).items():
            labels = {PREFIX + key: value for key, value in (queues | {"podset": name}).items()}
            annotations = {PREFIX + "workload": workload["metadata"]["name"]}
            spec["template"] = marked(spec["template"], labels, annotations)
        job["spec"]["suspend"] = False
        await self.kube.update(_JOB_KINDS[job["kind"]], job)

    async def _stop(self, job: Json, workload: Json | None) -> Json:
        """Suspends the job, and takes from its templates what `_start` added. Returns the current job."""
        resource = _JOB_KINDS[job["kind"]]
        if not job["spec"].get("suspend"):
            job = await self.kube.update(resource, job | {"spec": job["spec"] | {"suspend": True}})
        if resource == JOBS:  # a Job with a start time refuses a change of its template
            status = {key: value for key, value in job["status"].items() if key != "startTime"}
            job = await self.write_status(JOBS, job, status)
        restored = copy.deepcopy(job)
        specs = _job_specs(restored)
        for pod_set in dig(workload, "spec", "podSets") or ():
            if pod_set["name"] in specs:
                specs[pod_set["name"]][1]["template"]["metadata"] = pod_set["template"].get("metadata", {})
        return job if restored == job else await self.kube.update(resource, restored)

    # The queue

    async def _schedule(self) -> None:
        """Admits Workloads by priority and then age. One that does not fit keeps no other out."""
        live = [
            each for each in await self.kube.items(WORKLOADS) if not holds(each.get("status"), "Finished")
        ]
        holders = [each for each in live if holds(each.get("status"), "QuotaReserved")]
        free = self._quota - sum(map(_gpus, holders))
        for workload in sorted(filter(_is_pending, live), key=_place_in_queue):
            status, victims = _status_of(workload), _victims(workload, holders, free)
            if _gpus(workload) <= free:
                await self.write_status(WORKLOADS, workload, _with_quota(workload))
                return  # the write brings the next turn
            reason = "ExceedsMaxQuota" if _gpus(workload) > self._quota else "WaitingForQuota"
            set_condition(
                status, "QuotaReserved", False, "WaitingForPreemptedWorkloads" if victims else reason
            )
            set_condition(status, "Admitted", False, "NoReservation")
            await self.write_status(WORKLOADS, workload, status)
            for victim in victims:
                if not holds(status := _status_of(victim), "Evicted"):
                    set_condition(status, "Evicted", True, "Preempted")
                    set_condition(status, "Preempted", True, "InClusterQueue")
                    await self.write_status(WORKLOADS, victim, status)
            if victims:
                return


# Jobs and JobSets


def _job_specs(job: Json) -> dict[str, tuple[int, Json]]:
    """Returns, by the name of each pod set, how many Jobs it has and their spec."""
    if job["kind"] == "Job":
        return {"main": (1, job["spec"])}
    return {r["name"]: (r["replicas"], r["template"]["spec"]) for r in job["spec"]["replicatedJobs"]}


def _pod_sets(job: Json) -> list[Json]:
    return [
        {"name": name, "count": jobs * pods_at_once(spec), "template": spec["template"]}
        for name, (jobs, spec) in _job_specs(job).items()
    ]


def _counts(pod_sets: list[Json]) -> dict[str, int]:
    return {each["name"]: each["count"] for each in pod_sets}


def _is_active(job: Json) -> bool:
    """Returns whether the job has pods. Terminating pods do not count."""
    status = job.get("status", {})
    return any(each.get("active") for each in (status, *status.get("replicatedJobsStatus", ())))


def _outcome(job: Json) -> str:
    if holds(job.get("status"), "Complete" if job["kind"] == "Job" else "Completed"):
        return "Succeeded"
    return "Failed" if holds(job.get("status"), "Failed") else ""


def _pods_are_ready(job: Json) -> bool:
    status = job.get("status", {})
    if job["kind"] == "JobSet":
        return all_jobs_ready(job["spec"], status)
    uncounted = dig(status, "uncountedTerminatedPods", "succeeded") or ()
    return status.get("ready", 0) + status.get("succeeded", 0) + len(uncounted) >= pods_at_once(job["spec"])


# Workloads


def _status_of(workload: Json) -> Json:
    return copy.deepcopy(workload.get("status", {}))


def _seconds_until(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp() - time.time()


def _note_readiness(job: Json, status: Json) -> None:
    before = condition(status, "PodsReady").get("reason", "WaitForStart")
    if not holds(status, "Admitted"):
        set_condition(status, "PodsReady", False, "WaitForStart")
    elif _pods_are_ready(job):
        recovered = before in ("WaitForRecovery", "Recovered")
        set_condition(status, "PodsReady", True, "Recovered" if recovered else "Started")
    else:
        set_condition(status, "PodsReady", False, before if before == "WaitForStart" else "WaitForRecovery")


def _deactivate(status: Json) -> None:
    cause = condition(status, "DeactivationTarget").get("reason")
    if not holds(status, "Evicted"):
        set_condition(status, "Evicted", True, f"DeactivatedDueTo{cause}" if cause else "Deactivated")
    status["conditions"] = [each for each in status["conditions"] if each["type"] != "DeactivationTarget"]
    status.pop("requeueState", None)


def _gpus_in(pod_set: Json) -> int:
    containers = pod_set["template"]["spec"]["containers"]
    return pod_set["count"] * sum(int(dig(each, "resources", "limits", GPU) or 0) for each in containers)


def _gpus(workload: Json) -> int:
    return sum(map(_gpus_in, workload["spec"]["podSets"]))


def _with_quota(workload: Json) -> Json:
    """Returns the status of the Workload once it is admitted."""
    status = _status_of(workload)
    assignments = [
        {
            "name": each["name"],
            "count": each["count"],
            "flavors": {GPU: "default"},
            "resourceUsage": {GPU: str(_gpus_in(each))},
        }
        for each in workload["spec"]["podSets"]
    ]
    status["admission"] = {"clusterQueue": CLUSTER_QUEUE, "podSetAssignments": assignments}
    for kind in ("QuotaReserved", "Admitted"):
        set_condition(status, kind, True, kind)
    for kind in ("Evicted", "Preempted"):
        clear_condition(status, kind, "QuotaReserved")
    return status


def _without_quota(status: Json) -> Json:
    """Returns the status of an evicted Workload once its pods have gone."""
    reason = condition(status, "Evicted")["reason"]
    set_condition(status, "Requeued", reason in ("Preempted", "NodeFailures"), reason)
    set_condition(status, "QuotaReserved", False, "PendingEvaluation")
    set_condition(status, "Admitted", False, "NoReservation")
    del status["admission"]
    return status


def _is_pending(workload: Json) -> bool:
    status = workload.get("status")
    held_back = condition(status, "Requeued").get("status") == "False"
    return workload["spec"].get("active", True) and not holds(status, "QuotaReserved") and not held_back


def _place_in_queue(workload: Json) -> tuple[int, str]:
    """A time-out sends a Workload to the back of its priority. After any other eviction it keeps its age."""
    evicted = condition(workload.get("status"), "Evicted")
    timed_out = evicted.get("reason") in ("PodsReadyTimeout", "AdmissionCheck")
    since = evicted["lastTransitionTime"] if timed_out else workload["metadata"]["creationTimestamp"]
    return -workload["spec"]["priority"], since


def _victims(workload: Json, holders: list[Json], free: int) -> list[Json]:
    """Returns Workloads of lower priority whose quota makes room, or none if they cannot."""

    def order(holder: Json) -> tuple[bool, int, float]:
        """Those that are already leaving go first, then the lowest priority, then the newest."""
        age = -_seconds_until(condition(holder["status"], "QuotaReserved")["lastTransitionTime"])
        return not holds(holder["status"], "Evicted"), holder["spec"]["priority"], age

    short, victims = _gpus(workload) - free, []
    for holder in sorted(holders, key=order):
        if short > 0 and holder["spec"]["priority"] < workload["spec"]["priority"]:
            victims.append(holder)
            short -= _gpus(holder)
    for victim in victims[::-1]:
        if short + _gpus(victim) <= 0:  # the later victims have made this one needless
            victims.remove(victim)
            short += _gpus(victim)
    return victims if short <= 0 else []
