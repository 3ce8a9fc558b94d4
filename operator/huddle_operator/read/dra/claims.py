"""Reads ResourceClaims, their templates and the DeviceClasses that they name."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from huddle_operator.api import values
from huddle_operator.errors import InputError, NotReady, within
from huddle_operator.raw import Json, dig
from huddle_operator.read.dra import cel, thousandths, unknown_fields
from huddle_operator.read.kinds import DEVICE_CLAIM, DEVICE_CLAIM_TEMPLATE, DEVICE_CLASS
from huddle_operator.read.selectors import tolerations_of
from huddle_operator.read.workloads.base import Lookup
from huddle_placement.model.devices import Constraint, DeviceClaim, DeviceGrant, DeviceSelector, Option

#: A limit on this prefix and a class's name asks for so many devices of the class.
CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"
#: The class of the one channel on each node through which a pod joins an NVIDIA ComputeDomain.
CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
#: The reason of a gang that waits for an object which its device claims need.
NOT_READY = "DeviceClaimNotReady"

_OPTION_FIELDS = {"name", "deviceClassName", "selectors", "allocationMode", "count", "tolerations"}
_OPTION_FIELDS |= {"adminAccess", "capacity"}
_MOST_REQUESTS, _MOST_OPTIONS = 32, 8  # Kubernetes' own limits
#: Is told of each thing that is not modelled.
Note = Callable[[str], object]


class Missing(NotReady):
    def __init__(self, what: str) -> None:
        super().__init__(NOT_READY, f"{what} does not exist")
        self.what = what


class Reference(NamedTuple):
    """One of a pod's device claims. With neither a template nor `shared`, it serves the pod's plain limits."""

    name: str  # of the ResourceClaim; empty until that has been made
    template: str = ""
    shared: bool = False  # the pod's spec names the ResourceClaim itself


def references(pod: Json) -> tuple[Reference, ...]:
    status, found = pod.get("status") or {}, []
    made = {each["name"]: each.get("resourceClaimName") for each in status.get("resourceClaimStatuses") or ()}
    for entry in dig(pod, "spec", "resourceClaims") or ():
        if name := entry.get("resourceClaimName"):
            found.append(Reference(str(name), shared=True))
        elif template := entry.get("resourceClaimTemplateName"):
            found.append(Reference(made.get(entry.get("name")) or "", str(template)))
    if implied := status.get("extendedResourceClaimStatus"):
        found.append(Reference(implied["resourceClaimName"]))
    return tuple(dict.fromkeys(found))


def spec_of(reference: Reference, lookup: Lookup) -> Json:
    """Return the claim's spec, or that of its template until it has been made. Raises Missing."""
    if reference.name and (claim := lookup(DEVICE_CLAIM, reference.name)):
        return claim.get("spec") or {}
    if not reference.template:
        raise Missing(f"the ResourceClaim {reference.name}")
    if template := lookup(DEVICE_CLAIM_TEMPLATE, reference.template):
        return dig(template, "spec", "spec") or {}
    raise Missing(f"the ResourceClaimTemplate {reference.template}")


def options_in(request: Json) -> list[Json]:
    """Return the ways to meet a request. In v1beta1 a request is its own only option."""
    return request.get("firstAvailable") or [request.get("exactly") or request]


def claim_of(spec: Json, lookup: Lookup, note: Note) -> DeviceClaim:
    """Read a claim's spec, and `note` what is not modelled. Raises InputError, or Missing for a class."""
    devices = spec.get("devices") or {}
    listed, rules = devices.get("requests") or (), devices.get("constraints") or ()
    if max(len(listed), len(rules)) > _MOST_REQUESTS or any(
        len(options_in(r)) > _MOST_OPTIONS for r in listed
    ):
        raise InputError("has more requests, alternatives or constraints than Kubernetes allows")
    unknown = [
        *unknown_fields(spec, {"devices"}),
        *unknown_fields(devices, {"requests", "constraints", "config"}),
    ]
    for rule in rules:
        unknown += unknown_fields(rule, {"requests", "matchAttribute", "distinctAttribute"})
    rules = [rule for rule in rules if rule.get("matchAttribute") or rule.get("distinctAttribute")]
    requests = []
    for request in listed:
        options = []
        unknown += unknown_fields(request, {"exactly", "firstAvailable", *_OPTION_FIELDS})
        for option in options_in(request):
            names = {request["name"], f"{request['name']}/{option.get('name')}"}
            applying = (n for n, rule in enumerate(rules) if names & set(rule.get("requests") or names))
            unknown += unknown_fields(option, _OPTION_FIELDS)
            with within(f"request {request['name']}"):
                options.append(option_of(option, lookup, note)._replace(constraints=tuple(applying)))
        requests.append(tuple(options))
    for field in unknown:
        note(f"the field {field} of a device claim")
    constraints = (
        Constraint(str(r.get("matchAttribute") or r["distinctAttribute"]), not r.get("matchAttribute"))
        for r in rules
    )
    return DeviceClaim(tuple(requests), tuple(constraints))


def option_of(option: Json, lookup: Lookup, note: Note) -> Option:
    if not (name := option.get("deviceClassName")):
        raise InputError("deviceClassName: is missing")
    if (mode := option.get("allocationMode") or "ExactCount") not in ("ExactCount", "All"):
        raise InputError(f"allocationMode: {values.shown(mode)} is neither ExactCount nor All")
    with within("count"):
        number = None if mode == "All" else values.count(option.get("count") or 1, least=1)
    own = tuple(_selectors(option, note))
    if (device_class := lookup(DEVICE_CLASS, name)) is None:
        raise Missing(f"the DeviceClass {name}")
    return Option(
        name,
        class_selectors(device_class, note) + own,
        number,
        thousandths(dig(option, "capacity", "requests"), "capacity.requests"),
        tolerations_of(option),
        bool(option.get("adminAccess")),
    )


def class_selectors(device_class: Json, note: Note) -> tuple[DeviceSelector, ...]:
    name, spec = device_class["metadata"]["name"], device_class.get("spec") or {}
    for field in unknown_fields(spec, {"selectors", "config", "extendedResourceName"}):
        note(f"the field {field} of DeviceClass {name}")
    with within(f"DeviceClass {name}"):
        return tuple(_selectors(spec, note))


def _selectors(owner: Json, note: Note) -> Iterator[DeviceSelector]:
    for index, each in enumerate(owner.get("selectors") or ()):
        if not isinstance(text := dig(each, "cel", "expression"), str):
            note("a device selector that is not written in CEL")
            continue
        with within(f"selectors[{index}]"):
            try:
                yield cel.selector(text)
            except cel.Unsupported as error:
                note(f"a device selector that {error}")


def channel_template(domain: Json) -> Json:
    """Return the template that NVIDIA's controller makes for a ComputeDomain."""
    if not (name := dig(domain, "spec", "channel", "resourceClaimTemplate", "name")):
        raise InputError("spec.channel.resourceClaimTemplate.name: is missing")
    request = {"name": "channel", "exactly": {"deviceClassName": CHANNEL_CLASS}}
    return {
        "apiVersion": f"{DEVICE_CLAIM_TEMPLATE.group}/v1",
        "kind": DEVICE_CLAIM_TEMPLATE.kind,
        "metadata": {"name": name, "namespace": domain["metadata"]["namespace"]},
        "spec": {"spec": {"devices": {"requests": [request]}}},
    }


def grants_of(claim: Json) -> tuple[DeviceGrant, ...]:
    """Return the devices that the claim has. Admin access leaves a device free, so it is left out."""
    return tuple(
        DeviceGrant(
            f"{result['driver']}/{result['pool']}",
            str(result["device"]),
            str(result.get("shareID") or ""),
            thousandths(result.get("consumedCapacity"), "consumedCapacity"),
        )
        for result in dig(claim, "status", "allocation", "devices", "results") or ()
        if not result.get("adminAccess")
    )
