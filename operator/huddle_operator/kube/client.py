"""Requests to the API server, which are paged, timed out, and retried where a retry can help.

kubernetes-asyncio sends them. Replies stay plain JSON, because its models cost about thirty times as much CPU.
"""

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
from kubernetes_asyncio.client import ApiClient

from huddle_operator import clock
from huddle_operator.errors import HuddleError
from huddle_operator.kube.login import Login
from huddle_operator.kube.resources import Resource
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
    """Return the seconds to wait before retry number `attempt`, counted from 0."""
    return min(0.05 * 2.0 ** min(attempt, 10), _LONGEST_PAUSE) * random.uniform(0.75, 1.0)


@dataclass(frozen=True)
class Kube:
    """A client. `dataclasses.replace` gives one with other settings on the same connections."""

    login: Login
    api: ApiClient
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
        """Return the server's reply. Raise ApiError if it refuses, or if the attempts are used up."""
        timeout = aiohttp.ClientTimeout(total=self.timeout)
        for attempt in itertools.count():
            if method != "GET":
                self.before_write()
            wait = pause(attempt)
            try:
                async with await self._send(method, path, params, timeout, body, content_type) as response:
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
            await clock.sleep(wait)
        raise error

    async def stream(self, path: str, params: Mapping[str, str], silence: float) -> aiohttp.ClientResponse:
        """Return an open response, whose reads time out after `silence` seconds with no data. It is tried once."""
        response = await self._send("GET", path, params, aiohttp.ClientTimeout(connect=10, sock_read=silence))
        if not response.ok:
            raise refusal(response.status, await response.read())
        return response

    async def _send(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        timeout: aiohttp.ClientTimeout,
        body: Any = None,
        content_type: str = "application/json",
    ) -> aiohttp.ClientResponse:
        response: aiohttp.ClientResponse = await self.api.request(
            method,
            self.login.server + path,
            query_params=dict(params or {}),
            headers={"Content-Type": content_type, "Accept": "application/json"},
            body=body,
            _preload_content=False,
            _request_timeout=timeout,
        )
        return response

    async def get(self, resource: Resource, namespace: str | None, name: str) -> Json | None:
        """Return the object, or None if there is none."""
        try:
            return await self.request("GET", resource.path(namespace, name))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def pages(
        self, resource: Resource, namespace: str | None = None, **params: str
    ) -> AsyncIterator[Json]:
        """Yield the pages of a list. The next one is asked for while the caller works on this one."""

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
        """Replace the object. This fails with 409 unless its resourceVersion is current."""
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
        """Return the patched object. A list is sent as a JSON patch, and a dict as a merge patch."""
        style = "json" if isinstance(patch, list) else "merge"
        path = resource.path(namespace, name, sub)
        return await self.request("PATCH", path, patch, content_type=f"application/{style}-patch+json")

    async def delete(self, resource: Resource, namespace: str | None, name: str, **options: Any) -> None:
        """Delete the object if it exists. `options` are the fields of DeleteOptions."""
        try:
            await self.request("DELETE", resource.path(namespace, name), options)
        except ApiError as error:
            if error.status != 404:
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
    async with login.client() as api:
        yield Kube(login, api)
