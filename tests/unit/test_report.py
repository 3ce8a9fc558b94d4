"""`huddle report`, on files small enough to check by eye and on the simulator's own."""

import csv
import json
from pathlib import Path

import pytest

from huddle_operator.cli.main import execute

RECORDING = str(Path(__file__).parents[1] / "stored" / "recording.jsonl")
HOUR, FEBRUARY = 3600, 1_769_904_000
PRICED = "--topology 2x2 --slowdown rack=25%"
EIGHT_NODES = "--topology 2x2x2 --slowdown block=10%,rack=3%"
TIGHT, SCATTERED = ["r1-n1", "r1-n2"], ["r1-n1", "r2-n1"]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(job="j", start=0, hours=1, nodes=TIGHT, **fields):
    times = {"submitted": start, "start": start, "end": start + hours * HOUR}
    return {
        "job": job,
        "team": "a",
        **times,
        "gpus": 8 * len(nodes),
        "nodes": nodes,
        "outcome": "Finished",
    } | fields


def write(*lines):
    Path("runs.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def huddle(capsys, command):
    assert execute(command.split()) == 0
    return capsys.readouterr().out


def report(capsys, flags="", source="runs.jsonl"):
    return json.loads(huddle(capsys, f"report -f {source} -o json {flags}"))


def picked(rows, *fields):
    return [tuple(row[field] for field in fields) for row in rows]


def test_a_bare_file_gives_hours_and_waits_and_says_what_it_lacks(capsys):
    write(run(start=10, hours=2, submitted=0), run("k", 30, submitted=0), run(team="b"))
    found = report(capsys)
    assert picked(found["teams"], "name", "gpuHours", "lostGpuHours", "meanWaitSeconds", "idleGpuHours") == [
        ("a", 48, 0, 20, None),
        ("b", 16, 0, 0, None),
    ]
    assert "--topology" in found["notes"][0]


def test_a_recorded_length_includes_the_slowdown(capsys):
    write(run(hours=5, nodes=SCATTERED), run(team="tight"), run(team="lost", nodes=["r1-n1", "other"]))
    found = report(capsys, PRICED)
    assert picked(found["teams"], "name", "gpuHours", "scatteredGpuHours", "lostGpuHours") == [
        ("a", 80, 80, 16),  # 4 hours of work took 5
        ("lost", 16, 0, 0),
        ("tight", 16, 0, 0),
    ]
    assert "such as 'other': 1 run" in found["notes"][0]


def test_a_slowdown_may_name_a_level_by_its_label(capsys):
    write(run(hours=5, nodes=SCATTERED))
    found = report(capsys, "--topology 2x2 --slowdown topology.huddle.dev/rack=25%")
    assert found["total"]["lostGpuHours"] == 16


def test_a_gang_that_has_waited_a_year_does_not_fill_the_page_with_hours(capsys):
    since = FEBRUARY - 365 * 24 * HOUR
    gang = {"id": "ml/Job/old/u", "name": "old", "team": "a", "submitted": since, "since": since, "gpus": 8}
    write({"kind": "seen", "time": FEBRUARY}, {"kind": "gang", "state": "Waiting", **gang})
    huddle(capsys, "report -f runs.jsonl --html page.html")
    assert "By month and by team" in Path("page.html").read_text()


def test_a_run_is_split_between_months(capsys):
    write(run(start=FEBRUARY - HOUR, hours=28 * 24 + 4, nodes=SCATTERED, submitted=FEBRUARY - 2 * HOUR))
    assert picked(
        report(capsys, PRICED)["months"], "month", "jobs", "gpuHours", "lostGpuHours", "idleGpuHours"
    ) == [
        ("2026-01", 1, 16, 3.2, 16),
        ("2026-02", 0, 10752, 2150.4, 0),
        ("2026-03", 0, 48, 9.6, 0),
    ]


def test_idle_gpus_are_shared_among_those_who_wait(capsys):
    three = [*TIGHT, "r2-n1"]
    write(
        run(nodes=three),
        run(start=HOUR, submitted=0, team="b", nodes=three),
        run(start=HOUR, submitted=0, nodes=["r2-n2"], team="c"),
    )
    assert picked(report(capsys, PRICED)["teams"], "name", "idleGpuHours") == [("a", 0), ("b", 6), ("c", 2)]


def test_a_stored_recording(capsys):
    found = report(capsys, source=RECORDING)
    fields = ("name", "jobs", "neverStarted", "gpuHours", "lostGpuHours", "idleGpuHours", "meanWaitSeconds")
    # `quit` waits half an hour for 8 free GPUs. After the gap, `big` waits an hour with 16 free and in service.
    assert picked(found["teams"], *fields) == [
        ("speech", 2, 0, 32, 4.8, 16, 1800),
        ("vision", 0, 2, 0, 0, 20, 0),
    ]
    assert [note[:13] for note in found["notes"]] == [
        "Gaps in the r",
        "The recorder ",
        "Still running",
        "Ended in a ga",
    ]
    assert report(capsys, source=f"{RECORDING} {RECORDING}")["total"]["gpuHours"] == 32


def test_a_recording_with_no_run_yet_and_a_line_being_written(capsys):
    Path("runs.jsonl").write_text("".join(Path(RECORDING).read_text().splitlines(True)[:3]) + '{"kind":"ga')
    found = report(capsys, "--compare --html page.html")
    assert (found["teams"], found["comparison"]["verdict"]) == ([], "TooShort")
    assert "Line 4 of runs.jsonl is cut short" in found["notes"][-1]


@pytest.mark.parametrize("flags", ["", "--preempt --priorities 3", "--failures faults.json"])
def test_it_agrees_with_the_simulator(capsys, flags):
    rows = (
        f"j{i % 25},{i * 500},{900 + i * 977 % 5000},{(2, 8, 24, 16, 40)[i % 5]},t{i % 3},"
        f"{'300' * (i % 2)},{'8' * (i % 10 == 2)}"
        for i in range(30)
    )
    Path("jobs.csv").write_text(
        "\n".join(["job_id,submission_time,duration,num_gpu,team,restart_cost,min_gpu", *rows])
    )
    events = [("fault_start", 0.05), ("fault_end", 0.1)]
    Path("faults.json").write_text(
        json.dumps([{"node_id": "b1-r1-n1", "event_type": e, "event_time": t} for e, t in events])
    )
    command = f"simulate -o json --trace jobs.csv {EIGHT_NODES} --runs runs.jsonl {flags}"
    simulated = json.loads(huddle(capsys, command))["teams"]
    fields = ("gpuHours", "lostGpuHours", "meanWaitSeconds", "p95WaitSeconds")
    assert all(any(team[field] for team in simulated) for field in fields)
    for ours, theirs in zip(
        picked(report(capsys)["teams"], *fields), picked(simulated, *fields), strict=True
    ):
        assert ours == pytest.approx(theirs, abs=1e-5)


def test_a_bare_run_is_priced_as_the_simulator_prices_it(capsys):
    command = f"simulate -o json --jobs 110 --load 90% {EIGHT_NODES} --runs runs.jsonl"
    lost = json.loads(huddle(capsys, command))["lostGpuHours"]
    lines = map(json.loads, Path("runs.jsonl").read_text().splitlines())
    write(*({key: line[key] for key in run()} for line in lines if "job" in line))
    assert report(capsys, EIGHT_NODES)["total"]["lostGpuHours"] == pytest.approx(lost) != 0


def test_jobs_on_nodes_that_the_topology_lacks_decide_no_verdict(capsys):
    write(run(nodes=SCATTERED), *(run(f"j{i}", i * 6 * HOUR, 5, ["x", "y"]) for i in range(1, 51)))
    found = report(capsys, f"{PRICED} --compare")["comparison"]
    assert (found["verdict"], found["jobs"], found["savedGpuHours"]) == ("TooShort", 1, 3.2)
    assert found["assumptions"][-1].endswith("nodes that the topology lacks: 50 jobs.")


def test_the_replay_takes_the_recorded_slowdown_out(capsys):
    write(run(hours=5, nodes=SCATTERED), run("next", 5 * HOUR, nodes=[*TIGHT, "r2-n1"], submitted=1))
    found = report(capsys, f"{PRICED} --compare")["comparison"]
    assert found["huddle"] == {"lostGpuHours": 0, "meanWaitSeconds": (4 * HOUR - 1) / 2}


@pytest.mark.parametrize(
    ("count", "scattered", "verdict", "saved"),
    [
        (50, 50, "Saves", 800),
        (50, 1, "WithinNoise", 16),
        (50, 0, "NothingToSave", 0),
        (49, 49, "TooShort", 784),
    ],
)
def test_verdicts(capsys, count, scattered, verdict, saved):
    write(*(run(f"j{i}", i * 6 * HOUR, 5, SCATTERED if i < scattered else TIGHT) for i in range(count)))
    found = report(capsys, f"{PRICED} --compare")["comparison"]
    assert (found["verdict"], found["savedGpuHours"], found["huddle"]["lostGpuHours"]) == (verdict, saved, 0)
    assert ("would have saved" in found["message"]) == (verdict == "Saves")


def test_with_no_slowdown_it_asks_for_one(capsys):
    write(*(run(f"j{i}", i * HOUR, nodes=SCATTERED) for i in range(50)))
    assert "Add --slowdown" in report(capsys, "--topology 2x2 --compare")["comparison"]["message"]


def hosts(**racks):
    return {
        f"{rack}-n{n}": {"gpus": 8, "domains": [rack], "model": model}
        for rack, models in racks.items()
        for n, model in enumerate(models, 1)
    }


def test_a_job_is_not_compared_with_nodes_of_another_model(capsys):
    write(
        {"kind": "nodes", "time": 0, "levels": ["rack"], "hosts": hosts(r1="HA", r2="HA", r3="AA")},
        run(nodes=SCATTERED),
    )
    found = report(capsys, "--slowdown rack=25% --compare")
    assert (
        found["total"]["lostGpuHours"],
        found["comparison"]["savedGpuHours"],
        found["comparison"]["jobs"],
    ) == (0, 0, 1)


def test_the_replay_keeps_off_nodes_that_were_out_of_service(capsys):
    nodes = hosts(r1="HH", r2="HH")
    cordoned = {name: nodes[name] | {"inService": False} for name in ("r1-n2", "r2-n2")}
    write(
        {"kind": "nodes", "time": 0, "levels": ["rack"], "hosts": nodes},
        {"kind": "nodes", "time": HOUR, "hosts": cordoned},
        run("before", 0, 5, SCATTERED),
        run("after", 6 * HOUR, 5, SCATTERED),
        run("share", 12 * HOUR, 1, ["r1-n1"], gpus=0.5),
    )
    found = report(capsys, "--slowdown rack=25% --compare")["comparison"]
    assert (found["jobs"], found["recorded"]["lostGpuHours"], found["huddle"]["lostGpuHours"]) == (3, 32, 16)


def test_only_the_latest_jobs_are_compared_and_earlier_ones_take_room(capsys):
    write(run("early", 0, 10, [*TIGHT, "r2-n1"]), run("late", 10 * HOUR, submitted=HOUR))
    found = report(capsys, f"{PRICED} --compare --jobs 1")["comparison"]
    assert (found["jobs"], found["huddle"]["meanWaitSeconds"]) == (1, 9 * HOUR)


def test_users_text_stays_text(capsys):
    names = ["=1+1", " @a", "a;-b", "\t=c", '<script>"', "\x1b[31m"]
    write(*(run(team=name) for name in names))
    rows = list(csv.DictReader(huddle(capsys, "report -f runs.jsonl -o csv --html page.html").splitlines()))
    assert {row["team"] for row in rows} == {"'=1+1", "' @a", "a;'-b", "\\t=c", '<script>"', "\\x1b[31m"}
    assert "<script" not in Path("page.html").read_text()
    assert "&lt;script&gt;&quot;" in Path("page.html").read_text()
    assert "\x1b" not in huddle(capsys, "report -f runs.jsonl")
    assert [team["name"] for team in report(capsys)["teams"]] == sorted(names)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(capsys, encoding):
    Path("runs.jsonl").write_text(
        json.dumps(run(team="é"), ensure_ascii=False) + "\n\n", encoding, newline="\r\n"
    )
    assert picked(report(capsys)["teams"], "name", "gpuHours") == [("é", 16)]


@pytest.mark.parametrize(
    ("line", "flags", "cause"),
    [
        (run(start=FEBRUARY * 1000), "", "runs.jsonl:1: submitted: 1769904000000 is too far from 1970"),
        (run(submitted=5), "", "runs.jsonl:1: start is earlier than submitted"),
        (run(gpus=-1), "", "runs.jsonl:1: gpus"),
        (run(slowdown="a lot"), "", "runs.jsonl:1: slowdown"),
        ({"name": "j", "outcome": "Finished"}, "", "runs.jsonl:1: job: is missing"),
        ({"kind": "Pod"}, "", "has no run"),
        (run(), "--compare", "give --topology too"),
        (run(), "--slowdown rack=3%", "give --topology too"),
        (run(), "--topology 2x2 --slowdown rak=3%", "'rak' is not a level"),
        (run(), "--jobs 3", "--jobs needs --compare"),
        (run(), "--html runs.jsonl", "would be overwritten"),
    ],
)
def test_bad_input_is_named(capsys, line, flags, cause):
    write(line)
    assert execute(["report", "-f", "runs.jsonl", *flags.split()]) == 2
    assert cause in capsys.readouterr().err
