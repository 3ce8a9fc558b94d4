"""Tables, traces and topologies."""

from pathlib import Path

import pytest

from huddle_operator.errors import InputError
from huddle_operator.files import traces
from huddle_operator.files.tables import Table
from huddle_operator.files.traces import Host, OpenbNode, OpenbPod, Topology, TraceJob, parse_trace
from huddle_operator.offline.histories import read_trace

HEADER = "job_id,submission_time,duration,num_gpu\n"
SEMICOLONS = HEADER.replace(",", ";")
JOBS = HEADER + "a,1200,7.5,8\nb,1300,60,1\n"
TREE = "host,block,rack\nh1,b1,r1\nh2,b1,r2\nh3,b2,r1\n"


@pytest.mark.parametrize(
    "text",
    [
        JOBS,
        JOBS.replace(",", "\t"),
        JOBS.replace(",", " , "),
        "sep=;\n" + JOBS.replace(",", ";"),
        "Jobs, all of March\n,,,\n" + JOBS.replace("\nb", "\n\n,,,\nb"),
        JOBS.replace("\nb", f"\n{HEADER}b"),
        ",Num GPU,Job ID,Owner,DURATION,submission-time,\n,8,a,x,7.5,1200,\n,1.0,b,,60,1300,\n",
        SEMICOLONS + "a;1.200;7,5;8\nb;1 300;60;1\n",
        HEADER + 'a,"1,200",7.5,8\nb,1.3E3,60,1',
    ],
)
def test_ordinary_variants_give_the_same_jobs(text: str) -> None:
    table = parse_trace(text, "f")
    assert traces.format_of(table) == "itp"
    assert traces.itp_jobs(table) == [TraceJob("a", 1200, 7.5, 8), TraceJob("b", 1300, 60, 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SEMICOLONS + "a;1.200;7;8", r"f:2: column 2 \(submission_time\): '1.200' may be 1.2 or 1200"),
        (JOBS + "c,1,soon,1", r"f:4: column 3 \(duration\): 'soon' is not a number"),
        (JOBS + "c,1,-1,1", "f:4: .* is negative"),
        (JOBS + "c,1,1,0.5", "f:4: .* not a whole number"),
        (JOBS + "c,1,1", "f:4: column 4 .* empty"),
        (JOBS + "c,1,7,5,1", "f:4: 5 cells, but the header on line 1 has 4"),
        (JOBS + "Total,1,1,1", "f:4: .* totals"),
        (JOBS.replace("a,", '"a,'), "f:2: a quote is not closed"),
        ("job_id,duration,num_gpu\na,1,1", "f:1: no column submission_time"),
        (HEADER, "f:1: no rows"),
        ("\n", "f: the file is empty"),
    ],
)
def test_a_fault_names_its_line_column_and_cause(text: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        traces.itp_jobs(parse_trace(text, "f"))


def test_openb_pods() -> None:
    table = parse_trace(
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,"
        "scheduled_time\np,500,64,1,250,T4|A10,be,PENDING,3,9,\n",
        "f",
    )
    assert traces.format_of(table) == "openb-pods"
    assert traces.openb_pods(table) == [
        OpenbPod("p", 500, 64, 1, 250, ("T4", "A10"), "BE", "Pending", 3, 9, None)
    ]


def test_openb_nodes_saved_by_excel(tmp_path: Path) -> None:
    (file := tmp_path / "f").write_bytes(
        "sn;cpu_milli;memory_mib;gpu;model\r\né;1;2;8;T4\r\nb;3;4;0".encode("cp1252")
    )
    table = read_trace(str(file))
    assert isinstance(table, Table)
    assert traces.format_of(table) == "openb-nodes"
    assert traces.openb_nodes(table) == [OpenbNode("é", 1, 2, 8, "T4"), OpenbNode("b", 3, 4, 0, "")]


@pytest.mark.parametrize(
    "text",
    [
        TREE,
        "Hall 2, as built\n\n" + TREE.replace(",", ";"),
        TREE.replace("block,rack", "Block , RACK"),
        TREE.replace("rack", "rack,Notes").replace("r2", "r2,new"),
    ],
)
def test_topology(text: str) -> None:
    hosts = Host("h1", ("b1", "r1")), Host("h2", ("b1", "r2")), Host("h3", ("b2", "r1"))
    assert traces.topology(parse_trace(text, "f")) == Topology(("block", "rack"), hosts)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TREE + "h1,b2,r2", "f:5: .* 'h1' is also on line 2"),
        (TREE + "h4,,r2", r"f:5: column 2 \(block\): the cell is empty"),
        (TREE.partition("\n")[2], "f:1: .* add a header"),
        (JOBS, "columns of itp"),
    ],
)
def test_a_bad_topology_is_refused(text: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        traces.topology(parse_trace(text, "f"))
