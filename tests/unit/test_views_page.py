"""The HTML page: as written, and in Chromium."""

import json
import re

import pytest
from playwright.async_api import expect

from huddle_operator.api import names
from huddle_operator.sandbox.nodes import RACK, node, position, tree
from huddle_operator.sandbox.workloads import job, pod
from huddle_operator.views.page import write_page
from huddle_placement.model.cluster import NODE, Cluster
from huddle_placement.model.ledger import LedgerView
from tests.cluster.harness import custom
from tests.unit.test_views import huddle, running
from tools.chromium import open_page

__all__ = ["huddle"]

MARKUP = "\"'><!--<script><img src=x><b>&amp;"


def test_plan_maps_the_plan_and_top_the_present(huddle, tmp_path):
    page = tmp_path / "map.html"
    reservation = custom("Reservation", "demo", nodeNames=["b1-r2-n2"], namespaces=["ml"])
    objects = [*tree(1, 2, 2), node("loose"), reservation, *running("old", "b1-r2-n1"), job("new", 2)]
    for command, first in (
        ("plan", "0 GPUs free\ndefault/new: rank 0, 8 GPUs, planned"),
        ("top", "8 GPUs free"),
    ):
        huddle.text(objects, command, "--html", str(page))
        data = json.loads(re.search(r'application/json">(.*?)</script>', page.read_text())[1])
        assert sorted(each["text"] for each in data["nodes"].values())[::2] == [
            f"b1-r1-n1: {first}",
            "b1-r2-n1: 0 GPUs free\ndefault/old: rank 0, 8 GPUs",
            "loose: 8 GPUs free",
        ]
        assert "reserved by demo" in page.read_text()
        assert not re.search(r"https?:|href=|src=\"(?!data:)", page.read_text())


def test_a_page_that_cannot_be_written_is_bad_input(huddle, tmp_path):
    assert "cannot be written" in huddle.text(tree(1, 1, 1), "top", "--html", str(tmp_path / "no/x"), code=2)


@pytest.mark.extra
async def test_hovering_shows_ranks_and_picks_out_a_gang_on_a_large_map(huddle, tmp_path):
    file = tmp_path / "map.html"
    objects = [*tree(8, 16, 16), *running("old", "b8-r16-n15", "b8-r16-n16"), job("new", 32)]
    huddle.text(objects, "plan", "--html", str(file))
    fills = "cells => new Set(cells.map(cell => getComputedStyle(cell).backgroundColor)).size"
    async with open_page(file.as_uri()) as page:
        await expect(page.locator("main .node")).to_have_count(2048)
        assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert await page.locator("main .full").evaluate_all(fills) == 2
        await expect(page.locator("#tip")).to_be_hidden()
        await page.hover("[data-node=b8-r16-n16]")
        assert await page.text_content("#tip") == "b8-r16-n16: 0 GPUs free\ndefault/old: rank 1, 8 GPUs"
        await page.hover("li[data-holder='default/new']")
        await expect(page.locator("main .lit")).to_have_count(32)


@pytest.mark.extra
async def test_names_and_labels_stay_text(huddle, tmp_path):
    file = tmp_path / "map.html"
    nodes = [node(name, {**position(name), RACK: MARKUP}) for name in ("b1-r1-n1", "b1-r1-n2")]
    huddle.text([*nodes, pod("p", annotations={names.GANG: MARKUP})], "plan", "--html", str(file))
    async with open_page(file.as_uri()) as page:
        await page.hover("[data-node=b1-r1-n1]")
        assert f"default/{MARKUP}: rank 0" in await page.text_content("#tip")
        assert f"rack {MARKUP}" in await page.inner_text("body")
        assert await page.locator("img, b").count() == 0


@pytest.mark.extra
async def test_plots_and_the_summary_are_shown(tmp_path):
    file = tmp_path / "map.html"
    plot = '<?xml version="1.0"?><svg xmlns="http://www.w3.org/2000/svg" width="70" height="9"/>'
    write_page(file, MARKUP, LedgerView(Cluster(())), (NODE,), plots=[plot], summary={MARKUP: 3})
    async with open_page(file.as_uri()) as page:
        assert await page.evaluate("[...document.images].map(image => image.naturalWidth)") == [70]
        assert [await page.title(), (await page.text_content("dl")).strip()] == [MARKUP, f"{MARKUP}3"]
