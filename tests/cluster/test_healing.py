"""Spares, restarts of broken gangs, `huddle move` and maintenance, with the real controllers."""

from huddle_operator import clock
from huddle_operator.api import names
from huddle_operator.api.values import rfc3339
from huddle_operator.kube.resources import EVENTS, JOBS, LEASES, NODES, RESERVATIONS
from huddle_operator.raw import dig
from tests.cluster.harness import RACK, custom, job, pod
from tests.cluster.proxy import PIN, RECORD
from tests.cluster.test_faults import proxy, restart, start, struck  # noqa: F401
from tests.cluster.test_repair import stateful_set

IN_A_RACK = {names.REQUIRED_LEVEL: "rack"}
MOVABLE = {names.RESTART_COST: "1m"}


async def drain(cluster, name, node):
    await cluster.kube.patch(NODES, None, node, {"spec": {"unschedulable": True}})
    await cluster.delete(*(each for each in await cluster.pods(name) if each["spec"].get("nodeName") == node))


async def runs_in(cluster, name, count, rack):
    pods = await cluster.pods_when(
        name, count, lambda p: p["spec"].get("nodeName", "").startswith(rack), rack
    )
    return [each["spec"]["nodeName"] for each in pods]


async def spares_are(cluster, name, nodes):
    async def check():
        return (dig(await cluster.gang(name), "status", "spares") or []) == nodes

    await cluster.until(check, f"the spares of {name} to be {nodes}")


async def test_a_spare_outlives_the_operator_and_is_recalled_and_then_the_gang_moves_whole(cluster):
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}}
    await cluster.create(urgent | {"value": 10})  # early, as the API server's admission learns of it late
    first = await cluster.start_operator()
    await cluster.add_tree(blocks=1, racks=1, nodes=3)
    train = stateful_set("train", 2, podManagementPolicy="Parallel")  # a Job would back off after each loss
    train["spec"]["template"]["metadata"]["annotations"] = IN_A_RACK | MOVABLE | {names.SPARES: "1"}
    await cluster.create(train)
    assert await cluster.bound("train", 2) == ["b1-r1-n1", "b1-r1-n2"]
    await spares_are(cluster, "train", ["b1-r1-n3"])

    first.kill()
    await cluster.kube.delete(LEASES, names.SYSTEM_NAMESPACE, "huddle")
    (rival,) = await cluster.create(pod("rival", priorityClassName="urgent"))
    await cluster.start_operator()
    assert "spares" in (await cluster.gang_in("rival", "Waiting"))["message"]
    await cluster.delete(rival)

    await cluster.create(job("borrower", 1, annotations=MOVABLE, job_spec={"backoffLimit": 0}))
    assert await cluster.bound("borrower", 1) == ["b1-r1-n3"]
    await drain(cluster, "train", "b1-r1-n2")
    await runs_in(cluster, "train", 1, "b1-r1-n3")
    await spares_are(cluster, "train", [])
    await cluster.pods_when("borrower", 1, lambda p: not p["spec"].get("nodeName"), "queued again")
    await cluster.kubectl("delete", "job/borrower")

    await cluster.add_nodes("b1-r2-n1", "b1-r2-n2", "b1-r2-n3")
    await drain(cluster, "train", "b1-r1-n3")
    assert await runs_in(cluster, "train", 2, "b1-r2") == ["b1-r2-n1", "b1-r2-n2"]
    await spares_are(cluster, "train", ["b1-r2-n3"])


async def test_a_gang_that_is_drained_before_its_start_is_recorded_moves_whole(cluster, proxy):  # noqa: F811
    operator = await start(cluster, proxy)
    train = stateful_set("train", 2, podManagementPolicy="Parallel")
    train["spec"]["template"]["metadata"]["annotations"] = IN_A_RACK | MOVABLE
    await cluster.create(train)
    await cluster.gang_in("train", "Waiting")
    pins = proxy.hold(PIN)
    await cluster.add_nodes("b1-r1-n1", "b1-r1-n2")
    await struck(cluster, pins)
    records = proxy.hold(RECORD)
    pins.lift()
    await runs_in(cluster, "train", 2, "b1-r1")
    operator.kill()
    await cluster.add_nodes("b1-r2-n1", "b1-r2-n2")
    await drain(cluster, "train", "b1-r1-n2")
    await restart(cluster, proxy, operator, records)
    await runs_in(cluster, "train", 2, "b1-r2")


async def test_a_window_moves_one_gang_and_names_another_which_huddle_move_then_moves(cluster, operator):
    await cluster.add_tree(blocks=1, racks=1, nodes=3)
    once = {"backoffLimit": 0}
    await cluster.create(job("mover", 2, annotations=MOVABLE, job_spec=once), job("fixed", 1, job_spec=once))
    await cluster.running("mover", 2)
    await cluster.running("fixed", 1)
    await cluster.add_nodes("b1-r2-n1", "b1-r2-n2", "b1-r2-n3")
    spec = {"nodeSelector": {"matchLabels": {RACK: "b1-r1"}}, "start": rfc3339(clock.now() + 300)}
    await cluster.create(custom("Reservation", "fix", maintenance=True, **spec))

    async def remaining_are(expected):
        status = dig(await cluster.kube.get(RESERVATIONS, None, "fix"), "status") or {}
        return status.get("size") == 3 and [each["name"] for each in status["remaining"]] == expected

    await runs_in(cluster, "mover", 2, "b1-r2")
    await cluster.until(lambda: remaining_are(["fixed"]), "the window to name the gang that stays")

    async def warnings():
        about = "involvedObject.name=fixed,involvedObject.kind=Job,reason=Maintenance"
        return await cluster.kube.items(EVENTS, cluster.namespace, fieldSelector=about)

    (warning,) = await cluster.until(warnings, "the Job that stays to be warned")
    assert f"empty by {spec['start']}; Huddle does not move this gang, as it has no" in warning["message"]

    async def gang_repeats_it():
        return warning["message"] in (await cluster.gang_in("fixed", "Bound"))["message"]

    await cluster.until(gang_repeats_it, "the Gang to have the warning")
    done = await cluster.huddle("move", "fixed", "-n", cluster.namespace, "--apply")
    assert done.returncode == 0, done.stderr
    await runs_in(cluster, "fixed", 1, "b1-r2")
    await cluster.until(lambda: remaining_are([]), "the window's nodes to be empty")
    assert not await gang_repeats_it()
    assert not any(
        dig(each, "status", "failed") for each in await cluster.kube.items(JOBS, cluster.namespace)
    )
