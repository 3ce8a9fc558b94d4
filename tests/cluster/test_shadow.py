"""Shadow mode: Huddle records where it would have put each job, and changes nothing."""

import re

import pytest

from huddle_operator.api import names
from huddle_operator.kube.resources import GANGS, PODS
from huddle_operator.raw import dig
from tests.cluster.harness import BLOCK, RACK, custom, gang_pods, job, racks
from tests.cluster.proxy import open_proxy

KUEUE_GATE = "kueue.x-k8s.io/admission"
ANOTHER = {"gates": (), "schedulerName": "another"}


async def bind(cluster, pods, *nodes):
    """Do what another scheduler would."""
    for pod, node in zip(pods, nodes, strict=True):
        name = pod["metadata"]["name"]
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": name},
            "target": {"name": node},
        }
        await cluster.kube.request("POST", PODS.path(cluster.namespace, name, "binding"), binding)


@pytest.fixture
async def proxy(cluster):
    """Fails the test if the operator writes anything through it but its own records."""
    async with open_proxy(cluster.sandbox) as running:
        yield running
        writes = [line for line in running.requests if not line.startswith(("GET", "WATCH"))]
        assert writes and not [line for line in writes if not re.search("/(gangs|events|leases)", line)]


async def test_a_job_without_the_gate_is_compared_once_and_the_comparison_lasts(cluster, proxy):
    await cluster.add_tree(blocks=2, racks=2, nodes=2)
    await cluster.create(job("early", 2, **ANOTHER))
    await bind(cluster, await cluster.created("early", 2), "b2-r1-n1", "b2-r1-n2")
    operator = await cluster.start_operator("--shadow", kubeconfig=proxy.kubeconfig)
    early = await cluster.gang_in("early", "Bound", "Shadow")
    assert early["shadow"]["planned"]["spread"] == early["shadow"]["actual"]["spread"]

    (train,) = await cluster.create(job("train", 2, **ANOTHER))
    planned = (await cluster.gang_in("train", "Placed", "Shadow"))["shadow"]["planned"]
    assert racks(planned["nodes"]) == 1
    await bind(cluster, await cluster.created("train", 2), "b1-r1-n1", "b2-r2-n2")
    status = await cluster.gang_in("train", "Bound", "Shadow")
    planned, actual = status["shadow"]["planned"], status["shadow"]["actual"]
    assert actual["nodes"] == ["b1-r1-n1", "b2-r2-n2"]
    assert [(each["spread"][BLOCK], each["spread"][RACK]) for each in (planned, actual)] == [(1, 1), (2, 2)]
    assert not {"b2-r1-n1", "b2-r1-n2"} & set(planned["nodes"])  # those are early's

    async def event():
        about = (each for each in await cluster.events() if each["involvedObject"]["name"] == "train")
        return next((each["message"] for each in about if each["reason"] == "Bound"), None)

    assert await cluster.until(event, "the Event") == (
        "Shadow: it went to 2 blocks, 2 racks, 2 nodes (b1-r1-n1, b2-r2-n2); "
        f"Huddle would have used 1 block, 1 rack, 2 nodes ({', '.join(planned['nodes'])})"
    )

    # The cluster fills up, so a new plan would be no better than the job's own nodes. The next leader makes none.
    uid = (await cluster.gang("train"))["metadata"]["uid"]
    await operator.stop()
    await cluster.occupy("b1-r1-n2", "b1-r2-n1", "b2-r2-n1")
    await cluster.start_operator("--shadow", kubeconfig=proxy.kubeconfig)
    await cluster.create(job("late", 2, **ANOTHER))
    await cluster.gang_in("late", "Waiting", "InsufficientCapacity")
    await cluster.gang_in("busy-b2-r2-n1", "Bound", "Shadow")
    await cluster.finish("train")
    await cluster.gang_in("late", "Placed", "Shadow")
    gang = await cluster.gang("train")
    assert (gang["metadata"]["uid"], gang["status"]["shadow"]) == (uid, status["shadow"])
    rows = [
        " ".join(row.split())
        for row in (await cluster.huddle("explain", f"{cluster.namespace}/train")).stdout.splitlines()
    ]
    assert rows[rows.index("PLACEMENT SPREAD NODES") + 1 :][:2] == [
        f"Huddle's plan 1 block, 1 rack, 2 nodes {', '.join(planned['nodes'])}",
        "where it went 2 blocks, 2 racks, 2 nodes b1-r1-n1, b2-r2-n2",
    ]

    await cluster.delete(train, *await cluster.pods("busy"))

    async def only_two():
        return {each["metadata"]["name"] for each in await cluster.kube.items(GANGS)} == {"early", "late"}

    await cluster.until(only_two, "the Gangs of the deleted jobs to go")


async def test_a_gang_behind_kueues_gate_is_planned_and_outlives_its_release(cluster, operator):
    await cluster.add_tree(blocks=1, racks=2, nodes=2)
    trial = {"try": "it", "kueue.x-k8s.io/managed": "true"}
    (policy,) = await cluster.create(
        custom("PlacementPolicy", "trial", shadow=True, podSelector={"matchLabels": trial})
    )
    await cluster.kubectl("wait", "--for=condition=Accepted", "placementpolicy/trial")
    await cluster.create(job("not-covered", 2, **ANOTHER))
    pods = await cluster.create(*gang_pods("both", 2, labels=trial, gates=[names.GATE, KUEUE_GATE]))
    status = await cluster.gang_in("both", "Placed", "Shadow")
    assert racks(status["shadow"]["planned"]["nodes"]) == 1
    assert all(node in status["message"] for node in status["shadow"]["planned"]["nodes"])
    uid = (await cluster.gang("both"))["metadata"]["uid"]

    # Kueue adds a selector for each pod's domain as it lifts its gate.
    for pod, rack in zip(pods, ("b1-r1", "b1-r2"), strict=True):
        spec = {"schedulingGates": None, "nodeSelector": {RACK: rack, names.HOSTNAME: f"{rack}-n1"}}
        await cluster.kube.patch(PODS, cluster.namespace, pod["metadata"]["name"], {"spec": spec})
    shadow = (await cluster.gang_in("both", "Bound", "Shadow"))["shadow"]
    assert (racks(shadow["planned"]["nodes"]), shadow["actual"]["nodes"]) == (1, ["b1-r1-n1", "b1-r2-n1"])
    assert (await cluster.gang("both"))["metadata"]["uid"] == uid
    assert await cluster.gang("not-covered") is None

    async def gone():
        return dig(await cluster.gang("both"), "status") is None

    await cluster.delete(policy)
    await cluster.until(gone, "the Gang to go with shadow mode")
