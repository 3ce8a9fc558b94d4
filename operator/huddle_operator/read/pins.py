"""The pin: a required node affinity, by name, that is added to each of the pod's own terms."""

from collections.abc import Mapping, Sequence

from huddle_operator.api import names
from huddle_operator.raw import Json, dig
from huddle_operator.read.selectors import REQUIRED


def _terms(spec: Json) -> list[Json]:
    return dig(spec, "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms") or []


def _with_terms(spec: Json, terms: list[Json]) -> Json:
    affinity = spec.get("affinity") or {}
    others = {key: value for key, value in (affinity.get("nodeAffinity") or {}).items() if key != REQUIRED}
    return {**affinity, "nodeAffinity": others | ({REQUIRED: {"nodeSelectorTerms": terms}} if terms else {})}


def pin_of(spec: Json) -> str:
    """Return the one node that Huddle or anything else has tied the pod to, or an empty string."""
    pins = set()
    for term in filter(None, _terms(spec)):
        by_label = [test for test in term.get("matchExpressions") or () if test["key"] == names.HOSTNAME]
        tests = [*by_label, *(term.get("matchFields") or ())]
        single = [t["values"][0] for t in tests if t["operator"] == "In" and len(t.get("values") or ()) == 1]
        pins.add(single[-1] if single else "")
    return (pins.pop() if len(pins) == 1 else "") or dig(spec, "nodeSelector", names.HOSTNAME) or ""


def unpinned(spec: Json) -> Json:
    """Return the spec as it was before Huddle pinned the pod."""
    terms = [{**term, "matchFields": (term.get("matchFields") or [])[:-1]} for term in _terms(spec)]
    return {**spec, "affinity": _with_terms(spec, [term for term in terms if any(term.values())])}


def without_node(spec: Json) -> Json:
    """Return the spec without its node, and without any selector or affinity that ties it to a single node."""

    def is_pin(test: Json) -> bool:
        single = test["operator"] == "In" and len(test.get("values") or ()) == 1
        return single and test["key"] in (names.HOSTNAME, "metadata.name")

    terms = [
        {key: [t for t in tests or () if not is_pin(t)] for key, tests in term.items()}
        for term in _terms(spec)
    ]
    selector = {
        key: value for key, value in (spec.get("nodeSelector") or {}).items() if key != names.HOSTNAME
    }
    affinity = _with_terms(spec, [term for term in terms if any(term.values())])
    return {**spec, "nodeName": None, "nodeSelector": selector, "affinity": affinity}


def reservation_toleration(name: str) -> Json:
    """Return the toleration for a reservation's nodes. Their taint has the same fields."""
    return {"key": names.RESERVED_TAINT, "value": name[:63].rstrip("-."), "effect": "NoSchedule"}


def release_patch(
    pod: Json,
    gates: list[str],
    node: str | None,
    annotations: Mapping[str, str],
    tolerations: Sequence[Json] = (),
) -> list[Json]:
    """Return a JSON patch that lifts these gates and pins the pod to the node, if one is given.

    The patch fails if the pod has been replaced, or if its gates have changed.
    """
    meta, spec = pod["metadata"], pod["spec"]
    patch: list[Json] = [
        {"op": "test", "path": "/metadata/uid", "value": meta["uid"]},
        {"op": "test", "path": "/spec/schedulingGates", "value": spec["schedulingGates"]},
    ]
    for index, gate in reversed(list(enumerate(spec["schedulingGates"]))):
        if gate["name"] in gates:
            patch.append({"op": "remove", "path": f"/spec/schedulingGates/{index}"})
    if node:
        pin = {"key": "metadata.name", "operator": "In", "values": [node]}
        terms = [{**t, "matchFields": [*(t.get("matchFields") or ()), pin]} if t else t for t in _terms(spec)]
        patch.append({"op": "test", "path": "/spec/affinity", "value": spec.get("affinity")})
        patch.append(
            {
                "op": "add",
                "path": "/spec/affinity",
                "value": _with_terms(spec, terms or [{"matchFields": [pin]}]),
            }
        )
    for toleration in tolerations:
        if spec.get("tolerations"):
            patch.append({"op": "add", "path": "/spec/tolerations/-", "value": toleration})
        else:
            patch.append({"op": "add", "path": "/spec/tolerations", "value": [toleration]})
    if annotations and not meta.get("annotations"):
        patch.append({"op": "test", "path": "/metadata/annotations", "value": None})
        patch.append({"op": "add", "path": "/metadata/annotations", "value": {}})
    for key, value in annotations.items():
        patch.append({"op": "add", "path": "/metadata/annotations/" + key.replace("/", "~1"), "value": value})
    return patch
