"""The Tiltfile, under real Tilt, on a copy of the project and with no Docker engine."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest
import yaml

from huddle_operator.raw import Json, dig
from huddle_operator.sandbox import binaries
from huddle_operator.sandbox.processes import LOOPBACK, Process, free_port, process_group

pytestmark = pytest.mark.extra

ROOT = Path(__file__).parents[2]


@pytest.fixture
def project(tmp_path: Path) -> Path:
    """Its `.venv` is ready, and runs the copied sources with this environment's packages."""
    folder = tmp_path / "project"
    for name in ("operator", "placement", "manifests"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("Tiltfile", "Makefile", "Dockerfile", "pyproject.toml", "requirements-dev.txt"):
        shutil.copy(ROOT / name, folder)
    huddle = folder / ".venv/bin/huddle"
    huddle.parent.mkdir(parents=True)
    huddle.write_text(
        f'#!/bin/sh\nPYTHONPATH=operator:placement exec "{sys.executable}" -m huddle_operator "$@"\n'
    )
    huddle.chmod(0o755)
    (folder / ".venv/.ready").touch()
    return folder


@pytest.fixture
async def env(tmp_path: Path) -> dict[str, str]:
    folders = (tmp_path / "bin", await binaries.programs("tilt", "tilt"), await binaries.kubernetes())
    return {
        **{key: value for key, value in os.environ.items() if key not in ("VENV", "MAKEFLAGS")},
        "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]),
        "KUBECONFIG": str(tmp_path / "kubeconfig"),
        "DOCKER_HOST": f"unix://{tmp_path}/no-docker",
        "TILT_DEV_DIR": str(tmp_path / "tilt"),
        "XDG_RUNTIME_DIR": str(tmp_path),
        "XDG_STATE_HOME": str(tmp_path),
        "XDG_DATA_HOME": str(tmp_path),
        "TILT_DISABLE_ANALYTICS": "1",
        "TILT_HOST": LOOPBACK,
        "TILT_PORT": str(free_port()),
    }


async def test_without_docker_an_edit_restarts_the_operator_alone(project: Path, env: dict[str, str]) -> None:
    async def serving(name: str, wanted: Callable[[int], bool] = bool) -> int:
        """Waits until the resource is ready in a process that is wanted, and returns its PID."""
        status: Json = {}

        async def check() -> bool:
            nonlocal status
            command = ("tilt", "get", "uiresource", name, "-o", "json")
            reply = await asyncio.to_thread(subprocess.run, command, env=env, capture_output=True)
            status = json.loads(reply.stdout)["status"] if reply.returncode == 0 else {}
            pid = dig(status, "localResourceInfo", "pid")
            return status.get("runtimeStatus") == "ok" and bool(pid) and wanted(pid)

        await tilt.until(check, 300, failing=f"did not get {name} ready")
        return int(status["localResourceInfo"]["pid"])

    with process_group() as group:
        listen = f"--listen={LOOPBACK}:{free_port()}"
        tilt = Process(
            group, "tilt", ("tilt", "up", "--stream", "-f", project / "Tiltfile", "--", listen), env
        )
        try:
            sandbox, first = await serving("sandbox"), await serving("operator")
            with (project / "placement/huddle_placement/__init__.py").open("a") as source:
                source.write('print("an edit took effect", flush=True)\n')
            await serving("operator", lambda pid: pid != first)
            await tilt.until(lambda: asyncio.to_thread(lambda: "an edit took effect" in tilt.logs()))
            assert await serving("sandbox") == sandbox
        finally:
            await tilt.stop()


def test_with_docker_it_live_updates_one_replica(project: Path, env: dict[str, str], tmp_path: Path) -> None:
    """Only evaluates the Tiltfile, with a double for `docker info` and a context that leads nowhere."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/docker").write_text("#!/bin/sh\n")
    (tmp_path / "bin/docker").chmod(0o755)
    name = "kind-test"
    kubeconfig = {
        "clusters": [{"name": name, "cluster": {"server": f"https://{LOOPBACK}:{free_port()}"}}],
        "contexts": [{"name": name, "context": {"cluster": name}}],
        "current-context": name,
    }
    Path(env["KUBECONFIG"]).write_text(json.dumps(kubeconfig))
    result = subprocess.run(
        ("tilt", "alpha", "tiltfile-result"),
        cwd=project,
        env=env,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    (huddle,) = (each for each in json.loads(result.stdout)["Manifests"] if each["Name"] == "huddle")
    (image,) = huddle["ImageTargets"]
    assert image["BuildDetails"]["target"] == "development"
    synced = {each["containerPath"] for each in image["LiveUpdateSpec"]["syncs"]}
    assert synced == {"/opt/source/operator", "/opt/source/placement"}
    objects = yaml.safe_load_all(huddle["DeployTarget"]["yaml"])
    assert [each["spec"]["replicas"] for each in objects if each["kind"] == "Deployment"] == [1]
