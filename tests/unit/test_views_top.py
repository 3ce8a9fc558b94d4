"""`huddle top` on files."""

import pytest

from huddle_operator.api import names
from huddle_operator.read.selectors import REQUIRED
from huddle_operator.sandbox.device_plugins import HAMI, card_node
from huddle_operator.sandbox.nodes import BLOCK, HOST, RACK, node, position, tree, tree_names
from huddle_operator.sandbox.workloads import job, pod
from tests.cluster.harness import custom
from tests.unit.planning import with_meta
from tests.unit.test_dra import dra_nodes, user_of
from tests.unit.test_views import huddle, running

__all__ = ["huddle"]

TWO_RACKS = ("b1-r1-n1", "b1-r2-n1")


def share(name, on, percent, card=0):
    """A running pod with a share of one of a HAMi node's cards."""
    granted = {"hami.io/vgpu-devices-allocated": f"{on}-{card},NVIDIA,1000,{percent}:;"}
    return pod(name, gpus=1, nodeName=on, annotations=granted)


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
    rows = huddle.rows(objects, "top")
    assert rows[0] == "DOMAIN NODES FREE NODES GPUS FREE USED RESERVED HELD DOWN"
    assert rows[1] == "cluster 8 3 64 28 12 8 8 8 ####-------........."
    assert rows[2].startswith("block b1 4 0 32 4 12 8 0 8 ")
    assert "HELD: kept for a gang that has waited too long" in rows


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


def placed_by_another(name, *nodes, **options):
    """The pods of a Job that never had a gate."""
    labels = {"batch.kubernetes.io/job-name": name}
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name, "controller": True}
    pods = [pod(f"{name}-{i}", nodeName=on, labels=labels, **options) for i, on in enumerate(nodes)]
    return [with_meta(each, ownerReferences=[owner]) for each in pods]


def scattered(huddle, objects):
    """By job: the racks that it uses, needs and could have now."""
    jobs = huddle.json(objects, "top")["scatteredJobs"]
    return {j["name"]: (j["spread"][RACK], j["least"][RACK], (j["tighterNow"] or {}).get(RACK)) for j in jobs}


def test_scattered_jobs_are_listed_whoever_placed_them(huddle):
    # b1-r1: [wide][far]   b1-r2: [wide][ ]   b2-r1: [tight][tight]   b2-r2: [wide][far]
    objects = [
        *tree(2, 2, 2),
        *placed_by_another("wide", "b1-r1-n1", "b1-r2-n1", "b2-r2-n1"),
        *running("far", "b1-r1-n2", "b2-r2-n2"),
        *placed_by_another("tight", "b2-r1-n1", "b2-r1-n2"),
    ]
    top = huddle.json(objects, "top")
    assert top["multiNodeJobs"] == 3
    assert top["scatteredJobs"][0] == {
        "namespace": "default",
        "name": "wide",
        "kind": "Job",
        "gated": False,
        "pods": 3,
        "gpus": 24,
        "spread": {BLOCK: 2, RACK: 3, HOST: 3, names.HOSTNAME: 3},
        "least": {BLOCK: 1, RACK: 2, HOST: 3, names.HOSTNAME: 3},
        "tighterNow": {BLOCK: 1, RACK: 2, HOST: 3, names.HOSTNAME: 3},
    }
    assert top["scatteredJobs"][1]["gated"]
    assert huddle.rows(objects, "top")[-4:] == [
        "Scattered: 2 of 3 multi-node jobs, with 40 GPUs. A tighter place is free now for 2.",
        "JOB GPUS BLOCKS RACKS NODES FREE NOW",
        "default/wide 24 2 (needs 1) 3 (needs 2) 3 1 block, 2 racks, 3 nodes",
        "default/far 16 2 (needs 1) 2 (needs 1) 2 1 block, 2 racks, 2 nodes",
    ]


@pytest.mark.parametrize(
    "obstacle", ["none", "busy", "cordoned", "tainted", "other pool", "reserved", "no CPU"]
)
def test_a_tighter_place_is_one_that_the_job_could_use(huddle, obstacle):
    # r1: [job][?]   r2: [job][busy]
    nodes = [node(name, position(name) | {"pool": "a"}) for name in tree_names(1, 2, 2)]
    objects = [*nodes, *placed_by_another("job", "b1-r1-n1", "b1-r2-n1", resources={"cpu": "100"})]
    objects += {
        "busy": [pod("other", gpus=1, nodeName="b1-r1-n2")],
        "no CPU": [pod("other", gpus=0, resources={"cpu": "200"}, nodeName="b1-r1-n2")],
        "reserved": [custom("Reservation", "theirs", nodeNames=["b1-r1-n2"], namespaces=["ml"])],
    }.get(obstacle, [])
    nodes[1]["spec"]["unschedulable"] = obstacle == "cordoned"
    nodes[1]["spec"]["taints"] = [{"key": "theirs", "effect": "NoSchedule"}] * (obstacle == "tainted")
    nodes[1]["metadata"]["labels"]["pool"] = "b" if obstacle == "other pool" else "a"
    objects.append(pod("busy", nodeName="b1-r2-n2"))
    assert scattered(huddle, objects) == {"job": (2, 1, 1 if obstacle == "none" else None)}


def test_a_job_is_not_scattered_by_what_it_cannot_help(huddle):
    apart = {"labelSelector": {"matchLabels": {"batch.kubernetes.io/job-name": "apart"}}}
    repel = {"requiredDuringSchedulingIgnoredDuringExecution": [apart | {"topologyKey": names.HOSTNAME}]}
    objects = [
        *tree(1, 3, 2),
        *placed_by_another("large", "b1-r1-n1", "b1-r1-n2", "b1-r2-n1"),
        with_meta(placed_by_another("large", "b1-r3-n1", gpus=0)[0], name="launcher"),
        *placed_by_another("apart", "b1-r3-n1", "b1-r3-n2", gpus=1, affinity={"podAntiAffinity": repel}),
    ]
    assert huddle.rows(objects, "top")[-1] == "Scattered: none of 2 multi-node jobs."
    objects += placed_by_another("small", "b1-r3-n1", "b1-r3-n2", gpus=1)
    (small,) = huddle.json(objects, "top")["scatteredJobs"]
    assert [small[each][names.HOSTNAME] for each in ("spread", "least", "tighterNow")] == [2, 1, 1]


def test_a_gang_is_judged_by_its_own_selectors(huddle):
    nodes = [node(name, position(name) | {"pool": name[3:]}) for name in tree_names(1, 2, 2)]
    objects = running("gang", *TWO_RACKS)
    assert scattered(huddle, nodes + objects) == {"gang": (2, 1, 1)}
    pools = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["r1-n1", "r2-n1"]}]}
    for each in objects[1:]:
        each["spec"]["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [pools]}}}
    assert scattered(huddle, nodes + objects) == {}


def test_device_claims_and_shares_of_cards_are_judged_too(huddle):
    users = [user_of(f"dra-{i}", on, *(f"gpu-{n}" for n in range(8))) for i, on in enumerate(TWO_RACKS)]
    for user, _ in users:
        user["metadata"]["labels"][names.GANG] = "dra"
    assert scattered(huddle, [*dra_nodes([2, 2]), *users[0], *users[1]]) == {"dra": (2, 1, 1)}

    # Each node has two cards, and a card holds one share of 60%.
    pods = [with_meta(share(f"p{i}", on, 60), labels={names.GANG: "s"}) for i, on in enumerate(TWO_RACKS)]
    pods.append(with_meta(share("p2", TWO_RACKS[0], 60, card=1), labels={names.GANG: "s"}))
    (job,) = huddle.json([*(card_node(HAMI, n) for n in tree_names(1, 2, 2)), *pods], "top")["scatteredJobs"]
    assert (job["gpus"], job["least"][names.HOSTNAME], job["tighterNow"][RACK]) == (1.8, 2, 1)
