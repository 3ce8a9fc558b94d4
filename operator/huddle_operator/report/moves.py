"""One gang's move, as JSON. `huddle plan`, `huddle move` and `huddle defrag` all use this form."""

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.raw import Json
from huddle_operator.report.ranks import by_domain
from huddle_operator.report.usage import Meter, units
from huddle_operator.report.wording import spread_words
from huddle_placement.model.cluster import Cluster
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Placed


def move_json(cache: ClusterCache, name: str, mover: Placed) -> Json:
    """Return where the gang that commands know as `name` is, and where it would restart."""
    gang = mover.gang
    gang_state, meter = cache.gang_states[gang.key], Meter(cache.cluster)
    return {
        "namespace": gang.namespace,
        "name": name,
        "pods": [pod.name for pod in gang_state.pods],
        "gpus": units(meter.gpus(gang_state.claims.values())),
        "from": place_json(cache.cluster, gang, [pod.place for pod in gang_state.released]),
        "to": place_json(cache.cluster, gang, [spot.node for spot in mover.spots]),
    }


def place_json(cluster: Cluster, gang: Gang, nodes: list[str]) -> Json:
    tree, nodes = cluster.tree(gang.policy.levels), list(dict.fromkeys(nodes))
    depth = (tree.distinct[:-1] or tree.distinct)[-1]
    return {
        "nodes": nodes,
        "level": tree.levels[depth].name,
        "domains": list(by_domain(tree, depth, [{"node": node} for node in nodes])),
        "spreadSummary": spread_words(tree.levels, tree.spread(cluster.named(nodes).nonzero()[0])),
    }
