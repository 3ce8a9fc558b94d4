"""A gang's life when the record, a quota or a workload lags behind its pods."""

import pytest

from huddle_operator.api import names
from huddle_operator.cache.snapshot import snapshot_of
from huddle_operator.control.outputs.advisor import Advice, status_fields
from huddle_operator.sandbox.nodes import GPU, tree
from huddle_operator.sandbox.workloads import pod, template
from huddle_placement.advice.remedies import Remedy, RemedyKind
from huddle_placement.cycle import decide
from tests.unit.planning import running as running_pod
from tests.unit.planning import with_meta
from tests.unit.test_absence import Story, training
from tests.unit.test_tenants import START, ago, live_cache, ordered, quota, replica, stored
from tests.unit.test_views import huddle, running
from tests.unit.test_workloads import workload

__all__ = ["huddle"]

R1, R2 = (["b1-r1-n1", "b1-r1-n2"], ["b1-r2-n1", "b1-r2-n2"])
MOVABLE = {names.REQUIRED_LEVEL: "rack", names.RESTART_COST: "1m"}


@pytest.mark.parametrize("started", [True, False])
@pytest.mark.parametrize("replaced", [True, False])
def test_a_broken_gang_moves_whether_or_not_a_leader_ever_saw_it_whole(started, replaced):
    nodes, db = tree(1, 2, 2), ordered("db", 2, annotations=MOVABLE)
    nodes[1]["spec"]["unschedulable"] = True
    pods = [replica(db, 0, R1[0]), replica(db, 1)][: 1 + replaced]
    for each in pods:
        each["metadata"]["annotations"] = each["metadata"].get("annotations", {}) | MOVABLE
    cache = live_cache(*nodes, db, *pods, gang=stored("db", R1, started=started))
    cache.refresh(START)
    (move,) = decide(snapshot_of(cache), START).moves
    assert sorted(spot.node for spot in move.destination.spots) == R2


@pytest.mark.parametrize(("others", "proven"), [(R2, True), ([R2[0], "b1-r3-n1"], False)])
def test_a_move_is_proven_optimal_only_if_it_is_as_tight_as_the_best_place(huddle, others, proven):
    nodes = [each for each in tree(1, 3, 2) if each["metadata"]["name"] in R1 + others]
    message = huddle.json([*nodes, *running("train", *R1)], "move", "train")["message"]
    assert message.endswith("; proven optimal" if proven else "lower bound is 1 block, 1 rack, 2 nodes")


def test_a_gang_that_is_still_starting_keeps_its_seats_although_better_ones_are_free():
    db, seats = ordered("db", 2), [R1[0], R2[0]]
    cache = live_cache(
        *tree(1, 2, 2), db, replica(db, 0, R1[0]), replica(db, 1), gang=stored("db", seats, started=False)
    )
    cache.refresh(START)
    assert [spot.node for spot in decide(snapshot_of(cache), START).gangs[0].spots] == seats


def test_a_suspended_gang_that_keeps_its_hold_is_not_told_that_more_room_would_start_it():
    story = Story(running_pod("other", R1[0]), owner := training(), starvation={"after": "1s"})
    story.make_pods(owner)
    story.wait(5)

    def remedies():
        (waiting,) = decide(snapshot_of(story.cache), story.now).gangs
        advice = Advice(1, remedies=(Remedy(RemedyKind.ADD_NODES, nodes=(R1[0],), count=1),))
        return status_fields(story.cache.gang_states[waiting.gang.key], waiting, advice)["remedies"]

    assert remedies()
    story.apply(training(suspend=True))
    story.delete_pods()
    assert not remedies()


@pytest.mark.parametrize(("sets", "size", "used"), [(1, 3, "0"), (1, 3, None), (2, 2, "8")])
def test_pods_count_against_a_quota_that_has_yet_to_count_them(sets, size, used):
    owners, key = [ordered(f"db{n}", size) for n in range(sets)], f"requests.{GPU}"
    limit = quota({key: "16"}, used=used and {key: used})
    cache = live_cache(*tree(1, 2, 2), limit, *owners, *(replica(each, 0) for each in owners))
    cache.refresh(START)
    assert {state.not_ready and state.not_ready.reason for state in cache.gang_states.values()} == {
        "OverQuota"
    }


@pytest.mark.parametrize(("gpus", "spares"), [("8", 0), ("16", 1)])
def test_a_spare_gets_no_quota_that_its_own_gang_has_just_used(gpus, spares):
    db, key = ordered("db", 1), f"requests.{GPU}"
    first = replica(db, 0, annotations={names.SPARES: "1"})
    cache = live_cache(*tree(1, 1, 2), quota({key: gpus}, used={key: "0"}), db, first)
    cache.refresh(START)
    assert [gang.spares for gang in cache.queue.values()] == [spares]


@pytest.mark.parametrize(("uid", "first"), [("job", "train-x7k2p"), ("namesake", "rival")])
def test_the_new_cluster_of_a_resumed_rayjob_has_the_age_of_the_rayjob(uid, first):
    def owned_by(obj, kind, name, owner_uid):
        owner = {"apiVersion": "ray.io/v1", "kind": kind, "name": name, "uid": owner_uid, "controller": True}
        return with_meta(obj, namespace="default", creationTimestamp=ago(1), ownerReferences=[owner])

    spec = {"headGroupSpec": {"template": template()}}
    ray_job = workload("ray.io/v1", "RayJob", rayClusterSpec=spec) | {
        "status": {"rayClusterName": "train-x7k2p"}
    }
    ray_job = with_meta(ray_job, name="train", namespace="default", uid=uid, creationTimestamp=ago(60))
    cluster = with_meta(workload("ray.io/v1", "RayCluster", **spec), name="train-x7k2p", uid="cluster")
    head = pod("head", labels={"ray.io/cluster": "train-x7k2p", "ray.io/node-type": "head"})
    cache = live_cache(
        *tree(1, 1, 1),
        owned_by(cluster, "RayJob", "train", "job"),
        with_meta(owned_by(head, "RayCluster", "train-x7k2p", "cluster"), uid="head"),
        with_meta(pod("rival"), namespace="default", uid="rival", creationTimestamp=ago(30)),
    )
    cache.refresh(START)
    cache.apply(ray_job, START)  # its watch is the last to report
    cache.refresh(START)
    assert decide(snapshot_of(cache), START).gangs[0].gang.name == first
