"""The plan that shadow mode makes for a job that another scheduler has placed."""

from pathlib import Path

import pytest

from huddle_operator.api import names
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.shadow import as_if_gated
from huddle_operator.files.manifests import read_objects
from huddle_operator.read.selectors import REQUIRED
from huddle_operator.sandbox.nodes import RACK, tree
from huddle_operator.sandbox.workloads import job
from tests.unit.planning import with_meta
from tests.unit.test_views import huddle
from tests.unit.test_views_top import placed_by_another

__all__ = ["huddle"]

ONE_NODE = {"key": names.HOSTNAME, "operator": "In", "values": ["b1-r1-n1"]}
ONE_RACK = {"key": RACK, "operator": "In", "values": ["b1-r1"]}


def requiring(*tests):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": tests}]}}}}


@pytest.mark.parametrize(
    ("spec", "labels", "allowed"),
    [
        (requiring(ONE_NODE), {}, 4),
        (requiring(ONE_NODE, ONE_RACK), {}, 2),
        ({"nodeSelector": {names.HOSTNAME: "b1-r1-n1"}}, {}, 4),
        ({"nodeSelector": {RACK: "b1-r1"}}, {}, 2),
        ({"nodeSelector": {RACK: "b1-r1"}}, {"kueue.x-k8s.io/podset": "main"}, 4),
    ],
)
def test_the_other_schedulers_pins_are_dropped_and_the_users_rules_are_kept(spec, labels, allowed):
    (pod,) = placed_by_another("train", "b1-r1-n1", **spec)
    pod = with_meta(pod, namespace="ml", uid="u", labels=pod["metadata"]["labels"] | labels)
    cache = ClusterCache(shadow=True)
    for obj in (*tree(1, 2, 2), with_meta(job("train", 1, gates=()), namespace="ml", uid="train"), pod):
        cache.apply(obj)
    cache.refresh(0)
    (planned,) = as_if_gated(cache, [cache.pods["u"]], {"u": pod}, 0).gang.pods
    usable = cache.cluster.where(bool)
    for rule in planned.shape.node_rules:
        usable &= rule.nodes(cache.cluster)
    assert (planned.fixed, usable.sum()) == ("", allowed)


def test_a_stored_comparison_is_explained_while_some_of_its_pods_are_gone(huddle):
    ((_, gang),) = read_objects([str(Path(__file__).parents[1] / "stored" / "shadow-gang.yaml")])
    objects = [with_meta(job("train", 2, gates=()), uid="train"), *placed_by_another("train", "b1-r1-n1")]
    objects = [*tree(1, 1, 2), gang, *(with_meta(obj, namespace="ml") for obj in objects)]
    assert huddle.json(objects, "explain", "ml/train")["shadow"] == gang["status"]["shadow"]
    rows = huddle.rows(objects, "explain", "ml/train")
    assert rows[0] == "ml/train: Bound (Shadow)"
    assert rows[-2:] == ["Huddle's plan 1 rack n1, n2", "where it went 2 racks n1, n3"]
