"""Workloads that make pods in stages, replacements, and gangs that grow."""

from huddle_operator.api import names
from huddle_operator.kube.resources import JOBS, LEASES, NODES, PODS
from tests.cluster.harness import custom, gang_pods, gated, job, pod, racks, template

IN_A_RACK = {names.REQUIRED_LEVEL: "rack"}


async def lose(cluster, *nodes):
    """As when a machine dies: its Node goes, and then its pods."""
    for name in nodes:
        await cluster.kube.delete(NODES, None, name)
    for each in await cluster.pods():
        if each["spec"].get("nodeName") in nodes:
            await cluster.kube.delete(PODS, cluster.namespace, each["metadata"]["name"], gracePeriodSeconds=0)


def stateful_set(name, replicas, **spec):
    pods = template(labels={"app": name}, restartPolicy="Always")
    spec |= {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": name}},
        "serviceName": name,
        "template": pods,
    }
    return {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name}, "spec": spec}


async def test_an_ordered_stateful_set_has_its_room_held_and_then_grows_nearby(cluster, operator):
    for name in await cluster.add_nodes("b1-r1-n1", *(f"b2-r1-n{n}" for n in range(1, 5))):
        cluster.kubelet.pause(name)
    await cluster.create(stateful_set("db", 3))
    await cluster.gang_in("db", "Placed", "AwaitingPods")
    await cluster.create(*gang_pods("rival", 3))
    await cluster.gang_in("rival", "Waiting")
    for n in range(1, 5):
        cluster.kubelet.resume(f"b2-r1-n{n}")
    assert await cluster.bound("db", 3) == ["b2-r1-n1", "b2-r1-n2", "b2-r1-n3"]
    await cluster.kubectl("scale", "statefulset/db", "--replicas=4")
    assert racks(await cluster.bound("db", 4)) == 1


async def test_a_late_launcher_finds_its_place_once_its_kind_is_installed(cluster, operator):
    await cluster.add_tree(blocks=1, racks=1, nodes=3)
    await cluster.add_crd("kubeflow.org/v2beta1", "MPIJob")
    specs = {
        "Launcher": {"replicas": 1, "template": template()},
        "Worker": {"replicas": 2, "template": template()},
    }
    spec = {"launcherCreationPolicy": "WaitForWorkersReady", "mpiReplicaSpecs": specs}
    await cluster.create(
        {"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob", "metadata": {"name": "mpi"}, "spec": spec}
    )

    def member(role, index):
        marks = {
            "job-name": "mpi",
            "operator-name": "mpi-operator",
            "job-role": role,
            "replica-index": str(index),
        }
        return pod(f"mpi-{role}-{index}", labels={f"training.kubeflow.org/{k}": v for k, v in marks.items()})

    await cluster.create(member("worker", 0), member("worker", 1))
    await cluster.bound("mpi", 2)
    await cluster.create(pod("rival"))
    await cluster.gang_in("rival", "Waiting")
    await cluster.create(member("launcher", 0))
    assert len(set(await cluster.bound("mpi", 3))) == 3


async def test_a_job_runs_in_waves_to_its_end(cluster, operator):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    quick = {"sandbox.huddle.dev/run-seconds": "0.1"}
    await cluster.create(job("waves", 5, job_spec={"parallelism": 2}, annotations=quick))

    async def complete():
        return (await cluster.kube.get(JOBS, cluster.namespace, "waves"))["status"].get("succeeded") == 5

    await cluster.until(complete, "all five pods to succeed")
    await cluster.create(*gang_pods("next", 2))
    await cluster.bound("next", 2)  # so nothing is still held


async def test_several_lost_nodes_are_replaced_beside_the_survivors(cluster, operator):
    await cluster.add_nodes("b1-r1-n1", "b1-r1-n2", *(f"b2-r1-n{n}" for n in range(1, 7)))
    await cluster.create(stateful_set("train", 4, podManagementPolicy="Parallel"))
    before = await cluster.bound("train", 4)
    await cluster.gang_in("train", "Bound")
    await lose(cluster, before[0], before[2])
    after = await cluster.bound("train", 4)
    assert (after[1], after[3]) == (before[1], before[3])
    assert {after[0], after[2]} == {"b2-r1-n5", "b2-r1-n6"}
    await cluster.gang_in("train", "Bound")


async def test_a_replacement_stays_gated_within_its_rules_and_beats_a_newcomer(cluster, operator):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    pods = gang_pods("train", 2, annotations=IN_A_RACK)
    await cluster.create(*pods)
    await cluster.gang_in("train", "Bound")
    await cluster.create(pod("newcomer", nodeSelector={"pool": "spare"}))
    await cluster.gang_in("newcomer", "Waiting")
    await cluster.add_nodes("b2-r1-n1")
    await lose(cluster, "b1-r1-n1")
    await cluster.gang_in("train", "Degraded", "PodsMissing")
    await cluster.create(pods[0])
    await cluster.gang_in("train", "Degraded", "NeverFits")
    assert gated((await cluster.pods("train"))[0])
    await cluster.add_nodes("b1-r1-n3", labels={"pool": "spare"})
    assert await cluster.bound("train", 2) == ["b1-r1-n3", "b1-r1-n2"]
    assert gated((await cluster.pods("newcomer"))[0])


async def test_held_room_is_given_up_at_its_deadline_under_the_next_leader(cluster):
    operator = await cluster.start_operator()
    for name in await cluster.add_tree(blocks=1, racks=1, nodes=2):
        cluster.kubelet.pause(name)
    await cluster.create(custom("PlacementPolicy", "brief", holdDeadline="1h"), stateful_set("db", 2))
    await cluster.gang_in("db", "Placed", "AwaitingPods")

    async def clock():
        return (await cluster.gang("db"))["status"].get("hold")

    began = await cluster.until(clock, "the clock to start")
    await cluster.create(pod("rival"))
    await cluster.gang_in("rival", "Waiting")
    operator.kill()
    await cluster.kube.delete(LEASES, names.SYSTEM_NAMESPACE, "huddle")  # sooner than it would expire
    await cluster.kubectl(
        "patch", "placementpolicy/brief", "--type=merge", "-p", '{"spec":{"holdDeadline":"1s"}}'
    )
    await cluster.start_operator()
    await cluster.bound("rival", 1)
    assert (await cluster.gang_in("db", "Degraded", "HoldExpired"))["hold"] == began


async def test_a_quota_keeps_a_stateful_set_from_holding_room_until_it_is_raised(cluster, operator):
    await cluster.add_tree(blocks=1, racks=1, nodes=3)
    await cluster.kubectl("create", "quota", "q", "--hard=pods=2")
    await cluster.create(stateful_set("db", 3))
    await cluster.gang_in("db", "Waiting", "OverQuota")
    await cluster.kubectl("patch", "quota/q", "--type=merge", "-p", '{"spec":{"hard":{"pods":"3"}}}')
    await cluster.bound("db", 3)


async def test_a_bare_gang_grows_behind_an_older_rival_and_ends_bound(cluster, operator):
    await cluster.add_nodes("b1-r1-n1")
    await cluster.create(*gang_pods("train", 1))
    await cluster.gang_in("train", "Bound")
    await cluster.create(pod("rival"))
    await cluster.gang_in("rival", "Waiting")
    await cluster.create(gang_pods("train", 2)[1])
    await cluster.gang_in("train", "Degraded")
    await cluster.add_nodes("b1-r1-n2")
    assert await cluster.bound("rival", 1) == ["b1-r1-n2"]
    await cluster.add_nodes("b1-r1-n3")
    assert (await cluster.gang_in("train", "Bound"))["granted"] == {"pods": 2, "accelerators": 16}
