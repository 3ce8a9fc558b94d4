"""Nothing stops the operator's loop: not a backlog, a long queue, or an exception for one gang."""

import os
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from huddle_operator.kube.resources import GANGS
from tests.cluster.harness import gang_pods, gated

pytestmark = pytest.mark.extra


async def phases(cluster, phase, count):
    async def check():
        gangs = await cluster.kube.items(GANGS, cluster.namespace)
        return sum(gang["status"]["phase"] == phase for gang in gangs) == count

    await cluster.until(check, f"{count} gangs to be {phase}")


async def metric(operator, name, **labels):
    families = text_string_to_metric_families((await operator.get("/metrics"))[1])
    return next(s.value for f in families for s in f.samples if (s.name, s.labels) == (name, labels))


async def test_a_backlog_drains_under_a_short_lease_and_every_gang_is_recorded(cluster):
    await cluster.add_tree(blocks=1, racks=1, nodes=3, gpus=50)
    await cluster.create(*(gang_pods(f"small-{n}", 1, gpus=1)[0] for n in range(150)))
    operator = await cluster.start_operator("--lease-seconds=9")
    await cluster.bound("small", 150)  # they fill the nodes exactly, so none was promised twice
    await phases(cluster, "Bound", 150)
    assert all(gang["status"]["assignment"] for gang in await cluster.kube.items(GANGS))
    assert await metric(operator, "huddle_gangs", phase="Bound") == 150
    assert await metric(operator, "huddle_leader") == 1


async def test_a_new_gang_passes_a_long_queue_but_never_a_gang_that_fits(cluster, operator):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    await cluster.occupy("b1-r1-n1", "b1-r1-n2", gpus=5)
    await cluster.create(*(gang_pods(f"old-{n}", 1, gpus=4)[0] for n in range(110)))
    await phases(cluster, "Waiting", 110)
    await cluster.create(*gang_pods("small", 1, gpus=0))
    await cluster.bound("small", 1)

    await cluster.finish("busy")  # room for four of the old gangs
    await cluster.create(*gang_pods("new", 1, gpus=4))
    await cluster.bound("old", 4)
    await cluster.gang_in("new", "Waiting")


#: While the file FAULTS exists, each step of the operator fails for the gang that is named after it.
FAULTY = """
import os
from huddle_operator.cache import cluster
from huddle_operator.control import commit, recording
from huddle_operator.control.outputs import status
from huddle_placement import cycle

def spoil(owner, function, name, key_of):
    real = getattr(owner, function)
    def spoilt(*args, **options):
        if f"/{name}/" in key_of(*args) and os.path.exists(os.environ["FAULTS"]):
            raise ZeroDivisionError(name)
        return real(*args, **options)
    setattr(owner, function, spoilt)

spoil(cluster, "assemble", "build", lambda cache, key, *_: key)
spoil(cycle.Pass, "_schedule", "plan", lambda self, gang: gang.key)
spoil(recording, "_note_placement", "record", lambda record, placed: placed.gang.key)
spoil(commit, "release_annotations", "pin", lambda cache, pod, *_: pod.holder)
spoil(status, "update", "status", lambda cache, gang_state, *_: gang_state.id.key)
"""


async def test_an_exception_for_one_gang_is_reported_and_retried_and_stops_no_other(cluster, tmp_path):
    steps = ("build", "plan", "record", "pin", "status")
    (tmp_path / "sitecustomize.py").write_text(FAULTY)
    (faults := tmp_path / "faults").touch()
    path = os.pathsep.join([str(tmp_path), *sys.path])
    await cluster.add_tree(blocks=1, racks=1, nodes=1)
    await cluster.create(*(gang_pods(name, 1, gpus=1)[0] for name in (*steps, "healthy")))
    operator = await cluster.start_operator(env={"PYTHONPATH": path, "FAULTS": str(faults)})

    await cluster.gang_in("healthy", "Bound")
    for name in steps:
        await cluster.gang_in(name, "Waiting", "InternalError")
        assert all(map(gated, await cluster.pods(name)))
        assert f"ZeroDivisionError: {name}" in operator.logs()
    assert await metric(operator, "huddle_internal_errors_total") >= len(steps)

    faults.unlink()
    for name in steps:
        await cluster.gang_in(name, "Bound")
