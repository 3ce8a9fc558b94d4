"""Every file in examples/ is run. A new one needs an entry here."""

import json
from pathlib import Path

import pytest

from huddle_operator.cli.main import execute
from huddle_operator.slurm.config import load_config

EXAMPLES = Path(__file__).parents[2] / "examples"

#: Files that are planned together, and the gangs that then wait. All others are placed.
PLANS = {
    ("nodes.yaml", "job.yaml"): set(),
    ("shared-gpu.yaml",): {"tune"},
    ("latency.yaml",): set(),
    ("nodes.yaml", "busy/running.yaml", "busy/waiting.yaml", "busy/urgent.yaml"): {
        "hotfix",
        "large",
        "quick",
    },
    ("nodes.yaml", "teams/teams.yaml", "teams/jobs.yaml"): {"grasp", "demo"},
    ("devices/nodes.yaml", "devices/dra.yaml"): set(),
    ("devices/nodes.yaml", "devices/nvl72.yaml"): set(),
    ("shared-gpu.yaml", "devices/shared.yaml"): {"tune"},
    ("devices/shared-nodes.yaml", "devices/shared.yaml"): set(),
    ("nodes.yaml", "busy/pods.yaml", "job.yaml"): {"train"},
    ("nodes.yaml", "busy/scattered.yaml", "job.yaml"): {"train"},
}
PROFILES, SLURM_CONFIG = "network-profile.yaml", "slurm/fill.yaml"


def test_every_example_is_run_here():
    present = {path.relative_to(EXAMPLES).as_posix() for path in EXAMPLES.rglob("*") if path.is_file()}
    assert present == {*(name for files in PLANS for name in files), PROFILES, SLURM_CONFIG}


@pytest.mark.parametrize("files", PLANS, ids="+".join)
def test_an_example_is_planned_shown_and_explained(files, capsys):
    def output(*args):
        assert execute([*args, "-f", *(str(EXAMPLES / name) for name in files)]) == 0
        return capsys.readouterr().out

    gangs = json.loads(output("plan", "-o", "json"))["gangs"]
    assert gangs
    assert {gang["name"] for gang in gangs if gang["state"] != "Placed"} == PLANS[files]
    assert "LARGEST GANG" in output("top")
    table = output("plan")
    for gang in gangs:
        name = f"{gang['namespace']}/{gang['name']}"
        assert name in table
        assert output("explain", name).startswith(f"{name}: {gang['state']}")


def test_the_whole_folder_is_planned(capsys):
    assert execute(["plan", "-o", "json", "-f", str(EXAMPLES)]) == 0
    assert {"train", "serve", "detector"} <= {g["name"] for g in json.loads(capsys.readouterr().out)["gangs"]}


@pytest.mark.parametrize(("profile", "added"), [("roce", "NCCL_IB_TC"), ("tcpxo-prod", "tcpxo-daemon")])
def test_the_profiles_are_injected_into_the_job(profile, added, capsys):
    files = ("--profile-file", str(EXAMPLES / PROFILES), "-f", str(EXAMPLES / "job.yaml"))
    assert execute(["inject", "--profile", profile, *files]) == 0
    assert added in capsys.readouterr().out


def test_the_slurm_config_orders_both_partitions():
    config = load_config(str(EXAMPLES / SLURM_CONFIG))
    assert config.policy_for("gpu_ss11").order[0] == "nightlyflat"
    assert config.policy_for("regular_milan").order[0] == "linkcal"
