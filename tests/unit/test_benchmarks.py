"""A quick run of the benchmarks on made-up data, and the rules that Huddle is compared with."""

import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks import planners
from benchmarks.__main__ import main, write
from huddle_operator.simulate import kueue
from huddle_operator.simulate.site import generated

#: Two blocks whose racks have 2, 2, 2, 2 and 5, 4 free nodes: the tighter block needs more racks.
CASE = {
    "pods": 8,
    "optimum": [1, 2],
    "kueue": [1, 4],
    "gke": [1, 4],
    "tree": [["110"] * 4, ["11111", "1111"]],
}
FIRST_FREE = """
import kubernetes.client
from kubernetes.utils.quantity import parse_quantity

def calculate_pods_assignment(nodes, pods):
    return [i for i, node in enumerate(nodes) if node["gpu"]][: len(pods)]
"""


def test_kueues_rule_takes_the_roomiest_and_then_the_tightest() -> None:
    site = generated("1x4", 8)
    tree, room_for = site.cluster.tree(site.levels), np.array([3, 3, 2, 1])
    assert kueue.place(tree, room_for, 7) == {0: 3, 1: 3, 3: 1}
    assert kueue.place(tree, room_for, 10) is None


def test_blind_packing_fills_the_fullest_nodes() -> None:
    site = generated("2x2", 8)
    assert planners.blind(site.cluster.tree(site.levels), np.array([8, 1, 0, 3]), 5) == {1: 1, 3: 3, 0: 1}


def test_a_quick_run_writes_each_section(tmp_path: Path) -> None:
    hosts = (f"h{n},P{8 + n // 16},S{n // 8}" for n in range(32))
    files = {
        "peer-placements.jsonl": json.dumps(CASE),
        "lingjun/topo.csv": "\n".join(["ip,PSW,ASW", *hosts]),
        "itp/cluster02.csv": "job_id,submission_time,duration,num_gpu\na,0,60,16\nb,30,60,1",
        "gke.txt": FIRST_FREE,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    names = ["peers", "speed", "shapes", "itp", "replays", "holds", "preemption"]
    flags = {"--data": tmp_path, "--gke-script": tmp_path / "gke.txt", "--write": tmp_path / "page.md"}
    assert main([*(f"{flag}={path}" for flag, path in flags.items()), "--quick", "--only", *names]) == 0
    page = (tmp_path / "page.md").read_text()
    assert [name for name in names if f"--only {name} --quick" in page] == names
    assert "| Huddle | 1 of 1 | +0% |" in page and "| Kueue's rule | 0 of 1 | +100% |" in page
    assert "gives the recorded result in 1" in " ".join(page.split())


def test_a_section_with_no_input_says_so_and_keeps_its_figures(
    tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    page = tmp_path / "page.md"
    write(page, "peers", "old figures")
    assert main(["--only", "peers", "itp", "--write", str(page)]) == 0
    assert capsys.readouterr().out.count("Skipped: it needs `--data`") == 2
    assert "old figures" in page.read_text()


def test_writing_a_section_leaves_the_rest_of_the_page(tmp_path: Path) -> None:
    page = tmp_path / "page.md"
    page.write_text("top\n<!-- a -->\nold\n<!-- end of a -->\nbottom\n")
    write(page, "a", "new")
    write(page, "b", "added")
    assert (
        page.read_text()
        == "top\n<!-- a -->\nnew\n<!-- end of a -->\nbottom\n\n<!-- b -->\nadded\n<!-- end of b -->\n"
    )
