"""`huddle plan`'s table and what all views share, with the fixtures of the other view tests."""

import json
import os
import pty
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from huddle_operator.api import names
from huddle_operator.cli.main import COMMANDS, execute
from huddle_operator.raw import Json
from huddle_operator.report.ranks import runs
from huddle_operator.sandbox.nodes import RACK, node, position, tree
from huddle_operator.sandbox.workloads import job, pod
from tests.cluster.harness import custom

NOW = "2026-01-31T09:00:00Z"
IN_A_RACK = {names.REQUIRED_LEVEL: "rack"}


@dataclass
class Huddle:
    """Runs a command on these objects."""

    folder: Path
    capsys: pytest.CaptureFixture[str]

    def file(self, objects: list[Json]) -> str:
        path = self.folder / "cluster.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        return str(path)

    def text(self, objects: list[Json], *args: str, code: int = 0, now: str = NOW) -> str:
        """Standard output, or standard error for bad input."""
        status = execute([*args, "-f", self.file(objects), "--now", now])
        out, err = self.capsys.readouterr()
        assert status == code, out + err
        return err if code == 2 else out

    def rows(self, objects: list[Json], *args: str) -> list[str]:
        return [" ".join(line.split()) for line in self.text(objects, *args).splitlines()]

    def json(self, objects: list[Json], *args: str, code: int = 0, now: str = NOW) -> Json:
        return json.loads(self.text(objects, *args, "-o", "json", code=code, now=now))


@pytest.fixture
def huddle(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> Huddle:
    return Huddle(tmp_path, capsys)


def running(name: str, *nodes: str, gpus: int = 8, job_spec: Json | None = None) -> list[Json]:
    """A Job that Huddle has placed, with its pods."""
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name, "controller": True}
    objects = [job(name, len(nodes), gpus=gpus, job_spec=job_spec)]
    objects[0]["metadata"]["uid"] = name
    for index, place in enumerate(nodes):
        marks = {names.RELEASED_GATE: names.GATE, "batch.kubernetes.io/job-completion-index": str(index)}
        objects.append(
            pod(f"{name}-{index}", gpus=gpus, nodeName=place, annotations=marks, labels={"app": name})
        )
        objects[-1]["metadata"]["ownerReferences"] = [owner]
    return objects


@pytest.mark.parametrize(
    ("ranks", "words"),
    [([], ""), ([3], "3"), ([2, 0, 1, 5, 7, 8], "0-2,5,7-8"), (range(0, 40, 2), "0,2,4,6,8,10,12,...,38")],
)
def test_ranks_are_told_in_runs(ranks, words):
    assert runs(ranks) == words


def test_the_plan_has_a_row_for_each_gang_and_its_ranks_by_rack(huddle):
    rows = huddle.rows([*tree(2, 2, 2), job("a", 4), job("b", 3, annotations=IN_A_RACK)], "plan")
    assert rows[:3] == [
        "NAMESPACE GANG STATE PODS SPREAD REASON",
        "default a Placed 4 1 block, 2 racks, 4 nodes -",
        "default b Waiting 3 - NeverFits",
    ]
    assert "b1/b1-r1 0-1 b1-r1-n1, b1-r1-n2" in rows
    assert "b1/b1-r2 2-3 b1-r2-n1, b1-r2-n2" in rows


def test_a_pipeline_job_shows_the_spread_of_its_rows_and_columns(huddle):
    objects = [*tree(1, 3, 2), job("grid", 6, annotations={names.PIPELINE_SIZE: "2"})]
    (planned,) = huddle.json(objects, "plan")["gangs"]
    spread = planned["pipelineSpread"]
    assert (spread["pipeline"][RACK], spread["dataParallel"][RACK]) == (1, 3)
    assert "the worst pipeline spans 1 block, 1 rack, 2 nodes" in planned["message"]
    assert huddle.json(objects, "explain", "grid")["pipelineSpread"] == spread


def test_a_pod_that_bypassed_the_gate_is_said_to_be_in_no_gang(huddle):
    stranger = pod("stranger", gate=None, nodeName="b1-r1-n1")
    assert "default/stranger is in no gang" in huddle.text(
        [*tree(1, 1, 2), stranger], "explain", "stranger", code=2
    )


def test_the_plan_shows_victims(huddle):
    policy = custom("PlacementPolicy", "all", preemption=True)
    objects = [*tree(1, 1, 2), policy, *running("low", "b1-r1-n1", "b1-r1-n2"), job("high", 1, priority=9)]
    assert "victims (2 pods): default/low-0, default/low-1" in huddle.rows(objects, "plan")


def test_the_plan_shows_held_nodes_and_what_is_not_modelled(huddle):
    starved = job("big", 2, resourceClaims=[{"name": "nic", "resourceClaimName": "nic"}])
    starved["metadata"]["creationTimestamp"] = "2026-01-30T09:00:00Z"
    policy = custom("PlacementPolicy", "all", starvation={"after": "1h"})
    text = huddle.text([*tree(1, 1, 2), policy, *running("old", "b1-r1-n1"), starved], "plan")
    assert "held nodes: b1-r1-n1, b1-r1-n2" in text
    assert "not modelled, so left to kube-scheduler: " in text


def test_the_plan_shows_stalled_gangs_and_reservations(huddle):
    reservation = custom("Reservation", "demo", nodeNames=["b1-r1-n1"], namespaces=["ml"])
    rows = huddle.rows(
        [*tree(1, 1, 2), reservation, job("a", 1, annotations={names.MAX_WAIT: "soon"})], "plan"
    )
    assert "default a Waiting - - InvalidSpec" in rows
    assert "demo Active b1-r1-n1" in rows
    assert huddle.rows(tree(1, 1, 1), "plan") == ["No gang is waiting to be placed."]


def test_a_large_cluster_fits_a_screen(huddle):
    objects = [*tree(20, 16, 16), job("big", 1000)]
    for command in (["plan"], ["top"], ["explain", "big"]):
        lines = huddle.text(objects, *command).splitlines()
        assert 4 < len(lines) < 40
        assert max(map(len, lines)) < 120


def test_user_text_is_neither_markup_nor_a_control_sequence(huddle, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "300")
    nodes = [node(name, {**position(name), RACK: "[/red]:smile:"}) for name in ("b1-r1-n1", "b1-r1-n2")]
    objects = [*nodes, pod("p", annotations={names.GANG: "[bold]\x1b]0;x\x07\u202e\nz"})]
    for command in (["plan"], ["explain", "p"]):
        text = huddle.text(objects, *command)
        assert r"[bold]\x1b]0;x\x07\u202e\nz" in text
        assert "[/red]:smile:" in text
        assert not any(bad in text for bad in ("\x1b]", "\x07", "\u202e"))


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_only_a_terminal_is_coloured_and_not_with_no_color(huddle, monkeypatch, no_color, coloured):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    assert "\x1b" not in huddle.text(tree(1, 1, 1), "top")
    reader, writer = pty.openpty()
    with os.fdopen(writer, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal)
        assert execute(["top", "-f", huddle.file(tree(1, 1, 1))]) == 0
        terminal.flush()
        shown = os.read(reader, 65536)
    os.close(reader)
    assert b"DOMAIN" in shown
    assert (b"\x1b[" in shown) == coloured


_IMPORTS_OF_HELP = """
import contextlib, sys
from huddle_operator.cli.main import execute
with contextlib.suppress(SystemExit):
    execute([*sys.argv[1:], "--help"])
print(*{name.partition(".")[0] for name in sys.modules}, file=sys.stderr)
"""
_HEAVY = {"aiohttp", "cryptography", "kopf", "kubernetes_asyncio", "matplotlib", "numpy", "ortools"}
_HEAVY |= {"pandas", "pydantic", "rattler", "rich"}


@pytest.mark.parametrize("command", ["", *sorted(COMMANDS)])
def test_help_imports_nothing_heavy(command):
    done = subprocess.run(
        [sys.executable, "-c", _IMPORTS_OF_HELP, *command.split()], capture_output=True, text=True, check=True
    )
    assert done.stdout.startswith(f"usage: huddle {command}")
    heavy = sorted(_HEAVY.intersection(done.stderr.split()))
    assert heavy == []


@pytest.mark.parametrize("command", ["plan", "top"])
def test_a_page_does_not_overwrite_an_input(command, tmp_path, capsys):
    (file := tmp_path / "nodes.json").write_text(before := json.dumps(node("a")))
    assert execute([command, "-f", str(file), "--html", str(file)]) == 2
    assert "would be overwritten" in capsys.readouterr().err and file.read_text() == before
