"""Latency bounds and backup room, on the real control plane."""

import time

from huddle_operator.api import gang as gang_api
from huddle_operator.api import names, values
from huddle_operator.kube.resources import GANGS, LATENCY_MAPS, NODES, PODS
from huddle_operator.raw import dig
from tests.cluster.harness import custom, gated, node, pod, template
from tests.cluster.test_webhook import admitted_when, overlay, webhook  # noqa: F401

EDGE = ("edge-1", "edge-2", "edge-3", "edge-4")
NEAR_HOME = {"delay_home": "25"}


def wan(*near):
    """The spec of a map in which these nodes are 25 ms from the site `home`. All else is 90 ms apart."""
    places = ("home", "cloud-1", *EDGE)

    def ms(a, b):
        return 0 if a == b else 25 if "home" in (a, b) and {a, b} & set(near) else 90

    rows = [("from", *places), *((a, *(ms(a, b) for b in places)) for a in places)]
    return {"source": {"inline": {"matrix": "\n".join(",".join(map(str, row)) for row in rows)}}}


async def add_sites(cluster, *near):
    """Each node has room for one pod of the usual size."""
    await cluster.create(
        *(node(name, gpus=0, resources={"memory": "4Gi"}) for name in EDGE),
        node("cloud-1", {"kubernetes.io/role": "cloud"}, gpus=0, resources={"memory": "64Gi"}),
        custom("LatencyMap", "wan", **wan(*near)),
    )


def deployment(name, labels, replicas=1, memory="3Gi", **options):
    body = template(gpus=0, resources={"memory": memory}, labels={"app": name, **labels}, **options)
    body["spec"]["restartPolicy"] = "Always"
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": body}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


async def protected(cluster, name, count=1, test=bool):
    """Waits until the workload's bound pods all have a stored backup, and returns backups by host."""

    async def check():
        gangs = await cluster.kube.items(GANGS, cluster.namespace)
        packed = filter(None, (dig(gang, "status", "assignment") for gang in gangs))
        entries = [entry for text in packed for entry in gang_api.unpack(text).values()]
        found = {
            entry.node: entry.backup
            for each in await cluster.pods(name)
            for entry in entries
            if each["metadata"]["uid"].startswith(entry.pod) and each["spec"].get("nodeName") and entry.backup
        }
        return found if len(found) == count and test(found) else None

    return await cluster.until(check, f"{count} pods of {name} to have backups")


async def fail(cluster, name):
    """What the node lifecycle controller does about a silent node. Its pods stay terminating."""
    cluster.kubelet.pause(name)
    status = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    await cluster.kube.patch(NODES, None, name, {"status": status}, "status")
    await cluster.delete(*(each for each in await cluster.pods() if each["spec"].get("nodeName") == name))


async def test_manifests_for_another_scheduler_work_through_the_webhook(cluster, operator, webhook):  # noqa: F811
    await add_sites(cluster, "edge-1", "edge-2")
    edge = {"cloudNodeSelector": {"matchLabels": {"kubernetes.io/role": "cloud"}}}
    await cluster.create(custom("PlacementPolicy", "edge", schedulerNames=["custom-scheduler"], edge=edge))
    theirs = {"gates": (), "schedulerName": "custom-scheduler"}
    await admitted_when(cluster, pod("probe", **theirs), gated)
    await cluster.create(
        deployment("sidekick", {"delay_deployment1": "1"}, memory="512Mi", **theirs),
        deployment("deployment1", NEAR_HOME, **theirs),
        deployment("batch", {}, memory="512Mi", **theirs),
    )
    ((host, backup),) = (await protected(cluster, "deployment1")).items()
    assert {host, backup} == {"edge-1", "edge-2"}
    assert await cluster.bound("sidekick", 1) == [host]
    assert await cluster.bound("batch", 1) == ["cloud-1"]


async def test_a_replacement_goes_to_its_backup_and_new_backups_are_found(cluster, operator):
    await add_sites(cluster, *EDGE)
    await cluster.create(deployment("web", NEAR_HOME, replicas=2))
    before = await protected(cluster, "web", 2, lambda found: len(set(found.values())) == 1)
    (lost, shared), (survivor, _) = before.items()
    (idle,) = set(EDGE) - {lost, survivor, shared}

    await fail(cluster, lost)
    after = await protected(
        cluster, "web", 2, lambda found: lost not in found and shared not in found.values()
    )
    assert after == {survivor: idle, shared: idle}


async def test_a_gang_member_goes_to_its_backup_when_its_node_is_deleted(cluster, operator):
    await add_sites(cluster, *EDGE)
    workload = deployment("db", NEAR_HOME, replicas=2) | {"kind": "StatefulSet"}
    workload["spec"] |= {"serviceName": "db", "podManagementPolicy": "Parallel"}
    await cluster.create(workload)
    (lost, backup), (survivor, _) = (await protected(cluster, "db", 2)).items()

    await cluster.kube.delete(NODES, None, lost)
    await cluster.gang_in("db", "Degraded", "NodeLost")
    await cluster.kube.delete(
        PODS, cluster.namespace, "db-0", gracePeriodSeconds=0
    )  # as the pod collector does
    after = await protected(
        cluster, "db", 2, lambda found: lost not in found and backup not in found.values()
    )
    assert list(after) == [backup, survivor]


async def test_drift_is_reported_and_moved_only_after_it_has_lasted(cluster, operator):
    await add_sites(cluster, "edge-1", "edge-2")
    moving = {"podSelector": {"matchLabels": {"app": "mover"}}, "edge": {"movePods": True, "moveAfter": "2s"}}
    await cluster.create(custom("PlacementPolicy", "moving", **moving))
    await cluster.create(*(deployment(name, NEAR_HOME, memory="1Gi") for name in ("mover", "stayer")))
    await protected(cluster, "mover")
    await protected(cluster, "stayer")
    (stayer,) = await cluster.pods("stayer")

    changed_at = time.time()
    await cluster.kube.patch(LATENCY_MAPS, None, "wan", {"spec": wan("edge-3", "edge-4")})
    status = await cluster.gang_in("stayer", "Degraded", "LatencyExceeded")
    assert "more than 25 ms from home" in status["message"]
    moved = await protected(cluster, "mover", test=lambda found: found.keys() <= {"edge-3", "edge-4"})
    assert {*moved, *moved.values()} == {"edge-3", "edge-4"}
    (mover,) = await cluster.pods("mover")
    assert values.timestamp(mover["metadata"]["annotations"][names.PINNED_AT]) >= changed_at + 2

    await cluster.kube.patch(LATENCY_MAPS, None, "wan", {"spec": wan(*EDGE)})
    await cluster.gang_in("stayer", "Bound")
    assert [each["metadata"]["uid"] for each in await cluster.pods("stayer")] == [stayer["metadata"]["uid"]]


async def test_a_pod_with_no_room_in_range_gets_it_by_moving_another(cluster, operator):
    await add_sites(cluster, "edge-1", "edge-2")
    await cluster.create(custom("PlacementPolicy", "moving", edge={"movePods": True}))
    await cluster.create(deployment("roamer", {}, annotations={names.MAX_LATENCY: "home=25ms"}))
    (taken,) = await cluster.bound("roamer", 1)
    await cluster.create(deployment("local", {f"delay_{taken}": "1"}))
    assert await cluster.bound("local", 1) == [taken]
    assert {taken, *await cluster.bound("roamer", 1)} == {"edge-1", "edge-2"}


async def test_backup_room_outlasts_the_operator(cluster, operator, shared_operator):
    await add_sites(cluster, *EDGE)
    await cluster.create(deployment("web", NEAR_HOME, replicas=3))
    before = await protected(cluster, "web", 3)
    (backup,) = set(before.values())
    squatter = pod("squatter", gpus=0, resources={"memory": "3Gi"}, nodeSelector={names.HOSTNAME: backup})
    await shared_operator.stop()
    await cluster.create(squatter)
    await shared_operator.start()
    await cluster.gang_in("squatter", "Waiting", "InsufficientCapacity")
    assert await protected(cluster, "web", 3) == before

    # Nor does the older pod get the room when a node fails while no operator runs.
    await shared_operator.stop()
    lost, *released_pods = before
    await fail(cluster, lost)
    await cluster.pods_when("web", 1, gated, "gated")
    await shared_operator.start()
    assert set(await cluster.bound("web", 3)) == {backup, *released_pods}
    assert all(map(gated, await cluster.pods("squatter")))
