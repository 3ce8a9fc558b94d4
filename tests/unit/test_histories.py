"""Job histories in other tools' formats, as `huddle simulate --trace` reads them."""

import json
import math
import re
from pathlib import Path

import pytest

from huddle_operator.cli.main import execute
from huddle_operator.errors import InputError
from huddle_operator.files.times import Times
from huddle_operator.simulate import jobs, site

NO_LIMIT = math.inf
SACCT = """\
JobID|JobName|Account|Priority|Submit|Start|Elapsed|Timelimit|NNodes|AllocTRES|State
7|a,b;c|asr|40|2026-03-01T10:00:00|2026-03-01T10:05:00|1-00:00:10|2-00:00:00|2|cpu=9,gres/gpu:h100=16,gres/gpu=16,node=2|COMPLETED
7.batch|batch|asr||2026-03-01T10:05:00|2026-03-01T10:05:00|1-00:00:10||1|cpu=9,gres/gpu=8,node=1|COMPLETED
8_1|thin|nlp|9|2026-03-01T10:01:00|2026-03-01T10:01:00|00:30:00|UNLIMITED|4|gres/gpu:a100=8,gres/gpumem=80G,node=4|REQUEUED
8_1|thin|nlp|9|2026-03-01T10:31:00|2026-03-01T10:40:00|00:01:00|59:00|1|gres/gpu=1,node=1|CANCELLED by 5
9|cpu|nlp|9|2026-03-01T10:02:00|2026-03-01T10:02:00|00:10:00|Partition_Limit|1|cpu=4,node=1|COMPLETED
10|gone|nlp|9|2026-03-01T10:03:00|None|00:00:00|01:00:00|1||CANCELLED by 5
"""


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, encoding="utf-8"):
    Path("trace").write_text(text if isinstance(text, str) else json.dumps(text), encoding)
    return jobs.from_trace("trace", site.generated("2x4", 8))


def rows(trace):
    """Name, arrival, run time, pods, GPUs, team, priority and time limit."""
    return [
        (j.name, j.submitted, j.duration, j.pods, j.gpus, j.team, j.priority, j.declared_duration)
        for j in trace.jobs
    ]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(SACCT, "utf-8"), (SACCT.replace("\n", "|\r\n"), "utf-16"), (f"$ sacct -P\n{SACCT}{SACCT}", "utf-8")],
    ids=["parsable2", "parsable, from Windows", "two exports that overlap"],
)
def test_sacct_gives_teams_priorities_and_limits(text, encoding):
    trace = read(text, encoding)
    assert rows(trace) == [
        ("7", 0, 86410, 2, 16, "asr", 40, 172800),
        ("8_1", 60, 1800, 4, 8, "nlp", 9, NO_LIMIT),
        ("8_1-run2", 1860, 60, 1, 1, "nlp", 9, 3540),
    ]
    assert re.search(r"\d that used no GPU, \d that never started", trace.remarks[0])


def test_sacct_without_gpus_takes_whole_nodes():
    trace = read("JobIDRaw|Submit|Start|End|NNodes|TimelimitRaw\n1|1780000000|1780000010|1780000070|3|2\n")
    assert rows(trace) == [("1", 0, 60, 3, 24, "simulated", 0, 120)]
    assert "whole nodes" in trace.remarks[0]


def test_swf():
    trace = read(
        "; Version: 2.2\n; Note: a, b; c\n"
        " 1  50 5 100 16 -1 -1 16 300 -1 1 3 7 -1 1 -1 -1 -1\n"
        " 1  50 5  40 16 -1 -1 16 300 -1 2 3 7 -1 1 -1 -1 -1\n"
        " 2  60 0  -1 -1 -1 -1  4  -1 -1 5 3 7 -1 1 -1 -1 -1\n"
        " 3  70 0  20 -1 -1 -1  4  -1 -1 1 3 -1 -1 1 -1 -1 -1\n"
    )
    assert rows(trace) == [
        ("1", 0, 100, 2, 16, "group-7", 0, 300),
        ("3", 20, 20, 1, 4, "simulated", 0, NO_LIMIT),
    ]


def test_helios_and_acme():
    helios = read(
        "job_id,user,vc,gpu_num,node_num,submit_time,duration\n"
        "1,u,vcA,16,2,2020-05-01 00:00:00,90\n2,u,vcA,0,1,2020-05-01 00:00:05,9\n"
    )
    assert rows(helios) == [("1", 0, 90, 2, 16, "vcA", 0, NO_LIMIT)]
    acme = read(
        "job_id,user,node_num,gpu_num,submit_time,start_time,end_time,duration\n"
        "a,ann,1,8,2023-05-01 08:00:00+08:00,2023-05-01 08:01:00+08:00,2023-05-01 00:03:00+00:00,180\n"
        "b,bob,1,8,2023-05-01 08:00:00+08:00,,,0\n"
    )
    assert rows(acme) == [("a", 0, 120, 1, 8, "ann", 0, NO_LIMIT)]


def test_philly_as_a_log_and_as_a_table():
    def attempt(start, end):
        times = {"start_time": start and f"2017-10-01 {start}", "end_time": end and f"2017-10-01 {end}"}
        return times | {"detail": [{"ip": ip, "gpus": ["gpu0", "gpu1"]} for ip in ("m1", "m2")]}

    def job(name, *attempts):
        return {"jobid": name, "vc": "v", "submitted_time": "2017-10-01 01:00:00", "attempts": attempts}

    retried = job("a", attempt("01:00:00", "01:00:30"), attempt(None, None), attempt("02:00:00", "02:01:00"))
    trace = read([retried, job("b"), job("c", attempt("01:00:00", None))])
    assert rows(trace) == [("a", 0, 90, 1, 4, "v", 0, NO_LIMIT)]
    assert "1 that never started, 1 that had not ended" in trace.remarks[0]
    table = read("timestamp,duration,num_gpus,cluster\n2017-10-01 01:00:00,5.0,2,v\n")
    assert rows(table) == [("job-1", 0, 5, 1, 2, "v", 0, NO_LIMIT)]


def kubernetes_job(name, status, priority=None, **spec):
    pod = {"containers": [{"resources": {"limits": {"nvidia.com/gpu": "4"}}}], "priorityClassName": priority}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "namespace": "ml", "creationTimestamp": "2026-01-01T00:00:00Z"},
        "spec": {"template": {"spec": pod}, **spec},
        "status": {"startTime": "2026-01-01T00:01:00Z", **status},
    }


def test_a_dump_of_jobs():
    end = "2026-01-01T00:03:00Z"
    failed = {"conditions": [{"type": "Failed", "status": "True", "lastTransitionTime": end}]}
    items = [
        kubernetes_job(
            "a", {"completionTime": end}, "high", parallelism=4, completions=3, activeDeadlineSeconds=500
        ),
        kubernetes_job("b", failed, "absent"),
        kubernetes_job("c", {}),
        {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 100},
    ]
    trace = read({"kind": "List", "items": items})
    assert rows(trace) == [("ml.a", 0, 120, 3, 12, "ml", 100, 500), ("ml.b", 0, 120, 1, 4, "ml", 0, NO_LIMIT)]
    assert "1 that had not ended" in trace.remarks[0]
    assert "absent have priority 0" in trace.remarks[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SACCT.replace("1-00:00:10", "1-00", 1), r"trace:2: column 7 \(Elapsed\): '1-00' is not a length"),
        (SACCT.replace("Submit", "Eligible"), "trace:1: no column Submit; run sacct -aXDP"),
        ("JobID    Elapsed\n-------- -------\n1       00:01\n", "trace:1: sacct's columns are cut to fit"),
        ("JobID|Submit|Start|Elapsed|NNodes\n1|2026-01-01T00:00|None|00:00|1", "only 1 that never started"),
        ("1 0 0 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1\n2 0 0", "trace:2: 3 fields, where SWF has 18"),
        ("job_id,gpu_num,submit_time,duration\n1,1,01/02/2020 10:00,5", "trace:2: .*day or the month first"),
        ("job_id,gpu_num,submit_time,duration\n1,1,44075.5,5", "'44075.5' is not a date and a time"),
        ([{"jobid": "a", "submitted_time": 3}], "trace: job 1: submitted_time"),
        (kubernetes_job("a", {"conditions": 3}), "trace: Job ml/a: a field has the wrong type"),
    ],
)
def test_bad_histories_are_refused_with_the_place_and_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    "cells",
    [
        ["2020-02-01 13:00:00"],
        ["2020/2/1 13:00"],
        ["01.02.2020 13:00"],
        ["1/2/2020 13:00", "13/2/2020 0:00"],
        ["2/1/2020 1:00:00 PM", "2/13/2020 12:00 AM"],
        ["2020-02-01T14:00:00+01:00"],
    ],
)
def test_times_as_spreadsheets_write_them(cells):
    assert Times(cells).parse(cells[0]) == 1580562000


@pytest.mark.parametrize(
    ("load", "nodes", "gap"), [("50%", 2, 200), ("50%", 4, 100), ("4x", 2, 250), ("4x", 4, 250)]
)
def test_load_changes_the_pace_of_a_trace(load, nodes, gap, capsys):
    Path("trace").write_text("job_id,submission_time,duration,num_gpu\na,0,100,8\nb,1000,100,8\n")
    assert (
        execute(["simulate", "--trace", "trace", "--topology", f"1x{nodes}", "--load", load, "-o", "json"])
        == 0
    )
    out, err = capsys.readouterr()
    assert json.loads(out)["seconds"] == gap + 100
    assert "no effect" not in err
