"""The manual's steps install Huddle, and remove it from a busy cluster without leaving a job stuck."""

import pytest

from huddle_operator.api import names
from huddle_operator.kube.resources import JOBS
from tests.cluster.harness import custom, gated, job
from tests.cluster.test_queue import HIGH
from tests.extra.installing import (
    HELM_3,
    ROOT,
    Replicas,
    add_gpu_nodes,
    bare_cluster,
    identities,
    tainted,
)

pytestmark = pytest.mark.extra

CLUSTER_WIDE = "namespaces,crds,clusterroles,clusterrolebindings,mutatingwebhookconfigurations"
POLICIES = "validatingadmissionpolicies,validatingadmissionpolicybindings"


async def fill(cluster):
    """`running` runs, `victim` is suspended for `urgent`, `waiting` is too large, and one node is reserved."""
    await add_gpu_nodes(cluster, "b1-r1-n1", "b1-r1-n2", "b1-r2-n1")
    reservation = custom("Reservation", "r", nodeNames=["b1-r2-n1"], namespaces=["kube-public"], taint=True)
    await cluster.create(HIGH, custom("PlacementPolicy", "p", preemption=True), reservation)
    await cluster.until(lambda: tainted(cluster), "the taint")
    await cluster.create(job("running", 1, priorityClassName="high"))
    await cluster.create(
        job("victim", 1, job_spec={"backoffLimit": 0}, terminationGracePeriodSeconds=3600),
        job("waiting", 4, gpus=16),
    )
    await cluster.running("running", 1)
    (victim,) = await cluster.running("victim", 1)
    await cluster.gang_in("waiting", "Waiting")
    cluster.kubelet.pause(victim["spec"]["nodeName"])  # Huddle resumes a victim as soon as its pods have gone
    await cluster.create(job("urgent", 1, priorityClassName="high"))
    await cluster.created("victim", 0)


@pytest.mark.parametrize("tool", ["kubectl", "Helm"])
async def test_uninstalling_leaves_every_job_able_to_run(tool, tmp_path):
    helm = HELM_3 if tool == "Helm" else None
    async with bare_cluster(tmp_path, helm) as admin, Replicas(admin.cluster, {"new": ROOT}) as replicas:
        cluster = admin.cluster
        await admin.follow("install.md", f"Install with {tool}")
        if not helm:
            await admin.run("kubectl apply -k manifests/webhook")
        await fill(cluster)
        running = identities(await cluster.pods("running"))

        await admin.follow("upgrade.md", f"Stop with {tool}")
        assert replicas.alive() == []
        cluster.kubelet.reset()
        victim = await cluster.kube.get(JOBS, "default", "victim")
        assert victim["spec"]["suspend"] and names.STOPPED in victim["metadata"]["labels"]
        assert await tainted(cluster) and all(map(gated, await cluster.pods("waiting")))

        await admin.follow("upgrade.md", "2. Let the jobs go")
        assert "kind: Reservation" in (admin.folder / "huddle-backup.yaml").read_text()
        last_words = await admin.follow("upgrade.md", "3. Delete the rest")
        assert "Huddle is not installed" in last_words and "Found 0 problems and 1 warning" in last_words

        assert "huddle" not in await cluster.sandbox.kubectl(
            "get", f"{CLUSTER_WIDE},{POLICIES}", "-o", "name"
        )
        assert identities(await cluster.pods("running")) == running
        assert not await tainted(cluster) and not any(map(gated, await cluster.pods()))
        await cluster.running("urgent", 1)
        await cluster.running("victim", 1)  # so one of the two has the node that was reserved
