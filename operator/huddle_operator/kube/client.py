"""Requests to the API server: paged, timed out, and retried where a retry can help."""

import asyncio
import itertools
import logging
import random
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import orjson

from huddle_operator.errors import HuddleError
from huddle_operator.kube.login import Login
from huddle_operator.kube.resources import PODS, Resource
from huddle_operator.raw import Json

log = logging.getLogger(__name__)

PAGE_SIZE = 500
_LONGEST_PAUSE = 5.0


class ApiError(HuddleError):
    """The server refused a request. `status` is 0 if it never answered."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def transient(self) -> bool:
        return self.status in (0, 429) or self.status >= 500


def pause(attempt: int) -> float:
    """Seconds to wait before retry number `attempt`, counted from 0."""
    return min(0.05 * 2.0 ** min(attempt, 10), _LONGEST_PAUSE) * random.uniform(0.75, 1.0)


@dataclass(frozen=True)
class Kube:
    """A client. `dataclasses.replace` gives one with other settings on the same connections."""

    login: Login
    session: aiohttp.ClientSession
    #: Tries per request; None keeps trying until the server gives a definite answer.
    attempts: int | None = 5
    timeout: float = 30.0
    #: Called before each try of a write. It raises to forbid the write.
    before_write: Callable[[], None] = lambda: None

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        params: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Json:
        data = None if body is None else orjson.dumps(body)
        for attempt in itertools.count():
            if method != "GET":
                self.before_write()
            wait = pause(attempt)
            try:
                async with self.session.request(
                    method,
                    self.login.server + path,
                    data=data,
                    params=params,
                    headers={"Content-Type": content_type, "Accept": "application/json"},
                    timeout=aiohttp.ClientTimeout(total=self.timeout),
                ) as response:
                    text = await response.read()
                if response.ok:
                    reply: Json = orjson.loads(text) if text[:1] == b"{" else {}
                    return reply
                error = refusal(response.status, text)
                if (asked := response.headers.get("Retry-After", "")).isdigit():
                    wait = min(float(asked), _LONGEST_PAUSE)
            except (aiohttp.ClientError, TimeoutError) as cause:
                error = ApiError(0, f"no answer from {self.login.server}: {str(cause) or 'timed out'}")
            if not error.transient or attempt + 1 == self.attempts:
                break
            log.debug("retrying %s %s: %s", method, path, error)
            await asyncio.sleep(wait)
        raise error

    async def get(self, resource: Resource, namespace: str | None, name: str) -> Json | None:
        """The object, or None if there is none."""
        try:
            return await self.request("GET", resource.path(namespace, name))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def pages(
        self, resource: Resource, namespace: str | None = None, **params: str
    ) -> AsyncIterator[Json]:
        """The next page is asked for while the caller works on this one."""

        def fetch(**more: str) -> asyncio.Task[Json]:
            query = {**params, "limit": str(PAGE_SIZE), **more}
            return asyncio.create_task(self.request("GET", resource.path(namespace), params=query))

        coming: asyncio.Task[Json] | None = fetch()
        try:
            while coming:
                page = await coming
                token = page["metadata"].get("continue")
                coming = fetch(**{"continue": token}) if token else None
                page["items"] = page.get("items") or []
                for item in page["items"]:  # built-in kinds leave these out of a list's items
                    item["kind"], item["apiVersion"] = resource.kind, resource.api_version
                yield page
        finally:
            if coming:
                coming.cancel()

    async def items(self, resource: Resource, namespace: str | None = None, **params: str) -> list[Json]:
        return [item async for page in self.pages(resource, namespace, **params) for item in page["items"]]

    async def create(self, resource: Resource, obj: Json, **params: str) -> Json:
        return await self.request("POST", resource.path(obj["metadata"].get("namespace")), obj, params=params)

    async def update(self, resource: Resource, obj: Json) -> Json:
        """Replaces the object. Fails with 409 unless its resourceVersion is current."""
        meta = obj["metadata"]
        return await self.request("PUT", resource.path(meta.get("namespace"), meta["name"]), obj)

    async def patch(
        self,
        resource: Resource,
        namespace: str | None,
        name: str,
        patch: Json | list[Json],
        sub: str | None = None,
    ) -> Json:
        """A list is a JSON patch and a dict a merge patch."""
        style = "json" if isinstance(patch, list) else "merge"
        path = resource.path(namespace, name, sub)
        return await self.request("PATCH", path, patch, content_type=f"application/{style}-patch+json")

    async def delete(self, resource: Resource, namespace: str | None, name: str, **options: Any) -> None:
        """`options` are DeleteOptions. An object that is already gone is no error."""
        try:
            await self.request("DELETE", resource.path(namespace, name), options)
        except ApiError as error:
            if error.status != 404:
                raise

    async def evict(self, namespace: str, name: str, uid: str, *, dry_run: bool = False) -> None:
        """Evicts that very pod, if it exists. Tries once, as a disruption budget refuses with 429."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            "deleteOptions": {"preconditions": {"uid": uid}, **({"dryRun": ["All"]} if dry_run else {})},
        }
        once = Kube(self.login, self.session, 1, self.timeout, self.before_write)
        try:
            await once.request("POST", PODS.path(namespace, name, "eviction"), eviction)
        except ApiError as error:
            if error.status != 404 and not (error.status == 409 and "UID in" in str(error)):
                raise


def refusal(status: int, body: bytes) -> ApiError:
    try:
        message = orjson.loads(body)["message"]
    except (ValueError, KeyError, TypeError):
        message = body[:200].decode(errors="replace")
    return ApiError(status, f"the API server answered {status}: {message}")


@asynccontextmanager
async def connect(kubeconfig: str | Path | None = None, context: str | None = None) -> AsyncIterator[Kube]:
    login = Login(kubeconfig, context)
    await login.load()
    async with login.session() as session:
        yield Kube(login, session)
