"""The nodes of a ClusterCache. Changes collect here, and become a new Cluster in one step."""

from dataclasses import replace

from huddle_operator.errors import MALFORMED
from huddle_operator.raw import Json
from huddle_operator.read import devices, nodes
from huddle_placement.model.cluster import Cluster, Node


class Inventory:
    def __init__(self) -> None:
        self.objects: dict[str, Json] = {}
        self.cluster = Cluster(())
        #: Every node with NVIDIA GPUs publishes HAMi cards, so a plain GPU request is for such a card.
        self.hami = False
        self._nodes: dict[str, Node] = {}
        self._changed: set[str] = set()
        self._faults: dict[str, tuple[str, str]] = {}  # node and cause, by pod UID
        self._templates = devices.templates_from((), None)

    def put(self, obj: Json) -> bool:
        name, kept = obj["metadata"]["name"], nodes.essentials(obj)
        if self.objects.get(name) == kept:
            return False
        self.objects[name] = kept
        self._changed.add(name)
        return True

    def drop(self, name: str) -> None:
        self.objects.pop(name, None)
        self._changed.add(name)

    def use_templates(self, templates: devices.Templates) -> None:
        if templates != self._templates:
            self._templates = templates
            self._changed |= self.objects.keys()

    def blame(self, uid: str, node: str, cause: str) -> None:
        """A pod takes an unknown amount of its node, so nothing more goes there until it is acquitted."""
        if uid not in self._faults:
            self._faults[uid] = node, cause
            self._changed.add(node)

    def acquit(self, uid: str) -> None:
        if uid in self._faults:
            self._changed.add(self._faults.pop(uid)[0])

    def refresh(self) -> set[str]:
        """Returns the names of the nodes that have changed."""
        changed, self._changed = self._changed, set()
        if not changed:
            return changed
        faults = dict(self._faults.values())
        for name in changed:
            self._nodes.pop(name, None)
            if obj := self.objects.get(name):
                try:
                    node = nodes.node_of(obj, self._templates)
                except MALFORMED as error:
                    node = Node(name, {}, {}, fault=str(error))
                self._nodes[name] = replace(node, fault=faults[name]) if name in faults else node
        self.cluster = Cluster(self._nodes.values())
        with_gpus = [node for node in self.cluster.nodes if "nvidia.com/gpu" in node.allocatable]
        shared = [any(card.family == devices.HAMI_FAMILY for card in node.cards) for node in with_gpus]
        self.hami = bool(shared) and all(shared)
        return changed
