"""The manual's steps take a busy cluster from the first release to this one, and back."""

import asyncio
import json
import subprocess

import pytest

from huddle_operator.api import names, values
from huddle_operator.api.gang import Gang, unpack
from huddle_operator.kube.resources import GANGS, POLICIES, RESERVATIONS
from huddle_operator.raw import dig
from tests.cluster.controllers import jobset
from tests.cluster.controllers.base import running
from tests.cluster.harness import custom, gang_pods, job
from tests.cluster.test_queue import reservation_in
from tests.extra.installing import ROOT, Replicas, add_gpu_nodes, bare_cluster, identities, tainted

pytestmark = pytest.mark.extra

FIRST_RELEASE = "9ad2e93"
LONG, RESERVED = {names.DURATION: "10h"}, {names.RESERVATION: "r"}
RUNNING, WAITING = ("run", "bare", "set", "booked"), ("oldest", "next", "last")


@pytest.fixture
def first_release(tmp_path):
    archive = ("git", "archive", FIRST_RELEASE, "manifests", "operator", "placement")
    found = subprocess.run(archive, cwd=ROOT, capture_output=True, check=False)
    if found.returncode:
        pytest.skip(f"the history does not reach {FIRST_RELEASE}, as in a shallow clone or an archive")
    (folder := tmp_path / "first").mkdir()
    subprocess.run(("tar", "-x"), input=found.stdout, cwd=folder, check=True)
    return folder


def job_set(name, annotations):
    return jobset.job_set(name, jobset.replicated(job("work", 1, annotations=annotations)))


async def fill(cluster):
    """Rack r1 runs three gangs, and has one node idle. Three gangs wait for it. Rack r2 is reserved."""
    await add_gpu_nodes(cluster, *(f"b1-r1-n{n}" for n in range(1, 6)))
    await cluster.create(custom("PlacementPolicy", "all", starvation={"after": "1s", "maxHolds": 1}))
    await cluster.create(job("run", 2, annotations=LONG), *gang_pods("bare", 1, annotations=LONG))
    await cluster.create(job_set("set", LONG))
    for name in RUNNING[:3]:
        await cluster.gang_in(name, "Bound")
    reserved = [f"b1-r2-n{n}" for n in range(1, 6)]
    await add_gpu_nodes(cluster, *reserved)
    await cluster.create(custom("Reservation", "r", nodeNames=reserved, namespaces=["default"], taint=True))
    await reservation_in(cluster, "r", "Active")
    await places(cluster, "booked")
    for name, size in zip(WAITING, (5, 5, 1), strict=True):  # only the hold keeps `last` off the idle node
        await asyncio.sleep(1)  # creation times are in whole seconds, and must differ
        await cluster.create(job(name, size, annotations={names.DURATION: "20h"}))
        await cluster.gang_in(name, "Waiting")
        await cluster.until(lambda: held_nodes(cluster), "the hold")


async def held_nodes(cluster):
    return dig(await cluster.gang("oldest"), "status", "heldNodes")


async def places(cluster, name):
    """Whoever leads places a new job in the Reservation, which shows that it has read the cluster and plans."""
    await cluster.create(job(name, 1, annotations=RESERVED))
    assert (await cluster.running(name, 1))[0]["spec"]["nodeName"].startswith("b1-r2")
    await cluster.gang_in(name, "Bound")


async def state(cluster):
    """All that must stay the same."""
    gangs = {name: await cluster.gang(name) for name in (*RUNNING, *WAITING)}
    owns = [*await cluster.kube.items(POLICIES), *await cluster.kube.items(RESERVATIONS)]
    conditions = (condition for each in owns for condition in each["status"]["conditions"])
    return {
        "pods": {name: identities(await cluster.pods(name)) for name in gangs},
        "phases": {name: gang["status"]["phase"] for name, gang in gangs.items()},
        "assignments": {name: unpack(gang["status"].get("assignment", "")) for name, gang in gangs.items()},
        "held": await held_nodes(cluster),
        "tainted": await tainted(cluster),
        "conditions": [(each["type"], each["status"], each["lastTransitionTime"]) for each in conditions],
        "reserved": owns[-1]["status"]["nodes"],
    }


async def is_as(cluster, before):
    return all([await cluster.gang(name) for name in RUNNING]) and await state(cluster) == before


async def test_upgrading_from_the_first_release_and_rolling_back_disturb_nothing(first_release, tmp_path):
    async with (
        bare_cluster(tmp_path) as admin,
        Replicas(admin.cluster, {"old": first_release, "new": ROOT}) as replicas,
        running(admin.cluster.sandbox, jobset.JobSetController()),
    ):
        cluster = admin.cluster
        admin.check_out(first_release, "old")
        await admin.follow("install.md", "Install with kubectl")
        await fill(cluster)
        report = json.loads(await admin.run("huddle doctor -o json", status=1))
        amiss = {each["check"] for each in report["findings"] if each["status"] != "ok"}
        assert amiss == {"crds", "operator-version", "operator-rights", "admission"}
        before, records = await state(cluster), await cluster.kube.items(GANGS)
        assert len(before["held"]) == len(before["tainted"]) == 5

        admin.check_out(ROOT, "new")
        replicas.may_stop.clear()
        await admin.follow("upgrade.md", "Upgrade with kubectl")
        assert replicas.alive() == ["new", "new", "old", "old"]
        await replicas.led_by("old")  # under the new CRDs and admission policies
        await places(cluster, "meanwhile")
        assert await state(cluster) == before

        replicas.may_stop.set()
        await replicas.led_by("new")
        await places(cluster, "after")
        assert "Found 0 problems and 0 warnings" in await admin.follow("upgrade.md", "Check the upgrade")
        assert await state(cluster) == before
        await keep_their_age_and_order(cluster)
        for record in records:
            assert Gang.parse(record).status.dump().keys() >= record["status"].keys()
            now = await cluster.kube.get(GANGS, "default", record["metadata"]["name"])
            assert now["metadata"]["uid"] == record["metadata"]["uid"]

        await cluster.create(job_set("late", RESERVED))
        late = identities(await cluster.running("late", 1))
        admin.check_out(first_release, "old")
        await admin.follow("upgrade.md", "Roll back with kubectl")
        await replicas.led_by("old")
        await places(cluster, "back")
        before["assignments"]["set"] = {}  # the first release has another key for it, and so makes a new Gang
        await cluster.until(lambda: is_as(cluster, before), "everything to be as before")
        assert identities(await cluster.pods("late")) == late

        for name in RUNNING[:3]:
            await cluster.finish(name)
        await cluster.running("oldest", 5)
        assert replicas.errors() == []


async def keep_their_age_and_order(cluster):
    async def statuses():
        found = [(await cluster.gang(name))["status"] for name in WAITING]
        return all(each.get("queuePosition") and each.get("standing") for each in found) and found

    found = await cluster.until(statuses, "places in the queue")
    assert [each["queuePosition"] for each in found] == [1, 2, 3]
    for name, status in zip(WAITING, found, strict=True):
        first = min(each["metadata"]["creationTimestamp"] for each in await cluster.pods(name))
        assert values.timestamp(status["standing"]["since"]) == values.timestamp(first)
