"""Parts of GPUs that pods claim through DRA count towards their teams, before they are allocated and after."""

import pytest

from huddle_operator.sandbox import dra
from huddle_operator.sandbox.dra import GPU_DRIVER, claim_template, claiming, device, request
from huddle_operator.sandbox.workloads import job
from tests.unit.planning import plan, running, tree, where
from tests.unit.test_dra import CLASSES, GPU, user_of
from tests.unit.test_teams import of, team

NODE = "b1-r1-n1"


def mig_node(gpus):
    """Each GPU can be used whole, or as two halves."""

    def part(gpu, name, kind, memory):
        drawn = [{"counterSet": f"gpu-{gpu}", "counters": {"memory": {"value": memory}}}]
        return device(f"{name}-{gpu}", {"type": kind}, consumesCounters=drawn)

    sorts = (("whole", "gpu", "80Gi"), ("left", "mig", "40Gi"), ("right", "mig", "40Gi"))
    parts = [part(gpu, *sort) for gpu in range(gpus) for sort in sorts]
    counters = [{"name": f"gpu-{gpu}", "counters": {"memory": {"value": "80Gi"}}} for gpu in range(gpus)]
    published = dra.resource_slice(NODE, GPU_DRIVER, parts, sharedCounters=counters)
    return [*CLASSES, dra.device_class("mig", f"{GPU}.type == 'mig'"), *tree([1], gpus=0), published]


def halves(name, pods):
    template = claim_template(name, request("gpu", "mig"))
    return [of("a", template), of("a", job(name, pods, **claiming(name)))]


def test_gangs_that_ask_for_mig_devices_are_held_to_a_limit_on_gpus():
    gangs = plan(
        *mig_node(4), team("a", limit=2), *halves("first", 3), *halves("second", 2), *halves("third", 1)
    )
    assert where(gangs["first"]) and where(gangs["third"])
    assert gangs["second"]["message"].startswith(
        "needs 1 nvidia.com/gpu; team a has a limit of 2, and uses 1.5"
    )


@pytest.mark.parametrize("allocated", [True, False])
def test_a_placed_pod_counts_for_its_mig_device(allocated):
    placed = user_of("old", NODE, "left-0") if allocated else [running("old", NODE, **claiming("new"))]
    gang = plan(*mig_node(2), team("a", limit=1), *(of("a", each) for each in placed), *halves("new", 2))[
        "new"
    ]
    assert gang["reason"] == "OverLimit" and "uses 0.5" in gang["message"]


def test_a_share_of_a_gpu_counts_for_what_it_asks():
    shared = device(
        "gpu-0", {"type": "gpu"}, capacity={"memory": {"value": "80Gi"}}, allowMultipleAllocations=True
    )
    cluster = [*CLASSES, *tree([1], gpus=0), dra.resource_slice(NODE, GPU_DRIVER, [shared])]
    quarter = claim_template("t", request(capacity={"requests": {"memory": "20Gi"}}))
    gang = plan(*cluster, team("a", limit="500m"), of("a", quarter), of("a", job("j", 3, **claiming("t"))))[
        "j"
    ]
    assert gang["message"].startswith("needs 0.75 nvidia.com/gpu; team a has a limit of 0.5")


def test_a_guarantee_of_gpus_is_taken_back_from_mig_devices_and_for_them():
    whole = [of("a", claim_template("t", request())), of("a", job("j", 1, **claiming("t")))]
    for taker, lent in ((whole, "left-0"), (halves("j", 1), "whole-0")):
        borrower = [of("b", each) for each in user_of("borrower", NODE, lent)]
        gang = plan(*mig_node(1), team("a", 1), *borrower, *taker)["j"]
        assert [victim["cause"] for victim in gang["victims"]] == ["Reclaimed"]
