"""The HTML page: as written, and in Chromium."""

import re

import pytest

from huddle_operator.api import names
from huddle_operator.sandbox.nodes import RACK, node, position, tree
from huddle_operator.sandbox.workloads import job, pod
from huddle_operator.views.page import write_page
from huddle_placement.model.cluster import NODE, Cluster
from huddle_placement.model.ledger import LedgerView
from tests.cluster.harness import custom
from tests.unit.test_views import huddle, running
from tools.browser import browse
from tools.picture import draw

__all__ = ["huddle"]

MARKUP = "\"'><img src=x><b>&amp;"
TIP = "(tip => tip.hidden ? null : tip.textContent)(document.getElementById('tip'))"


def cell(name: str) -> str:
    return f'main .node[aria-label^="{name}:"]'


def test_plan_maps_the_plan_and_top_the_present(huddle, tmp_path):
    page = tmp_path / "map.html"
    reservation = custom("Reservation", "demo", nodeNames=["b1-r2-n2"], namespaces=["ml"])
    objects = [*tree(1, 2, 2), node("loose"), reservation, *running("old", "b1-r2-n1"), job("new", 2)]
    for command, first in (
        ("plan", "0 GPUs free\ndefault/new: rank 0, 8 GPUs, planned"),
        ("top", "8 GPUs free"),
    ):
        huddle.text(objects, command, "--html", str(page))
        assert re.findall(r'aria-label="([^"]*)"', page.read_text())[::2] == [
            f"b1-r1-n1: {first}",
            "b1-r2-n1: 0 GPUs free\ndefault/old: rank 0, 8 GPUs",
            "loose: 8 GPUs free",
        ]
        assert "reserved by demo" in page.read_text()
        assert not re.search(r"https?:|href=|src=\"(?!data:)", page.read_text())


def test_a_page_that_cannot_be_written_is_bad_input(huddle, tmp_path):
    assert "cannot be written" in huddle.text(tree(1, 1, 1), "top", "--html", str(tmp_path / "no/x"), code=2)


@pytest.mark.extra
async def test_hovering_shows_ranks_and_picks_out_a_gang_on_5120_nodes(huddle, tmp_path):
    page = tmp_path / "map.html"
    objects = [*tree(20, 16, 16), *running("old", "b20-r16-n15", "b20-r16-n16"), job("new", 32)]
    huddle.text(objects, "plan", "--html", str(page))
    bars = "[...document.querySelectorAll('main i')].map(bar => getComputedStyle(bar))"
    async with browse(page) as tab:
        assert await tab.evaluate("document.querySelectorAll('main .node').length") == 5120
        assert await tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert await tab.evaluate(f"new Set({bars}.map(style => style.backgroundColor)).size") == 2
        assert await tab.evaluate(TIP) is None
        await tab.hover(cell("b20-r16-n16"))
        assert await tab.evaluate(TIP) == "b20-r16-n16: 0 GPUs free\ndefault/old: rank 1, 8 GPUs"
        await tab.hover("li[data-holder]")
        assert await tab.evaluate(f"{bars}.filter(style => style.opacity === '1').length") == 32


@pytest.mark.extra
async def test_names_and_labels_stay_text(huddle, tmp_path):
    page = tmp_path / "map.html"
    nodes = [node(name, {**position(name), RACK: MARKUP}) for name in ("b1-r1-n1", "b1-r1-n2")]
    huddle.text([*nodes, pod("p", annotations={names.GANG: MARKUP})], "plan", "--html", str(page))
    async with browse(page) as tab:
        await tab.hover(cell("b1-r1-n1"))
        assert f"default/{MARKUP}: rank 0" in await tab.evaluate(TIP)
        assert f"rack {MARKUP}" in await tab.evaluate("document.body.innerText")
        assert await tab.evaluate("document.querySelectorAll('img, b').length") == 0


@pytest.mark.extra
async def test_plots_and_the_summary_are_shown(tmp_path):
    page = tmp_path / "map.html"
    plot = '<?xml version="1.0"?><svg xmlns="http://www.w3.org/2000/svg" width="70" height="9"/>'
    write_page(page, MARKUP, LedgerView(Cluster(())), (NODE,), plots=[plot], summary={MARKUP: 3})
    async with browse(page) as tab:
        assert await tab.evaluate("[...document.images].map(image => image.naturalWidth)") == [70]
        assert await tab.evaluate("[document.title, document.querySelector('dl').textContent.trim()]") == [
            MARKUP,
            f"{MARKUP}3",
        ]


@pytest.mark.extra
async def test_the_readmes_picture_is_drawn(tmp_path):
    await draw(tmp_path / "map.png")
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
