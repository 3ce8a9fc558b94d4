"""Real `huddle probe` processes on loopback, with a double of the API server that knows their pods."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from huddle_operator.api.latency import LatencyMap
from huddle_operator.files.matrices import Matrix
from huddle_operator.kube.client import connect
from huddle_operator.latency.current import matrix_of
from huddle_operator.latency.peers import LABEL, LABEL_VALUE
from huddle_operator.latency.refresh import refresh
from huddle_operator.raw import Json

NODES = {name: ({"site": name[0]}, ["127.0.0.1"]) for name in ("a1", "a2", "b1")}


@dataclass
class Probes:
    kubeconfig: Path
    pods: dict[str, Json] = field(default_factory=dict)
    processes: dict[str, asyncio.subprocess.Process] = field(default_factory=dict)
    ports: dict[str, int] = field(default_factory=dict)

    async def serve(self, request: web.Request) -> web.Response:
        if name := request.match_info["name"].lstrip("/"):
            return web.json_response(self.pods.get(name, {}), status=200 if name in self.pods else 404)
        return web.json_response({"metadata": {}, "items": list(self.pods.values())})

    async def start(self, node: str) -> None:
        flags = ("--port=0", "--timeout=1s", f"--kubeconfig={self.kubeconfig}")
        process = self.processes[node] = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "huddle_operator", "probe", *flags, stderr=asyncio.subprocess.PIPE
        )
        assert process.stderr
        port = self.ports[node] = json.loads(await asyncio.wait_for(process.stderr.readline(), 60))["port"]
        self.pods[f"probe-{node}"] = {
            "metadata": {"name": f"probe-{node}", "labels": {LABEL: LABEL_VALUE}},
            "spec": {"nodeName": node, "containers": [{"ports": [{"name": "http", "containerPort": port}]}]},
            "status": {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]},
        }

    async def stop(self, node: str) -> int:
        if self.processes[node].returncode is None:
            self.processes[node].terminate()
        return await self.processes[node].wait()

    async def measure(self, site_label: str | None = None) -> tuple[Json, Matrix | None]:
        spec: Json = {"siteLabel": site_label, "source": {"probe": {}}}
        async with connect(self.kubeconfig) as kube:
            status = await refresh(kube, LatencyMap.parse({"spec": spec}), NODES, {}, 1_800_000_000)
        return status, matrix_of(LatencyMap.parse({"spec": spec, "status": status}), {})


@pytest.fixture
async def probes(tmp_path: Path) -> AsyncIterator[Probes]:
    probes = Probes(tmp_path / "kubeconfig")
    app = web.Application()
    app.router.add_get("/api/v1/namespaces/huddle-system/pods{name:.*}", probes.serve)
    async with Server(app) as server:
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": str(server.make_url(""))}}],
            "users": [{"name": "test", "user": {"token": "test"}}],
        }
        probes.kubeconfig.write_text(json.dumps(config))
        yield probes
        await asyncio.gather(*map(probes.stop, probes.processes))


def known(matrix: Matrix | None) -> set[str]:
    assert matrix is not None
    return {
        f"{matrix.names[i]}>{matrix.names[j]}" for i, j in zip(*(matrix.micros > 0).nonzero(), strict=True)
    }


async def test_probes_measure_nodes_and_sites_and_stand_in_for_each_other(probes: Probes) -> None:
    await asyncio.gather(*map(probes.start, NODES))
    status, matrix = await probes.measure()
    assert status["coverage"] == 100
    assert known(matrix) == {f"{a}>{b}" for a in NODES for b in NODES if a != b}
    assert known((await probes.measure("site"))[1]) == {"a>a", "a>b", "b>a"}

    assert await probes.stop("a1") == 0  # its pod still looks ready
    assert known((await probes.measure("site"))[1]) == {"a>b", "b>a"}

    probes.pods["probe-a1"]["status"]["conditions"][0]["status"] = "False"
    status, matrix = await probes.measure()
    assert (known(matrix), status["missing"]) == ({"a2>b1", "b1>a2"}, ["a1"])


async def test_a_probe_pings_only_probes(probes: Probes) -> None:
    await probes.start("a1")
    probes.pods["other"] = {**probes.pods["probe-a1"], "metadata": {"name": "other"}}
    url = f"http://127.0.0.1:{probes.ports['a1']}/measure"
    few = {"self": ["probe-a1"], "other": ["other"], "address": ["127.0.0.1"]}
    async with aiohttp.ClientSession() as session:
        for peers in ({**few, **{f"p{i}": [f"p{i}"] for i in range(100)}}, few):
            async with session.post(url, json={"samples": 1, "peers": peers}) as reply:
                assert list((await reply.json())["micros"]) == ["self"]
        async with session.post(url, json={"samples": 1, "peers": {"x": ["../x"]}}) as reply:
            assert reply.status == 400


async def test_the_status_says_when_no_probe_is_installed(probes: Probes) -> None:
    status, matrix = await probes.measure()
    assert matrix is None
    assert "apply manifests/probe" in status["conditions"][1]["message"]
