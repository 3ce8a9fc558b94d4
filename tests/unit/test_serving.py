"""Rollouts of Deployments whose pods form a gang, and replicas that are kept apart."""

from collections import Counter

from huddle_operator.api import names
from huddle_operator.sandbox.workloads import pod, template
from tests.cluster.harness import custom
from tests.unit.planning import plan, running, tree, where, with_meta
from tests.unit.test_absence import RELEASED, workload

APART = {names.SPREAD_LEVEL: "rack"}


def of(revision, name, annotations, on=None):
    """A pod of the Deployment `w`, which is gated unless it runs `on` a node."""
    options = {
        "labels": {"pod-template-hash": revision},
        "annotations": annotations | (RELEASED if on else {}),
    }
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"w-{revision}", "uid": revision}
    made = running(f"w-{name}", on, **options) if on else pod(f"w-{name}", **options)
    return with_meta(made, ownerReferences=[owner])


def pod_group(name, least):
    meta = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "metadata": {"name": name}}
    return meta | {"spec": {"minMember": least}}, {"scheduling.k8s.io/group-name": name}


def racks_of(gangs):
    return Counter(rack for gang in gangs.values() for rack in {node[:5] for node in where(gang)})


def test_one_new_pod_takes_the_only_free_node_though_two_wait():
    group, joins = pod_group("w", 2)
    old = [of("old", n, joins, f"b1-r1-n{n}") for n in (1, 2, 3)]
    assert "b1-r1-n4" in where(
        plan(*tree([4]), group, *old, of("new", "a", joins), of("new", "b", joins))["w"]
    )


def test_a_surge_of_one_starts_beside_the_old_pods():
    sized = {names.GANG_SIZE: "2"}
    old = [of("old", n, sized, f"b1-r2-n{n}") for n in (1, 2)]
    assert "b1-r2-n3" in where(plan(*tree([1, 3]), *old, of("new", "a", sized))["w"])


def test_a_whole_new_revision_may_go_to_another_domain():
    sized = {names.GANG_SIZE: "2", names.REQUIRED_LEVEL: "rack"}
    old = [of("old", n, sized, f"b1-r1-n{n}") for n in (1, 2)]
    gang = plan(*tree([2, 2]), *old, of("new", "a", sized), of("new", "b", sized))["w"]
    assert where(gang) == ["b1-r2-n1", "b1-r2-n2"]


def test_a_group_for_each_revision_is_told_to_raise_its_surge():
    group, joins = pod_group("w-v2", 2)
    assert (
        "raise the Deployment's maxSurge" in plan(*tree([2]), group, of("new", "a", joins))["w-v2"]["message"]
    )


def test_the_groups_of_a_leaderworkerset_go_to_different_racks_by_default_of_a_policy():
    spec = {"replicas": 4, "leaderWorkerTemplate": {"size": 2, "workerTemplate": template()}}
    groups = workload("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", **spec)
    assert len(racks_of(plan(*tree([8] * 4), groups))) == 1
    policy = custom("PlacementPolicy", "default", defaults=APART)
    assert list(racks_of(plan(*tree([8] * 4), groups, policy)).values()) == [1] * 4


def test_replicas_share_domains_evenly_rather_than_wait():
    deployment = workload("apps/v1", "Deployment", replicas=7, template=template(annotations=APART))
    assert racks_of(plan(*tree([1, 8, 8]), deployment)) == {"b1-r1": 1, "b1-r2": 3, "b1-r3": 3}


def test_a_new_replica_avoids_its_own_revision_before_the_old_one():
    old = [of("old", n, APART, f"b1-r2-n{n}") for n in (1, 2)]
    gangs = plan(*tree([2, 8]), *old, of("new", "a", APART, "b1-r1-n1"), of("new", "b", APART))
    assert racks_of(gangs) == {"b1-r2": 1}


def test_an_unknown_level_is_named():
    gang = plan(*tree([1]), of("new", "a", {names.SPREAD_LEVEL: "shelf"}))["w"]
    assert gang["message"].startswith("huddle.dev/spread-level: 'shelf' is not a level")
