"""Huddle places the workloads of JobSet, LeaderWorkerSet and Kueue, whose controllers are doubles."""

import pytest

from huddle_operator.kube.resources import JOBS
from tests.cluster.controllers import jobset, kueue, lws
from tests.cluster.controllers.base import condition, holds, label
from tests.cluster.harness import job, racks, template

pytestmark = pytest.mark.extra


async def status_when(cluster, resource, name, test, what):
    """Waits until the status of the object called NAME or NAME-... passes the test. Returns the object."""

    async def check():
        for each in await cluster.kube.items(resource, cluster.namespace):
            if f"{each['metadata']['name']}-".startswith(f"{name}-") and test(each.get("status", {})):
                return each
        return None

    return await cluster.until(check, f"{name} to be {what}")


async def in_condition(cluster, resource, name, kind, reason=None):
    def test(status):
        return holds(status, kind) and reason in (None, condition(status, kind)["reason"])

    return await status_when(cluster, resource, name, test, f"{kind} {reason or ''}")


async def change(cluster, resource, name, **spec):
    await cluster.kube.patch(resource, cluster.namespace, name, {"spec": spec})


async def running_anew(cluster, name, count, old):
    """Waits until that many pods run that are not among `old`."""
    uids = {each["metadata"]["uid"] for each in old}

    def is_new(pod):
        return pod["status"]["phase"] == "Running" and pod["metadata"]["uid"] not in uids

    return await cluster.pods_when(name, count, is_new, "replaced")


async def test_a_jobset_is_placed_at_its_start_its_restart_and_its_resumption(cluster, operator):
    await cluster.start_controller(jobset.JobSetController())
    await cluster.add_tree(blocks=1, racks=2, nodes=3)
    head = jobset.replicated(job("head", 1, job_spec={"backoffLimit": 0}))
    workers = jobset.replicated(job("work", 1), 2, dependsOn=[{"name": "head", "status": "Ready"}])
    policy = {"maxRestarts": 1, "restartStrategy": "BlockingRecreate"}
    await cluster.create(jobset.job_set("train", head, workers, failurePolicy=policy))
    first = await cluster.running("train", 3)
    assert racks(await cluster.bound("train", 3)) == 1
    assert sorted(label(each, jobset.PREFIX + "job-global-index") for each in first) == ["0", "1", "2"]

    await cluster.finish("train-head", exit_code=1)
    second = await running_anew(cluster, "train", 3, first)
    assert {label(each, jobset.ATTEMPT) for each in second} == {"1"}

    await change(cluster, jobset.JOB_SETS, "train", suspend=True)
    await cluster.created("train", 0)
    await change(cluster, jobset.JOB_SETS, "train", suspend=False)
    await running_anew(cluster, "train", 3, second)

    await cluster.finish("train")
    done = await in_condition(cluster, jobset.JOB_SETS, "train", "Completed")
    assert done["status"]["restarts"] == 1


async def test_a_leaderworkerset_is_placed_at_its_start_its_restart_and_its_rollout(cluster, operator):
    await cluster.start_controller(lws.LeaderWorkerSetController())
    await cluster.add_tree(blocks=1, racks=3, nodes=2)
    surging = {"rollingUpdateConfiguration": {"maxUnavailable": 0, "maxSurge": 1}}
    spec = {"replicas": 2, "startupPolicy": "LeaderReady", "rolloutStrategy": surging}
    await cluster.create(lws.leader_worker_set("serve", 2, template(restartPolicy="Always"), **spec))
    first = await cluster.running("serve", 4)
    assert [racks(await cluster.bound(group, 2)) for group in ("serve-0", "serve-1")] == [1, 1]
    indices = {(label(each, lws.GROUP), label(each, lws.WORKER)) for each in first}
    assert indices == {("0", "0"), ("0", "1"), ("1", "0"), ("1", "1")}

    await cluster.delete(*await cluster.pods("serve-0-1"))
    await running_anew(cluster, "serve-0", 2, first)

    revised = {"workerTemplate": {"metadata": {"labels": {"version": "2"}}}}
    await change(cluster, lws.LEADER_WORKER_SETS, "serve", leaderWorkerTemplate=revised)
    await cluster.created("serve-2", 2)
    rolled_out = {"replicas": 2, "readyReplicas": 2, "updatedReplicas": 2}.items()
    await status_when(cluster, lws.LEADER_WORKER_SETS, "serve", lambda s: rolled_out <= s.items(), "updated")

    await change(cluster, lws.LEADER_WORKER_SETS, "serve", replicas=1)
    left = await cluster.created("serve", 2)
    assert {(label(each, lws.GROUP), label(each, "version")) for each in left} == {("0", "2")}
    assert label(left[0], lws.REVISION) != label(first[0], lws.REVISION)


async def test_what_kueue_admits_preempts_and_requeues_is_placed(cluster, operator):
    await cluster.start_controller(jobset.JobSetController())
    await cluster.start_controller(kueue.KueueController(gpus=16, priority_classes={"high": 100}))
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    await cluster.create(kueue.queued(job("low", 2, job_spec={"backoffLimit": 0})))
    first = await cluster.running("low", 2)
    assert label(first[0], kueue.PREFIX + "podset") == "main"

    urgent = jobset.job_set("urgent", jobset.replicated(job("work", 2)))
    await cluster.create(kueue.queued(urgent, priority_class="high"))
    await cluster.running("urgent", 2)
    await in_condition(cluster, kueue.WORKLOADS, "job-low", "Evicted", "Preempted")

    workload = await in_condition(cluster, kueue.WORKLOADS, "jobset-urgent", "PodsReady")
    await change(cluster, kueue.WORKLOADS, workload["metadata"]["name"], active=False)
    await running_anew(cluster, "low", 2, first)
    await change(cluster, kueue.WORKLOADS, workload["metadata"]["name"], active=True)
    await cluster.running("urgent", 2)


async def test_kueue_undoes_a_suspension_and_gives_up_on_pods_that_are_never_ready(cluster):
    controller = kueue.KueueController(gpus=16, backoff_base=0, backoff_limit=1)
    await cluster.start_controller(controller)
    await cluster.create(kueue.queued(job("train", 2)))
    await cluster.created("train", 2)

    async def is_resumed():
        return not (await cluster.kube.get(JOBS, cluster.namespace, "train"))["spec"]["suspend"]

    await change(cluster, JOBS, "train", suspend=True)
    await cluster.until(is_resumed, "Kueue to resume the Job")

    controller.pods_ready_timeout = 0
    await change(cluster, JOBS, "train", backoffLimit=0)  # any change makes Kueue look again
    reason = "DeactivatedDueToRequeuingLimitExceeded"
    workload = await in_condition(cluster, kueue.WORKLOADS, "job-train", "Evicted", reason)
    assert not workload["spec"]["active"]
    await cluster.created("train", 0)
