"""Selectors and affinity terms, from Kubernetes' JSON."""

from collections.abc import Mapping

from huddle_operator.raw import Json, dig
from huddle_placement.model.gang import PodTerm
from huddle_placement.model.selectors import NODE_NAME, Requirement, Selector, Toleration, matches

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_NOTHING: Selector = (Requirement("", "In"),)

#: The labels of each namespace.
Namespaces = Mapping[str, Mapping[str, str]]


def equal_to(labels: Json | None) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted((labels or {}).items()))


def _expressions(tests: list[Json] | None, key: str | None = None) -> Selector:
    return tuple(
        Requirement(key or t["key"], t["operator"], tuple(t.get("values") or ())) for t in tests or ()
    )


def label_selector(selector: Json | None) -> Selector:
    """Read a label selector. An absent one matches nothing, and an empty one matches everything."""
    if selector is None:
        return _NOTHING
    return equal_to(selector.get("matchLabels")) + _expressions(selector.get("matchExpressions"))


def node_terms(required: Json) -> tuple[Selector, ...]:
    """Return the alternatives of a node selector. An empty term matches no node."""
    terms = required.get("nodeSelectorTerms") or ()
    found = (
        _expressions(t.get("matchExpressions")) + _expressions(t.get("matchFields"), NODE_NAME) for t in terms
    )
    return tuple(filter(None, found))


def tolerations_of(owner: Json) -> tuple[Toleration, ...]:
    """Return the tolerations of a pod's spec, or of a request for devices."""
    return tuple(
        Toleration(
            t.get("key") or "",
            None if t.get("operator") == "Exists" else t.get("value") or "",
            t.get("effect") or "",
            t["operator"] if t.get("operator") in ("Gt", "Lt") else "In",
        )
        for t in owner.get("tolerations") or ()
    )


def pod_term(term: Json, namespace: str, labels: Mapping[str, str], namespaces: Namespaces) -> PodTerm:
    selector = label_selector(term.get("labelSelector"))
    for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
        selector += tuple(
            Requirement(k, operator, (labels[k],)) for k in term.get(field) or () if k in labels
        )
    named, chooser = term.get("namespaces") or [], term.get("namespaceSelector")
    if chooser is None:
        return PodTerm(selector, frozenset(named or [namespace]), term["topologyKey"])
    if not (test := label_selector(chooser)):
        return PodTerm(selector, None, term["topologyKey"])
    chosen = [name for name, its_labels in namespaces.items() if matches(test, its_labels)]
    return PodTerm(selector, frozenset(named + chosen), term["topologyKey"])


def required_terms(spec: Json, kind: str) -> list[Json]:
    """Return the pod's required terms of one `kind`: podAffinity or podAntiAffinity."""
    return dig(spec, "affinity", kind, REQUIRED) or []
