"""The output of `huddle import` on the real control plane."""

from huddle_operator.api import names
from huddle_operator.kube.resources import NODES
from huddle_operator.sandbox.nodes import node
from tests.cluster.harness import job


async def test_an_imported_topology_is_applied_and_used(cluster, operator):
    await cluster.create(*(node(f"gpu{n}") for n in range(1, 5)))
    conf = "SwitchName=1 Nodes=gpu1,login\nSwitchName=no Nodes=gpu[2,4]\nSwitchName=c Nodes=gpu3\n"
    done = await cluster.huddle(
        "import", "topology", "-f", "-", "--kubeconfig", cluster.sandbox.kubeconfig, stdin=conf
    )
    assert "1 host with no node: login" in done.stderr
    assert "rack no " in (await cluster.huddle("top", "-f", "-", stdin=done.stdout)).stdout  # before applying
    await cluster.kubectl("apply", "--server-side", "-f", "-", stdin=done.stdout)

    labels = {
        each["metadata"]["name"]: each["metadata"]["labels"] for each in await cluster.kube.items(NODES)
    }
    racks = {name: found["topology.huddle.dev/rack"] for name, found in labels.items()}
    assert racks == {"gpu1": "1", "gpu2": "no", "gpu3": "c", "gpu4": "no"}
    assert labels["gpu1"][names.HOSTNAME] == "gpu1"
    await cluster.create(job("train", 2, annotations={names.REQUIRED_LEVEL: "rack"}))
    assert sorted(await cluster.bound("train", 2)) == ["gpu2", "gpu4"]
