"""Draws the README's picture from `huddle ui` on a busy sandbox: `python -m tools.picture docs/map.png`."""

import asyncio
import io
import re
import sys
from contextlib import suppress
from pathlib import Path

from PIL import Image
from playwright.async_api import expect

from huddle_operator.kube.resources import NODES
from huddle_operator.read.pods import Scope
from huddle_operator.sandbox import Sandbox, nodes, open_sandbox
from huddle_operator.sandbox.busy import Busy, Shape
from huddle_operator.sandbox.operator_process import LONG_LEASE
from huddle_operator.ui.server import serving
from tools.chromium import open_page

_SHAPE = Shape(blocks=3, racks=4, nodes=7, gpus=8)
_WIDTH = 1380


async def photograph(sandbox: Sandbox) -> bytes:
    """Return a PNG of the page down to the end of the timeline, once nodes are held for a gang."""
    async with (
        serving(sandbox.kube, Scope(), "default", ("127.0.0.1", 0)) as url,
        open_page(url, _WIDTH, 1400, device_scale_factor=1.4, locale="en-GB") as page,
    ):
        await page.locator("#timeline .run").first.wait_for(timeout=180_000)
        with suppress(AssertionError):  # an overloaded operator may take long to forecast the whole queue
            await expect(page.locator("main")).not_to_contain_text(
                re.compile("Placed|not known"), timeout=45_000
            )
        box = await page.locator("#timeline-card").bounding_box()
        assert box is not None
        return await page.screenshot(
            clip={"x": 0, "y": 0, "width": _WIDTH, "height": box["y"] + box["height"] + 11}
        )


async def main(target: Path) -> None:
    async with open_sandbox() as sandbox:
        operator = sandbox.spawn_operator(LONG_LEASE)
        await sandbox.create_all(NODES, nodes.tree(*_SHAPE[:3]))
        await operator.ready()
        await Busy(sandbox.kube, _SHAPE).start()
        picture = Image.open(io.BytesIO(await photograph(sandbox)))
    picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2).save(target, optimize=True)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
