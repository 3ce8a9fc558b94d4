"""The GKE topology scheduler's contract, and a regression test for each of its defects."""

import argparse

import jsonpatch

from huddle_operator.cli import run
from huddle_operator.read.pins import pin_of, release_patch, unpinned
from huddle_operator.sandbox.nodes import node
from huddle_operator.sandbox.workloads import job, pod
from tests.unit.planning import plan, run_plan, running, tree, where, with_meta

GATE = "gke.io/topology-aware-auto-x"
INDEX = "batch.kubernetes.io/job-completion-index"


def member(name, of="train", labels=None, **options):
    return pod(name, gates=[GATE], labels={"job-name": of, **(labels or {})}, **options)


def test_one_pod_a_node_under_its_gates():
    assert len(set(where(plan(*tree([3]), job("train", 3, gpus=1, gates=[GATE]))["train"]))) == 3


def test_old_labels_are_levels():
    def old(name, rack):
        keys = (
            "cloud.google.com/gke-placement-group",
            *(f"topology.gke.io/{k}" for k in ("cluster", "rack", "host")),
        )
        return node(name, dict(zip(keys, ("p", "c", rack, name), strict=True)))

    gang = plan(old("a", "r1"), old("b", "r2"), old("c", "r2"), member("t-0"), member("t-1"))["train"]
    assert where(gang) == ["b", "c"] and gang["spread"]["topology.gke.io/rack"] == 1


def test_grouping_falls_back_from_labels_to_the_rest_of_a_gate():
    named = [pod(f"n-{i}", gates=[GATE], labels={"name": "helm"}) for i in range(2)]
    gangs = plan(*tree([5]), *named, *(pod(f"p{i}", gates=[GATE]) for i in (10, 2, 1)))
    assert len(gangs["helm"]["pods"]) == 2
    assert [each["name"] for each in gangs["x"]["pods"]] == ["p1", "p2", "p10"]


def test_another_gate_prefix_and_ignored_namespaces():
    system = with_meta(running("agent", "b1-r1-n1"), namespace="kube-system")
    theirs = with_meta(pod("theirs", gates=["my/gate-1"]), namespace="kube-system")
    args = ["-g", "my/gate-", "--ignored-namespace", "kube-system", "gmp-public"]
    gangs = plan(*tree([2]), system, theirs, pod("mine", gates=["my/gate-1"]), args=args)
    assert [where(gang) for gang in gangs.values()] == [["b1-r1-n2"]]


def test_defect_1_an_unready_node_hides_no_other():
    nodes = tree([3])
    nodes[0]["status"]["conditions"][0]["status"] = "False"
    assert where(plan(*nodes, member("t-0"), member("t-1"))["train"]) == ["b1-r1-n2", "b1-r1-n3"]


def test_defect_2_interleaved_jobs_stay_whole():
    gangs = plan(*tree([2, 2]), *(member(f"p{i}", of="ab"[i % 2]) for i in range(4)))
    assert {name: len(where(gang)) for name, gang in gangs.items()} == {"a": 2, "b": 2}


def test_defect_3_equal_names_in_two_namespaces_do_not_collide():
    _, result, _ = run_plan(*tree([2]), *(with_meta(member("t-0"), namespace=name) for name in "ab"))
    assert {gang["namespace"]: where(gang) for gang in result["gangs"]} == {
        "a": ["b1-r1-n1"],
        "b": ["b1-r1-n2"],
    }


def test_defect_4_pinned_pods_and_earlier_gangs_use_capacity():
    early = with_meta(pod("early"), uid="1")
    pinned = jsonpatch.apply_patch(early, release_patch(early, ["huddle.dev/placement"], "b1-r1-n1", {})[:3])
    pinned["spec"]["nodeSelector"] = {"kubernetes.io/hostname": "b1-r1-n1"}
    gangs = plan(*tree([2]), pinned, member("a-0", of="a"), member("b-0", of="b"))
    assert where(gangs["a"]) == ["b1-r1-n2"] and gangs["b"]["state"] == "Waiting"


def test_defect_5_the_interval_is_a_number():
    run.configure(parser := argparse.ArgumentParser())
    assert parser.parse_args(["-i", "2"]).interval == 2.0


def test_defect_6_only_some_pods_carry_an_index():
    pods = [member("z", labels={INDEX: "0"}), member("y", labels={INDEX: "1"}), member("a7"), member("b")]
    assert [each["name"] for each in plan(*tree([4]), *pods)["train"]["pods"]] == ["z", "y", "a7", "b"]


def test_defect_7_an_unlabelled_node_is_used_last():
    nodes = [node("bare"), *tree([2])]
    assert "bare" not in where(plan(*nodes, member("t-0"), member("t-1"))["train"])
    assert "bare" in where(plan(*nodes, *(member(f"t-{i}") for i in range(3)))["train"])


def test_defect_8_taint_effects_and_keyless_tolerations():
    def state(effect, tolerations):
        nodes = tree([1], taints=[{"key": "k", "value": "v", "effect": effect}])
        return plan(*nodes, member("t-0", tolerations=tolerations))["train"]["state"]

    assert state("PreferNoSchedule", []) == "Placed"
    assert state("NoSchedule", []) == "Waiting"
    assert state("NoSchedule", [{"operator": "Exists"}]) == "Placed"
    assert state("NoExecute", [{"key": "k", "value": "v", "effect": "NoSchedule"}]) == "Waiting"


def test_defect_9_a_half_released_gang_is_finished_beside_its_other_half():
    # The hostname labels differ from the nodes' names, too.
    nodes = tree([2, 3])
    for each in nodes:
        each["metadata"]["labels"]["kubernetes.io/hostname"] = "host-" + each["metadata"]["name"]
    first = running(
        "t-0", "b1-r2-n1", labels={"job-name": "train"}, annotations={"huddle.dev/released-gate": GATE}
    )
    assert where(plan(*nodes, first, member("t-1"))["train"]) == ["b1-r2-n2"]


def test_defect_10_the_users_affinity_survives_the_pin():
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in "ab"]
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}},
        "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []},
    }
    before = with_meta(pod("p", gates=["other", GATE], affinity=affinity), uid="1")
    after = jsonpatch.apply_patch(before, release_patch(before, [GATE], "n1", {}))["spec"]
    assert after["schedulingGates"] == [{"name": "other"}] and pin_of(after) == "n1"
    kept = after["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][
        "nodeSelectorTerms"
    ]
    assert [term["matchExpressions"] for term in kept] == [term["matchExpressions"] for term in terms]
    assert (
        pin_of(unpinned(after)) == "" and after["affinity"]["podAntiAffinity"] == affinity["podAntiAffinity"]
    )
