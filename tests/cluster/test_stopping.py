"""A stopped gang does not fail, is told why, and queues again, whenever the operator dies."""

import os

import pytest

from huddle_operator import clock
from huddle_operator.admin.defrag import move
from huddle_operator.api import names
from huddle_operator.api.values import rfc3339
from huddle_operator.gangs.records import gang_key
from huddle_operator.kube.client import connect
from huddle_operator.kube.resources import EVENTS, JOBS
from huddle_operator.raw import dig
from tests.cluster.controllers import jobset, kueue, lws
from tests.cluster.controllers.base import holds
from tests.cluster.harness import custom, gated, job, pod, template
from tests.cluster.proxy import EVICTION, RECORD
from tests.cluster.test_controllers import in_condition, running_anew
from tests.cluster.test_faults import metric, proxy, restart, start, struck  # noqa: F401
from tests.cluster.test_queue import HIGH
from tests.cluster.test_trust import ALLOWED, DENIED, outcome, tenant  # noqa: F401

SUSPENSION, RESUMPTION = r"PATCH .*/jobs/low\?suspend$", r"PATCH .*/jobs/low\?resume$"
URGENT = pod("urgent", priorityClassName="high")


def fragile(name, size, **options):
    return job(name, size, job_spec={"backoffLimit": 0}, **options)


async def full_of(cluster, workload, size=2, **policy):
    """Runs the workload, called low, on all the nodes. Returns its pods."""
    await cluster.create(HIGH, custom("PlacementPolicy", "p", preemption=True, **policy))
    await cluster.add_tree(blocks=1, racks=1, nodes=size)
    await cluster.create(workload)
    return await cluster.running("low", size)


async def low(cluster):
    return await cluster.kube.get(JOBS, cluster.namespace, "low")


async def unmarked(cluster):
    async def check():
        found = await low(cluster)
        return names.STOPPED not in found["metadata"].get("labels", {}) and found

    return await cluster.until(check, "the mark to go")


async def told(cluster, kind, reason):
    async def check():
        about = f"involvedObject.kind={kind},reason={reason}"
        return await cluster.kube.items(EVENTS, cluster.namespace, fieldSelector=about)

    return (await cluster.until(check, f"an Event on the {kind}"))[0]["message"]


async def test_a_victim_is_spared_while_young_and_then_suspended_told_and_resumed(cluster, operator):
    first = await full_of(cluster, fragile("low", 2), minRunTime="4s")
    before = await metric(operator, "huddle_disturbances_total", cause="Preempted") or 0
    await cluster.create(URGENT)
    assert "minRunTime protects" in (await cluster.gang_in("urgent", "Waiting"))["message"]
    await cluster.bound("urgent", 1)
    await cluster.pods_when("low", 2, gated, "queued again")
    message = await told(cluster, "Job", "Preempted")
    assert f"{cluster.namespace}/urgent took its place" in message and "queued again" in message
    assert "urgent took its place" in (await cluster.huddle("explain", f"{cluster.namespace}/low")).stdout
    assert await metric(operator, "huddle_disturbances_total", cause="Preempted") == before + 1
    assert "Finished" not in str([each["message"] for each in await cluster.events()])

    await cluster.finish("urgent")
    await running_anew(cluster, "low", 2, first)
    assert not dig(await unmarked(cluster), "status", "failed")


@pytest.mark.parametrize("step", ["recorded", "suspended", "emptied", "taker deleted"])
@pytest.mark.extra
async def test_a_crash_leaves_nothing_suspended(cluster, proxy, step):  # noqa: F811
    operator = await start(cluster, proxy)
    first = await full_of(cluster, fragile("low", 2))
    await cluster.gang_in("low", "Bound")
    hold = proxy.hold if step in ("recorded", "emptied") else proxy.hold_reply
    fault = hold(RESUMPTION if step == "emptied" else SUSPENSION)
    taker = await cluster.create(URGENT)
    await struck(cluster, fault)
    if step == "taker deleted":
        await cluster.created("low", 0)
        operator.kill()
        await cluster.delete(*taker)
    await restart(cluster, proxy, operator, fault)
    if step != "taker deleted":
        await cluster.bound("urgent", 1)
        await cluster.finish("urgent")
    await running_anew(cluster, "low", 2, first)
    assert not dig(await unmarked(cluster), "status", "failed")
    assert not proxy.count(EVICTION)


@pytest.mark.extra
async def test_a_new_leader_does_not_count_a_suspension_again(cluster, proxy):  # noqa: F811
    operator = await start(cluster, proxy)
    await full_of(cluster, fragile("low", 2))
    await cluster.gang_in("low", "Bound")
    controllers = cluster.sandbox.control_plane.components["kube-controller-manager"]
    controllers.freeze()  # so that no pod is terminating when the next leader looks
    fault = proxy.hold_reply(SUSPENSION)
    await cluster.create(URGENT)
    await struck(cluster, fault)
    operator = await restart(cluster, proxy, operator, fault)
    assert "urgent took its place" in await told(cluster, "Job", "Preempted")
    controllers.thaw()
    await cluster.bound("urgent", 1)
    assert not await metric(operator, "huddle_disturbances_total", cause="Preempted")


async def test_a_victim_runs_on_if_its_taker_goes_before_anything_is_stopped(cluster, proxy):  # noqa: F811
    operator = await start(cluster, proxy)
    first = await full_of(cluster, fragile("low", 2))
    await cluster.gang_in("low", "Bound")
    fault = proxy.hold_reply(RECORD)  # the victim's Gang comes first
    taker = await cluster.create(URGENT)
    await struck(cluster, fault)
    operator.kill()
    await cluster.delete(*taker)
    await restart(cluster, proxy, operator, fault)

    async def spared():
        status = (await cluster.gang("low"))["status"]
        return status["phase"] == "Bound" and not status.get("stopped")

    await cluster.until(spared, "the notice to be taken back")
    assert await cluster.running("low", 2) == first


@pytest.mark.parametrize("user", ["does nothing", "suspends it too"])
async def test_release_resumes_what_only_huddle_has_suspended(cluster, proxy, user):  # noqa: F811
    operator = await start(cluster, proxy)
    await full_of(cluster, fragile("low", 2))
    fault = proxy.hold(RESUMPTION)
    await cluster.create(URGENT)
    await struck(cluster, fault)
    operator.kill()
    fault.drop()
    if user == "suspends it too":
        manifest = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": "low"},
            "spec": {"suspend": True},
        }
        await cluster.kubectl("apply", "--server-side", "--field-manager=user", "-f", "-", stdin=manifest)
    done = await cluster.huddle("release", f"{cluster.namespace}/low")
    assert done.returncode == 0, done.stderr
    assert (await unmarked(cluster))["spec"]["suspend"] == (user == "suspends it too")


async def test_a_budget_keeps_a_job_from_being_suspended(cluster, operator):
    first = await full_of(cluster, fragile("low", 2, labels={"app": "low"}))
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "low"}}}
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "b"},
        "spec": spec,
    }
    budgets = await cluster.create(budget)
    await cluster.kubectl("wait", "pdb/b", "--for=jsonpath={.status.disruptionsAllowed}=1")
    await cluster.create(URGENT)
    await cluster.gang_in("urgent", "Waiting")
    assert await cluster.running("low", 2) == first
    await cluster.delete(*budgets)
    await cluster.bound("urgent", 1)


async def test_a_jobset_and_a_job_of_kueues_are_stopped_at_the_top(cluster, operator):
    await cluster.start_controller(jobset.JobSetController())
    await cluster.start_controller(kueue.KueueController(gpus=80))
    first = await full_of(cluster, jobset.job_set("low", jobset.replicated(fragile("work", 1), 2)))
    await cluster.add_nodes("b1-r1-n3")
    await cluster.create(kueue.queued(fragile("admitted", 1)))
    admitted = await cluster.running("admitted", 1)

    await cluster.create(job("urgent", 3, priorityClassName="high"))
    await cluster.running("urgent", 3)
    await in_condition(cluster, kueue.WORKLOADS, "job-admitted", "Requeued", "Reactivated")
    assert "urgent took its place" in await told(cluster, "JobSet", "Preempted")
    await cluster.finish("urgent")
    await running_anew(cluster, "low", 2, first)
    await running_anew(cluster, "admitted", 1, admitted)


@pytest.mark.extra
async def test_a_leaderworkerset_is_told_although_it_owns_no_pod(cluster, operator):
    await cluster.start_controller(lws.LeaderWorkerSetController())
    await full_of(cluster, lws.leader_worker_set("low", 2, template(restartPolicy="Always")))
    await cluster.create(URGENT)
    assert "urgent took its place" in await told(cluster, "LeaderWorkerSet", "Preempted")


async def test_a_job_that_no_domain_fits_gives_its_quota_back_until_one_does(cluster, operator):
    # r1: [busy][ ]    r2: [busy][ ]
    await cluster.start_controller(kueue.KueueController(gpus=16))
    await cluster.add_tree(blocks=1, racks=2, nodes=2)
    await cluster.occupy("b1-r1-n1", "b1-r2-n1")
    await cluster.create(kueue.queued(fragile("rack", 2, annotations={names.REQUIRED_LEVEL: "rack"})))
    await cluster.gang_in("rack", "Waiting", "NoDomainFits")
    await cluster.create(kueue.queued(fragile("loose", 2)))
    await cluster.running("loose", 2)
    assert "goes back to Kueue" in await told(cluster, "Job", "QuotaReturned")

    await cluster.finish("loose")
    await cluster.finish("busy-b1-r1-n1")
    assert await cluster.bound("rack", 2) == ["b1-r1-n1", "b1-r1-n2"]
    assert not holds((await cluster.kube.get(JOBS, cluster.namespace, "rack"))["status"], "Failed")


async def test_the_marks_are_huddles_and_it_may_change_nothing_else(cluster, tenant):  # noqa: F811
    (made,) = await cluster.create(job("low", 1, job_spec={"suspend": True}))
    where, mark = (JOBS, cluster.namespace, "low"), {"labels": {names.STOPPED: made["metadata"]["uid"]}}
    assert await outcome(tenant.patch(*where, {"metadata": mark})) == DENIED
    async with connect(cluster.sandbox.operator_kubeconfig) as huddle:
        for patch in ({"metadata": mark}, {"spec": {"suspend": False}}):  # the suspension is the user's
            assert await outcome(huddle.patch(*where, patch)) == DENIED, patch
        await tenant.patch(*where, {"spec": {"suspend": False}})
        for patch in (
            {"spec": {"suspend": True}},
            {"spec": {"parallelism": 0}},
            {"metadata": {"labels": {"a": "b"}}},
        ):
            assert await outcome(huddle.patch(*where, patch)) == DENIED, patch
        assert await outcome(huddle.patch(*where, {"metadata": mark, "spec": {"suspend": True}})) == ALLOWED
    for patch in ({"metadata": {"labels": {"a": "b"}}}, {"metadata": {"labels": {names.STOPPED: None}}}):
        assert await outcome(tenant.patch(*where, patch)) == ALLOWED, patch


async def test_a_mover_finds_its_destination_held_across_a_change_of_leader(cluster, proxy):  # noqa: F811
    operator = await start(cluster, proxy)
    first = await full_of(cluster, fragile("low", 2))
    await cluster.gang_in("low", "Bound")
    await cluster.add_nodes("b1-r2-n1", "b1-r3-n1")  # worse than where it is, so it goes there only if held
    fault = proxy.hold(RESUMPTION)
    await move(cluster.kube, {gang_key(await cluster.gang("low")): ["b1-r2-n1", "b1-r3-n1"]})
    await struck(cluster, fault)
    operator.kill()
    await cluster.create(job("rival", 3))
    await cluster.created("rival", 3)
    await restart(cluster, proxy, operator, fault)
    moved = await running_anew(cluster, "low", 2, first)
    assert sorted(each["spec"]["nodeName"] for each in moved) == ["b1-r2-n1", "b1-r3-n1"]
    assert not (await cluster.gang_in("low", "Bound")).get("stopped")
    await cluster.gang_in("rival", "Waiting")


async def test_a_victim_comes_back_ahead_of_a_younger_gang(cluster, operator):
    first = await full_of(cluster, fragile("low", 2))
    born = first[0]["metadata"]["creationTimestamp"]
    await cluster.until(lambda: rfc3339(clock.now() - 1) > born, "a later second")
    await cluster.create(job("younger", 2))
    await cluster.gang_in("younger", "Waiting")
    await cluster.create(URGENT)
    await cluster.bound("urgent", 1)
    await cluster.pods_when("low", 2, gated, "queued again")
    status = await cluster.gang_in("low", "Waiting", "InsufficientCapacity")
    assert status["stopped"]["by"] == f"{cluster.namespace}/urgent"
    await cluster.finish("urgent")
    await running_anew(cluster, "low", 2, first)


async def test_pods_that_a_suspension_does_not_stop_are_evicted(cluster, tmp_path):
    """The PyTorchJob has no controller, so nothing obeys its suspension."""
    (tmp_path / "sitecustomize.py").write_text(
        "from huddle_operator.control.stopping import resuming\nresuming.PATIENCE = 1\n"
    )
    kind = await cluster.add_crd("kubeflow.org/v1", "PyTorchJob")
    head = {"apiVersion": kind.api_version, "kind": kind.kind}
    spec = {"pytorchReplicaSpecs": {"Worker": {"replicas": 1}}}
    (made,) = await cluster.create(head | {"metadata": {"name": "low"}, "spec": spec})
    marks = {"job-name": "low", "replica-type": "worker", "replica-index": "0"}
    worker = pod("low-0", labels={f"training.kubeflow.org/{key}": text for key, text in marks.items()})
    worker["metadata"]["ownerReferences"] = [head | {"name": "low", "uid": made["metadata"]["uid"]}]
    paths = filter(None, (str(tmp_path), os.environ.get("PYTHONPATH")))
    await cluster.start_operator(env={"PYTHONPATH": os.pathsep.join(paths)})
    await full_of(cluster, worker, size=1)
    await cluster.create(URGENT)
    await cluster.bound("urgent", 1)

    async def resumed():
        return dig(await cluster.kube.get(kind, cluster.namespace, "low"), "spec", "runPolicy") == {
            "suspend": False
        }

    await cluster.until(resumed, "the PyTorchJob to be resumed")
