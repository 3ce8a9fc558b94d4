"""Each workload kind gives identity, size, role and rank, both as a manifest and as its controller's pods."""

import pytest

from huddle_operator.api import names
from huddle_operator.sandbox.nodes import RACK
from huddle_operator.sandbox.workloads import job, pod, template
from tests.unit.planning import plan, run_plan, running, tree, where, with_meta

INDEX = "batch.kubernetes.io/job-completion-index"
KUBEFLOW, LWS, JOBSET = "training.kubeflow.org/", "leaderworkerset.sigs.k8s.io/", "jobset.sigs.k8s.io/"
T = template()


def workload(api_version, kind, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "w", "uid": "u"}, "spec": spec}


def child(name, owner=None, labels=None, **options):
    made = pod(name, labels=labels, **options)
    if owner:
        reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": "w", "uid": "u"}
        made["metadata"]["ownerReferences"] = [reference]
    return made


def replicated(name, replicas, size, **options):
    spec = {"parallelism": size, "completions": size, "template": template(**options)}
    return {"name": name, "replicas": replicas, "template": {"spec": spec}}


def cases():
    """A workload of three pods, and those pods in rank order. Their names sort the other way."""
    one, two = {"replicas": 1, "template": T}, {"replicas": 2, "template": T}
    roles = list(zip("cba", (0, 1, 1), "001", strict=True))  # name, role, index

    w = workload("batch/v1", "Job", **job("w", 3)["spec"])
    yield w, [child(name, w, {INDEX: str(i)}) for i, name in enumerate("cba")]
    w = workload(
        "apps/v1",
        "StatefulSet",
        replicas=3,
        template=T,
        podManagementPolicy="Parallel",
        ordinals={"start": 9},
    )
    yield w, [child(f"w-{i}", w) for i in (9, 10, 11)]
    w = workload(
        "jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=[replicated("z", 1, 1), replicated("a", 2, 1)]
    )
    keys = (JOBSET + "jobset-name", JOBSET + "replicatedjob-name", JOBSET + "job-index", INDEX)
    yield w, [child(n, None, dict(zip(keys, ("w", "za"[r], i, "0"), strict=True))) for n, r, i in roles]
    w = workload(
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        leaderWorkerTemplate={"size": 3, "workerTemplate": T},
    )
    keys = (LWS + "name", LWS + "group-index", LWS + "worker-index")
    yield w, [child(n, None, dict(zip(keys, ("w", "0", str(i)), strict=True))) for i, n in enumerate("cba")]
    w = workload("kubeflow.org/v1", "PyTorchJob", pytorchReplicaSpecs={"Worker": two, "Master": one})
    keys = (KUBEFLOW + "job-name", KUBEFLOW + "replica-type", KUBEFLOW + "replica-index")
    yield (
        w,
        [child(n, w, dict(zip(keys, ("w", ("master", "worker")[r], i), strict=True))) for n, r, i in roles],
    )
    w = workload("kubeflow.org/v2beta1", "MPIJob", mpiReplicaSpecs={"Worker": two, "Launcher": one})
    keys = tuple(KUBEFLOW + key for key in ("job-name", "operator-name", "job-role", "replica-index"))
    owners = ({"apiVersion": "batch/v1", "kind": "Job"}, w)
    marks = [(n, r, ("w", "mpi-operator", ("launcher", "worker")[r], i)) for n, r, i in roles]
    yield w, [child(n, owners[r], dict(zip(keys, values, strict=True))) for n, r, values in marks]
    group = {"groupName": "g", "replicas": 1, "numOfHosts": 2, "template": T}
    w = workload("ray.io/v1", "RayCluster", headGroupSpec={"template": T}, workerGroupSpecs=[group])
    keys = tuple(f"ray.io/{key}" for key in ("cluster", "group", "node-type", "replica-host-index"))
    yield (
        w,
        [
            child(n, w, dict(zip(keys, ("w", "g", ("head", "worker")[r], i), strict=True)))
            for n, r, i in roles
        ],
    )
    w = workload("batch.volcano.sh/v1alpha1", "Job", tasks=[{"name": "z", **one}, {"name": "a", **two}])
    yield w, [child(n, w, {"volcano.sh/task-spec": "za"[r], "volcano.sh/task-index": i}) for n, r, i in roles]


def groups():
    """The same for kinds that only group pods, and so cannot be expanded."""
    members = ["p1", "p2", "p10"]
    w = workload("scheduling.volcano.sh/v1beta1", "PodGroup", minMember=3)
    yield w, [child(name, annotations={"scheduling.k8s.io/group-name": "w"}) for name in members]
    w = workload("scheduling.x-k8s.io/v1alpha1", "PodGroup", minMember=3)
    yield w, [child(name, labels={"scheduling.x-k8s.io/pod-group": "w"}) for name in members]
    w = workload("scheduling.k8s.io/v1beta1", "PodGroup", schedulingPolicy={"gang": {"minCount": 3}})
    yield w, [child(name, schedulingGroup={"podGroupName": "w"}) for name in members]
    w = workload(
        "scheduling.k8s.io/v1alpha1",
        "Workload",
        podGroups=[{"name": "g", "policy": {"gang": {"minCount": 3}}}],
    )
    yield w, [child(name, workloadRef={"name": "w", "podGroup": "g"}) for name in members]
    size = {"kueue.x-k8s.io/pod-group-total-count": "3"}
    labels = [{"kueue.x-k8s.io/pod-group-name": "w", "kueue.x-k8s.io/pod-group-pod-index": i} for i in "012"]
    yield (
        workload("v1", "Service"),
        [child(n, None, each, annotations=size) for n, each in zip("cba", labels, strict=True)],
    )


def label(value):
    return value["apiVersion"] + "/" + value["kind"] if isinstance(value, dict) else ""


@pytest.mark.parametrize(("obj", "pods"), [*cases(), *groups()], ids=label)
def test_pods_wait_for_each_other_and_are_ranked(obj, pods):
    assert plan(*tree([3]), obj, *pods[:2])["w"]["message"] == "2 of 3 pods exist"
    gang = plan(*tree([2, 3]), obj, *pods[::-1])["w"]
    assert [(each["name"], each["rank"]) for each in gang["pods"]] == [
        (p["metadata"]["name"], i) for i, p in enumerate(pods)
    ]
    assert where(gang) == ["b1-r2-n1", "b1-r2-n2", "b1-r2-n3"]


@pytest.mark.parametrize(("obj", "pods"), list(cases()), ids=label)
def test_a_workload_with_no_pods_is_expanded_whole_or_not_at_all(obj, pods):
    gang = plan(*tree([3]), obj)["w"]
    assert (len(where(gang)), gang["workload"]) == (len(pods), {"kind": obj["kind"], "name": "w"})
    assert plan(*tree([2]), obj)["w"]["reason"] == "NeverFits"


STAGED = {
    "StatefulSet": {"podManagementPolicy": "OrderedReady"},
    "JobSet": {"startupPolicy": {"startupPolicyOrder": "InOrder"}},
    "LeaderWorkerSet": {"startupPolicy": "LeaderReady"},
    "MPIJob": {"launcherCreationPolicy": "WaitForWorkersReady"},
}


@pytest.mark.parametrize(("obj", "pods"), [case for case in cases() if case[0]["kind"] in STAGED], ids=label)
def test_a_staged_workload_is_placed_whole_from_its_first_pod(obj, pods):
    obj = {**obj, "spec": obj["spec"] | STAGED[obj["kind"]]}
    assert where(plan(*tree([1, 3]), obj, pods[0])["w"]) == ["b1-r2-n1", "b1-r2-n2", "b1-r2-n3"]


def test_the_last_wave_of_a_job_is_smaller():
    obj = workload("batch/v1", "Job", **job("w", 5, job_spec={"parallelism": 3})["spec"])
    obj["status"] = {"succeeded": 3, "completedIndexes": "0-2"}
    gang = plan(*tree([3]), obj, *(child(f"w-{i}", obj, {INDEX: i}) for i in "34"))["w"]
    assert [each["rank"] for each in gang["pods"]] == [3, 4]


def test_a_named_gang_takes_its_size_from_its_workload():
    obj = workload("batch/v1", "Job", **job("w", 3)["spec"])
    pods = [child(f"w-{i}", obj, {INDEX: i, names.GANG: "mine"}) for i in "01"]
    assert plan(*tree([3]), obj, *pods)["mine"]["message"] == "2 of 3 pods exist"


def test_a_launcher_with_no_gate_does_not_anchor_the_workers():
    obj, (launcher, *workers) = next(case for case in cases() if case[0]["kind"] == "MPIJob")
    launcher = running("c", "b1-r1-n1", gpus=0) | {"metadata": launcher["metadata"]}
    assert where(plan(*tree([1, 2]), obj, launcher, *workers)["w"]) == ["b1-r2-n1", "b1-r2-n2"]


def test_kueues_topology_is_per_role():
    rack = {"annotations": {"kueue.x-k8s.io/podset-required-topology": RACK}}
    roles = [replicated(name, 1, size, **rack) for name, size in (("a", 3), ("b", 3), ("c", 4))]
    nodes = where(
        plan(*tree([6, 4]), workload("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=roles))["w"]
    )
    assert [name[3:5] for name in nodes] == ["r1"] * 6 + ["r2"] * 4


def test_each_group_of_a_leader_worker_set_is_a_gang():
    obj = workload(
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        replicas=2,
        leaderWorkerTemplate={"size": 2, "workerTemplate": T},
    )
    assert {name: gang["state"] for name, gang in plan(*tree([3]), obj).items()} == {
        "w-0": "Placed",
        "w-1": "Waiting",
    }


def test_a_train_job_needs_its_runtime_and_a_ray_job_is_its_cluster():
    train = workload(
        "trainer.kubeflow.org/v1alpha1", "TrainJob", runtimeRef={"name": "torch"}, trainer={"numNodes": 3}
    )
    assert "ClusterTrainingRuntime torch" in run_plan(*tree([3]), train)[2]
    runtime = workload(
        train["apiVersion"],
        "ClusterTrainingRuntime",
        template={"spec": {"replicatedJobs": [replicated("node", 1, 1)]}},
    )
    gang = plan(*tree([3]), train, with_meta(runtime, name="torch"))["w"]
    assert (len(where(gang)), gang["workload"]["kind"]) == (3, "TrainJob")
    cluster = next(obj for obj, _ in cases() if obj["kind"] == "RayCluster")
    gang = plan(*tree([3]), workload("ray.io/v1", "RayJob", rayClusterSpec=cluster["spec"]))["w"]
    assert (len(where(gang)), gang["workload"]["kind"]) == (3, "RayJob")


def mpi_job(launcher, worker, workers=4, **spec):
    specs = {
        "Launcher": {"replicas": 1, "template": launcher},
        "Worker": {"replicas": workers, "template": worker},
    }
    return workload("kubeflow.org/v2beta1", "MPIJob", mpiReplicaSpecs=specs, **spec)


SEGMENTS = {names.SEGMENT_SIZE: "2", names.SEGMENT_LEVEL: "rack"}


def test_a_launcher_is_left_out_of_the_workers_segments():
    nodes = where(plan(*tree([3, 3]), mpi_job(template(gpus=0), template(annotations=SEGMENTS)))["w"])[1:]
    assert nodes[0][:5] == nodes[1][:5] != nodes[2][:5] == nodes[3][:5]


def test_a_replacement_rejoins_its_own_segment():
    obj = mpi_job(template(gpus=0, gates=[]), template(annotations=SEGMENTS))
    workers = []
    for index, node in enumerate(["b1-r1-n1", "b1-r1-n2", "b1-r2-n1", None]):
        marks = {"job-name": "w", "job-role": "worker", "replica-index": str(index)}
        labels, placed = (
            {KUBEFLOW + key: value for key, value in marks.items()},
            {"nodeName": node} if node else {},
        )
        workers.append(child(f"w{index}", obj, labels, annotations=SEGMENTS, **placed))
    assert where(plan(*tree([3, 3]), obj, *workers)["w"]) == ["b1-r2-n2"]


@pytest.mark.parametrize(
    "marks",
    [
        {names.GANG: "w"},
        {names.GANG_SIZE: "3"},
        {"kueue.x-k8s.io/pod-group-name": "w", "kueue.x-k8s.io/pod-group-total-count": "3"},
    ],
)
def test_an_ordered_stateful_set_does_not_deadlock_in_a_named_group(marks):
    obj = workload("apps/v1", "StatefulSet", replicas=3, template=T)
    assert len(where(plan(*tree([3]), obj, child("w-0", obj, annotations=marks))["w"])) == 3


def test_a_pod_group_waits_for_all_of_its_job():
    obj = workload("batch/v1", "Job", **job("w", 4)["spec"])
    group = with_meta(workload("scheduling.x-k8s.io/v1alpha1", "PodGroup", minMember=2), name="pg")
    pods = [child(f"w-{i}", obj, {INDEX: i, "scheduling.x-k8s.io/pod-group": "pg"}) for i in "01"]
    assert plan(*tree([4]), obj, group, *pods)["pg"]["message"] == "2 of 4 pods exist"


def test_any_role_may_name_the_policy_and_one_roles_deadline_is_not_the_gangs():
    obj = mpi_job(template(gpus=0), template(annotations={names.POLICY: "none"}))
    assert plan(*tree([4]), obj)["w"]["reason"] == "InvalidSpec"
    later = workload(
        names.API_VERSION, "Reservation", nodeCount=4, start="2026-01-01T13:00:00Z", namespaces=["x"]
    )
    assert (
        plan(*tree([4]), later, mpi_job(template(gpus=0, activeDeadlineSeconds=60), T))["w"]["state"]
        == "Waiting"
    )


def test_volcanos_partitions_are_segments_and_its_numbered_tiers_are_named():
    parts = {"partitionSize": 2, "networkTopology": {"highestTierName": "rack"}}
    tasks = [{"name": "t", "replicas": 2, "template": T, "partitionPolicy": parts}]
    obj = workload("batch.volcano.sh/v1alpha1", "Job", tasks=tasks, networkTopology={"highestTierAllowed": 1})
    gang = plan(*tree([1, 1, 1]), obj)["w"]
    assert gang["reason"] == "NeverFits" and "highestTierAllowed" in gang["unmodelled"][0]


def test_a_setting_on_the_workload_itself_is_refused_and_a_namesake_does_not_hide_it():
    obj = with_meta(job("w", 1), annotations={names.REQUIRED_LEVEL: "rack"})
    assert "move it to the pod template" in plan(*tree([2]), obj, running("w", "b1-r1-n1"))["w"]["message"]
