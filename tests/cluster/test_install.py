"""What `kubectl apply -k manifests` installs, judged by the real API server."""

from pathlib import Path

import pytest

from huddle_operator.api import names
from huddle_operator.kube.client import ApiError, connect
from huddle_operator.kube.resources import DEPLOYMENTS, PODS, Resource
from huddle_operator.sandbox import open_sandbox
from huddle_operator.shipped import MANIFESTS
from tests.cluster.harness import Cluster, pod

pytestmark = pytest.mark.extra

REVIEWS = Resource("authorization.k8s.io", "v1", "subjectaccessreviews", "SubjectAccessReview")
OPERATOR = f"system:serviceaccount:{names.SYSTEM_NAMESPACE}:huddle"


async def may(cluster: Cluster, user: str, verb: str, what: str, namespace: str) -> bool:
    """`what` reads like `pods/eviction` or `gangs.huddle.dev`."""
    kind, _, subresource = what.partition("/")
    resource, _, group = kind.partition(".")
    target = {"group": group, "resource": resource, "subresource": subresource, "namespace": namespace}
    review = {"metadata": {}, "spec": {"user": user, "resourceAttributes": {"verb": verb, **target}}}
    return bool((await cluster.kube.create(REVIEWS, review))["status"]["allowed"])


async def test_the_operator_has_what_it_needs_and_no_more(cluster: Cluster) -> None:
    expected = {
        ("patch", "pods", "ml"): True,
        ("create", "pods/eviction", "ml"): True,
        ("update", "gangs.huddle.dev", "ml"): True,
        ("update", "leases.coordination.k8s.io", names.SYSTEM_NAMESPACE): True,
        ("watch", "configmaps", names.SYSTEM_NAMESPACE): True,
        ("update", "leases.coordination.k8s.io", "kube-system"): False,
        ("get", "configmaps", "ml"): False,
        ("get", "secrets", names.SYSTEM_NAMESPACE): False,
        ("create", "pods", "ml"): False,
        ("delete", "pods", "ml"): False,
        ("create", "pods/exec", "ml"): False,
        ("create", "pods/binding", "ml"): False,
        ("delete", "nodes", ""): False,
        ("patch", "jobs.batch", "ml"): True,  # an admission policy limits this to suspending and resuming
        ("create", "jobs.batch", "ml"): False,
        ("delete", "jobs.batch", "ml"): False,
        ("patch", "placementpolicies.huddle.dev", ""): False,
    }
    assert {request: await may(cluster, OPERATOR, *request) for request in expected} == expected


async def test_the_sandbox_gives_the_operator_that_account(cluster: Cluster) -> None:
    async with connect(cluster.sandbox.operator_kubeconfig) as kube:
        assert await kube.items(PODS) == []
        with pytest.raises(ApiError, match=f'403.*"{OPERATOR}" cannot delete'):
            await kube.delete(PODS, cluster.namespace, "any")


@pytest.mark.parametrize("role", ["view", "admin"])
async def test_users_read_their_own_gangs_and_write_none(cluster: Cluster, role: str) -> None:
    await cluster.kubectl("create", "rolebinding", "ada", f"--clusterrole={role}", "--user=ada")
    gangs, own = "gangs.huddle.dev", cluster.namespace
    await cluster.until(lambda: may(cluster, "ada", "list", gangs, own), "the role to take effect")
    assert not await may(cluster, "ada", "create", gangs, own)
    assert not await may(cluster, "ada", "list", gangs, "default")


async def test_two_replicas_are_admitted_under_restricted_pod_security(cluster: Cluster) -> None:
    with pytest.raises(ApiError, match='violates PodSecurity "restricted'):
        await cluster.create(pod("lax"), namespace=names.SYSTEM_NAMESPACE)
    await cluster.add_tree(1, 1, 2)
    try:
        await cluster.kubectl("apply", "--warnings-as-errors", "-k", MANIFESTS)
        replicas = await cluster.running("huddle", 2, names.SYSTEM_NAMESPACE)
    finally:
        await cluster.kube.patch(DEPLOYMENTS, names.SYSTEM_NAMESPACE, "huddle", {"spec": {"replicas": 0}})
    assert {each["spec"]["serviceAccountName"] for each in replicas} == {"huddle"}


async def test_an_overlay_names_the_image(cluster: Cluster, tmp_path: Path) -> None:
    (tmp_path / "huddle").symlink_to(MANIFESTS)
    (tmp_path / "kustomization.yaml").write_text(
        "resources: [huddle]\nimages: [{name: huddle, newName: registry.example/huddle, newTag: '7'}]\n"
    )
    assert "image: registry.example/huddle:7\n" in await cluster.kubectl("kustomize", tmp_path)


async def test_deleting_the_manifests_removes_everything() -> None:
    async with open_sandbox() as own:
        kinds = "namespaces,crds,clusterroles,clusterrolebindings"
        policies = "validatingadmissionpolicies,validatingadmissionpolicybindings"
        listing = ("get", f"{kinds},{policies}", "-o", "name")
        assert "huddle" in await own.kubectl(*listing)
        await own.kubectl("delete", "-k", MANIFESTS, "--timeout=120s")
        assert "huddle" not in await own.kubectl(*listing)
