"""`huddle explain` on files."""

import json

import pytest

from huddle_operator.api import names
from huddle_operator.api.gang import Entry, pack
from huddle_operator.cli.main import execute
from huddle_operator.sandbox.nodes import BLOCK, RACK, tree
from huddle_operator.sandbox.workloads import job, pod
from tests.cluster.controllers.jobset import NAME, ROLE, job_set, replicated
from tests.cluster.harness import custom, gang_pods
from tests.unit.planning import with_meta
from tests.unit.test_views import IN_A_RACK, huddle, running
from tests.unit.test_views_remedies import broken, queued, timed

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


def staged(head_gpus):
    """A JobSet whose two workers are made once its head runs."""
    head = replicated(job("head", 1, gpus=head_gpus))
    workers = replicated(job("work", 2, nodeSelector={BLOCK: "b1"}))
    return job_set("train", head, workers | {"dependsOn": [{"name": "head", "status": "Ready"}]})


def test_roles_that_request_the_same_are_short_together(huddle):
    objects = [*tree(1, 1, 3), *running("a", "b1-r1-n1", "b1-r1-n2"), staged(8)]
    gang = huddle.json(objects, "explain", "train")
    assert gang["why"][:2] == ["needs 3 nodes", "the cluster has 1 free for it"]
    assert "add 2 nodes like b1-r1-n1" in gang["remedies"]


def test_a_role_with_no_pod_yet_is_named_without_an_index(huddle):
    made = with_meta(staged(0), resourceVersion="1")
    head = pod("head", gpus=0, labels={NAME: "train", ROLE: "head"})
    why = huddle.json([*tree(1, 1, 2), *running("a", "b1-r1-n1"), made, head], "explain", "train")["why"]
    assert why[0] == "needs 2 nodes for the pods like those of work-0"


def test_a_gang_that_waits_for_its_old_pod_says_so_and_is_counted_once(huddle):
    owner, old = running("train", "b1-r1-n1")
    new = pod("train-new", priority=1, annotations={"batch.kubernetes.io/job-completion-index": "0"})
    new = with_meta(new, ownerReferences=old["metadata"]["ownerReferences"])
    record = custom("Gang", "train", id="Job/train/train", workload={"kind": "Job", "name": "train"})
    record["status"] = {"assignment": pack({"/0": Entry("b1-r1-n1", "gone")})}
    objects = [*tree(1, 1, 1), owner, with_meta(old, deletionTimestamp="2026-01-31T09:00:30Z"), new, record]
    assert "once the pods that are terminating there have gone" in huddle.text(objects, "explain", "train")
    blockers = huddle.json([*objects, pod("rival")], "explain", "rival")["blockers"]
    assert [(each["name"], each["gpus"]) for each in blockers] == [("train", 8)]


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


HOLDS = custom("PlacementPolicy", "main", starvation={"after": "1m"})
IN_A_BLOCK = {names.REQUIRED_LEVEL: "block"}


def blockers(gang):
    return [(each["name"], each["state"]) for each in gang["blockers"]]


@pytest.mark.parametrize("policy", [[HOLDS], []])
def test_the_blockers_are_in_the_block_that_frees_first_though_another_is_emptier(huddle, policy):
    # b1: [a 1h][b 2h]    b2: [week][ ]
    objects = [*tree(2, 1, 2), *policy, queued("train", 2, 30, annotations=IN_A_BLOCK)]
    objects += [*timed("a", "b1-r1-n1", hours=1), *timed("b", "b1-r1-n2", hours=2)]
    objects += timed("week", "b2-r1-n1", hours=168)
    gang = huddle.json(objects, "explain", "train")
    assert blockers(gang) == [("b", "Bound"), ("a", "Bound")]
    assert gang["expectedStart"] == gang["blockers"][0]["endsAt"] == "2026-01-31T11:00:00Z"
    assert gang["remedies"][0] == "wait until 2026-01-31T11:00:00Z for the end of default/b, default/a"
    (planned,) = huddle.json(objects, "plan")["gangs"]
    assert (planned["message"], planned["expectedStart"]) == (gang["message"], gang["expectedStart"])
    assert "week" not in gang["message"] and "(b1-r1-n1, b1-r1-n2)" in gang["message"]


def test_a_gang_further_back_waits_for_those_ahead(huddle):
    objects = [*tree(1, 1, 1), *timed("a", "b1-r1-n1", hours=1), queued("last", 1, 10)]
    objects += [queued("next", 1, 20, annotations={names.DURATION: "3h"}), queued("unknown", 1, 5)]
    queue = [
        (g["name"], g["queuePosition"], g["expectedStart"]) for g in huddle.json(objects, "plan")["gangs"]
    ]
    assert queue == [
        ("next", 1, "2026-01-31T10:00:00Z"),
        ("last", 2, "2026-01-31T13:00:00Z"),
        ("unknown", 3, None),
    ]
    assert blockers(huddle.json(objects, "explain", "last")) == [("next", "Waiting"), ("a", "Bound")]


@pytest.mark.parametrize("policy", [[HOLDS], []])
@pytest.mark.parametrize("state", ["Overdue", "Stuck"])
def test_a_pod_that_should_have_gone_is_named_and_not_waited_for(huddle, policy, state):
    late = timed("late", "b1-r1-n1", hours=-1 if state == "Overdue" else None)
    if state == "Stuck":
        late[1]["metadata"]["deletionTimestamp"] = "2026-01-31T08:00:00Z"
    gang = huddle.json([*tree(1, 1, 2), *policy, *late, queued("train", 2, 30)], "explain", "train")
    assert (blockers(gang), gang["expectedStart"]) == ([("late", state)], None)
    assert gang["remedies"][0] == "have the overdue pods of default/late removed"
    assert "default/late on b1-r1-n1 is" in gang["message"]
    assert "the end of" not in " ".join([gang["message"], *gang["remedies"]])


def test_a_team_is_told_to_use_its_reservation(huddle):
    ours = custom("Reservation", "speech", nodeCount=2, namespaces=["default"])
    gang = huddle.json([*tree(1, 1, 2), ours, job("train", 2)], "explain", "train")
    assert [each["kind"] for each in gang["remedyDetails"]] == ["UseReservation", "AddNodes"]
    assert f"{names.RESERVATION}: speech" in gang["remedies"][0]


def test_a_broken_gang_is_degraded_and_is_told_to_move(huddle):
    # r1: [train][dead]    r2: [ ][ ]
    nodes = tree(1, 2, 2)
    nodes[1]["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    gang = huddle.json([*nodes, *broken("train", ["b1-r1-n1"], IN_A_RACK)], "explain", "train")
    assert gang["state"] == "Degraded"
    assert gang["remedies"] == [
        "restart it whole in another place: `huddle move default/train`",
        "bring back b1-r1-n2",
        "add 1 node like b1-r1-n2 to rack b1-r1",
    ]
    assert "rule on" not in gang["message"]


def test_a_shared_card_is_named(huddle):
    card = {"id": "GPU-a", "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-T4", "health": True}
    (host,) = tree(1, 1, 1)
    host["metadata"]["annotations"] = {"hami.io/node-nvidia-register": json.dumps([card])}
    objects = [host, *(pod(name, gpus=1, resources={"nvidia.com/gpumem": "9000"}) for name in "ab")]
    assert "shared cards: GPU-a on b1-r1-n1 for a" in huddle.rows(objects, "explain", "a")
    assert [(b["name"], b["cards"]) for b in huddle.json(objects, "explain", "b")["blockers"]] == [
        ("a", ["GPU-a"])
    ]


def test_a_shortage_of_one_role_names_a_pod(huddle):
    pods = gang_pods("g", 3)
    pods[0]["spec"]["containers"][0]["resources"] = {"limits": {"cpu": "1"}}
    assert "for the pods like g-1;" in huddle.json([*tree(1, 1, 1), *pods], "explain", "g")["message"]


def test_a_workload_with_no_pods_is_told_why_it_has_no_gang(huddle):
    def stored(name, **job_spec):
        obj = job(name, 1, job_spec=job_spec)
        obj["metadata"]["resourceVersion"] = "7"
        return obj

    queued_one, done = stored("queued", suspend=True), stored("done")
    queued_one["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "gpus"}
    done["status"] = {"conditions": [{"type": "Complete", "status": "True"}]}
    objects = [*tree(1, 1, 1), stored("paused", suspend=True), queued_one, done, stored("empty")]
    assert huddle.rows(objects, "explain", "paused")[0] == "default/paused: Waiting (Suspended)"
    assert "once the queue gpus admits it" in huddle.json(objects, "explain", "queued")["message"]
    assert "has ended" in huddle.text(objects, "explain", "done", code=2)
    assert "has no pod that came through" in huddle.text(objects, "explain", "empty", code=2)


def test_a_maintenance_window_is_waited_out(huddle):
    window = {"maintenance": True, "start": "2026-01-31T08:00:00Z", "end": "2026-01-31T12:00:00Z"}
    objects = [
        *tree(1, 1, 1),
        custom("Reservation", "works", nodeNames=["b1-r1-n1"], **window),
        job("train", 1),
    ]
    remedies = huddle.json(objects, "explain", "train")["remedies"]
    assert remedies == ["wait until 2026-01-31T12:00:00Z", "add 1 node like b1-r1-n1"]
