"""`huddle explain` on files."""

import pytest

from huddle_operator.api import names
from huddle_operator.cli.main import execute
from huddle_operator.sandbox.nodes import BLOCK, RACK, tree
from huddle_operator.sandbox.workloads import job
from tests.cluster.harness import custom, gang_pods
from tests.unit.test_views import IN_A_RACK, huddle, running

__all__ = ["huddle"]


def test_a_waiting_gang_is_told_who_is_in_its_way_and_what_would_help(huddle):
    # r1: [a][ ]    r2: [b][ ]
    objects = [
        *tree(1, 2, 2),
        *running("a", "b1-r1-n1"),
        *running("b", "b1-r2-n1", job_spec={"backoffLimit": 0}),
    ]
    objects.append(job("train", 2, annotations=IN_A_RACK))
    gang = huddle.json(objects, "explain", "train")
    assert (gang["state"], gang["reason"], gang["rules"]) == ("Waiting", "NoDomainFits", ["all in one rack"])
    assert gang["why"][:2] == ["needs 2 nodes in one rack", "the best, b1-r1, has 1 free for it"]
    assert [(each["name"], each["gpus"], each["nodes"]) for each in gang["blockers"]] == [
        ("a", 8, ["b1-r1-n1"])
    ]
    assert gang["remedies"] == [
        "wait for the end of default/a",
        "add 1 node like b1-r1-n1 to rack b1-r1",
        "submit it again with block in place of rack",
        "move default/a: `huddle defrag default/train`",
    ]
    rows = huddle.rows(objects, "explain", "train")
    assert "default/a Bound 0 8 - b1-r1-n1" in rows
    assert set(gang["why"] + gang["remedies"]) <= set(rows)


def test_a_cordon_is_a_remedy_once(huddle):
    nodes = tree(1, 1, 2)
    nodes[1]["spec"]["unschedulable"] = True
    gang = huddle.json([*nodes, job("train", 2)], "explain", "train")
    assert gang["remedies"][0] == "uncordon b1-r1-n2"
    assert not any("uncordon" in why for why in gang["why"])


def test_an_incomplete_gang_says_so(huddle):
    gang = huddle.json([*tree(1, 1, 2), *gang_pods("half", 2)[:1]], "explain", "half")
    assert (gang["state"], gang["reason"], gang["why"]) == ("Waiting", "AwaitingPods", ["1 of 2 pods exist"])


@pytest.mark.parametrize("optimal", [True, False])
def test_a_bound_gang_has_the_proof_from_its_record_and_its_ranks(huddle, optimal):
    objects = [*tree(1, 2, 2), *running("train", "b1-r2-n1", "b1-r2-n2", "b1-r1-n1")]
    assert "no Gang object records how it was placed" in huddle.rows(objects, "explain", "train")
    record = custom("Gang", "train", id="Job/train/train", workload={"kind": "Job", "name": "train"})
    record["status"] = {"phase": "Bound", "optimal": optimal, "lowerBound": {BLOCK: 1, RACK: 2}}
    record["status"]["solveSeconds"] = 0.012
    rows = huddle.rows([*objects, record], "explain", "train")
    assert rows[0] == "default/train: Bound"
    proven = "proven" if optimal else "not proven"
    assert f"when it was placed, it was {proven} optimal in 12 ms" in "\n".join(rows)
    assert rows[-2:] == ["b1-r2 0-1 b1-r2-n1, b1-r2-n2", "b1-r1 2 b1-r1-n1"]


def test_a_gang_on_a_node_that_has_gone_is_still_explained(huddle):
    rows = huddle.rows([*tree(1, 1, 2), *running("train", "b1-r1-n1", "b9-r9-n9")], "explain", "train")
    assert rows[-1] == "b9-r9-n9 (gone) 1 b9-r9-n9"


def test_a_gang_is_found_by_namespace_or_pod_and_a_typo_gets_a_hint(huddle):
    other = job("train", 1, annotations={names.DURATION: "1h"})
    other["metadata"]["namespace"] = "ml"
    objects = [*tree(1, 1, 2), *running("train", "b1-r1-n1"), other]
    assert "name one: default/train, ml/train" in huddle.text(objects, "explain", "train", code=2)
    assert huddle.json(objects, "explain", "ml/train")["state"] == "Placed"
    assert huddle.json(objects, "explain", "default/train-0")["state"] == "Bound"
    assert "did you mean ml/train?" in huddle.text(objects, "explain", "ml/trian", code=2)
    assert "choose from default/train, ml/train" in huddle.text(objects, "explain", "zzz", code=2)
    assert "name a gang" in huddle.text(objects, "explain", code=2)


def test_the_name_may_follow_the_files(huddle, capsys):
    assert execute(["explain", "-f", huddle.file([*tree(1, 1, 1), job("train", 1)]), "train"]) == 0
    assert capsys.readouterr().out.startswith("default/train: Placed")
