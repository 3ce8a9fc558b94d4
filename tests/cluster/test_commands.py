"""plan, explain, top, release and defrag on the real control plane."""

import asyncio
import json

import pytest

from huddle_operator.admin.defrag import clear
from huddle_operator.admin.release import lift
from huddle_operator.api import names
from huddle_operator.cli.main import execute
from huddle_operator.errors import HuddleError
from huddle_operator.kube.resources import PODS, RESERVATIONS
from huddle_operator.read.pods import Scope, record_of
from tests.cluster.harness import gang_pods, gated, job, pod, racks, template

OTHER_GATE = "example.com/quota"
IN_A_RACK = {names.REQUIRED_LEVEL: "rack"}


@pytest.fixture
def result(cluster, capsys):
    """A command's JSON. It runs in this process, which spares it the imports."""

    async def run(*args):
        flags = ("-n", cluster.namespace, "-o", "json", "--kubeconfig", str(cluster.sandbox.kubeconfig))
        capsys.readouterr()
        status = await asyncio.to_thread(execute, (*args, *flags))
        out, err = capsys.readouterr()
        assert status == 0, out + err
        return json.loads(out)

    return run


async def fragment(cluster):
    """r1: [mover][mover][ ]    r2: [stranger][ ][ ].  A StatefulSet's pods come back at once."""
    await cluster.add_nodes("b1-r1-n1", "b1-r1-n2")
    pods = template(annotations=IN_A_RACK, labels={"app": "mover"}, restartPolicy="Always")
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "mover"}}, "template": pods}
    spec["podManagementPolicy"] = "Parallel"
    await cluster.create(
        {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "mover"}, "spec": spec}
    )
    await cluster.gang_in("mover", "Bound")
    await cluster.add_nodes("b1-r1-n3", "b1-r2-n1", "b1-r2-n2", "b1-r2-n3")
    await cluster.occupy("b1-r2-n1")


async def moved(cluster):
    await cluster.pods_when(
        "mover", 2, lambda p: "-r2-" in p["spec"].get("nodeName", ""), "on the other rack"
    )


async def test_a_waiting_gang_is_seen_explained_and_given_room(cluster, operator, result):
    await fragment(cluster)
    await cluster.create(job("train", 3, annotations=IN_A_RACK))
    await cluster.gang_in("train", "Waiting", "NoDomainFits")
    commands = (["plan"], ["top"], ["explain", "train"], ["explain", "mover"], ["defrag", "train"])
    plan, top, waiting, bound, defrag = [await result(*each) for each in commands]
    assert [(gang["name"], gang["reason"]) for gang in plan["gangs"]] == [("train", "NoDomainFits")]
    assert (top["cluster"]["free"], top["cluster"]["used"]) == (24, 24)
    assert "huddle defrag" in waiting["remedies"][-1]
    assert (bound["state"], bound["optimal"], bound["pods"][0]["node"]) == ("Bound", True, "b1-r1-n1")
    assert ([move["name"] for move in defrag["moves"]], defrag["applied"]) == (["mover"], False)
    assert await cluster.bound("mover", 2) == ["b1-r1-n1", "b1-r1-n2"]

    assert (await result("defrag", "train", "--apply"))["applied"]
    assert racks(await cluster.bound("train", 3)) == 1
    await moved(cluster)


async def test_nodes_are_reserved_and_then_freed(cluster, operator, result):
    await fragment(cluster)
    plan = await result("defrag", "--nodes", "3", "--level", "rack", "--apply")
    reservation = await cluster.kube.get(RESERVATIONS, None, plan["reservation"])
    assert reservation["status"]["phase"] == "Active"
    assert reservation["spec"]["namespaces"] == [cluster.namespace]
    await moved(cluster)
    await cluster.create(*gang_pods("train", 3, annotations={names.RESERVATION: plan["reservation"]}))
    assert await cluster.bound("train", 3) == plan["room"]["nodes"] == ["b1-r1-n1", "b1-r1-n2", "b1-r1-n3"]


async def test_one_refused_eviction_means_none_and_no_reservation(cluster, operator):
    nodes = await cluster.add_tree(blocks=1, racks=1, nodes=2)
    await cluster.occupy(nodes[0])
    await cluster.occupy(nodes[1], labels={"app": "kept"})
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "kept"}}}
    await cluster.create(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "kept"}, "spec": spec}
    )
    pods = [record_of(each, Scope()) for each in await cluster.running("busy", 2)]
    with pytest.raises(HuddleError, match="would be refused, so none was made"):
        await clear(cluster.kube, nodes, cluster.namespace, 600, pods)
    assert len(await cluster.pods("busy")) == 2
    assert await cluster.kube.items(RESERVATIONS) == []


async def test_release_lifts_our_gates_and_nothing_else_with_no_operator(cluster, result):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    elsewhere = await cluster.add_namespace()
    await cluster.create(*gang_pods("a", 2), pod("b", gates=[OTHER_GATE, names.GKE_GATE_PREFIX + "b"]))
    await cluster.create(pod("c"), namespace=elsewhere)
    dry, typo = await asyncio.gather(
        result("release", "--dry-run"), cluster.huddle("release", f"{cluster.namespace}/aa")
    )
    assert [each["name"] for each in dry["pods"]] == ["a-0", "a-1", "b"]
    assert (typo.returncode, f"did you mean {cluster.namespace}/a?" in typo.stderr) == (2, True)
    assert all(map(gated, await cluster.pods()))

    await result("release", "a")
    await cluster.bound("a", 2)
    assert not any("affinity" in each["spec"] for each in await cluster.pods("a"))
    assert gated((await cluster.pods("c", elsewhere))[0])

    everything = await cluster.huddle("release", "-A")
    assert f"b released; still behind {OTHER_GATE}" in everything.stdout
    assert (await cluster.pods("b"))[0]["spec"]["schedulingGates"] == [{"name": OTHER_GATE}]
    assert not gated((await cluster.pods("c", elsewhere))[0])


async def test_release_goes_on_past_pods_that_changed_vanished_or_are_refused(cluster):
    pods = await cluster.create(*(pod(name, gates=[OTHER_GATE, names.GATE]) for name in "abcd"))
    await cluster.kube.patch(
        PODS, cluster.namespace, "a", [{"op": "remove", "path": "/spec/schedulingGates/0"}]
    )
    await cluster.delete(pods[1])
    pods[2]["metadata"]["name"] = "%"  # the server refuses such a request outright
    errors = await lift(cluster.kube, Scope(), pods)
    assert [error is None for error in errors] == [True, True, False, True]
    left = {each["metadata"]["name"]: Scope().gates_of(each) for each in await cluster.pods()}
    assert left == {"a": [], "c": [names.GATE], "d": []}
