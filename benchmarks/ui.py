"""What `huddle ui` costs on a large cluster: in the server, on the wire and in the browser."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Iterator
from itertools import cycle, islice
from types import SimpleNamespace
from typing import cast

import orjson
from playwright.async_api import Page, expect

from benchmarks.markdown import ms, section, table
from benchmarks.options import Options
from huddle_operator import clock
from huddle_operator.api import names, values
from huddle_operator.kube.client import Kube
from huddle_operator.listening import listening
from huddle_operator.raw import Json
from huddle_operator.read.pods import Scope
from huddle_operator.sandbox import nodes, workloads
from huddle_operator.ui.feed import Access, Change, Feed
from huddle_operator.ui.live import Live
from huddle_operator.ui.mirror import Mirror
from huddle_operator.ui.overview import overview
from huddle_operator.ui.server import application
from huddle_operator.ui.tables import Tables
from tools.chromium import open_page

_SIZES = (1, 2, 4, 8, 16, 32)  # of the gangs, in nodes
_TEAMS, _CHURN, _ROUNDS, _FRAMES = 8, 6, 5, 90
_NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
_REPAINTED = """name => new Promise(done => new MutationObserver(() => done())
  .observe(document.querySelector(`[data-node=${name}]`), {attributes: true}))"""
_SCROLL = """async frames => {
  const map = document.getElementById("map");
  for (let frame = 0; frame < frames; frame++) {
    map.scrollTop = 8 * frame;
    await new Promise(requestAnimationFrame);
  }
}"""


class _Script:
    """Stands in for the watches. It makes up a cluster that is 90% full, and replaces a few gangs on request."""

    access, is_listed = Access(), True

    def __init__(self, blocks: int) -> None:
        tree, self._made = nodes.tree(blocks, 16, 16), 0
        hosts = iter(nodes.tree_names(blocks, 16, 16)[: len(tree) * 9 // 10])
        self._gangs = []
        for size in cycle(_SIZES):
            if not (its := list(islice(hosts, size))):
                break
            self._gangs.append(self._pods(its))
        self._waiting = [self._pods([""] * size) for size in islice(cycle(_SIZES), 5 * blocks)]
        objects = [
            *tree,
            *_teams(len(tree)),
            *(pod for gang in (*self._gangs, *self._waiting) for pod in gang),
        ]
        self._changes = [Change(obj, deleted=False) for obj in objects]

    @property
    def last_waiting(self) -> str:
        meta = self._waiting[-1][0]["metadata"]
        return f"{meta['namespace']}/{meta['annotations'][names.GANG]}"

    def churn(self) -> str:
        """End some gangs, start others on their nodes, and return one of those nodes."""
        ended, self._gangs = self._gangs[:_CHURN], self._gangs[_CHURN:]
        for old in ended:
            self._gangs.append(new := self._pods([pod["spec"]["nodeName"] for pod in old]))
            self._changes += [*(Change(pod, True) for pod in old), *(Change(pod, False) for pod in new)]
        return str(new[0]["spec"]["nodeName"])

    def take(self) -> list[Change]:
        changes, self._changes = self._changes, []
        return changes

    def outage(self) -> None:
        return None

    def _pods(self, hosts: list[str]) -> list[Json]:
        self._made += 1
        name, pods = f"job-{self._made}", []
        for rank, host in enumerate(hosts):
            marks = {
                names.GANG: name,
                names.GANG_SIZE: str(len(hosts)),
                names.RANK: str(rank),
                names.DURATION: "2h",
            }
            bound = {"nodeName": host, "annotations": marks | {names.RELEASED_GATE: names.GATE}}
            pods.append(pod := workloads.pod(f"{name}-{rank}", **(bound if host else {"annotations": marks})))
            pod["metadata"] |= {"namespace": f"team-{self._made % _TEAMS}", "uid": f"{name}-{rank}"}
            pod["metadata"]["creationTimestamp"] = values.rfc3339(clock.now())
        return pods


def _teams(size: int) -> Iterator[Json]:
    for name in (f"team-{number}" for number in range(_TEAMS)):
        spec = {"namespaces": [name], "quotas": [{"guarantee": {nodes.GPU: 8 * size // _TEAMS}}]}
        yield {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        yield {"apiVersion": names.API_VERSION, "kind": "Team", "metadata": {"name": name}, "spec": spec}


def _server(blocks: int) -> dict[str, str]:
    script, mirror, versions, seconds = _Script(blocks), Mirror(Scope()), [Tables()], []
    for _ in range(1 + _ROUNDS):
        began = time.process_time()
        mirror.apply(script.take(), clock.now())
        versions.append(versions[-1].updated(overview(mirror, script.access, clock.now())))
        seconds.append(time.process_time() - began)
        script.churn()
    began = time.process_time()
    mirror.explain(script.last_waiting, script.access, clock.now())
    explained, last = time.process_time() - began, versions[-1]
    return {
        "gangs": f"{len(last.rows['gangs']):,}",
        "server: first overview": ms(seconds[0]),
        "server: an update": ms(statistics.median(seconds[1:])),
        "server: explaining the last gang in the queue": ms(explained),
        "payload: first": f"{len(orjson.dumps(last.since(''))) / 1000:,.0f} kB",
        "payload: an update": f"{len(orjson.dumps(last.since(versions[-2].version))) / 1000:,.0f} kB",
    }


async def _browser(blocks: int) -> dict[str, str]:
    script, kube = _Script(blocks), SimpleNamespace(login=SimpleNamespace(server="a benchmark"))
    live = Live(cast("Kube", kube), cast("Feed", script), Scope())
    running = asyncio.create_task(live.run())
    try:
        async with (
            listening(application(live), None, ("127.0.0.1", 0)) as (host, port),
            open_page(f"http://{host}:{port}/") as page,
        ):
            await expect(page.locator("#map .node")).to_have_count(256 * blocks)
            return await _use(page, script)
    finally:
        running.cancel()


async def _use(page: Page, script: _Script) -> dict[str, str]:
    session = await page.context.new_cdp_session(page)
    await session.send("Performance.enable", {"timeDomain": "threadTicks"})

    async def clock_reading() -> float:
        metrics = (await session.send("Performance.getMetrics"))["metrics"]
        return float(next(each["value"] for each in metrics if each["name"] == "TaskDuration"))

    async def cost(action: Awaitable[object]) -> float:
        before = await clock_reading()
        await action
        await page.evaluate(_NEXT_FRAME)
        return await clock_reading() - before

    async def update() -> None:
        await page.evaluate(_REPAINTED, script.churn())

    async def visit(address: str) -> None:
        await page.evaluate(
            "a => new Promise(done => { onhashchange = () => done(); location.hash = a; })", address
        )

    costs: dict[str, list[float]] = {}
    for number in range(_ROUNDS):
        for name, action in (
            ("an update", update()),
            ("picking out a team", visit(f"team=team-{number}")),
            ("colouring by team", visit("by=team")),
            ("a search", visit(f"q=job-{number + 1}")),
        ):
            costs.setdefault(name, []).append(await cost(action))
            await cost(visit(f"reset={name}"))
    await page.set_viewport_size({"width": 1440, "height": 500})  # so that even the small map scrolls
    costs["a frame while scrolling"] = [await cost(page.evaluate(_SCROLL, _FRAMES)) / _FRAMES]
    return {f"browser: {name}": ms(statistics.median(each)) for name, each in costs.items()}


def run(options: Options) -> str:
    sizes = (2,) if options.quick else (2, 20)
    columns = [_server(blocks) | asyncio.run(_browser(blocks)) for blocks in sizes]
    return section(
        "The live page",
        f"`huddle ui` on a made-up cluster that is 90% full, with {_TEAMS} teams. For each 256 nodes, "
        "5 gangs wait. The objects are handed to it as its watches would, with no API server. "
        f"In an update, {_CHURN} gangs end and {_CHURN} start, on about {sum(_SIZES)} nodes.",
        "Server times are CPU time. Browser times are the CPU time of headless Chromium's main thread up to the next "
        "frame, which covers script, style, layout and paint, but not rasterising. A frame at 60 Hz lasts 16.7 ms. "
        f"Updates and the reader's actions are each the median of {_ROUNDS}.",
        table(
            ["", *(f"{256 * blocks:,} nodes" for blocks in sizes)],
            ([name, *(column[name] for column in columns)] for name in columns[0]),
        ),
    )
