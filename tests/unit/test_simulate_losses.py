"""What spread, restarts and faults cost in a replay, on traces small enough to check by eye."""

import json
from pathlib import Path

import pytest

from huddle_operator.cli.main import execute
from huddle_operator.errors import InputError
from huddle_operator.files.runs import encode
from tests.unit.planning import read_runs

HEADER = "job_id,submission_time,duration,num_gpu,declared_duration,restart_cost"
PRICED = "--topology 2x1x2 --slowdown block=10%"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def simulate(capsys, flags, *rows, header=HEADER):
    """Returns the result, the runs as (job, start, end, outcome), and the warnings."""
    Path("jobs.csv").write_text("\n".join([header, *rows]))
    assert (
        execute(["simulate", "-o", "json", "--trace", "jobs.csv", "--runs", "r.jsonl", *flags.split()]) == 0
    )
    out, warnings = capsys.readouterr()
    return json.loads(out), [(r.job, r.start, r.end, r.outcome) for r in read_runs("r.jsonl")], warnings


def one_left_in_each_block(first):
    """After 10 s, each block of two nodes has one node free, and a gang of two arrives."""
    return first, "b,1001,5,8,,", "c,1002,90000,8,,", "big,1010,36000,16,36000,"


def write_faults(*events):
    rows = [{"node_id": node, "event_time": day, "event_type": f"fault_{kind}"} for node, day, kind in events]
    Path("faults.json").write_text(json.dumps(rows))


def test_spread_slows_a_job_and_runs_have_the_traces_own_times(capsys):
    result, runs, warnings = simulate(capsys, PRICED, *one_left_in_each_block("a,1000,90000,8,,"))
    assert ("big", 1010, 1010 + 39600, "Finished") in runs
    assert (result["lostGpuHours"], warnings) == (16, "")


def test_waiting_beats_kueues_rule(capsys):
    flags = f"{PRICED} --compare --plot p.svg"
    result, runs, _ = simulate(capsys, flags, *one_left_in_each_block("a,1000,600,8,600,"))
    assert ("big", 1600, 1600 + 36000, "Finished") in runs
    assert (result["lostGpuHours"], result["kueue"]["lostGpuHours"]) == (0, 16)
    assert "Lost GPU-hours" in Path("p.svg").read_text()


def test_a_moved_job_keeps_its_progress_and_pays_its_restart(capsys):
    result, runs, _ = simulate(capsys, PRICED, *one_left_in_each_block("a,1000,90000,8,,900"))
    assert [run[1:] for run in runs if run[0] == "a"] == [(1000, 1010, "Moved"), (1010, 91900, "Finished")]
    assert (result["moves"], result["lostGpuHours"], result["overall"]["longestWaitSeconds"]) == (1, 2, 0)


@pytest.mark.parametrize(("restart_cost", "end", "lost"), [("", 3, 192), ("8640", 2.1, 19.2)])
def test_a_fault_stops_a_job_until_the_node_is_back(capsys, restart_cost, end, lost):
    write_faults(("x", 1, "start"), ("x", 1.2, "start"), ("x", 1.3, "end"), ("x", 1.5, "end"))
    result, runs, _ = simulate(capsys, "--topology 1 --failures faults.json", f"a,0,129600,8,,{restart_cost}")
    assert runs == [("a", 0, 86400, "Failed"), ("a", 129600, pytest.approx(end * 86400), "Finished")]
    assert (result["failures"], result["lostGpuHours"]) == (1, pytest.approx(lost))


@pytest.mark.parametrize(
    ("flags", "row", "what"),
    [
        ("--max-nodes 4", "a,0,10,8,,", "--max-nodes"),
        ("--seed 3", "a,0,10,8,,", "--seed"),
        ("--max-holds 2", "a,0,10,8,,", "--max-holds"),
        ("--durations", "a,0,10,8,20,", "--durations"),
        ("--topology 1x2x2 --slowdown block=5%", "a,0,10,8,,", "--slowdown for block"),
        ("--failures faults.json", "a,0,10,8,,", "--failures"),
        ("--compare --hold-after 1m", "a,0,10,8,,", "--hold-after"),
        ("", "a,0,10,8,,60", "restart_cost"),
    ],
)
def test_what_has_no_effect_is_reported(capsys, flags, row, what):
    write_faults(("x", 1, "start"))
    assert f"{what} has no effect" in simulate(capsys, flags, row)[2]


def test_a_misspelt_column_is_reported(capsys):
    assert "restart_costs has no effect" in simulate(capsys, "", "a,0,10,8,,", header=HEADER + "s")[2]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("--slowdown row=5%", "'row' is not a level"), ("--failures faults.json", "event 1: event_time")],
)
def test_bad_input_exits_2_with_its_cause(capsys, flags, cause):
    write_faults(("x", -1, "start"))
    assert execute(["simulate", *flags.split()]) == 2
    assert cause in capsys.readouterr().err


def test_a_stored_file_of_runs_is_read_and_written_again():
    runs = read_runs(str(Path(__file__).parents[1] / "stored" / "runs.jsonl"))
    assert [(run.job, run.nodes, run.work) for run in runs] == [
        ("j17", ("n1", "n2"), None),
        ("j18", ("n3",), 50),
    ]
    Path("again.jsonl").write_bytes(encode(runs))
    assert read_runs("again.jsonl") == runs


@pytest.mark.parametrize(
    ("line", "cause"),
    [("{", "not JSON"), ('{"job": "a"}', "submitted"), ('{"job": "a", "version": 2}', "version: 2")],
)
def test_a_bad_run_names_its_line(line, cause):
    Path("r.jsonl").write_text(f"\n{line}\n")
    with pytest.raises(InputError, match=f"r.jsonl:2: {cause}"):
        read_runs("r.jsonl")
