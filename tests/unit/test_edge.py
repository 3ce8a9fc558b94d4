"""Latency bounds through `huddle plan` and `huddle simulate`, with the edge scheduler's files and labels."""

import json
from pathlib import Path

import pytest

from huddle_operator.api import names
from huddle_operator.cli.main import execute
from huddle_operator.sandbox.nodes import node

EXAMPLE = Path(__file__).parents[2] / "examples" / "latency.yaml"
NAMES = ("edge-1", "edge-2", "edge-3", "far")
MATRIX = "0 10 25 90\n10 0 10 90\n20 10 0 90\n90 90 90 0\n"


def deployment(name, labels=(), annotations=(), memory="1Gi"):
    template = {
        "metadata": {"name": name, "labels": dict(labels), "annotations": dict(annotations)},
        "spec": {
            "schedulerName": "custom-scheduler",
            "containers": [{"name": "main", "resources": {"requests": {"memory": memory, "cpu": "100m"}}}],
        },
    }
    spec = {"template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


@pytest.fixture
def huddle(tmp_path, monkeypatch, capsys):
    """Runs a command beside a matrix and its index. Returns the exit code, the output and the errors."""
    monkeypatch.chdir(tmp_path)
    Path("rtt.txt").write_text(MATRIX)
    Path("index.json").write_text(json.dumps({name: row for row, name in enumerate(NAMES)}))

    def run(*args):
        code = execute([*args, "--latency-matrix", "rtt.txt", "--latency-names", "index.json"])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def plan(huddle):
    def run(*workloads):
        nodes = [node(name, gpus=0, resources={"memory": "4Gi"}) for name in NAMES]
        Path("all.json").write_text(json.dumps([*nodes, *workloads]))
        code, out, err = huddle("plan", "-f", "all.json", "-o", "json")
        assert code == 0, err
        return {gang["name"]: gang for gang in json.loads(out)["gangs"]}

    return run


@pytest.fixture
def simulate(huddle):
    def run(workloads, *flags, nodes=None):
        usual = [{"name": name, "allocatable_memory": "4Gi", "cloud": name == "far"} for name in NAMES]
        Path("nodes.json").write_text(json.dumps(usual if nodes is None else nodes))
        Path("pods").mkdir(exist_ok=True)
        for each in workloads:
            Path("pods", each["metadata"]["name"] + ".yaml").write_text(json.dumps(each))
        return huddle("simulate", "--nodes", "nodes.json", "--pods", "pods", *flags)

    return run


def pair(gang):
    (pod,) = gang["pods"]
    return pod["node"], pod["backupNode"]


def test_a_delay_label_bounds_the_host_and_the_backup(plan):
    assert set(pair(plan(deployment("web", {"delay_edge-1": "10"}))["web"])) == {"edge-1", "edge-2"}


def test_several_labels_and_the_annotation_all_count(plan):
    both = deployment("web", {"delay_edge-1": "24"}, {names.MAX_LATENCY: "edge-3=10ms"})
    labels = deployment("db", {"delay_edge-1": "10", "delay_edge-3": "10"})
    assert [pair(gang) for gang in plan(both, labels).values()] == [("edge-2", None)] * 2


def test_the_tighter_of_two_bounds_on_one_origin_counts(plan):
    web = deployment("web", {"delay_far": "1"}, {names.MAX_LATENCY: "far=1s"})
    assert pair(plan(web)["web"]) == ("far", None)


@pytest.mark.parametrize(
    ("labels", "annotations", "backed"),
    [
        ({"delay_edge-1": "25"}, {}, True),
        ({"delay_edge-1": "25"}, {names.BACKUP: "false"}, False),
        ({}, {names.MAX_LATENCY: "edge-1=25ms"}, False),
        ({}, {names.MAX_LATENCY: "edge-1=25ms", names.BACKUP: "true"}, True),
    ],
)
def test_who_gets_a_backup(plan, labels, annotations, backed):
    assert bool(pair(plan(deployment("web", labels, annotations))["web"])[1]) is backed


def test_an_origin_may_be_a_workload(plan):
    gangs = plan(
        deployment("a", {"delay_deployment3": "1"}), deployment("deployment3", {"delay_edge-3": "10"})
    )
    assert pair(gangs["a"]) == (pair(gangs["deployment3"])[0], None)


@pytest.mark.parametrize(
    ("workload", "reason", "words"),
    [
        (deployment("web", {"delay_edge-9": "10"}), "OriginUnknown", "edge-9"),
        (deployment("web", {"delay_edge-1": "soon"}), "InvalidSpec", "delay_edge-1"),
        (deployment("web", {}, {names.MAX_LATENCY: "edge-1"}), "InvalidSpec", "edge-1=25ms"),
        (deployment("web", {"delay_far": "5"}, {names.BACKUP: "true"}), "NoBackupRoom", "1 node in range"),
    ],
)
def test_a_waiting_pod_says_why(plan, workload, reason, words):
    gang = plan(workload)["web"]
    assert gang["reason"] == reason
    assert words in gang["message"]


def test_the_example_shares_one_backup(capsys):
    assert execute(["plan", "-f", str(EXAMPLE), "-o", "json"]) == 0
    pairs = {gang["name"]: pair(gang) for gang in json.loads(capsys.readouterr().out)["gangs"]}
    hosts, backups = zip(*(pairs[name] for name in ("detector", "ingest-0", "ingest-1")), strict=True)
    assert (len(set(hosts)), len(set(backups))) == (3, 1)
    assert all(name.startswith("oslo") for name in (*pairs["detector"], pairs["cache"][0]))
    assert pairs["reports"] == ("iowa-1", None)


@pytest.mark.parametrize("seed", ["0", "1", "2"])
def test_simulate_reports_backup_room(simulate, seed):
    workloads = [deployment(f"web{i}", {"delay_edge-2": "10"}) for i in range(4)]
    workloads += [deployment("batch", memory="3Gi"), deployment("helper", {"delay_batch": "1"})]
    code, out, _ = simulate(
        [*workloads, deployment("lost", {"delay_mars": "1"})], "-o", "json", "--seed", seed
    )
    result = json.loads(out)
    assert (code, result["pods"], result["placed"], result["withBackup"]) == (0, 7, 6, 4)
    assert result["loadBytes"] == 4 * 2**30
    assert result["backupBytes"] == dict.fromkeys(("online", "reoptimised", "lowerBound"), 2 * 2**30)
    assert [(each["name"], each["reason"]) for each in result["waiting"]] == [("lost", "OriginUnknown")]


def test_simulate_prints_a_table(simulate):
    _, out, _ = simulate([deployment(f"web{i}", {"delay_edge-2": "10"}) for i in range(2)])
    assert "2 of 2 placed, 2 with a backup" in out
    assert ["re-optimised", "1.00Gi", "50.0%"] in [line.split() for line in out.splitlines()]


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([{"name": "edge-1"}], "nodes.json:1: node edge-1: allocatable_memory"),
        ([{"name": "edge-1", "allocatable_memory": "1Gi", "cloud": "no"}], "is not true or false"),
        (["edge-1"], "expected a node"),
        ({"name": "other", "allocatable_memory": "1Gi"}, "no node is named in rtt.txt"),
    ],
)
def test_simulate_refuses_bad_nodes(simulate, nodes, words):
    code, _, err = simulate([deployment("web")], nodes=nodes)
    assert code == 2
    assert words in err


def test_simulate_names_the_missing_flags(huddle):
    code, _, err = huddle("simulate")
    assert code == 2
    assert "add --nodes and --pods" in err
