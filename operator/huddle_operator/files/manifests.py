"""Kubernetes objects from YAML or JSON, with every kind of list flattened."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.files.documents import parse_documents
from huddle_operator.files.text import expand, name_of, read_text
from huddle_operator.raw import Json


def read_objects(sources: Iterable[str]) -> list[tuple[str, Json]]:
    """Return each object's origin and the object. The origin is `file:line`, or `file` inside a list."""
    return [
        found for source in expand(sources) for found in parse_objects(read_text(source), name_of(source))
    ]


def parse_objects(text: str, source: str) -> Iterator[tuple[str, Json]]:
    for line, data in parse_documents(text, source):
        start = f"{source}:{line}"
        for obj, written in flatten(data, start):
            yield start if written is data else source, obj


def flatten(data: Any, where: str, implied: Mapping[str, Any] = {}) -> Iterator[tuple[Json, Json]]:
    """Yield each object in a document, both complete and as the part of `data` where it is written.

    The two differ in a typed list such as NodeList, whose items may leave out the `implied` kind and version.
    """
    if isinstance(data, list):
        for number, item in enumerate(data, start=1):
            if item is not None:
                yield from flatten(item, f"{where}: item {number}", implied if isinstance(item, dict) else {})
        return
    if not isinstance(data, dict):
        raise InputError(f"{where}: expected a Kubernetes object in YAML or JSON, found {shown(data)}")
    omitted = {key: value for key, value in implied.items() if value and not data.get(key)}
    obj = omitted | data | omitted  # the omitted keys come first, and replace empty values
    if not isinstance(kind := obj.get("kind"), str) or not kind:
        raise InputError(f"{where}: not a Kubernetes object: it has no kind")
    if kind == "List" or (kind.endswith("List") and "items" in obj):
        if not isinstance(obj.get("items"), list | None):
            raise InputError(f"{where}: the items of the {kind} are not a list")
        typed = {"apiVersion": obj.get("apiVersion"), "kind": kind.removesuffix("List")}
        yield from flatten(obj.get("items") or [], where, {} if kind == "List" else typed)
    elif not isinstance(obj.get("metadata"), dict):
        cause = "has no metadata" if obj.get("metadata") is None else "has metadata that is not a mapping"
        raise InputError(f"{where}: the {kind} {cause}")
    else:
        yield obj, data
