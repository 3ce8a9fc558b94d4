"""What the commands say where two features meet."""

import json
from pathlib import Path

from huddle_operator.api import names
from huddle_operator.cli.main import execute
from huddle_operator.sandbox.workloads import job
from tests.unit.planning import plan, tree, with_meta
from tests.unit.test_elastic import custom, elastic_job, job_at

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_plan_calls_a_move_a_move():
    nodes, long = tree([2], [2]), {names.DURATION: "100h"}
    movable = with_meta(job("movable", 1, annotations=long | {names.RESTART_COST: "1m"}), uid="movable")
    fixed = with_meta(job("fixed", 1, annotations=long), uid="fixed")
    train = job("train", 2, annotations=long | {names.SLOWDOWN: "block=30%"})
    gang = plan(*nodes, *job_at(movable, nodes[:1]), *job_at(fixed, nodes[2:3]), train)["train"]
    assert "; moves default/movable" in gang["message"] and "evicts" not in gang["message"]


def test_a_replay_counts_the_gpus_of_dra_nodes(capsys):
    nodes = str(EXAMPLES / "devices" / "nodes.yaml")
    assert execute(["simulate", "--topology", nodes, "--jobs", "5", "--max-nodes", "2", "-o", "json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["nodes"], result["gpus"], result["neverStarted"]) == (5, 10, 0)


def team(name, gpus):
    quotas = [{"guarantee": {"nvidia.com/gpu": gpus}}]
    return custom(names.API_VERSION, "Team", name, namespaces=[name], quotas=quotas)


def test_an_elastic_gang_leaves_another_teams_elastic_gang_its_guarantee():
    jobs = [with_meta(elastic_job(4, 1, name), namespace=name) for name in ("a", "b")]
    gangs = plan(*tree([4]), team("a", 16), team("b", 16), *jobs)
    assert [len(gangs[name]["pods"]) for name in ("a", "b")] == [2, 2]


def test_a_priority_gives_no_growth_ahead_of_another_teams_guarantee():
    nodes = tree([4])
    borrower = [with_meta(each, namespace="a") for each in job_at(elastic_job(3, 1, "a"), nodes[:2])]
    owed = [with_meta(each, namespace="b") for each in job_at(elastic_job(2, 1, "b"), nodes[2:3])]
    for each in borrower[1:]:
        each["spec"]["priority"] = 100
    assert list(plan(*nodes, team("a", 16), team("b", 16), *borrower, *owed)) == ["b"]
