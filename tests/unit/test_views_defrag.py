"""`huddle defrag` on files, and the flags of the two commands that write."""

import pytest

from huddle_operator.cli.main import execute
from huddle_operator.sandbox.nodes import node, position, tree, tree_names
from huddle_operator.sandbox.workloads import job, pod
from tests.unit.test_views import IN_A_RACK, huddle, running

__all__ = ["huddle"]

TRAIN = job("train", 3, annotations=IN_A_RACK)
A_RACK = ("--nodes", "3", "--level", "rack")


def fragmented(**options):
    # r1: [a][b][ ]    r2: [c][c][ ]    r3: [stranger][ ][ ]
    return [
        *tree(1, 3, 3),
        *running("a", "b1-r1-n1", **options),
        *running("b", "b1-r1-n2", **options),
        *running("c", "b1-r2-n1", "b1-r2-n2", **options),
        pod("stranger", nodeName="b1-r3-n1"),
    ]


@pytest.mark.parametrize(("goal", "waiting"), [(("train",), [TRAIN]), (A_RACK, [])])
def test_the_fewest_gangs_move(huddle, goal, waiting):
    objects = [*fragmented(), *waiting]
    plan = huddle.json(objects, "defrag", *goal)
    assert (plan["feasible"], plan["provenFewest"], plan["applied"]) == (True, True, False)
    assert plan["room"]["nodes"] == ["b1-r2-n1", "b1-r2-n2", "b1-r2-n3"]
    (move,) = plan["moves"]
    assert (move["name"], move["pods"], move["from"]["domains"]) == ("c", ["c-0", "c-1"], ["b1-r2"])
    rows = huddle.rows(objects, "defrag", *goal)
    assert rows[0].endswith("move 1 gang (proven fewest)")
    assert "default c 2 16 b1-r2-n1, b1-r2-n2 b1-r3-n2, b1-r3-n3" in rows


def test_a_disruption_budget_makes_others_move(huddle):
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "c"}}}
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "c"},
        "spec": spec,
    }
    plan = huddle.json([*fragmented(), budget, TRAIN], "defrag", "train")
    assert sorted(move["name"] for move in plan["moves"]) == ["a", "b"]


def test_a_job_that_an_eviction_would_fail_is_never_moved(huddle):
    plan = huddle.json([*fragmented(job_spec={"backoffLimit": 0}), TRAIN], "defrag", "train", code=1)
    assert (plan["feasible"], plan["moves"], plan["room"]) == (False, [], None)
    assert "not safe to restart: default/a, default/b, default/c and 1 more" in plan["message"]


@pytest.mark.parametrize(
    ("goal", "code", "words"),
    [
        (("c",), 0, "it is already placed"),
        (("small",), 0, "it fits now"),
        (("huge",), 1, "never fits"),
        (("--nodes", "4", "--level", "rack"), 1, "never fits"),
        (("--nodes", "6", "--level", "block"), 1, "too little is free"),
    ],
)
def test_where_no_move_is_needed_or_would_help(huddle, goal, code, words):
    plan = huddle.json([*fragmented(), job("small", 1), job("huge", 10)], "defrag", *goal, code=code)
    assert plan["moves"] == []
    assert words in plan["message"]


def test_freed_nodes_are_whole_and_of_the_usual_kind_with_its_taint(huddle):
    # r1: [half][ ][ ]    r2: [stranger][ ][ ]    r3: three free nodes of another kind
    taints = [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]
    nodes = [node(name, position(name), taints=taints) for name in tree_names(1, 2, 3)]
    nodes += [node(name, position(name), gpus=16) for name in tree_names(1, 3, 3)[6:]]
    objects = [*nodes, *running("half", "b1-r1-n1", gpus=4), pod("stranger", nodeName="b1-r2-n1")]
    plan = huddle.json(objects, "defrag", *A_RACK)
    assert (plan["room"]["domains"], [move["name"] for move in plan["moves"]]) == (["b1-r1"], ["half"])


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ((), "name a gang"),
        (("--nodes", "2"), "both --nodes and --level"),
        (("train", *A_RACK), "cannot be used with a gang"),
        (("--nodes", "0", "--level", "rack"), "not between 1 and"),
        (("--nodes", "2", "--level", "row"), "not a level"),
        ((*A_RACK, "--hold", "30"), "--hold: '30' is not a duration"),
        ((*A_RACK, "--hold", "1s"), "less than 1m"),
        (("train", "--apply"), "live cluster"),
    ],
)
def test_bad_flags_are_refused(huddle, args, words):
    assert words in huddle.text([*tree(1, 1, 2), TRAIN], "defrag", *args, code=2)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ((), "say what to release"),
        (("train", "-A"), "-A releases everything"),
        (("", "-n", "ml"), "not the name of a gang"),
        (("ml/",), "not the name of a gang"),
        (("-A", "--gate", ""), "every other controller's gates"),
    ],
)
def test_release_never_guesses_its_scope(tmp_path, capsys, args, words):
    assert execute(["release", *args, "--kubeconfig", str(tmp_path / "none")]) == 2
    assert words in capsys.readouterr().err
