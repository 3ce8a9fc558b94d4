"""The nodes of a ClusterCache. Changes collect here, and become a new Cluster in one step."""

from dataclasses import replace

from huddle_operator.cache.pools import Pools
from huddle_operator.errors import MALFORMED
from huddle_operator.raw import Json
from huddle_operator.read import devices, nodes
from huddle_placement.model.cluster import Cluster, Node

_GPU = "nvidia.com/gpu"


class Inventory:
    def __init__(self) -> None:
        self.objects: dict[str, Json] = {}
        self.cluster = Cluster(())
        self.pools = Pools()
        #: Every node with NVIDIA GPUs runs HAMi, so a plain GPU request is for one of its cards.
        self.hami = False
        #: Where only some nodes run HAMi: those nodes. They count slots as GPUs, so plain requests avoid them.
        self.slotted: tuple[str, ...] = ()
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

    def close_node(self, uid: str, node: str, cause: str) -> None:
        """Keep new pods off a node until `reopen_node`, because this pod takes an unknown amount of it."""
        if uid not in self._faults:
            self._faults[uid] = node, cause
            self._changed.add(node)

    def reopen_node(self, uid: str) -> None:
        """Undo `close_node` for this pod, if it has closed a node."""
        if uid in self._faults:
            self._changed.add(self._faults.pop(uid)[0])

    def refresh(self) -> set[str]:
        """Build the new Cluster, and return the names of the nodes that have changed."""
        changed, self._changed = self._changed | self.pools.refresh(self.objects), set()
        if not changed:
            return changed
        faults = dict(self._faults.values())
        for name in changed:
            self._nodes.pop(name, None)
            if obj := self.objects.get(name):
                try:
                    node = self.pools.equip(nodes.node_of(obj, self._templates))
                except MALFORMED as error:
                    node = Node(name, {}, {}, fault=str(error))
                self._nodes[name] = replace(node, fault=faults[name]) if name in faults else node
        self.cluster = Cluster(self._nodes.values())
        self._find_hami()
        return changed

    def _find_hami(self) -> None:
        """Decide what a plain request for `nvidia.com/gpu` means.

        A node whose plugin has not registered its cards yet offers slots that look like whole GPUs. It counts
        as a HAMi node if it has the taints of one, and a whole multiple of one card's slots.
        """
        with_gpus = [
            node
            for node in self.cluster.nodes
            if _GPU in node.allocatable and _GPU not in dict(node.devices.counted)
        ]
        registered, kinds = set(), set()
        for node in with_gpus:
            if slots := {card.slots for card in node.cards if card.family == devices.HAMI_FAMILY}:
                registered.add(node.name)
                kinds |= {(_own_taints(node), each) for each in slots if each > 1}
        slotted = [
            node.name
            for node in (with_gpus if registered else ())
            if node.name in registered
            or any(_own_taints(node) == taints and node.allocatable[_GPU] % n == 0 for taints, n in kinds)
        ]
        self.hami = bool(slotted) and len(slotted) == len(with_gpus)
        self.slotted = () if self.hami else tuple(slotted)


def _own_taints(node: Node) -> frozenset[str]:
    """Return the keys of the node's taints, without those that Kubernetes sets from its conditions."""
    return frozenset(taint.key for taint in node.taints if not taint.key.startswith("node.kubernetes.io/"))
