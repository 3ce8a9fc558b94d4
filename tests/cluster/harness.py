"""What cluster tests are written with.

    async def test_a_job_is_placed(cluster: Cluster, operator: Operator) -> None:
        await cluster.add_tree(blocks=1, racks=2, nodes=2)
        await cluster.create(job("train", 2))
        assert racks(await cluster.bound("train", 2)) == 1
        await cluster.gang_in("train", "Bound")

The simulated kubelet shares the test's event loop, so a test must not block it.
"""

import asyncio
import inspect
import itertools
import json
import os
import subprocess
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, TypeVar, overload

import pytest

from huddle_operator.api import names
from huddle_operator.kube.client import ApiError
from huddle_operator.kube.resources import CRDS, EVENTS, GANGS, LEASES, NAMESPACES, NODES, PODS, Resource
from huddle_operator.raw import Json, describe, dig
from huddle_operator.sandbox import Sandbox
from huddle_operator.sandbox.nodes import BLOCK, GPU, HOST, RACK, node, position, tree_names
from huddle_operator.sandbox.operator_process import HUDDLE, Operator
from huddle_operator.sandbox.start import SERVICE_ACCOUNTS
from huddle_operator.sandbox.workloads import job, pod, template
from tests.cluster.controllers.base import CONFIG_MAPS, Controller, install_crd, running

__all__ = ["BLOCK", "GPU", "HOST", "RACK", "Cluster", "Operator", "SharedOperator"]
__all__ += ["blocks", "custom", "gang_pods", "gated", "job", "node", "pod", "position", "racks", "template"]

T = TypeVar("T")
TIMEOUT = 60.0  # only ever reached by a failing test, so generous
_POLL_SECONDS = 0.05
_namespace_numbers = itertools.count(1)

#: Wiped after each test, like every custom resource. What makes pods comes before the pods.
_WIPED = (
    Resource("admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations", ""),
    Resource("admissionregistration.k8s.io", "v1", "validatingwebhookconfigurations", ""),
    Resource("batch", "v1", "jobs", ""),
    *(Resource("apps", "v1", kind, "") for kind in ("deployments", "replicasets", "statefulsets")),
    Resource("apps", "v1", "daemonsets", ""),
    Resource("policy", "v1", "poddisruptionbudgets", ""),
    PODS,
    Resource("", "v1", "persistentvolumeclaims", ""),
    Resource("", "v1", "persistentvolumes", ""),
    Resource("storage.k8s.io", "v1", "storageclasses", ""),
    Resource("scheduling.k8s.io", "v1", "priorityclasses", ""),
    NODES,
)


def gang_pods(name: str, size: int, *, annotations: Mapping[str, str] = {}, **options: Any) -> list[Json]:
    """The bare pods NAME-0, NAME-1... of one gang. `options` are those of `template`."""
    shared = {names.GANG: name, names.GANG_SIZE: str(size), **annotations}
    return [pod(f"{name}-{i}", annotations={**shared, names.RANK: str(i)}, **options) for i in range(size)]


def custom(kind: str, name: str, **spec: Any) -> Json:
    """One of Huddle's own objects."""
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def gated(obj: Json) -> bool:
    return bool(obj["spec"].get("schedulingGates"))


def racks(nodes: Iterable[str]) -> int:
    return len({position(name)[RACK] for name in nodes})


def blocks(nodes: Iterable[str]) -> int:
    return len({position(name)[BLOCK] for name in nodes})


def _rank(obj: Json) -> tuple[int, int, str]:
    meta = obj["metadata"]
    marks = {**meta.get("labels", {}), **meta.get("annotations", {})}
    rank = marks.get(names.RANK) or marks.get("batch.kubernetes.io/job-completion-index", "")
    return int(rank) if rank.isdigit() else 0, len(meta["name"]), meta["name"]


class SharedOperator:
    """The operator that ordinary tests share, because starting one takes seconds."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.process: Operator | None = None
        self._sandbox = sandbox

    async def start(self) -> Operator:
        if self.process is None or self.process.returncode is not None:
            await self.stop()
            self.process = self._sandbox.spawn_operator("-v")
        await self.process.ready()
        return self.process

    async def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process = None
            await self._sandbox.kube.delete(LEASES, names.SYSTEM_NAMESPACE, "huddle")


class Cluster:
    """One test's view of the sandbox. Wherever a namespace is left out, it is the test's own."""

    def __init__(self, sandbox: Sandbox, shared: SharedOperator) -> None:
        self.sandbox, self.kube, self.kubelet = sandbox, sandbox.kube, sandbox.kubelet
        self.namespace = "default"
        self._shared = shared
        self._operators: list[Operator] = []
        self._controllers: list[asyncio.Task[None]] = []
        self._cleanups = AsyncExitStack()
        self._kinds: dict[tuple[str, str], tuple[Resource, bool]] = {}

    # Making things

    async def add_namespace(self, labels: Mapping[str, str] = {}) -> str:
        name = f"test-{next(_namespace_numbers)}"
        await self.kube.create(NAMESPACES, {"metadata": {"name": name, "labels": dict(labels)}})
        await self.until(lambda: self.kube.get(SERVICE_ACCOUNTS, name, "default"), "a ServiceAccount")
        return name

    async def add_nodes(self, *nodes: str, labels: Mapping[str, str] = {}, **options: Any) -> list[str]:
        """Nodes named like b1-r2-n3. `options` are those of `node`."""
        await self.create(*(node(name, {**position(name), **labels}, **options) for name in nodes))
        return list(nodes)

    async def add_tree(self, blocks: int, racks: int, nodes: int, **options: Any) -> list[str]:
        return await self.add_nodes(*tree_names(blocks, racks, nodes), **options)

    async def occupy(self, *nodes: str, gpus: int = 8, **options: Any) -> None:
        """Runs a pod that is not Huddle's, called busy-NODE, on each node."""
        await self.create(*(pod(f"busy-{name}", gpus=gpus, nodeName=name, **options) for name in nodes))

    async def create(self, *objects: Json, namespace: str | None = None) -> list[Json]:
        """Creates objects of any kind, in order of kind but otherwise all at once."""
        created = []
        for kind, same in itertools.groupby(objects, lambda obj: (obj["apiVersion"], obj["kind"])):
            resource, namespaced = await self._locate(*kind)
            default = {"namespace": namespace or self.namespace} if namespaced else {}
            bodies = [{**obj, "metadata": default | obj["metadata"]} for obj in same]
            created += await self.sandbox.create_all(resource, bodies)
        return created

    async def add_crd(self, api_version: str, kind: str, plural: str | None = None) -> Resource:
        """Installs a namespaced kind with no schema and no controller, until the test ends."""
        group, version = api_version.split("/")
        resource = Resource(group, version, plural or f"{kind.lower()}s", kind)
        await install_crd(self.kube, resource)
        self._kinds[api_version, kind] = resource, True
        return resource

    async def delete(self, *objects: Json) -> None:
        """Deletes objects as `create` or `pods` returned them, and in the background what they own."""
        for obj in objects:
            resource, _ = await self._locate(obj["apiVersion"], obj["kind"])
            meta = obj["metadata"]
            await self.kube.delete(
                resource, meta.get("namespace"), meta["name"], propagationPolicy="Background"
            )

    async def finish(self, name: str, exit_code: int = 0, namespace: str | None = None) -> None:
        """Ends the bound pods that `pods(name)` finds."""
        for each in await self.pods(name, namespace):
            if each["spec"].get("nodeName"):
                meta = each["metadata"]
                await self.kubelet.finish(meta["namespace"], meta["name"], exit_code)

    # Looking

    async def pods(self, name: str | None = None, namespace: str | None = None) -> list[Json]:
        """The live pods called NAME or NAME-..., in rank order; without a name, all live ones."""
        return sorted(
            (
                each
                for each in await self.kube.items(PODS, namespace or self.namespace)
                if name is None or f"{each['metadata']['name']}-".startswith(f"{name}-")
                if each["status"]["phase"] not in ("Succeeded", "Failed")
                if "deletionTimestamp" not in each["metadata"]
            ),
            key=_rank,
        )

    async def gang(self, name: str, namespace: str | None = None) -> Json | None:
        """The Gang of that name, or else the newest one of the workload of that name."""
        gangs = await self.kube.items(GANGS, namespace or self.namespace)
        found = [each for each in gangs if each["metadata"]["name"] == name]
        found = found or [each for each in gangs if each["spec"]["workload"]["name"] == name]
        return max(found, key=lambda each: each["metadata"]["creationTimestamp"], default=None)

    async def events(self, namespace: str | None = None) -> list[Json]:
        """The Events about Gangs."""
        about = "involvedObject.kind=Gang"
        return await self.kube.items(EVENTS, namespace or self.namespace, fieldSelector=about)

    # Waiting

    @overload
    async def until(
        self, check: Callable[[], Awaitable[T | None]], what: str, timeout: float = TIMEOUT
    ) -> T: ...
    @overload
    async def until(self, check: Callable[[], T | None], what: str, timeout: float = TIMEOUT) -> T: ...
    async def until(self, check: Callable[[], Any], what: str, timeout: float = TIMEOUT) -> Any:
        """The first true result of `check`, which may be async. Fails with the cluster's state."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        while True:
            result = check()
            if result := await result if inspect.isawaitable(result) else result:
                return result
            if self._shared.process and self._shared.process.returncode is not None:
                pytest.fail(f"the operator exited during the wait for {what}\n{await self.report()}")
            if any(task.done() for task in self._controllers):
                await self._stop_controllers()  # raises the error that ended it
            if loop.time() > deadline:
                pytest.fail(f"waited {timeout:g} s for {what}\n{await self.report()}")
            await asyncio.sleep(_POLL_SECONDS)

    async def pods_when(
        self, name: str, count: int, test: Callable[[Json], object], state: str, namespace: str | None = None
    ) -> list[Json]:
        """Waits until exactly `count` of `pods(name)` pass the test, and returns them."""

        async def check() -> tuple[list[Json]] | None:
            passed = [each for each in await self.pods(name, namespace) if test(each)]
            return (passed,) if len(passed) == count else None

        return (await self.until(check, f"{count} pods of {name} to be {state}"))[0]

    async def created(self, name: str, count: int, namespace: str | None = None) -> list[Json]:
        return await self.pods_when(name, count, bool, "present", namespace)

    async def bound(self, name: str, count: int, namespace: str | None = None) -> list[str]:
        """Waits until that many pods are bound, and returns their nodes in rank order."""
        pods = await self.pods_when(name, count, lambda p: p["spec"].get("nodeName"), "bound", namespace)
        return [each["spec"]["nodeName"] for each in pods]

    async def running(self, name: str, count: int, namespace: str | None = None) -> list[Json]:
        return await self.pods_when(
            name, count, lambda p: p["status"]["phase"] == "Running", "running", namespace
        )

    async def gang_in(
        self, name: str, phase: str, reason: str | None = None, namespace: str | None = None
    ) -> Json:
        """Waits until the Gang is in that phase, and returns its status.

        On a busy machine any gang may be `Solving` for a moment, so that counts only if it is asked for.
        """

        async def check() -> Json | None:
            status: Json = dig(await self.gang(name, namespace), "status") or {}
            right = status.get("reason") != "Solving" if reason is None else status.get("reason") == reason
            return status if status.get("phase") == phase and right else None

        return await self.until(check, f"the gang {name} to be {phase} {reason or ''}")

    async def report(self) -> str:
        lines = []
        try:
            for each in (await self.kube.items(GANGS))[:20]:
                status = [dig(each, "status", key) for key in ("phase", "pods", "reason", "message")]
                lines.append(f"{describe(each)}: {status}")
            for each in (await self.kube.items(PODS))[:40]:
                state = "gated" if gated(each) else each["spec"].get("nodeName", "unbound")
                why = " ".join(c.get("message", "") for c in each["status"].get("conditions", ()))
                lines.append(f"{describe(each)}: {each['status']['phase']}, {state} {why.strip()}")
        except ApiError as error:
            lines.append(str(error))
        for process in filter(None, (self._shared.process, *self._operators)):
            lines += [f"--- operator {process.pid}, exit status {process.returncode}", process.logs(30)]
        return "\n".join(lines)

    # Programs

    async def kubectl(self, *args: str | Path, stdin: str | Json = "") -> str:
        """Returns standard output, or raises HuddleError with standard error."""
        text = stdin if isinstance(stdin, str) else json.dumps(stdin)
        scope = () if {"-k", "-n", "-A"} & set(args) else ("-n", self.namespace)
        return await self.sandbox.kubectl(*scope, *args, stdin=text)

    async def huddle(self, *args: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Runs the `huddle` command as the administrator."""
        env = {**os.environ, "KUBECONFIG": str(self.sandbox.kubeconfig)}
        return await asyncio.to_thread(
            subprocess.run,
            (*HUDDLE, *args),
            input=stdin,
            env=env,
            capture_output=True,
            text=True,
            timeout=300,
        )

    async def start_operator(
        self,
        *args: str,
        env: Mapping[str, str] | None = None,
        kubeconfig: Path | None = None,
        wait: bool = True,
    ) -> Operator:
        """An operator of the test's own, in place of the shared one. It is killed when the test ends."""
        await self._shared.stop()
        process = self.sandbox.spawn_operator("-v", *args, env=env, kubeconfig=kubeconfig)
        self._operators.append(process)
        if wait:
            await process.ready()
        return process

    async def start_controller(self, controller: Controller) -> None:
        """Runs one of the doubles in `tests.cluster.controllers` until the test ends."""
        self._controllers.append(await self._cleanups.enter_async_context(running(self.sandbox, controller)))

    # Cleaning up

    async def wipe(self) -> None:
        try:
            await self._stop_controllers()
        finally:
            await self._empty()

    async def _stop_controllers(self) -> None:
        self._controllers.clear()
        await self._cleanups.aclose()

    async def _empty(self) -> None:
        for process in self._operators:
            process.kill()
        if self.sandbox.control_plane.components["kube-apiserver"].returncode is not None:
            await self.sandbox.start_api_server()
        for component in self.sandbox.control_plane.components.values():
            component.thaw()
        self.kubelet.reset()
        if not self._shared.process:
            await self.kube.request("DELETE", LEASES.path(names.SYSTEM_NAMESPACE))
        others = {"fieldSelector": "metadata.name!=kube-root-ca.crt"}
        await self.kube.request("DELETE", CONFIG_MAPS.path(names.SYSTEM_NAMESPACE), params=others)
        await self.until(self._sweep, "the cluster to be empty")

    async def _sweep(self) -> bool:
        """Deletes what tests have made. True if there was nothing."""
        crds = await self.kube.items(CRDS)
        foreign = [crd for crd in crds if crd["spec"]["group"] != names.GROUP]
        customs = [
            Resource(spec["group"], spec["versions"][0]["name"], spec["names"]["plural"], "")
            for spec in (crd["spec"] for crd in crds)
        ]
        found = [await self._delete_all(resource) for resource in (*_WIPED, *customs)]
        for crd in foreign:
            await self.kube.delete(CRDS, None, crd["metadata"]["name"])
        return not any(found) and not foreign

    async def _delete_all(self, resource: Resource) -> bool:
        slots = asyncio.Semaphore(32)

        async def remove(meta: Json) -> None:
            where = (resource, meta.get("namespace"), meta["name"])
            async with slots:
                await self.kube.delete(*where, gracePeriodSeconds=0, propagationPolicy="Background")
                if meta.get("finalizers"):
                    await _unless_gone(self.kube.patch(*where, {"metadata": {"finalizers": None}}))

        objects = await _unless_gone(self.kube.items(resource)) or []
        doomed = [obj["metadata"] for obj in objects if not _installed(resource, obj["metadata"])]
        await asyncio.gather(*map(remove, doomed))
        return bool(doomed)

    async def _locate(self, api_version: str, kind: str) -> tuple[Resource, bool]:
        """Where a kind lives, and whether it is namespaced."""
        if (api_version, kind) not in self._kinds:
            group, _, version = api_version.rpartition("/")
            listing = await self.kube.request("GET", f"/{'apis' if group else 'api'}/{api_version}")
            for each in listing["resources"]:
                if "/" not in each["name"]:
                    resource = Resource(group, version, each["name"], each["kind"])
                    self._kinds[api_version, each["kind"]] = resource, each["namespaced"]
        return self._kinds[api_version, kind]


def _installed(resource: Resource, meta: Json) -> bool:
    """Whether Kubernetes or the manifests made the object, rather than a test."""
    if resource.plural == "priorityclasses":
        return bool(meta["name"].startswith("system-"))
    component = dig(meta, "labels", "app.kubernetes.io/component")
    return resource != PODS and (meta.get("namespace"), component) == (names.SYSTEM_NAMESPACE, "operator")


async def _unless_gone(request: Awaitable[T]) -> T | None:
    try:
        return await request
    except ApiError as error:
        if error.status != 404:
            raise
        return None
