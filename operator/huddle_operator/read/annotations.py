"""Reads the `huddle.dev/` annotations of a gang's pods as its settings."""

from collections.abc import Mapping, Sequence
from typing import Any

from huddle_operator.api import names, values
from huddle_operator.api.settings import parse_setting
from huddle_operator.errors import InputError
from huddle_operator.raw import Json
from huddle_operator.read.workloads.base import mark

#: These are about one pod. All others are about the gang, and its pods must agree on them.
PER_POD = (names.RANK, names.NETWORK_PROFILE, names.MAX_LATENCY, names.BACKUP)


def stated(pod: Json) -> dict[str, str]:
    """The `huddle.dev/` keys that a user put on a pod."""
    meta = pod["metadata"]
    labels = {k: v for k, v in (meta.get("labels") or {}).items() if k.startswith(names.PREFIX)}
    if misplaced := [key for key in labels if key in names.USER_KEYS[3:]]:
        raise InputError(f"{misplaced[0]} is a label here, but must be an annotation")
    found = labels | {k: v for k, v in (meta.get("annotations") or {}).items() if k.startswith(names.PREFIX)}
    return {key: text for key, text in found.items() if key not in names.OWN_KEYS}


def gang_settings(pods: Sequence[Json]) -> dict[str, Any]:
    seen: dict[str, tuple[str, str]] = {}
    settings = {}
    for pod in pods:
        name = pod["metadata"]["name"]
        try:
            for key, text in stated(pod).items():
                if key in PER_POD or key not in seen:
                    settings[key] = parse_setting(key, text)
                first = seen.setdefault(key, (text, name))
                if key not in PER_POD and first[0] != text and settings[key] != parse_setting(key, text):
                    raise InputError(
                        f"{key}: {values.shown(text)} disagrees with {values.shown(first[0])} on pod {first[1]}"
                    )
        except InputError as error:
            raise InputError(f"pod {name}: {error}") from None
    return {key: value for key, value in settings.items() if key not in PER_POD}


def check_complete(settings: Mapping[str, Any], pods: Sequence[Json], owner: Json | None) -> None:
    """Refuses settings that would silently do nothing."""
    on_pods = {key for pod in pods for key in stated(pod)}
    if names.MAX_WAIT in on_pods and names.PREFERRED_LEVEL not in settings:
        raise InputError(f"{names.MAX_WAIT} needs {names.PREFERRED_LEVEL}")
    for key in names.USER_KEYS if owner else ():
        if owner and key not in on_pods and mark(owner, key):
            raise InputError(f"{key} is on the {owner['kind']} itself; move it to the pod template")
