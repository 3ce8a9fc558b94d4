"""Draws the README's picture: `python -m tools.picture docs/map.png`."""

import asyncio
import sys
import tempfile
from pathlib import Path

from huddle_operator.api import names
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.offline.load import load
from huddle_operator.report.dry_run import DryRun
from huddle_operator.sandbox.nodes import tree
from huddle_operator.sandbox.workloads import job
from huddle_operator.views.page import write_page
from huddle_operator.views.plan import summary
from huddle_operator.views.ranks import ranks_by_claim
from tools.browser import browse

#: Pods, and GPUs for each, in the order of the queue.
_JOBS = {
    "pretrain": (24, 8),
    "finetune": (12, 8),
    "distil": (16, 8),
    "rlhf": (6, 8),
    "evaluate": (7, 4),
    "serve": (9, 2),
}


def _plan() -> DryRun:
    nodes = tree(blocks=3, racks=4, nodes=8)
    nodes[-3]["spec"]["unschedulable"] = True
    jobs = [job(name, pods, gpus=gpus) for name, (pods, gpus) in _JOBS.items()]
    jobs.append(job("sweep", 20, annotations={names.REQUIRED_LEVEL: "block"}))
    for second, each in enumerate(jobs):
        each["metadata"]["creationTimestamp"] = f"1970-01-01T00:00:{second:02}Z"
    cache, now = ClusterCache(live=False), 60.0
    load(cache, [("the picture", obj) for obj in (*nodes, *jobs)], "ml", now, lambda pod: pod)
    return DryRun(cache, now)


async def draw(target: Path) -> None:
    dry_run = _plan()
    levels, ranks = dry_run.cache.levels, ranks_by_claim(dry_run.cache)
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "map.html")
        write_page(page, "Huddle plan", dry_run.room, levels, ranks, summary=summary(dry_run))
        async with browse(page, width=1320, scale=2) as tab:
            await tab.hover('main .node[aria-label^="b1-r2-n4:"]')
            target.write_bytes(await tab.screenshot())


if __name__ == "__main__":
    asyncio.run(draw(Path(sys.argv[1])))
