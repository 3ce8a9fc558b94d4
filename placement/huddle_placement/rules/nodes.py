"""A pod goes only to a node that is in service, that its selectors match, and whose taints it tolerates."""

from collections.abc import Iterable, Iterator

from huddle_placement.model.cluster import Cluster, Mask, Node
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.plan import Cause
from huddle_placement.model.seams import Rule, Seated
from huddle_placement.model.selectors import Taint
from huddle_placement.model.state import State
from huddle_placement.model.ties import Exclusion


class SuitableNodes(Rule):
    def exclusions(self, state: State, gang: Gang, shape: Shape) -> Iterator[Exclusion]:
        for rule in shape.node_rules:
            yield Exclusion(Cause.SELECTOR, rule.source, ~rule.nodes(state.cluster))
        yield from out_of_service(state.cluster)
        yield from untolerated(state.cluster, shape)

    def check(self, state: State, gang: Gang, new: Seated) -> Iterator[str]:
        nodes, index = state.cluster.nodes, state.cluster.index
        for shape, names in nodes_by_shape(new):
            for name in names:
                if cause := _refusal(nodes[index[name]], shape):
                    yield f"{name} {cause}"


def nodes_by_shape(new: Seated) -> Iterable[tuple[Shape, set[str]]]:
    """Return each shape with the nodes that run or back up a pod of it."""
    found: dict[int, tuple[Shape, set[str]]] = {}
    shape, names = None, set[str]()
    for pod, spot in new:
        if pod.shape is not shape:
            shape, names = found.setdefault(id(pod.shape), (pod.shape, set()))
        names.add(spot.node)
        if spot.backup:
            names.add(spot.backup)
    return found.values()


def out_of_service(cluster: Cluster) -> list[Exclusion]:
    def derive() -> list[Exclusion]:
        down = [node for node in cluster.nodes if node.cordoned or not node.ready or node.fault]
        found = [
            Exclusion(Cause.CORDONED, "", cluster.named(node.name for node in down if node.cordoned)),
            Exclusion(Cause.NOT_READY, "", cluster.named(node.name for node in down if not node.ready)),
        ]
        for fault in sorted({node.fault for node in down} - {""}):
            found.append(
                Exclusion(Cause.FAULT, fault, cluster.named(n.name for n in down if n.fault == fault))
            )
        return [exclusion for exclusion in found if exclusion.nodes.any()]

    return cluster.memo("out of service", derive)


def untolerated(cluster: Cluster, shape: Shape) -> Iterator[Exclusion]:
    def by_taint() -> dict[Taint, Mask]:
        names: dict[Taint, list[str]] = {}
        for node in cluster.nodes:
            for taint in node.taints:
                names.setdefault(taint, []).append(node.name)
        return {taint: cluster.named(nodes) for taint, nodes in names.items()}

    for taint, nodes in cluster.memo("taints", by_taint).items():
        if not any(toleration.tolerates(taint) for toleration in shape.tolerations):
            yield Exclusion(Cause.TAINT, taint.key, nodes)


def _refusal(node: Node, shape: Shape) -> str:
    if node.cordoned or not node.ready or node.fault:
        return "is out of service"
    for taint in node.taints:
        if not any(toleration.tolerates(taint) for toleration in shape.tolerations):
            return f"has the taint {taint.key}"
    for rule in shape.node_rules:
        if not any(map(node.matches, rule.any_of)):
            return f"does not match the {rule.source}"
    return ""
