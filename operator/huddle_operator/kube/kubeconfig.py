"""Reads kubeconfig files, and runs their credential plugins, as kubectl does.

kubernetes-asyncio differs from kubectl. It takes the current context from the last file and not
the first, it hides a plugin's prompts, it looks for a plugin from the working directory, and it does not impersonate.
"""

import asyncio
import base64
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import orjson
import yaml

from huddle_operator.errors import InputError
from huddle_operator.raw import Json

_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
#: A user with any of these has credentials already, so its plugin is not run.
_STATIC_FIELDS = ("token", "tokenFile", "username", "client-certificate", "client-certificate-data")


class Context(NamedTuple):
    name: str
    cluster: Json
    user: Json
    namespace: str | None


def read_context(paths: Iterable[Path], name: str | None) -> Context | None:
    """Return the named context, or else the current one. Return None if neither is given.

    Files that do not exist are skipped. Where several files define one thing, the first wins.
    """
    found: dict[tuple[str, str], Json] = {}
    for path in filter(Path.exists, paths):
        config = yaml.safe_load(path.read_text()) or {}
        name = name or config.get("current-context")
        for kind in ("context", "cluster", "user"):
            for entry in config.get(f"{kind}s") or ():
                found.setdefault(
                    (kind, entry["name"]), _resolved(entry.get(kind) or {}, path.absolute().parent)
                )
    if not name:
        return None
    if (context := found.get(("context", name))) is None:
        raise InputError(f"there is no context {name!r}")
    cluster = found.get(("cluster", context.get("cluster", "")), {})
    if not cluster.get("server"):
        raise InputError(f"the context {name!r} names no cluster that has a server")
    return Context(name, cluster, found.get(("user", context.get("user", "")), {}), context.get("namespace"))


def _resolved(entry: Json, folder: Path) -> Json:
    """Return the entry without its empty fields, and with its paths taken from the kubeconfig's folder."""
    entry = {key: value for key, value in entry.items() if value}
    entry |= {key: str(folder / entry[key]) for key in _PATH_FIELDS if key in entry}
    if os.sep in entry.get("exec", {}).get("command", ""):  # a bare name is looked up on the PATH
        entry["exec"] = entry["exec"] | {"command": str(folder / entry["exec"]["command"])}
    return entry


def impersonation(user: Json) -> list[tuple[str, str]]:
    """Return the headers that make the server treat this user as the one that its `as` fields name."""
    fields = {"User": [user.get("as")], "Uid": [user.get("as-uid")], "Group": user.get("as-groups", [])}
    fields |= {
        f"Extra-{quote(key, safe='')}": values for key, values in user.get("as-user-extra", {}).items()
    }
    return [(f"Impersonate-{name}", value) for name, values in fields.items() for value in values if value]


async def credentials(context: Context) -> Json:
    """Return the context's user, with the output of its credential plugin in place of the plugin."""
    user = dict(context.user)
    plugin = user.pop("exec", None)
    if not plugin or any(field in user for field in _STATIC_FIELDS):
        return user
    status = await _run_plugin(plugin, context.cluster)
    if token := status.get("token"):
        user["token"] = token
    if status.get("clientCertificateData"):
        user["client-certificate-data"] = base64.b64encode(status["clientCertificateData"].encode())
        user["client-key-data"] = base64.b64encode(status["clientKeyData"].encode())
    return user


async def _run_plugin(plugin: Json, cluster: Json) -> Json:
    """Return the status of the ExecCredential that the plugin prints. Its standard error is the user's."""
    command, mode = plugin["command"], plugin.get("interactiveMode")
    interactive = mode != "Never" and bool(sys.stdin) and sys.stdin.isatty()
    if mode == "Always" and not interactive:
        raise InputError(f"the credential plugin {command} needs a terminal on standard input")
    spec: Json = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    env = os.environ | {each["name"]: each["value"] for each in plugin.get("env") or ()}
    try:
        child = await asyncio.create_subprocess_exec(
            command,
            *plugin.get("args") or (),
            env=env | {"KUBERNETES_EXEC_INFO": orjson.dumps(request).decode()},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        hint = plugin.get("installHint", "")
        raise InputError(
            f"cannot run the credential plugin {command}: {error.strerror}. {hint}".strip()
        ) from None
    output, _ = await child.communicate()
    if child.returncode:
        raise InputError(f"the credential plugin {command} exited with status {child.returncode}")
    try:
        reply = orjson.loads(output)
        status: Json = reply["status"]
        if reply["apiVersion"] == plugin["apiVersion"] and (status.get("token") or status["clientKeyData"]):
            return status
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise InputError(f"the credential plugin {command} printed no ExecCredential of {plugin['apiVersion']}")


def _cluster_info(cluster: Json) -> Json:
    info = {
        key: value for key, value in cluster.items() if key not in ("certificate-authority", "extensions")
    }
    if path := cluster.get("certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(Path(path).read_bytes()).decode()
    for extension in cluster.get("extensions", ()):
        if extension["name"] == "client.authentication.k8s.io/exec":
            info["config"] = extension["extension"]
    return info
