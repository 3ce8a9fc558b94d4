"""The probe's manifests and the LatencyMap's schema, on a real API server."""

from pathlib import Path

from huddle_operator.api import names
from huddle_operator.api.latency import LatencyMap
from huddle_operator.kube.resources import PODS, ours
from huddle_operator.latency.current import last_good
from huddle_operator.latency.peers import list_peers
from huddle_operator.latency.refresh import refresh
from tests.cluster.harness import Cluster, custom

PROBE = Path(__file__).parents[2] / "manifests" / "probe"
LATENCY_MAPS = ours("latencymaps", "LatencyMap")


async def test_a_probe_is_found_on_each_node_and_may_only_read_its_peers(cluster: Cluster) -> None:
    nodes = await cluster.add_nodes("b1-r1-n1", "b1-r2-n1", labels={"kubernetes.io/os": "linux"})
    await cluster.kubectl("apply", "-k", PROBE)

    async def everywhere() -> bool:
        for pod in await cluster.running("huddle-probe", 2, names.SYSTEM_NAMESPACE):
            address = {
                "status": {"podIP": "127.0.0.1", "podIPs": [{"ip": "127.0.0.1"}]}
            }  # simulated pods have none
            await cluster.kube.patch(PODS, names.SYSTEM_NAMESPACE, pod["metadata"]["name"], address, "status")
        return sorted(peer.node for peer in await list_peers(cluster.kube)) == nodes

    async def may(verb: str, resource: str, namespace: str = names.SYSTEM_NAMESPACE) -> bool:
        spec = {
            "user": f"system:serviceaccount:{names.SYSTEM_NAMESPACE}:huddle-probe",
            "resourceAttributes": {"verb": verb, "resource": resource, "namespace": namespace},
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return bool((await cluster.kube.request("POST", path, {"spec": spec}))["status"]["allowed"])

    await cluster.until(everywhere, "a ready probe on each node")
    assert [await may("get", "pods"), await may("list", "pods")] == [True, True]
    assert [
        await may("list", "pods", "default"),
        await may("patch", "pods"),
        await may("get", "secrets"),
    ] == [False] * 3
    await cluster.kubectl("delete", "-k", PROBE)


async def test_the_status_is_stored_whole(cluster: Cluster) -> None:
    await cluster.create(custom("LatencyMap", "wan", source={"inline": {"matrix": ",a,b\na,0,1\nb,2,0"}}))

    async def refreshed() -> LatencyMap:
        before = LatencyMap.parse(await cluster.kube.get(LATENCY_MAPS, None, "wan") or {})
        status = await refresh(cluster.kube, before, {"a": ({}, []), "b": ({}, [])}, {}, 1_800_000_000)
        return LatencyMap.parse(
            await cluster.kube.patch(LATENCY_MAPS, None, "wan", {"status": status}, "status")
        )

    stored = last_good(await refreshed())
    assert stored is not None
    assert stored.matrix.micros.tolist() == [[0, 1000], [2000, 0]]
    assert (await cluster.kubectl("get", "latencymap", "wan", "--no-headers")).split()[:3] == [
        "wan",
        "2",
        "100",
    ]

    change = {"siteLabel": "site", "source": {"inline": None, "probe": {}}}
    await cluster.kube.patch(LATENCY_MAPS, None, "wan", {"spec": change})
    status = (await refreshed()).status
    assert (status.last_good, status.measured_at, status.size) == (None, None, 0)
