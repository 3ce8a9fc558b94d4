"""Written matrices, Goldpinger, and the data that a LatencyMap's status keeps."""

import base64
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from huddle_operator.api.latency import LatencyMap
from huddle_operator.api.values import timestamp
from huddle_operator.errors import InputError
from huddle_operator.files.matrices import Matrix
from huddle_operator.kube.client import Kube
from huddle_operator.latency.current import matrix_of
from huddle_operator.latency.refresh import refresh
from huddle_operator.latency.stored import Stored, pack, unpack
from huddle_operator.raw import Json

START = 1_800_000_000
CSV = ",a1,b1\na1,0,10\nb1,12,0\n"
NODES = {name: ({"site": name[0]}, [f"host-{name}"]) for name in ("a1", "a2", "b1")}


@dataclass
class Map:
    """A LatencyMap that goes through JSON at each step, as it would through a restart."""

    spec: Json
    status: Json = field(default_factory=dict)
    config_maps: dict[str, Json] = field(default_factory=dict)

    @property
    def model(self) -> LatencyMap:
        return LatencyMap.parse({"metadata": {"name": "m"}, "spec": self.spec, "status": self.status})

    async def refresh(self, seconds: int = 0) -> None:
        self.status = await refresh(cast(Kube, None), self.model, NODES, self.config_maps, START + seconds)

    def times(self) -> list[list[int]] | None:
        matrix = matrix_of(self.model, self.config_maps)
        return matrix.micros.tolist() if matrix else None

    def says(self, kind: str) -> str:
        (found,) = (each for each in self.status["conditions"] if each["type"] == kind)
        return f"{found['status']} {found['reason']} {found['message']}".strip()


@dataclass
class Goldpinger:
    url: str = ""
    code: int = 200
    body: Any = None

    def report(self, **rows: dict[str, int | None]) -> None:
        """Milliseconds from each node to others; None for a failed ping."""

        def ping(node: str, millis: int | None) -> Json:
            took = {} if millis == 0 else {"response-time-ms": millis or 300}
            return {"OK": millis is not None, "HostIP": f"host-{node}", **took}

        self.body = {"responses": {"pod-down": {"OK": False, "HostIP": "host-a2", "error": "timeout"}}}
        for source, row in rows.items():
            results = {f"pod-{target}": ping(target, millis) for target, millis in row.items()}
            self.body["responses"][source] = {"OK": True, "response": {"podResults": results}}


@pytest.fixture
async def goldpinger() -> AsyncIterator[Goldpinger]:
    double = Goldpinger()

    async def check_all(_: web.Request) -> web.Response:
        return web.json_response(double.body, status=double.code)

    app = web.Application()
    app.router.add_get("/check_all", check_all)
    async with Server(app) as server:
        double.url = str(server.make_url("/"))
        yield double


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"source": {}}, "exactly one"),
        ({"source": {"probe": {}, "inline": {"matrix": CSV}}}, "exactly one"),
        ({"source": {"goldpinger": {"url": "goldpinger:8080"}}}, "url"),
        ({"source": {"probe": {}}, "refreshInterval": "0"}, "under 1s"),
        ({"source": {"probe": {}}, "refreshInterval": "1h"}, "shorter than refreshInterval"),
    ],
)
def test_a_bad_spec_is_refused(spec: Json, message: str) -> None:
    with pytest.raises(InputError, match=message):
        LatencyMap.parse({"spec": spec})


async def test_an_inline_matrix_serves_at_once_and_outlives_a_bad_edit() -> None:
    times = Map({"source": {"inline": {"matrix": "0 10\n12 0", "names": ["a1", "b1"]}}})
    assert times.times() == [[0, 10_000], [12_000, 0]]
    await times.refresh()
    first = times.status
    assert (first["size"], first["coverage"], first["missing"]) == (2, 33, ["a2"])
    await times.refresh(86_400)
    assert times.status == first

    times.spec["source"]["inline"]["matrix"] = "0 10\n12"
    await times.refresh(86_460)
    assert "False Invalid LatencyMap m: spec.source.inline.matrix:2: ragged" in times.says("Accepted")
    assert times.times() == [[0, 10_000], [12_000, 0]]


async def test_a_lost_config_map_goes_stale_but_stays_in_use() -> None:
    times = Map({"source": {"configMap": {"name": "rtt"}}})
    await times.refresh()
    assert (times.times(), times.says("Stale")[:11]) == (None, "True NoData")
    times.config_maps["rtt"] = {"binaryData": {"matrix": base64.b64encode(CSV.encode("utf-16")).decode()}}
    await times.refresh(60)
    times.config_maps.clear()
    await times.refresh(5000)
    assert times.says("Refreshed") == "False BadMatrix ConfigMap huddle-system/rtt does not exist"
    assert times.says("Stale").startswith("False")
    await times.refresh(5601)
    assert times.says("Stale").startswith("True Outdated")
    assert times.times() == [[0, 10_000], [12_000, 0]]


def test_a_config_map_may_hold_a_bare_matrix_and_its_index() -> None:
    data = {"rtt.txt": "0 1\n2 0", "index.json": '{"x": 1, "y": 0}'}
    source = {"configMap": {"name": "rtt", "key": "rtt.txt", "indexKey": "index.json"}}
    matrix = matrix_of(Map({"source": source}).model, {"rtt": {"data": data}})
    assert matrix == Matrix(("y", "x"), np.array([[0, 1000], [2000, 0]]))


async def test_goldpinger_by_node(goldpinger: Goldpinger) -> None:
    goldpinger.report(a1={"a1": 3, "a2": 0, "b1": 20, "gone": 5}, b1={"a1": 22, "a2": None})
    times = Map({"source": {"goldpinger": {"url": goldpinger.url}}})
    await times.refresh()
    assert times.times() == [[0, 0, 20_000], [-1, 0, -1], [22_000, -1, 0]]
    assert times.status["coverage"] == 33  # a pair known one way only does not count


async def test_goldpinger_by_site(goldpinger: Goldpinger) -> None:
    goldpinger.report(a1={"a2": 2, "b1": 20}, a2={"a1": 1, "b1": 24}, b1={"a1": 21})
    times = Map({"siteLabel": "site", "source": {"goldpinger": {"url": goldpinger.url}}})
    await times.refresh()
    assert times.times() == [[2000, 24_000], [21_000, 0]]
    del times.spec["siteLabel"]
    assert times.times() is None


@pytest.mark.parametrize(
    ("code", "body"), [(503, {}), (302, {}), (200, [1]), (200, {}), (200, {"responses": {"a1": 7}})]
)
async def test_the_last_good_data_outlives_a_failure(goldpinger: Goldpinger, code: int, body: Any) -> None:
    goldpinger.report(a1={"b1": 20})
    times = Map({"source": {"goldpinger": {"url": goldpinger.url}}})
    await times.refresh()
    goldpinger.code, goldpinger.body = code, body
    for seconds, stale in ((600, "False"), (601, "True")):
        await times.refresh(seconds)
        assert times.says("Refreshed").startswith("False SourceFailed")
        assert times.says("Stale").startswith(stale)
        assert timestamp(times.status["measuredAt"]) == START
        assert times.times() == [[0, 20_000], [-1, 0]]


async def test_a_silent_node_keeps_its_row_until_it_is_stale(goldpinger: Goldpinger) -> None:
    goldpinger.report(a1={"b1": 20}, b1={"a1": 21})
    times = Map({"source": {"goldpinger": {"url": goldpinger.url}}})
    await times.refresh()
    goldpinger.report(a1={"b1": 30})
    await times.refresh(60)
    assert (times.times(), timestamp(times.status["measuredAt"])) == ([[0, 30_000], [21_000, 0]], START)
    await times.refresh(601)
    assert (times.times(), timestamp(times.status["measuredAt"])) == ([[0, 30_000], [-1, 0]], START + 601)


def random_times(size: int) -> Stored:
    micros = np.random.default_rng(0).integers(1, 300_000, (size, size))
    micros[0, 1] = -1
    return Stored(Matrix(tuple(map(str, range(size))), micros), None, (START,) * size)


def test_packing_is_exact_while_it_fits_and_then_rounds_up() -> None:
    small, large = random_times(50), random_times(500)
    assert unpack(pack(small) or "") == small
    found = unpack(pack(large) or "")
    assert found is not None
    error = found.matrix.micros - large.matrix.micros
    assert error.min() == error[0, 1] == 0 < error.max() < 1000
    assert pack(random_times(800)) is None


def test_damaged_data_counts_as_none() -> None:
    whole = pack(random_times(5)) or ""
    assert [unpack(text) for text in ("?", "AAAA", whole[:-8])] == [None] * 3
