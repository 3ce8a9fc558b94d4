"""Builds the real Dockerfile with buildah, and runs containers of it as a kubelet would.

No registry is needed, because the base image is made from this machine's Python. No container runtime is
needed either: a container is a `chroot` with its own mounts, on a network that has only loopback. Both need root.
"""

import asyncio
import ctypes
import fcntl
import importlib.util
import json
import os
import re
import shlex
import shutil
import socket
import ssl
import struct
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import yaml

from huddle_operator.raw import Json
from huddle_operator.sandbox import Sandbox
from huddle_operator.sandbox.processes import LOOPBACK, Process

T = TypeVar("T")
ROOT = Path(__file__).parents[2]
PYTHON = "/usr/local/bin/python"  # where the official image has it

#: Binary wheels may link to these without shipping them.
_MANYLINUX = r"/\S+/lib(?:stdc\+\+|gcc_s|z|m|dl|rt|pthread|util|resolv)\.so\.\d+$"
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_CLONE_NEWNET, _SIOCSIFFLAGS, _IFF_UP = 0x40000000, 0x8914, 1


def output_of(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@dataclass(frozen=True)
class Image:
    root: Path  # its files
    config: Json  # its User, Env, Entrypoint and Cmd


@contextmanager
def built() -> Iterator[Image]:
    """Yield the image of the checkout. It is kept in a temporary store of its own."""
    with tempfile.TemporaryDirectory(prefix="huddle-image-") as folder:
        store = ("buildah", f"--root={folder}/store", f"--runroot={folder}/run")
        _fill_base(Path(folder, "base"))
        try:
            base = output_of(*store, "from", "scratch")
            output_of(*store, "copy", base, Path(folder, "base"), "/")
            output_of(*store, "config", "--env=PATH=/usr/local/bin:/usr/bin:/bin", base)
            output_of(*store, "commit", "--rm", base, "localhost/base")
            options = ("--isolation=chroot", "--pull-never", "--build-arg=BASE=localhost/base")
            output_of(*store, "bud", *options, "--tag=localhost/huddle", ROOT)
            config = json.loads(output_of(*store, "inspect", "localhost/huddle"))["OCIv1"]["config"]
            container = output_of(*store, "from", "--pull-never", "localhost/huddle")
            yield Image(Path(output_of(*store, "mount", container)), config)
        finally:
            output_of(*store, "rm", "--all")
            subprocess.run(("umount", f"{folder}/store/overlay"), capture_output=True)  # buildah may leave it


def _fill_base(root: Path) -> None:
    """Write what the Dockerfile uses of `python:slim`: Python, pip, a shell, `grep` and `sleep`."""

    def inside(path: str | Path) -> Path:
        target = root / Path(path).relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        return target

    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    unused = shutil.ignore_patterns("site-packages", "test", "idlelib", "config-*", "*.opt-?.pyc")
    shutil.copytree(library, inside(library), ignore=unused, ignore_dangling_symlinks=True)
    pip = importlib.util.find_spec("pip")
    assert pip and pip.origin
    shutil.copytree(Path(pip.origin).parent, inside(library / "pip"))
    programs = [python, "/bin/sh", "/bin/grep", "/bin/sleep"]
    linked = re.findall(r"(/\S+) \(0x", output_of("ldd", *programs, *library.glob("lib-dynload/*.so")))
    linked += re.findall(_MANYLINUX, output_of("/sbin/ldconfig", "-p"), re.MULTILINE)
    for path in {*programs, *linked}:
        shutil.copy(path, inside(path))
    if python != Path(PYTHON):
        inside(PYTHON).symlink_to(python)
    inside("/tmp").mkdir()
    inside("/tmp").chmod(0o1777)
    inside("/etc/passwd").write_text("root:x:0:0:root:/root:/bin/sh\n")

    # pip reaches the same index as it does outside, and trusts the same authorities.
    listed = output_of(sys.executable, "-m", "pip", "config", "list")
    settings = dict(re.findall(r"\.(index-url|trusted-host|cert)='(.*)'", listed))
    if "cert" in settings:
        shutil.copy(settings["cert"], inside(settings["cert"]))
    inside("/etc/pip.conf").write_text("[global]\n" + "".join(f"{k} = {v}\n" for k, v in settings.items()))


def workload_in(manifest: str) -> Json:
    """Return the Deployment or DaemonSet that a file under manifests/ begins with."""
    workload: Json = next(yaml.safe_load_all((ROOT / "manifests" / manifest).read_text()))
    return workload


class Runtime:
    """Runs containers. Use `open_runtime` to get one."""

    def __init__(self, image: Image, sandbox: Sandbox, network: ThreadPoolExecutor) -> None:
        self.containers: list[Process] = []
        self._image, self._sandbox, self._network = image, sandbox, network

    async def on_network(self, work: Callable[[], T]) -> T:
        """Call `work` so that its sockets and child processes are on the containers' network."""
        return await asyncio.get_running_loop().run_in_executor(self._network, work)

    async def start(self, workload: Json) -> Process:
        """Start the workload's container, and return once its readiness probe passes."""
        namespace, spec = workload["metadata"]["namespace"], workload["spec"]["template"]["spec"]
        (container,) = spec["containers"]
        fields = {"metadata.namespace": namespace, "status.podIP": LOOPBACK}
        env = dict(pair.split("=", 1) for pair in self._image.config["Env"])
        env |= {"KUBERNETES_SERVICE_HOST": LOOPBACK, "KUBERNETES_SERVICE_PORT": "443"}
        for each in container.get("env", ()):
            env[each["name"]] = each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
        args = [re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], arg) for arg in container["args"]]
        security = spec["securityContext"] | container["securityContext"]
        assert "runAsUser" not in security and "command" not in container, "teach the runtime these fields"

        root = self._image.root
        mounts = {_ACCOUNT: ("--bind", "-r", await self._account(namespace, spec["serviceAccountName"]))}
        mounts |= {"/proc": ("--rbind", "/proc"), "/dev": ("--rbind", "/dev")}
        volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}
        for mount in container.get("volumeMounts", ()):
            size = volumes[mount["name"]]["emptyDir"]["sizeLimit"].removesuffix("i")
            mounts[mount["mountPath"]] = ("-t", "tmpfs", f"-osize={size}", "tmpfs")
        steps = [("mount", "--bind", *["-r"] * security["readOnlyRootFilesystem"], root, root)]
        for path, source in mounts.items():
            Path(f"{root}{path}").mkdir(parents=True, exist_ok=True)
            steps.append(("mount", *source, f"{root}{path}"))
        chroot = (
            shutil.which("chroot", path="/usr/sbin:/usr/bin"),
            f"--userspec={self._image.config['User']}",
        )
        variables = (f"{name}={value}" for name, value in env.items())
        steps.append(
            ("exec", "env", "-i", *variables, *chroot, root, *self._image.config["Entrypoint"], *args)
        )
        script = "\n".join(shlex.join(map(str, step)) for step in steps)

        command = ("unshare", "--mount", "sh", "-ec", script)
        process = await self.on_network(
            lambda: Process(self._sandbox.group, container["name"], command, os.environ)
        )
        self.containers.append(process)
        await process.until(lambda: self.passes(container, "readinessProbe"))
        return process

    async def passes(self, container: Json, probe: str) -> bool:
        """Return whether the container passes that probe of its manifest."""
        request = container[probe]["httpGet"]
        (port,) = (each["containerPort"] for each in container["ports"] if each["name"] == request["port"])

        def ask() -> bool:
            connection = HTTPConnection(LOOPBACK, port, timeout=5)
            if request.get("scheme") == "HTTPS":  # a kubelet does not verify the certificate
                connection = HTTPSConnection(
                    LOOPBACK, port, timeout=5, context=ssl._create_unverified_context()
                )
            try:
                connection.request("GET", request["path"])
                return connection.getresponse().status == 200
            except OSError:
                return False
            finally:
                connection.close()

        return await self.on_network(ask)

    async def _account(self, namespace: str, name: str) -> str:
        """Return a folder with what a kubelet mounts for that ServiceAccount."""
        folder = Path(tempfile.mkdtemp(dir=self._sandbox.group.folder))
        (folder / "token").write_text(await self._sandbox.token(namespace, name))
        (folder / "namespace").write_text(namespace)
        (folder / "ca.crt").write_text(self._sandbox.control_plane.certificate.read_text())
        folder.chmod(0o755)
        return str(folder)


def _enter_new_network() -> None:
    """Move the calling thread to a new network namespace, and bring its loopback up."""
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(ConnectionError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
    writer.close()


@asynccontextmanager
async def open_runtime(image: Image, sandbox: Sandbox) -> AsyncIterator[Runtime]:
    """Yield a runtime whose containers reach the sandbox's API server, and nothing else."""

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        replies, requests = await asyncio.open_connection(
            LOOPBACK, urlsplit(sandbox.control_plane.server).port
        )
        await asyncio.gather(_copy(reader, requests), _copy(replies, writer))

    with ThreadPoolExecutor(1, initializer=_enter_new_network) as network:
        runtime = Runtime(image, sandbox, network)
        listener = await runtime.on_network(lambda: socket.create_server((LOOPBACK, 443)))
        async with await asyncio.start_server(relay, sock=listener):
            try:
                yield runtime
            finally:
                for container in runtime.containers:
                    container.kill()
