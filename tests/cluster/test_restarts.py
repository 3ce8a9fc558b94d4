"""On a full cluster with a younger rival waiting, a gang keeps its room while its pods are replaced."""

import pytest

from huddle_operator.api import names
from huddle_operator.kube.resources import GANGS, JOBS, Resource
from tests.cluster.controllers import jobset, kueue, lws
from tests.cluster.harness import custom, gang_pods, gated, job, racks, template
from tests.cluster.test_controllers import change, running_anew, status_when
from tests.unit.planning import with_meta
from tests.unit.test_absence import stored

DEPLOYMENTS = Resource("apps", "v1", "deployments", "Deployment")


async def add_rival(cluster):
    await cluster.create(job("rival", 1))
    await cluster.gang_in("rival", "Waiting")


async def rival_waits(cluster):
    return all(map(gated, await cluster.created("rival", 1)))


@pytest.mark.parametrize(("strategy", "queued"), [("Recreate", False), ("BlockingRecreate", True)])
async def test_a_jobset_restarts_on_its_own_nodes(cluster, operator, strategy, queued):
    if queued:
        await cluster.start_controller(kueue.KueueController(gpus=24))
    await cluster.start_controller(jobset.JobSetController())
    await cluster.add_tree(blocks=1, racks=1, nodes=3)
    head = jobset.replicated(job("head", 1, job_spec={"backoffLimit": 0}))
    policy = {"maxRestarts": 1, "restartStrategy": strategy}
    train = jobset.job_set("train", head, jobset.replicated(job("work", 2)), failurePolicy=policy)
    await cluster.create(kueue.queued(train) if queued else train)
    first, nodes = await cluster.running("train", 3), await cluster.bound("train", 3)
    await add_rival(cluster)

    await cluster.finish("train-head", exit_code=1)
    await running_anew(cluster, "train", 3, first)
    assert await cluster.bound("train", 3) == nodes
    assert await rival_waits(cluster)

    await cluster.finish("train")
    await cluster.running("rival", 1)


async def test_a_leaderworkerset_restarts_and_rolls_on_its_own_nodes(cluster, operator):
    await cluster.start_controller(lws.LeaderWorkerSetController())
    await cluster.add_tree(blocks=1, racks=2, nodes=2)
    await cluster.create(lws.leader_worker_set("serve", 2, template(restartPolicy="Always"), replicas=2))
    first, nodes = await cluster.running("serve", 4), await cluster.bound("serve", 4)
    await add_rival(cluster)

    await cluster.delete(*await cluster.pods("serve-0-1"))
    await running_anew(cluster, "serve-0", 2, first)
    restarted = await cluster.running("serve", 4)
    revised = {"workerTemplate": {"metadata": {"labels": {"version": "2"}}}}
    await change(cluster, lws.LEADER_WORKER_SETS, "serve", leaderWorkerTemplate=revised)
    await running_anew(cluster, "serve", 4, restarted)
    await status_when(cluster, lws.LEADER_WORKER_SETS, "serve", lambda s: s["readyReplicas"] == 2, "ready")
    assert await cluster.bound("serve", 4) == nodes
    assert await rival_waits(cluster)

    await change(cluster, lws.LEADER_WORKER_SETS, "serve", replicas=1)
    await cluster.running("rival", 1)


async def test_a_suspended_job_keeps_its_room_under_a_new_leader_until_it_is_deleted(cluster):
    leader = await cluster.start_operator()
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    (made,) = await cluster.create(job("train", 2))
    first = await cluster.running("train", 2)
    await add_rival(cluster)

    await change(cluster, JOBS, "train", suspend=True)
    await cluster.created("train", 0)
    await cluster.gang_in("train", "Waiting", "Suspended")
    assert await leader.stop() == 0
    await cluster.start_operator()
    await cluster.create(job("later", 1))
    await cluster.gang_in("later", "Waiting")
    await change(cluster, JOBS, "train", suspend=False)
    await running_anew(cluster, "train", 2, first)
    assert await rival_waits(cluster)

    await change(cluster, JOBS, "train", suspend=True)
    await cluster.gang_in("train", "Waiting", "Suspended")
    await cluster.delete(made)
    await cluster.running("rival", 1)


async def test_a_new_leader_keeps_the_room_of_a_pod_that_failed_while_nobody_led(cluster):
    leader = await cluster.start_operator()
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    await cluster.create(job("train", 2))
    lost, _ = await cluster.running("train", 2)
    await add_rival(cluster)
    # The new leader takes a while to build so many gangs from their records, and comes to `train` after them.
    await cluster.create(*(gang_pods(f"crowd{n}", 1)[0] for n in range(60)))
    for n in range(60):
        await cluster.gang_in(f"crowd{n}", "Waiting")
    assert await leader.stop() == 0

    await cluster.kubelet.finish(cluster.namespace, lost["metadata"]["name"], 1)
    await cluster.start_operator()
    await cluster.create(job("later", 1))
    await cluster.gang_in("later", "Waiting")
    assert (await cluster.gang("train"))["status"]["granted"]["pods"] == 2
    assert await rival_waits(cluster)


async def test_a_job_that_kueue_preempts_keeps_only_its_age(cluster, operator):
    await cluster.start_controller(kueue.KueueController(gpus=16, priority_classes={"high": 100}))
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    await cluster.create(kueue.queued(job("low", 2)))
    await cluster.running("low", 2)
    since = (await cluster.gang_in("low", "Bound"))["standing"]["since"]

    await cluster.create(kueue.queued(job("urgent", 2), priority_class="high"))
    await cluster.running("urgent", 2)
    status = await cluster.gang_in("low", "Waiting", "Suspended")
    assert (status["standing"]["since"], status.get("assignment", "")) == (since, "")
    assert "until Kueue admits it" in status["message"]


async def test_a_hold_survives_a_requeue(cluster, operator):
    busy, _ = nodes = await cluster.add_tree(blocks=1, racks=1, nodes=2)
    await cluster.occupy(busy)
    await cluster.create(custom("PlacementPolicy", "default", starvation={"after": "1s", "minPods": 2}))
    await cluster.create(job("train", 2))

    async def holds():
        status = await cluster.gang_in("train", "Waiting")
        return status.get("heldNodes") == nodes

    await cluster.until(holds, "the hold")
    await add_rival(cluster)
    await change(cluster, JOBS, "train", suspend=True)
    await cluster.created("train", 0)
    assert (await cluster.gang_in("train", "Waiting", "Suspended"))["heldNodes"] == nodes
    await change(cluster, JOBS, "train", suspend=False)
    await cluster.gang_in("train", "Waiting", "InsufficientCapacity")
    assert await holds()
    assert await rival_waits(cluster)


async def test_room_that_the_first_release_recorded_is_kept_and_can_be_preempted(cluster):
    await cluster.start_controller(jobset.JobSetController())
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    (made,) = await cluster.create(jobset.job_set("w", jobset.replicated(job("work", 2)), suspend=True))
    key = f"JobSet/w/{made['metadata']['uid']}"
    attempts = stored(made, f"{key} 0", ["work-0/0", "work-0/1"]), stored(made, f"{key} 1", [])
    await cluster.create(*(with_meta(each, namespace=cluster.namespace) for each in attempts))
    await cluster.start_operator()
    await add_rival(cluster)

    async def ids():
        found = {gang["spec"]["id"] for gang in await cluster.kube.items(GANGS, cluster.namespace)}
        return {each for each in found if each.startswith("JobSet")} == {key}

    await cluster.until(ids, "one Gang with the present key")
    boss = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "boss"}}
    await cluster.create(custom("PlacementPolicy", "default", preemption=True), boss | {"value": 9})
    await cluster.create(job("boss", 1, priorityClassName="boss"))
    await cluster.running("boss", 1)


@pytest.mark.parametrize(
    ("annotations", "surge", "nodes", "used"),
    [
        ({names.GANG_SIZE: "3"}, 1, 2, None),
        ({names.GANG_SIZE: "3"}, 0, 1, 3),
        ({names.SPREAD_LEVEL: "rack"}, 1, 3, 3),
    ],
)
async def test_a_deployment_rolls_to_its_end(cluster, operator, annotations, surge, nodes, used):
    await cluster.add_tree(blocks=1, racks=3, nodes=nodes)
    spec = {
        "replicas": 3,
        "strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": 1 - surge}},
        "selector": {"matchLabels": {"app": "serve"}},
        "template": template(annotations=annotations, labels={"app": "serve"}, restartPolicy="Always"),
    }
    await cluster.create(
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "serve"}, "spec": spec}
    )
    first = await cluster.running("serve", 3)
    await change(cluster, DEPLOYMENTS, "serve", template={"metadata": {"labels": {"version": "2"}}})
    rolled = await running_anew(cluster, "serve", 3, first)
    assert used in (None, racks(pod["spec"]["nodeName"] for pod in rolled))
