"""Gated pods come through kopf and the others through a plain watch. Either stream may lag or fail."""

import pytest

from huddle_operator.kube.resources import CRDS, PODS, POLICIES
from huddle_operator.raw import dig
from huddle_operator.shipped import MANIFESTS
from tests.cluster.harness import custom, gang_pods, gated
from tests.cluster.proxy import KOPF_LIST, KOPF_WATCH, POD_WATCH, RECORD
from tests.cluster.test_faults import URGENT, answers, proxy, reaches, start, struck, urgent

pytestmark = pytest.mark.extra

__all__ = ["proxy"]


async def test_nothing_is_planned_until_kopf_has_sent_every_gated_pod(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=1)
    *_, doomed = await cluster.create(
        URGENT, *gang_pods("early", 1), *urgent(gang_pods("late", 1)), *gang_pods("doomed", 1)
    )
    expired = proxy.refuse(KOPF_LIST, 410, times=1)  # this ends kopf, which is started again
    listing = proxy.hold(KOPF_LIST)
    operator = await cluster.start_operator("--lease-seconds=120", kubeconfig=proxy.kubeconfig, wait=False)
    await struck(cluster, listing)
    assert expired.hits == 1
    assert [(await operator.get(path))[0] for path in ("/healthz", "/readyz")] == [200, 503]
    assert not proxy.count(RECORD)
    await cluster.delete(doomed)  # it was listed, and kopf will never send it
    listing.lift()
    await cluster.bound("late", 1)
    await cluster.gang_in("early", "Waiting")
    assert await operator.stop() == 0


async def test_what_kopf_misses_in_a_gap_is_made_good(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    await cluster.occupy("b1-r1-n1")
    operator = await start(cluster, proxy, "--watch-seconds=300")
    pods = await cluster.create(*gang_pods("deleted", 2))
    await reaches(cluster, operator, "huddle_gangs", 1, phase="Waiting")
    await cluster.until(lambda: proxy.silence(KOPF_WATCH), "kopf's watch")
    await cluster.delete(*pods)
    await cluster.create(*gang_pods("made", 2))
    await cluster.finish("busy")
    await reaches(cluster, operator, "huddle_gangs", 0, phase="Waiting")
    assert all(map(gated, await cluster.pods("made")))  # only kopf brings gated pods
    proxy.expire(KOPF_WATCH)
    await cluster.bound("made", 2)


async def test_a_pod_that_leaves_kopfs_stream_by_being_bound_keeps_its_room(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    operator = await start(cluster, proxy, "--watch-seconds=300")
    await cluster.create(*gang_pods("first", 1, nodeSelector={"open": "yes"}))
    await cluster.create(*gang_pods("second", 1, nodeSelector={"open": "yes"}))
    await reaches(cluster, operator, "huddle_gangs", 2, phase="Waiting")
    await cluster.until(lambda: proxy.silence(POD_WATCH), "the plain watch")
    await cluster.kubectl("label", "node", "b1-r1-n1", "open=yes")
    await cluster.bound("first", 1)  # to kopf this is a deletion, and the other stream says nothing

    # A pod that comes and goes while the plain watch is silent leaves nothing behind.
    await cluster.delete(*await cluster.create(*gang_pods("brief", 1)))
    await cluster.kubectl("label", "node", "b1-r1-n2", "open=yes")
    assert await cluster.bound("second", 1) == ["b1-r1-n2"]
    proxy.expire(POD_WATCH)
    await reaches(cluster, operator, "huddle_gangs", 2, phase="Bound")
    assert await cluster.gang("brief") is None


async def test_a_kopf_that_sends_nothing_fails_liveness(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=1)
    fault = proxy.hold(KOPF_LIST)
    operator = await start(cluster, proxy, "--watch-seconds=1")
    await cluster.create(*gang_pods("train", 1))
    await answers(cluster, operator, "/healthz", 503)
    fault.lift()
    await cluster.bound("train", 1)
    await answers(cluster, operator, "/healthz", 200)


async def test_the_operator_outlasts_the_deletion_of_its_crds(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    operator = await start(cluster, proxy)
    await cluster.create(*gang_pods("before", 1))
    await cluster.gang_in("before", "Bound")
    try:
        await cluster.kubectl("delete", "-k", MANIFESTS / "crds")
        await answers(cluster, operator, "/readyz", 503)
        await cluster.create(*gang_pods("during", 1))
    finally:
        await cluster.kubectl("apply", "-k", MANIFESTS / "crds")
        await cluster.kubectl("wait", "--for=condition=Established", CRDS.plural, "--all")
    await cluster.gang_in("before", "Bound")
    await cluster.gang_in("during", "Bound")
    assert len({each["spec"]["nodeName"] for each in await cluster.kube.items(PODS, cluster.namespace)}) == 2

    async def accepted() -> bool:
        conditions = dig(await cluster.kube.get(POLICIES, None, "new"), "status", "conditions") or ()
        return [(each["type"], each["status"]) for each in conditions] == [("Accepted", "True")]

    await cluster.create(custom("PlacementPolicy", "new"))
    await cluster.until(accepted, "the policy to be accepted")
    assert operator.returncode is None


async def test_a_standby_that_takes_over_without_the_gang_crd_waits_for_it(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=1)
    election = proxy.hold(r"GET .*/leases/")
    operator = await start(cluster, proxy)
    try:
        await cluster.kube.delete(CRDS, None, "gangs.huddle.dev")
        await answers(cluster, operator, "/readyz", 503)
        election.lift()
        await reaches(cluster, operator, "huddle_leader", 1)
        await cluster.create(*gang_pods("train", 1))
    finally:
        await cluster.kubectl("apply", "-k", MANIFESTS / "crds")
        await cluster.kubectl("wait", "--for=condition=Established", CRDS.plural, "--all")
    await cluster.gang_in("train", "Bound")
