"""Huddle works away from the checkout, installed from git. tests/extra/test_image.py tests the image."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.packaging.web import web_files

pytestmark = pytest.mark.extra

ROOT = Path(__file__).parents[2]
CLEAN = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "KUBECONFIG")}


def run(*command: str | Path, cwd: Path, **env: str) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(command, cwd=cwd, env=CLEAN | env, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def huddle(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The last commit in an environment of its own, which borrows this one's dependencies to save time."""
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    venv = tmp_path_factory.mktemp("git")
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=venv)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
    run(*pip, "install", "--no-deps", f"git+{ROOT.as_uri()}", cwd=venv)
    (own,) = venv.glob("lib/python*/site-packages")
    (own / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    where = run(
        venv / "bin/python", "-c", "import huddle_operator as it; print(it.__file__)", cwd=venv
    ).stdout
    assert where.startswith(str(own))
    return venv / "bin/huddle"


def test_the_requirements_are_exact_and_the_same_for_tests_and_image() -> None:
    runtime, development = (
        {line for line in (ROOT / name).read_text().splitlines() if not line.startswith("#")}
        for name in ("requirements.txt", "requirements-dev.txt")
    )
    assert runtime < development
    assert [line for line in development if not re.fullmatch(r"[\w.-]+==[\w.]+( ; .*)?", line)] == []


def test_plan(huddle: Path, tmp_path: Path) -> None:
    files = [shutil.copy(ROOT / "examples" / name, tmp_path) for name in ("nodes.yaml", "job.yaml")]
    result = run(huddle, "plan", "-o", "json", "-f", *files, cwd=tmp_path)
    assert {gang["state"] for gang in json.loads(result.stdout)["gangs"]} == {"Placed"}


def test_the_files_of_the_pages_are_installed(huddle: Path) -> None:
    (installed,) = huddle.parents[1].glob("lib/python*/site-packages")
    assert web_files(installed) == web_files(ROOT / "operator") != {}


async def test_demo(huddle: Path, tmp_path: Path) -> None:
    shown = run(huddle, "demo", cwd=tmp_path, TMPDIR=str(tmp_path), COLUMNS="120").stdout
    assert re.search(r"(?s)Waiting \(\w+\): \w.*Bound: .*proven optimal", shown)
    assert re.search(r"rack b2-r2\W+train-0\W+train-1\W+train-2\W+train-3", shown)
    assert list(tmp_path.iterdir()) == []
