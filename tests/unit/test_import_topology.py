"""`huddle import topology`, and `huddle simulate --topology` on the same files."""

import json
import re
from collections import defaultdict
from pathlib import Path

import pytest

from huddle_operator.cli.main import execute
from huddle_operator.files.fabrics.hostlists import HostLists
from huddle_operator.files.manifests import parse_objects
from huddle_operator.sandbox.nodes import node
from huddle_operator.sandbox.workloads import job
from tests.unit.planning import plan, run_plan, where, with_meta

#        top
#    s1       s2
#  l1   l2    l3
# 1 2  3 4   5 6
CONF = """\
# Our fabric
switchname=l1 Nodes=n[01-02] LinkSpeed=100  # the old rack
SwitchName = l2 Nodes="n03,n04"
SwitchName=l3 \\
    Nodes=n[05,06]
SwitchName=s1 Switches=l[1-2]
SwitchName=s2 Switches=l3
SwitchName=top Switches=s1, s2
"""
SCONTROL = """\
[me@login ~]$ scontrol show topology
SwitchName=l1 Level=0 LinkSpeed=1 Nodes=n[01-02]
SwitchName=l2 Level=0 LinkSpeed=1 Nodes=n[03-04]
SwitchName=l3 Level=0 LinkSpeed=1 Nodes=n[05-06]
SwitchName=s1 Level=1 LinkSpeed=1 Nodes=n[01-04] Switches=l[1-2]
SwitchName=s2 Level=1 LinkSpeed=1 Nodes=n[05-06] Switches=l3
SwitchName=top Level=2 LinkSpeed=1 Nodes=n[01-06] Switches=s[1-2]
"""
YAML = """\
- {topology: none, flat: true}
- topology: main
  cluster_default: true
  tree:
    switches:
    - {switch: top, children: "s[1-2]"}
    - {switch: s1, children: "l[1-2]"}
    - {switch: s2, children: l3}
    - switch: l1
      nodes: n[01-02]
    - {switch: l2, nodes: "n[03-04]"}
    - {switch: l3, nodes: "n[05-06]"}
"""
TABLE = "Host;Rack;Block;Zone\n" + "".join(f"N0{n};l{(n + 1) // 2};s{1 + n // 5};top\n" for n in range(1, 7))
TREE = {
    "rack": {"l1": "n01 n02", "l2": "n03 n04", "l3": "n05 n06"},
    "block": {"s1": "n01 n02 n03 n04", "s2": "n05 n06"},
    "zone": {"top": "n01 n02 n03 n04 n05 n06"},
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Return the exit code, the Nodes and standard error."""
    monkeypatch.chdir(tmp_path)

    def run(text, nodes=None):
        Path("fabric").write_text(text)
        Path("nodes").write_text(json.dumps({"kind": "List", "items": nodes}))
        code = execute(["import", "topology", "-f", "fabric", *(["-f", "nodes"] if nodes else [])])
        out, err = capsys.readouterr()
        return code, [obj for _, obj in parse_objects(out, "output")], err

    return run


def domains(items):
    found = defaultdict(dict)
    for item in items:
        for key, value in item["metadata"]["labels"].items():
            level = found[key.removeprefix("topology.huddle.dev/")]
            level[value] = f"{level.get(value, '')} {item['metadata']['name']}".strip()
    return found


def ibnetdiscover(hosts, uplinks):
    """`hosts` gives the switches of each adapter's description, and `uplinks` those above each switch."""
    adapters = [(words, switch) for words, switches in hosts.items() for switch in switches.split()]
    text = "#\n# Topology file\n#\n"
    for switch in sorted({*" ".join([*uplinks, *uplinks.values(), *hosts.values()]).split()}):
        text += (
            f'\nvendid=0x2c9\nSwitch\t40 "S-{switch}"\t\t# "MF0;{switch}:MQM8700/U1" enhanced port 0 lid 1\n'
        )
        text += "".join(f'[9]\t"S-{up}"[1]\t\t# "x" lid 2 4xHDR\n' for up in uplinks.get(switch, "").split())
    for n, (words, switch) in enumerate(adapters):
        text += f'\nCa\t1 "H-{n}"\t\t# "{words}"\n[1](ab{n}) \t"S-{switch}"[{n}]\t\t# lid 3 lmc 0 "x"\n'
    return text


@pytest.mark.parametrize("text", [CONF, SCONTROL, YAML, TABLE], ids=["conf", "scontrol", "yaml", "table"])
def test_every_format_gives_the_same_labels(run, text):
    code, items, err = run(text)
    assert (code, domains(items)) == (0, TREE)
    assert "creates a Node for any host" in err
    assert "6 nodes in 3 racks, 2 blocks, 1 zone" in err


@pytest.mark.parametrize(("name", "text"), [("topology.conf", CONF), ("topology.yaml", YAML)])
def test_simulate_takes_the_same_files(run, name, text, capsys):
    Path(name).write_text(text)
    Path("jobs").write_text("job_id,submission_time,duration,num_gpu\na,0,10,48\n")
    assert execute(["simulate", "--topology", name, "--trace", "jobs", "-o", "json"]) == 0
    spread = json.loads(capsys.readouterr().out)["overall"]["spread"]
    assert spread == {"zone": 1, "block": 2, "rack": 3, "node": 6}


def test_huddle_detects_the_labels(run):
    _, items, _ = run(CONF)
    nodes = [node(item["metadata"]["name"], item["metadata"]["labels"]) for item in items]
    gang = plan(*nodes[1:], job("train", 3, annotations={"huddle.dev/required-level": "block"}))["train"]
    assert sorted(where(gang)) == ["n02", "n03", "n04"]


@pytest.mark.parametrize(
    "text",
    [
        "BlockName=a Nodes=n1\nBlockName=b Nodes=n2\nBlockName=c Nodes=n3\nBlockSizes=1,2\n",
        "".join(f"BlockName={b} BlockIndex={n} Nodes=n{n + 1} BlockSize=1\n" for n, b in enumerate("abc"))
        + "AggregatedBlock=a,b BlockIndex=3 Nodes=n[1-2] BlockSize=2\n",
        "- topology: t\n  block:\n    block_sizes: [1, 2]\n    blocks:\n"
        "    - {block: a, nodes: n1}\n    - {block: b, nodes: n2}\n    - {block: c, nodes: n3}\n",
    ],
)
def test_larger_block_sizes_join_consecutive_blocks(run, text):
    expected = {"rack": {"a": "n1", "b": "n2", "c": "n3"}, "block": {"a-x2": "n1 n2", "c-x2": "n3"}}
    assert domains(run(text)[1]) == expected


def test_rails_are_grouped_despite_a_dead_link_a_stray_cable_and_devices_that_are_not_hosts(run):
    hosts = {f"{name} mlx5_0": "a1 a2 a3" for name in ("n1", "n2")} | {"n3 HCA-1": "a2 a3"}
    hosts |= {f"{name} mlx5_0": "b1 b2 b3" for name in ("n4", "n5")} | {"n6 HCA-1": "a1 b2 b3"}
    hosts |= {
        "localhost HCA-1": "a1 b1",
        "MT4129 ConnectX7   Mellanox Technologies": "a1",
        "ufm-1 mlx5_0": "s1",
    }
    hosts |= {"Mellanox Technologies Aggregation Node": "s1 s2"}
    code, items, err = run(
        ibnetdiscover(hosts, dict.fromkeys(["a1", "a2", "a3", "b1", "b2", "b3", "idle"], "s1 s2"))
    )
    assert code == 0
    assert domains(items) == {
        "rack": {"a1": "n1 n2 n3", "b1": "n4 n5 n6"},
        "block": {"s1": "n1 n2 n3 n4 n5 n6"},
    }
    for said in ("not a tree", "n3 (put in a1)", "n6 (put in b1)", "3 adapters", "ufm-1"):
        assert said in err


def test_only_the_clusters_nodes_are_printed(run):
    addressed = node("ip-1") | {"status": {"addresses": [{"type": "Hostname", "address": "N03"}]}}
    code, items, err = run(CONF, [node("n01"), node("n02.example.com"), addressed, node("cpu1")])
    assert (code, domains(items)["rack"]) == (0, {"l1": "n01 n02.example.com", "l2": "ip-1"})
    assert "3 hosts with no node: n04, n05, n06" in err
    assert "does not place 1 node: cpu1" in err
    assert all(set(item) == {"apiVersion", "kind", "metadata"} for item in items)


def test_labels_that_huddle_would_not_detect_are_reported(run):
    nodes = [node(name, {"nvidia.com/gpu.clique": "c"}) for name in ("n01", "other")]
    assert "more nodes have nvidia.com/gpu.clique" in run(CONF, nodes)[2]


def test_domains_stay_apart_and_their_labels_are_valid(run):
    racks = ["r 1", "r-1", "架", "x" * 70 + "a", "x" * 70 + "b", "007", "no"]
    table = "host,pod,leaf\n" + "".join(f"{p}{n},{p},{r}\n" for p in "ab" for n, r in enumerate(racks))
    values = domains(run(table)[1])["rack"]
    assert len(values) == 14
    assert all(re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", value, re.ASCII) for value in values)


def test_a_table_may_end_with_its_hosts_and_be_pasted_from_markdown(run):
    _, items, err = run("```csv\nblock,rack,host\né,r1,a\ne\u0301,r1,b\né,R1,c\n```\n")
    assert domains(items)["rack"] == {"r1": "a b", "R1": "c"}
    assert "spelt two ways: 'R1' and 'r1'" in err


def test_host_lists_keep_their_zeros():
    assert HostLists().expand("r[1-2]n[09-10]-ib,x[8-10]") == [
        *("r1n09-ib", "r1n10-ib", "r2n09-ib", "r2n10-ib"),
        *("x8", "x9", "x10"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SwitchName=a Nodes=n[0-999999999999]", "fabric:1: with 'n[0-999999999999]', the file lists over"),
        ("SwitchName=a Nodes=" + "n[0-99]" * 20, "the file lists over 1,000,000 names"),
        ("SwitchName=a Nodes=" + "n" * 9999 + "[1-99999]", "a name of over 253 characters"),
        ("\nSwitchName=a Nodes=n[4-1]", "fabric:2: '4-1' is not a number or a rising range"),
        ("SwitchName=a Nodes=n[0-100000]", "there are over 100,000 hosts"),
        ("SwitchName=a Nodes=n[1-4", "a bracket with no partner"),
        ("SwitchName=a Node=n1", "fabric:1: 'Node' is not a key"),
        ("SwitchName=a Switches=b", "the switch 'b' is not defined"),
        ("SwitchName=a Switches=b\nSwitchName=b Switches=a", "a loop of switches"),
        ("SwitchName=a Nodes=n1\nSwitchName=a Nodes=n2", "fabric:2: 'a' is also at fabric:1"),
        ("SwitchName=a", "names no host"),
        ("SwitchName=a Nodes=n_1", "'n_1' cannot be a Node's name"),
        ("BlockName=a Nodes=n1\nBlockSizes=4,12", "fabric:2: the block size 12 is not 4 times"),
        ("RingName=a Nodes=n1", "a ring has no levels"),
        (YAML.replace("true", "false") + "- {topology: b, block: {blocks: []}}", "may be 'main' or 'b'"),
        ("host,leaf,pod\na,1,x\nb,2,x\nc,3,y\n", "fabric:1: each leaf is within one pod"),
        ('Ca\t1 "H-1"\t\t# "n1 HCA-1"\n', "there is no switch"),
        ('Switch\t8 "S-1"\t# "a"\n[1]\t"H-2"[1]\n', "fabric:2: 'H-2' has no record"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files_are_refused_with_the_place_and_the_cause(run, text, message):
    code, items, err = run(text)
    assert (code, items) == (2, [])
    assert message in err


def test_a_host_that_may_be_two_nodes_or_none_is_refused(run):
    assert "'n01' may be any of n01.a, n01.b" in run(CONF, [node("n01.a"), node("n01.b")])[2]
    assert "no host matches a node" in run(CONF, [node("other")])[2]


def test_plan_lays_imported_labels_over_the_nodes(run):
    _, imported, _ = run(CONF)
    stale = {"topology.huddle.dev/level-4": "old", "topology.huddle.dev/rack": "old"}
    nodes = [with_meta(node(name), labels=stale) for name in ("n02", "n03", "n04")]
    train = job("train", 2, annotations={"huddle.dev/required-level": "rack"})
    _, result, errors = run_plan(*imported, *nodes, train)
    assert where(result["gangs"][0]) == ["n03", "n04"]
    assert "topology.huddle.dev/level-4" not in result["gangs"][0]["spread"]
    assert "labels of 3 nodes that the cluster lacks: n01, n05, n06" in errors
