"""Device claims on the real control plane, where kube-scheduler allocates. No driver runs."""

import asyncio
import json
from collections.abc import AsyncIterator
from pathlib import Path

import pytest

from benchmarks.dra_cases import CONSUMABLE, case
from benchmarks.dra_oracle import judge, oracle
from huddle_operator.sandbox import binaries, dra, hardware
from huddle_operator.sandbox.dra import claim_template, claiming, request
from huddle_operator.sandbox.nodes import tree_names
from tests.cluster.harness import Cluster, Operator, custom, gang_pods, job, racks

pytestmark = pytest.mark.skipif(not binaries.has_dra(), reason="DRA needs Kubernetes 1.34")
EXAMPLES = Path(__file__).parents[2] / "examples" / "devices"
#: In the last three, kube-scheduler fails to give back the counters of a device that a constraint refuses.
SEEDS = (*range(18), 332, 535, 647)


@pytest.fixture(autouse=True)
async def no_devices_afterwards(cluster: Cluster) -> AsyncIterator[None]:
    yield
    await cluster.wipe()
    for resource in (dra.SLICES, dra.CLASSES):
        await cluster.kube.request("DELETE", resource.path(None))
    await cluster.kube.request("DELETE", dra.CLAIMS.path(cluster.namespace))


async def gpus(cluster: Cluster) -> tuple[int, int]:
    """How many `huddle top` shows, and how many of them are in use."""
    shown = json.loads((await cluster.huddle("top", "-o", "json")).stdout)["cluster"]
    return shown["total"], shown["used"]


@pytest.mark.extra
async def test_kube_scheduler_binds_every_pod_that_is_pinned_in_random_clusters() -> None:
    async with oracle() as sandbox:
        verdicts = await judge(sandbox, [each for each in map(case, SEEDS) if each.family != CONSUMABLE])
    assert [(each.gang, each.message) for each in verdicts if each.bound < each.pinned] == []
    assert any(each.pinned for each in verdicts) and any(each.could_run is False for each in verdicts)


async def test_a_channel_gang_follows_another_into_its_clique(cluster: Cluster, operator: Operator) -> None:
    await hardware.add_nodes(cluster.sandbox, "nvl72", [*tree_names(1, 2, 2), "b1-r2-n3"], 4)
    await cluster.kubectl("apply", "-f", EXAMPLES / "nvl72.yaml")
    await cluster.gang_in("pretrain", "Waiting", "DeviceClaimNotReady")
    controller = asyncio.create_task(hardware.serve_compute_domains(cluster.sandbox))
    try:
        first = await cluster.bound("pretrain", 3)
    finally:
        controller.cancel()
    assert (len(set(first)), racks(first)) == (3, 1)

    await cluster.create(job("next", 3, **claiming("pretrain-channel")))
    await cluster.gang_in("next", "Waiting", "NoDomainFits")
    assert await gpus(cluster) == (20, 12)
    await cluster.finish("pretrain")
    assert sorted(await cluster.bound("next", 3)) == sorted(first)


async def test_claimed_gpus_are_preempted(cluster: Cluster, operator: Operator) -> None:
    await hardware.add_nodes(cluster.sandbox, "dra", tree_names(1, 1, 2), 2)
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}}
    await cluster.create(urgent | {"value": 10}, custom("PlacementPolicy", "default", preemption=True))
    await cluster.create(claim_template("both", request(count=2)))
    await cluster.create(*(p for name in "ab" for p in gang_pods(name, 1, **claiming("both"))))
    for name in "ab":
        await cluster.running(name, 1)
    await cluster.create(*gang_pods("first", 1, priorityClassName="urgent", **claiming("both")))
    await cluster.bound("first", 1)
    assert len(await cluster.pods()) == 2


async def test_gangs_share_one_claim_on_a_one_gpu_node(cluster: Cluster, operator: Operator) -> None:
    await hardware.add_nodes(cluster.sandbox, "dra", tree_names(1, 1, 2), 1)
    await cluster.create(dra.claim("one", request()), claim_template("own", request()))
    await cluster.create(*(p for name in "ab" for p in gang_pods(name, 2, **claiming(shared=["one"]))))
    (shared,) = {*await cluster.bound("a", 2), *await cluster.bound("b", 2)}
    await cluster.create(*gang_pods("own", 1, **claiming("own")))
    assert await cluster.bound("own", 1) != [shared]
    assert await gpus(cluster) == (2, 2)
