"""Opens a page in the machine's own Chromium through Playwright, for tests, benchmarks and the README's picture."""

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from playwright.async_api import ConsoleMessage, Page, async_playwright, expect

from huddle_operator.errors import HuddleError

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_PATIENCE_MS = 60_000  # only ever reached by a failure, so generous


@asynccontextmanager
async def open_page(url: str, width: int = 1440, height: int = 900, **options: Any) -> AsyncIterator[Page]:
    """Yield the page once it has loaded. `options` are those of Playwright's `new_context`.

    Raise HuddleError afterwards if a script failed, or if the page's content security policy blocked anything.
    """
    if not (program := next(filter(None, map(shutil.which, _PROGRAMS)), None)):
        raise HuddleError("chromium is not on the PATH")
    faults: list[str] = []

    def note(message: ConsoleMessage) -> None:
        if message.type == "error" and "net::ERR_" not in message.text:  # a test may cut the network
            faults.append(message.text)

    expect.set_options(timeout=_PATIENCE_MS)
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program) as browser,
    ):
        page = await browser.new_page(viewport={"width": width, "height": height}, **options)
        page.set_default_timeout(_PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error.stack or error.message))
        page.on("console", note)
        await page.goto(url)
        try:
            yield page
        finally:
            if faults:
                raise HuddleError(f"the page failed: {faults[0]}")
