"""The real API server, calling the real webhook under its shipped role, and judging injected pods."""

import asyncio
import base64
import json
import os
import shlex
import ssl
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pytest
import yaml

from huddle_operator import clock
from huddle_operator.api import names
from huddle_operator.certificates import LIFETIME
from huddle_operator.errors import HuddleError
from huddle_operator.inject.profiles import builtin_profiles, resolve
from huddle_operator.inject.workload import Injection, inject
from huddle_operator.kube.client import ApiError, connect
from huddle_operator.kube.resources import EVENTS, PODS
from huddle_operator.raw import Json, dig
from huddle_operator.sandbox import Sandbox
from huddle_operator.sandbox.operator_process import HUDDLE
from huddle_operator.sandbox.processes import LOOPBACK, Process, free_port
from huddle_operator.shipped import MANIFESTS
from huddle_operator.webhook import certificate
from huddle_operator.webhook.admission import OPT_IN, OPT_IN_LABEL, PROFILES_ALLOWED, PROFILES_LABEL
from huddle_operator.webhook.keeper import CONFIGURATIONS, NAME, SECRETS, SETTLE, Keeper
from tests.cluster.harness import Cluster, Operator, custom, gated, job, pod
from tests.unit.manual import ROOT, Command, commands_of

EXAMPLES = Path(__file__).parents[2] / "examples" / "network-profile.yaml"
OPTED_IN = {OPT_IN_LABEL: OPT_IN}
ALLOWED = {**OPTED_IN, PROFILES_LABEL: PROFILES_ALLOWED}
SYSTEM = names.SYSTEM_NAMESPACE


@dataclass
class Overlay:
    """`manifests/webhook`, with a process on loopback in place of the Deployment and the Service."""

    sandbox: Sandbox
    objects: dict[str, Json]  # by kind
    kubeconfig: Path
    port: int
    process: Process | None = None

    def spawn(self, port: int) -> Process:
        command = (*HUDDLE, "webhook", f"--kubeconfig={self.kubeconfig}", f"--port={port}")
        return Process(self.sandbox.group, "huddle-webhook", command, os.environ)

    async def configure(self, port: int) -> None:
        configuration = json.loads(json.dumps(self.objects[CONFIGURATIONS.kind]))
        client = configuration["webhooks"][0]["clientConfig"]
        client["url"] = f"https://{LOOPBACK}:{port}{client.pop('service')['path']}"
        await self.sandbox.kube.delete(CONFIGURATIONS, None, NAME)
        await self.sandbox.kube.create(CONFIGURATIONS, configuration)

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process = None


@pytest.fixture(scope="module")
async def overlay(sandbox: Sandbox) -> AsyncIterator[Overlay]:
    rendered = await sandbox.kubectl("kustomize", MANIFESTS / "webhook")
    objects = {obj["kind"]: obj for obj in yaml.safe_load_all(rendered)}
    kept = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "Secret")
    await sandbox.kubectl("apply", "-f", "-", stdin=yaml.dump_all(objects[kind] for kind in kept))
    token = await sandbox.token(
        account=objects["Deployment"]["spec"]["template"]["spec"]["serviceAccountName"]
    )
    kubeconfig = sandbox.write_kubeconfig(sandbox.group.folder / "webhook.kubeconfig", token)
    installed = Overlay(sandbox, objects, kubeconfig, free_port())
    yield installed
    installed.stop()


@pytest.fixture
async def webhook(cluster: Cluster, overlay: Overlay) -> AsyncIterator[Process]:
    """A webhook that the API server is calling. The test's namespace is opted in and may use profiles."""
    await overlay.configure(overlay.port)
    if overlay.process is None or overlay.process.returncode is not None:
        overlay.process = overlay.spawn(overlay.port)
    process = overlay.process
    cluster.namespace = await cluster.add_namespace(ALLOWED)
    await admitted_when(cluster, asking("tcpxo"), applied)
    yield process
    print(process.logs(40))


def asking(profile: str, name: str = "worker", gates: tuple[str, ...] = (), **options: Any) -> Json:
    return pod(name, annotations={names.NETWORK_PROFILE: profile}, gates=gates, **options)


def applied(obj: Json) -> str | None:
    value: str | None = dig(obj, "metadata", "annotations", names.PROFILE_APPLIED)
    return value


def error_of(obj: Json) -> str:
    return dig(obj, "metadata", "annotations", names.PROFILE_ERROR) or ""


async def admitted(cluster: Cluster, obj: Json, namespace: str | None = None) -> Json:
    """The pod as the API server would store it."""
    body = {**obj, "metadata": {**obj["metadata"], "namespace": namespace or cluster.namespace}}
    return await cluster.kube.create(PODS, body, dryRun="All", fieldValidation="Strict")


async def admitted_when(cluster: Cluster, obj: Json, test: Callable[[Json], object]) -> Json:
    async def check() -> Json | None:
        result = await admitted(cluster, obj)
        return result if test(result) else None

    return await cluster.until(check, "the webhook's view to be current")


async def served_certificate(cluster: Cluster, port: int) -> bytes:
    async def fetch() -> str | None:
        try:
            return await asyncio.to_thread(ssl.get_server_certificate, (LOOPBACK, port))
        except OSError:
            return None

    return (await cluster.until(fetch, "the webhook to listen")).encode()


async def published(cluster: Cluster) -> bytes:
    configuration = await cluster.kube.get(CONFIGURATIONS, None, NAME)
    assert configuration
    return base64.b64decode(configuration["webhooks"][0]["clientConfig"].get("caBundle", ""))


async def test_the_overlay_applies_and_its_pod_passes_the_namespaces_security_level(
    cluster: Cluster, overlay: Overlay
) -> None:
    output = await cluster.kubectl("apply", "-k", MANIFESTS / "webhook", "--dry-run=server")
    assert len(output.splitlines()) == len(overlay.objects)
    template = overlay.objects["Deployment"]["spec"]["template"]
    result = await admitted(cluster, {"metadata": {"name": "webhook"}, "spec": template["spec"]}, SYSTEM)
    assert result["spec"]["serviceAccountName"] == NAME
    assert overlay.objects["Service"]["spec"]["selector"] == template["metadata"]["labels"]


async def test_the_api_server_accepts_every_injected_pod(cluster: Cluster) -> None:
    for name, written in builtin_profiles().items():
        for plain in (False, True) if written.spec.sidecar else (False,):
            injection = Injection(resolve(written, plain_sidecar=plain), gate=True)
            injected = inject(pod("worker", gates=()), injection).obj
            stored = await admitted(cluster, injected)
            assert (applied(stored), gated(stored)) == (name, True)
            assert inject(stored, injection).obj == stored  # the server's defaults are no conflict


async def test_inject_reads_a_profile_from_the_cluster(cluster: Cluster) -> None:
    await cluster.kubectl("apply", "-f", EXAMPLES)
    manifest = yaml.dump(job("train", 2, gates=()))
    result = await cluster.huddle("inject", "--profile", "tcpxo-prod", "--gate", "-f", "-", stdin=manifest)
    assert result.returncode == 0, result.stderr
    await cluster.kubectl("create", "-f", "-", stdin=result.stdout)
    for each in await cluster.created("train", 2):
        (sidecar,) = each["spec"]["initContainers"]
        assert sidecar["image"].endswith(":v1.0.20")
        assert sidecar["resources"]["requests"] == {"cpu": "2", "memory": "1Gi"}
        assert "prod-8" in each["metadata"]["annotations"]["networking.gke.io/interfaces"]


async def test_the_webhook_gives_what_inject_gives(cluster: Cluster, webhook: Process) -> None:
    outside = await cluster.add_namespace()
    for name, written in builtin_profiles().items():
        bare = asking(name, automountServiceAccountToken=False)
        online = await admitted(cluster, bare)
        offline = await admitted(cluster, inject(bare, Injection(resolve(written))).obj, outside)
        assert applied(online) == name
        for each in (online, offline):  # the API server adds its own, before the webhook's or after inject's
            each["spec"]["tolerations"].sort(key=lambda toleration: toleration["key"])
        assert online["spec"] == offline["spec"]
        assert online["metadata"]["annotations"] == offline["metadata"]["annotations"]


async def test_an_administrator_chooses_the_namespaces(cluster: Cluster, webhook: Process) -> None:
    await cluster.kubectl("apply", "-f", EXAMPLES)
    research = await cluster.add_namespace({**OPTED_IN, "team": "research"})
    outside = await cluster.add_namespace({PROFILES_LABEL: PROFILES_ALLOWED})

    assert applied(await admitted(cluster, asking("roce"))) == "roce"
    assert applied(await admitted(cluster, asking("tcpxo-prod"), research)) == "tcpxo-prod"
    assert "namespaceSelector" in error_of(await admitted(cluster, asking("tcpxo-prod")))
    refused = await admitted(cluster, asking("tcpxo"), research)
    assert PROFILES_LABEL in error_of(refused)
    assert "initContainers" not in refused["spec"]
    untouched = await admitted(cluster, asking("tcpxo"), outside)
    assert untouched["metadata"]["annotations"] == {names.NETWORK_PROFILE: "tcpxo"}


async def test_its_own_namespace_is_left_alone_even_if_labelled(
    cluster: Cluster, overlay: Overlay, webhook: Process
) -> None:
    spec = overlay.objects["Deployment"]["spec"]["template"]["spec"]
    own = {"metadata": {"name": "own", "annotations": {names.NETWORK_PROFILE: "tcpxo"}}, "spec": spec}
    await cluster.kubectl("label", "namespace", SYSTEM, f"{OPT_IN_LABEL}={OPT_IN}")
    try:
        assert applied(await admitted(cluster, own, SYSTEM)) is None
    finally:
        await cluster.kubectl("label", "namespace", SYSTEM, f"{OPT_IN_LABEL}-")


async def test_policies_gate_pods_and_bad_objects_stop_nothing(cluster: Cluster, webhook: Process) -> None:
    await cluster.create(
        custom("NetworkProfile", "tcpx", extends="tcpx", parameters={"networks": "too,few"}),
        custom("PlacementPolicy", "bad", podSelector={}, defaults={"no-such-key": "1"}),
        custom("PlacementPolicy", "everything"),
        custom("PlacementPolicy", "volcano", schedulerNames=["volcano"]),
    )
    taken = await admitted_when(cluster, pod("taken", gates=(), schedulerName="volcano"), gated)
    assert taken["spec"]["schedulerName"] == "default-scheduler"
    assert taken["metadata"]["annotations"][names.POLICY] == "volcano"
    assert not gated(await admitted(cluster, pod("other", gates=())))
    assert not gated(await admitted(cluster, pod("bound", nodeName="n1", schedulerName="volcano")))
    broken = await admitted_when(cluster, asking("tcpx"), error_of)
    assert "networks takes 4 values" in error_of(broken)
    assert applied(await admitted(cluster, asking("tcpxo"))) == "tcpxo"


async def test_the_manuals_example(
    cluster: Cluster, webhook: Process, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    async def prints_what_is_shown(command: Command) -> bool:
        words = (cluster.namespace if word == "ml" else word for word in shlex.split(command.line)[1:])
        return command.shows(await cluster.kubectl(*words))

    monkeypatch.chdir(tmp_path)
    mark = "not run: it needs the webhook, so tests/cluster/test_webhook.py runs it"
    *steps, check = commands_of(ROOT / "docs" / "webhook.md", mark, tmp_path)
    for command in steps:
        assert await prints_what_is_shown(command), command.line
    await cluster.until(lambda: prints_what_is_shown(check), "the pod to be gated")


async def test_its_role_reaches_nothing_else(cluster: Cluster, overlay: Overlay) -> None:
    async with connect(overlay.kubeconfig) as kube:
        for attempt in (
            lambda: kube.items(PODS),
            lambda: kube.items(SECRETS, SYSTEM),
            lambda: kube.get(SECRETS, SYSTEM, "another"),
            lambda: kube.get(CONFIGURATIONS, None, "another"),
        ):
            with pytest.raises(ApiError, match="403"):
                await attempt()


async def test_an_untouched_job_is_gated_wired_and_placed_with_its_sidecars_requests(
    cluster: Cluster, operator: Operator, webhook: Process
) -> None:
    """Rack 1 is the tighter fit, but has no CPU left for the sidecar."""
    await cluster.add_nodes("b1-r1-n1", "b1-r1-n2", "b1-r2-n1", "b1-r2-n2", "b1-r2-n3")
    cpu = (
        await cluster.kubectl("get", "node", "b1-r1-n1", "-o", "jsonpath={.status.allocatable.cpu}")
    ).strip()
    await cluster.occupy("b1-r1-n1", "b1-r1-n2", gpus=0, resources={"cpu": str(int(cpu) - 2)})
    await cluster.create(
        custom("NetworkProfile", "heavy", extends="tcpxo", sidecar={"resources": {"requests": {"cpu": 2}}}),
        custom("PlacementPolicy", "training", podSelector={"matchLabels": {"role": "train"}}),
    )
    options: Json = {"gates": (), "labels": {"role": "train"}, "resources": {"cpu": "1"}}
    await admitted_when(cluster, pod("probe", **options), gated)

    await cluster.create(job("wired", 2, annotations={names.NETWORK_PROFILE: "heavy"}, **options))
    assert all(node.startswith("b1-r2-") for node in await cluster.bound("wired", 2))
    assert [applied(each) for each in await cluster.pods("wired")] == ["heavy", "heavy"]
    await cluster.create(job("plain", 2, **options))
    assert sorted(await cluster.bound("plain", 2)) == ["b1-r1-n1", "b1-r1-n2"]


async def test_a_pod_that_did_not_get_its_profile_is_not_passed_over(
    cluster: Cluster, operator: Operator, webhook: Process
) -> None:
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    await cluster.create(
        job("held", 1, annotations={names.NETWORK_PROFILE: "tcpxoo"}), asking("tcpxoo", "free")
    )

    status = await cluster.gang_in("held", "Waiting", "NetworkProfileMissing")
    assert "did you mean tcpxo?" in status["message"]
    assert all(map(gated, await cluster.pods("held")))
    about = "involvedObject.name=free,type=Warning"
    events = await cluster.until(
        lambda: cluster.kube.items(EVENTS, cluster.namespace, fieldSelector=about), "a Warning Event"
    )
    assert "did you mean tcpxo?" in events[0]["message"]


async def test_with_the_webhook_down_pods_are_admitted_and_a_gated_one_waits(
    cluster: Cluster, operator: Operator, webhook: Process
) -> None:
    await cluster.add_tree(blocks=1, racks=1, nodes=1)
    assert await webhook.stop() == 0
    await cluster.create(job("held", 1, annotations={names.NETWORK_PROFILE: "tcpxo"}))
    (held,) = await cluster.created("held", 1)
    assert applied(held) is None
    assert "tcpxo" in (await cluster.gang_in("held", "Waiting", "NetworkProfileMissing"))["message"]


async def test_replicas_that_start_together_share_one_certificate(cluster: Cluster, overlay: Overlay) -> None:
    overlay.stop()
    await cluster.kube.patch(SECRETS, SYSTEM, NAME, {"data": None})
    ports = (free_port(), free_port())
    await overlay.configure(ports[1])
    replicas = [overlay.spawn(port) for port in ports]
    try:
        first, second = [await served_certificate(cluster, port) for port in ports]
        assert first == second == await published(cluster)
        cluster.namespace = await cluster.add_namespace(ALLOWED)
        assert applied(await admitted_when(cluster, asking("tcpx"), applied)) == "tcpx"
    finally:
        for replica in replicas:
            replica.kill()


async def test_a_running_webhook_replaces_a_damaged_secret(
    cluster: Cluster, overlay: Overlay, webhook: Process
) -> None:
    old = await served_certificate(cluster, overlay.port)
    await cluster.kube.patch(SECRETS, SYSTEM, NAME, {"data": {"tls.key": "bm8ga2V5"}})

    async def renewed() -> bool:
        return not (await published(cluster)).startswith(old)

    await cluster.until(renewed, "a new certificate")
    assert old in await published(cluster)
    assert applied(await admitted(cluster, asking("tcpxo"))) == "tcpxo"


async def test_a_renewed_certificate_is_trusted_before_it_is_served(
    cluster: Cluster, overlay: Overlay
) -> None:
    overlay.stop()
    await cluster.kube.patch(SECRETS, SYSTEM, NAME, {"data": None})
    await overlay.configure(overlay.port)
    now = datetime.now(UTC)

    class Stopped(clock.Clock):
        def now(self) -> float:
            return now.timestamp()

    async with connect(overlay.kubeconfig) as kube:
        replicas = [Keeper(kube, SYSTEM) for _ in range(2)]

        async def served() -> bytes:
            for replica in replicas:
                with clock.using(Stopped()):
                    await replica.reconcile()
            (pem,) = {replica.serving.pem for replica in replicas if replica.serving}
            return pem

        old = await served()
        now += LIFETIME - certificate.RENEW_BEFORE - SETTLE
        assert await served() == old == await published(cluster)
        now += 2 * SETTLE
        assert await served() == old
        bundle = await published(cluster)
        now += 2 * SETTLE
        new = await served()
        assert new != old
        assert bundle == new + old

        await cluster.kube.delete(CONFIGURATIONS, None, NAME)
        with pytest.raises(HuddleError, match="apply manifests/webhook"):
            await served()
    await cluster.kube.patch(SECRETS, SYSTEM, NAME, {"data": None})  # its certificate is from the future
