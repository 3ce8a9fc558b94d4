"""How a team gets its room on the real control plane: by clearing its rack, and by collecting free nodes."""

import pytest

from huddle_operator.api import names
from huddle_operator.sandbox.workloads import job
from tests.cluster.harness import custom, gated
from tests.cluster.test_teams import status_of, team


async def test_a_promised_rack_is_cleared_and_a_covered_gang_there_restarts_elsewhere(cluster, operator):
    owner, covered, borrower = cluster.namespace, await cluster.add_namespace(), await cluster.add_namespace()
    await cluster.create(team("covered", covered, guarantee=16), team("borrower", borrower))
    for rack in ("r1", "r2"):  # each rack gets a covered gang and a borrower
        await cluster.add_nodes(f"b1-{rack}-n1", f"b1-{rack}-n2")
        for namespace in (covered, borrower):
            await cluster.create(job(rack, 1), namespace=namespace)
            await cluster.running(rack, 1, namespace)
    promise = team("owner", owner, guarantee=16)
    promise["spec"]["quotas"][0]["domains"] = {"rack": 1}
    await cluster.create(promise)
    (rack,) = (await status_of(cluster, "owner", lambda status: status.get("domains")))["domains"]
    inside, outside = ("r1", "r2") if "b1-r1-n1" in rack["nodes"] else ("r2", "r1")
    (untouched,) = await cluster.pods(outside, covered)
    await cluster.create(job("rival", 1), namespace=borrower)
    await cluster.gang_in("rival", "Waiting", namespace=borrower)

    await cluster.create(job("whole", 2, annotations={names.REQUIRED_LEVEL: "rack"}))
    assert await cluster.bound("whole", 2) == rack["nodes"]
    assert await cluster.bound(inside, 1, covered) == [f"b1-{outside}-n2"]
    assert (await cluster.pods(outside, covered))[0]["metadata"]["uid"] == untouched["metadata"]["uid"]
    for name in ("r1", "r2", "rival"):
        await cluster.pods_when(name, 1, gated, "gated", borrower)


@pytest.mark.extra
async def test_room_is_collected_for_a_guarantee_across_a_restart_and_nobody_is_stopped(cluster):
    operator = await cluster.start_operator("--lease-seconds", "6")
    owner, borrower = cluster.namespace, await cluster.add_namespace()
    await cluster.add_tree(blocks=1, racks=1, nodes=3)
    await cluster.create(
        team("owner", owner, guarantee=16), custom("Team", "borrower", namespaces=[borrower], minRunTime="1h")
    )
    await status_of(cluster, "owner", bool)
    await cluster.create(job("stays", 1), job("ends", 1), namespace=borrower)
    (stays,), _ = await cluster.running("stays", 1, borrower), await cluster.running("ends", 1, borrower)
    await cluster.create(job("owed", 2))
    await cluster.until(lambda: _held_for(cluster, "owed"), "room to be held")
    await cluster.create(job("rival", 1), namespace=borrower)
    assert "held for" in (await cluster.gang_in("rival", "Waiting", namespace=borrower))["message"]

    operator.kill()
    await cluster.finish("ends", namespace=borrower)
    await cluster.start_operator("--lease-seconds", "6")
    await cluster.bound("owed", 2)
    assert gated((await cluster.pods("rival", borrower))[0])
    assert (await cluster.pods("stays", borrower))[0]["metadata"]["uid"] == stays["metadata"]["uid"]


async def _held_for(cluster, name):
    return (await cluster.gang_in(name, "Waiting")).get("heldNodes")
