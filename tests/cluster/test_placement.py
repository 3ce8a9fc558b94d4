"""The main path, on the real control plane."""

from huddle_operator.api import names
from tests.cluster.harness import blocks, gang_pods, gated, job, racks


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
    for pod in await cluster.pods("train"):
        assert not any(
            "kopf" in word for word in (*pod["metadata"]["annotations"], *pod["metadata"]["finalizers"])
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
