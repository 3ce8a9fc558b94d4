"""Node selectors, node affinity and tolerations."""

from dataclasses import replace

from huddle_operator.raw import dig
from huddle_operator.read import selectors
from huddle_operator.read.needs.base import PodInput
from huddle_placement.model.gang import NodeRule, Shape
from huddle_placement.model.selectors import Toleration


def read(pod: PodInput, shape: Shape) -> Shape:
    spec, rules = pod.spec, list(shape.node_rules)
    if chosen := spec.get("nodeSelector"):
        rules.append(NodeRule("node selector", (selectors.equal_to(chosen),)))
    if required := dig(spec, "affinity", "nodeAffinity", selectors.REQUIRED):
        rules.append(NodeRule("node affinity", selectors.node_terms(required)))
    if pod.policy.node_selector:
        rules.append(NodeRule("policy's node selector", (pod.policy.node_selector.compile(),)))
    for claim in spec.get("resourceClaims") or ():
        pod.note_unmodelled(f"device claim {claim.get('name')}")
    if (scheduler := spec.get("schedulerName") or "default-scheduler") != "default-scheduler":
        pod.note_unmodelled(f"the rules of scheduler {scheduler}, which must bind the pods")
    tolerations = (
        Toleration(
            t.get("key") or "",
            None if t.get("operator") == "Exists" else t.get("value") or "",
            t.get("effect") or "",
        )
        for t in spec.get("tolerations") or ()
    )
    return replace(shape, node_rules=tuple(rules), tolerations=tuple(tolerations))
