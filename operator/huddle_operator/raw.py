"""Kubernetes objects as plain JSON. Client models cost about thirty times as much to build."""

from typing import Any

Json = dict[str, Any]


def dig(obj: Any, *path: str) -> Any:
    """Return the value at `path`, or None if any step is absent or null."""
    for key in path:
        if obj is None:
            return None
        obj = obj.get(key)
    return obj


def group_of(obj: Json) -> str:
    """Return the API group of an object or an owner reference. The core group is the empty string."""
    return str(obj.get("apiVersion") or "").rpartition("/")[0]


def has_condition(obj: Json, *types: str) -> bool:
    """Return whether the object's status has a true condition of one of these types."""
    conditions = dig(obj, "status", "conditions") or ()
    return any(each.get("type") in types and each.get("status") == "True" for each in conditions)


def describe(obj: Json) -> str:
    """Name an object for a message, as in `Job ml/train`."""
    meta = obj.get("metadata")
    meta = meta if isinstance(meta, dict) else {}
    name = meta.get("name") or meta.get("generateName") or "(unnamed)"
    prefix = f"{meta['namespace']}/" if meta.get("namespace") else ""
    return f"{obj.get('kind') or 'object'} {prefix}{name}"
