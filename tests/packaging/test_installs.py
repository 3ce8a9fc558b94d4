"""Huddle works away from the checkout: as the Dockerfile installs its wheel, and from git.

There is no Docker engine here, so the Dockerfile's steps are replayed in a temporary folder.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml

from huddle_operator.sandbox import binaries

ROOT = Path(__file__).parents[2]
CLEAN = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "KUBECONFIG")}


def run(*command: str | Path, cwd: Path, code: int = 0, **env: str) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(command, cwd=cwd, env=CLEAN | env, capture_output=True, text=True, timeout=900)
    assert result.returncode == code, result.stdout + result.stderr
    return result


def stages() -> list[list[tuple[str, str]]]:
    """The Dockerfile's instructions, stage by stage."""
    _, *texts = re.split(r"^FROM .*$", (ROOT / "Dockerfile").read_text(), flags=re.MULTILINE)
    return [re.findall(r"^([A-Z]+) (.*)$", text, flags=re.MULTILINE) for text in texts]


def copy(sources: list[str], target: Path) -> None:
    context = (ROOT / ".dockerignore").read_text().split()
    for source in sources:
        assert f"!{source}" in context, ".dockerignore leaves it out"
        if (ROOT / source).is_dir():
            shutil.copytree(ROOT / source, target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / source, target)


@pytest.fixture(scope="module")
def image(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """A root folder that holds only what the last stage copies from the build stage."""
    root = folder = tmp_path_factory.mktemp("image")
    path = f"{Path(sys.executable).parent}{os.pathsep}{CLEAN['PATH']}"
    for instruction, text in stages()[0]:
        rebased = text.replace("/opt/", f"{root}/opt/")
        if instruction == "WORKDIR":
            folder = Path(rebased)
            folder.mkdir(parents=True)
        elif instruction == "COPY":
            *sources, target = text.split()
            copy(sources, folder / target)
        elif instruction == "RUN":
            run("sh", "-ec", rebased, cwd=folder, PATH=path)
        else:
            assert (instruction, text) == ("ENV", "PIP_NO_CACHE_DIR=1"), "teach the replay this step"
    assert ("COPY", "--from=build /opt/huddle /opt/huddle") in stages()[-1]
    shutil.rmtree(folder)
    yield root
    shutil.rmtree(root)  # pytest would keep half a gigabyte a run


@pytest.fixture(scope="module")
def from_wheel(image: Path) -> Path:
    return image / "opt/huddle"


@pytest.fixture(scope="module")
def from_git(from_wheel: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The last commit in an environment of its own, which borrows the image's dependencies to save time."""
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    venv = tmp_path_factory.mktemp("git")
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=venv)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
    run(*pip, "install", "--no-deps", f"git+{ROOT.as_uri()}", cwd=venv)
    (own,), (borrowed,) = (folder.glob("lib/python*/site-packages") for folder in (venv, from_wheel))
    (own / "dependencies.pth").write_text(str(borrowed))
    return venv


@pytest.fixture(params=["from_wheel", "from_git"])
def huddle(request: pytest.FixtureRequest) -> Path:
    venv: Path = request.getfixturevalue(request.param)
    return venv / "bin/huddle"


def test_the_image_lacks_only_what_it_leaves_out_on_purpose(from_wheel: Path) -> None:
    pip = (sys.executable, "-m", "pip", "--python", from_wheel / "bin/python")
    complaints = run(*pip, "check", cwd=from_wheel, code=1).stdout.splitlines()
    assert sorted(line.split(maxsplit=2)[2] for line in complaints) == [
        f"requires {name}, which is not installed." for name in ("matplotlib", "py-rattler")
    ]


def test_the_requirements_are_exact_and_the_same_for_tests_and_image() -> None:
    runtime, development = (
        {line for line in (ROOT / name).read_text().splitlines() if not line.startswith("#")}
        for name in ("requirements.txt", "requirements-dev.txt")
    )
    assert runtime < development
    assert [line for line in development if not re.fullmatch(r"[\w.-]+==[\w.]+( ; .*)?", line)] == []


def test_the_deployment_runs_the_image_of_this_version(image: Path) -> None:
    last = dict(stages()[-1])
    deployment = next(yaml.safe_load_all((ROOT / "manifests/deployment.yaml").read_text()))
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert container["args"] == json.loads(last["CMD"])
    assert int(last["USER"].split(":")[0]) > 0  # `runAsNonRoot` can only check a number

    (program,) = (f"{image}{word}" for word in json.loads(last["ENTRYPOINT"]))
    (pinned,) = yaml.safe_load((ROOT / "manifests/kustomization.yaml").read_text())["images"]
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run(program, "--version", cwd=image).stdout.split() == ["huddle", version]
    assert pinned["newTag"] == version

    args = [arg.replace("0.0.0.0:8080", "127.0.0.1:0") for arg in container["args"]]
    result = run(program, *args, cwd=image, code=2, KUBECONFIG=str(image / "none"))
    assert "no cluster to talk to" in result.stderr  # the flags were taken, and every import worked


def test_plan(huddle: Path, tmp_path: Path) -> None:
    files = [shutil.copy(ROOT / "examples" / name, tmp_path) for name in ("nodes.yaml", "job.yaml")]
    result = run(huddle, "plan", "-o", "json", "-f", *files, cwd=tmp_path)
    assert {gang["state"] for gang in json.loads(result.stdout)["gangs"]} == {"Placed"}


async def test_demo(huddle: Path, tmp_path: Path) -> None:
    await binaries.kubernetes()  # the image cannot download them
    shown = run(huddle, "demo", cwd=tmp_path, TMPDIR=str(tmp_path), COLUMNS="120").stdout
    assert re.search(r"(?s)Waiting \(\w+\): \w.*Bound: .*proven optimal", shown)
    assert re.search(r"rack b2-r2\W+train-0\W+train-1\W+train-2\W+train-3", shown)
    assert list(tmp_path.iterdir()) == []
