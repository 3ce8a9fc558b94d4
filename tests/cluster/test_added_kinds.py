"""An administrator adds a kind of workload to a running operator, with the manifests of the manual."""

import re
from pathlib import Path

import yaml

from huddle_operator.api import names
from huddle_operator.kube.resources import PODS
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
