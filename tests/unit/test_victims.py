"""What `plan` and `defrag` say of victims and movers, and the budget check before a suspension."""

import json

import pytest

from huddle_operator.api import names, values
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.evictable import pods_to_evict
from huddle_operator.cache.snapshot import snapshot_of
from huddle_operator.cache.suspendable import by_workload
from huddle_operator.cli.main import execute
from huddle_operator.control.stopping.budgets import check_budgets
from huddle_operator.control.stopping.telling import stop_notice
from huddle_operator.errors import InputError
from huddle_operator.offline.load import load
from huddle_operator.sandbox.nodes import GPU
from huddle_operator.sandbox.workloads import job, pod
from huddle_placement.cycle import decide
from huddle_placement.model.plan import Eviction, EvictionCause
from tests.unit.planning import NOW, plan, running, tree, with_meta
from tests.unit.test_replay import N1, N2, PREEMPTION, cache_with, custom
from tests.unit.test_teams import team


def reference(api_version, kind, name):
    return [{"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": True}]


def running_job(name, on, since="11:00", annotations=None, labels=None, **job_spec):
    """A Job of one pod that Huddle has placed."""
    marks = {names.RELEASED_GATE: names.GATE, "batch.kubernetes.io/job-completion-index": "0"}
    its = running(f"{name}-0", on, annotations=marks | (annotations or {}), labels=labels)
    its["status"]["startTime"] = f"2026-01-01T{since}:00Z"
    its = with_meta(
        its, namespace="default", uid=f"{name}-0", ownerReferences=reference("batch/v1", "Job", name)
    )
    return [with_meta(job(name, 1, job_spec=job_spec), namespace="default", uid=name), its]


def victims(*objects, nodes=2):
    gang = plan(*tree([nodes]), *objects, pod("urgent", priority=9))["urgent"]
    return [(each["name"], each["cause"], each["fails"]) for each in gang["victims"]], gang["message"]


def test_a_job_that_can_be_suspended_goes_before_a_younger_bare_pod():
    found, message = victims(PREEMPTION, running("bare", N1), *running_job("old", N2, backoffLimit=0))
    assert found == [("old-0", "Preempted", False)] and "fail" not in message


def test_the_plan_warns_of_a_victim_that_would_fail():
    found, message = victims(PREEMPTION, running("bare", N1), nodes=1)
    assert (
        found == [("bare", "Preempted", True)]
        and "default/bare cannot be suspended, and would fail" in message
    )


@pytest.mark.parametrize(("annotations", "victim"), [({}, "new-0"), ({names.RESTART_COST: "1m"}, "old-0")])
def test_the_least_work_is_lost(annotations, victim):
    jobs = [*running_job("old", N1, "02:00", annotations), *running_job("new", N2, "11:50")]
    assert victims(PREEMPTION, *jobs)[0] == [(victim, "Preempted", False)]


def test_the_plan_says_until_when_a_young_gang_is_protected():
    policy = custom("PlacementPolicy", preemption=True, minRunTime="30m")
    found, message = victims(policy, *running_job("new", N1, "11:50"), nodes=1)
    assert not found and "minRunTime protects default/new until 2026-01-01T12:20:00Z" in message


@pytest.mark.parametrize(("failures", "code"), [("0", 0), ("1", 1)])
def test_a_job_whose_index_has_no_retry_left_is_not_moved_for_another(failures, code, tmp_path):
    # [mover][ ]  [fixed][ ]
    count = {"batch.kubernetes.io/job-index-failure-count": failures}
    mover = running_job("mover", N1, annotations=count, backoffLimitPerIndex=1)
    big = job("big", 2, annotations={names.REQUIRED_LEVEL: "rack"})
    items = [*tree([2, 2]), running("fixed", "b1-r2-n1"), *mover, big]
    (file := tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": items}))
    assert execute(["defrag", "big", "-f", str(file), "--now", NOW]) == code


@pytest.mark.parametrize(("gate", "kind"), [(names.GATE, "TrainJob"), (names.GKE_GATE_PREFIX + "x", None)])
def test_the_topmost_workload_is_suspended_unless_its_pods_are_in_several_gangs(gate, kind):
    labels = {"jobset.sigs.k8s.io/jobset-name": "set"}
    child, its = running_job("set-a-0", N1, annotations={names.RELEASED_GATE: gate}, labels=labels)
    version, trainer = "jobset.x-k8s.io/v1alpha2", reference("trainer.kubeflow.org/v1alpha1", "TrainJob", "t")
    meta = {"namespace": "default", "name": "set", "uid": "set", "ownerReferences": trainer}
    job_set = {"apiVersion": version, "kind": "JobSet", "metadata": meta, "spec": {}}
    cache = cache_with(job_set, with_meta(child, ownerReferences=reference(version, "JobSet", "set")), its)
    (workload,) = by_workload([cache.pods["set-a-0-0"]], cache.store)
    assert (workload and workload.owner.kind) == kind


def test_a_gang_that_must_leave_a_promised_rack_is_told_that_it_has_another_place():
    # Each rack has a gang within the guarantee of its team, and one of the racks is promised to team a.
    owner = team("a", quotas=[{"guarantee": {GPU: 16}, "domains": {"rack": 1}}])
    residents = [*running_job("x", "b1-r1-n1"), *running_job("y", "b1-r2-n1")]
    big = with_meta(job("big", 2, annotations={names.REQUIRED_LEVEL: "rack"}), namespace="a")
    objects = (*tree([2, 2]), owner, team("default", 16), *residents, big)
    cache, now = ClusterCache(live=False), values.timestamp(NOW)
    load(cache, [("test", each) for each in objects], "default", now, lambda each: each)
    (placed,) = decide(snapshot_of(cache), now).gangs
    (eviction,) = placed.evictions
    notice = stop_notice(cache, pods_to_evict(cache, [eviction]), eviction, placed.gang.key)
    assert (notice.cause, notice.message) == (
        "Reclaimed",
        "a/big took its place, as those nodes are promised to its team; it restarts on other nodes",
    )


def test_a_deployments_pod_is_not_told_that_it_keeps_its_age():
    web = running("web", N1, annotations={names.RELEASED_GATE: names.GATE})
    owners = reference("apps/v1", "ReplicaSet", "web")
    cache = cache_with(with_meta(web, namespace="default", uid="web", ownerReferences=owners))
    its = cache.pods["web"]
    notice = stop_notice(cache, [its], Eviction(its.holder, EvictionCause.PREEMPTED, ()), "a/Pod/mine/")
    assert notice.message.endswith("its controller makes new pods, which wait for room")


async def test_a_budget_counts_the_victims_that_its_status_does_not_show_yet():
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"namespace": "default", "name": "b"},
        "spec": {"selector": {}},
        "status": {"disruptionsAllowed": 1, "desiredHealthy": 1},
    }
    cache = cache_with(budget, *running_job("a", N1), *running_job("b", N2))
    cache.being_evicted["a-0"] = 1
    await check_budgets(cache, [cache.pods["a-0"]])
    cache.being_evicted["b-0"] = 1
    with pytest.raises(InputError, match="does not let 1 pod go"):
        await check_budgets(cache, [cache.pods["b-0"]])
