"""`huddle top` on files."""

from huddle_operator.sandbox.nodes import node, tree
from huddle_operator.sandbox.workloads import job, pod
from tests.cluster.harness import custom
from tests.unit.test_views import huddle, running

__all__ = ["huddle"]


def test_every_gpu_is_free_used_held_or_down(huddle):
    # b1-r1: [full][half]   b1-r2: [reserved][cordoned]   b2-r1: [held][ ]   b2-r2: [ ][reserved next year]
    nodes = tree(2, 2, 2)
    nodes[3]["spec"]["unschedulable"] = True
    starving = job("big", 8)
    starving["metadata"]["uid"] = "big"
    record = custom("Gang", "big", id="Job/big/big", workload={"kind": "Job", "name": "big"})
    objects = [
        *nodes,
        node("cpu-only", gpus=0),
        *running("a", "b1-r1-n1"),
        pod("half", gpus=4, nodeName="b1-r1-n2"),
        custom("Reservation", "now", nodeNames=["b1-r2-n1"], namespaces=["ml"]),
        custom(
            "Reservation", "later", nodeNames=["b2-r2-n2"], namespaces=["ml"], start="2027-01-01T00:00:00Z"
        ),
        starving,
        record | {"status": {"phase": "Waiting", "heldNodes": ["b2-r1-n1"]}},
    ]
    top = huddle.json(objects, "top")
    assert top["cluster"] == {
        "nodes": 8,
        "freeNodes": 3,
        "total": 64,
        "free": 28,
        "used": 12,
        "held": 16,
        "down": 8,
    }
    assert [(each["path"], each["free"]) for each in top["domains"]] == [
        *(("b1", 4), ("b1/b1-r1", 4), ("b1/b1-r2", 0)),
        *(("b2", 24), ("b2/b2-r1", 8), ("b2/b2-r2", 16)),
    ]
    largest = {level["name"]: level["largestGang"] for level in top["levels"]}
    assert list(largest) == ["block", "rack", "host", "node"]
    assert largest["block"] == {"nodes": 3, "domain": "b2"}
    assert largest["rack"] == {"nodes": 2, "domain": "b2/b2-r2"}
    assert top["gangsWaiting"] == 1
    assert top["heldFor"] == {"reserved": 8, "waiting": 8, "placed": 0, "backup": 0, "spare": 0}
    assert "HELD GPUs: 8 idle in reservations, 8 kept for gangs that have waited too long" in huddle.rows(
        objects, "top"
    )
    assert "cluster 8 3 64 28 12 16 8 ####-------........." in huddle.rows(objects, "top")


def test_levels_that_would_not_fit_a_screen_are_left_to_a_flag(huddle):
    nodes = tree(2, 30, 2)
    assert "60 racks not shown; --level rack lists them all" in huddle.rows(nodes, "top")
    assert sum(row.startswith("rack b") for row in huddle.rows(nodes, "top", "--level", "rack")) == 60
    assert sum(row.startswith("node b") for row in huddle.rows(nodes, "top", "--level", "node")) == 120
    assert "did you mean rack?" in huddle.text(nodes, "top", "--level", "rak", code=2)


def test_a_flat_cluster_with_no_gpus_is_counted_in_cpus_with_the_freest_first(huddle):
    objects = [node(f"n{i}", gpus=0, resources={"cpu": "4"}) for i in range(60)]
    objects += [pod(f"p{i}", gpus=0, resources={"cpu": "500m"}, nodeName=f"n{i}") for i in range(59)]
    rows = huddle.rows(objects, "top")
    assert "CPUS" in rows[0]
    assert rows[1].startswith("cluster 60 1 240 210.5 29.5 ")
    assert rows[2].startswith("node n59 ")
    assert "12 nodes not shown; --level node lists them all" in rows
