"""Broken gangs, `huddle move`, spares and maintenance windows, through the commands that read files."""

import re
from pathlib import Path

import pytest
import yaml

from huddle_operator.api import names
from huddle_operator.sandbox.nodes import RACK, tree
from huddle_operator.sandbox.workloads import job, pod
from tests.cluster.harness import custom
from tests.unit.test_views import IN_A_RACK, huddle, running

__all__ = ["huddle"]

R1, R2 = ([f"b1-r{r}-n{n}" for n in range(1, 4)] for r in (1, 2))
MOVABLE = {names.RESTART_COST: "10m"}
FRIDAY = "2026-02-06T08:00:00Z"


def annotated(objects, annotations):
    for obj in objects:
        meta = obj["spec"]["template"]["metadata"] if obj["kind"] == "Job" else obj["metadata"]
        meta["annotations"] |= annotations
    return objects


def broken(annotations, racks=2):
    # r1: [train][train][cordoned]   r2: [ ][ ][ ]   The third pod has been made again, and is gated.
    nodes, objects = tree(1, racks, 3), annotated(running("train", *R1), IN_A_RACK | annotations)
    nodes[2]["spec"]["unschedulable"] = True
    del objects[-1]["spec"]["nodeName"], objects[-1]["metadata"]["annotations"][names.RELEASED_GATE]
    objects[-1]["spec"]["schedulingGates"] = [{"name": names.GATE}]
    return [*nodes, *objects]


def window(**spec):
    return custom("Reservation", "fix", maintenance=True, **spec)


def manifest_in(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return yaml.safe_load(re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1])


def test_a_broken_gang_with_a_restart_cost_is_moved(huddle):
    plan = huddle.json(broken(MOVABLE), "plan")
    ((gang,), (move,)) = plan["gangs"], plan["moves"]
    assert (gang["reason"], move["name"], move["motive"], move["to"]["nodes"]) == (
        "Moved",
        "train",
        "Broken",
        R2,
    )
    assert "default train 3 16 b1-r1-n1, b1-r1-n2 3 nodes in rack b1-r2" in huddle.rows(
        broken(MOVABLE), "plan"
    )
    assert "restarts whole" in huddle.text(broken(MOVABLE), "explain", "train")
    assert "no other place has room" in huddle.json(broken(MOVABLE, racks=1), "plan")["gangs"][0]["message"]


def test_one_without_is_advised_to_use_huddle_move_which_has_a_plan(huddle):
    assert "moves" not in huddle.json(broken({}), "plan")
    assert "`huddle move default/train`" in huddle.text(broken({}), "explain", "train")
    plan = huddle.json(broken({}), "move", "default/train")
    assert (plan["feasible"], plan["applied"], plan["moves"][0]["to"]["nodes"]) == (True, False, R2)


def test_a_healthy_gang_moves_to_other_nodes_or_not_at_all(huddle):
    train = running("train", *R1)
    assert huddle.json([*tree(1, 2, 3), *train], "move", "train")["moves"][0]["to"]["nodes"] == R2
    assert "no other place" in huddle.json([*tree(1, 1, 3), *train], "move", "train", code=1)["message"]


def test_a_gang_that_cannot_be_moved_says_why(huddle):
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "train"}}}
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "b"},
        "spec": spec,
    }
    bare = pod("train", nodeName=R1[0], annotations={names.RELEASED_GATE: names.GATE})
    cases = {
        "budget": [*running("train", *R1), budget],
        "come back": [bare],
        "nothing to move": [job("train", 1)],
    }
    for why, objects in cases.items():
        assert why in huddle.json([*tree(1, 2, 3), *objects], "move", "train", code=1)["message"]


@pytest.mark.parametrize(
    ("args", "complaint"),
    [((), "name the gang"), (("other",), "other"), (("train", "--apply"), "live cluster")],
)
def test_bad_input_to_move(huddle, args, complaint):
    assert complaint in huddle.text(broken({}), "move", *args, code=2)


def test_spares_show_in_each_view_and_keep_a_rival_out(huddle):
    objects = [*tree(1, 1, 4), manifest_in("failures.md"), job("younger", 1)]
    train, rival = huddle.json(objects, "plan")["gangs"]
    assert (train["spares"], rival["state"]) == (["b1-r1-n4"], "Waiting")
    assert "kept as spares for default/train" in rival["message"]
    objects = [*tree(1, 1, 4), *annotated(running("train", *R1), {names.SPARES: "1"})]
    assert "spare nodes: b1-r1-n4" in huddle.rows(objects, "explain", "train")


@pytest.mark.parametrize(("gpus", "spares"), [(16, 0), (31, 1), (64, 2)])
def test_spares_get_only_the_quota_that_is_left(huddle, gpus, spares):
    spec = {"hard": {"requests.nvidia.com/gpu": str(gpus)}}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": spec}
    (gang,) = huddle.json([*tree(1, 1, 6), quota, job("a", 2, annotations={names.SPARES: "2"})], "plan")[
        "gangs"
    ]
    assert (gang["state"], len(gang["spares"])) == ("Placed", spares)


def test_a_window_names_who_remains_and_moves_the_rest_in_time(huddle):
    objects = [*tree(1, 2, 3), *running("fixed", R1[0]), *annotated(running("mover", R1[1]), MOVABLE)]
    objects.append(window(nodeSelector={"matchLabels": {RACK: "b1-r1"}}, start=FRIDAY))
    plan = huddle.json(objects, "plan")
    (fix,) = plan["reservations"]
    assert (fix["phase"], fix["nodes"], plan.get("moves")) == ("Scheduled", R1, None)
    assert fix["message"] == "will still be there: default/fixed; to be moved: default/mover"
    assert [each["name"] for each in fix["remaining"]] == ["fixed"]
    (move,) = huddle.json(objects, "plan", now=fix["moving"][0]["movesAt"])["moves"]
    assert (move["name"], move["motive"], move["to"]["domains"]) == ("mover", "Maintenance", ["b1-r2"])


def test_a_running_gang_is_told_of_a_window_and_of_its_move(huddle):
    objects = [*tree(1, 2, 3), *running("fixed", R1[0]), *annotated(running("mover", R1[1]), MOVABLE)]
    objects += [*running("clear", R2[0]), window(nodeNames=R1, start=FRIDAY)]
    assert huddle.json(objects, "explain", "mover")["why"][-2:] == [
        f"the reservation fix needs {R1[1]} empty by {FRIDAY}",
        "Huddle restarts this gang on other nodes at 2026-02-06T07:35:00Z",
    ]
    assert "Huddle does not move this gang" in huddle.text(objects, "explain", "fixed")
    assert "reservation" not in huddle.text(objects, "explain", "clear")


def test_the_manuals_window_is_not_offered_as_something_to_end(huddle):
    objects = [*tree(1, 1, 3), manifest_in("maintenance.md"), job("train", 1)]
    account = huddle.json(objects, "explain", "train")
    assert "reserved by firmware" in account["message"]
    assert "EndReservation" not in [each["kind"] for each in account["remedyDetails"]]


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({}, "needs nodeNames"),
        ({"nodeSelector": {}}, "not empty"),
        ({"nodeNames": R1, "nodeCount": 1}, "nodeCount"),
    ],
)
def test_a_window_that_is_unclear_about_its_nodes_is_refused(huddle, spec, complaint):
    assert complaint in huddle.text([*tree(1, 1, 3), window(**spec)], "plan", code=2)


def test_stored_spares_and_windows_keep_their_meaning(huddle):
    stored = yaml.safe_load_all(
        (Path(__file__).parents[1] / "stored" / "spares-and-maintenance.yaml").read_text()
    )
    marks = {names.RELEASED_GATE: names.GATE, names.SPARES: "1"}
    train = pod("train", nodeName="b1-r2-n1", annotations=marks)
    train["metadata"] |= {"namespace": "ml", "uid": "0a1b"}
    objects = [*tree(1, 2, 3), train, *stored]
    assert huddle.json(objects, "explain", "ml/train")["spares"] == ["b1-r2-n3"]  # not the nearer node
    assert huddle.json(objects, "top")["heldFor"]["spare"] == 8
    assert huddle.json(objects, "plan")["reservations"][0]["nodes"] == R1
