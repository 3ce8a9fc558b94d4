"""Reads and changes manifests that nobody has validated. A field of the wrong type raises InputError."""

from typing import Any, TypeVar

import orjson

from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.raw import Json

T = TypeVar("T")


def clone(value: T) -> T:
    """Return a deep copy. Parts that the original shares, through YAML aliases for example, become separate."""
    copy: T = orjson.loads(orjson.dumps(value))
    return copy


def mapping(holder: Json, *path: str) -> Json:
    """Return the mapping at `path`. An absent one reads as empty, and is not added."""
    for key in path:
        value = holder.get(key)
        if value is not None and not isinstance(value, dict):
            raise InputError(f"{key} must be a mapping, not {shown(value)}")
        holder = {} if value is None else value
    return holder


def sequence(holder: Json, key: str) -> list[Any]:
    value = holder.get(key)
    if value is not None and not isinstance(value, list):
        raise InputError(f"{key} must be a list, not {shown(value)}")
    return [] if value is None else value


def entries(holder: Json, key: str) -> list[Json]:
    """Return the list of mappings under `key`. An absent one reads as empty, and is not added."""
    for entry in sequence(holder, key):
        if not isinstance(entry, dict):
            raise InputError(f"each of {key} must be a mapping, not {shown(entry)}")
    return sequence(holder, key)


def named(holder: Json, key: str, name: Any) -> Json | None:
    """Return the list entry with that name. If there are two, return the last, which is what counts in `env`."""
    return next((entry for entry in reversed(entries(holder, key)) if entry.get("name") == name), None)


def ensure(holder: Json, *path: str) -> Json:
    """Return the mapping at `path`, and add it if it is absent."""
    for key in path:
        holder[key] = mapping(holder, key)
        holder = holder[key]
    return holder


def append(holder: Json, key: str, entry: T) -> T:
    """Add a copy of `entry` to the list under `key`, and return the copy."""
    entry = clone(entry)
    holder[key] = [*sequence(holder, key), entry]
    return entry


def annotations_of(pod: Json) -> Json:
    return mapping(pod, "metadata", "annotations")


def annotate(pod: Json, key: str, value: str) -> None:
    ensure(pod, "metadata", "annotations")[key] = value
