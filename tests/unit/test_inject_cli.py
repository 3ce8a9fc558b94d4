"""`huddle inject`, as typed."""

import io
import json
from pathlib import Path

import pytest
import yaml

from huddle_operator.api import names
from huddle_operator.cli.main import execute

EXAMPLES = Path(__file__).parents[2] / "examples" / "network-profile.yaml"
JOB = """\
apiVersion: batch/v1
kind: Job
metadata:
  name: train  # née pretrain
spec:
  template:
    spec:
      containers:
      - name: main
        resources:
          limits: {nvidia.com/gpu: 8}
"""
CLASH = JOB + "      volumes:\n      - {name: sys, emptyDir: {}}\n"
Capture = pytest.CaptureFixture[str]


@pytest.fixture(autouse=True)
def job(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-cluster"))
    (path := tmp_path / "job.yml").write_text(JOB, encoding="utf-8")
    return path


def inject(command: str, *more: str) -> int:
    return execute(["inject", *command.split(), *more])


def test_it_prints_yaml_or_json_and_leaves_the_file(job: Path, capsys: Capture) -> None:
    command = "--profile tcpxo -r v1.0.20 --networks a,b,c,d,e,f,g,h --set defaultNetwork=mgmt -f job.yml"
    assert inject(command) == 0
    text = capsys.readouterr().out
    assert inject(command, "-o", "json") == 0
    assert json.loads(capsys.readouterr().out) == yaml.safe_load(text)
    assert text.startswith(JOB)
    assert all(word in text for word in ("tcpgpudmarxd-dev:v1.0.20", '"network":"h"', '"network":"mgmt"'))
    assert job.read_text("utf-8") == JOB


def test_several_inputs_become_one_stream_or_one_list(
    capsys: Capture, monkeypatch: pytest.MonkeyPatch
) -> None:
    Path("other.json").write_text(json.dumps(yaml.safe_load(JOB)))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(JOB.rstrip().encode())))
    assert inject("--gate -f - -f .") == 0
    documents = list(yaml.safe_load_all(capsys.readouterr().out))
    assert [d["spec"]["template"]["spec"]["schedulingGates"] for d in documents] == [
        [{"name": names.GATE}]
    ] * 3
    assert inject("--gate -f . -o json") == 0
    assert json.loads(capsys.readouterr().out) == {"apiVersion": "v1", "kind": "List", "items": documents[1:]}


def test_a_diff_shows_only_what_is_added(capsys: Capture) -> None:
    assert inject("--gate --diff -f job.yml") == 0
    changes = [line for line in capsys.readouterr().out.splitlines()[2:] if line[0] in "+-"]
    assert changes == ["+      schedulingGates:", f"+      - name: {names.GATE}"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_in_place_keeps_encoding_line_ends_mode_and_links(job: Path, encoding: str) -> None:
    job.write_text(JOB, encoding, newline="\r\n")
    job.chmod(0o640)
    Path("link.yaml").symlink_to(job)
    before = job.read_bytes()
    assert inject("-p tcpxo -i -f link.yaml") == 0
    after, inode = job.read_bytes(), job.stat().st_ino
    assert after.startswith(before)
    assert "tcpxo-daemon\r\n" in after.decode(encoding)
    assert (job.stat().st_mode & 0o777, Path("link.yaml").is_symlink()) == (0o640, True)
    assert inject("-p tcpxo -i -f link.yaml") == 0
    assert (job.read_bytes(), job.stat().st_ino) == (after, inode)


def test_json_stays_json_in_place() -> None:
    (path := Path("job.json")).write_text(json.dumps(yaml.safe_load(JOB), indent=4))
    assert inject("--gate -i -f job.json") == 0
    assert path.read_text("utf-8").startswith('{\n    "apiVersion"')
    assert "schedulingGates" in json.loads(path.read_bytes())["spec"]["template"]["spec"]


def test_a_copy_is_named_after_the_profile_and_not_copied_again(job: Path) -> None:
    assert inject("--profile tcpxo --file job.yml --rxdm v1.0.20 --copy") == 0
    assert inject("--profile tcpxo -f . -r v1.0.20 --copy") == 0
    assert sorted(path.name for path in Path().iterdir()) == ["job-tcpxo.yaml", "job.yml"]
    assert "v1.0.20" in Path("job-tcpxo.yaml").read_text("utf-8")
    assert job.read_text("utf-8") == JOB


@pytest.mark.parametrize("mode", ["-i", "--copy", "--diff", "-o json"])
def test_after_a_conflict_nothing_is_written(job: Path, mode: str, capsys: Capture) -> None:
    Path("later.yaml").write_text(f"{JOB}---\n{CLASH}", "utf-8")
    assert inject(f"-p tcpxo -f . {mode}") == 2
    assert capsys.readouterr() == (
        "",
        'huddle inject: later.yaml:13: Job train: spec.template: volume sys: the pod has {"emptyDir":{}}, '
        'but profile tcpxo needs {"hostPath":{"path":"/sys"}}\n',
    )
    assert (job.read_text("utf-8"), len(list(Path().iterdir()))) == (JOB, 2)


def test_a_profile_of_ones_own_needs_no_cluster(capsys: Capture) -> None:
    assert inject("-p roce -f job.yml --set trafficClass=41 --profile-file", str(EXAMPLES)) == 0
    template = yaml.safe_load(capsys.readouterr().out)["spec"]["template"]
    assert template["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"] == "rail-a,rail-b"
    assert {"name": "NCCL_IB_TC", "value": "41"} in template["spec"]["containers"][0]["env"]


def test_a_profile_among_the_inputs_overrides_the_built_in_one(capsys: Capture) -> None:
    profile = {"apiVersion": names.API_VERSION, "kind": "NetworkProfile", "metadata": {"name": "tcpxo"}}
    Path("profile.yaml").write_text(yaml.dump(profile | {"spec": {"annotations": {"fabric": "mine"}}}))
    assert inject("-p tcpxo -f .") == 0
    job, _ = yaml.safe_load_all(capsys.readouterr().out)
    assert job["spec"]["template"]["metadata"]["annotations"] == {
        "fabric": "mine",
        names.PROFILE_APPLIED: "tcpxo",
    }


def test_the_list_shows_parameters(capsys: Capture) -> None:
    assert inject("--list --profile-file", str(EXAMPLES)) == 0
    lines = capsys.readouterr().out.splitlines()
    heads = [line.partition(":")[0] for line in lines if line[0] != " "]
    assert heads == ["aws-efa", "gke-rdma", "roce", "tcpx", "tcpxo", "tcpxo-prod"]
    assert "  sidecarVersion=v1.0.20" in lines


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("-p tcpxo", "-f"),
        ("-f job.yml", "--profile, --gate or both"),
        ("--gate -r v1 -f job.yml", "need --profile"),
        ("-p tcpxoo -f job.yml", "did you mean tcpxo?"),
        ("-p tcpxo -f job.yml --set networks", "not NAME=VALUE"),
        ("-p tcpxo -f missing.yaml", "No such file"),
        ("-p tcpxo -f - -i", "standard input is not a file"),
        ("-p tcpxo -f empty.yaml", "no Kubernetes objects"),
    ],
)
def test_bad_input_exits_2(command: str, message: str, capsys: Capture) -> None:
    Path("empty.yaml").touch()
    assert inject(command) == 2
    output = capsys.readouterr()
    assert output.out == ""
    assert message in output.err
