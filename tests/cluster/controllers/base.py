"""What the doubles share: CRDs, a webhook, and a loop that reconciles whatever a watch has reported.

A double reconciles one key at a time, on its caller's event loop. It reads from the API server and keeps
no cache. A write that loses a race is tried again from a fresh read. Any other error ends the double.
"""

import asyncio
import base64
import copy
import hashlib
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import jsonpatch
import orjson
from aiohttp import web

from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.discovery import established
from huddle_operator.kube.resources import CRDS, Resource
from huddle_operator.kube.watch import Watch
from huddle_operator.raw import Json, dig
from huddle_operator.sandbox import Sandbox
from huddle_operator.sandbox.processes import LOOPBACK, free_port

CONFIG_MAPS = Resource("", "v1", "configmaps", "ConfigMap")
WEBHOOKS = Resource(
    "admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations", "MutatingWebhookConfiguration"
)
_POLL_SECONDS = 0.05


class Key(NamedTuple):
    """Names an object to reconcile."""

    kind: str
    namespace: str
    name: str


class Controller(ABC):
    #: The custom kinds to install.
    kinds: tuple[Resource, ...]
    #: The kinds to watch, each with a label that its objects must have, or else "".
    watched: tuple[tuple[Resource, str], ...]
    #: The kinds that `admit` sees at their creation, in the same form.
    admitted: tuple[tuple[Resource, str], ...]
    kube: Kube

    def __init__(self) -> None:
        self._due: dict[Key, None] = {}  # in order of arrival
        self._woken = asyncio.Event()
        self._timers: dict[Key, asyncio.TimerHandle] = {}

    @abstractmethod
    def admit(self, obj: Json) -> None:
        """Changes a new object in place, as the real controller's webhook does."""

    @abstractmethod
    def keys(self, obj: Json) -> Iterable[Key]:
        """Returns what to reconcile now that a watched object has changed or gone."""

    @abstractmethod
    async def reconcile(self, key: Key) -> None:
        """Takes the next step for one object, which may no longer exist."""

    def wake(self, key: Key) -> None:
        self._due[key] = None
        self._woken.set()

    def wake_after(self, key: Key, seconds: float) -> None:
        """Replaces the key's earlier timer, if it has one."""
        if key in self._timers:
            self._timers[key].cancel()
        self._timers[key] = asyncio.get_running_loop().call_later(seconds, self.wake, key)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for resource, label in self.watched:
                watch = Watch(self.kube, resource, self._changed, self._changed, labelSelector=label)
                tasks.create_task(watch.run())
            while await self._woken.wait():
                self._woken.clear()
                due, self._due = self._due, {}
                for key in due:
                    await self._reconcile_or_retry(key)

    async def write_status(self, resource: Resource, obj: Json, status: Json) -> Json:
        """Writes the status if it differs, and returns the current object."""
        if status == obj.get("status", {}):
            return obj
        path = resource.path(obj["metadata"]["namespace"], obj["metadata"]["name"], "status")
        return await self.kube.request("PUT", path, obj | {"status": status})

    async def delete(self, resource: Resource, obj: Json, propagation: str) -> None:
        """Deletes that very object, unless its deletion has begun."""
        meta = obj["metadata"]
        if "deletionTimestamp" not in meta:
            options = {"propagationPolicy": propagation, "preconditions": {"uid": meta["uid"]}}
            await self.kube.delete(resource, meta["namespace"], meta["name"], **options)

    async def owned(self, resource: Resource, key: Key, owner: Json | None, selector: str = "") -> list[Json]:
        """Returns the owner's objects, and deletes those of an owner of that name that has gone.

        The garbage collector would delete them too, but it takes up to 30 s to learn of a new kind.
        """
        found = []
        for each in await self.kube.items(resource, key.namespace, labelSelector=selector):
            if owner and controller_of(each).get("uid") == owner["metadata"]["uid"]:
                found.append(each)
            elif (controller_of(each).get("kind"), controller_of(each).get("name")) == (key.kind, key.name):
                await self.delete(resource, each, "Background")
        return found

    def _changed(self, obj: Json) -> None:
        for key in self.keys(obj):
            self.wake(key)

    async def _reconcile_or_retry(self, key: Key) -> None:
        try:
            await self.reconcile(key)
        except ApiError as error:
            if error.status not in (403, 404, 409):  # 403 comes from a quota, or a namespace that is ending
                raise
            self.wake_after(key, 1 if error.status == 403 else _POLL_SECONDS)


@asynccontextmanager
async def running(sandbox: Sandbox, controller: Controller) -> AsyncIterator[asyncio.Task[None]]:
    """Runs the double, and yields its task. If the double has failed, leaving the block raises its error."""
    controller.kube = replace(sandbox.kube, attempts=None)
    for resource in controller.kinds:
        await install_crd(controller.kube, resource, subresources={"status": {}})
    async with _webhook(sandbox, controller):
        task = asyncio.create_task(controller.run())
        try:
            yield task
        finally:
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                task.result()


async def install_crd(kube: Kube, resource: Resource, **version: Json) -> None:
    """Installs a namespaced kind with no schema, unless it exists. Returns once the kind is served."""
    name = f"{resource.plural}.{resource.group}"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": resource.group,
        "scope": "Namespaced",
        "names": {"kind": resource.kind, "plural": resource.plural},
        "versions": [
            {"name": resource.version, "served": True, "storage": True, "schema": schema, **version}
        ],
    }
    approval = {"api-approved.kubernetes.io": "unapproved, for tests"}  # needed in *.k8s.io groups
    if await kube.get(CRDS, None, name) is None:
        await kube.create(CRDS, {"metadata": {"name": name, "annotations": approval}, "spec": spec})
    async with asyncio.timeout(60):
        while not established(await kube.get(CRDS, None, name) or {}):
            await asyncio.sleep(_POLL_SECONDS)


@asynccontextmanager
async def _webhook(sandbox: Sandbox, controller: Controller) -> AsyncIterator[None]:
    """Serves `controller.admit` on loopback. The block starts once the API server calls it."""
    plane, kube, port = sandbox.control_plane, controller.kube, free_port()
    name, called = f"{type(controller).__name__.lower()}.doubles.test", asyncio.Event()
    app = web.Application(client_max_size=8 * 2**20)
    app.router.add_post("/configmaps", partial(_review, lambda _: called.set()))
    app.router.add_post("/{plural}", partial(_review, controller.admit))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(plane.certificate, plane.key)
    trust = base64.b64encode(plane.certificate.read_bytes()).decode()
    hooks = [
        {
            "name": f"{kind.plural}.{name}",
            "clientConfig": {"url": f"https://{LOOPBACK}:{port}/{kind.plural}", "caBundle": trust},
            "rules": [
                {
                    "operations": ["CREATE"],
                    "apiGroups": [kind.group],
                    "apiVersions": [kind.version],
                    "resources": [kind.plural],
                }
            ],
            "objectSelector": {"matchExpressions": [{"key": label, "operator": "Exists"}]} if label else {},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        for kind, label in (*controller.admitted, (CONFIG_MAPS, name))
    ]
    probe = {"metadata": {"namespace": "default", "name": name, "labels": {name: ""}}}
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_POLL_SECONDS)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()
        await kube.create(WEBHOOKS, {"metadata": {"name": name}, "webhooks": hooks})
        async with asyncio.timeout(60):
            while await kube.create(CONFIG_MAPS, probe, dryRun="All") and not called.is_set():
                await asyncio.sleep(_POLL_SECONDS)
        yield
    finally:
        with suppress(ApiError):  # a test may have left the API server down
            await sandbox.kube.delete(WEBHOOKS, None, name)
        await runner.cleanup()


async def _review(admit: Callable[[Json], None], request: web.Request) -> web.Response:
    review = await request.json()
    asked = review.pop("request")
    changed = copy.deepcopy(asked["object"])
    changed["metadata"].setdefault("namespace", asked["namespace"])
    admit(changed)
    patch = base64.b64encode(orjson.dumps(jsonpatch.make_patch(asked["object"], changed).patch)).decode()
    response = {"uid": asked["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
    return web.json_response(review | {"response": response})


def label(obj: Json | None, key: str) -> str:
    return dig(obj, "metadata", "labels", key) or ""


def marked(obj: Json, labels: Mapping[str, str], annotations: Mapping[str, str]) -> Json:
    """Returns the object or template with these labels and annotations added."""
    meta = obj.get("metadata") or {}
    added = {"labels": labels, "annotations": annotations}
    return obj | {"metadata": meta | {key: {**(meta.get(key) or {}), **more} for key, more in added.items()}}


def child_of(owner: Json, name: str) -> Json:
    """Returns the metadata of a new object that `owner` controls."""
    meta = owner["metadata"]
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": meta["name"]}
    reference |= {"uid": meta["uid"], "controller": True, "blockOwnerDeletion": True}
    return {"namespace": meta["namespace"], "name": name, "ownerReferences": [reference]}


def controller_of(obj: Json) -> Json:
    """Returns the reference to the object's controller, or else an empty one."""
    return next((each for each in obj["metadata"].get("ownerReferences", ()) if each.get("controller")), {})


def sha1(text: str) -> str:
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()


def timestamp(seconds: float | None = None) -> str:
    """Returns a Unix time, by default the present, as Kubernetes writes it."""
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def condition(status: Json | None, kind: str) -> Json:
    """Returns the condition of that type, or else an empty one."""
    return next((each for each in dig(status, "conditions") or () if each["type"] == kind), {})


def holds(status: Json | None, kind: str) -> bool:
    return condition(status, kind).get("status") == "True"


def set_condition(status: Json, kind: str, value: bool, reason: str) -> None:
    """Sets a condition in place. Its time moves only when its value does."""
    if not (found := condition(status, kind)):
        status.setdefault("conditions", []).append(found)
    if found.get("status") != str(value):
        found["lastTransitionTime"] = timestamp()
    found.update(type=kind, status=str(value), reason=reason, message="")


def clear_condition(status: Json, kind: str, reason: str) -> None:
    """Makes a condition false, if it is true."""
    if holds(status, kind):
        set_condition(status, kind, False, reason)
