"""The cache learns from gangs that end, and a stored history is used again."""

import math
from pathlib import Path

import pytest

from huddle_operator.api import names
from huddle_operator.cache.history import KEY, pack, unpack
from huddle_operator.errors import InputError
from huddle_operator.files.manifests import read_objects
from huddle_operator.gangs.records import GangRecord
from huddle_operator.sandbox.workloads import job, pod
from huddle_placement.model.history import PastRun
from tests.unit.planning import plan, run_plan, tree, where, with_meta
from tests.unit.test_cache import cache_with_node, job_and_pod

((_, STORED),) = read_objects([str(Path(__file__).parents[1] / "stored" / "history.yaml")])
GPU = "nvidia.com/gpu"


def test_a_gang_that_ends_is_learnt_from_once():
    cache = cache_with_node()
    marks = {names.RELEASED_GATE: names.GATE, names.DURATION: "1h"}
    owner, its_pod = job_and_pod("train", nodeName="n1", annotations=marks)
    its_pod["spec"].pop("schedulingGates", None)
    for now, phase in ((0, "Running"), (600, "Succeeded"), (700, "Succeeded")):
        cache.apply(owner)
        cache.apply(its_pod | {"status": {"phase": phase, "startTime": "1970-01-01T00:00:00Z"}})
        cache.refresh(now)
    assert cache.learner.history.tenants["ml"].runs == (PastRun(GPU, 8, 600, 3600),)


@pytest.mark.parametrize(("takes_over", "runs"), [(300, 1), (600, 0)])
def test_a_new_leader_does_not_learn_again_from_a_run_that_the_last_one_stopped(takes_over, runs):
    cache = cache_with_node()
    owner, its_pod = job_and_pod("train", nodeName="n1", annotations={names.RELEASED_GATE: names.GATE})
    its_pod["spec"].pop("schedulingGates", None)
    cache.apply(its_pod | {"status": {"phase": "Running", "startTime": "1970-01-01T00:00:00Z"}})
    for now in (0, 300, 600):
        cache.apply(owner | {"spec": owner["spec"] | {"suspend": now == 600}})
        for key in cache.gang_states if now == takes_over else ():
            cache.records[key] = GangRecord()
            cache.touch(key)
        cache.refresh(now)
    assert sum(len(tenant.runs) for tenant in cache.learner.history.tenants.values()) == runs


def test_a_stored_history_keeps_its_meaning():
    history = unpack(STORED)
    assert history.tenants["ml"].runs[-2:] == (
        PastRun(GPU, 64, 600, 1200),
        PastRun(GPU, 64, math.inf, math.inf),
    )
    assert (history.run_times("ml", 100), history.moves) == (([0.5] * 5, 100), {"ml/small": 1.8e9})
    assert unpack({"data": {KEY: pack(history)}}).tenants["ml"].runs == history.tenants["ml"].runs
    with pytest.raises(InputError, match=r"huddle-history: data\.history: damaged"):
        unpack({"data": {KEY: "nonsense"}})


def test_plan_uses_the_history_and_the_annotations():
    nodes = tree([4, 4], [2, 2])
    train = job("train", 4, annotations={names.SLOWDOWN: "block=10%,rack=3%"})
    learnt = plan(*nodes, train, STORED)["train"]
    assert ({node[:2] for node in where(learnt)}, learnt["optimal"]) == ({"b2"}, False)
    assert "it would be tighter in b1" in learnt["message"]
    assert plan(*nodes, job("train", 4), STORED)["train"]["optimal"]


@pytest.mark.parametrize(("text", "cause"), [("block=10", "such as block=10%"), ("row=1%", "is not a level")])
def test_a_bad_slowdown_names_its_cause(text, cause):
    message = plan(*tree([2]), pod("p", annotations={names.SLOWDOWN: text}))["p"]["message"]
    assert names.SLOWDOWN in message and cause in message


def test_plan_reports_a_move_with_its_gain():
    marks = {names.RELEASED_GATE: names.GATE, names.SLOWDOWN: "block=10%", names.RESTART_COST: "6m"}
    owner, first = job_and_pod("train", nodeName="b1-r1-n1", annotations=marks)
    owner["spec"] |= {"completions": 2, "parallelism": 2}
    first["spec"].pop("schedulingGates", None)
    index = {"batch.kubernetes.io/job-completion-index": "1"}
    second = with_meta(first, name="train-1", uid="train-1", labels=index)
    second["spec"] = first["spec"] | {"nodeName": "b2-r1-n1"}
    (move,) = run_plan(*tree([2], [1]), owner, first, second)[1]["moves"]
    assert move["to"]["nodes"] == ["b1-r1-n1", "b1-r1-n2"] and move["savesGpuHours"] > 0
