"""`huddle simulate`, on traces small enough to replay by eye."""

import json
from pathlib import Path
from typing import Any

import pytest

from huddle_operator.cli.main import execute
from huddle_operator.simulate import jobs, site

Capture = pytest.CaptureFixture[str]
OPENB_PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,creation_time,deletion_time\n"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def simulate(capsys: Capture, flags: str, *rows: str) -> Any:
    """Rows are ITP jobs: name, submission time, duration and GPUs."""
    if rows:
        Path("jobs.csv").write_text("\n".join(["job_id,submission_time,duration,num_gpu", *rows]))
        flags += " --trace jobs.csv"
    assert execute(["simulate", "-o", "json", *flags.split()]) == 0
    return json.loads(capsys.readouterr().out)


def waits(result: Any) -> dict[str, float]:
    return {size: figures["longestWaitSeconds"] for size, figures in result["bySize"].items()}


def test_a_trace_gives_waits_spread_and_a_time_series(capsys: Capture) -> None:
    result = simulate(capsys, "--topology 2x2", "c,1200,100,4", "a,1000,100,16", "b,1050,100,32")
    assert waits(result) == {"1": 0, "2": 0, "4": 50}
    assert [figures["spread"]["rack"] for figures in result["bySize"].values()] == [1, 1, 2]
    series = [(s["seconds"], s["busyGpus"], s["waitingGpus"]) for s in result["series"]]
    assert series == [(0, 16, 0), (50, 16, 32), (100, 32, 0), (200, 4, 0), (300, 0, 0)]
    assert (result["utilisation"], result["proven"], result["seconds"]) == (0.75, 1, 300)


def test_jobs_that_never_fit_are_counted_and_block_nobody(capsys: Capture) -> None:
    rows = "wide,0,10,24", "vast,0,10,8000000000", "a,1,0,8", "a,1,10,8", "a,1,10,8"
    result = simulate(capsys, "--topology 2x2 --required-level rack", *rows)
    assert (result["neverStarted"], result["overall"]["gangs"], waits(result)) == (2, 3, {"1": 0})


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {"1": 0, "2": 200}),
        ("--hold-after 5s", {"1": 190, "2": 90}),
        ("--hold-after 5s --hold-min-pods 3", {"1": 0, "2": 200}),
    ],
)
def test_a_hold_keeps_a_long_job_from_passing(capsys: Capture, flags: str, expected: dict[str, int]) -> None:
    assert (
        waits(simulate(capsys, f"--topology 2 {flags}", "a,0,100,8", "big,10,110,16", "c,20,190,8"))
        == expected
    )


@pytest.mark.parametrize(("flags", "wait"), [("", 180), ("--durations", 0)])
def test_declared_durations_allow_backfill(capsys: Capture, flags: str, wait: int) -> None:
    result = simulate(
        capsys, f"--topology 2 --hold-after 5s {flags}", "a,0,100,8", "big,10,100,16", "c,20,50,8"
    )
    assert waits(result) == {"1": wait, "2": 90}


def test_a_gang_waits_for_its_preferred_level(capsys: Capture) -> None:
    rows = "a,0,1000,8", "b,1,5,8", "c,2,1000,8", "pair,10,10,16"
    result = simulate(capsys, "--topology 2x2 --preferred-level rack --max-wait 1m", *rows)
    assert (waits(result)["2"], result["bySize"]["2"]["crossing"]["rack"]) == (60, 1)


@pytest.mark.parametrize(("flags", "wait"), [("", 600), ("--reserve-fill", 0)])
def test_a_reservation_keeps_gangs_off_unless_it_draws_them_in(
    capsys: Capture, flags: str, wait: int
) -> None:
    assert waits(simulate(capsys, f"--topology 3 --reserve 2 --reserve-for 10m {flags}", "a,0,10,16")) == {
        "2": wait
    }


def test_openb_pods_share_cards_and_preempt_by_qos(capsys: Capture) -> None:
    Path("nodes.csv").write_text("sn,cpu_milli,memory_mib,gpu,model\nn1,8000,9000,1,T4\n")
    rows = "a,1,1,1,500,,BE,0,7200\nb,1,1,1,500,T4,BE,0,7200\nc,1,1,1,1000,,LS,3600,3700\nd,1,1,1,500,V100,BE,0,1"
    Path("pods.csv").write_text(OPENB_PODS + rows)
    result = simulate(capsys, "--topology nodes.csv --trace pods.csv --preempt")
    assert (result["evictions"], result["lostGpuHours"], result["neverStarted"]) == (2, 1, 1)
    assert result["seconds"] == 3700 + 7200


def test_a_topology_table_names_the_levels(capsys: Capture) -> None:
    Path("hosts.csv").write_text("host,Pod,Leaf\nh1,p1,l1\nh2,p2,l1\n")
    result = simulate(capsys, "--topology hosts.csv --gpus-per-node 4", "a,0,10,8")
    assert result["overall"]["spread"] == {"pod": 2, "leaf": 2, "node": 2}


def test_node_manifests_give_levels_and_accelerators(capsys: Capture) -> None:
    def node(name: str, torset: str, **spec: object) -> object:
        return {
            "kind": "Node",
            "metadata": {"name": name, "labels": {"ib/pkey": "k", "ib/torset": torset}},
            "spec": spec,
            "status": {"allocatable": {"amd.com/gpu": "4"}},
        }

    taints = [{"key": "gpu", "effect": "NoSchedule"}]
    items = [
        node("a", "t1", taints=taints),
        node("b", "t1"),
        node("c", "t2"),
        node("d", "t2", unschedulable=True),
    ]
    Path("nodes.json").write_text(json.dumps({"kind": "List", "items": items}))
    result = simulate(capsys, "--topology nodes.json", "a,0,10,8")
    assert (result["gpus"], result["overall"]["spread"]) == (12, {"block": 1, "rack": 1, "node": 2})


def test_the_generator_offers_the_load_asked_for() -> None:
    where = site.generated("2x4x8", 8)
    work = jobs.generate(where, 500, 0.7, 20, seed=3)
    assert sum(j.gpus * j.duration for j in work) / work[-1].submitted / where.gpus == pytest.approx(
        0.7, rel=1e-4
    )
    assert {job.pods for job in work} == {1, 2, 4, 8, 16}


def test_a_seed_fixes_the_result(capsys: Capture) -> None:
    flags = "--topology 2x2x4 --jobs 30 --load 120% --preempt --priorities 2 --seed "
    first, again, other = (simulate(capsys, flags + seed) | {"planningSeconds": 0} for seed in "112")
    assert first == again != other
    assert first["evictions"] > 0 and first["overall"]["gangs"] == 30


def test_the_table_the_plot_and_the_page(capsys: Capture) -> None:
    assert (
        execute(["simulate", "--topology", "2x2x2", "--jobs", "20", "--plot", "p.png", "--html", "p.html"])
        == 0
    )
    out = capsys.readouterr().out
    assert "8 nodes, 64 GPUs" in out and out.splitlines()[-1].split()[:2] == ["all", "20"]
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    assert "b2-r2-n2" in Path("p.html").read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--topology 0x4", "1 to 200,000 nodes"),
        ("--topology missing.csv", "missing.csv"),
        ("--topology nameless.yaml", "nameless.yaml:1: Node: metadata.name"),
        ("--trace hosts.csv", "not a trace of jobs"),
        ("--required-level row", "'row' is not a level"),
        ("--preferred-level rack", "go together"),
        ("--preempt", "add --priorities"),
        ("--reserve 513", "only 512 nodes"),
        ("--reserve-fill", "need --reserve"),
        ("--plot p.gif", "must end in"),
        ("--html missing/p.html", "folder that exists"),
        ("--topology hosts.csv --runs hosts.csv", "would be overwritten"),
        ("--pods pods.yaml", "--latency-matrix"),
        ("--pods pods.yaml --plot p.png", "do not apply"),
    ],
)
def test_bad_input_exits_2_with_its_cause(capsys: Capture, flags: str, cause: str) -> None:
    Path("hosts.csv").write_text("host,rack\nh1,r1\n")
    Path("nameless.yaml").write_text("kind: Node\nmetadata: {}\n")
    assert execute(["simulate", *flags.split()]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("flags", ["--load 0", "--load nan", "--load much", "--jobs 0", "--hold-after 5"])
def test_a_bad_value_names_its_flag(capsys: Capture, flags: str) -> None:
    with pytest.raises(SystemExit, match="2"):
        execute(["simulate", *flags.split()])
    assert f"argument {flags.split()[0]}: " in capsys.readouterr().err
