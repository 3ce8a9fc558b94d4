"""The admission policies, and what the operator does with a forged Gang where they are missing."""

import base64
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable

import pytest

from huddle_operator.api import names
from huddle_operator.kube.client import ApiError, Kube, connect
from huddle_operator.kube.resources import GANGS, LEASES, NAMESPACES, NODES, PODS, Resource
from huddle_operator.raw import Json, dig
from huddle_operator.read.devices import DIALECTS, is_share_resource
from huddle_operator.read.pins import release_patch, reservation_toleration
from huddle_operator.shipped import MANIFESTS
from tests.cluster.harness import Cluster, custom, gang_pods, job, pod
from tests.cluster.proxy import EVICTION, open_proxy

POLICIES = Resource("admissionregistration.k8s.io", "v1", "validatingadmissionpolicies", "")
BINDINGS = Resource("admissionregistration.k8s.io", "v1", "validatingadmissionpolicybindings", "")
DENIED, ALLOWED = "denied by a policy", "allowed"


def gang(name: str) -> Json:
    spec = {"workload": {"kind": "Pod", "name": name}, "id": name}
    return {"apiVersion": names.API_VERSION, "kind": "Gang", "metadata": {"name": name}, "spec": spec}


def annotate(annotations: Json) -> Json:
    return {"metadata": {"annotations": annotations}}


async def outcome(request: Awaitable[object]) -> str:
    try:
        await request
    except ApiError as error:
        return DENIED if error.status == 403 and "ValidatingAdmissionPolicy" in str(error) else str(error)
    return ALLOWED


async def until_outcome(cluster: Cluster, request: Callable[[], Awaitable[object]], wanted: str) -> None:
    """The API server takes about a second to notice a new Role or policy."""

    async def check() -> bool:
        return await outcome(request()) == wanted

    await cluster.until(check, f"a request to be {wanted}")


def trial(kube: Kube, namespace: str) -> Callable[[], Awaitable[object]]:
    """A request to create a Gang, as a dry run."""
    obj = gang("trial") | {"metadata": {"namespace": namespace, "name": "trial"}}
    return lambda: kube.create(GANGS, obj, dryRun="All")


@pytest.fixture
async def tenant(cluster: Cluster, tmp_path) -> AsyncIterator[Kube]:
    """A client with a Role that allows everything in the test's namespace."""
    rbac, account = "rbac.authorization.k8s.io", {"kind": "ServiceAccount", "name": "default"}
    common = {"apiVersion": f"{rbac}/v1", "metadata": {"name": "all"}}
    await cluster.create(
        common | {"kind": "Role", "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]},
        common
        | {
            "kind": "RoleBinding",
            "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "all"},
            "subjects": [account | {"namespace": cluster.namespace}],
        },
    )
    token = await cluster.sandbox.token(cluster.namespace, "default")
    async with connect(cluster.sandbox.write_kubeconfig(tmp_path / "tenant", token)) as kube:
        await until_outcome(cluster, trial(kube, cluster.namespace), DENIED)
        yield kube


@pytest.fixture
async def forger(cluster: Cluster, tenant: Kube) -> AsyncIterator[Kube]:
    """The same tenant, on a cluster without the policy for Gangs."""
    await cluster.kube.delete(BINDINGS, None, "huddle-gangs")
    try:
        await until_outcome(cluster, trial(tenant, cluster.namespace), ALLOWED)
        yield tenant
    finally:
        await cluster.kubectl("apply", "-f", MANIFESTS / "admission.yaml")


@pytest.fixture
async def huddle(cluster: Cluster, tenant: Kube) -> AsyncIterator[Kube]:
    """A client with the operator's ServiceAccount. Asking for `tenant` waits for the policies to work."""
    async with connect(cluster.sandbox.operator_kubeconfig) as kube:
        yield kube


async def test_a_tenant_may_label_and_delete_a_gang_but_not_write_it(cluster, tenant):
    await cluster.create(gang("mine") | {"status": {"phase": "Waiting"}})
    where = GANGS, cluster.namespace, "mine"
    for patch in (
        {"status": {"leaderEpoch": 7}},
        {"status": None},
        {"spec": {"id": "other"}},
        annotate({names.MAKE_ROOM: "b/Job/theirs/"}),
        annotate({names.MOVE_TO: "b1-r1-n1"}),
    ):
        assert await outcome(tenant.patch(*where, patch)) == DENIED, patch
    await tenant.patch(*where, {"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}})
    await cluster.kube.patch(*where, annotate({names.MAKE_ROOM: "b/Job/theirs/"}))
    assert await outcome(tenant.patch(*where, annotate({names.MAKE_ROOM: None}))) == DENIED
    await tenant.delete(*where)


async def test_the_operator_may_only_release_a_pod(cluster, huddle):
    (made,) = await cluster.create(pod("p", annotations={"theirs": "1"}))
    where = PODS, cluster.namespace, "p"
    for patch in (
        [{"op": "replace", "path": "/spec/containers/0/image", "value": "other"}],
        [{"op": "add", "path": "/spec/tolerations/-", "value": {"operator": "Exists"}}],
        {"spec": {"activeDeadlineSeconds": 1}},
        {"spec": {"nodeSelector": {"a": "b"}}},
        {"metadata": {"labels": {"a": "b"}}},
        {"metadata": {"finalizers": ["example.com/stay"]}},
        annotate({"theirs": None}),
        annotate({"theirs": "2"}),
        annotate({names.GANG: "other"}),
    ):
        assert await outcome(huddle.patch(*where, patch)) == DENIED, patch
    marks = {names.RELEASED_GATE: names.GATE, names.PINNED_AT: "now"}
    await huddle.patch(*where, release_patch(made, [names.GATE], "n", marks, [reservation_toleration("r")]))
    for dialect in DIALECTS.values():
        keys = dialect.keys
        written = (keys.node, keys.allocated, keys.to_allocate, keys.bind_phase, *dialect.stamps(0))
        await huddle.patch(*where, annotate(dict.fromkeys(written, "")))


async def test_the_operator_may_only_lock_and_reserve_a_node_and_list_its_shares(cluster, huddle):
    (name,) = await cluster.add_nodes("b1-r1-n1")
    theirs, ours = {"key": "theirs", "effect": "NoSchedule"}, reservation_toleration("r")
    where = NODES, None, name
    await cluster.kube.patch(*where, {"spec": {"taints": [theirs]}})
    for patch, part in (
        ({"metadata": {"labels": {"a": "b"}}}, None),
        ({"metadata": {"labels": {"a": "b"}}}, "status"),
        (annotate({"hami.io/node-nvidia-register": "[]"}), None),
        ({"spec": {"unschedulable": True}}, None),
        ({"spec": {"taints": [ours]}}, None),
        ({"spec": {"taints": [theirs, ours | {"effect": "NoExecute"}]}}, None),
        ({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, "status"),
        ({"status": {"allocatable": {"nvidia.com/gpu": "99"}}}, "status"),
        ({"status": {"capacity": {"cpu": None}}}, "status"),
    ):
        assert await outcome(huddle.patch(*where, patch, part)) == DENIED, patch
    for taints in ([theirs, ours], [theirs]):
        await huddle.patch(*where, {"spec": {"taints": taints}})
    for value in ("held", None):
        await huddle.patch(*where, annotate({dialect.keys.lock: value for dialect in DIALECTS.values()}))
    shares = [f"nvidia.com/{each}" for each in ("gpumem", "gpumem-percentage", "gpucores", "priority")]
    shares += [f"huawei.com/{kind}-{each}" for kind in ("vgpu", "vnpu") for each in ("cores", "memory.1Gi")]
    shares.append("huawei.com/vnpu-type.910B")
    assert all(map(is_share_resource, shares))
    plenty = dict.fromkeys(shares, "1T")
    await huddle.patch(*where, {"status": {"capacity": plenty, "allocatable": plenty}}, "status")


async def test_the_operator_may_only_set_the_conditions_of_a_pod_group(cluster, huddle):
    groups = await cluster.add_crd("scheduling.volcano.sh/v1beta1", "PodGroup")
    body = {"metadata": {"name": "g"}, "spec": {"minMember": 2}}
    await cluster.create({"apiVersion": groups.api_version, "kind": groups.kind, **body})
    where = groups, cluster.namespace, "g"
    for patch in ({"spec": {"minMember": 1}}, {"status": {"phase": "Running"}}, annotate({"a": "b"})):
        assert await outcome(huddle.patch(*where, patch)) == DENIED, patch
    await huddle.patch(*where, {"status": {"conditions": [{"type": "Unschedulable"}]}})


async def test_an_administrators_operator_and_the_garbage_collectors_pass_the_policies(cluster, tenant):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    operator = await cluster.start_operator(kubeconfig=cluster.sandbox.kubeconfig)
    owner, _ = await cluster.create(job("owned", 1), job("orphaned", 1))
    for name in ("owned", "orphaned"):
        await cluster.gang_in(name, "Bound")
    operator.kill()
    await cluster.delete(owner)
    await cluster.kubectl("delete", "job", "orphaned", "--cascade=orphan")

    async def collected() -> bool:
        left = await cluster.kube.items(GANGS, cluster.namespace)
        return [each["metadata"].get("ownerReferences") for each in left] == [None]

    await cluster.until(collected, "one Gang to be deleted and the other orphaned")
    await cluster.kube.delete(NAMESPACES, None, cluster.namespace)

    async def emptied() -> bool:
        return not await cluster.kube.items(GANGS, cluster.namespace)

    await cluster.until(emptied, "the namespace's Gangs to go")
    checks = [dig(each, "status", "typeChecking") for each in await cluster.kube.items(POLICIES)]
    assert checks == [{}] * 7  # no expression has a warning


async def test_forged_gangs_evict_nobody_and_stop_no_leader(cluster, forger):
    own, other = cluster.namespace, await cluster.add_namespace()
    nodes = await cluster.add_tree(blocks=1, racks=1, nodes=3)
    operator = await cluster.start_operator()
    await cluster.create(*gang_pods("evictor", 1), *gang_pods("lever", 9))
    await cluster.create(*gang_pods("theirs", 1), namespace=other)
    critical = pod("system", gpus=0, gates=(), nodeName=nodes[0], priorityClassName="system-cluster-critical")
    await cluster.create(critical, namespace="kube-system")
    targets = await cluster.running("theirs", 1, other) + await cluster.running("system", 1, "kube-system")
    await cluster.gang_in("evictor", "Bound")
    await cluster.gang_in("lever", "Waiting", "NeverFits")

    async def status_of(name: str) -> Json:
        return (await cluster.gang(name))["status"]

    epoch = (await status_of("lever"))["leaderEpoch"]
    await forger.patch(GANGS, own, "lever", {"status": {"leaderEpoch": 10**6}})
    await forger.delete(PODS, own, "lever-0")
    assert (await cluster.gang_in("lever", "Forming"))["leaderEpoch"] == epoch
    assert operator.returncode is None

    operator.kill()
    await cluster.kube.delete(LEASES, names.SYSTEM_NAMESPACE, "huddle")
    victims = [{key: each["metadata"][key] for key in ("namespace", "name", "uid")} for each in targets]
    await forger.patch(GANGS, own, "evictor", {"status": {"victims": victims, "leaderEpoch": 10**6}})
    rows = b"[" + b'["a","b","","",[]],' * 3_400_000 + b'["a","b","","",[]]]'
    bomb = "1:" + base64.b64encode(zlib.compress(rows)).decode()
    # This uses up the namespace's allowance, so it goes on the Gang that is read last.
    await forger.patch(GANGS, own, "lever", {"status": {"assignment": bomb}})
    operator = await cluster.start_operator()
    await cluster.create(*gang_pods("after", 1), namespace=other)
    await cluster.bound("after", 1, other)

    async def overwritten() -> bool:
        evictor, lever = await status_of("evictor"), await status_of("lever")
        return not evictor.get("victims") and not lever.get("assignment")

    await cluster.until(overwritten, "the forgeries to be overwritten")
    assert (await status_of("evictor"))["leaderEpoch"] < 10**6
    left = await cluster.pods("theirs", other) + await cluster.pods("system", "kube-system")
    assert [each["metadata"]["uid"] for each in left] == [victim["uid"] for victim in victims]
    assert "may not evict" in operator.logs()


async def test_a_victim_is_spared_if_the_policy_changes_before_its_eviction(cluster):
    await cluster.occupy(*await cluster.add_nodes("b1-r1-n1"), gates=())
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}}
    _, policy = await cluster.create(high | {"value": 100}, custom("PlacementPolicy", "p", preemption=True))
    async with open_proxy(cluster.sandbox) as proxy:
        await cluster.start_operator(kubeconfig=proxy.kubeconfig)
        fault = proxy.refuse(EVICTION, 429, after=1)  # the dry run passes
        await cluster.create(pod("urgent", priorityClassName="high"))
        assert (await cluster.gang_in("urgent", "Waiting", "CommitRefused"))["victims"]
        await cluster.delete(policy)
        fault.lift()

        async def spared() -> bool:
            status = (await cluster.gang("urgent"))["status"]
            return not status.get("victims") and not status.get("assignment")

        await cluster.until(spared, "the gang to let go of its victim and its room")
    assert len(await cluster.pods("busy")) == 1
