"""What a researcher with only the role `edit` in one namespace can find out."""

import json
from pathlib import Path

import pytest

from huddle_operator.api import names
from huddle_operator.control.outputs.workload_events import MOST_PODS
from huddle_operator.errors import HuddleError
from huddle_operator.kube.resources import EVENTS
from tests.cluster.harness import Cluster, Operator, job

MANUAL = Path(__file__).parents[2] / "docs" / "inspect.md"
RBAC = "rbac.authorization.k8s.io"
SIZE = MOST_PODS + 2


@pytest.fixture
async def researcher(cluster: Cluster, tmp_path) -> str:
    """The path of the researcher's kubeconfig."""
    binding = {
        "apiVersion": f"{RBAC}/v1",
        "kind": "RoleBinding",
        "metadata": {"name": "edit"},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "edit"},
        "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": cluster.namespace}],
    }
    await cluster.create(binding)
    token = await cluster.sandbox.token(cluster.namespace, "default")
    return str(cluster.sandbox.write_kubeconfig(tmp_path / "researcher", token))


async def test_a_researcher_learns_why_and_when(
    cluster: Cluster, operator: Operator, researcher: str
) -> None:
    async def explain(name: str) -> dict:
        word = f"{cluster.namespace}/{name}"
        done = await cluster.huddle("explain", word, "--kubeconfig", researcher, "-o", "json")
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)

    async def told(*what: str, words: str) -> str:
        async def check() -> str | None:
            text = await cluster.kubectl("--kubeconfig", researcher, "describe", *what)
            return text if words in text else None

        return await cluster.until(check, f"{what} to say {words!r}")

    await cluster.add_tree(1, 1, 2)
    others = await cluster.add_namespace()
    (hog,) = await cluster.create(job("hog", 1, annotations={names.DURATION: "2h"}), namespace=others)
    await cluster.bound("hog", 1, others)
    await cluster.create(job("train", SIZE, gpus=1), job("paused", 1, job_spec={"suspend": True}))
    pods = await cluster.created("train", SIZE)
    with pytest.raises(HuddleError, match="forbidden"):
        await cluster.kubectl("--kubeconfig", researcher, "get", "nodes")

    for what in (("gang", "train"), ("job", "train"), ("pod", pods[0]["metadata"]["name"])):
        text = await told(*what, words=f"for the end of {others}/hog")
        assert "expected to start at" in text
    assert "number 1 in the queue" in text
    events = await cluster.kube.items(EVENTS, cluster.namespace, fieldSelector="involvedObject.kind=Pod")
    assert len({each["involvedObject"]["name"] for each in events}) <= MOST_PODS

    stored = await explain("train")
    whole = json.loads((await cluster.huddle("explain", f"{cluster.namespace}/train", "-o", "json")).stdout)
    assert (stored["source"], whole["source"], stored.keys()) == ("Gang", "Cluster", whole.keys())
    for field in ("state", "reason", "message", "queuePosition", "expectedStart", "remedies"):
        assert stored[field] == whole[field] and stored[field], field
    assert [(each["name"], each["endsAt"]) for each in stored["blockers"]] == [
        ("hog", stored["expectedStart"])
    ]
    assert (await explain("paused"))["reason"] == "Suspended"

    command = next(line for line in MANUAL.read_text().splitlines() if line.endswith("> cluster.json"))
    dump = await cluster.kubectl(*command.split()[1:-2])
    offline = await cluster.huddle(
        "explain", f"{cluster.namespace}/train", "-f", "-", "-o", "json", stdin=dump
    )
    assert json.loads(offline.stdout)["message"] == whole["message"]

    await cluster.delete(hog)
    await told("job", "train", words="all pods are bound")
    status = await cluster.gang_in("train", "Bound")
    assert not (status.get("queuePosition") or status.get("expectedStart") or status["remedies"])
    screen = await cluster.huddle("explain", "train", "-n", cluster.namespace, "--kubeconfig", researcher)
    assert "train: Bound" in screen.stdout and "b1-r1-n2" in screen.stdout

    await cluster.kubectl("patch", "job", "train", "-p", '{"spec": {"suspend": true}}')
    await cluster.created("train", 0)
    await cluster.gang_in("train", "Waiting", "Suspended")
    whole = json.loads((await cluster.huddle("explain", f"{cluster.namespace}/train", "-o", "json")).stdout)
    for account in (whole, await explain("train")):
        assert (account["state"], account["reason"]) == ("Waiting", "Suspended")
        assert "its room on 2 nodes is kept" in account["message"]
    assert json.loads((await cluster.huddle("top", "-o", "json")).stdout)["cluster"]["held"] == SIZE
