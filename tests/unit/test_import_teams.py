"""`huddle import teams`, and what `huddle plan` makes of its output."""

import json
from pathlib import Path

import pytest

from huddle_operator.cli.main import execute
from huddle_operator.files.manifests import parse_objects
from huddle_operator.sandbox.workloads import job
from tests.unit.planning import plan, tree, with_meta

GPU = "nvidia.com/gpu"
KUEUE, KAI, VOLCANO = "kueue.x-k8s.io/v1beta2", "scheduling.run.ai/v2", "scheduling.volcano.sh/v1beta1"
H100 = {"matchLabels": {"pool": "h100"}}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Return the Teams by name, or else the exit code, and standard error."""
    monkeypatch.chdir(tmp_path)

    def run(*objects):
        Path("queues").write_text(json.dumps(objects))
        code = execute(["import", "teams", "-f", "queues"])
        out, err = capsys.readouterr()
        return code or {obj["metadata"]["name"]: obj for _, obj in parse_objects(out, "output")}, err

    return run


def specs(teams):
    return {name: team["spec"] for name, team in teams.items()}


def custom(version, kind, name, namespace=None, **spec):
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": spec,
    }


def groups(**flavors):
    each = [{"name": name, "resources": [{"name": GPU, **quota}]} for name, quota in flavors.items()]
    return [{"coveredResources": [GPU], "flavors": each}]


def cluster_queue(name, gpus=8, **spec):
    usual = {"namespaceSelector": {}, "resourceGroups": groups(any={"nominalQuota": gpus})}
    return custom(KUEUE, "ClusterQueue", name, **usual | spec)


def local_queue(namespace, name, queue):
    return custom(KUEUE, "LocalQueue", name, namespace, clusterQueue=queue)


def kai_queue(name, quota, limit, **spec):
    free = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
    resources = {"gpu": free | {"quota": quota, "limit": limit}, "cpu": free, "memory": free}
    return custom(KAI, "Queue", name, **{"resources": resources} | spec)


ANY = custom(KUEUE, "ResourceFlavor", "any")


def test_kueue_cohorts_add_up_and_flavors_become_pools(run):
    quotas = groups(h100={"nominalQuota": "16", "borrowingLimit": 8, "lendingLimit": 4})
    teams, err = run(
        custom(KUEUE, "ResourceFlavor", "h100", nodeLabels={"pool": "h100"}, topologyName="dc"),
        custom(KUEUE, "Cohort", "speech", resourceGroups=groups(h100={"nominalQuota": 8})),
        cluster_queue("speech", resourceGroups=quotas, cohortName="speech", fairSharing={"weight": "500m"}),
        cluster_queue(
            "old", resourceGroups=groups(h100={"nominalQuota": 8}), cohort="speech", stopPolicy="Hold"
        ),
        local_queue("asr", "main", "speech"),
    )
    assert specs(teams) == {
        "speech-cohort": {
            "weight": 1,
            "quotas": [{"nodeSelector": H100, "guarantee": {GPU: 32}, "limit": {GPU: 32}}],
        },
        "speech": {
            "namespaces": ["asr"],
            "parent": "speech-cohort",
            "weight": 0.5,
            "quotas": [{"nodeSelector": H100, "guarantee": {GPU: 16}, "limit": {GPU: 24}}],
        },
        "old": {
            "parent": "speech-cohort",
            "weight": 1,
            "quotas": [{"nodeSelector": H100, "guarantee": {GPU: 8}}],
        },
    }
    for lost in (
        "speech: lendingLimit",
        'old: stopPolicy: "Hold"',
        "h100: topologyName",
        "old: the input lets no",
    ):
        assert lost in err


def test_a_tree_of_any_depth_is_carried_over(run):
    cohorts = [custom(KUEUE, "Cohort", a, parentName=b) for a, b in (("low", "mid"), ("mid", "top"))]
    found = specs(run(cluster_queue("leaf", cohortName="low"), *cohorts)[0])
    assert [found[name].get("parent") for name in ("leaf", "low", "mid", "top")] == [
        "low",
        "mid",
        "top",
        None,
    ]
    assert all(spec["quotas"][0]["guarantee"] == {GPU: 8} for spec in found.values())
    queues = [kai_queue(a, 1, 1, parentQueue=b) for a, b in (("leaf", "mid"), ("mid", "top"), ("top", ""))]
    assert specs(run(*queues)[0])["mid"]["parent"] == "top"


def test_a_cluster_queue_with_no_cohort_cannot_borrow_and_defaults_are_not_named(run):
    defaults = {
        "queueingStrategy": "BestEffortFIFO",
        "stopPolicy": "None",
        "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "TryNextFlavor"},
        "preemption": {"borrowWithinCohort": {"policy": "Never"}, "withinClusterQueue": "Never"},
    }
    quotas = groups(any={"nominalQuota": 8}, h100={"nominalQuota": 16})
    h100 = custom(KUEUE, "ResourceFlavor", "h100", nodeLabels={"pool": "h100"})
    teams, err = run(
        ANY, h100, cluster_queue("a", resourceGroups=quotas, **defaults), local_queue("x", "q", "a")
    )
    assert teams["a"]["spec"]["quotas"] == [
        {"guarantee": {GPU: 8}, "limit": {GPU: 24}},
        {"nodeSelector": H100, "guarantee": {GPU: 16}, "limit": {GPU: 16}},
    ]
    assert err == ""


def test_a_namespace_needs_both_the_selector_and_a_local_queue(run):
    selector = {"matchLabels": {"dept": "ml"}}
    queue = ANY, cluster_queue("a", namespaceSelector=selector)
    assert run(*queue)[0]["a"]["spec"]["namespaceSelector"] == selector
    users = local_queue("x", "q", "a"), local_queue("y", "q", "a")
    named = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["x", "y"]}
    assert run(*queue, *users)[0]["a"]["spec"]["namespaceSelector"] == selector | {
        "matchExpressions": [named]
    }
    namespaces = [
        {"kind": "Namespace", "metadata": {"name": n, "labels": {"dept": d}}}
        for n, d in (("x", "ml"), ("y", "hr"))
    ]
    assert run(*queue, *users, *namespaces)[0]["a"]["spec"]["namespaces"] == ["x"]


def test_kai_has_its_own_units_and_an_absent_limit_is_not_unlimited(run):
    resources = {
        "gpu": {"quota": 0.5, "overQuotaWeight": 3},
        "cpu": {"quota": 1500, "limit": 4000, "overQuotaWeight": 3},
        "memory": {"quota": 2000, "limit": -1},
    }
    leaf = custom(
        KAI, "Queue", "a", resources=resources, parentQueue="top", priority=7, reclaimMinRuntime="10m0s"
    )
    teams, err = run(kai_queue("top", -1, -1), leaf)
    assert specs(teams) == {
        "top": {"weight": 1},
        "a": {
            "namespaceSelector": {},
            "parent": "top",
            "weight": 3,
            "minRunTime": "10m0s",
            "quotas": [
                {"guarantee": {GPU: "500m", "cpu": "1500m", "memory": "2G"}, "limit": {GPU: "500m", "cpu": 4}}
            ],
        },
    }
    for lost in (
        "a: priority: 7",
        "gpu.limit is below",
        "memory.overQuotaWeight",
        "top: resources.gpu.quota: -1",
    ):
        assert lost in err


def test_volcano_takes_its_namespaces_from_pod_groups(run):
    amounts = {
        "deserved": {GPU: 16, "memory": "64Ti"},
        "capability": {GPU: "32"},
        "guarantee": {"resource": {GPU: 8}},
    }
    teams, err = run(
        custom(VOLCANO, "Queue", "root"),
        custom(VOLCANO, "queue", "mistyped"),
        custom(VOLCANO, "Queue", "a", parent="root", weight=2, reclaimable=False, **amounts),
        custom(VOLCANO, "PodGroup", "train", "asr", queue="a"),
    )
    quota = {"guarantee": {GPU: 16, "memory": "64Ti"}, "limit": {GPU: 32}}
    assert specs(teams) == {"a": {"namespaces": ["asr"], "weight": 2, "quotas": [quota]}}
    assert "reclaimable: false" in err
    assert "queue mistyped: not carried over" in err
    assert "guarantee.resource is not kept idle" in err


@pytest.mark.parametrize(
    ("label", "queues"),
    [
        ("kai.scheduler/queue", [kai_queue("small", 8, 8), kai_queue("large", 16, 16)]),
        (
            "scheduling.volcano.sh/queue-name",
            [
                custom(VOLCANO, "Queue", name, capability={GPU: n})
                for name, n in (("small", 8), ("large", 16))
            ],
        ),
        (
            "kueue.x-k8s.io/queue-name",
            [
                *(ANY, cluster_queue("cq-small", 8), cluster_queue("cq-large", 16)),
                *(local_queue("default", name, f"cq-{name}") for name in ("small", "large")),
            ],
        ),
    ],
    ids=["KAI", "Volcano", "Kueue"],
)
def test_jobs_that_name_a_queue_by_label_need_no_change(run, label, queues):
    jobs = [with_meta(job(name, 2), labels={label: name}) for name in ("small", "large")]
    gangs = plan(*tree([4]), *run(*queues)[0].values(), *jobs)
    assert (gangs["small"]["reason"], gangs["large"]["state"]) == ("OverLimit", "Placed")


def test_a_local_queues_name_matters_only_where_a_namespace_has_several_teams(run):
    queues = ANY, cluster_queue("a"), cluster_queue("b", 16), local_queue("default", "main", "a")
    teams, err = run(*queues)
    train = with_meta(job("train", 2), labels={"kueue.x-k8s.io/queue-name": "main"})
    assert plan(*tree([4]), *teams.values(), train)["train"]["reason"] == "OverLimit"
    assert "LocalQueue" not in err
    err = run(*queues, local_queue("default", "a", "b"))[1]
    assert "LocalQueue default/a: its name is another Team's" in err


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([ANY], "has no ClusterQueue"),
        (
            [cluster_queue("a", "lots")],
            "ClusterQueue a: spec: resourceGroups.0.flavors.0.resources.0.nominalQuota",
        ),
        ([cluster_queue("a"), cluster_queue("a", 9)], "ClusterQueue a is in the input twice"),
        ([cluster_queue("a"), kai_queue("a", 1, 1)], "ClusterQueue a and Queue a would be one Team"),
        ([kai_queue("a", 1, 1, parentQueue="b")], "its parent 'b' is not in the input"),
        (
            [cluster_queue("a"), with_meta(custom("v1", "Namespace", "n"), labels="x")],
            "Namespace n: metadata.labels",
        ),
        ([cluster_queue("a") | {"spec": "x"}], "ClusterQueue a: spec: Input should be a valid dictionary\n"),
        ([custom(KUEUE, "Cohort", a, parentName=b) for a, b in ("ab", "ba")], "its parents form a loop"),
        ([custom(VOLCANO, "Queue", "a", deserved={GPU: 2}, capability={GPU: 1})], "is above its limit"),
    ],
)
def test_bad_queues_are_refused_by_name(run, objects, message):
    code, err = run(*objects)
    assert code == 2
    assert message in err
