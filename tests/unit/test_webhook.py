"""The webhook's decisions, its protocol and its certificate, with no cluster."""

import base64
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import jsonpatch
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from huddle_operator.api import names
from huddle_operator.api.policy import PlacementPolicy
from huddle_operator.certificates import LIFETIME
from huddle_operator.inject.pod import is_gated
from huddle_operator.raw import Json
from huddle_operator.sandbox.workloads import pod
from huddle_operator.webhook import certificate
from huddle_operator.webhook.admission import (
    OPT_IN,
    OPT_IN_LABEL,
    PROFILES_ALLOWED,
    PROFILES_LABEL,
    AdmissionInputs,
    admit,
    usable,
)
from huddle_operator.webhook.review import review
from huddle_operator.webhook.server import application

ALLOWED = AdmissionInputs("ml", {OPT_IN_LABEL: OPT_IN, PROFILES_LABEL: PROFILES_ALLOWED})
FORBIDDEN = AdmissionInputs("ml", {OPT_IN_LABEL: OPT_IN})
NOW = datetime(2026, 1, 1, tzinfo=UTC)


def asking(profile: str = "tcpxo", more: dict[str, str] | None = None, **options: Any) -> Json:
    return pod("p", gates=(), annotations={names.NETWORK_PROFILE: profile, **(more or {})}, **options)


def marks(obj: Json) -> tuple[str | None, str | None]:
    annotations = obj["metadata"]["annotations"]
    return annotations.get(names.PROFILE_APPLIED), annotations.get(names.PROFILE_ERROR)


def with_profiles(**specs: Json) -> AdmissionInputs:
    profiles = {name: usable({"metadata": {"name": name}, "spec": spec}) for name, spec in specs.items()}
    return AdmissionInputs("ml", ALLOWED.namespace_labels, profiles=profiles)


def with_policies(**specs: Json) -> AdmissionInputs:
    policies = [
        PlacementPolicy.parse({"metadata": {"name": name}, "spec": spec}) for name, spec in specs.items()
    ]
    return AdmissionInputs("ml", {"team": "ml"}, policies)


@pytest.mark.parametrize(
    ("bare", "inputs", "cause"),
    [
        (asking(), FORBIDDEN, f"must label it {PROFILES_LABEL}=allowed"),
        (
            asking(),
            with_profiles(tcpxo={"namespaceSelector": {"matchLabels": {"a": "b"}}}),
            "does not select",
        ),
        (asking(), with_profiles(tcpxo={"extends": "nothing"}), "is not built in"),
        (asking("tcpx0"), ALLOWED, "did you mean"),
        (asking(""), ALLOWED, "no NetworkProfile is named ''"),
        (asking(volumes=[{"name": "sys", "emptyDir": {}}]), ALLOWED, "volume sys: the pod has"),
        (asking(more={"kubernetes.io/config.mirror": "x"}), ALLOWED, "static pod"),
    ],
)
def test_a_pod_that_cannot_have_its_profile_gets_only_the_cause(
    bare: Json, inputs: AdmissionInputs, cause: str
) -> None:
    result, (warning,) = admit(bare, inputs)
    applied, error = marks(result)
    assert (applied, result["spec"]) == (None, bare["spec"])
    assert cause in str(error)
    assert cause in warning


def test_a_pod_with_no_gpu_is_only_marked_even_where_profiles_are_forbidden() -> None:
    result = admit(asking(gpus=0), FORBIDDEN).obj
    assert (marks(result), result["spec"]) == (("tcpxo", None), asking(gpus=0)["spec"])


def test_a_pod_that_has_its_profile_is_left_alone_and_an_old_error_goes() -> None:
    once = admit(asking(more={names.PROFILE_ERROR: "old"}), ALLOWED).obj
    assert marks(once) == ("tcpxo", None)
    assert admit(once, FORBIDDEN) == (once, [])


@pytest.mark.parametrize(
    ("spec", "gates"),
    [
        ({"namespaceSelector": {"matchLabels": {"team": "ml"}}}, True),
        ({"namespaceSelector": {"matchLabels": {"team": "web"}}}, False),
        ({"podSelector": {"matchLabels": {"app": "train"}}}, True),
        ({"podSelector": {}, "schedulerNames": ["volcano"]}, False),
        ({"podSelector": {}, "shadow": True}, False),
        ({}, False),
    ],
)
def test_a_policy_gates_the_pods_that_it_selects(spec: Json, gates: bool) -> None:
    bare = pod("p", gates=(), labels={"app": "train"}, schedulerName="other")
    result = admit(bare, with_policies(policy=spec)).obj
    assert is_gated(result) == gates
    assert (result["metadata"], result["spec"]["schedulerName"]) == (bare["metadata"], "other")


def test_some_pods_are_never_gated() -> None:
    daemon = pod("p", gates=())
    daemon["metadata"]["ownerReferences"] = [{"kind": "DaemonSet"}]
    for bare in (
        daemon,
        pod("p", nodeName="n1"),
        pod("p", gates=(), annotations={"kubernetes.io/config.mirror": "x"}),
        pod("p", gates=(), annotations={names.POLICY: "watching"}),
        pod("p", gates=(names.GKE_GATE_PREFIX + "job",)),
        pod("p"),
    ):
        assert admit(bare, with_policies(all={"podSelector": {}}, watching={"shadow": True})).obj == bare


@pytest.mark.parametrize("gates", [(), (names.GATE,)])
@pytest.mark.parametrize(("asked", "policy"), [({}, "takeover"), ({names.POLICY: "mine"}, "mine")])
def test_a_scheduler_name_is_taken_over(gates: tuple[str, ...], asked: dict[str, str], policy: str) -> None:
    inputs = with_policies(takeover={"schedulerNames": ["volcano"]})
    result = admit(pod("p", gates=gates, annotations=asked, schedulerName="volcano"), inputs).obj
    assert result == pod("p", annotations={names.POLICY: policy}, schedulerName="default-scheduler")
    assert admit(result, inputs).obj == result


@dataclass
class InputSource:
    cached: AdmissionInputs
    fresh: AdmissionInputs | None = None

    def inputs_for(self, namespace: str) -> AdmissionInputs:
        return self.cached

    async def fresh_inputs_for(self, namespace: str, profile: str | None) -> AdmissionInputs:
        if self.fresh is None:
            raise RuntimeError("the cache was meant to be enough")
        return self.fresh


def request(obj: Any, **fields: str) -> Json:
    return {
        "uid": "u",
        "kind": {"kind": "Pod"},
        "operation": "CREATE",
        "namespace": "ml",
        "object": obj,
        **fields,
    }


@pytest.mark.parametrize(
    "source",
    [InputSource(ALLOWED), InputSource(FORBIDDEN, ALLOWED), InputSource(AdmissionInputs("ml", {}), ALLOWED)],
)
async def test_the_patch_gives_the_admitted_pod_though_the_cache_be_behind(source: InputSource) -> None:
    response = (await review(request(asking()), source, names.SYSTEM_NAMESPACE))["response"]
    patched = jsonpatch.apply_patch(asking(), json.loads(base64.b64decode(response.pop("patch"))))
    assert patched == admit(asking(), ALLOWED).obj
    assert response == {"uid": "u", "allowed": True, "patchType": "JSONPatch"}


@pytest.mark.parametrize(
    "fields", [{"operation": "UPDATE"}, {"namespace": "own"}, {"subResource": "binding"}]
)
async def test_other_requests_pass_unchanged(fields: dict[str, str]) -> None:
    answer = await review(request(asking(), **fields), InputSource(ALLOWED), "own")
    assert answer["response"] == {"uid": "u", "allowed": True}


@pytest.fixture
async def client() -> AsyncIterator[TestClient[web.Request, web.Application]]:
    async with TestClient(
        TestServer(application(InputSource(ALLOWED), "own", healthy=lambda: False))
    ) as running:
        yield running


async def test_a_failure_admits_the_pod_with_a_warning(
    client: TestClient[web.Request, web.Application],
) -> None:
    reply = await client.post("/mutate", json={"request": request("no pod")})
    response = (await reply.json())["response"]
    assert (response["allowed"], "patch" in response) == (True, False)
    assert "left this pod unchanged" in response["warnings"][0]


async def test_what_is_no_review_is_refused(client: TestClient[web.Request, web.Application]) -> None:
    for body in ("", "[]", "{}", '{"request": null}', '{"request": {}}'):
        assert (await client.post("/mutate", data=body)).status == 400
    assert (await client.get("/healthz")).status == 503


def test_a_certificate_is_due_when_old_or_for_other_hosts() -> None:
    hosts = {"huddle-webhook.huddle-system.svc", "127.0.0.1"}
    identity = certificate.issue(hosts, NOW)
    last_day = NOW + LIFETIME - certificate.RENEW_BEFORE
    assert not identity.is_due(hosts, last_day)
    assert identity.is_due(hosts, last_day.replace(second=1))
    assert identity.is_due({"elsewhere.svc"}, NOW)


def test_a_secret_is_used_only_if_whole() -> None:
    old = certificate.issue({"a"}, NOW)
    new = certificate.issue({"a"}, NOW, replaces=old)
    data = new.secret_data()
    assert certificate.from_secret({"data": data}) == new
    assert new.bundle == new.pem + old.pem
    for damaged in (None, data | {"tls.crt": "bm8="}, data | {"tls.key": old.secret_data()["tls.key"]}):
        assert certificate.from_secret({"data": damaged}) is None
