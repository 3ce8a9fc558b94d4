"""The annotations that keep an autoscaler from removing a node.

Huddle sets each autoscaler's own annotation, and lists those that it set in an annotation of its own. It removes
only those, so a protection that someone else set stays.
"""

import asyncio

from huddle_operator.api import names
from huddle_operator.kube.client import Kube
from huddle_operator.kube.resources import NODES
from huddle_operator.raw import Json, dig

KEYS = ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt")


def changes(node: Json, protect: bool) -> dict[str, str | None]:
    """Return the annotations to set on the node, with None for those to remove."""
    now = dig(node, "metadata", "annotations") or {}
    listed = now.get(names.PROTECTED, "").split(",")
    own = [key for key in KEYS if key in listed and now.get(key) == "true" and not _is_shared(node, key)]
    kept = [key for key in KEYS if key in own or key not in now] if protect else []
    wanted: dict[str, str | None] = {key: "true" if key in kept else None for key in (*own, *kept)}
    wanted[names.PROTECTED] = ",".join(kept) or None
    return {key: value for key, value in wanted.items() if now.get(key) != value}


def _is_shared(node: Json, key: str) -> bool:
    """Return whether the API server has seen someone else set this annotation as well, or set it again."""
    managers = dig(node, "metadata", "managedFields") or ()
    fields = (dig(each, "fieldsV1", "f:metadata", "f:annotations") or {} for each in managers)
    return any(f"f:{key}" in each and f"f:{names.PROTECTED}" not in each for each in fields)


async def set_protection(kube: Kube, name: str, protect: bool) -> None:
    """Protect the node, or remove the protection that Huddle set. This fails with 409 if it loses a race."""
    if (node := await kube.get(NODES, None, name)) and (wanted := changes(node, protect)):
        meta = {"resourceVersion": node["metadata"]["resourceVersion"], "annotations": wanted}
        await kube.patch(NODES, None, name, {"metadata": meta})


class Marks:
    """Follows the annotations of nodes. The cache leaves them out, so that a change starts no planning pass."""

    def __init__(self) -> None:
        self.by_node: dict[str, Json] = {}  # the nodes that have any, each cut down to those
        self.changed = asyncio.Event()

    def observe(self, node: Json, deleted: bool) -> None:
        name, all_of_them = node["metadata"]["name"], dig(node, "metadata", "annotations") or {}
        found = {key: all_of_them[key] for key in (*KEYS, names.PROTECTED) if key in all_of_them}
        before = self.by_node.pop(name, None)
        if found and not deleted:
            self.by_node[name] = {"metadata": {"annotations": found}}
        if before != self.by_node.get(name):
            self.changed.set()
