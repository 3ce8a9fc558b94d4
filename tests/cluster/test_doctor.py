"""`huddle doctor` finds each fault, and finds nothing once its remedy has been applied."""

import asyncio
import json
import re
import shlex
from importlib import metadata

import pytest

from huddle_operator import clock
from huddle_operator.api import names
from huddle_operator.api.values import rfc3339
from huddle_operator.cli.doctor import operator_flags
from huddle_operator.cli.main import execute
from huddle_operator.doctor import CHECKS, findings_of
from huddle_operator.doctor.site import Site
from huddle_operator.kube.resources import CRDS, DEPLOYMENTS, JOBS, LEASES, NODES, PODS, Resource
from huddle_operator.sandbox import open_sandbox
from huddle_operator.shipped import MANIFESTS
from huddle_operator.webhook.keeper import Keeper
from tests.cluster.harness import BLOCK, HOST, RACK, Cluster, SharedOperator, custom, job, node, pod

SYSTEM = names.SYSTEM_NAMESPACE
LEADER = f"pod_1234abcd_v{metadata.version('huddle')}"


async def findings(cluster, check):
    return await findings_of(CHECKS[check], Site(cluster.kube, cluster.namespace, operator_flags))


async def finds(cluster, check, status, pattern=""):
    """Waits until the check's only finding is this one, and returns its remedy."""
    async with asyncio.timeout(60):
        while True:
            found = await findings(cluster, check)
            if [(each.status, bool(re.search(pattern, each.message))) for each in found] == [(status, True)]:
                assert bool(found[0].remedy) == (status in ("problem", "warning"))
                return found[0].remedy
            print(found)
            await asyncio.sleep(0.1)


async def follow(cluster, remedy, **words):
    """Runs the last command that a remedy names, with `words` filled in."""
    program, *args = (words.get(word, word) for word in shlex.split(re.findall("`(.*?)`", remedy)[-1]))
    if program == "kubectl":
        await cluster.sandbox.kubectl(*args)
    else:
        assert await asyncio.to_thread(execute, [*args, f"--kubeconfig={cluster.sandbox.kubeconfig}"]) == 0


async def label(cluster, name, labels):
    await cluster.kube.patch(NODES, None, name, {"metadata": {"labels": labels}})


async def lead(cluster, identity=LEADER, *, age=0, seconds=600):
    """Writes the Lease as a leader would have, `age` seconds ago."""
    renewed = rfc3339(clock.now() - age, "microseconds")
    spec = {"holderIdentity": identity, "renewTime": renewed, "leaseDurationSeconds": seconds}
    await cluster.kube.delete(LEASES, SYSTEM, "huddle")
    await cluster.kube.create(LEASES, {"metadata": {"namespace": SYSTEM, "name": "huddle"}, "spec": spec})


@pytest.fixture
def doctor(capsys):
    async def run(kubeconfig, *flags):
        capsys.readouterr()
        code = await asyncio.to_thread(execute, ["doctor", f"--kubeconfig={kubeconfig}", *flags])
        return code, capsys.readouterr().out

    return run


def statuses(output):
    return {each["check"]: each["status"] for each in json.loads(output)["findings"]}


async def test_a_healthy_cluster_passes_and_a_user_is_told_what_was_not_checked(
    cluster, operator, doctor, tmp_path
):
    await cluster.add_tree(1, 2, 2)
    # Namespaces outlive their tests, and some have opted in to a webhook that is gone.
    await cluster.sandbox.kubectl("label", "namespaces", "-l", "huddle.dev/webhook", "huddle.dev/webhook-")
    await finds(cluster, "operator", "ok")
    code, output = await doctor(cluster.sandbox.kubeconfig, "-o", "json")
    assert (code, statuses(output)) == (0, dict.fromkeys(CHECKS, "ok"))

    token = await cluster.sandbox.token(cluster.namespace, "default")
    user = cluster.sandbox.write_kubeconfig(tmp_path / "user", token), "-n", cluster.namespace
    code, output = await doctor(*user)
    assert code == 0 and 'unchecked  labels: You may not list resource "nodes"' in output
    assert "You cannot run `huddle explain`" in output and "Ask for the role `view`" in output
    assert output.endswith("Found 0 problems and 3 warnings. 12 checks could not be made.\n")
    account = f"--serviceaccount={cluster.namespace}:default"
    await cluster.kubectl("create", "rolebinding", "view", "--clusterrole=view", account)

    async def may_explain():
        return "huddle explain" not in (await doctor(*user))[1]

    await cluster.until(may_explain, "the role to take effect")


async def test_bad_input(sandbox, doctor, tmp_path):
    assert await doctor(tmp_path / "none") == (2, "")
    assert await doctor(sandbox.kubeconfig, "--context=none") == (2, "")
    assert await doctor(sandbox.kubeconfig, "-n", "Not/A/Name") == (2, "")


async def test_labels(cluster):
    await cluster.create(node("cpu", gpus=0))
    await finds(cluster, "labels", "warning", "No node offers a GPU")
    await cluster.create(*(node(f"n{i}", {"row": f"row-{i // 4}", "shelf": f"s{i // 2}"}) for i in range(8)))
    await finds(cluster, "labels", "problem", "No node has a topology label")
    row, shelf = ({"name": each, "nodeLabel": each} for each in ("row", "shelf"))
    await cluster.kubectl("apply", "-f-", stdin=custom("PlacementPolicy", "p", levels=[shelf, row]))
    await finds(cluster, "labels", "problem", "Each row holds several of the level shelf")
    await cluster.kubectl("apply", "-f-", stdin=custom("PlacementPolicy", "p", levels=[row, shelf]))
    await finds(cluster, "labels", "ok", "row, shelf")  # the node with no GPU needs no labels


async def test_labels_that_are_absent_partial_or_inconsistent(cluster):
    await cluster.add_tree(2, 2, 3)
    await cluster.create(node("new"))
    await finds(cluster, "labels", "problem", "no topology label on 1 GPU node: new")
    await label(cluster, "new", {BLOCK: "b2", HOST: "new"})
    await finds(cluster, "labels", "problem", f"{RACK} is missing on 1 GPU node: new")
    await label(cluster, "new", {RACK: "b1-r1"})
    await finds(cluster, "labels", "warning", "rack b1-r1 disagree about their block.* are new")
    await label(cluster, "new", {BLOCK: "b1", "nvidia.com/gpu.clique": "only-here"})
    await finds(cluster, "labels", "ok")


async def test_names_that_each_block_reuses_are_no_fault(cluster):
    await cluster.create(*(node(f"n{i}", {BLOCK: f"b{i // 2}", RACK: f"r{i % 2}"}) for i in range(4)))
    await finds(cluster, "labels", "ok")


NOTHING = {"matchLabels": {"no": "such"}}
OURS = {"namespaces": ["default"]}


def gpus(count):
    return {"quotas": [{"guarantee": {"nvidia.com/gpu": count}}]}


#: By check and kind: a sound spec, and then each fault as a change to it, with what is said.
FAULTS = {
    ("policies", "PlacementPolicy"): (
        {"defaults": {"required-level": "rack"}},
        ({"solveTimeLimit": "5m"}, "problem", "spec.solveTimeLimit: must be above 0"),
        ({"defaults": {"required-level": "rak"}}, "problem", "did you mean rack"),
        ({"levels": [{"name": "rack", "nodeLabel": "typo"}]}, "problem", "no node has the label typo"),
        ({"namespaceSelector": NOTHING}, "warning", "matches no namespace"),
        ({"nodeSelector": NOTHING}, "warning", "matches no node"),
    ),
    ("policies", "NetworkProfile"): ({"extends": "tcpxo"}, ({"extends": "tcpxoo"}, "problem", "tcpxoo")),
    ("teams", "Team"): (
        OURS | gpus(8),
        (gpus("many"), "problem", "spec.quotas.0.guarantee"),
        (gpus(64), "problem", "add up to 64"),
        ({"parent": "nobody"}, "problem", "no valid Team"),
        ({"namespaces": ["defualt"]}, "warning", "no namespace defualt"),
        ({"namespaces": [], "namespaceSelector": NOTHING}, "warning", "no namespace and no child"),
    ),
    ("reservations", "Reservation"): (
        OURS | {"nodeCount": 2},
        ({"nodeNames": ["b1-r1-n1"]}, "problem", "either nodeNames or nodeCount"),
        ({"requiredLevel": "rak"}, "problem", "did you mean rack"),
        ({"nodeSelector": NOTHING}, "problem", "it has no nodes"),
        ({"nodeCount": None, "nodeNames": ["b1-r1-n1", "b1-r1-n2", "gone"]}, "warning", "unknown.*gone"),
        ({"namespaces": ["defualt"]}, "warning", "no namespace defualt"),
    ),
}


async def test_resources_that_are_invalid_or_match_nothing(cluster):
    await cluster.add_tree(1, 1, 2)
    for (check, kind), (sound, *faults) in FAULTS.items():
        for change, status, words in faults:
            (made,) = await cluster.create(custom(kind, "it", **sound | change))
            remedy = await finds(cluster, check, status, f"^{kind} it: (?!{kind}).*{words}")
            plural = re.search(r"`kubectl edit (\w+)\.huddle\.dev it`", remedy)[1]
            await cluster.kube.update(
                Resource(names.GROUP, names.VERSION, plural, kind), made | {"spec": sound}
            )
            await finds(cluster, check, "ok")
            await cluster.delete(made)


async def test_a_policy_that_another_hides(cluster):
    await cluster.add_tree(1, 1, 1)
    await cluster.create(
        custom("PlacementPolicy", "default"), custom("PlacementPolicy", "trial", shadow=True)
    )
    await finds(cluster, "policies", "warning", "^PlacementPolicy trial: .*same pods as default")
    narrower = custom("PlacementPolicy", "trial", shadow=True, podSelector=NOTHING)
    await cluster.kubectl("apply", "-f-", stdin=narrower)
    await finds(cluster, "policies", "ok")


async def test_the_versions_of_kubernetes_and_of_the_operator(cluster, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr("huddle_operator.doctor.versions.OLDEST_KUBERNETES", (1, 99))
        await finds(cluster, "kubernetes", "problem", "needs 1.99 or later")
    await finds(cluster, "kubernetes", "ok")
    await finds(cluster, "operator-version", "unchecked")
    await lead(cluster, "pod_1234abcd")
    assert "Upgrade the operator" in await finds(cluster, "operator-version", "warning", "first release")
    await lead(cluster, "pod_1234abcd_v99.0.0")
    assert "Install the `huddle` command" in await finds(cluster, "operator-version", "warning", "is 99.0.0")
    await lead(cluster)
    await finds(cluster, "operator-version", "ok")


async def test_a_lease_counts_while_it_is_renewed_whatever_the_clocks_say(cluster, monkeypatch):
    await lead(cluster, age=3600, seconds=1)
    await finds(cluster, "operator", "problem", "No replica")
    monkeypatch.setattr(clock, "sleep", lambda _: lead(cluster, age=3590))
    await finds(cluster, "operator", "ok", "pod leads")


async def test_what_no_operator_will_undo_is_undone_by_release(cluster):
    await cluster.create(pod("theirs", gates=["example.com/quota"]), pod("ours"))
    await follow(cluster, await finds(cluster, "gates", "problem", "1 gated pod, as no operator.*/ours"))
    await finds(cluster, "gates", "ok")

    protected = node("protected")
    key = "karpenter.sh/do-not-disrupt"
    protected["metadata"]["annotations"] = {names.PROTECTED: key, key: "true"}
    taints = (
        {"key": names.RESERVED_TAINT, "value": each, "effect": "NoSchedule"} for each in ("gone", "kept")
    )
    await cluster.create(protected, *(node(taint["value"], taints=[taint]) for taint in taints))
    await cluster.create(custom("Reservation", "kept", nodeNames=["kept"], taint=True, **OURS))
    (low,) = await cluster.create(job("low", 2, job_spec={"suspend": False}))
    stop = {"metadata": {"labels": {names.STOPPED: low["metadata"]["uid"]}}, "spec": {"suspend": True}}
    await cluster.created("low", 2)
    as_huddle = {"params": {"fieldManager": "huddle"}, "content_type": "application/merge-patch+json"}
    await cluster.kube.request("PATCH", JOBS.path(cluster.namespace, "low"), stop, **as_huddle)
    await cluster.created("low", 0)
    found = await findings(cluster, "leftovers")
    assert [each.message.split()[-1] for each in found] == [
        f"{cluster.namespace}/low.",
        "protected.",
        "gone.",
    ]
    await follow(cluster, found[0].remedy)
    await finds(cluster, "leftovers", "ok")
    assert [each["spec"].get("schedulingGates") for each in await cluster.pods("low")] == [None, None]
    assert [each["metadata"]["name"] for each in await cluster.kube.items(NODES) if each["spec"]] == ["kept"]


async def test_gates_that_a_live_operator_will_not_lift(cluster):
    await lead(cluster)
    typo = await cluster.create(pod("typo", gates=["huddle.dev/placment"]))
    await finds(cluster, "gates", "problem", "huddle.dev/placment is not Huddle's gate")
    await cluster.delete(*typo)
    await cluster.create(pod("right"))
    await finds(cluster, "gates", "ok")
    policy = await cluster.create(custom("PlacementPolicy", "p", shadow=True))
    await finds(cluster, "gates", "problem", "only shadows")
    await cluster.delete(*policy)
    await finds(cluster, "gates", "ok")


async def test_before_installing_and_with_each_part_of_the_installation_damaged(doctor, tmp_path):
    async with open_sandbox(manifests=None) as sandbox:
        cluster = Cluster(sandbox, SharedOperator(sandbox))
        await cluster.add_tree(1, 1, 2)
        await cluster.create(pod("of-gke", gates=[names.GKE_GATE_PREFIX + "job"]))
        code, output = await doctor(sandbox.kubeconfig, "-o", "json")
        assert (code, json.loads(output)["installed"]) == (0, False)
        assert {check for check, status in statuses(output).items() if status != "ok"} == {"operator"}
        user = sandbox.write_kubeconfig(tmp_path / "user", await sandbox.token("default", "default"))
        assert "You cannot install Huddle" in (await doctor(user))[1]

        await sandbox.kubectl("apply", "-k", MANIFESTS)
        await damaged_manifests(cluster, doctor)
        await damaged_deployment(cluster)
        await damaged_webhook(cluster)


async def damaged_manifests(cluster, doctor):
    kubectl = cluster.sandbox.kubectl
    await finds(cluster, "crds", "ok")
    fields = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties"
    newer = [{"op": "add", "path": f"{fields}/mood", "value": {"type": "string"}}]
    await cluster.kube.patch(CRDS, None, "gangs.huddle.dev", newer)
    await finds(cluster, "crds", "warning", "Gang is newer.*status.mood")
    await cluster.kube.patch(CRDS, None, "gangs.huddle.dev", [{"op": "remove", "path": f"{fields}/team"}])
    await finds(cluster, "crds", "problem", "Gang is older.*status.team")
    await kubectl("delete", "crd/teams.huddle.dev", "validatingadmissionpolicy/huddle-pods")
    await kubectl(
        "delete", "-n", SYSTEM, "rolebinding/huddle", "validatingadmissionpolicybinding/huddle-gangs"
    )
    await finds(cluster, "operator-rights", "problem", f"get/create/update leases.* in {SYSTEM}")
    code, output = await doctor(cluster.sandbox.kubeconfig)
    assert code == 1 and "To mend: Apply this release again" in output
    for words in (
        "no CRD for Team",
        "absent: huddle-pods.",
        "enforces these admission policies: huddle-gangs.",
    ):
        assert words in output
    await kubectl("apply", "-k", MANIFESTS)
    for check in ("crds", "admission", "operator-rights"):
        await finds(cluster, check, "ok")


async def damaged_deployment(cluster):
    async def run_with(*args):
        change = [{"op": "replace", "path": "/spec/template/spec/containers/0/args", "value": ["run", *args]}]
        await cluster.kube.patch(DEPLOYMENTS, SYSTEM, "huddle", change)

    await cluster.kube.patch(DEPLOYMENTS, SYSTEM, "huddle", {"spec": {"replicas": 0}})
    await cluster.created("huddle", 0, SYSTEM)
    for name in ("b1-r1-n1", "b1-r1-n2"):
        cluster.kubelet.pause(name)
    await follow(cluster, await finds(cluster, "operator", "problem", "No replica"))
    await lead(cluster)
    await finds(cluster, "operator", "warning", "2 cannot take over")
    cluster.kubelet.reset()
    await finds(cluster, "operator", "ok")

    await cluster.create(pod("ours"))
    await run_with("--shadow")
    await finds(cluster, "gates", "problem", "1 gated pod, as Huddle only shadows them: default/ours")
    await run_with("--ignored-namespace", "default")
    await finds(cluster, "gates", "problem", "ignores the namespace")
    await run_with("--lease-seconds=$(SECONDS)")
    await finds(cluster, "gates", "ok")


async def damaged_webhook(cluster):
    """No pod is made in a namespace that has opted in, so the API server never calls the webhook."""
    kubectl = cluster.sandbox.kubectl
    await kubectl("label", "namespace", "kube-public", "huddle.dev/webhook=enabled")
    await finds(cluster, "webhook", "warning", "not installed.*kube-public")
    await kubectl("apply", "-k", MANIFESTS / "webhook")
    await finds(cluster, "webhook", "problem", "no ready endpoint")
    first, _ = await cluster.running("huddle-webhook", 2, SYSTEM)
    address = {
        "status": {"podIP": "192.0.2.1", "podIPs": [{"ip": "192.0.2.1"}]}
    }  # the simulated kubelet gives none
    await cluster.kube.patch(PODS, SYSTEM, first["metadata"]["name"], address, "status")
    await finds(cluster, "webhook", "problem", "not published its certificate")
    await Keeper(cluster.kube, SYSTEM).reconcile()
    await finds(cluster, "webhook", "ok")
    await kubectl("label", "namespace", "kube-public", "huddle.dev/webhook-")
    await follow(cluster, await finds(cluster, "webhook", "warning", "No namespace"), NAME="kube-public")
    await finds(cluster, "webhook", "ok")
