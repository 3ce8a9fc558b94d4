"""The objects by which Huddle asks an autoscaler for nodes, and the answers that it reads from them.

A request is a PodTemplate for each shape of pod. One ProvisioningRequest names them all, or else each has a
CapacityBuffer. An autoscaler subtracts whatever room looks free to it, and it knows nothing of levels, holds
or reservations. So each template rules out the nodes that exist, and only the pods that lack room are counted.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, product
from typing import NamedTuple

from huddle_operator.api import names
from huddle_operator.api.gang import NodeRequest
from huddle_operator.api.policy import AutoscaleSpec
from huddle_operator.gangs.state import GangState
from huddle_operator.kube.resources import Resource
from huddle_operator.raw import Json, dig
from huddle_operator.read.selectors import REQUIRED, required_terms
from huddle_placement.advice.shortfall import admits_new_nodes, large_enough
from huddle_placement.model.cluster import Cluster
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.selectors import NODE_NAME, Requirement

POD_TEMPLATES = Resource("", "v1", "podtemplates", "PodTemplate")
REQUESTS = Resource("autoscaling.x-k8s.io", "v1", "provisioningrequests", "ProvisioningRequest")
BUFFERS = Resource("autoscaling.x-k8s.io", "v1beta1", "capacitybuffers", "CapacityBuffer")
ATOMIC_CLASS = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
BUFFER_CLASS = "buffer.x-k8s.io/active-capacity"
_MOST_TERMS = 64  # of a template's node affinity; leaving some out only narrows the choice
_GKE_LABELS = {"queued-provisioning.gke.io": {"cloud.google.com/apply-warden-policies": "true"}}
_COPIED = ("nodeSelector", "tolerations", "overhead", "resources", "hostNetwork", "topologySpreadConstraints")


class Answer(NamedTuple):
    """What the autoscaler says of a request."""

    provisioned: bool = False  # it has ordered the nodes, which need not exist yet
    failed: bool = False  # for good
    words: str = ""


def kinds_for(terms: AutoscaleSpec) -> tuple[Resource, ...]:
    """Return the kinds that could carry a request on these terms, the preferred one first."""
    if not terms.provisioning_class:
        return REQUESTS, BUFFERS
    return (BUFFERS,) if terms.provisioning_class == BUFFER_CLASS else (REQUESTS,)


def pod_sets(cluster: Cluster, state: GangState, gang: Gang, request: NodeRequest) -> list[tuple[Json, int]]:
    """Return a template and a count for each shape of pod that the gang lacks room for."""
    return [
        (_template(cluster, gang, each.rank, _model(state, gang, each.rank), request.name), each.count)
        for each in request.lacking
    ]


def _model(state: GangState, gang: Gang, rank: int) -> Json:
    """Return a pod of this rank's shape. If none exists yet, return its role's template, or a pod of that role."""
    seat, alike = state.seats[rank], (state.seats[each].pod for each in gang.by_shape[gang.pods[rank].shape])
    siblings = (pod for pod in state.pods if pod.role == seat.role.name)
    pod = next(filter(None, alike), None) or (None if seat.role.template else next(siblings))
    return pod.json if pod else seat.role.template or {}


def _template(cluster: Cluster, gang: Gang, rank: int, pod: Json, name: str) -> Json:
    """Return a pod that asks of a new node what this one does. It has no real image, command or volume."""
    spec, shape = pod["spec"], gang.pods[rank].shape
    apart = list(required_terms(spec, "podAntiAffinity"))
    if gang.one_per_node:
        apart.append({"labelSelector": {"matchLabels": {names.REQUEST: name}}, "topologyKey": names.HOSTNAME})
    affinity: Json = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(_node_terms(cluster, shape))}}}
    affinity |= {"podAntiAffinity": {REQUIRED: apart}} if apart else {}
    containers = {
        field: [_container(each) for each in spec.get(field) or ()]
        for field in ("containers", "initContainers")
    }
    return {
        "metadata": {"labels": {**gang.pods[rank].labels, names.REQUEST: name}},
        "spec": {key: spec[key] for key in _COPIED if spec.get(key)} | containers | {"affinity": affinity},
    }


def _container(container: Json) -> Json:
    """An autoscaler reads only requests, and the API server fills them in from limits only for a real pod."""
    resources = container.get("resources") or {}
    limits = resources.get("limits") or {}
    return {key: container[key] for key in ("name", "ports", "restartPolicy") if key in container} | {
        "image": "none",
        "resources": {"limits": limits, "requests": limits | (resources.get("requests") or {})},
    }


def _node_terms(cluster: Cluster, shape: Shape) -> Iterator[Json]:
    """Yield the alternatives that meet all the shape's rules on nodes, and that match no existing node."""
    existing = (cluster.nodes[cluster.index[name]] for name in large_enough(cluster, shape))
    hosts = tuple(node.labels.get(names.HOSTNAME, node.name) for node in existing)
    new = Requirement(names.HOSTNAME, "NotIn", hosts or ("none",))  # an empty term would match no node
    choices = (filter(admits_new_nodes, rule.any_of) for rule in shape.node_rules)
    for selectors in islice(product(*choices), _MOST_TERMS):
        tests = (test for test in chain(*selectors, [new]) if test.key != NODE_NAME)
        yield {
            "matchExpressions": [{"key": t.key, "operator": t.operator, "values": t.values} for t in tests]
        }


def request_objects(
    kind: Resource, terms: AutoscaleSpec, name: str, owner: Json, sets: Sequence[tuple[Json, int]]
) -> Iterator[tuple[Resource, Json]]:
    """Yield what to create, in order. `owner` is the Gang's metadata, and a pod set is a template with a count."""

    def whole(resource: Resource, its_name: str, labels: Json, **fields: Json) -> tuple[Resource, Json]:
        reference = {
            "apiVersion": names.API_VERSION,
            "kind": "Gang",
            "name": owner["name"],
            "uid": owner["uid"],
        }
        meta = {"namespace": owner["namespace"], "name": its_name, "ownerReferences": [reference]}
        meta["labels"] = {names.REQUEST: name, **labels}
        return resource, {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": meta,
            **fields,
        }

    counts = {f"{name}-{i}": count for i, (_, count) in enumerate(sets)}
    for each, (template, _) in zip(counts, sets, strict=True):
        yield whole(POD_TEMPLATES, each, _GKE_LABELS.get(terms.provisioning_class, {}), template=template)
    if kind.kind == BUFFERS.kind:
        for each, count in counts.items():
            yield whole(kind, each, {}, spec={"podTemplateRef": {"name": each}, "replicas": count})
        return
    spec = {
        "provisioningClassName": terms.provisioning_class or ATOMIC_CLASS,
        "parameters": terms.parameters,
        "podSets": [{"podTemplateRef": {"name": each}, "count": count} for each, count in counts.items()],
    }
    yield whole(kind, name, {}, spec=spec)


def answer_of(found: Sequence[Json], sets: int) -> Answer | None:
    """Read the objects of one request. Return None if any of them is missing."""
    requests = [obj for obj in found if obj["kind"] != POD_TEMPLATES.kind]
    if not requests or len(found) < sets + (sets if requests[0]["kind"] == BUFFERS.kind else 1):
        return None
    answers = [_answer(obj) for obj in requests]
    worst = min(answers, key=lambda each: (not each.failed, each.provisioned))
    return worst._replace(words=worst.words[:500])


def _answer(obj: Json) -> Answer:
    conditions = {each["type"]: each for each in dig(obj, "status", "conditions") or ()}

    def words(condition: Json) -> str:
        return ": ".join(filter(None, (condition.get("reason"), condition.get("message"))))

    for name in ("Failed", "CapacityRevoked"):
        if dig(conditions, name, "status") == "True":
            return Answer(failed=True, words=words(conditions[name]))
    if progress := conditions.get("Provisioned") or conditions.get("Provisioning"):
        return Answer(progress["status"] == "True", progress.get("reason") == "Infeasible", words(progress))
    return Answer(words=words(conditions.get("Accepted") or conditions.get("ReadyForProvisioning") or {}))
