"""Checks the admission policies and the optional webhook."""

from collections.abc import AsyncIterator

from huddle_operator.doctor.findings import REINSTALL, Finding, ok, problem, warning
from huddle_operator.doctor.site import Site, shipped
from huddle_operator.kube.resources import NAMESPACES, Resource
from huddle_operator.raw import Json, dig
from huddle_operator.webhook import keeper
from huddle_operator.webhook.admission import OPT_IN, OPT_IN_LABEL
from huddle_operator.words import listed

_GROUP = "admissionregistration.k8s.io"
_POLICIES = Resource(_GROUP, "v1", "validatingadmissionpolicies", "ValidatingAdmissionPolicy")
_BINDINGS = Resource(_GROUP, "v1", "validatingadmissionpolicybindings", "ValidatingAdmissionPolicyBinding")
_ENDPOINTS = Resource("discovery.k8s.io", "v1", "endpointslices", "EndpointSlice")


async def policies(site: Site) -> AsyncIterator[Finding]:
    """Check that each shipped policy exists and is enforced. An administrator may have extended its rules."""
    wanted = [obj["metadata"]["name"] for obj in shipped("admission.yaml") if obj["kind"] == _POLICIES.kind]
    present = {obj["metadata"]["name"] for obj in await site.kube.items(_POLICIES)}
    bindings = (obj["spec"] for obj in await site.kube.items(_BINDINGS))
    enforced = {spec["policyName"] for spec in bindings if "Deny" in spec["validationActions"]}
    why = "They keep tenants from forging Gangs, and limit the operator's own patches."
    if absent := [name for name in wanted if name not in present]:
        yield problem(f"These admission policies are absent: {listed(absent)}. {why}", REINSTALL)
    if idle := [name for name in wanted if name in present - enforced]:
        yield problem(f"No binding enforces these admission policies: {listed(idle)}. {why}", REINSTALL)
    yield ok(f"All {len(wanted)} admission policies are enforced.")


async def webhook(site: Site) -> AsyncIterator[Finding]:
    configuration = await site.kube.get(keeper.CONFIGURATIONS, None, keeper.NAME)
    for each in dig(configuration, "webhooks") or ():
        async for finding in _reachable(site, each["clientConfig"]):
            yield finding
    label = f"{OPT_IN_LABEL}={OPT_IN}"
    opted_in = [obj["metadata"]["name"] for obj in await site.kube.items(NAMESPACES, labelSelector=label)]
    if opted_in and not configuration:
        yield warning(
            f"The webhook is not installed, but these namespaces have the label {label}: {listed(opted_in)}.",
            "Install the webhook (docs/webhook.md), or remove the label.",
        )
    elif configuration and not opted_in:
        yield warning("No namespace uses the webhook.", f"Run `kubectl label namespace NAME {label}`.")
    yield ok(
        f"The webhook serves {listed(opted_in)}."
        if configuration
        else "The optional webhook is not installed."
    )


async def _reachable(site: Site, client: Json) -> AsyncIterator[Finding]:
    effect = "so new pods get neither Huddle's gate nor their network profile"
    if service := client.get("service"):
        namespace, name = service["namespace"], service["name"]
        slices = await site.kube.items(
            _ENDPOINTS, namespace, labelSelector=f"kubernetes.io/service-name={name}"
        )
        endpoints = (endpoint for each in slices for endpoint in each.get("endpoints") or ())
        if all(dig(endpoint, "conditions", "ready") is False for endpoint in endpoints):
            yield problem(
                f"The webhook's Service {name} has no ready endpoint, {effect}.",
                f"Get its pods running. `kubectl -n {namespace} describe pods -l app.kubernetes.io/component=webhook` "
                "says why they are not.",
            )
        elif not client.get("caBundle"):
            yield problem(
                f"The webhook has not published its certificate, {effect}.",
                f"`kubectl -n {namespace} logs deployment/{name}` says why. {REINSTALL}",
            )
