"""The table of kinds, the kinds that an administrator adds, and the rules of other schedulers' groups."""

import json
import re
from pathlib import Path

import pytest
import yaml

from huddle_operator.api import names
from huddle_operator.api.gang import Entry, pack
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cli.main import execute
from huddle_operator.errors import InputError
from huddle_operator.inject.workload import Injection, inject
from huddle_operator.read.workloads import watched
from huddle_operator.read.workloads.table import BUILT_IN
from huddle_operator.sandbox.nodes import RACK, node
from huddle_operator.sandbox.workloads import job, pod, template
from tests.unit.planning import plan, run_plan, tree, where, with_meta
from tests.unit.test_workloads import INDEX, JOBSET, KUBEFLOW, LWS, T, cases, child, replicated, workload

ROOT = Path(__file__).parents[2]
BARE = template(gates=[])
TWO = {"replicas": 2, "template": BARE}
CLUSTER = {"headGroupSpec": {"template": BARE}, "workerGroupSpecs": [{"groupName": "g", **TWO}]}
GROUP = {"leaderWorkerTemplate": {"size": 2, "workerTemplate": BARE}}
CLIQUES = [{"name": name, "spec": {"replicas": 2, "podSpec": dict(BARE["spec"])}} for name in "ab"]
TRAINING = {"TFJob": "tf", "JAXJob": "jax", "PaddleJob": "paddle", "XGBoostJob": "xgb"}
#: Each workload with the sizes of its gangs.
SHIPPED = [
    *(
        (workload("kubeflow.org/v1", k, **{f"{v}ReplicaSpecs": {"Worker": TWO}}), [2])
        for k, v in TRAINING.items()
    ),
    (workload("ray.io/v1", "RayService", rayClusterConfig=CLUSTER), [3]),
    (workload("batch/v1", "CronJob", jobTemplate={"spec": job("j", 2, gates=[])["spec"]}), [2]),
    (
        workload(
            "workload.codeflare.dev/v1beta2", "AppWrapper", components=[{"template": job("j", 3, gates=[])}]
        ),
        [3],
    ),
    (workload("grove.io/v1alpha1", "PodCliqueSet", replicas=2, template={"cliques": CLIQUES}), [4, 4]),
    (
        workload(
            "disaggregatedset.x-k8s.io/v1", "DisaggregatedSet", slices=2, roles=[{"name": "a", "spec": GROUP}]
        ),
        [2, 2],
    ),
    (
        workload(
            "sparkoperator.k8s.io/v1beta2",
            "SparkApplication",
            driver={"cores": 1},
            executor={"instances": 2, "memory": "4g", "gpu": {"name": "nvidia.com/gpu", "quantity": 8}},
        ),
        [1, 2],
    ),
]
EXAMPLE = re.search(r"```yaml\n([^`]*name: huddle-kinds[^`]*)```", (ROOT / "docs/workloads.md").read_text())
ADDED = next(yaml.safe_load_all(EXAMPLE[1]))
TRAINER = workload("example.com/v1", "Trainer", groups=[{"name": "z", **TWO}, {"name": "a", **TWO}])


def racks_of(gang):
    return [name[3:5] for name in where(gang)]


def kind_of(value):
    return value["kind"] if isinstance(value, dict) and "kind" in value else ""


def test_huddle_may_read_each_kind_and_suspends_only_under_its_admission_policies():
    manifests = [
        o
        for f in ("rbac", "admission")
        for o in yaml.safe_load_all((ROOT / f"manifests/{f}.yaml").read_text())
    ]
    named = {(each["kind"], each["metadata"]["name"]): each for each in manifests}

    def covers(rules, kind, verb=None):
        fitting = (
            rule for rule in rules if kind.group in rule["apiGroups"] and kind.plural in rule["resources"]
        )
        return any(verb is None or verb in rule["verbs"] for rule in fitting)

    rights = named["ClusterRole", "huddle"]["rules"]
    assert [kind for kind in watched(BUILT_IN) if not covers(rights, kind, "watch")] == []
    for entry in (each for each in BUILT_IN if each.suspend):
        assert covers(rights, entry, "patch"), entry.kind
        for name in ("huddle-workloads", "huddle-marks"):
            policy = named["ValidatingAdmissionPolicy", name]
            assert covers(policy["spec"]["matchConstraints"]["resourceRules"], entry), entry.kind


@pytest.mark.parametrize(("obj", "sizes"), SHIPPED, ids=kind_of)
def test_each_kind_is_gated_and_planned(obj, sizes):
    result = inject(json.loads(json.dumps(obj)), Injection(gate=True))
    text = json.dumps(result.obj)
    assert text.count(names.GATE) == text.count('"containers"') > 0 and not result.skipped
    assert inject(result.obj, Injection(gate=True)) == result
    for manifest in (obj, result.obj):
        _, planned, warnings = run_plan(*tree([8]), manifest)
        assert (sorted(len(where(gang)) for gang in planned["gangs"]), warnings) == (sizes, "")


@pytest.mark.parametrize("kind", TRAINING)
def test_the_pods_of_a_kubeflow_job_wait_for_each_other(kind):
    obj = workload(
        "kubeflow.org/v1",
        kind,
        **{f"{TRAINING[kind]}ReplicaSpecs": {"Worker": TWO, "Chief": {"template": BARE}}},
    )
    seats = (("c", "chief", "0"), ("b", "worker", "0"), ("a", "worker", "1"))
    pods = [child(n, obj, {KUBEFLOW + "replica-type": r, KUBEFLOW + "replica-index": i}) for n, r, i in seats]
    assert plan(*tree([3]), obj, *pods[:2])["w"]["message"] == "2 of 3 pods exist"
    assert [each["name"] for each in plan(*tree([3]), obj, *pods)["w"]["pods"]] == ["c", "b", "a"]


def test_the_older_mpi_jobs_launcher_has_its_seat():
    obj = workload(
        "kubeflow.org/v1", "MPIJob", mpiReplicaSpecs={"Launcher": {"template": T}, "Worker": {"template": T}}
    )
    marks = (
        {"replica-type": "launcher", "job-role": "master"},
        {"replica-type": "worker", "replica-index": "0"},
    )
    labels = [{KUBEFLOW + key: value for key, value in (each | {"job-name": "w"}).items()} for each in marks]
    gang = plan(*tree([2]), obj, child("z", obj, labels[0]), child("a", obj, labels[1]))["w"]
    assert [each["name"] for each in gang["pods"]] == ["z", "a"]


def test_sparks_executors_wait_for_each_other_and_not_for_the_driver():
    obj = SHIPPED[-1][0]
    labels = {"sparkoperator.k8s.io/app-name": "w", "spark-role": "executor"}
    executor = child("e1", {"apiVersion": "v1", "kind": "Pod"}, labels)
    assert plan(*tree([3]), obj, executor)["w"]["message"] == "1 of 2 pods exist"


def test_a_wrapper_is_not_planned_beside_what_it_has_made_and_a_namesake_is_kept():
    cron = next(obj for obj, _ in SHIPPED if obj["kind"] == "CronJob")
    run = with_meta(
        job("w-1", 1), ownerReferences=[{"apiVersion": "batch/v1", "kind": "CronJob", "name": "w"}]
    )
    assert list(plan(*tree([3]), cron, run)) == ["w-1"]
    assert {name: len(where(g)) for name, g in plan(*tree([3]), cron, job("w", 1)).items()} == {
        "w": 1,
        "w-cronjob": 2,
    }


def pod_group(flavour, least):
    """A group that requires one rack, and the annotations and spec with which a pod names it."""
    if flavour == "native":
        spec = {
            "schedulingPolicy": {"gang": {"minCount": least}},
            "schedulingConstraints": {"topology": [{"key": RACK}]},
        }
        return (
            workload("scheduling.k8s.io/v1beta1", "PodGroup", **spec),
            {},
            {"schedulingGroup": {"podGroupName": "w"}},
        )
    if flavour == "volcano":
        obj = workload(
            "scheduling.volcano.sh/v1beta1",
            "PodGroup",
            minMember=least,
            networkTopology={"highestTierName": "rack"},
        )
        return obj, {"scheduling.k8s.io/group-name": "w"}, {}
    obj = workload(
        "scheduling.run.ai/v2alpha2",
        "PodGroup",
        minMember=least,
        topologyConstraint={"requiredTopologyLevel": RACK},
    )
    return obj, {"pod-group-name": "w"}, {}


@pytest.mark.parametrize("flavour", ["native", "volcano", "kai"])
@pytest.mark.parametrize(("obj", "pods"), list(cases()), ids=kind_of)
def test_a_pod_groups_topology_and_minimum_hold_whoever_owns_the_pods(obj, pods, flavour):
    group, annotations, spec = pod_group(flavour, 3)
    pods = [with_meta(each, annotations=annotations) | {"spec": each["spec"] | spec} for each in pods]
    assert "in one rack" in plan(*tree([2, 2]), obj, group, *pods)["w"]["message"]
    assert len(where(plan(*tree([2, 3]), obj, group, *pods)["w"])) == 3
    assert plan(*tree([4]), obj, pod_group(flavour, 4)[0], *pods)["w"]["reason"] == "AwaitingPods"


def test_each_pod_group_of_a_jobset_has_its_own_rack():
    groups = [with_meta(pod_group("native", 2)[0], name=name) for name in "ab"]
    jobs = [replicated(name, 1, 2, schedulingGroup={"podGroupName": name}) for name in "ab"]
    obj = workload("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=jobs)
    a, b, c, d = racks_of(plan(*tree([3, 3]), obj, *groups)["w"])
    assert a == b != c == d
    assert plan(*tree([3, 3]), obj, groups[0])["w"]["reason"] == "WorkloadNotFound"


def test_a_minimum_for_one_task_is_not_met_by_another():
    group = workload("scheduling.volcano.sh/v1beta1", "PodGroup", minMember=2, minTaskMember={"a": 1, "b": 1})
    pods = [
        pod(n, annotations={"scheduling.k8s.io/group-name": "w", "volcano.sh/task-spec": n[0]})
        for n in ("a1", "a2", "b1")
    ]
    assert plan(*tree([3]), group, *pods[:2])["w"]["message"] == "the PodGroup w needs 1 pod of b, and has 0"
    assert len(where(plan(*tree([3]), group, *pods)["w"])) == 3


def test_kais_subgroups_nest_and_its_annotations_are_read():
    rack = {"topologyConstraint": {"requiredTopologyLevel": RACK}}
    parts = [{"name": "all", **rack}, *({"name": name, "parent": "all", "minMember": 1} for name in "ab")]
    group = workload("scheduling.run.ai/v2alpha2", "PodGroup", minMember=2, subGroups=parts)
    pods = [
        pod(n, annotations={"pod-group-name": "w"}, labels={"kai.scheduler/subgroup-name": n}) for n in "ab"
    ]
    required = {"kai.scheduler/topology-required-placement": RACK}
    segments = {"kai.scheduler/segment-topology-required-placement": RACK, "kai.scheduler/segment-size": "2"}
    for objects in (
        [group, *pods],
        [with_meta(job("w", 2), annotations=required)],
        *([job("w", 2, annotations=a)] for a in (required, segments)),
    ):
        assert "one rack" in plan(*tree([1, 1]), *objects)["w"]["message"]


def koordinated(name, *gangs):
    marks = {"name": name, "min-available": "1", "groups": json.dumps([f"default/{each}" for each in gangs])}
    return {f"gang.scheduling.koordinator.sh/{key}": value for key, value in marks.items()}


def test_a_koordinator_gang_group_starts_whole_across_workloads():
    head = pod("head", annotations=koordinated("a", "a", "b"))
    workers = workload(
        "jobset.x-k8s.io/v1alpha2",
        "JobSet",
        replicatedJobs=[replicated("r", 1, 2, annotations=koordinated("b", "a", "b"))],
    )
    assert plan(*tree([3]), head)["a"]["message"] == "Koordinator's gang group needs 1 pod of b, and has 0"
    assert [gang["reason"] for gang in plan(*tree([2]), head, workers).values()] == ["NeverFits"]
    assert len(where(plan(*tree([3]), head, workers)["a"])) == 3
    head["metadata"]["annotations"]["gang.scheduling.koordinator.sh/groups"] = "a,b"
    assert "must be a JSON list" in plan(*tree([3]), head)["a"]["message"]


def grove():
    gang = workload("scheduler.grove.io/v1alpha1", "PodGang", podgroups=[{"name": "w", "minReplicas": 2}])
    clique = workload("grove.io/v1alpha1", "PodClique")
    labels = {"grove.io/podgang": "w", "grove.io/podclique": "w"}
    return gang, [child(f"p{i}", clique, labels | {"grove.io/podclique-pod-index": i}) for i in "01"]


def test_a_pod_gang_waits_for_every_clique_and_keeps_its_topology():
    gang, pods = grove()
    gang["spec"]["podgroups"].append({"name": "other", "minReplicas": 1})
    gang["spec"]["topologyConstraint"] = {"packConstraint": {"required": RACK}}
    last = pod("q", labels={"grove.io/podgang": "w", "grove.io/podclique": "other"})
    assert plan(*tree([3]), gang, *pods)["w"]["message"] == "2 of 3 pods exist"
    assert "3 nodes in one rack" in plan(*tree([2, 2]), gang, *pods, last)["w"]["message"]


def exclusive_job_set(name="w", jobs=2):
    obj = workload("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=[replicated("r", jobs, 2)])
    return with_meta(
        obj, name=name, uid=name, annotations={"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK}
    )


def test_exclusive_jobs_get_a_rack_each_from_the_manifest_and_from_the_first_pod():
    marks = {"jobset-name": "w", "replicatedjob-name": "r", "job-index": "0", "job-key": "k", "priority": "0"}
    first = pod("first", labels={JOBSET + key: value for key, value in marks.items()} | {INDEX: "0"})
    for pods in ([], [first]):
        gang = plan(*tree([4]), exclusive_job_set(), *pods)["w"]
        assert gang["reason"] == "NeverFits" and "pod anti-affinity by rack" in gang["message"]
        a, b, c, d = racks_of(plan(*tree([4, 4]), exclusive_job_set(), *pods)["w"])
        assert a == b != c == d


def test_an_exclusive_job_keeps_out_only_jobsets_of_its_own_priority():
    other = with_meta(exclusive_job_set("z", 1), annotations={})
    assert [gang["state"] for gang in plan(*tree([4]), exclusive_job_set(jobs=1), other).values()] == [
        "Placed",
        "Waiting",
    ]
    other["spec"]["replicatedJobs"] = [replicated("r", 1, 2, priority=-1)]
    assert {gang["state"] for gang in plan(*tree([4]), exclusive_job_set(jobs=1), other).values()} == {
        "Placed"
    }


def leader_worker_set(annotation, size, replicas=1, **policy):
    group = {"size": size, "workerTemplate": T, "subGroupPolicy": policy}
    obj = workload(
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        replicas=replicas,
        leaderWorkerTemplate=group,
        startupPolicy="LeaderReady",
    )
    return with_meta(obj, annotations={LWS + annotation: RACK})


def test_exclusive_groups_do_not_share_a_rack():
    gangs = plan(*tree([4, 4]), leader_worker_set("exclusive-topology", 2, replicas=2))
    assert sorted(map(racks_of, gangs.values())) == [["r1", "r1"], ["r2", "r2"]]


@pytest.mark.parametrize(
    ("size", "policy", "subgroups"),
    [
        (4, {}, [0, 0, 1, 1]),
        (5, {}, [0, 0, 0, 1, 1]),
        (5, {"subGroupPolicyType": "LeaderExcluded"}, [0, 0, 1, 1]),
    ],
)
def test_subgroups_get_a_rack_each_from_the_manifest_and_from_the_leader(size, policy, subgroups):
    obj = leader_worker_set("subgroup-exclusive-topology", size, subGroupSize=2, **policy)
    racks = racks_of(plan(*tree([5, 5]), obj)["w"])[-len(subgroups) :]
    assert [int(rack != racks[0]) for rack in racks] == subgroups
    leader = pod("w-0", labels={LWS + "name": "w", LWS + "group-index": "0", LWS + "worker-index": "0"})
    assert plan(*tree([5]), obj, leader)["w"]["reason"] == "NeverFits"


def ray_cluster(replicas, hosts):
    group = {"groupName": "g", "replicas": replicas, "numOfHosts": hosts, "template": T}
    return workload("ray.io/v1", "RayCluster", headGroupSpec={"template": BARE}, workerGroupSpecs=[group])


def test_a_ray_replica_stays_in_a_rack_unless_no_rack_could_hold_it():
    a, b, c, d = racks_of(plan(*tree([3, 3]), ray_cluster(2, 2))["w"])
    assert a == b != c == d
    blocks = [name[:2] for name in where(plan(*tree([2, 2], [2, 2]), ray_cluster(2, 3))["w"])]
    assert len(set(blocks[:3])) == len(set(blocks[3:])) == 1


def test_a_lost_ray_replica_returns_whole_beside_one_that_is_split():
    obj, pods = ray_cluster(2, 2), []
    for i, (replica, on) in enumerate((("0", None), ("0", None), ("1", "b1-r1-n1"), ("1", "b1-r2-n1"))):
        marks = {"cluster": "w", "group": "g", "node-type": "worker", "worker-group-replica-index": replica}
        labels = {f"ray.io/{key}": value for key, value in marks.items()}
        pods.append(child(f"p{i}", obj, labels, **({"nodeName": on} if on else {})))
    assert racks_of(plan(*tree([2, 2, 2]), obj, *pods)["w"]) == ["r3", "r3"]


def test_a_toleration_may_compare_numbers():
    nodes = [
        node(f"n{n}", {}) | {"spec": {"taints": [{"key": "grade", "value": n, "effect": "NoSchedule"}]}}
        for n in "59"
    ]
    for operator, value, expected in (("Gt", "5", "n9"), ("Lt", "9", "n5")):
        toleration = {"key": "grade", "operator": operator, "value": value}
        assert where(plan(*nodes, pod("p", tolerations=[toleration]))["p"]) == [expected]


def test_what_is_not_handled_is_named(tmp_path, capsys):
    wrapper = workload("workload.codeflare.dev/v1beta2", "AppWrapper", components=[{"template": TRAINER}])
    for obj in (TRAINER, wrapper):
        assert "is not planned" in run_plan(*tree([4]), obj)[2]
        (tmp_path / "w.json").write_text(json.dumps(obj))
        assert execute(["inject", "--gate", "-f", str(tmp_path / "w.json")]) == 1
        errors = capsys.readouterr().err
        assert "Trainer" in errors and "nothing to change" not in errors
    gang = plan(*tree([4]), child("p", TRAINER, annotations={"yunikorn.apache.org/task-groups": "[]"}))["w"]
    assert gang["unmodelled"] == [
        "the size and rules that its Trainer states",
        "yunikorn.apache.org/task-groups",
    ]


def test_an_added_kind_is_planned_and_injected(tmp_path, capsys):
    names_by_rank = [each["name"] for each in plan(*tree([4]), TRAINER, ADDED)["w"]["pods"]]
    assert names_by_rank == ["w-z-0", "w-z-1", "w-a-0", "w-a-1"]
    for name, obj in (("w", TRAINER), ("kinds", ADDED)):
        (tmp_path / name).write_text(json.dumps(obj))
    assert execute(["inject", "--gate", "-f", str(tmp_path / "w"), "--kinds", str(tmp_path / "kinds")]) == 0
    assert capsys.readouterr().out.count(names.GATE) == 2
    assert "list and watch trainers" in plan(*tree([4]), ADDED, child("p", TRAINER))["w"]["unmodelled"][0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[", "is not YAML"),
        ("{group: a.io, kind: A, plural: as, role: []}", "role: Extra inputs"),
        ("{group: a.io, kind: A, plural: as}", "give either roles or runs"),
        ("{group: a.io, kind: A, plural: as, roles: [{path: 'spec[0]'}]}", "roles.0.path: "),
        ("{group: a.io, kind: A, plural: as, roles: [{path: spec.*}]}", "podLabels.role: is needed"),
        ("{group: ray.io, kind: RayJob, plural: rayjobs, roles: [{}]}", "RayJob is built in"),
        ("{group: x.io, kind: Node, plural: nodes, roles: [{}]}", "would confuse it with the Node"),
    ],
)
def test_a_bad_entry_is_named_and_spoils_no_other(text, cause):
    cache = ClusterCache()
    with pytest.raises(InputError, match=f"ConfigMap huddle-system/huddle-kinds: data.bad: .*{cause}"):
        cache.apply(ADDED | {"data": ADDED["data"] | {"bad": text}})
    with pytest.raises(InputError):
        cache.apply(ADDED | {"data": dict.fromkeys(ADDED["data"], text)})
    assert [entry.kind for entry in cache.kinds.added.values()] == ["Trainer"]


def half_committed():
    """Workloads of two pods, each with the gang ID that it had when Huddle did not read its kind."""
    obj = SHIPPED[0][0]
    labels = [{KUBEFLOW + "replica-type": "worker", KUBEFLOW + "replica-index": i} for i in "01"]
    yield obj, [child(f"p{i}", obj, each) for i, each in enumerate(labels)], "TFJob/w/u"
    yield *grove(), "PodClique/w/u"


@pytest.mark.parametrize(("obj", "pods", "gang_id"), list(half_committed()), ids=kind_of)
def test_a_commit_that_was_stored_before_the_kind_was_read_rolls_forward(obj, pods, gang_id):
    first, second = (with_meta(each, uid=f"uid-{i}") for i, each in enumerate(pods))
    first = with_meta(first, annotations={names.RELEASED_GATE: names.GATE})
    first["spec"] = first["spec"] | {"schedulingGates": [], "nodeName": "b1-r1-n1"}
    entries = {"/=p0": Entry("b1-r1-n1", "uid-0"), "/=p1": Entry("b1-r2-n1", "uid-1")}
    stored = workload(
        names.API_VERSION, "Gang", id=gang_id, workload={"kind": gang_id.split("/")[0], "name": "w"}
    )
    stored["status"] = {"phase": "Placed", "size": 2, "assignment": pack(entries)}
    assert where(plan(*tree([2, 2]), obj, stored, first, second)["w"]) == ["b1-r2-n1"]  # not the nearer node


def test_stored_kinds_keep_their_meaning():
    stored = yaml.safe_load((ROOT / "tests/stored/kinds.yaml").read_text())
    helpers = {"x": {"count": 2, "pods": T}}
    solver = workload("example.com/v1", "Solver", main={"pod": T["spec"]}, helpers=helpers, placement="near")
    sweep = with_meta(
        workload("example.com/v1", "Sweep", job=job("j", 1)["spec"], trials=2), name="s", uid="s"
    )
    gangs = plan(*tree([5]), stored, solver, sweep)
    assert {name: len(where(gang)) for name, gang in gangs.items()} == {"w": 3, "s-0": 1, "s-1": 1}
    marks = {"name": "w", "role": "main", "index": "0"}
    first = pod("first", labels={"app": "solver"} | {f"example.com/{k}": v for k, v in marks.items()})
    gang = plan(*tree([5]), stored, solver, first)["w"]
    assert (len(where(gang)), gang["unmodelled"]) == (3, ["the Solver's spec.placement"])


def test_a_minimum_that_no_gang_could_meet_does_not_hold_back_pods_that_are_grouped_otherwise():
    group = workload("scheduling.volcano.sh/v1beta1", "PodGroup", minMember=4)
    lone = pod("p", annotations={"scheduling.k8s.io/group-name": "podgroup-1"})
    gang = plan(*tree([2]), with_meta(group, name="podgroup-1"), lone)["p"]
    assert gang["state"] == "Placed" and "minimum of the generated PodGroup" in gang["unmodelled"][0]
    under_gke = job(
        "j", 2, gates=[names.GKE_GATE_PREFIX + "j"], annotations={"scheduling.k8s.io/group-name": "w"}
    )
    assert len(where(plan(*tree([2]), group, under_gke)["j"])) == 2


def test_a_wrapped_pod_is_gated_and_named_and_a_wrapper_of_nothing_is_refused():
    components = [
        {"template": pod("p", gates=[])},
        {"template": {"apiVersion": "v1", "kind": "Service", "spec": {}}},
    ]
    obj = workload("workload.codeflare.dev/v1beta2", "AppWrapper", components=components)
    assert inject(obj, Injection(gate=True)).obj["spec"]["components"][0]["template"] == pod("p")
    assert "its Pod p is not planned" in run_plan(*tree([2]), obj)[2]
    code, _, errors = run_plan(*tree([2]), workload("ray.io/v1", "RayJob"))
    assert code == 2 and "spec.rayClusterSpec: is missing" in errors
