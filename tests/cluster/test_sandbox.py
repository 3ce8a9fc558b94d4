"""The sandbox itself: the control plane, and the double that stands in for the kubelet."""

import asyncio
import os
import signal
import subprocess
from pathlib import Path

import pytest

from huddle_operator.kube.client import connect
from huddle_operator.kube.resources import JOBS, NODES, PODS
from huddle_operator.raw import Json, dig
from huddle_operator.sandbox.kubelet import EXIT_CODE, RUN_SECONDS
from huddle_operator.sandbox.operator_process import HUDDLE
from tests.cluster.harness import Cluster, job, pod

pytestmark = pytest.mark.extra


async def pod_in(cluster: Cluster, name: str, phase: str) -> Json:
    async def check() -> Json | None:
        found = await cluster.kube.get(PODS, cluster.namespace, name)
        return found if dig(found, "status", "phase") == phase else None

    return await cluster.until(check, f"{name} to be {phase}")


async def gone(cluster: Cluster, name: str) -> None:
    async def check() -> bool:
        return await cluster.kube.get(PODS, cluster.namespace, name) is None

    await cluster.until(check, f"{name} to be gone")


async def test_a_job_is_scheduled_runs_and_completes(cluster: Cluster) -> None:
    nodes = await cluster.add_tree(1, 1, 2)
    await cluster.create(job("train", 2, gates=(), annotations={RUN_SECONDS: "0.1"}))

    async def succeeded() -> bool:
        return bool(dig(await cluster.kube.get(JOBS, cluster.namespace, "train"), "status", "succeeded") == 2)

    await cluster.until(succeeded, "the Job to complete")
    assert {each["spec"]["nodeName"] for each in await cluster.kube.items(PODS)} <= set(nodes)


async def test_sidecars_keep_running_and_other_init_containers_end(cluster: Cluster) -> None:
    await cluster.add_nodes("b1-r1-n1")
    init = [{"name": "setup", "image": "x"}, {"name": "sidecar", "image": "x", "restartPolicy": "Always"}]
    await cluster.create(pod("one", gates=(), initContainers=init))
    status = (await pod_in(cluster, "one", "Running"))["status"]
    assert [list(each["state"]) for each in status["initContainerStatuses"]] == [["terminated"], ["running"]]
    assert {"Ready", "PodScheduled"} <= {c["type"] for c in status["conditions"] if c["status"] == "True"}

    await cluster.finish("one")
    status = (await pod_in(cluster, "one", "Succeeded"))["status"]
    assert [list(each["state"]) for each in status["initContainerStatuses"]] == [["terminated"]] * 2


@pytest.mark.parametrize(
    ("annotations", "exit_code"), [({RUN_SECONDS: "0", EXIT_CODE: "3"}, 3), ({RUN_SECONDS: "soon"}, 1)]
)
async def test_a_pod_can_fail(cluster: Cluster, annotations: dict[str, str], exit_code: int) -> None:
    await cluster.create(pod("one", nodeName="b1-r1-n1", annotations=annotations))
    (container,) = (await pod_in(cluster, "one", "Failed"))["status"]["containerStatuses"]
    assert container["state"]["terminated"]["exitCode"] == exit_code


async def test_a_paused_node_neither_starts_nor_deletes_pods(cluster: Cluster) -> None:
    await cluster.add_tree(1, 1, 2)
    await cluster.create(pod("old", nodeName="b1-r1-n1", restartPolicy="Always"))
    old = await pod_in(cluster, "old", "Running")
    cluster.kubelet.pause("b1-r1-n1")
    await cluster.delete(old)
    await cluster.create(pod("new", nodeName="b1-r1-n1"))
    await cluster.create(pod("later", nodeName="b1-r1-n2"))
    await pod_in(cluster, "later", "Running")
    phases = {each["metadata"]["name"]: each["status"]["phase"] for each in await cluster.kube.items(PODS)}
    assert phases == {"old": "Running", "new": "Pending", "later": "Running"}

    cluster.kubelet.resume("b1-r1-n1")
    await pod_in(cluster, "new", "Running")
    await gone(cluster, "old")


async def test_an_admission_hook_sees_each_pod_once_and_can_fail_it(cluster: Cluster) -> None:
    seen = []

    async def plugin(candidate: Json) -> str | None:
        name = candidate["metadata"]["name"]
        seen.append(name)
        await cluster.kube.patch(PODS, cluster.namespace, name, {"metadata": {"labels": {"seen": "yes"}}})
        if name == "crash":
            raise KeyError("card-7")
        return "no such card" if name == "bad" else None

    cluster.kubelet.admissions.append(plugin)
    await cluster.create(*(pod(name, nodeName="b1-r1-n1") for name in ("crash", "good", "bad")))
    await pod_in(cluster, "good", "Running")
    assert "no such card" in (await pod_in(cluster, "bad", "Failed"))["status"]["message"]
    assert "card-7" in (await pod_in(cluster, "crash", "Failed"))["status"]["message"]
    assert sorted(seen) == ["bad", "crash", "good"]


async def test_wiping_leaves_nothing_behind(cluster: Cluster) -> None:
    await cluster.add_tree(1, 1, 2)
    await cluster.add_crd("jobset.x-k8s.io/v1alpha2", "JobSet")
    await cluster.create(
        job("running", 2, gates=()),
        job("gated", 2),
        {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": {"name": "set"}},
    )
    await cluster.running("running", 2)
    await cluster.wipe()
    assert [await cluster.kube.items(kind) for kind in (PODS, JOBS, NODES)] == [[], [], []]
    assert "jobset" not in await cluster.kubectl("get", "crds")


async def test_the_api_server_comes_back_with_its_data(cluster: Cluster) -> None:
    await cluster.add_nodes("b1-r1-n1")
    await cluster.sandbox.restart_api_server()
    await cluster.create(job("after", 1, gates=()))
    (running,) = await cluster.running("after", 1)
    assert running["spec"]["nodeName"] == "b1-r1-n1"


def processes_using(folder: Path) -> list[str]:
    table = subprocess.run(["ps", "-A", "-ww", "-o", "args="], capture_output=True, text=True, check=True)
    return [line for line in table.stdout.splitlines() if f"{folder}/" in line]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)])
async def test_the_command_leaves_nothing_behind(
    cluster: Cluster, tmp_path: Path, number: signal.Signals, code: int
) -> None:
    scratch, own, link = tmp_path / "scratch", tmp_path / "kubeconfig", tmp_path / "link"
    scratch.mkdir()
    own.write_text("the user's own")
    command = await asyncio.create_subprocess_exec(
        *(*HUDDLE, "sandbox", "--no-operator", "--blocks=1", "--racks=1", "--nodes=2", f"--link={link}"),
        env={**os.environ, "TMPDIR": str(scratch), "KUBECONFIG": str(own)},
        stdout=subprocess.PIPE,
    )
    try:
        assert command.stdout
        line = await asyncio.wait_for(command.stdout.readline(), 300)
        assert line.decode() == f"export KUBECONFIG={link.readlink()}/kubeconfig\n"
        async with connect(link / "kubeconfig") as kube:
            assert [each["metadata"]["name"] for each in await kube.items(NODES)] == ["b1-r1-n1", "b1-r1-n2"]
        assert len(processes_using(scratch)) == 5  # the control plane and the janitor
    finally:
        command.send_signal(number)
    assert await command.wait() == code
    await cluster.until(lambda: not processes_using(scratch), "the control plane to end")
    assert list(scratch.iterdir()) == []
    assert own.read_text() == "the user's own"


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--kubernetes-version=1.29", "expected 1.30 or later"),
        ("--kubernetes-version=../x", "expected 1.30 or later"),
        ("--nodes=-1", "expected a whole number"),
        ("--link=.", "exists"),
    ],
)
async def test_bad_flags_are_bad_input(cluster: Cluster, flag: str, cause: str) -> None:
    result = await cluster.huddle("sandbox", flag)
    assert result.returncode == 2
    assert cause in result.stderr
