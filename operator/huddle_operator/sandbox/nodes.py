"""Simulated GPU nodes, labelled as GKE labels its own. The name b1-r2-n3 spells block, rack and node."""

from collections.abc import Mapping, Sequence
from itertools import product

from huddle_operator.api import names
from huddle_operator.raw import Json

BLOCK = "cloud.google.com/gce-topology-block"
RACK = "cloud.google.com/gce-topology-subblock"
HOST = "cloud.google.com/gce-topology-host"
GPU = "nvidia.com/gpu"


def node(
    name: str,
    labels: Mapping[str, str] | None = None,
    *,
    gpus: int = 8,
    resources: Mapping[str, str] | None = None,
    taints: Sequence[Json] = (),
) -> Json:
    """Return a ready node. `resources` adds to what it offers, or overrides it."""
    offered = {"cpu": "208", "memory": "1872Gi", "ephemeral-storage": "6000Gi", "pods": "110"}
    offered |= {**({GPU: str(gpus)} if gpus else {}), **(resources or {})}
    standard = {names.HOSTNAME: name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {**standard, **(labels or {})}},
        "spec": {"taints": list(taints)},
        "status": {
            "capacity": offered,
            "allocatable": dict(offered),
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }


def position(name: str) -> dict[str, str]:
    """Return the topology labels for a name such as b1-r2-n3."""
    block, rack, _ = name.split("-")
    return {BLOCK: block, RACK: f"{block}-{rack}", HOST: name}


def tree_names(blocks: int, racks: int, nodes: int) -> list[str]:
    """Return the node names for `blocks` blocks, each of `racks` racks, each of `nodes` nodes."""
    counts = (range(1, count + 1) for count in (blocks, racks, nodes))
    return [f"b{b}-r{r}-n{n}" for b, r, n in product(*counts)]


def tree(blocks: int, racks: int, nodes: int, *, gpus: int = 8) -> list[Json]:
    return [node(name, position(name), gpus=gpus) for name in tree_names(blocks, racks, nodes)]
