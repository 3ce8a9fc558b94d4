"""Lists one kind of object and then watches it, for as long as the task runs.

A Watch calls `on_change` and `on_delete` on the event loop, in the server's order. After a gap it lists
again and reports the objects that vanished meanwhile, so a consumer never keeps one that is gone.
"""

import asyncio
import logging
from collections.abc import Callable

import aiohttp
import orjson

from huddle_operator import clock
from huddle_operator.kube.client import ApiError, Kube, pause
from huddle_operator.kube.resources import Resource
from huddle_operator.kube.slices import sliced
from huddle_operator.raw import Json

log = logging.getLogger(__name__)

#: The server is asked to end each stream after this long.
STREAM_SECONDS = 30
_SHORTEST_STREAM = 0.5  # seconds; a server that ends every stream at once is not asked again sooner


def longest_silence(stream_seconds: int) -> float:
    """Return the seconds without a word after which a stream is cut, because the server should have ended it."""
    return stream_seconds * 1.2 + 1


class Watch:
    def __init__(
        self,
        kube: Kube,
        resource: Resource,
        on_change: Callable[[Json], None],
        on_delete: Callable[[Json], None],
        *,
        on_current: Callable[[], None] = lambda: None,
        on_version: Callable[[str, bool], None] | None = None,
        namespace: str | None = None,
        stream_seconds: int = STREAM_SECONDS,
        **params: str,
    ) -> None:
        """`on_delete` may be given no more of an object than its kind, namespace, name and UID.

        `on_current` is called whenever `synced` or `error` may have changed. `on_version` is given each
        resourceVersion up to which all has been reported, and whether a list has just ended there.
        """
        self.resource = resource
        self.synced = asyncio.Event()  # clear until a list is complete, and again during a new one
        self.heard = clock.elapsed()  # when the server last showed that the view is current
        self.error: ApiError | None = None  # why the view is not current, if that is known
        self._kube, self._namespace, self._params = kube, namespace, params
        self._on_change, self._on_delete = on_change, on_delete
        self._on_current, self._on_version = on_current, on_version or (lambda version, listed: None)
        self._stream_seconds = stream_seconds
        self._known: dict[tuple[str, str], str] = {}  # UIDs by namespace and name
        self._version = ""

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                if not self.synced.is_set():
                    await self._list()
                began = clock.elapsed()
                await self._stream()
                failures = 0
                await clock.sleep(began + _SHORTEST_STREAM - clock.elapsed())
                continue
            except ApiError as error:
                self.error = error
            except (aiohttp.ClientError, TimeoutError, orjson.JSONDecodeError) as cause:
                self.error = ApiError(0, str(cause) or "the stream went silent")
            # The kind is gone, our version is too old, or our version is from a store that was since restored.
            if self.error.status in (404, 410, 504):
                self.synced.clear()
            if self.error.status == 404:
                # The server is answering, so a restart of this process would not help.
                self.heard = clock.elapsed()
            self._on_current()
            level = logging.DEBUG if failures % 60 else logging.WARNING
            log.log(level, "watch of %s interrupted: %s", self.resource.plural, self.error)
            await clock.sleep(pause(failures))
            failures += 1

    async def try_list(self) -> str:
        """List one object without reporting it, and return the list's version. Raise ApiError if that fails."""
        path = self.resource.path(self._namespace)
        page = await self._kube.request("GET", path, params={**self._params, "limit": "1"})
        return str(page["metadata"]["resourceVersion"])

    async def try_stream(self) -> None:
        """Open a stream and close it at once. Raise ApiError if the user may not both list and watch."""
        params = {**self._params, "watch": "true", "resourceVersion": await self.try_list()}
        (await self._kube.stream(self.resource.path(self._namespace), params, self._kube.timeout)).close()

    async def forget_all(self) -> None:
        """Report every object as deleted, for a kind that has been uninstalled. Stop `run` first."""
        async for key in sliced(list(self._known)):
            self._vanished(key)

    async def _list(self) -> None:
        unseen = set(self._known)
        async for page in self._kube.pages(self.resource, self._namespace, **self._params):
            self.heard, self._version = clock.elapsed(), page["metadata"]["resourceVersion"]
            async for obj in sliced(page["items"]):
                unseen.discard(self._changed(obj))
        async for key in sliced(unseen):
            self._vanished(key)
        self.error = None
        self._on_version(self._version, True)
        self.synced.set()
        self._on_current()

    async def _stream(self) -> None:
        params = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(self._stream_seconds),
        }
        path, silence = self.resource.path(self._namespace), longest_silence(self._stream_seconds)
        async with await self._kube.stream(path, params, silence) as response:
            if self.error:
                self.error = None
                self._on_current()
            rest = b""  # an event is one line, but escapes can make it longer than `readline` allows
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                async for line in sliced(lines):
                    self._dispatch(orjson.loads(line))
                self._on_version(self._version, False)
        self.heard = clock.elapsed()

    def _dispatch(self, event: Json) -> None:
        obj = event["object"]
        if event["type"] == "ERROR":
            raise ApiError(obj.get("code", 500), obj.get("message", "the watch failed"))
        self.heard, self._version = clock.elapsed(), obj["metadata"]["resourceVersion"]
        if event["type"] == "DELETED":
            self._known.pop(_key(obj), None)
            self._on_delete(obj)
        elif event["type"] != "BOOKMARK":
            self._changed(obj)

    def _changed(self, obj: Json) -> tuple[str, str]:
        key, uid = _key(obj), obj["metadata"]["uid"]
        if self._known.get(key, uid) != uid:  # deleted and made again during a gap
            self._vanished(key)
        self._known[key] = uid
        self._on_change(obj)
        return key

    def _vanished(self, key: tuple[str, str]) -> None:
        meta = {"namespace": key[0], "name": key[1], "uid": self._known.pop(key)}
        self._on_delete(
            {"apiVersion": self.resource.api_version, "kind": self.resource.kind, "metadata": meta}
        )


def _key(obj: Json) -> tuple[str, str]:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
