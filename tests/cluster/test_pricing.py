"""The live operator waits and moves gangs where that pays, and a new leader remembers the moves."""

import pytest

from huddle_operator.api import names
from huddle_operator.cache.history import NAME, unpack
from huddle_operator.kube.resources import CONFIG_MAPS, LEASES
from tests.cluster.harness import blocks, custom, job
from tests.cluster.test_controllers import running_anew
from tests.cluster.test_stopping import told

PRICED = {names.SLOWDOWN: "block=10%", names.DURATION: "10h"}
MOVABLE = {names.RESTART_COST: "1m"}


@pytest.fixture(autouse=True)
async def no_history(cluster):
    await cluster.kube.delete(CONFIG_MAPS, names.SYSTEM_NAMESPACE, NAME)


async def small_one_in_the_way(cluster, annotations):
    """Leaves one node free in each of two blocks of two. Only the gang called small can leave b1."""
    await cluster.add_nodes("b1-r1-n1")
    await cluster.create(job("small", 1, annotations=annotations))
    pods = await cluster.running("small", 1)
    await cluster.add_nodes("b1-r1-n2", "b2-r1-n1")
    return pods


async def test_a_gang_waits_for_one_block_and_says_why(cluster):
    await cluster.start_operator()
    await small_one_in_the_way(cluster, {names.DURATION: "12m"})
    await cluster.create(job("big", 2, annotations=PRICED))
    assert (await cluster.gang_in("big", "Waiting"))["reason"] == "WaitingForBetterPlacement"
    explained = await cluster.huddle("explain", "big", "-n", cluster.namespace)
    assert "waiting about 12 minutes for one block saves about 60 minutes" in " ".join(
        explained.stdout.split()
    )
    await cluster.finish("small")
    assert blocks(await cluster.bound("big", 2)) == 1


async def test_moves_pay_are_told_and_keep_to_the_limit_under_a_new_leader(cluster):
    await cluster.create(custom("PlacementPolicy", "p", maxMovesPerHour=1))
    operator = await cluster.start_operator()
    first = await small_one_in_the_way(cluster, MOVABLE)
    await cluster.create(job("big", 2, annotations=PRICED))
    assert sorted(await cluster.bound("big", 2)) == ["b1-r1-n1", "b1-r1-n2"]
    (pod,) = await running_anew(cluster, "small", 1, first)
    assert pod["spec"]["nodeName"] == "b2-r1-n1"
    assert "expected to save 16 GPU-hours" in await told(cluster, "Job", "Moved")

    async def saved():
        return unpack(await cluster.kube.get(CONFIG_MAPS, names.SYSTEM_NAMESPACE, NAME)).moves

    assert list(await cluster.until(saved, "the move to be saved")) == [f"{cluster.namespace}/small"]
    operator.kill()
    await cluster.kube.delete(LEASES, names.SYSTEM_NAMESPACE, "huddle")
    await cluster.start_operator()

    # This gang starts across blocks, and would gain by restarting in b3 once that has grown.
    await cluster.add_nodes("b3-r1-n1", "b4-r1-n1")
    await cluster.create(job("across", 2, annotations=PRICED | MOVABLE))
    across = await cluster.running("across", 2)
    await cluster.add_nodes("b3-r1-n2")
    await cluster.create(job("probe", 1))  # it gets the new node only if no move has taken it
    assert await cluster.bound("probe", 1) == ["b3-r1-n2"]
    await cluster.finish("probe")

    await cluster.kubectl(
        "patch", "placementpolicy", "p", "--type=merge", "-p", '{"spec":{"maxMovesPerHour":2}}'
    )
    moved = await running_anew(cluster, "across", 2, across)
    assert blocks(pod["spec"]["nodeName"] for pod in moved) == 1
