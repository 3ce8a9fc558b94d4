"""Lays the output of `huddle import topology` over the nodes that it names, as applying it would."""

from collections.abc import Sequence

from huddle_operator.api import names
from huddle_operator.offline.load import Sourced
from huddle_operator.raw import Json, dig
from huddle_operator.words import counted, listed


class ImportedLabels:
    """Takes the Nodes that have only a name and Huddle's topology labels out of some objects."""

    def __init__(self, objects: Sequence[Sourced]) -> None:
        self.others = [(source, obj) for source, obj in objects if not _only_labels(obj)]
        self._labels = {o["metadata"]["name"]: o["metadata"]["labels"] for _, o in objects if _only_labels(o)}
        self._unused = set(self._labels)

    def applied_to(self, obj: Json) -> Json:
        """Return the object. If it is a Node that was imported, its topology labels are replaced."""
        name = dig(obj, "metadata", "name") if self._labels and obj["kind"] == "Node" else None
        if not (isinstance(name, str) and name in self._labels):
            return obj
        self._unused.discard(name)
        if not isinstance(old := obj["metadata"].get("labels") or {}, dict):
            return obj  # which is refused when it is loaded
        labels = {key: value for key, value in old.items() if not _is_imported(key)} | self._labels[name]
        return {**obj, "metadata": obj["metadata"] | {"labels": labels}}

    def warnings(self) -> list[str]:
        """Return a warning about the labels that no node has been given, if there are any."""
        unused = sorted(self._unused)
        cause = f"ignored the topology labels of {counted(len(unused), 'node')} that the cluster lacks"
        return [f"{cause}: {listed(unused)}"] if unused else []


def _only_labels(obj: Json) -> bool:
    if obj["kind"] != "Node" or obj.keys() - {"apiVersion", "kind", "metadata"}:
        return False
    name, labels = obj["metadata"].get("name"), obj["metadata"].get("labels")
    return (
        isinstance(name, str) and isinstance(labels, dict) and bool(labels) and all(map(_is_imported, labels))
    )


def _is_imported(key: object) -> bool:
    return str(key).startswith(names.TOPOLOGY_PREFIX)
