"""The network's levels: as a policy lists them, or detected from the labels that clouds publish."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches

from huddle_operator.api.names import TOPOLOGY_LEVELS, TOPOLOGY_PREFIX
from huddle_operator.api.policy import LevelSpec
from huddle_operator.api.settings import did_you_mean
from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_placement.model.cluster import CLIQUE, NODE, Cluster, Level


def _under(prefix: str, *names: str) -> tuple[str, ...]:
    return tuple(prefix + name for name in names)


#: Coarse to fine. The set found on most nodes is used; of equals, the first.
LABEL_SETS = (
    _under(TOPOLOGY_PREFIX, *reversed(TOPOLOGY_LEVELS)),
    _under("cloud.google.com/gce-topology-", "block", "subblock", "host"),
    ("cloud.google.com/gke-placement-group", *_under("topology.gke.io/", "cluster", "rack", "host")),
    ("topology.k8s.aws/zone-id", *_under("topology.k8s.aws/network-node-layer-", "1", "2", "3", "4")),
    _under("oci.oraclecloud.com/rdma.", "hpc_island_id", "network_block_id", "local_block_id"),
    _under("oci.oraclecloud.com/host.", "network_block_id", "rack_id"),
    (
        *_under("backend.coreweave.cloud/", "fabric", "superpod", "leafgroup"),
        "ds.coreweave.com/nvlink.domain",
    ),
    _under("ib.coreweave.cloud/", "fabric", "superpod", "leafgroup"),
    _under("topology.nebius.com/", "gpu-cluster-id", "tier-2", "tier-1", "tier-0"),
    _under("crusoe.ai/", "ib.partition.id", "pod.id"),
    _under("ib/", "pkey", "torset"),
    _under("network.topology.nvidia.com/", "core", "spine", "leaf", "accelerator"),
    (
        *_under("fabric.topograph.run/tier-", *"76543210"),
        *_under("accelerator.topograph.run/", "domain", "sub-domain"),
    ),
    (CLIQUE.label,),
)


def levels_of(listed: Sequence[LevelSpec], cluster: Cluster) -> tuple[Level, ...]:
    if not listed:
        return cluster.memo("detected levels", lambda: _detect(cluster))
    return (
        *(Level(level.name, level.node_label) for level in listed if level.node_label != NODE.label),
        NODE,
    )


def _detect(cluster: Cluster) -> tuple[Level, ...]:
    nodes_with = Counter(key for node in cluster.nodes for key in node.labels)
    # A set's coarsest label alone says little: a zone or a placement group may be on every node.
    best = max(LABEL_SETS, key=lambda labels: max(nodes_with[key] for key in labels[1:] or labels))
    labels = [key for key in best if nodes_with[key]]
    if not labels:
        labels = next(([key] for first in LABEL_SETS if nodes_with[key := first[0]]), [])
    tree = cluster.tree((*(Level(key, key) for key in labels), NODE))
    rack = len(labels) - 1
    if rack > 0 and rack not in tree.distinct and labels[rack].endswith("host"):
        rack -= 1  # the finest label only names the node again
    names = {rack: "rack", rack - 1: "block"}
    for depth, key in enumerate(labels):
        short = re.sub(r"^(gce-topology|gke|network-node)-", "", key.rpartition("/")[2])
        names.setdefault(depth, key if short in names.values() else short)
    return _with_clique((*(Level(names[depth], key) for depth, key in enumerate(labels)), NODE), cluster)


def _with_clique(levels: tuple[Level, ...], cluster: Cluster) -> tuple[Level, ...]:
    """Add a level for NVLink cliques, unless one of the levels already divides the nodes in that way."""
    tree, clique = cluster.tree(levels), cluster.partition(CLIQUE.label)
    inside = clique >= 0
    if CLIQUE.label in (level.label for level in levels) or tree.depth_like(CLIQUE.label) is not None:
        return levels
    cliques = len(set(clique[inside]))
    coarser = sum(len(set(zip(clique[inside], d[inside], strict=True))) == cliques for d in tree.domain)
    return (*levels[:coarser], CLIQUE, *levels[coarser:])


def find_level(levels: Sequence[Level], word: str, field: str) -> Level:
    for level in levels:
        if word in (level.name, level.label):
            return level
    known = [level.label if "/" in word else level.name for level in levels]
    if "/" in word and not get_close_matches(word[:320], known, 1, 0.9):
        raise InputError(
            f"{field}: {shown(word)} is not a level of this cluster; list it in a policy's levels"
        )
    raise InputError(f"{field}: {shown(word)} is not a level of this cluster; {did_you_mean(word, known)}")
