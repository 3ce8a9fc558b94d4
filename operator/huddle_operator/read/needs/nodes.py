"""Node selectors, node affinity and tolerations."""

from dataclasses import replace

from huddle_operator.api import names
from huddle_operator.raw import dig
from huddle_operator.read import selectors
from huddle_operator.read.needs.base import PodInput
from huddle_placement.model.gang import NodeRule, Shape


def read(pod: PodInput, shape: Shape) -> Shape:
    spec, rules = pod.spec, list(shape.node_rules)
    if chosen := spec.get("nodeSelector"):
        rules.append(NodeRule("node selector", (selectors.equal_to(chosen),)))
    if required := dig(spec, "affinity", "nodeAffinity", selectors.REQUIRED):
        rules.append(NodeRule("node affinity", selectors.node_terms(required)))
    if pod.policy.node_selector:
        rules.append(NodeRule("policy's node selector", (pod.policy.node_selector.compile(),)))
    if (scheduler := spec.get("schedulerName") or names.DEFAULT_SCHEDULER) != names.DEFAULT_SCHEDULER:
        pod.note_unmodelled(f"the rules of scheduler {scheduler}, which must bind the pods")
    return replace(shape, node_rules=tuple(rules), tolerations=selectors.tolerations_of(spec))
