"""Reads the `huddle.dev/` annotations of a gang's pods as its settings."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from huddle_operator.api import names, values
from huddle_operator.api.settings import parse_setting
from huddle_operator.errors import InputError, within
from huddle_operator.raw import Json
from huddle_operator.read.workloads.base import mark

_SIZES = ("kueue.x-k8s.io/pod-group-total-count", "leaderworkerset.sigs.k8s.io/size")
_OF_THE_GANG = frozenset((*names.USER_KEYS, *_SIZES)) - frozenset(names.PER_POD)
_ANNOTATIONS_ONLY = frozenset(names.USER_KEYS) - frozenset(names.MAY_BE_LABELS)
_LONGEST_WORD, _LONGEST_MESSAGE = 320, 4000  # a label's key has at most 317 characters


def abridged(message: str) -> str:
    """Return a message with any overlong key or value from the input cut short."""
    message = re.sub(rf"(?<!\S)(\S{{{_LONGEST_WORD}}})\S{{4,}}", r"\1...", message)
    if len(message) <= _LONGEST_MESSAGE:
        return message
    return f"{message[: _LONGEST_MESSAGE // 4]} ... {message[-_LONGEST_MESSAGE // 4 :]}"


def agreeing(pods: Sequence[Json]) -> list[Json]:
    """Return the pods, without any that contradicts an earlier one about a setting of the whole gang."""
    seen: dict[str, str] = {}
    kept = []
    for pod in pods:
        marks = (pod["metadata"].get("labels") or {}) | (pod["metadata"].get("annotations") or {})
        its = {key: marks[key] for key in _OF_THE_GANG.intersection(marks)}
        if all(seen.get(key, text) == text for key, text in its.items()):
            seen |= its
            kept.append(pod)
    return kept


def stated(pod: Json) -> dict[str, str]:
    """Return the `huddle.dev/` keys that a user put on a pod."""
    meta = pod["metadata"]
    labels = {k: v for k, v in (meta.get("labels") or {}).items() if k.startswith(names.PREFIX)}
    if misplaced := [key for key in labels if key in _ANNOTATIONS_ONLY]:
        raise InputError(f"{misplaced[0]} is a label here, but must be an annotation")
    found = labels | {k: v for k, v in (meta.get("annotations") or {}).items() if k.startswith(names.PREFIX)}
    return {key: text for key, text in found.items() if key not in names.OWN_KEYS}


def gang_settings(pods: Sequence[Json]) -> dict[str, Any]:
    """Return the settings of the whole gang. Raise InputError if one is invalid, or if the pods disagree."""
    seen: dict[str, tuple[str, str]] = {}
    settings = {}
    for pod in pods:
        name = pod["metadata"]["name"]
        with within(f"pod {name}"):
            for key, text in stated(pod).items():
                if key in names.PER_POD or key not in seen:
                    settings[key] = parse_setting(key, text)
                first = seen.setdefault(key, (text, name))
                if (
                    key not in names.PER_POD
                    and first[0] != text
                    and settings[key] != parse_setting(key, text)
                ):
                    raise InputError(
                        f"{key}: {values.shown(text)} disagrees with {values.shown(first[0])} on pod {first[1]}"
                    )
    return {key: value for key, value in settings.items() if key not in names.PER_POD}


def check_complete(settings: Mapping[str, Any], pods: Sequence[Json], owner: Json | None) -> None:
    """Refuse settings that would silently do nothing."""
    on_pods = {key for pod in pods for key in stated(pod)}
    if names.MAX_WAIT in on_pods and names.PREFERRED_LEVEL not in settings:
        raise InputError(f"{names.MAX_WAIT} needs {names.PREFERRED_LEVEL}")
    for key in names.USER_KEYS:
        if owner and key not in on_pods and mark(owner, key):
            raise InputError(f"{key} is on the {owner['kind']} itself; move it to the pod template")
