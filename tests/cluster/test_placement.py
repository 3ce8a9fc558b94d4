"""The main path, on the real control plane."""

import pytest

from huddle_operator.api import names
from huddle_operator.kube.client import ApiError
from huddle_operator.kube.resources import PODS, POLICIES
from huddle_operator.raw import dig
from huddle_operator.read.selectors import REQUIRED
from tests.cluster.harness import blocks, custom, gang_pods, gated, job, pod, racks


async def test_a_job_is_bound_in_the_fewest_domains_with_ranks_in_order(cluster, operator):
    # b1: racks of 2, 2, 2, 2      b2: racks of 5, 4.   The tighter block would need four racks.
    await cluster.add_nodes(*(f"b1-r{r}-n{n}" for r in range(1, 5) for n in (1, 2)))
    await cluster.add_nodes(*(f"b2-r{r}-n{n}" for r, size in ((1, 5), (2, 4)) for n in range(1, size + 1)))
    await cluster.create(job("train", 8))
    nodes = await cluster.bound("train", 8)
    assert (blocks(nodes), racks(nodes)) == (1, 2)
    assert nodes == sorted(nodes)
    status = await cluster.gang_in("train", "Bound")
    assert (status["optimal"], status["pods"], status["spreadSummary"]) == (
        True,
        "8/8",
        "1 block, 2 racks, 8 nodes",
    )
    assert "1 block, 2 racks" in await cluster.kubectl("get", "gangs")
    for each in await cluster.pods("train"):
        assert not any(
            "kopf" in word for word in (*each["metadata"]["annotations"], *each["metadata"]["finalizers"])
        )
    assert (await cluster.gang("train"))["metadata"]["ownerReferences"][0]["kind"] == "Job"


async def test_a_waiting_gang_blocks_nobody_and_runs_when_room_frees(cluster, operator):
    await cluster.add_tree(blocks=1, racks=1, nodes=3)
    await cluster.occupy("b1-r1-n1")
    await cluster.create(*gang_pods("big", 3, annotations={names.REQUIRED_LEVEL: "rack"}))
    status = await cluster.gang_in("big", "Waiting", "NoDomainFits")
    assert "needs 3 nodes in one rack" in status["message"]
    await cluster.create(*gang_pods("small", 1))
    await cluster.bound("small", 1)
    assert all(map(gated, await cluster.pods("big")))
    await cluster.finish("small")
    await cluster.finish("busy")
    assert racks(await cluster.bound("big", 3)) == 1


async def test_nothing_moves_until_the_last_pod_exists(cluster, operator):
    await cluster.add_nodes("b1-r1-n1", "b1-r2-n1", "b1-r2-n2")
    first, second = gang_pods("pair", 2)
    await cluster.create(first)
    assert (await cluster.gang_in("pair", "Forming"))["pods"] == "1/2"
    await cluster.create(second)
    assert await cluster.bound("pair", 2) == ["b1-r2-n1", "b1-r2-n2"]


async def test_two_gangs_are_never_given_one_node(cluster, operator):
    await cluster.add_tree(blocks=1, racks=1, nodes=3)
    await cluster.create(job("a", 2, indexed=False), job("b", 2, indexed=False))

    async def settled():
        phases = {name: dig(await cluster.gang(name), "status", "phase") for name in "ab"}
        return sorted(phases.values(), key=str) == ["Bound", "Waiting"] and phases

    waiting = next(
        name for name, phase in (await cluster.until(settled, "one to win")).items() if phase == "Waiting"
    )
    assert [gated(each) for each in await cluster.pods(waiting)] == [True, True]


async def test_own_affinity_survives_and_another_gate_holds_nothing(cluster, operator):
    await cluster.add_nodes("b1-r1-n1")
    await cluster.add_nodes("b1-r1-n2", labels={"disk": "fast"})
    term = {"matchExpressions": [{"key": "disk", "operator": "In", "values": ["fast"]}]}
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
    await cluster.create(pod("queued", gates=["example.com/quota", names.GATE], affinity=affinity))
    await cluster.gang_in("queued", "Waiting", "OtherGate")
    await cluster.create(*gang_pods("both", 2))
    await cluster.bound("both", 2)
    await cluster.kube.patch(
        PODS, cluster.namespace, "queued", [{"op": "remove", "path": "/spec/schedulingGates/0"}]
    )
    await cluster.finish("both")
    assert await cluster.bound("queued", 1) == ["b1-r1-n2"]
    (kept,) = dig(
        (await cluster.pods("queued"))[0], "spec", "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms"
    )
    assert kept["matchExpressions"] == term["matchExpressions"]


async def test_gke_pods_of_unknown_size_are_placed_after_a_quiet_time(cluster, operator):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    options = {"gpus": 1, "gates": ["gke.io/topology-aware-auto-x"], "labels": {"job-name": "old"}}
    await cluster.create(pod("old-0", **options), pod("old-1", **options))
    await cluster.gang_in("old", "Forming", "AwaitingQuiet")
    assert await cluster.bound("old", 2) == ["b1-r1-n1", "b1-r1-n2"]


async def test_policies_apply_at_once_and_bad_ones_are_refused_or_marked(cluster, operator):
    await cluster.add_nodes("b1-r1-n1", "b1-r2-n1", labels={"row": "a"})
    await cluster.create(*gang_pods("g", 2, annotations={names.REQUIRED_LEVEL: "row"}))
    assert "'row' is not a level" in (await cluster.gang_in("g", "Waiting", "InvalidSpec"))["message"]
    with pytest.raises(ApiError, match="solveTimeLimit"):
        await cluster.create(custom("PlacementPolicy", "slow", solveTimeLimit="soon"))
    level = {"name": "row", "nodeLabel": "row"}
    await cluster.create(custom("PlacementPolicy", "twice", levels=[level, level]))

    async def conditions():
        return dig(await cluster.kube.get(POLICIES, None, "twice"), "status", "conditions")

    (accepted,) = await cluster.until(conditions, "the policy to be judged")
    assert accepted["status"] == "False" and "'row' is listed twice" in accepted["message"]
    await cluster.kube.patch(POLICIES, None, "twice", {"spec": {"levels": [level]}})
    await cluster.bound("g", 2)


async def test_shadow_mode_records_and_touches_no_pod(cluster, operator):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    selector = {"matchLabels": {"try": "it"}}
    await cluster.create(custom("PlacementPolicy", "shadow", shadow=True, podSelector=selector))
    await cluster.kubectl("wait", "--for=condition=Accepted", "placementpolicy/shadow")
    created = await cluster.create(
        *gang_pods("trial", 2, labels={"try": "it"}, annotations={names.POLICY: "shadow"})
    )
    assert (await cluster.gang_in("trial", "Placed", "Shadow"))["spreadSummary"] == "1 block, 1 rack, 2 nodes"
    await cluster.create(*gang_pods("real", 2))
    await cluster.bound("real", 2)
    versions = [
        [each["metadata"]["resourceVersion"] for each in pods]
        for pods in (created, await cluster.pods("trial"))
    ]
    assert versions[0] == versions[1]
