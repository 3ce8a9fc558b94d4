"""The GKE topology scheduler's own assignment function, loaded from the user's copy of the script."""

import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from huddle_operator.errors import InputError
from huddle_placement.model.cluster import Ints, Tree

_IMPORTS = ("", ".client", ".client.rest", ".utils", ".utils.quantity")
_LABELS = ("topology.gke.io/cluster", "topology.gke.io/rack", "topology.gke.io/host")


class Script:
    def __init__(self, path: Path) -> None:
        stand_ins = {f"kubernetes{name}": mock.Mock() for name in _IMPORTS}
        try:
            with mock.patch.dict(sys.modules, stand_ins):
                names = runpy.run_path(str(path))
            self._assign: Callable[[Any, Any], list[int]] = names["calculate_pods_assignment"]
        except (OSError, SyntaxError, ImportError, KeyError) as error:
            raise InputError(f"{path}: not the GKE topology scheduler: {error!r}") from None

    def place(self, tree: Tree, room_for: Ints, pods: int) -> tuple[dict[int, int], float]:
        """Whole-node pods by node of a tree of blocks and racks, and the CPU time of the function alone."""
        order = tree.order.tolist()
        nodes = [_node([int(domain[node]) for domain in tree.domain], int(room_for[node])) for node in order]
        gang = [{"node_selector": None, "cpu": 1, "memory": 1, "gpu": 8} for _ in range(pods)]
        began = time.process_time()
        places = self._assign(nodes, gang)
        return {order[place]: 1 for place in places}, time.process_time() - began


def _node(path: list[int], free: int) -> dict[str, Any]:
    labels = {label: f"{domain:06}" for label, domain in zip(_LABELS, path, strict=True)}
    labels["cloud.google.com/gke-placement-group"] = "group"
    return {"node_labels": labels, "cpu": 1, "memory": 1, "gpu": 8 * free}
