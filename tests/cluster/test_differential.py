"""The real kube-scheduler judges Huddle on generated nodes and pods."""

import random

import pytest

from huddle_operator.api import names
from huddle_operator.kube.resources import GANGS, NODES
from huddle_operator.read.selectors import REQUIRED
from tests.cluster.harness import gang_pods, gated, node, pod, position

pytestmark = pytest.mark.extra

ZONE = "topology.kubernetes.io/zone"


def random_node(rng, name):
    labels = {**position(name), "tier": str(rng.randint(1, 3))}
    labels |= {ZONE: rng.choice("xyz")} if rng.random() < 0.85 else {}
    effect = rng.choice(["NoSchedule", "PreferNoSchedule", None, None])
    offered = {
        "cpu": rng.choice(["4", "8"]),
        "pods": rng.choice(["3", "20"]),
        "example.com/nic": rng.choice("02"),
    }
    made = node(
        name,
        labels,
        resources=offered,
        taints=[{"key": "k", "value": "v", "effect": effect}] if effect else [],
    )
    made["spec"]["unschedulable"] = rng.random() < 0.1
    return made


def random_options(rng):
    def term():
        selector = {"matchLabels": {"app": rng.choice("abc")}}
        return {"labelSelector": selector, "topologyKey": rng.choice([ZONE, names.HOSTNAME])}

    def sometimes(chance, **fields):
        return fields if rng.random() < chance else {}

    def container(name, **more):
        return {
            "name": name,
            "image": "x",
            "resources": {"requests": {"cpu": rng.choice(["500m", "1", "3"])}},
            **more,
        }

    main = container(
        "main",
        **sometimes(
            0.25,
            ports=[
                {"containerPort": 80, "hostPort": 80, "hostIP": rng.choice(["", "127.0.0.2", "127.0.0.3"])}
            ],
        ),
    )
    main["resources"] |= sometimes(0.2, limits={"example.com/nic": "1"})
    tests = [
        {"key": "tier", "operator": rng.choice(["In", "NotIn", "Gt", "Lt"]), "values": [rng.choice("123")]}
        for _ in "ab"
    ]
    affinity = {
        **sometimes(
            0.3, nodeAffinity={REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [t]} for t in tests]}}
        ),
        **sometimes(0.2, podAffinity={REQUIRED: [term()]}),
        **sometimes(0.2, podAntiAffinity={REQUIRED: [term()]}),
    }
    skew = term() | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    skew |= sometimes(0.4, nodeAffinityPolicy="Ignore") | sometimes(0.3, minDomains=2)
    return {
        "labels": {"app": rng.choice("abc")},
        "containers": [main],
        "affinity": affinity,
        **sometimes(0.3, initContainers=[container("init", **sometimes(0.5, restartPolicy="Always"))]),
        **sometimes(
            0.4, tolerations=[rng.choice([{"key": "k", "operator": "Exists"}, {"key": "k", "value": "w"}])]
        ),
        **sometimes(0.15, nodeSelector={ZONE: rng.choice("xy")}),
        **sometimes(0.25, topologySpreadConstraints=[skew]),
    }


def refused(each):
    return any(c.get("reason") == "Unschedulable" for c in each["status"].get("conditions", ()))


@pytest.mark.parametrize("seed", range(4))
async def test_what_huddle_pins_is_bound_and_what_it_refuses_is_refused(cluster, operator, seed):
    rng = random.Random(seed)
    await cluster.create(*(random_node(rng, f"b1-r{r}-n{n}") for r in (1, 2, 3) for n in (1, 2, 3)))
    await cluster.create(pod("ready", gpus=0, gates=[], tolerations=[{"operator": "Exists"}]))
    await cluster.bound("ready", 1)
    verdicts = set()
    for number in range(20):
        name, options, size = f"g{number}", random_options(rng), rng.choice([1, 1, 2, 3])
        made = await cluster.create(*gang_pods(name, size, **options))

        async def verdict(name=name):
            gang = await cluster.kube.get(GANGS, cluster.namespace, name)
            status = gang["status"] if gang else {}
            decided = status.get("reason") not in ("Solving", "AwaitingPods")
            return decided and status.get("phase") in ("Placed", "Bound", "Waiting") and status["phase"]

        waits = await cluster.until(verdict, f"a verdict on {name}") == "Waiting"
        verdicts.add(waits)
        if not waits:
            await cluster.bound(name, size)
            continue
        assert all(map(gated, await cluster.pods(name)))
        await cluster.delete(*made)
        if size == 1:  # the same pod with no gate: kube-scheduler must find no node either
            twin = await cluster.create(pod(f"twin{number}", gates=[], **options))
            (judged,) = await cluster.pods_when(
                f"twin{number}", 1, lambda p: refused(p) or p["spec"].get("nodeName"), "judged"
            )
            stricter = any(
                c.get("minDomains") for c in options.get("topologySpreadConstraints", ())
            )  # see docs/limits.md
            assert refused(judged) or stricter, (options, await cluster.kube.items(NODES))
            if refused(judged):
                await cluster.delete(*twin)
    assert verdicts == {True, False}
