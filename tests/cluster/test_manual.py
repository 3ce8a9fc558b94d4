"""The manual's examples that need a cluster, on the nodes that `huddle sandbox` has by default."""

import asyncio
import os
import re
import shlex
import subprocess
import time

import pytest

from huddle_operator.sandbox.operator_process import HUDDLE
from tests.unit.manual import PAGES, REFRESH, blocks_of, commands_of, settle

pytestmark = pytest.mark.extra

#: A command that changes nothing is repeated until the cluster has caught up with the page.
READS = re.compile(r"kubectl (-n \S+ )?(get|describe) |huddle (?!release)(?!.*--apply)")
PATIENCE = 8 if REFRESH else 60


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(block.mark == "sandbox" for block in blocks_of(page))],
    ids=lambda page: page.stem,
)
async def test_commands_print_what_the_page_shows(page, cluster, operator, tmp_path):
    await cluster.add_tree(blocks=2, racks=4, nodes=4)
    path = f"{cluster.sandbox.programs}:{os.environ['PATH']}"
    env = os.environ | {"KUBECONFIG": str(cluster.sandbox.kubeconfig), "PATH": path}

    def run(line):
        script = f'huddle() {{ {shlex.join(HUDDLE)} "$@"; }}; exec 2>&1; {line}'
        done = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=env, capture_output=True, timeout=120)
        return done.stdout.decode()

    outdated = []
    for command in commands_of(page, "sandbox", tmp_path):
        deadline = time.monotonic() + (PATIENCE if READS.match(command.line) else 0)
        while not command.shows(printed := await asyncio.to_thread(run, command.line), any_time=True):
            if time.monotonic() > deadline:
                outdated.append((command, printed))
                break
            await asyncio.sleep(0.3)
        if outdated and not REFRESH:
            break
    settle(page, outdated)
