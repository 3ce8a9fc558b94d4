"""Runs the commands of docs/install.md and docs/upgrade.md, as they are written, on a sandbox of the test's own."""

import asyncio
import os
import re
import shlex
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from huddle_operator.api import names
from huddle_operator.kube.client import ApiError
from huddle_operator.kube.resources import NODES, PODS
from huddle_operator.raw import Json, dig
from huddle_operator.sandbox import binaries, open_sandbox
from huddle_operator.sandbox.operator_process import HUDDLE, Operator
from tests.cluster.harness import Cluster, SharedOperator, node

ROOT = Path(__file__).parents[2]
SYSTEM = names.SYSTEM_NAMESPACE
HELM_3, HELM_4 = "3.19.0", "4.2.0"
IMAGE = "registry.example/huddle"
_FINALIZER = "sandbox.huddle.dev/process"


async def helm_folder(version: str) -> Path:
    return await binaries.programs(f"helm-{version}", f"kubernetes-helm={version}")


def steps(page: str, heading: str) -> str:
    """The shell blocks between that heading and the next."""
    text = (ROOT / "docs" / page).read_text()
    section = re.split(r"^#+ ", re.split(rf"^#+ {re.escape(heading)}\n", text, flags=re.M)[1], flags=re.M)[0]
    blocks = re.findall(r"^```sh\n(.*?)^```$", section, re.M | re.S)
    assert blocks, f"{page} has no commands under {heading}"
    return "".join(blocks)


class Administrator:
    """Someone with a shell in a checkout of Huddle, and nothing but the sandbox in their kubeconfig."""

    def __init__(self, cluster: Cluster, folder: Path, helm: Path | None) -> None:
        self.cluster, self.folder = cluster, folder
        (folder / "bin").mkdir(parents=True)
        (folder / "bin/huddle").write_text(f'#!/bin/sh\nexec {shlex.join(HUDDLE)} "$@"\n')
        (folder / "bin/huddle").chmod(0o755)
        path = filter(None, (folder / "bin", helm, cluster.sandbox.programs, os.defpath))
        self._env = {
            "PATH": os.pathsep.join(map(str, path)),
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "HOME": str(folder),
            "KUBECONFIG": str(cluster.sandbox.kubeconfig),
            "IMAGE": IMAGE,
        }
        self.check_out(ROOT, "new")

    def check_out(self, release: Path, tag: str) -> None:
        """Stands in for `git checkout`, and for building and pushing that release's image."""
        self._env["TAG"] = tag
        for name in ("manifests", "charts"):
            (self.folder / name).unlink(missing_ok=True)
            (self.folder / name).symlink_to(release / name)

    async def run(self, script: str, *, status: int = 0) -> str:
        """Returns all that the commands printed. They stop at the first that fails."""
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
        shell = await asyncio.create_subprocess_exec(
            "sh", "-ec", script, cwd=self.folder, env=self._env, **pipes
        )
        output = (await asyncio.wait_for(shell.communicate(), 240))[0].decode()
        print(script, output, sep="\n")  # pytest shows it if the test failed
        assert shell.returncode == status, await self.cluster.report()
        return output

    async def follow(self, page: str, heading: str) -> str:
        return await self.run(steps(page, heading))


@asynccontextmanager
async def bare_cluster(folder: Path, helm: str | None = None) -> AsyncIterator[Administrator]:
    """A cluster without Huddle. Its two nodes, for the operator, have no GPU."""
    helm_bin = await helm_folder(helm) if helm else None
    async with open_sandbox(manifests=None) as sandbox:
        cluster = Cluster(sandbox, SharedOperator(sandbox))
        await cluster.create(node("system-1", gpus=0), node("system-2", gpus=0))
        yield Administrator(cluster, folder / "checkout", helm_bin)


async def add_gpu_nodes(cluster: Cluster, *nodes: str) -> None:
    """The operator's pods stay off these, as they are not labelled as Linux."""
    await cluster.add_nodes(*nodes, labels={"kubernetes.io/os": "other"})


async def tainted(cluster: Cluster) -> list[str]:
    return [
        each["metadata"]["name"] for each in await cluster.kube.items(NODES) if each["spec"].get("taints")
    ]


def identities(pods: list[Json]) -> list[tuple[str, str]]:
    """Each pod's UID and version. The version changes with any write to the pod."""
    return [(each["metadata"]["uid"], each["metadata"]["resourceVersion"]) for each in pods]


class Replicas:
    """Does for the operator's pods what the simulated kubelet does not: it runs them.

    A pod is reported as running once its process is ready. When the pod is deleted the process gets SIGTERM, and a
    finalizer keeps the pod until the process has ended.
    """

    def __init__(self, cluster: Cluster, sources: Mapping[str, Path]) -> None:
        """`sources` has the source tree of each tag of the image."""
        self.cluster, self._sources = cluster, sources
        self.started: list[tuple[str, Operator]] = []  # with the tag of each
        self.may_stop = asyncio.Event()  # while this is clear, deleted pods keep their processes
        self.may_stop.set()
        self._tasks: list[asyncio.Task[None]] = []
        cluster.kubelet.admissions.append(self._start)

    async def __aenter__(self) -> "Replicas":
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        for tag, process in self.started:  # pytest shows this if the test failed
            print(f"--- {tag}, exit status {process.returncode}\n{process.logs(40)}")

    def alive(self) -> list[str]:
        return sorted(tag for tag, process in self.started if process.returncode is None)

    def errors(self) -> list[str]:
        """What Huddle's own code logged as an error. kopf logs one for each watch that a change of CRD cuts."""
        lines = (line for _, process in self.started for line in process.logs().splitlines())
        return [line for line in lines if '"level": "ERROR", "logger": "huddle_operator' in line]

    async def led_by(self, tag: str) -> None:
        """A replica that has become the leader stays so until it exits."""

        def leads() -> bool:
            running = (each for its, each in self.started if its == tag and each.returncode is None)
            return any("became the leader" in each.logs() for each in running)

        await self.cluster.until(leads, f"a replica of {tag} to lead")

    async def _start(self, pod: Json) -> None:
        sandbox, name, (container,) = self.cluster.sandbox, pod["metadata"]["name"], pod["spec"]["containers"]
        if pod["spec"].get("serviceAccountName") != "huddle":
            return
        await self.cluster.kube.patch(PODS, SYSTEM, name, {"metadata": {"finalizers": [_FINALIZER]}})
        tag = container["image"].removeprefix(f"{IMAGE}:")
        path = os.pathsep.join(str(self._sources[tag] / each) for each in ("operator", "placement"))
        kubeconfig = sandbox.write_kubeconfig(sandbox.group.folder / name, await sandbox.token())
        process = sandbox.spawn_operator(env={"PYTHONPATH": path}, kubeconfig=kubeconfig)
        self.started.append((tag, process))
        self._tasks.append(asyncio.create_task(self._stop_when_deleted(name, process)))
        await process.ready()

    async def _stop_when_deleted(self, name: str, process: Operator) -> None:
        kube = self.cluster.kube
        while not dig(await kube.get(PODS, SYSTEM, name), "metadata", "deletionTimestamp"):
            await asyncio.sleep(0.2)
        await self.may_stop.wait()
        await process.stop()
        with suppress(ApiError):
            await kube.patch(PODS, SYSTEM, name, {"metadata": {"finalizers": None}})
