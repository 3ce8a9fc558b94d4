"""`huddle plan`: fit, rules, reasons and bad input."""

import pytest

from huddle_operator.api import names
from huddle_operator.read.levels import LABEL_SETS
from huddle_operator.read.requests import requests_of
from huddle_operator.sandbox.nodes import GPU, RACK, node
from huddle_operator.sandbox.workloads import job, pod
from tests.cluster.harness import custom, gang_pods
from tests.unit.planning import plan, run_plan, running, tree, where, with_meta

IN_A_RACK = {names.REQUIRED_LEVEL: "rack"}
KUEUE = "kueue.x-k8s.io/podset-"


def cpu(amount, **more):
    return {"name": f"c{amount}", "resources": {"requests": {"cpu": str(amount)}}, **more}


@pytest.mark.parametrize(
    ("spec", "cores"),
    [
        ({"containers": [cpu(1), cpu(2)]}, 3),
        ({"containers": [cpu(1)], "initContainers": [cpu(7)]}, 7),
        ({"containers": [cpu(1)], "initContainers": [cpu(7, restartPolicy="Always")]}, 8),
        ({"containers": [cpu(1)], "initContainers": [cpu(2, restartPolicy="Always"), cpu(4)]}, 6),
        ({"containers": [cpu(1)], "initContainers": [cpu(4), cpu(2, restartPolicy="Always")]}, 4),
        ({"containers": [cpu(1)], "resources": {"requests": {"cpu": "5"}}, "overhead": {"cpu": "1"}}, 6),
        ({"containers": [{"resources": {"limits": {"cpu": "3"}}}]}, 3),
    ],
)
def test_requests_follow_kubernetes_formula(spec, cores):
    assert dict(requests_of({"spec": spec})) == {"cpu": cores * 1000, "pods": 1}


def test_a_pod_being_resized_is_charged_the_larger_amount():
    status = {"containerStatuses": [{"name": "c1", "resources": {"requests": {"cpu": "4"}}}]}
    assert dict(requests_of({"spec": {"containers": [cpu(1)]}, "status": status}))["cpu"] == 4000


def test_pod_slots_cordons_and_host_ports_count():
    nodes = tree([4], resources={"pods": "2"})
    nodes[1]["spec"]["unschedulable"] = True
    port = {"containers": [{"name": "c", "ports": [{"containerPort": 80, "hostPort": 80}]}]}
    others = [running(f"d{i}", "b1-r1-n1", gpus=0) for i in range(2)] + [running("web", "b1-r1-n3", **port)]
    assert where(plan(*nodes, *others, pod("p", **port))["p"]) == ["b1-r1-n4"]


def test_finished_pods_take_nothing_and_terminating_ones_still_do():
    done = running("done", "b1-r1-n2") | {"status": {"phase": "Succeeded"}}
    going = with_meta(running("going", "b1-r1-n1"), deletionTimestamp="2026-01-01T12:00:10Z")
    assert where(plan(*tree([2]), done, going, pod("p"))["p"]) == ["b1-r1-n2"]


def test_the_oldest_goes_first_and_one_that_never_fits_blocks_nobody():
    ages = {"huge": (10, "09"), "old": (6, "10"), "new": (6, "11"), "small": (2, "12")}
    jobs = [
        with_meta(job(n, size), creationTimestamp=f"2026-01-01T{h}:00:00Z") for n, (size, h) in ages.items()
    ]
    reasons = {name: gang["reason"] for name, gang in plan(*tree([9]), *jobs[::-1]).items()}
    assert reasons == {"huge": "NeverFits", "old": None, "new": "InsufficientCapacity", "small": None}


def test_the_reason_names_the_best_domain_and_the_smallest_change():
    nodes = tree([2], [3, 4])
    nodes[-1]["spec"]["unschedulable"] = True
    gang = plan(*nodes, job("train", 4, annotations=IN_A_RACK))["train"]
    assert (gang["reason"], gang["pods"]) == ("NoDomainFits", [])
    assert gang["message"] == (
        "needs 4 nodes in one rack; the best, b2/b2-r2, has 3 free for it; 1 more there is cordoned (b2-r2-n4); "
        "uncordoning b2-r2-n4 would make up the difference; it would run now with block in place of rack"
    )


def test_the_reason_names_who_is_in_the_way():
    message = plan(*tree([2]), running("hog", "b1-r1-n1"), job("train", 2))["train"]["message"]
    assert (
        "1 more is short of free nvidia.com/gpu" in message
        and "the end of default/hog would let it run" in message
    )


def test_a_leader_is_judged_by_its_own_selector():
    nodes = tree([3, 3])
    nodes[-1]["metadata"]["labels"]["disk"] = "fast"
    pods = gang_pods("g", 3, annotations=IN_A_RACK)
    pods[0]["spec"]["nodeSelector"] = {"disk": "fast"}
    assert where(plan(*nodes, *pods)["g"]) == ["b1-r2-n3", "b1-r2-n1", "b1-r2-n2"]


def test_a_bound_volume_ties_its_pod():
    term = {"matchExpressions": [{"key": names.HOSTNAME, "operator": "In", "values": ["b1-r2-n2"]}]}
    volume = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    objects = [
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "pv"}, "spec": volume},
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "data"},
            "spec": {"volumeName": "pv"},
        },
    ]
    pods = gang_pods("g", 2)
    pods[0]["spec"]["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    assert where(plan(*tree([2, 2]), *objects, *pods)["g"]) == ["b1-r2-n2", "b1-r2-n1"]


def test_device_claims_are_named_and_the_gang_is_placed():
    gang = plan(*tree([2]), job("gb200", 2, resourceClaims=[{"name": "channel"}]))["gb200"]
    assert (gang["state"], gang["unmodelled"]) == ("Placed", ["device claim channel"])


@pytest.mark.parametrize(
    "annotations",
    [
        {names.SEGMENT_SIZE: "2", names.SEGMENT_LEVEL: "rack"},
        {KUEUE + "slice-required-topology": RACK, KUEUE + "slice-size": "2"},
        {KUEUE + "slice-required-topology-constraints": f'[{{"topology": "{RACK}", "size": 2}}]'},
    ],
)
def test_segments_stay_in_one_rack(annotations):
    assert plan(*tree([1, 1, 1, 3]), job("j", 4, annotations=annotations))["j"]["reason"] == "NeverFits"
    racks = [name[:5] for name in where(plan(*tree([3, 3]), job("j", 4, annotations=annotations))["j"])]
    assert racks == ["b1-r1", "b1-r1", "b1-r2", "b1-r2"]


def test_a_preferred_level_is_waited_for_until_max_wait():
    def state(wait):
        train = job("j", 2, annotations={names.PREFERRED_LEVEL: "rack", names.MAX_WAIT: wait})
        train = with_meta(train, creationTimestamp="2026-01-01T11:55:00Z")
        return plan(*tree([2, 1]), running("hog", "b1-r1-n1"), train)["j"]["reason"]

    assert (state("10m"), state("5m")) == ("WaitingForPreferredLevel", None)


def test_a_replacement_goes_beside_survivors_that_something_else_placed():
    pods = gang_pods("g", 3)
    for each, name in zip(pods, ["b2-r1-n1", "b2-r1-n2"], strict=False):
        each["spec"] |= {"nodeName": name, "schedulingGates": []}
    gang = plan(*tree([1], [4]), *pods)["g"]
    assert [(each["rank"], each["node"]) for each in gang["pods"]] == [(2, "b2-r1-n3")]


@pytest.mark.parametrize("labels", LABEL_SETS, ids=lambda labels: labels[0])
def test_each_clouds_labels_are_detected(labels):
    nodes = [node(f"n{i}", dict.fromkeys(labels, "x") | {labels[-1]: rack}) for i, rack in enumerate("abb")]
    gang = plan(*nodes, job("j", 2, annotations=IN_A_RACK))["j"]
    assert where(gang) == ["n1", "n2"] and list(gang["spread"]) == [*labels, names.HOSTNAME]


@pytest.mark.parametrize(
    "key", ["required-level", "preferred-level", "segment-level", "spread-level", "slowdown"]
)
def test_a_policy_is_refused_if_a_default_names_a_level_that_it_lacks(key):
    defaults = {key: "rwo=5%" if key == "slowdown" else "rwo"}
    policy = custom("PlacementPolicy", "p", levels=[{"name": "row", "nodeLabel": "row"}], defaults=defaults)
    code, _, errors = run_plan(*tree([1]), policy)
    assert code == 2
    assert f"huddle.dev/{key}: 'rwo' is not one of the levels" in errors


def test_a_policy_gives_levels_defaults_and_nodes():
    nodes = [
        node(f"n{i}", {"row": row, "pool": pool}) for i, (row, pool) in enumerate(["ax", "ax", "by", "cy"])
    ]
    levels = [{"name": "row", "nodeLabel": "row"}]
    policy = custom("PlacementPolicy", "p", levels=levels, defaults={"required-level": "row"})
    assert where(plan(*nodes, policy, job("j", 2))["j"]) == ["n0", "n1"]
    policy["spec"]["nodeSelector"] = {"matchLabels": {"pool": "y"}}
    assert plan(*nodes, policy, job("j", 2))["j"]["reason"] == "NeverFits"


@pytest.mark.parametrize(
    ("key", "wrong", "right"),
    [
        (names.SLOWDOWN, "rak=3%", "rack=3%"),
        (names.REQUIRED_LEVEL, "rak", "rack"),
        (names.SPREAD_LEVEL, "rak", "rack"),
    ],
)
def test_a_mistyped_default_names_its_policy(key, wrong, right):
    policy = {"apiVersion": names.API_VERSION, "kind": "PlacementPolicy", "metadata": {"name": "p"}}
    policy["spec"] = {"defaults": {key: wrong}}
    gangs = plan(*tree([2]), policy, job("heir", 1), job("own", 1, annotations={key: right}))
    assert gangs["heir"]["message"].startswith(
        f"PlacementPolicy p: spec.defaults: {key}: 'rak' is not a level"
    )
    assert gangs["own"]["state"] == "Placed"


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ({names.REQUIRED_LEVEL: "rak"}, "'rak' is not a level of this cluster; did you mean rack?"),
        ({"huddle.dev/require-level": "rack"}, "did you mean huddle.dev/required-level?"),
        ({names.MAX_WAIT: "soon"}, "huddle.dev/max-wait: 'soon' is not a duration"),
        ({names.SEGMENT_SIZE: "3", names.SEGMENT_LEVEL: "rack"}, "3 does not divide the 2 pods"),
        ({names.SEGMENT_SIZE: "2"}, "need each other"),
        ({names.POLICY: "none"}, "there is no PlacementPolicy 'none'"),
        ({names.RESERVATION: "x" * 5000}, "over the limit of 4096"),
        ({names.GANG_SIZE: "1"}, "is 1, but there are 2 pods"),
        ({names.RANK: "0"}, "both have rank 0"),
    ],
)
def test_a_bad_annotation_stops_its_own_gang_only(annotations, cause):
    gangs = plan(*tree([4]), job("bad", 2, annotations=annotations), job("good", 2))
    assert gangs["bad"]["reason"] == "InvalidSpec" and cause in gangs["bad"]["message"]
    assert gangs["good"]["state"] == "Placed"


def test_sizes_that_disagree_name_both_pods():
    pods = gang_pods("g", 2)
    pods[1]["metadata"]["annotations"][names.GANG_SIZE] = "3"
    assert "'2' on pod g-0 but '3' on pod g-1" in plan(*tree([4]), *pods)["g"]["message"]


def test_incomplete_oversized_and_otherwise_gated_gangs_hold_nothing():
    kueued = job("kueued", 2, gates=[names.GATE, "kueue.x-k8s.io/admission"])
    gangs = plan(*tree([2]), *gang_pods("half", 2)[:1], kueued, job("vast", 10**9), job("z", 2))
    reasons = {name: gang["reason"] for name, gang in gangs.items()}
    assert reasons == {"half": "AwaitingPods", "kueued": "OtherGate", "vast": "GangTooLarge", "z": None}


def test_a_pod_of_another_namespace_cannot_join_a_gang():
    first, second = gang_pods("g", 2)
    _, result, _ = run_plan(*tree([2]), first, with_meta(second, namespace="other"))
    assert [gang["reason"] for gang in result["gangs"]] == ["AwaitingPods"] * 2


@pytest.mark.parametrize(
    ("obj", "cause"),
    [
        (
            job("j", 1, resources={"cpu": "lots"}),
            "Job default/j: containers[main].resources.limits[cpu]: 'lots' is not",
        ),
        (job("j", "$N"), "spec.parallelism: '$N' is not a whole number"),
        (node("n", resources={GPU: "-1"}), "Node n: status.allocatable[nvidia.com/gpu]: '-1' is negative"),
        (pod("p", annotations={names.GANG_SIZE: 2}), "2 is not text; put it in quotes"),
        (
            custom("PlacementPolicy", "p", solveTimeLimit="fast"),
            "spec.solveTimeLimit: 'fast' is not a duration",
        ),
        (job("j", 2, job_spec={"paralelism": 2}), "'paralelism' is not a field; did you mean parallelism?"),
        (job("j", 2) | {"kind": "job"}, "did you mean Job?"),
        (custom("PlacementPolcy", "p"), "PlacementPolicy"),
        (custom("Reservation", "r", namespaces=["a"]), "give either nodeNames or nodeCount"),
    ],
)
def test_what_the_api_server_would_refuse_exits_2(obj, cause):
    code, _, errors = run_plan(*tree([1]), obj)
    assert code == 2 and cause in errors


@pytest.mark.parametrize("step", ["FOR_EACH_GANG", "AFTER"])
def test_an_exception_in_the_pass_is_logged_with_its_traceback(step, monkeypatch, caplog):
    def faulty(*_):
        raise RuntimeError("boom")

    monkeypatch.setattr(f"huddle_placement.actions.{step}", (faulty,))
    plan(*tree([1]), job("train", 1))
    assert [str(record.exc_info[1]) for record in caplog.records] == ["boom"]
