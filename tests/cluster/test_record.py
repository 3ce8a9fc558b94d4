"""`huddle record` on the real control plane, with the rights that the manual gives it and with no operator."""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from pathlib import Path

import pytest
import yaml

from huddle_operator.api.values import timestamp
from huddle_operator.errors import HuddleError
from huddle_operator.files.runs import GangLine, GapLine, NodesLine, NoteLine, RunRecord, read_record
from huddle_operator.kube.client import connect
from huddle_operator.kube.resources import PODS
from huddle_operator.runs.figures import report_of
from huddle_operator.runs.journal import open_journal
from huddle_operator.runs.load import load
from huddle_operator.runs.recorder import record
from huddle_operator.sandbox.operator_process import HUDDLE
from huddle_operator.sandbox.processes import Process
from tests.cluster.controllers.kueue import KueueController, queued
from tests.cluster.harness import Cluster, job
from tests.cluster.proxy import POD_LIST, POD_WATCH, open_proxy

MANUAL = (Path(__file__).parents[2] / "docs" / "savings.md").read_text()
ROLE = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[0])


class Recorder:
    def __init__(self, cluster: Cluster, kubeconfig: Path, path: Path) -> None:
        self.cluster, self.kubeconfig, self.path = cluster, kubeconfig, path
        self.processes: list[Process] = []

    def start(self) -> Process:
        command = (*HUDDLE, "record", f"--runs={self.path}", f"--kubeconfig={self.kubeconfig}")
        self.processes.append(Process(self.cluster.sandbox.group, "huddle-record", command, dict(os.environ)))
        return self.processes[-1]

    def lines(self, model, **fields):
        found = (line for _, line in read_record(str(self.path))) if self.path.exists() else ()
        return [line for line in found if isinstance(line, model) and fields.items() <= vars(line).items()]

    async def wrote(self, model, count=1, **fields):
        def check():
            assert self.processes[-1].returncode is None, self.processes[-1].logs()
            return len(found := self.lines(model, **fields)) >= count and found[-1]

        return await self.cluster.until(check, f"a {model.__name__} with {fields}")


@pytest.fixture
async def recorder(cluster: Cluster, tmp_path: Path) -> AsyncIterator[Recorder]:
    account = {"kind": "ServiceAccount", "name": "default", "namespace": cluster.namespace}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": ROLE["metadata"]["name"]}
    binding = {key: ROLE[key] for key in ("apiVersion", "metadata")} | {"kind": "ClusterRoleBinding"}
    rights = await cluster.create(ROLE, binding | {"roleRef": role, "subjects": [account]})
    token = await cluster.sandbox.token(cluster.namespace, "default")
    made = Recorder(
        cluster, cluster.sandbox.write_kubeconfig(tmp_path / "config", token), tmp_path / "runs.jsonl"
    )
    yield made
    for process in made.processes:
        process.kill()
    await cluster.delete(*rights)


async def test_runs_under_kueue_are_recorded_once_across_a_kill(cluster: Cluster, recorder: Recorder) -> None:
    first = recorder.start()
    await cluster.add_tree(blocks=1, racks=2, nodes=2)
    await cluster.start_controller(KueueController(16))
    await cluster.create(queued(job("early", 2, gates=())))
    (gone,) = await cluster.create(job("gone", 1, gates=()))
    nodes = await cluster.bound("early", 2)
    (late,) = await cluster.create(queued(job("late", 2, gates=())))
    waiting = await recorder.wrote(GangLine, name="late", state="Waiting", gpus=16)
    await recorder.wrote(GangLine, name="early", state="Running", gpus=16)
    await recorder.wrote(GangLine, name="gone", state="Running")
    assert "may not list and watch teams.huddle.dev" in first.logs()

    first.kill()
    with recorder.path.open("ab") as file:
        file.write(b'{"job":"early","te')
    await cluster.delete(gone, *await cluster.pods("gone"))
    await cluster.finish("early")
    await cluster.running("late", 2)

    second = recorder.start()
    await recorder.wrote(RunRecord, 2)
    await recorder.wrote(GangLine, name="late", state="Running", gpus=16)
    await cluster.finish("late")
    last = await recorder.wrote(RunRecord, job="late")
    assert await second.stop() == 0

    runs = {run.job: run for run in recorder.lines(RunRecord)}
    assert sorted((run.job, run.team, run.gpus, run.uncertain) for run in recorder.lines(RunRecord)) == [
        ("early", "queue", 16, True),
        ("gone", cluster.namespace, 8, True),
        ("late", "queue", 16, None),
    ]
    assert (runs["early"].nodes, runs["early"].outcome, last.outcome) == (
        tuple(sorted(nodes)),
        "Finished",
        "Finished",
    )
    assert last.submitted == waiting.since == timestamp(late["metadata"]["creationTimestamp"])
    assert recorder.lines(NoteLine) and len(recorder.lines(GapLine)) == 1
    teams = report_of(load([str(recorder.path)], None, {})).teams
    assert {name: figures.jobs for name, figures in teams.items()} == {"queue": 2, cluster.namespace: 1}


async def test_a_pod_that_vanishes_while_the_watch_is_broken(cluster: Cluster, recorder: Recorder) -> None:
    async with open_proxy(cluster.sandbox) as proxy:
        recorder.kubeconfig = proxy.kubeconfig
        recorder.start()
        await cluster.add_tree(blocks=1, racks=1, nodes=2)
        await cluster.occupy("b1-r1-n1", "b1-r1-n2")
        await recorder.wrote(NodesLine)
        await recorder.wrote(GangLine, 2, state="Running")
        await cluster.until(lambda: proxy.count(POD_WATCH) > 1, "the watch, after the trial of it")

        listing = proxy.hold(POD_LIST)
        proxy.expire(POD_WATCH)
        await cluster.until(lambda: listing.hits, "a new list")
        await cluster.kube.delete(PODS, cluster.namespace, "busy-b1-r1-n1", gracePeriodSeconds=0)
        listing.lift()

        run, gap = await recorder.wrote(RunRecord), await recorder.wrote(GapLine)
        assert (run.job, run.outcome, run.uncertain) == ("busy-b1-r1-n1", "Unknown", True)
        assert "410" in gap.cause
        assert not proxy.count("POST|PUT|PATCH|DELETE")


async def test_without_the_right_to_watch_pods_it_stops(cluster: Cluster, tmp_path: Path) -> None:
    async with open_proxy(cluster.sandbox) as proxy, connect(proxy.kubeconfig) as kube:
        proxy.refuse(POD_WATCH, 403)
        refusal = pytest.raises(
            HuddleError, match="needs the rights to list and watch pods in all namespaces"
        )
        with open_journal(tmp_path / "runs.jsonl") as journal, refusal:
            await record(kube, journal, asyncio.Event(), 0)
