"""The Helm chart gives the objects of `kubectl apply -k`, applies its values, and upgrades and uninstalls safely."""

import json
import shutil
import subprocess
import tomllib

import pytest
import yaml

from huddle_operator.kube.resources import CRDS, DEPLOYMENTS, TEAMS
from huddle_operator.raw import dig
from huddle_operator.sandbox import binaries
from huddle_operator.webhook.keeper import CONFIGURATIONS, NAME, SECRETS, Keeper
from tests.cluster.harness import custom
from tests.extra.installing import HELM_3, HELM_4, IMAGE, ROOT, SYSTEM, bare_cluster, helm_folder

pytestmark = pytest.mark.extra

CHART, MANIFESTS = ROOT / "charts/huddle", ROOT / "manifests"
ON = {"enabled": True}
MONITORING = {"monitoring": dict.fromkeys(("podMonitor", "alerts", "dashboard"), ON)}


class Refused(Exception):
    pass


def by_name(text):
    objects = [obj for obj in yaml.load_all(text, yaml.CSafeLoader) if obj]
    found = {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}
    assert len(found) == len(objects)
    return found


@pytest.fixture(params=[HELM_3, HELM_4])
async def helm(request, tmp_path):
    """Runs those commands of Helm that need no cluster."""
    program = await helm_folder(request.param) / "helm"

    def run(*args, values=None):
        text = json.dumps({"image": {"repository": "huddle"}} | (values or {}))
        env = {"HOME": str(tmp_path)}
        done = subprocess.run(
            (program, *args), input=text, env=env, capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise Refused(done.stdout + done.stderr)
        return done.stdout

    return run


def render(helm, values=None, namespace=SYSTEM, chart=CHART):
    return by_name(helm("template", "huddle", chart, "--namespace", namespace, "--values=-", values=values))


async def kustomized(*folders):
    kubectl = await binaries.kubernetes() / "kubectl"
    texts = (subprocess.check_output((kubectl, "kustomize", MANIFESTS / each), text=True) for each in folders)
    objects = by_name("\n---\n".join(texts))
    del objects["Namespace", SYSTEM]
    for (kind, _), obj in objects.items():
        if kind == CRDS.kind:
            obj["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
    return objects


async def test_the_chart_and_the_kustomizations_agree(helm):
    assert render(helm) == await kustomized(".")
    assert render(helm, {"webhook": ON, "probe": ON}) == await kustomized(".", "webhook", "probe")


def test_a_package_needs_no_checkout_and_has_the_version_of_the_command(helm, tmp_path):
    helm("lint", "--strict", CHART, "--namespace", SYSTEM, "--values=-")
    helm("package", CHART, "--destination", tmp_path)
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    operator = render(helm, chart=tmp_path / f"huddle-{version}.tgz")["Deployment", "huddle"]
    assert operator["spec"]["template"]["spec"]["containers"][0]["image"] == f"huddle:{version}"


def settings(word):
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": word}]}
    return {
        "resources": {"requests": {"cpu": 1, "memory": "3Gi"}, "limits": {"memory": f"{len(word)}Gi"}},
        "nodeSelector": {"pool": word},
        "tolerations": [{"key": word, "operator": "Exists"}],
        "affinity": {"podAntiAffinity": apart},
        "priorityClassName": word,
        "podLabels": {"team": word, "app.kubernetes.io/name": "would break the selector"},
        "podAnnotations": {"note": word + ": {{ text }}\n---\nstays text"},
        "extraArgs": [f"--{word}"],
        "extraEnv": [{"name": "PART", "value": word}],
    }


def test_each_part_gets_its_own_values(helm):
    image = {"repository": IMAGE, "tag": "7", "digest": "sha256:" + "0" * 64, "pullPolicy": "Always"}
    values = {"image": image, "imagePullSecrets": [{"name": "key"}], "replicas": 0, **settings("run")}
    values |= {"webhook": ON | settings("webhook") | {"replicas": 3}, "probe": ON | settings("probe")}
    objects = render(helm, values)
    parts = (("run", "Deployment", "huddle", 0), ("webhook", "Deployment", "huddle-webhook", 3))
    for word, kind, name, replicas in (*parts, ("probe", "DaemonSet", "huddle-probe", None)):
        spec, wanted = objects[kind, name]["spec"], settings(word)
        meta, pod = spec["template"]["metadata"], spec["template"]["spec"]
        (container,) = pod["containers"]
        assert spec.get("replicas") == replicas
        assert meta["labels"] == spec["selector"]["matchLabels"] | {"team": word}
        assert meta["annotations"]["note"] == wanted["podAnnotations"]["note"]
        assert ("prometheus.io/scrape" in meta["annotations"]) == (word == "run")
        assert pod["nodeSelector"] == {"pool": word, "kubernetes.io/os": "linux"}
        assert all(pod[key] == wanted[key] for key in ("tolerations", "affinity", "priorityClassName"))
        assert pod["imagePullSecrets"] == [{"name": "key"}]
        assert (container["image"], container["imagePullPolicy"]) == (f"{IMAGE}@{image['digest']}", "Always")
        assert (container["args"][0], container["args"][-1]) == (word, f"--{word}")
        assert (container["resources"], container["env"][-1:]) == (wanted["resources"], wanted["extraEnv"])
        assert len(container["env"]) == (1 if word == "run" else 2)


def test_monitoring_comes_from_the_manifests(helm):
    folder, labelled = MANIFESTS / "monitoring", ON | {"labels": {"release": "mine"}}
    plain = render(helm, MONITORING)
    assert plain["PodMonitor", "huddle"] == yaml.safe_load((folder / "podmonitor.yaml").read_text())
    assert plain["PrometheusRule", "huddle"]["spec"] == yaml.safe_load((folder / "alerts.yaml").read_text())
    dashboard = plain["ConfigMap", "huddle-dashboard"]
    assert json.loads(dashboard["data"]["huddle.json"]) == json.loads((folder / "dashboard.json").read_text())
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"
    chosen = render(helm, {"monitoring": {"alerts": labelled}})
    assert {kind for kind, _ in plain.keys() - chosen.keys()} == {"PodMonitor", "ConfigMap"}
    assert chosen["PrometheusRule", "huddle"]["metadata"]["labels"]["release"] == "mine"


def test_bad_input_is_refused_by_name(helm):
    with pytest.raises(Refused, match="runs only in the namespace huddle-system, not in ml"):
        render(helm, namespace="ml")
    with pytest.raises(Refused, match="no image is published"):
        render(helm, {"image": {}})
    for values, word in (({"replica": 3}, "replica"), ({"webhook": {"enabled": "yes"}}, "enabled")):
        with pytest.raises(Refused, match=f"(?s)schema.*{word}"):
            render(helm, values)


@pytest.fixture
def earlier_release(tmp_path):
    """This release, but its Teams have no weight."""
    for name in ("manifests", "charts"):
        shutil.copytree(ROOT / name, tmp_path / "earlier" / name, symlinks=True)
    crd = yaml.safe_load((path := tmp_path / "earlier/manifests/crds/teams.yaml").read_text())
    del fields_of(crd)["weight"]
    path.write_text(yaml.safe_dump(crd))
    return tmp_path / "earlier"


def fields_of(crd):
    return dig(crd["spec"]["versions"][0], "schema", "openAPIV3Schema", "properties", "spec", "properties")


async def test_helm_upgrades_rolls_back_keeps_the_resources_and_adopts(earlier_release, tmp_path):
    """The operator's pods only pretend to run here. test_uninstall.py has Helm 3, with real ones."""
    async with bare_cluster(tmp_path, HELM_4) as admin:
        kube = admin.cluster.kube

        async def installed():
            """The image's tag, whether Teams have a weight, and the webhook's certificate."""
            operator = await kube.get(DEPLOYMENTS, SYSTEM, "huddle")
            return (
                operator["spec"]["template"]["spec"]["containers"][0]["image"].removeprefix(f"{IMAGE}:"),
                "weight" in fields_of(await kube.get(CRDS, None, "teams.huddle.dev")),
                (await kube.get(SECRETS, SYSTEM, NAME))["data"],
                (await kube.get(CONFIGURATIONS, None, NAME))["webhooks"][0]["clientConfig"]["caBundle"],
            )

        admin.check_out(earlier_release, "1234567")
        await admin.follow("install.md", "Install with Helm")
        await admin.run(
            "helm upgrade huddle charts/huddle -n huddle-system --reuse-values --set webhook.enabled=true"
        )
        await Keeper(kube, SYSTEM).reconcile()
        await admin.cluster.create(custom("Team", "ml", namespaces=["default"]))
        before = await installed()
        assert before[:2] == ("1234567", False)

        admin.check_out(ROOT, "new")
        await admin.follow("upgrade.md", "Upgrade with Helm")
        assert await installed() == ("new", True, *before[2:])
        await admin.follow("upgrade.md", "Roll back with Helm")
        assert await installed() == before

        assert "kept due to the resource policy" in await admin.follow("upgrade.md", "Stop with Helm")
        assert not await kube.get(DEPLOYMENTS, SYSTEM, "huddle") and not await kube.get(
            CONFIGURATIONS, None, NAME
        )

        admin.check_out(earlier_release, "1234567")
        await admin.follow("install.md", "Install with kubectl")
        await admin.follow("upgrade.md", "Move from kubectl to Helm")
        admin.check_out(ROOT, "new")
        await admin.follow("upgrade.md", "Upgrade with Helm")
        assert "weight" in fields_of(await kube.get(CRDS, None, "teams.huddle.dev"))
        assert await kube.get(TEAMS, None, "ml")
