"""`huddle simulate` with Teams and elastic jobs, on traces small enough to replay by eye."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest
import yaml

from huddle_operator.cli.main import execute
from tests.unit.planning import read_runs

COLUMNS = "job_id,team,submission_time,duration,num_gpu,min_gpu,priority,restart_cost"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def team(name, guarantee=0, limit=None, domains=None, **spec):
    quota = {"guarantee": {"nvidia.com/gpu": guarantee}, "domains": domains or {}}
    quota |= {"limit": {"nvidia.com/gpu": limit}} if limit else {}
    head = {"apiVersion": "huddle.dev/v1alpha1", "kind": "Team", "metadata": {"name": name}}
    return head | {"spec": {"quotas": [quota], **spec}}


def command(flags, teams, rows):
    """A row gives the first few of COLUMNS."""
    if teams:
        Path("teams.yaml").write_text(yaml.safe_dump_all(teams))
        flags += " --teams teams.yaml"
    if rows:
        full = (row + "," * (COLUMNS.count(",") - row.count(",")) for row in rows)
        Path("jobs.csv").write_text("\n".join([COLUMNS, *full]))
        flags += " --trace jobs.csv"
    return execute(["simulate", "--runs", "runs.jsonl", *flags.split()])


@pytest.fixture
def simulate(capsys):
    def run(flags, teams, *rows):
        assert command(f"{flags} -o json", teams, rows) == 0
        out, err = capsys.readouterr()
        result = json.loads(out)
        return result | {"teams": {each["name"]: each for each in result["teams"]}, "stderr": err}

    return run


def runs(job):
    return [(r.start, r.end, r.gpus, r.outcome) for r in read_runs("runs.jsonl") if r.job == job]


def test_a_guarantee_is_lent_and_comes_back_when_the_minimum_run_time_ends(simulate):
    teams = [team("org"), team("a", 16, parent="org"), team("b", parent="org", minRunTime="1h")]
    result = simulate("--topology 2", teams, "lent,b,0,7200,16", "owed,a,1800,3600,16")
    assert runs("lent") == [(0, 3600, 16, "Reclaimed"), (7200, 14400, 16, "Finished")]
    assert runs("owed") == [(3600, 7200, 16, "Finished")]
    fields = ("guaranteedGpus", "gpuHours", "borrowedGpuHours", "lostGpuHours", "reclaims", "meanWaitSeconds")
    assert [(name, *map(each.get, fields)) for name, each in result["teams"].items()] == [
        ("org", 16, 64, 0, 16, 1, 4500),
        ("a", 16, 16, 0, 0, 0, 1800),
        ("b", 0, 48, 48, 16, 1, 7200),
    ]
    assert (result["reclaims"], result["evictions"], result["stderr"]) == (1, 0, "")


@pytest.mark.parametrize("guarantee", [8, 0])
def test_a_gang_within_its_guarantee_is_not_stopped_in_place_of_a_young_borrower(simulate, guarantee):
    teams = [team("a", guarantee), team("b", 8, minRunTime="100s")]
    rows = "own,b,0,1000,8", "lent,b,500,1000,8", "lent,b,500,1000,8", "taker,a,510,10,8"
    simulate("--topology 3", teams, *rows)
    assert (runs("own"), runs("taker")[0][0]) == ([(0, 1000, 8, "Finished")], 600)


def test_a_limit_delays_a_job_and_one_above_it_never_starts(simulate):
    result = simulate("--topology 4", [team("a", limit=8)], "x,a,0,10,8", "y,a,0,10,8", "z,a,0,10,16")
    assert (runs("y"), runs("z")) == ([(10, 20, 8, "Finished")], [])
    assert result["teams"]["a"]["neverStarted"] == 1


def test_the_team_that_has_borrowed_less_goes_first(simulate):
    teams = [team(name, minRunTime="24h") for name in "ab"]
    simulate("--topology 1", teams, "first,a,0,36000,8", "older,a,1,10,8", "newer,b,2,10,8")
    assert (runs("newer")[0][0], runs("older")[0][0]) == (36000, 36010)


def test_a_priority_counts_only_within_a_team(simulate):
    rows = "low,a,0,100,8,,0", "safe,b,0,100,8,,0", "high,a,10,10,8,,9", "higher,a,10,10,8,,10"
    simulate("--topology 2 --preempt", [team("a", 8), team("b", 8)], *rows)
    assert (runs("low")[0], runs("safe")) == ((0, 10, 8, "Preempted"), [(0, 100, 8, "Finished")])
    assert (runs("higher")[0][0], runs("high")[0][0]) == (10, 20)


def test_a_promised_rack_is_had_however_the_others_have_scattered(simulate):
    rows = [f"b{i},b,0,{1000 if i % 2 else 10},8" for i in range(4)]
    teams = [team("a", 16, domains={"rack": 1}), team("b", 16)]
    simulate("--topology 2x2 --required-level rack", teams, *rows, "whole,a,20,10,16")
    assert runs("whole") == [(20, 30, 16, "Finished")]


def test_an_elastic_job_shrinks_for_the_owner_and_grows_back(simulate):
    result = simulate("--topology 4", [team("a", 16), team("b")], "wide,b,0,1000,32,9", "owed,a,100,200,16")
    assert runs("wide") == [(0, 100, 32, "Shrunk"), (100, 300, 16, "Grown"), (300, 1100, 32, "Finished")]
    assert (result["shrinks"], result["lostGpuHours"], result["overall"]["meanWaitSeconds"]) == (1, 0, 0)


def test_an_elastic_job_needs_no_teams_and_may_want_more_than_there_is(simulate):
    simulate("--topology 2", [], "wide,,0,100,32,8")
    assert runs("wide") == [(0, 200, 16, "Finished")]


@pytest.mark.parametrize(("restart_cost", "end", "lost"), [("", 1300, 4800), ("10", 1160, 320)])
def test_a_stop_after_a_resize_loses_all_the_work_or_only_the_restart(simulate, restart_cost, end, lost):
    rows = f"wide,b,0,1000,32,16,,{restart_cost}", "half,a,100,200,16", "rest,a,200,100,16"
    result = simulate("--topology 4", [team("a", 32), team("b")], *rows)
    assert runs("wide")[1:] == [(100, 200, 16, "Reclaimed"), (300, end, 32, "Finished")]
    assert result["lostGpuHours"] == pytest.approx(lost / 3600, abs=1e-5)


def test_random_jobs_do_all_their_work_and_overfill_no_node(simulate):
    rng = random.Random(0)
    jobs = {f"j{i}": (rng.randint(100, 2000), 8 * rng.choice([1, 2, 4, 6])) for i in range(40)}
    rows = [
        f"{name},{rng.choice('abc')},{200 * i},{seconds},{gpus},{rng.choice(['', 8])},,{rng.choice(['', 30])}"
        for i, (name, (seconds, gpus)) in enumerate(jobs.items())
    ]
    teams = [team("a", 32, domains={"rack": 1}), team("b", 16, minRunTime="5m"), team("c", limit=48)]
    simulate("--topology 2x4 --slowdown rack=10%", teams, *rows)
    found, work = read_runs("runs.jsonl"), Counter()
    for run in found:
        work[run.job] += run.gpus * run.work
        nodes = [node for other in found if other.start <= run.start < other.end for node in other.nodes]
        assert len(nodes) == len(set(nodes))
    assert work == pytest.approx({name: seconds * gpus for name, (seconds, gpus) in jobs.items()})
    assert {run.outcome for run in found} >= {"Reclaimed", "Shrunk", "Grown"}


def test_a_job_joins_by_the_name_of_its_team_or_of_its_namespace(simulate):
    lab = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "lab", "labels": {"of": "b"}}}
    teams = [team("a", namespaces=["vcX"]), team("b", namespaceSelector={"matchLabels": {"of": "b"}}), lab]
    result = simulate("--topology 4", teams, "1,a,0,1,8", "2,vcX,0,2,8", "3,lab,0,3,8", "4,stray,0,4,8")
    assert [run.team for run in read_runs("runs.jsonl")] == ["a", "a", "b", "stray"]
    assert "no Team has the jobs of stray" in result["stderr"]


def test_generated_jobs_are_dealt_to_the_teams_and_the_table_has_a_row_for_each(capsys):
    teams = [team("org"), team("a", 16, parent="org"), team("b", 16, parent="org")]
    assert command("--topology 2x2 --jobs 12", teams, []) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-3:]]
    assert [row[:2] for row in rows] == [["org", "32"], ["a", "16"], ["b", "16"]]
    assert int(rows[0][2]) == 12 > int(rows[1][2]) > 0


@pytest.mark.parametrize(
    ("flags", "teams", "row", "said"),
    [
        (
            "",
            [team("a")],
            "x,,0,1,8",
            "--teams has no effect: no job belongs to one of them; the trace names no",
        ),
        ("", [team("a"), team("b")], "x,a,0,1,8", "part of --teams has no effect: no job belongs to b"),
        ("--compare", [team("a")], "x,a,0,1,8", "under Kueue's rule, --teams has no effect"),
        ("", [], "x,a,0,1,8,4", "the column min_gpu has no effect"),
        ("--compare", [], "x,a,0,1,16,8", "under Kueue's rule, the column min_gpu has no effect"),
        ("", [team("a", 64)], "x,a,0,1,8", "Team a: the guarantees of a add up to 64"),
        ("", [team("a", parent="gone")], "x,a,0,1,8", "Team a: spec.parent: there is no valid Team"),
    ],
)
def test_what_has_no_effect_or_is_amiss_is_reported(simulate, flags, teams, row, said):
    assert said in simulate(f"--topology 2 {flags}", teams, row)["stderr"]


@pytest.mark.parametrize(
    ("teams", "row", "said"),
    [
        ([team("a", 16, limit=8)], "x,a,0,1,8", "is above its limit"),
        ([team("a"), team("a")], "x,a,0,1,8", "a is defined twice"),
        ([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}}], "x,a,0,1,8", "has no Team"),
        ([], "x,a,0,1,8,16", "16 is more than num_gpu"),
    ],
)
def test_bad_input_is_refused(capsys, teams, row, said):
    assert command("--topology 2", teams, [row]) == 2
    assert said in capsys.readouterr().err
