"""Asking for nodes and protecting them, on the real control plane. The autoscaler is a double."""

from huddle_operator.api import names
from huddle_operator.control.autoscale.marks import KEYS
from huddle_operator.kube.resources import NODES
from huddle_operator.raw import Json, dig
from tests.cluster.controllers.autoscaler import BUFFERS, REQUESTS, TEMPLATES, Autoscaler, install
from tests.cluster.harness import Cluster, custom, job, template
from tests.cluster.test_trust import ALLOWED, DENIED, annotate, huddle, outcome, tenant

__all__ = ["huddle", "tenant"]  # fixtures

POLICY = custom("PlacementPolicy", "grow", autoscale={"after": "0s", "parameters": {"a": "b"}})
CLUSTER_AUTOSCALER, KARPENTER = KEYS


async def start(cluster: Cluster, kind, **options) -> Autoscaler:
    await install(cluster.kube, kind)
    await cluster.start_controller(double := Autoscaler(kind, **options))
    return double


async def request_is(cluster: Cluster, name: str, phase: str, reason: str) -> Json:
    """Returns the Gang's status, once its own message tells of the request too."""

    async def check() -> Json | None:
        status = dig(await cluster.gang(name), "status") or {}
        request = status.get("autoscale") or {}
        found = (request.get("phase"), request.get("reason")) == (phase, reason)
        return status if found and request["message"] in status["message"] else None

    return await cluster.until(check, f"the request of {name} to be {phase} {reason}")


async def none_left(cluster: Cluster, kind) -> None:
    async def check() -> bool:
        return not (await cluster.kube.items(kind) or await cluster.kube.items(TEMPLATES))

    await cluster.until(check, "the request to be deleted")


async def marked(cluster: Cluster, key: str, *nodes: str) -> None:
    async def check() -> bool:
        found = (each["metadata"] for each in await cluster.kube.items(NODES))
        return {meta["name"] for meta in found if dig(meta, "annotations", key)} == set(nodes)

    await cluster.until(check, f"exactly {nodes} to have {key}")


async def test_one_request_outlives_the_operator_and_its_nodes_are_kept_from_a_rival(cluster):
    autoscaler, first = await start(cluster, REQUESTS), await cluster.start_operator()
    await cluster.add_nodes("b1-r1-n1")
    await cluster.create(
        POLICY, custom("PlacementPolicy", "fixed", podSelector={"matchLabels": {"no": "pe"}})
    )
    await cluster.create(job("train", 3))
    await request_is(cluster, "train", "Requested", "Provisioned")
    (request,) = await cluster.kube.items(REQUESTS)
    assert (request["spec"]["podSets"][0]["count"], request["spec"]["parameters"]) == (2, {"a": "b"})

    await first.stop()
    await cluster.create(job("rival", 1, annotations={names.POLICY: "fixed"}))
    await autoscaler.deliver("b1-r1-n2")
    await cluster.start_operator()
    status = await request_is(cluster, "train", "Requested", "Partial")
    assert "room for 1 of the 2 pods" in status["message"]
    assert "kept for" in (await cluster.gang_in("rival", "Waiting"))["message"]
    await marked(cluster, KARPENTER, "b1-r1-n1", "b1-r1-n2")

    await autoscaler.deliver("b1-r1-n3")
    await cluster.bound("train", 3)
    assert "autoscale" not in await cluster.gang_in("train", "Bound")
    await none_left(cluster, REQUESTS)
    await marked(cluster, KARPENTER)
    assert autoscaler.orders == [2]


async def test_a_buffer_goes_when_it_is_refused_filled_or_its_gang_is_deleted(cluster, operator):
    await cluster.add_nodes("b1-r1-n1", "b1-r2-n1")
    await cluster.create(POLICY)
    (early,) = await cluster.create(job("early", 3))
    assert (
        "no ProvisioningRequest or"
        in (await request_is(cluster, "early", "Blocked", "NoAutoscaler"))["message"]
    )
    await cluster.delete(early)

    autoscaler = await start(cluster, BUFFERS, stock=2)
    await cluster.create(job("huge", 5))
    assert "Infeasible" in (await request_is(cluster, "huge", "Failed", "Refused"))["message"]
    await none_left(cluster, BUFFERS)

    in_a_rack = {names.REQUIRED_LEVEL: "rack"}
    (gone,) = await cluster.create(job("gone", 2, annotations=in_a_rack))
    await cluster.until(lambda: autoscaler.orders == [2], "two nodes to be ordered, though two are free")
    await cluster.delete(gone)
    await none_left(cluster, BUFFERS)

    await cluster.create(job("train", 2, annotations=in_a_rack))
    await cluster.until(lambda: autoscaler.orders == [2, 2], "two more nodes to be ordered")
    await autoscaler.deliver("b1-r3-n1", "b1-r4-n1")
    await request_is(cluster, "train", "Requested", "Scattered")
    await none_left(cluster, BUFFERS)
    assert autoscaler.orders == [2, 2]


async def test_reserved_and_pinned_nodes_are_protected_and_another_protection_stays(cluster, operator):
    theirs, other, pinned = await cluster.add_tree(1, 1, 3)
    await cluster.kube.patch(NODES, None, theirs, annotate({KARPENTER: "true"}))
    booked = custom("Reservation", "keep", nodeNames=[theirs, other], namespaces=["nobody"])
    (booked,) = await cluster.create(booked)
    await marked(cluster, CLUSTER_AUTOSCALER, theirs, other)
    await cluster.create(job("unbound", 1, schedulerName="absent"))
    await marked(cluster, KARPENTER, theirs, other, pinned)

    await cluster.kubectl(
        *("apply", "--server-side", "-f", "-"),
        stdin={
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": other, "annotations": {KARPENTER: "true"}},
        },
    )
    await cluster.delete(booked)
    await marked(cluster, names.PROTECTED, pinned)
    await marked(cluster, CLUSTER_AUTOSCALER, pinned)
    await marked(cluster, KARPENTER, theirs, other, pinned)


async def test_the_policies_keep_huddle_and_tenants_to_their_own_objects(cluster, tenant, huddle):
    def pod_template(name: str) -> Json:
        return {"metadata": {"namespace": cluster.namespace, "name": name}, "template": template()}

    own, space = f"{names.REQUEST_PREFIX}x", cluster.namespace
    assert await outcome(tenant.create(TEMPLATES, pod_template(own))) == DENIED
    assert await outcome(huddle.create(TEMPLATES, pod_template("other"))) == DENIED
    await tenant.create(TEMPLATES, pod_template("theirs"))
    await huddle.create(TEMPLATES, pod_template(own))
    assert await outcome(huddle.delete(TEMPLATES, space, "theirs")) == DENIED
    assert await outcome(tenant.patch(TEMPLATES, space, own, {"template": template(gpus=16)})) == DENIED
    await tenant.request("DELETE", TEMPLATES.path(space))

    await install(cluster.kube, BUFFERS)
    spec = {"podTemplateRef": {"name": own}, "replicas": 1}
    await cluster.create(
        {"apiVersion": BUFFERS.api_version, "kind": BUFFERS.kind, "metadata": {"name": own}, "spec": spec}
    )
    assert await outcome(tenant.patch(BUFFERS, space, own, {"spec": {"replicas": 99}})) == DENIED

    (name,) = await cluster.add_nodes("b1-r1-n1")
    await cluster.kube.patch(NODES, None, name, annotate({KARPENTER: "true"}))
    for annotations, expected in (
        ({KARPENTER: None}, DENIED),
        ({names.PROTECTED: KARPENTER}, DENIED),
        ({CLUSTER_AUTOSCALER: "true"}, DENIED),
        ({CLUSTER_AUTOSCALER: "true", names.PROTECTED: CLUSTER_AUTOSCALER}, ALLOWED),
        ({CLUSTER_AUTOSCALER: None, names.PROTECTED: None}, ALLOWED),
    ):
        assert await outcome(huddle.patch(NODES, None, name, annotate(annotations))) == expected, annotations

    await huddle.patch(
        NODES, None, name, annotate({CLUSTER_AUTOSCALER: "true", names.PROTECTED: CLUSTER_AUTOSCALER})
    )
    assert "1 node no longer protected" in (await cluster.huddle("release", "-A")).stderr
    await marked(cluster, CLUSTER_AUTOSCALER)
    await marked(cluster, KARPENTER, name)
