"""Shares of cards on a real control plane, with the stock kube-scheduler and doubles of the plugins."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import pytest

from huddle_operator.api import names, values
from huddle_operator.control.device_handoff.handoffs import LOCK_SECONDS, PluginHandoffs
from huddle_operator.errors import InputError
from huddle_operator.kube.client import ApiError
from huddle_operator.kube.resources import EVENTS, LEASES, NAMESPACES, NODES, PODS
from huddle_operator.kube.watch import Watch
from huddle_operator.raw import Json, dig
from huddle_operator.read import devices
from huddle_operator.read.devices.chips import UPSTREAM_KEY
from huddle_operator.read.devices.dialect import STALLED
from huddle_operator.sandbox.device_plugins import HAMI, PLUGINS, VGPU, VNPU, DevicePlugins, Plugin, card_node
from huddle_placement.model.cards import CardGrant
from huddle_placement.model.cluster import Node
from huddle_placement.model.gang import PodPlacement
from huddle_placement.packing import card_fitting
from tests.cluster.harness import CONFIG_MAPS, Cluster, Operator, custom, gang_pods, gated, job, pod

N1, N2, N3 = "b1-r1-n1", "b1-r2-n1", "b1-r2-n2"
each_plugin = pytest.mark.parametrize("plugin", PLUGINS, ids=lambda plugin: plugin.resource)


def share(plugin: Plugin, cores: int, gib: int = 2) -> dict[str, Any]:
    """The options of a pod that wants that much of one card."""
    limits = {plugin.prefix + "cores": str(cores), plugin.prefix + "memory.1Gi": str(gib)}
    if plugin is HAMI:
        limits = {"nvidia.com/gpucores": str(cores), "nvidia.com/gpumem": str(1024 * gib)}
    return {"gpus": 0, "resources": {plugin.resource: "1", **limits}}


@pytest.fixture
def plugins(cluster: Cluster) -> DevicePlugins:
    doubles = DevicePlugins(cluster.kube)
    cluster.kubelet.admissions.append(doubles.admit)
    return doubles


def cores_by_card(plugins: DevicePlugins) -> dict[str, int]:
    """What was handed out, having checked that each container got its own allocation."""
    cores: Counter[str] = Counter()
    for handout in plugins.handouts:
        assert handout.meant_for == (handout.pod, handout.container)
        cores[handout.card] += handout.cores
    return dict(cores)


async def lock_of(cluster: Cluster, plugin: Plugin, node: str = N1) -> str | None:
    lock: str | None = dig(await cluster.kube.get(NODES, None, node), "metadata", "annotations", plugin.lock)
    return lock


async def set_lock(cluster: Cluster, plugin: Plugin, value: str | None) -> None:
    await cluster.kube.patch(NODES, None, N1, {"metadata": {"annotations": {plugin.lock: value}}})


async def unlocked(cluster: Cluster, plugin: Plugin, node: str = N1) -> None:
    async def check() -> bool:
        return await lock_of(cluster, plugin, node) is None

    await cluster.until(check, "the node to be unlocked")


async def phase_becomes(cluster: Cluster, plugin: Plugin, name: str, phase: str) -> Json:
    async def check() -> Json | None:
        found = await cluster.kube.get(PODS, cluster.namespace, name)
        return found if dig(found, "metadata", "annotations", plugin.bind_prefix + "phase") == phase else None

    return await cluster.until(check, f"the bind phase of {name} to be {phase}")


# The hand-offs alone


@dataclass
class Releaser:
    """Stands in for the rest of the operator."""

    cluster: Cluster
    handoffs: PluginHandoffs

    async def release(
        self,
        what: str | Json,
        plugin: Plugin,
        node: str = N1,
        instead: Callable[[], Awaitable[bool]] | None = None,
    ) -> None:
        """Releases a pod in a hand-off. Given a name, makes one that wants a tenth of a card."""
        (made,) = (
            await self.cluster.create(pod(what, **share(plugin, 10))) if isinstance(what, str) else [what]
        )
        name = made["metadata"]["name"]
        register = card_node(plugin, node)["metadata"]["annotations"]
        host = Node(node, {}, {}, cards=devices.cards_of(register, {})[0])
        asks = devices.asks_of(made, True)
        grant = card_fitting.share(host.cards[0], asks[0])
        assert isinstance(grant, CardGrant)

        async def patch() -> bool:
            notes = devices.allocation_annotations(
                made, asks, PodPlacement(node, (grant,)), host, time.time()
            )
            spec = {"schedulingGates": None, "nodeSelector": {names.HOSTNAME: node}}
            change = {"metadata": {"annotations": notes | {names.RELEASED_GATE: names.GATE}}, "spec": spec}
            await self.cluster.kube.patch(PODS, self.cluster.namespace, name, change)
            return True

        await self.handoffs.hand_over(made, asks, host, instead or patch)


@asynccontextmanager
async def releaser(cluster: Cluster, lock_seconds: float = LOCK_SECONDS) -> AsyncIterator[Releaser]:
    handoffs = PluginHandoffs(cluster.kube, lock_seconds)
    watch = Watch(
        cluster.kube, PODS, lambda p: handoffs.observe(p, False), lambda p: handoffs.observe(p, True)
    )
    watching = asyncio.create_task(watch.run())
    try:
        async with asyncio.timeout(60):  # far less than a lock lasts
            await watch.synced.wait()
            yield Releaser(cluster, handoffs)
    finally:
        watching.cancel()
        await handoffs.close()


@each_plugin
async def test_pods_go_one_by_one_on_a_node_while_other_nodes_go_on(
    cluster: Cluster, plugins: DevicePlugins, plugin: Plugin
) -> None:
    await cluster.create(card_node(plugin, N1), card_node(plugin, N2))
    cluster.kubelet.pause(N1)
    async with releaser(cluster) as huddle:
        await huddle.release("slow-0", plugin)
        queued = asyncio.gather(*(huddle.release(f"slow-{i}", plugin) for i in (1, 2)))
        await asyncio.gather(*(huddle.release(f"quick-{i}", plugin, N2) for i in range(3)))
        await cluster.running("quick", 3)
        assert [gated(each) for each in await cluster.pods("slow")] == [False, True, True]
        assert str(await lock_of(cluster, plugin)).endswith(f"Z,{cluster.namespace},slow-0")

        cluster.kubelet.resume(N1)
        await queued
        await cluster.running("slow", 3)
    assert cores_by_card(plugins) == {f"{N1}-0": 30, f"{N2}-0": 30}


async def test_what_a_plugin_leaves_undone_is_finished_for_it(
    cluster: Cluster, plugins: DevicePlugins
) -> None:
    """This plugin serves the oldest pod that is `allocating`, even one that has ended."""
    await cluster.create(card_node(VGPU, N1))
    plugins.sets_phase = plugins.unlocks = False
    plugins.failing.add("doomed")
    async with releaser(cluster) as huddle:
        for name in ("doomed", "fine-0", "fine-1"):
            await huddle.release(name, VGPU)
        await cluster.running("fine", 2)
        await phase_becomes(cluster, VGPU, "fine-1", "success")
        assert devices.grants_of(await phase_becomes(cluster, VGPU, "doomed", "failed"), ()) == ()
        await unlocked(cluster, VGPU)
    assert cores_by_card(plugins) == {f"{N1}-0": 20}


async def test_deleting_a_pod_ends_its_handoff(cluster: Cluster) -> None:
    await cluster.create(card_node(VNPU, N1))
    cluster.kubelet.pause(N1)
    async with releaser(cluster) as huddle:
        await huddle.release("gone", VNPU)
        assert await lock_of(cluster, VNPU)
        await cluster.kube.delete(PODS, cluster.namespace, "gone", gracePeriodSeconds=0)
        await unlocked(cluster, VNPU)


async def stuck_job(cluster: Cluster, nodes: Sequence[str], **job_spec: Any) -> list[Json]:
    """A Job with a pod on each node, none of which its kubelet admits."""
    await cluster.create(*(card_node(HAMI, node) for node in nodes))
    await cluster.create(job("stuck", len(nodes), job_spec=job_spec, **share(HAMI, 10)))
    pods = await cluster.created("stuck", len(nodes))
    async with releaser(cluster) as huddle:
        for made, node in zip(pods, nodes, strict=True):
            cluster.kubelet.pause(node)
            await huddle.release(made, HAMI, node)
        await cluster.bound("stuck", len(nodes))
    return pods


async def stall_events(cluster: Cluster, count: int = 1) -> list[Json]:
    async def check() -> list[Json] | None:
        found = await cluster.kube.items(EVENTS, cluster.namespace, fieldSelector="reason=AllocationStalled")
        return found if len(found) == count else None

    return await cluster.until(check, f"{count} Events of a stall")


async def test_an_abandoned_handoff_frees_its_share_and_its_lock(cluster: Cluster) -> None:
    (stuck,) = await stuck_job(cluster, [N1])
    async with releaser(cluster, lock_seconds=0):
        abandoned = await phase_becomes(cluster, HAMI, stuck["metadata"]["name"], "failed")
        await unlocked(cluster, HAMI)
    assert "deletionTimestamp" in abandoned["metadata"]
    assert devices.grants_of(abandoned, ()) == ()


@pytest.mark.parametrize("retries", [0, 1])
async def test_a_job_loses_no_more_stuck_pods_than_it_has_retries(cluster: Cluster, retries: int) -> None:
    pods = await stuck_job(cluster, [N1, N2], backoffLimit=retries)
    async with releaser(cluster, lock_seconds=0):
        await stall_events(cluster, 2 - retries)
        for node in (N1, N2):
            await unlocked(cluster, HAMI, node)
    live = {each["metadata"]["uid"] for each in await cluster.pods("stuck")}
    assert sum(each["metadata"]["uid"] in live for each in pods) == 2 - retries


@each_plugin
async def test_a_stuck_bare_pod_is_kept_and_has_its_node_to_itself(
    cluster: Cluster, plugins: DevicePlugins, plugin: Plugin
) -> None:
    await cluster.create(card_node(plugin, N1))
    cluster.kubelet.pause(N1)
    async with releaser(cluster) as huddle:
        await huddle.release("stuck", plugin)
        await cluster.bound("stuck", 1)
    async with releaser(cluster, lock_seconds=0) as huddle:
        with pytest.raises(InputError, match=f"{N1} has yet to allocate the cards of .*/stuck"):
            await huddle.release("next", plugin)
        (event,) = await stall_events(cluster)
        assert (event["type"], event["involvedObject"]["name"]) == ("Warning", "stuck")
        assert await lock_of(cluster, plugin) is None
        assert STALLED in (await cluster.pods("stuck"))[0]["metadata"]["annotations"]

        async def cleared() -> bool:
            found = await cluster.kube.get(PODS, cluster.namespace, "stuck")
            return STALLED not in dig(found, "metadata", "annotations")

        cluster.kubelet.resume(N1)
        await phase_becomes(cluster, plugin, "stuck", "success" if plugin.searches else "failed")
        await cluster.until(cleared, "the stall to end")
    assert cores_by_card(plugins) == ({f"{N1}-0": 10} if plugin.searches else {})


async def test_a_release_that_does_not_happen_leaves_no_lock(cluster: Cluster) -> None:
    async def gone() -> bool:
        assert await lock_of(cluster, VNPU)
        return False

    async def refused() -> bool:
        raise ApiError(403, "forbidden")

    await cluster.create(card_node(VNPU, N1))
    async with releaser(cluster) as huddle:
        await huddle.release("gone", VNPU, instead=gone)
        await unlocked(cluster, VNPU)
        with pytest.raises(ApiError):
            await huddle.release("refused", VNPU, instead=refused)
        await unlocked(cluster, VNPU)


async def test_a_lock_that_serves_nobody_is_taken_over(cluster: Cluster, plugins: DevicePlugins) -> None:
    await cluster.create(card_node(HAMI, N1), pod("gated", **share(HAMI, 10)))
    fresh = f"{values.rfc3339(time.time())},{cluster.namespace}"
    stale = [f"{fresh},gated", f"{fresh},missing", f"{fresh},next-0", "2020-01-01T00:00:00+08:00"]
    async with releaser(cluster) as huddle:
        for i, lock in enumerate(stale):
            await set_lock(cluster, HAMI, lock)
            await huddle.release(f"next-{i}", HAMI)
            await cluster.running("next", i + 1)
    assert cores_by_card(plugins) == {f"{N1}-0": 40}


async def test_another_schedulers_lock_is_waited_for(cluster: Cluster, plugins: DevicePlugins) -> None:
    await cluster.create(card_node(VGPU, N1), card_node(VGPU, N2))
    await set_lock(cluster, VGPU, "86400.25")
    async with releaser(cluster) as huddle:
        waiting = asyncio.create_task(huddle.release("patient", VGPU))
        await huddle.release("elsewhere", VGPU, N2)
        await cluster.running("elsewhere", 1)
        assert (waiting.done(), await lock_of(cluster, VGPU)) == (False, "86400.25")
        await set_lock(cluster, VGPU, None)
        await waiting
        await cluster.running("patient", 1)


# With the operator


@each_plugin
async def test_a_gang_fills_the_cards_of_one_rack(
    cluster: Cluster, operator: Operator, plugins: DevicePlugins, plugin: Plugin
) -> None:
    await cluster.create(*(card_node(plugin, name, cards=1) for name in (N1, N2, N3)))
    await cluster.create(job("serve", 4, **share(plugin, 50)))
    await cluster.running("serve", 4)
    assert cores_by_card(plugins) == {f"{N2}-0": 100, f"{N3}-0": 100}
    await cluster.gang_in("serve", "Bound")


async def test_each_container_gets_its_own_share(
    cluster: Cluster, operator: Operator, plugins: DevicePlugins
) -> None:
    def container(name: str, cores: int) -> Json:
        return {
            "name": name,
            "image": "x",
            "resources": {"limits": share(HAMI, cores)["resources"] if cores else {}},
        }

    await cluster.create(card_node(HAMI, N1))
    containers = [container("a", 60), container("log", 0), container("b", 70)]
    await cluster.create(*gang_pods("two", 1, containers=containers, initContainers=[container("setup", 0)]))
    await cluster.running("two", 1)
    assert [(handout.container, handout.cores) for handout in plugins.handouts] == [("a", 60), ("b", 70)]
    assert sorted(cores_by_card(plugins).values()) == [60, 70]


async def test_a_profile_cuts_partitions(
    cluster: Cluster, operator: Operator, plugins: DevicePlugins
) -> None:
    await cluster.create(card_node(VNPU, N1, cards=1, hard=True))
    await cluster.create(
        *gang_pods("cut", 1, annotations={"huawei.com/vnpu-mode": "hard"}, **share(VNPU, 60))
    )
    assert "no partition template" in (await cluster.gang_in("cut", "Waiting"))["message"]

    templates = [{"name": "vir06", "aiCore": 6, "aiCPU": 5}]
    await cluster.create(
        custom("DeviceProfile", "own", chipName="310P3", aiCore=8, aiCPU=7, templates=templates)
    )
    (running,) = await cluster.running("cut", 1)
    assert running["metadata"]["annotations"]["huawei.com/vnpu-ids-new"] == f"0,{N1}-0,NPU,0,0,0,vir06:"


async def test_the_upstream_config_map_cuts_partitions(
    cluster: Cluster, operator: Operator, plugins: DevicePlugins
) -> None:
    namespace, name = devices.UPSTREAM_CONFIG_MAP
    chips = "vnpus: [{chipName: 310P3, aiCore: 8, templates: [{name: vir07, aiCore: 7}]}]"
    await cluster.kube.create(NAMESPACES, {"metadata": {"name": namespace}})
    await cluster.kube.create(
        CONFIG_MAPS, {"metadata": {"namespace": namespace, "name": name}, "data": {UPSTREAM_KEY: chips}}
    )
    try:
        await cluster.create(card_node(VNPU, N1, cards=1, hard=True))
        await cluster.create(
            *gang_pods("cut", 1, annotations={"huawei.com/vnpu-mode": "hard"}, **share(VNPU, 80))
        )
        (running,) = await cluster.running("cut", 1)
        assert running["metadata"]["annotations"]["huawei.com/vnpu-ids-new"].endswith(",vir07:")
    finally:
        await cluster.kube.delete(CONFIG_MAPS, namespace, name)


async def test_a_gang_that_fits_no_card_says_so_on_its_pod_group(
    cluster: Cluster, operator: Operator, plugins: DevicePlugins
) -> None:
    groups = await cluster.add_crd("scheduling.volcano.sh/v1beta1", "PodGroup")
    broken = card_node(VNPU, N2)
    broken["metadata"]["annotations"][VNPU.register] = "0,die,20:"
    await cluster.create(card_node(VNPU, N1), broken)
    await cluster.create(*gang_pods("first", 2, **share(VNPU, 60)))
    await cluster.running("first", 2)

    group = {"apiVersion": groups.api_version, "kind": "PodGroup", "metadata": {"name": "late"}}
    member = pod("late-0", annotations={"scheduling.k8s.io/group-name": "late"}, **share(VNPU, 50))
    await cluster.create(group | {"spec": {"minMember": 1}}, member)

    async def unschedulable() -> str | None:
        conditions = dig(await cluster.kube.get(groups, cluster.namespace, "late"), "status", "conditions")
        told = (
            c["message"] for c in conditions or () if (c["type"], c["status"]) == ("Unschedulable", "True")
        )
        return next((message for message in told if "card" in message), None)

    on_group = await cluster.until(unschedulable, "the PodGroup to say why")
    for message in (on_group, (await cluster.gang_in("late", "Waiting"))["message"]):
        assert all(
            words in message for words in ("fits the node, but no single card", N1, "record 1: 3 fields")
        )

    await cluster.finish("first-0")
    await cluster.running("late", 1)


async def test_an_invalid_request_waits_with_its_rule(cluster: Cluster, operator: Operator) -> None:
    await cluster.create(card_node(VNPU, N1), *gang_pods("greedy", 1, **share(VNPU, 150)))
    assert (
        "vnpu-cores is 150, but it is a percentage" in (await cluster.gang_in("greedy", "Waiting"))["message"]
    )


async def test_a_failed_allocation_frees_its_share(
    cluster: Cluster, operator: Operator, plugins: DevicePlugins
) -> None:
    plugins.failing.add("unlucky-0")
    await cluster.create(card_node(HAMI, N1, cards=1), *gang_pods("unlucky", 1, **share(HAMI, 80)))
    await phase_becomes(cluster, HAMI, "unlucky-0", "failed")
    await cluster.create(*gang_pods("next", 1, **share(HAMI, 80)))
    await cluster.running("next", 1)
    assert cores_by_card(plugins) == {f"{N1}-0": 80}


@pytest.mark.extra
async def test_a_kill_in_mid_handoff_loses_nothing(cluster: Cluster, plugins: DevicePlugins) -> None:
    await cluster.create(card_node(VNPU, N1), card_node(HAMI, N2))
    first = await cluster.start_operator()
    await cluster.create(*gang_pods("old", 1, **share(VNPU, 40)))
    await cluster.running("old", 1)
    cluster.kubelet.pause(N1)
    await cluster.create(job("train", 3, **share(VNPU, 50)))
    await cluster.bound("train", 1)
    first.kill()
    await cluster.kube.delete(LEASES, names.SYSTEM_NAMESPACE, "huddle")  # rather than wait until it expires

    await cluster.start_operator()
    await cluster.create(
        *gang_pods("witness", 1, **share(HAMI, 10)), *gang_pods("extra", 1, **share(VNPU, 20))
    )
    await cluster.running("witness", 1)
    await cluster.gang_in("extra", "Waiting")
    assert sum(map(gated, await cluster.pods("train"))) == 2

    cluster.kubelet.resume(N1)
    await cluster.running("train", 3)
    await unlocked(cluster, VNPU)
    assert sorted(cores_by_card(plugins).values()) == [10, 90, 100]


async def test_gangs_keep_off_a_node_with_a_stalled_pod(cluster: Cluster, plugins: DevicePlugins) -> None:
    await cluster.create(card_node(VGPU, N1))
    first = await cluster.start_operator()
    cluster.kubelet.pause(N1)
    await cluster.create(*gang_pods("pair", 2, **share(VGPU, 30)))
    await cluster.bound("pair", 1)
    first.kill()
    await cluster.kube.delete(LEASES, names.SYSTEM_NAMESPACE, "huddle")
    (stuck,) = (each["metadata"]["name"] for each in await cluster.pods("pair") if not gated(each))
    long_ago = {"metadata": {"annotations": {VGPU.bind_prefix + "time": "1"}}}
    await cluster.kube.patch(PODS, cluster.namespace, stuck, long_ago)

    await cluster.start_operator()
    await stall_events(cluster)
    await cluster.gang_in("pair", "Degraded")
    await cluster.create(*gang_pods("late", 1, **share(VGPU, 30)))
    assert f"allocation has stalled ({N1})" in (await cluster.gang_in("late", "Waiting"))["message"]

    cluster.kubelet.resume(N1)
    await cluster.running("pair", 2)
    await cluster.running("late", 1)
    assert cores_by_card(plugins) == {f"{N1}-0": 90}
