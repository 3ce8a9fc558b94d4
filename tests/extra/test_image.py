"""The image that the Dockerfile builds, run as the manifests run it."""

import os
import shutil
import tomllib
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest
import yaml

from huddle_operator.sandbox import open_sandbox
from tests.cluster.harness import Cluster, SharedOperator, job
from tests.extra.image import PYTHON, ROOT, Image, built, open_runtime, output_of, workload_in
from tests.packaging.web import web_files

pytestmark = [pytest.mark.extra, pytest.mark.skipif(os.geteuid() != 0, reason="mounts and chroot need root")]


@pytest.fixture(scope="module")
def image() -> Iterator[Image]:
    assert shutil.which("buildah"), "buildah is not on the PATH; Debian has it in the package buildah"
    with built() as result:
        yield result


@pytest.fixture
async def cluster() -> AsyncIterator[Cluster]:
    async with open_sandbox() as sandbox:
        yield Cluster(sandbox, SharedOperator(sandbox))


async def test_the_operator_places_a_job_and_the_webhook_and_probe_serve(
    image: Image, cluster: Cluster
) -> None:
    user = image.config["User"].partition(":")[0]
    assert int(user) > 0  # `runAsNonRoot` can only check a number
    assert f":{user}:" not in (image.root / "etc/passwd").read_text()
    await cluster.add_tree(blocks=1, racks=2, nodes=2)
    await cluster.occupy("b1-r1-n1")
    for optional in ("webhook", "probe"):
        await cluster.kubectl("apply", "-k", ROOT / "manifests" / optional)

    async with open_runtime(image, cluster.sandbox) as runtime:
        for manifest in ("deployment.yaml", "webhook/deployment.yaml", "probe/daemonset.yaml"):
            workload = workload_in(manifest)
            process = await runtime.start(workload)
            assert await runtime.passes(
                workload["spec"]["template"]["spec"]["containers"][0], "livenessProbe"
            )
            assert f"Uid:\t{user}\t" in Path(f"/proc/{process.pid}/status").read_text()
            assert os.statvfs(f"/proc/{process.pid}/root/opt").f_flag & os.ST_RDONLY
        await cluster.create(job("train", 2))
        assert await cluster.bound("train", 2) == ["b1-r2-n1", "b1-r2-n2"]
        for process in runtime.containers:
            assert await process.stop() == 0, process.logs()
            assert "Traceback" not in process.logs()


def test_the_manifests_name_this_version(image: Image) -> None:
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    (pinned,) = yaml.safe_load((ROOT / "manifests/kustomization.yaml").read_text())["images"]
    assert pinned["newTag"] == version
    assert output_of("chroot", image.root, *image.config["Entrypoint"], "--version") == f"huddle {version}"


def test_the_image_has_the_files_of_the_pages(image: Image) -> None:
    (installed,) = image.root.glob("opt/huddle/lib/python*/site-packages")
    assert web_files(installed) == web_files(ROOT / "operator") != {}


def test_the_image_lacks_only_what_it_leaves_out_on_purpose(image: Image) -> None:
    check = f"{PYTHON} -m pip --python /opt/huddle/bin/python check || true"
    complaints = output_of("env", "-i", "/usr/sbin/chroot", image.root, "/bin/sh", "-c", check).splitlines()
    assert sorted(line.split(maxsplit=2)[2] for line in complaints) == [
        f"requires {name}, which is not installed." for name in ("matplotlib", "py-rattler")
    ]
