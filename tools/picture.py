"""Draws the README's picture from `huddle ui` on a busy sandbox: `python -m tools.picture docs/map.png`."""

import asyncio
import io
import sys
from pathlib import Path

from PIL import Image
from playwright.async_api import expect

from huddle_operator.kube.resources import NODES
from huddle_operator.read.pods import Scope
from huddle_operator.sandbox import Sandbox, nodes, open_sandbox
from huddle_operator.sandbox.busy import Busy, Shape
from huddle_operator.ui.server import serving
from tools.chromium import open_page

_SHAPE = Shape(blocks=3, racks=4, nodes=7, gpus=8)


async def photograph(sandbox: Sandbox) -> bytes:
    """Return a PNG of the page, with the explanation of a gang for which nodes are held."""
    async with (
        serving(sandbox.kube, Scope(), "default", ("127.0.0.1", 0)) as url,
        open_page(url, 1400, 960, device_scale_factor=1.5, locale="en-GB") as page,
    ):
        await page.locator("#timeline .lane:has(.run) a").first.click()
        await expect(page.locator("#details")).to_contain_text("In its way")
        return await page.screenshot()


async def main(target: Path) -> None:
    async with open_sandbox() as sandbox:
        operator = sandbox.spawn_operator()
        await sandbox.create_all(NODES, nodes.tree(*_SHAPE[:3]))
        await operator.ready()
        await Busy(sandbox.kube, _SHAPE).start()
        picture = Image.open(io.BytesIO(await photograph(sandbox)))
    picture.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(target, optimize=True)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
