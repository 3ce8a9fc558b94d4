"""An elastic Job starts small, grows, and shrinks for a higher priority, whenever the operator dies."""

import json

from huddle_operator.api import names
from huddle_operator.kube.resources import JOBS
from huddle_operator.raw import dig
from tests.cluster.harness import custom, gated, job, pod
from tests.cluster.proxy import EVICTION
from tests.cluster.test_faults import proxy, restart, start, struck  # noqa: F401
from tests.cluster.test_queue import HIGH
from tests.cluster.test_stopping import told
from tests.unit.test_elastic import IGNORE_EVICTIONS

SPEC = {"backoffLimit": 0, "podFailurePolicy": IGNORE_EVICTIONS}
ELASTIC = job("elastic", 4, annotations={names.MIN_SIZE: "2"}, job_spec=SPEC)


async def runs_with(cluster, size):
    """Wait until the lowest ranks run and the rest are gated. Return the Gang's status and those pods' UIDs."""

    async def check():
        pods, status = await cluster.pods("elastic"), dig(await cluster.gang("elastic"), "status") or {}
        settled = [gated(each) for each in pods] == [False] * size + [True] * (4 - size)
        if settled and (status.get("phase"), status.get("pods")) == ("Bound", f"{size}/4"):
            return status, [each["metadata"]["uid"] for each in pods[:size]]
        return None

    return await cluster.until(check, f"the Job to run with {size} pods")


async def test_a_job_starts_with_the_room_that_there_is_and_grows_when_more_comes(cluster, operator):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    await cluster.create(ELASTIC)
    status, first = await runs_with(cluster, 2)
    assert (status["reason"], status["minSize"]) == ("BelowFullSize", 2)
    shown = await cluster.huddle("explain", "elastic", "-n", cluster.namespace, "-o", "json")
    assert json.loads(shown.stdout)["elastic"] == {"minSize": 2, "size": 2, "fullSize": 4}

    await cluster.add_nodes("b1-r1-n3")
    status, later = await runs_with(cluster, 3)
    assert later[:2] == first and status["resized"]["cause"] == "Grown"


async def test_a_job_shrinks_for_a_higher_priority_across_a_crash(cluster, proxy):  # noqa: F811
    operator = await start(cluster, proxy)
    await cluster.create(HIGH, custom("PlacementPolicy", "p", preemption=True))
    await cluster.add_tree(blocks=1, racks=1, nodes=4)
    await cluster.create(ELASTIC)
    _, first = await runs_with(cluster, 4)
    fault = proxy.hold(EVICTION, after=1)  # the first is the dry run
    await cluster.create(pod("urgent", priorityClassName="high"))
    await struck(cluster, fault)
    await restart(cluster, proxy, operator, fault)

    await cluster.bound("urgent", 1)
    status, later = await runs_with(cluster, 3)
    assert later == first[:3]
    assert status["resized"]["cause"] == "Shrunk" and "3 of the 4 pods" in status["message"]
    assert f"gave up 1 pod for {cluster.namespace}/urgent" in await told(cluster, "Job", "Shrunk")
    found = await cluster.kube.get(JOBS, cluster.namespace, "elastic")
    assert not (found["spec"].get("suspend") or dig(found, "status", "failed"))
