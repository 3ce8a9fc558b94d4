"""Kubernetes objects as plain JSON. Client models cost about thirty times as much to build."""

from typing import Any

Json = dict[str, Any]


def dig(obj: Any, *path: str) -> Any:
    """The value at `path`, or None where a step is absent or null."""
    for key in path:
        if obj is None:
            return None
        obj = obj.get(key)
    return obj


def group_of(obj: Json) -> str:
    """The API group of an object or an owner reference; empty for the core group."""
    return str(obj.get("apiVersion") or "").rpartition("/")[0]


def describe(obj: Json) -> str:
    """`Job ml/train`, for messages."""
    meta = obj.get("metadata")
    meta = meta if isinstance(meta, dict) else {}
    name = meta.get("name") or meta.get("generateName") or "(unnamed)"
    prefix = f"{meta['namespace']}/" if meta.get("namespace") else ""
    return f"{obj.get('kind') or 'object'} {prefix}{name}"
