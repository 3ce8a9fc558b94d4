"""The parts of `huddle ui` and `huddle sandbox --busy` that need no cluster."""

import asyncio
import threading
from random import Random
from types import SimpleNamespace

import orjson
import pytest

from huddle_operator import clock
from huddle_operator.api import names
from huddle_operator.cli.main import execute
from huddle_operator.read.pods import Scope
from huddle_operator.sandbox.nodes import tree
from huddle_operator.ui.feed import Access, Change
from huddle_operator.ui.live import Live
from huddle_operator.ui.mirror import Mirror
from huddle_operator.ui.overview import overview
from huddle_operator.ui.tables import Tables
from tests.cluster.harness import custom, pod


def test_a_page_that_applies_each_update_has_the_servers_rows_however_many_it_misses():
    random, tables, page, version, wholes = Random(1), Tables(), {}, "", 0
    for _ in range(60):
        for _ in range(random.choice((0, 1, 3, 100))):
            rows = {str(name): random.randrange(2) for name in random.sample(range(8), 5)}
            tables = tables.updated({"gangs": rows})
        update = tables.since(version)
        page = ({} if update["whole"] else page) | update["rows"].get("gangs", {})
        version, wholes = update["version"], wholes + update["whole"]
        assert {name: row for name, row in page.items() if row is not None} == tables.rows.get("gangs", {})
    assert 0 < wholes < 30


def test_an_update_has_only_the_rows_that_changed():
    first = Tables().updated({"nodes": {"a": 1, "b": 1, "c": 1}})
    second = first.updated({"nodes": {"a": 1, "b": 2}})
    assert second.since(first.version)["rows"] == {"nodes": {"b": 2, "c": None}}
    assert second.since(second.version)["rows"] == {}


def test_bad_and_absurd_objects_leave_the_rest_of_the_page_standing():
    most = 2**63 - 1
    greedy = [pod(f"greedy-{n}", gpus=most, annotations={names.GANG: "greedy"}) for n in range(3)]
    squatters = [pod(f"squatter-{n}", gpus=most, nodeName="b1-r1-n1") for n in range(3)]
    endless = pod("endless", annotations={names.DURATION: "9" * 30 + "h"})
    broken = {"apiVersion": names.API_VERSION, "kind": "Gang", "metadata": {"name": "g"}, "status": 3}
    team = custom("Team", "all", namespaces=["ml"])
    objects = [broken, team, *greedy, *squatters, endless, pod("good", nodeName="b1-r1-n2"), *tree(1, 1, 2)]
    for obj in objects:
        obj["metadata"] |= {"namespace": "ml", "uid": obj["metadata"]["name"]}
    mirror = Mirror(Scope())
    mirror.apply([Change(obj, deleted=False) for obj in objects], 0)
    rows = orjson.loads(orjson.dumps(overview(mirror, Access(), 0)))
    assert rows["nodes"]["b1-r1-n2"]["bars"] == [["ml/good", 100]]
    assert sorted(rows["gangs"]) == ["ml/endless", "ml/greedy"]


def test_a_pod_cannot_make_up_the_team_that_the_page_shows():
    claimant = pod("train", annotations={names.TEAM: "made-up"})
    claimant["metadata"] |= {"namespace": "ml", "uid": "train"}
    mirror = Mirror(Scope())
    mirror.apply([Change(claimant, deleted=False)], 0)
    assert overview(mirror, Access(), 0)["gangs"]["ml/train"]["team"] == "namespace/ml"


@pytest.mark.parametrize("access", [Access(), Access("ml")])
def test_each_team_follows_its_parent_whatever_the_user_may_see(access):
    teams = [custom("Team", "research"), custom("Team", "sales", namespaces=["sales"])]
    teams += [custom("Team", name, parent="research", namespaces=[name]) for name in ("audio", "vision")]
    for team in teams:
        team["metadata"]["uid"] = team["metadata"]["name"]
    mirror = Mirror(Scope())
    mirror.apply([Change(team, deleted=False) for team in teams], 0)
    shown = [team["name"] for team in overview(mirror, access, 0)["page"]["teams"]]
    assert shown == ["research", "audio", "vision", "sales"]


async def test_updates_go_on_while_a_gang_is_being_explained(monkeypatch):
    objects = [pod("train"), *tree(1, 1, 2)]
    for obj in objects:
        obj["metadata"] |= {"namespace": "ml", "uid": obj["metadata"]["name"]}
    changes = [Change(obj, deleted=False) for obj in objects]
    began, may_end, explain = threading.Event(), threading.Event(), Mirror.explain

    def slow_explain(*args):
        began.set()
        may_end.wait()
        return explain(*args)

    def take():
        taken, changes[:] = changes[:], []
        return taken

    async def no_events(*_, **__):
        return []

    async def until_nodes(count):
        while len((await live.update(""))["rows"].get("nodes", ())) != count:
            await clock.sleep(0.02)

    monkeypatch.setattr(Mirror, "explain", slow_explain)
    feed = SimpleNamespace(access=Access(), is_listed=True, take=take, outage=lambda: None)
    live = Live(SimpleNamespace(login=SimpleNamespace(server=""), items=no_events), feed, Scope())
    running = asyncio.create_task(live.run())
    try:
        async with asyncio.timeout(60):
            await until_nodes(2)
            answer = asyncio.create_task(live.gang("ml/train"))
            assert await asyncio.to_thread(began.wait, 60)
            changes.append(Change(objects[1], deleted=True))
            await until_nodes(1)
            may_end.set()
            assert (await answer)["account"]["state"] == "Placed"
            assert [each["node"] for each in (await live.gang("ml/train"))["account"]["pods"]] == ["b1-r1-n2"]
    finally:
        may_end.set()
        running.cancel()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("ui --listen :8090", "is not a loopback address"),
        ("ui --listen 0.0.0.0:0", "is not a loopback address"),
        ("ui --listen 127.0.0.1", "is not HOST:PORT"),
        ("ui --listen 127.0.0.1:0", "no cluster to talk to"),
        ("sandbox --busy --devices dra", "its jobs need --devices plugin"),
        ("sandbox --busy --blocks 0", "must not be 0"),
    ],
)
def test_bad_flags_are_bad_input(command, cause, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("huddle_operator.logs.configure_logging", lambda: None)
    flags = ["--kubeconfig", str(tmp_path / "none")] if command.startswith("ui") else []
    assert execute([*command.split(), *flags]) == 2
    assert cause in capsys.readouterr().err
