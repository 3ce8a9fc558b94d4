"""An administrator adds a kind of workload to a running operator, with the manifests of the manual."""

import re
from pathlib import Path

import yaml

from huddle_operator.admin.release import Resumed, gated_pods, new_pods
from huddle_operator.api import names
from huddle_operator.control.device_handoff.harmless import can_evict
from huddle_operator.kube.resources import PODS
from huddle_operator.read.pods import Scope
from tests.cluster.harness import pod, racks, template
from tests.unit.planning import with_meta

MANUAL = (Path(__file__).parents[2] / "docs" / "workloads.md").read_text()


async def test_an_added_kind_regroups_waiting_pods_and_outlasts_a_restart(cluster):
    example = re.search(r"```yaml\n([^`]*name: huddle-kinds[^`]*)```", MANUAL)[1]
    config_map, *rights = yaml.safe_load_all(example)
    await cluster.add_tree(blocks=1, racks=2, nodes=3)
    await cluster.add_crd("example.com/v1", "Trainer")
    granted = await cluster.create(*rights)
    first = await cluster.start_operator()
    groups = [{"name": name, "replicas": n, "template": template()} for name, n in (("head", 1), ("gpu", 2))]
    trainer = {"apiVersion": "example.com/v1", "kind": "Trainer", "metadata": {"name": "t"}}
    (made,) = await cluster.create(trainer | {"spec": {"groups": groups}})

    owner = {"apiVersion": "example.com/v1", "kind": "Trainer", "name": "t", "uid": made["metadata"]["uid"]}

    def member(role, index, **options):
        labels = {"example.com/group": role, "example.com/index": str(index)}
        return with_meta(pod(f"t-{role}-{index}", labels=labels, **options), ownerReferences=[owner])

    async def says(message):
        async def check():
            return ((await cluster.gang("t")) or {}).get("status", {}).get("message") == message

        await cluster.until(check, f"the gang to say {message}")

    await cluster.create(member("head", 0, gates=[names.GATE, "example.com/hold"]))  # or it would start alone
    await cluster.until(lambda: cluster.gang("t"), "a gang of unknown size")
    await cluster.create(config_map)
    await says("1 of 3 pods exist")

    await first.stop()
    only_ours = {"spec": {"schedulingGates": [{"name": names.GATE}]}}
    await cluster.kube.patch(PODS, cluster.namespace, "t-head-0", only_ours)
    await cluster.create(member("gpu", 0))
    await cluster.start_operator()
    await says("2 of 3 pods exist")
    await cluster.create(member("gpu", 1))
    assert racks(await cluster.bound("t", 3)) == 1
    await cluster.delete(*granted)


async def test_what_reads_no_cache_knows_added_kinds_and_wrappers_too(cluster):
    """`huddle release` finds pods by their workload's name, and a hand-off knows which are replaced."""

    def owned(obj, api_version, kind, name, uid="no-such-kind"):
        return with_meta(
            obj, ownerReferences=[{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid}]
        )

    def names_of(pods):
        return [each["metadata"]["name"] for each in pods]

    await cluster.add_crd("ray.io/v1", "RayCluster")
    ray_cluster = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "tune-x7k2p"}}
    kinds = yaml.safe_load((Path(__file__).parents[1] / "stored" / "kinds.yaml").read_text())
    kinds, made = await cluster.create(kinds, owned(ray_cluster, "ray.io/v1", "RayJob", "tune"))
    *_, replaced = await cluster.create(
        owned(pod("head"), "ray.io/v1", "RayCluster", "tune-x7k2p", made["metadata"]["uid"]),
        pod("main", labels={"app": "solver", "example.com/name": "solve", "example.com/role": "main"}),
        owned(pod("other"), "example.com/v1", "Solver", "other"),
    )
    for workload, expected in (("tune", ["head"]), ("solve", ["main"])):
        assert names_of(await gated_pods(cluster.kube, Scope(), cluster.namespace, workload)) == expected
        resumed = [Resumed("", cluster.namespace, workload, None, restarts_as=workload)]
        batches = new_pods(cluster.kube, Scope(), cluster.namespace, resumed, [])
        assert [names_of(each) async for each in batches] == [expected, []]
    assert await can_evict(cluster.kube, replaced)
    await cluster.delete(kinds)
