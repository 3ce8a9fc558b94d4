"""A page in headless Chromium, for the README's picture and for the page's tests."""

import asyncio
import base64
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp

from huddle_operator.errors import HuddleError
from huddle_operator.raw import Json

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--no-first-run",
    "--remote-debugging-port=0",  # on loopback
)
_LISTENING = "DevTools listening on "
_SECONDS = 120.0


class Tab:
    def __init__(self, socket: "aiohttp.ClientWebSocketResponse[Any]") -> None:
        self._socket, self._ids = socket, itertools.count(1)
        self._session: Json = {}

    async def open(self, page: Path, width: int, scale: int) -> None:
        target = await self._call("Target.createTarget", url="about:blank")
        self._session = await self._call("Target.attachToTarget", targetId=target["targetId"], flatten=True)
        metrics = {"width": width, "height": 900, "deviceScaleFactor": scale, "mobile": False}
        await self._call("Emulation.setDeviceMetricsOverride", **metrics)
        await self._call("Page.enable")
        await self._call("Page.navigate", url=page.resolve().as_uri())
        while not await self.evaluate("location.protocol === 'file:' && document.readyState === 'complete'"):
            await asyncio.sleep(0.05)

    async def evaluate(self, expression: str) -> Any:
        reply = await self._call("Runtime.evaluate", expression=expression, returnByValue=True)
        if "exceptionDetails" in reply:
            raise HuddleError(f"{expression}: {reply['result'].get('description')}")
        return reply["result"].get("value")

    async def hover(self, selector: str) -> None:
        element = f"document.querySelector({json.dumps(selector)})"
        await self.evaluate(f"{element}.scrollIntoView({{block: 'nearest'}})")
        box = await self.evaluate(f"{element}.getBoundingClientRect().toJSON()")
        middle = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        await self._call("Input.dispatchMouseEvent", type="mouseMoved", **middle)

    async def screenshot(self) -> bytes:
        """Return a PNG of the page, cut off at the bottom of the window."""
        box = await self.evaluate("document.documentElement.getBoundingClientRect().toJSON()")
        clip = {"x": 0, "y": 0, "width": box["width"], "height": min(box["height"], 900), "scale": 1}
        return base64.b64decode((await self._call("Page.captureScreenshot", clip=clip))["data"])

    async def _call(self, method: str, **params: object) -> Json:
        number = next(self._ids)
        await self._socket.send_json({"id": number, "method": method, "params": params, **self._session})
        while (reply := await self._socket.receive_json()).get("id") != number:
            pass
        if "error" in reply:
            raise HuddleError(f"Chromium refused {method}: {reply['error']['message']}")
        result: Json = reply["result"]
        return result


@asynccontextmanager
async def browse(page: Path, width: int = 1280, scale: int = 1) -> AsyncIterator[Tab]:
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        raise HuddleError("chromium is not on the PATH")
    as_root = ("--no-sandbox",) if hasattr(os, "geteuid") and os.geteuid() == 0 else ()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = (*_FLAGS, *as_root, f"--user-data-dir={profile}")
        process = await asyncio.create_subprocess_exec(program, *flags, stderr=asyncio.subprocess.PIPE)
        assert process.stderr is not None
        try:
            async with (
                asyncio.timeout(_SECONDS),
                aiohttp.ClientSession() as session,
                session.ws_connect(await _address(process.stderr), max_msg_size=0) as socket,
            ):
                tab = Tab(socket)
                await tab.open(page, width, scale)
                yield tab
        finally:
            if process.returncode is None:
                process.terminate()
            await process.communicate()


async def _address(log: asyncio.StreamReader) -> str:
    line = ""
    async for raw in log:
        if (line := raw.decode(errors="replace").strip()).startswith(_LISTENING):
            return line.removeprefix(_LISTENING)
    raise HuddleError(f"Chromium did not start: {line}")
