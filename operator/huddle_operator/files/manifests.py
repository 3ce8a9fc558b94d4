"""Kubernetes objects from YAML or JSON, with every kind of list flattened."""

from collections.abc import Iterable, Iterator
from typing import Any

from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.files.documents import parse_documents
from huddle_operator.files.text import expand, name_of, read_text
from huddle_operator.raw import Json


def read_objects(sources: Iterable[str]) -> list[tuple[str, Json]]:
    """Each object after where it came from: `file:line`, or `file` for an item of a list."""
    return [found for source in expand(sources) for found in _located(read_text(source), name_of(source))]


def parse_objects(text: str, source: str) -> list[Json]:
    return [obj for _, obj in _located(text, source)]


def _located(text: str, source: str) -> Iterator[tuple[str, Json]]:
    for line, data in parse_documents(text, source):
        start = f"{source}:{line}"
        for obj in _flatten(data, start):
            yield start if obj is data else source, obj


def _flatten(data: Any, where: str) -> Iterator[Json]:
    if isinstance(data, list):
        for number, item in enumerate(data, start=1):
            if item is not None:
                yield from _flatten(item, f"{where}: item {number}")
    elif not isinstance(data, dict):
        raise InputError(f"{where}: expected a Kubernetes object in YAML or JSON, found {shown(data)}")
    elif not isinstance(kind := data.get("kind"), str) or not kind:
        raise InputError(f"{where}: not a Kubernetes object: it has no kind")
    elif kind == "List" or (kind.endswith("List") and "items" in data):
        yield from _flatten(_items(data, where), where)
    elif not isinstance(data.get("metadata"), dict):
        cause = "has no metadata" if data.get("metadata") is None else "has metadata that is not a mapping"
        raise InputError(f"{where}: the {kind} {cause}")
    else:
        yield data


def _items(holder: Json, where: str) -> list[Any]:
    """The API server leaves the kind and the version out of the items of a typed list, such as NodeList."""
    items = [] if holder.get("items") is None else holder["items"]
    if not isinstance(items, list):
        raise InputError(f"{where}: the items of the {holder['kind']} are not a list")
    if kind := holder["kind"].removesuffix("List"):
        for item in items:
            if isinstance(item, dict):
                item["kind"] = item.get("kind") or kind
                if "apiVersion" in holder:
                    item["apiVersion"] = item.get("apiVersion") or holder["apiVersion"]
    return items
