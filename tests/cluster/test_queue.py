"""Preemption, holds and reservations on the real control plane, across a restart of the operator."""

from huddle_operator.api import names
from huddle_operator.kube.resources import NODES, PODS, RESERVATIONS
from huddle_operator.raw import dig
from tests.cluster.harness import custom, gang_pods, gated, pod, racks

HIGH = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "high"},
    "value": 100,
}


async def restart(cluster, operator):
    operator.kill()
    return await cluster.start_operator("--lease-seconds", "6")


async def reservation_in(cluster, name, phase, test=bool):
    async def check():
        status = dig(await cluster.kube.get(RESERVATIONS, None, name), "status") or {}
        return status.get("phase") == phase and test(status) and status

    return await cluster.until(check, f"the reservation {name} to be {phase}")


async def test_a_victim_goes_whole_and_its_room_is_held_across_a_restart(cluster):
    operator = await cluster.start_operator("--lease-seconds", "6")
    await cluster.create(HIGH, custom("PlacementPolicy", "p", preemption=True))
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    await cluster.create(*gang_pods("low", 2))
    for each in await cluster.running("low", 2):
        cluster.kubelet.pause(each["spec"]["nodeName"])  # so that the victims linger
    await cluster.create(pod("urgent", priorityClassName="high"))
    status = await cluster.gang_in("urgent", "Placed", "AwaitingRoom")
    assert [victim["name"] for victim in status["victims"]] == ["low-0", "low-1"]
    await cluster.created("low", 0)

    await restart(cluster, operator)
    await cluster.create(*gang_pods("rival", 2))
    await cluster.gang_in("rival", "Waiting")
    assert gated((await cluster.pods("urgent"))[0])
    for name in ("b1-r1-n1", "b1-r1-n2"):
        cluster.kubelet.resume(name)
    await cluster.bound("urgent", 1)


async def test_a_disruption_budget_protects_a_victim_until_it_is_removed(cluster, operator):
    await cluster.create(HIGH, custom("PlacementPolicy", "p", preemption=True))
    await cluster.add_nodes("b1-r1-n1")
    await cluster.occupy("b1-r1-n1", labels={"app": "low"})
    await cluster.running("busy", 1)
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "low"}}}
    budgets = await cluster.create(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "b"}, "spec": spec}
    )
    await cluster.create(pod("urgent", priorityClassName="high"))
    await cluster.gang_in("urgent", "Waiting")
    assert len(await cluster.pods("busy")) == 1
    await cluster.delete(*budgets)
    await cluster.bound("urgent", 1)


async def test_a_hold_and_a_reservation_survive_a_restart(cluster):
    operator = await cluster.start_operator("--lease-seconds", "6")
    await cluster.create(custom("PlacementPolicy", "p", starvation={"after": "1s"}))
    await cluster.add_nodes("b1-r1-n1", "b1-r1-n2", "b2-r1-n1")
    await cluster.create(custom("Reservation", "r", nodeCount=1, namespaces=["other"]))
    assert (await reservation_in(cluster, "r", "Active"))["nodes"] == ["b2-r1-n1"]
    await cluster.create(pod("hog", annotations={names.DURATION: "1h"}))
    await cluster.bound("hog", 1)
    await cluster.create(*gang_pods("big", 2))

    async def expected_start():
        return dig(await cluster.gang("big"), "status", "expectedStart")

    start = await cluster.until(expected_start, "an expected start")

    await restart(cluster, operator)
    await cluster.create(pod("long", annotations={names.DURATION: "2h"}))
    await cluster.gang_in("long", "Waiting")
    await cluster.create(pod("short", annotations={names.DURATION: "10m"}))
    assert (await cluster.bound("short", 1))[0].startswith("b1")
    assert await expected_start() == start
    await cluster.finish("short")
    await cluster.finish("hog")
    assert racks(await cluster.bound("big", 2)) == 1


async def test_a_tainted_reservation_is_filled_mended_and_let_go(cluster, operator):
    async def tainted():
        return [n["metadata"]["name"] for n in await cluster.kube.items(NODES) if n["spec"].get("taints")]

    async def only_tainted(*nodes):
        async def check():
            return await tainted() == list(nodes)

        await cluster.until(check, f"the taint to be on {nodes}")

    await cluster.add_nodes("b1-r1-n1", "b1-r1-n2", "b2-r1-n1")
    wanted = custom(
        "Reservation", "r", nodeNames=["b1-r1-n1"], namespaces=[cluster.namespace], taint=True, fill={}
    )
    made = await cluster.create(wanted)
    await only_tainted("b1-r1-n1")
    await cluster.create(custom("Reservation", "clash", nodeNames=["b1-r1-n1"], namespaces=["other"]))
    assert "overlaps the reservation r" in (await reservation_in(cluster, "clash", "Refused"))["message"]
    await cluster.kube.delete(RESERVATIONS, None, "clash")
    await cluster.create(custom("Reservation", "nowhere", maintenance=True))
    assert "needs nodeNames" in (await reservation_in(cluster, "nowhere", "Refused"))["message"]
    await cluster.kube.delete(RESERVATIONS, None, "nowhere")

    await cluster.create(pod("drawn"))
    assert await cluster.bound("drawn", 1) == ["b1-r1-n1"]
    await reservation_in(cluster, "r", "Active", lambda status: status["nodesInUse"] == 1)
    await cluster.kube.delete(PODS, cluster.namespace, "drawn", gracePeriodSeconds=0)
    await cluster.kube.delete(NODES, None, "b1-r1-n1")
    await only_tainted("b1-r1-n2")
    await cluster.delete(*made)
    await only_tainted()
