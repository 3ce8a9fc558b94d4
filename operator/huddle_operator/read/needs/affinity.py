"""Required pod affinity and anti-affinity, and hard spread constraints."""

from dataclasses import replace

from huddle_operator.raw import Json
from huddle_operator.read.needs.base import PodInput
from huddle_operator.read.selectors import pod_term, required_terms
from huddle_placement.model.gang import PodTerm, Shape, SpreadConstraint


def read(pod: PodInput, shape: Shape) -> Shape:
    if not (pod.spec.get("affinity") or pod.spec.get("topologySpreadConstraints")):
        return shape

    def term(raw: Json) -> PodTerm:
        return pod_term(raw, pod.metadata["namespace"], pod.metadata.get("labels") or {}, pod.namespaces)

    skews = (
        SpreadConstraint(
            term(each),
            each["maxSkew"],
            each.get("minDomains") or 1,
            each.get("nodeAffinityPolicy") != "Ignore",
            each.get("nodeTaintsPolicy") == "Honor",
        )
        for each in pod.spec.get("topologySpreadConstraints") or ()
        if each.get("whenUnsatisfiable") != "ScheduleAnyway"
    )
    return replace(
        shape,
        affinity=tuple(map(term, required_terms(pod.spec, "podAffinity"))),
        anti_affinity=tuple(map(term, required_terms(pod.spec, "podAntiAffinity"))),
        spread_constraints=tuple(skews),
    )
