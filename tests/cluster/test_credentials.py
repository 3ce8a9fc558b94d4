"""Huddle logs in as the user that kubectl would be. Where it can, a test asks the real kubectl too."""

import asyncio
import base64
import json
import os
import subprocess
from pathlib import Path

import pytest

from huddle_operator.errors import InputError
from huddle_operator.kube import login
from huddle_operator.kube.client import connect
from huddle_operator.raw import Json
from huddle_operator.sandbox import Sandbox

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
OPERATOR, DEFAULT = "system:serviceaccount:huddle-system:huddle", "system:serviceaccount:default:default"
PLUGIN_API = "client.authentication.k8s.io/v1"


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path):
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "POD_NAMESPACE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def write_config(sandbox: Sandbox, path: Path, user: Json) -> Path:
    """Its context, cluster and user are all named after the file."""
    plane, name = sandbox.control_plane, path.name
    authority = base64.b64encode(plane.certificate.read_bytes()).decode()
    config = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [
            {"name": name, "cluster": {"server": plane.server, "certificate-authority-data": authority}}
        ],
        "users": [{"name": name, "user": user}],
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(config))
    return path


async def huddle_is() -> str:
    async with connect() as kube:
        return str((await kube.request("POST", WHO_AM_I, {}))["status"]["userInfo"]["username"])


async def kubectl_is(sandbox: Sandbox) -> str:
    command = (sandbox.programs / "kubectl", "auth", "whoami", "-o=jsonpath={.status.userInfo.username}")
    return await asyncio.to_thread(subprocess.check_output, command, text=True, stdin=subprocess.DEVNULL)


async def test_the_first_file_with_a_current_context_wins(sandbox, tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    first = write_config(sandbox, tmp_path / "folder/first", {"tokenFile": "token"})
    first.with_name("token").write_text(await sandbox.token() + "\n")
    second = write_config(sandbox, tmp_path / "second", {"token": await sandbox.token("default", "default")})
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, ("missing", "empty", first, second))))
    assert await huddle_is() == await kubectl_is(sandbox) == OPERATOR


async def test_a_user_that_impersonates_another_has_only_that_ones_rights(sandbox, tmp_path):
    administrator = json.loads(sandbox.kubeconfig.read_text())["users"][0]["user"]
    write_config(sandbox, tmp_path / ".kube/config", administrator | {"as": "sam", "as-groups": ["a", "b"]})
    assert await huddle_is() == await kubectl_is(sandbox) == "sam"
    async with connect() as kube:
        assert {"a", "b"} < set((await kube.request("POST", WHO_AM_I, {}))["status"]["userInfo"]["groups"])


async def test_a_plugin_is_found_from_its_kubeconfig_and_is_heard(sandbox, tmp_path, monkeypatch, capfd):
    plugin = {"apiVersion": PLUGIN_API, "command": "./plugin", "interactiveMode": "Never"}
    path = write_config(sandbox, tmp_path / "folder/config", {"exec": plugin | {"provideClusterInfo": True}})
    reply = {"apiVersion": PLUGIN_API, "kind": "ExecCredential", "status": {"token": await sandbox.token()}}
    script = path.with_name("plugin")
    script.write_text(
        f"#!/bin/sh\necho \"Touch your key $KUBERNETES_EXEC_INFO\" >&2\necho '{json.dumps(reply)}'\n"
    )
    script.chmod(0o755)
    monkeypatch.setenv("KUBECONFIG", "folder/config")
    capfd.readouterr()
    assert await huddle_is() == await kubectl_is(sandbox) == OPERATOR
    ours, theirs = (json.loads(line) for line in capfd.readouterr().err.split("Touch your key")[1:])
    assert ours["spec"] == {
        **theirs["spec"],
        "cluster": {k: v for k, v in theirs["spec"]["cluster"].items() if v},
    }

    script.write_text("#!/bin/sh\nexit 3\n")
    with pytest.raises(InputError, match="plugin exited with status 3"):
        await huddle_is()
    write_config(sandbox, path, {"exec": plugin | {"command": "no-such-plugin", "installHint": "Ask Sam."}})
    with pytest.raises(InputError, match=r"no-such-plugin: .*Ask Sam"):
        await huddle_is()
    write_config(sandbox, path, {"exec": plugin, "token": await sandbox.token("default", "default")})
    assert await huddle_is() == await kubectl_is(sandbox) == DEFAULT


async def test_a_pod_uses_its_service_account_only_without_a_kubeconfig(sandbox, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(await sandbox.token())
    (tmp_path / "namespace").write_text("team")
    (tmp_path / "ca.crt").write_text(sandbox.control_plane.certificate.read_text())
    host, _, port = sandbox.control_plane.server.removeprefix("https://").partition(":")
    monkeypatch.setattr(login, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", port)
    assert await huddle_is() == OPERATOR
    async with connect() as kube:
        assert kube.login.namespace == "team"
    for named, cause in (({"kubeconfig": "missing"}, "does not exist"), ({"context": "typo"}, "no context")):
        with pytest.raises(InputError, match=cause):
            async with connect(**named):
                pass

    write_config(sandbox, tmp_path / ".kube/config", {"token": await sandbox.token("default", "default")})
    assert await huddle_is() == await kubectl_is(sandbox) == DEFAULT
