"""What the commands say where two features meet."""

import json
from pathlib import Path

from huddle_operator.api import names
from huddle_operator.cli.main import execute
from huddle_operator.sandbox.workloads import job
from tests.unit.planning import plan, tree, with_meta
from tests.unit.test_elastic import job_at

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
