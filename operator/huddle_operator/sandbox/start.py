"""Starts the parts of a sandbox in order, and installs Huddle's manifests in it."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from huddle_operator.api import names
from huddle_operator.errors import HuddleError
from huddle_operator.kube.client import ApiError, Kube, connect
from huddle_operator.kube.discovery import established
from huddle_operator.kube.resources import CRDS, DEPLOYMENTS, Resource
from huddle_operator.raw import Json
from huddle_operator.sandbox import binaries, credentials
from huddle_operator.sandbox.control_plane import ControlPlane
from huddle_operator.sandbox.kubelet import Kubelet
from huddle_operator.sandbox.operator_process import Operator
from huddle_operator.sandbox.processes import ProcessGroup, process_group
from huddle_operator.shipped import MANIFESTS

SERVICE_ACCOUNTS = Resource("", "v1", "serviceaccounts", "ServiceAccount")
_TOKEN_SECONDS = 365 * 24 * 3600


class Sandbox:
    def __init__(self, programs: Path, group: ProcessGroup, control_plane: ControlPlane, kube: Kube) -> None:
        self.programs, self.group, self.control_plane = programs, group, control_plane
        self.kube = kube  # an administrator
        self.kubeconfig = control_plane.kubeconfig  # the same
        self.operator_kubeconfig = group.folder / "operator.kubeconfig"  # the shipped ServiceAccount
        self.kubelet = Kubelet(kube)

    async def kubectl(self, *args: str | Path, stdin: str = "") -> str:
        """Runs kubectl as the administrator and returns its output."""
        child = await asyncio.create_subprocess_exec(
            self.programs / "kubectl",
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.group.folder / 'kubectl'}",
            *args,
            env={},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        output, errors = await child.communicate(stdin.encode())
        if child.returncode:
            raise HuddleError(f"kubectl {' '.join(map(str, args))}: {(errors or output).decode().strip()}")
        return output.decode()

    async def create_all(self, resource: Resource, objects: Iterable[Json]) -> list[Json]:
        slots = asyncio.Semaphore(32)

        async def create(obj: Json) -> Json:
            async with slots:
                return await self.kube.create(resource, obj)

        return await asyncio.gather(*map(create, objects))

    async def token(self, namespace: str = names.SYSTEM_NAMESPACE, account: str = "huddle") -> str:
        """A new token for a ServiceAccount."""
        request = {"spec": {"expirationSeconds": _TOKEN_SECONDS}}
        reply = await self.kube.request("POST", SERVICE_ACCOUNTS.path(namespace, account, "token"), request)
        return str(reply["status"]["token"])

    def write_kubeconfig(self, path: Path, token: str, server: str | None = None) -> Path:
        """`server` may be a proxy that serves the control plane's certificate."""
        plane = self.control_plane
        return credentials.write_kubeconfig(path, server or plane.server, plane.certificate, token)

    def spawn_operator(
        self, *args: str, env: Mapping[str, str] | None = None, kubeconfig: Path | None = None
    ) -> Operator:
        """Starts `huddle run`, by default as the shipped ServiceAccount, without waiting for it."""
        return Operator(self.group, kubeconfig or self.operator_kubeconfig, args, env or {})

    def kill_api_server(self) -> None:
        self.control_plane.components["kube-apiserver"].kill()

    async def start_api_server(self, skipped_check: str = "") -> None:
        """Always on the same port, with the same data. Returns once every other readiness check passes."""
        server, once = self.control_plane.start_api_server(), replace(self.kube, attempts=1)
        etcd = self.control_plane.components["etcd"]

        async def ready() -> bool:
            if etcd.returncode is not None:
                raise etcd.failure(f"exited with status {etcd.returncode}")
            try:
                await once.request(
                    "GET", "/readyz", params={"exclude": skipped_check} if skipped_check else None
                )
            except ApiError:
                return False
            return True

        await server.until(ready)

    async def restart_api_server(self) -> None:
        """Under load, the check of the built-in roles can hang while the server works. They exist already."""
        self.kill_api_server()
        await self.start_api_server(skipped_check="poststarthook/rbac/bootstrap-roles")

    async def _start(self, manifests: Path | None) -> None:
        plane = self.control_plane
        plane.start_etcd()
        await self.start_api_server()
        plane.start_scheduler()
        if manifests:  # first: the garbage collector looks for new kinds only every 30 s
            await self._install(manifests)
        await plane.start_controller_manager().until(
            lambda: self.kube.get(SERVICE_ACCOUNTS, "default", "default")  # no pod is admitted without it
        )

    async def _install(self, manifests: Path) -> None:
        await self.kubectl("apply", "-k", manifests)
        # Its pods would only pretend to run, and take room on the nodes.
        await self.kube.patch(DEPLOYMENTS, names.SYSTEM_NAMESPACE, "huddle", {"spec": {"replicas": 0}})
        self.write_kubeconfig(self.operator_kubeconfig, await self.token())

        async def served() -> bool:
            return all(map(established, await self.kube.items(CRDS)))

        await self.control_plane.components["kube-apiserver"].until(served)


@asynccontextmanager
async def open_sandbox(
    version: str | None = None,
    *,
    kubelet: bool = True,
    api_server_flags: Sequence[str] = (),
    gates: Sequence[str] = (),
    manifests: Path | None = MANIFESTS,
) -> AsyncIterator[Sandbox]:
    """A control plane with Huddle's manifests applied, and no nodes or operator yet.

    `gates` are the feature gates to turn on. `manifests` is the folder to apply, or None to install nothing.
    """
    programs = await binaries.kubernetes(version)
    with process_group() as group:
        plane = ControlPlane(programs, group, api_server_flags, gates)
        async with connect(plane.kubeconfig) as kube:
            sandbox = Sandbox(programs, group, plane, kube)
            await sandbox._start(manifests)
            if not kubelet:
                yield sandbox
                return
            task = asyncio.create_task(sandbox.kubelet.run())
            try:
                yield sandbox
            finally:
                task.cancel()
                await asyncio.wait([task])
                if not task.cancelled():
                    task.result()  # raises what ended it early
