"""What a release has stored keeps its meaning, and the docs keep up with the code."""

import random
from pathlib import Path

from huddle_operator.api import reference
from huddle_operator.api.crds import custom_resources
from huddle_operator.api.gang import MAX_ASSIGNMENT_BYTES, Entry, pack, unpack
from huddle_operator.control.stopping.switches import Target
from huddle_operator.files.manifests import read_objects
from huddle_operator.gangs.records import gang_key, record_from
from huddle_operator.kube.resources import JOBS
from huddle_operator.read.suspension import switch_of
from huddle_operator.read.workloads.table import BUILT_IN
from tests.unit.planning import run_plan

ROOT = Path(__file__).parents[2]
STORED = [obj for _, obj in read_objects([str(ROOT / "tests" / "stored" / "v1alpha1.yaml")])]
((_, TEAM),) = read_objects([str(ROOT / "tests" / "stored" / "teams.yaml")])


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return str(whole) in (str(part), f"{part}.0")  # a quantity may be written as a number


def test_every_kind_loads_whole():
    for model in custom_resources():
        samples = [obj for obj in (*STORED, TEAM) if obj["kind"] == model.__name__]
        assert samples, model
        for obj in samples:
            assert contains(
                model.parse(obj).dump(), {key: obj[key] for key in ("spec", "status") if key in obj}
            )


def test_a_stored_commit_rolls_forward_and_a_reservation_keeps_its_nodes():
    _, result, _ = run_plan(*STORED)
    (gang,) = result["gangs"]
    assert [(pod["name"], pod["node"]) for pod in gang["pods"]] == [
        ("train-1", "b1-r2-n1")
    ]  # not the nearer node
    assert result["reservations"][0]["nodes"] == ["b1-r3-n1"]


def test_the_largest_gang_fits_one_object():
    rng = random.Random(0)

    def word():
        return rng.randbytes(32).hex()[:63]

    indexed = {f"worker/{i}": Entry(word(), word()[:12]) for i in range(10_000)}
    assert len(pack(indexed)) < MAX_ASSIGNMENT_BYTES and unpack(pack(indexed)) == indexed


def test_the_reference_is_current():
    assert (ROOT / "docs" / "reference.md").read_text() == reference.page(), "run `make generate`"


def test_a_stopped_workload_is_recognised():
    job, gang = (obj for _, obj in read_objects([str(ROOT / "tests" / "stored" / "stopped.yaml")]))
    target = Target(switch_of(BUILT_IN.of(job)), JOBS, job)
    assert (target.is_marked, target.holder) == (True, gang_key(gang))
    assert record_from(gang).status.stopped.by == "infer/hotfix"
