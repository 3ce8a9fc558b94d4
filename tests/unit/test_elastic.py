"""Where an elastic gang's range comes from, and what `huddle plan` then says."""

import pytest

from huddle_operator.api import names
from huddle_operator.sandbox.workloads import job, pod, template
from tests.unit.planning import NOW, plan, tree, with_meta

IGNORE_EVICTIONS = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
URGENT = pod("urgent", priority=100)


def custom(api_version, kind, name="w", **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "uid": name}, "spec": spec}


PREEMPTION = custom(names.API_VERSION, "PlacementPolicy", "p", preemption=True)


def elastic_job(size=6, least=2, name="w", annotations=(), **job_spec):
    annotations = {names.MIN_SIZE: str(least), **dict(annotations)}
    return with_meta(job(name, size, annotations=annotations, job_spec=job_spec), uid=name)


def pytorch(**policy):
    workers = {"Worker": {"replicas": 6, "template": template()}}
    return custom("kubeflow.org/v1", "PyTorchJob", pytorchReplicaSpecs=workers, elasticPolicy=policy)


def ray(**group):
    workers = [{"groupName": "g", "template": template(), **group}]
    return custom(
        "ray.io/v1", "RayCluster", headGroupSpec={"template": template(gpus=0)}, workerGroupSpecs=workers
    )


def volcano(size=6, **spec):
    tasks = [{"name": "t", "replicas": size, "template": template()}]
    return custom("batch.volcano.sh/v1alpha1", "Job", tasks=tasks, **spec)


def jobset(**annotations):
    each = {"spec": {"parallelism": 2, "completions": 2, "template": template(annotations=annotations)}}
    jobs = [{"name": "j", "replicas": 3, "template": each}]
    return custom("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=jobs)


def pod_group(**annotations):
    labels = {"scheduling.x-k8s.io/pod-group": "w"}
    members = [pod(f"p{i}", labels=labels, annotations=annotations) for i in range(6)]
    return [custom("scheduling.x-k8s.io/v1alpha1", "PodGroup", minMember=2), *members]


def member(owner, name, node, marks):
    """A pod of the workload that runs on the node, or else is gated."""
    released = {names.RELEASED_GATE: names.GATE} if node else {}
    obj = pod(name, annotations=marks | released, **({"nodeName": node} if node else {}))
    reference = {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        **owner["metadata"],
        "controller": True,
    }
    return with_meta(obj, ownerReferences=[reference]) | {
        "status": {"phase": "Running" if node else "Pending"}
    }


def job_at(owner, nodes):
    """The Job and its pods, of which the first run on these nodes."""
    marks, hosts = (
        owner["spec"]["template"]["metadata"]["annotations"],
        [n["metadata"]["name"] for n in nodes],
    )
    hosts += [""] * (owner["spec"]["parallelism"] - len(hosts))
    index, name = "batch.kubernetes.io/job-completion-index", owner["metadata"]["name"]
    return [owner, *(member(owner, f"{name}-{i}", n, marks | {index: str(i)}) for i, n in enumerate(hosts))]


def victims(gang):
    return {each["name"]: each["cause"] for each in gang["victims"]}


@pytest.mark.parametrize(
    ("objects", "sizes"),
    [
        ([elastic_job()], (2, 5, 6)),
        ([elastic_job(annotations={names.SEGMENT_SIZE: "2", names.SEGMENT_LEVEL: "rack"})], (2, 4, 6)),
        ([elastic_job(annotations={names.PIPELINE_SIZE: "3"})], (3, 3, 6)),
        ([with_meta(job("w", 6), annotations={"kueue.x-k8s.io/job-min-parallelism": "3"})], (3, 5, 6)),
        ([pytorch(minReplicas=2, maxReplicas=8)], (2, 5, 6)),
        ([ray(replicas=6, minReplicas=1)], (2, 6, 7)),
        ([ray(replicas=3, minReplicas=1, numOfHosts=2)], (3, 5, 7)),
        ([volcano(minAvailable=1)], (1, 5, 6)),
        ([jobset(**{names.MIN_SIZE: "1"})], (2, 4, 6)),
        (pod_group(), (2, 5, 6)),
    ],
)
def test_a_gang_starts_with_what_fits_of_its_range_and_whole_if_it_can(objects, sizes):
    gang = plan(*tree([5]), *objects)["w"]
    assert gang["elastic"] == dict(zip(("minSize", "size", "fullSize"), sizes, strict=True))
    assert [each["rank"] for each in gang["pods"]] == list(range(sizes[1]))
    assert f"it wants {sizes[2]} pods" in gang["message"]
    assert len(plan(*tree([6]), *objects)["w"]["pods"]) == sizes[2]


@pytest.mark.parametrize(
    "objects",
    [
        [elastic_job(least=6)],
        [pytorch(maxReplicas=6)],
        [ray(replicas=6, minReplicas=0)],
        [volcano()],
        pod_group(**{names.GANG_SIZE: "6"}),
    ],
)
def test_a_gang_with_no_range_waits_whole(objects):
    gang = plan(*tree([5]), *objects)["w"]
    assert (gang["state"], gang["elastic"]) == ("Waiting", None)


def test_a_gang_that_waits_says_that_it_asks_for_its_minimum():
    message = plan(*tree([2]), elastic_job(least=3))["w"]["message"]
    assert "needs 3 nodes" in message and "3 of its 6 pods" in message


def test_a_bad_minimum_is_named():
    assert "huddle.dev/min-size" in plan(*tree([6]), elastic_job(least=0))["w"]["message"]


@pytest.mark.parametrize(
    ("policies", "expected"),
    [
        ([], {"w-2": "Shrunk"}),
        ([{"event": "PodEvicted", "action": "AbortJob"}], dict.fromkeys(("w-0", "w-1", "w-2"), "Preempted")),
    ],
)
def test_a_volcano_job_gives_up_one_pod_unless_that_would_end_it(policies, expected):
    owner = volcano(3, minAvailable=1, policies=policies)
    marks = [{"volcano.sh/task-spec": "t", "volcano.sh/task-index": str(i)} for i in range(3)]
    pods = [member(owner, f"w-{i}", f"b1-r1-n{i + 1}", marks[i]) for i in range(3)]
    assert victims(plan(*tree([3]), PREEMPTION, owner, *pods, URGENT)["urgent"]) == expected


@pytest.mark.parametrize(
    ("spec", "shrinks"),
    [
        ({}, True),
        ({"backoffLimit": 0}, False),
        ({"backoffLimit": 0, "podFailurePolicy": IGNORE_EVICTIONS}, True),
    ],
)
def test_a_job_that_an_eviction_would_fail_is_suspended_whole(spec, shrinks):
    nodes = tree([4])
    gang = plan(*nodes, PREEMPTION, *job_at(elastic_job(4, **spec), nodes), URGENT)["urgent"]
    assert victims(gang) == ({"w-3": "Shrunk"} if shrinks else {f"w-{i}": "Preempted" for i in range(4)})
    assert ("shrinks default/w by 1 pod" in gang["message"]) == shrinks
    assert not any(each["fails"] for each in gang["victims"])


def test_a_gang_grows_within_its_rack_and_evicts_nobody_for_it():
    nodes = tree([4, 4])
    objects = job_at(elastic_job(8, annotations={names.REQUIRED_LEVEL: "rack"}), nodes[:2])
    grown = plan(*nodes, *objects)["w"]
    assert [(each["name"], each["node"]) for each in grown["pods"]] == [
        ("w-2", "b1-r1-n3"),
        ("w-3", "b1-r1-n4"),
    ]
    low = [pod(f"low{n}", nodeName=f"b1-r1-n{n}", priority=-1) for n in (3, 4)]
    assert plan(*nodes, *objects, PREEMPTION, *low) == {}


def test_a_gang_rests_after_a_resize_that_its_record_tells_of():
    nodes = tree([6])
    record = custom(names.API_VERSION, "Gang", workload={"kind": "Job", "name": "w"}, id="Job/w/w")
    for time, grows in ((NOW, False), ("2026-01-01T11:58:00Z", True)):
        stored = record | {"status": {"resized": {"cause": "Shrunk", "time": time}}}
        assert ("w" in plan(*nodes, *job_at(elastic_job(), nodes[:2]), stored)) == grows


def test_a_lost_leader_is_replaced_although_the_gang_has_its_minimum():
    nodes = tree([4])
    owner, leader, *rest = job_at(elastic_job(), nodes)
    replacement = member(
        owner,
        "w-0",
        "",
        {k: v for k, v in leader["metadata"]["annotations"].items() if k != names.RELEASED_GATE},
    )
    assert [each["name"] for each in plan(*nodes, owner, replacement, *rest)["w"]["pods"]] == ["w-0"]


def test_a_ray_cluster_that_borrows_keeps_its_head_and_its_guarantee():
    """It has 1 to 10 workers and is owed one node. The team that is owed the other nine returns."""
    nodes, owner = tree([10]), ray(replicas=10, minReplicas=1)
    marks = {"ray.io/cluster": "w", "ray.io/group": "g", "ray.io/node-type": "worker"}
    workers = [member(owner, f"w-{n}", f"b1-r1-n{n}", marks) for n in range(1, 11)]
    head = member(owner, "head", "b1-r1-n10", marks | {"ray.io/node-type": "head"})
    head["spec"]["containers"] = template(gpus=0)["spec"]["containers"]
    teams = [
        custom(
            names.API_VERSION,
            "Team",
            name,
            namespaces=[name],
            quotas=[{"guarantee": {"nvidia.com/gpu": gpus}}],
        )
        for name, gpus in (("default", 8), ("lender", 72))
    ]
    lender = with_meta(job("back", 9), namespace="lender")
    gang = plan(*nodes, *teams, owner, head, *workers, lender)["back"]
    assert victims(gang) == {f"w-{n}": "Shrunk" for n in range(2, 11)}
