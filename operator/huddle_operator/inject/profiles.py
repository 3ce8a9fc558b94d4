"""Prepares a NetworkProfile for use, by merging it with the profile it extends and filling in its parameters."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import yaml

from huddle_operator.api import values
from huddle_operator.api.network import NetworkProfile, ProfileSpec
from huddle_operator.api.settings import did_you_mean
from huddle_operator.errors import InputError, within
from huddle_operator.inject import BUILTIN_FILES, SIDECAR_VERSION
from huddle_operator.inject.parameters import fill
from huddle_operator.raw import Json

_TAG = re.compile(r"\w[\w.-]{0,127}(@sha256:[0-9a-f]{64})?", re.ASCII)
#: `extends` merges these lists entry by entry, matching on this field. Other lists are replaced whole.
_MERGE_KEYS = {
    "volumes": "name",
    "env": "name",
    "resourceClaims": "name",
    "volumeMounts": "mountPath",
    "tolerations": "key",
}


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    spec: ProfileSpec
    #: The user chose the sidecar's version, so it replaces any other version that a pod already has.
    version_chosen: bool = False


@cache
def builtin_profiles() -> Mapping[str, NetworkProfile]:
    return {
        name: NetworkProfile.parse(yaml.load(path.read_text(), yaml.CSafeLoader))
        for name, path in BUILTIN_FILES.items()
    }


def unknown_profile(name: str, known: Collection[str] = ()) -> str:
    hint = did_you_mean(name, sorted({*known, *builtin_profiles()}))
    return f"no NetworkProfile is named {values.shown(name)}; {hint}"


def resolve(
    written: NetworkProfile, parameters: Mapping[str, str] | None = None, *, plain_sidecar: bool = False
) -> Profile:
    """Return the finished profile. Raise InputError if it is incomplete or invalid with these parameters."""
    given = dict(parameters or {})
    version = given.get(SIDECAR_VERSION)
    with within(f"NetworkProfile {written.name}"):
        spec = _with_base(written.spec)
        defaults = spec.pop("parameters", {})
        if (version is not None or plain_sidecar) and "sidecar" not in spec:
            raise InputError("it has no sidecar")
        if SIDECAR_VERSION not in defaults:
            given.pop(SIDECAR_VERSION, None)
        for tag in (version, defaults.get(SIDECAR_VERSION)):
            if tag is not None and not _TAG.fullmatch(tag):
                raise InputError(f"{values.shown(tag)} is not an image tag such as v1.0.21")
        spec = fill(spec, defaults, given) | {"parameters": defaults | given}
    if plain_sidecar:
        spec["sidecar"]["native"] = False
    if version and SIDECAR_VERSION not in defaults and spec["sidecar"].get("image"):
        spec["sidecar"]["image"] = f"{repository_of(spec['sidecar']['image'])}:{version}"
    whole = NetworkProfile.parse({"metadata": {"name": written.name}, "spec": spec}).spec
    with within(f"NetworkProfile {written.name}"):
        _check_amounts(whole)
    return Profile(written.name, whole, version_chosen=version is not None)


def repository_of(image: str) -> str:
    """Return an image's name without its tag or digest."""
    return re.sub(r":[^:/]*$", "", image.partition("@")[0])


def _written(spec: ProfileSpec) -> Json:
    return spec.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)


def _with_base(spec: ProfileSpec) -> Json:
    own = _written(spec)
    if not (base := own.pop("extends", None)):
        return own
    if base not in (builtins := builtin_profiles()):
        raise InputError(f"extends: {values.shown(base)} is not built in; {did_you_mean(base, builtins)}")
    merged: Json = _overlay(_written(builtins[base].spec), own)
    return merged


def _overlay(base: Any, own: Any, field: str = "") -> Any:
    if isinstance(base, dict) and isinstance(own, dict) and not field.endswith("Probe"):
        return base | {key: _overlay(base.get(key), value, key) for key, value in own.items()}
    if isinstance(base, list) and isinstance(own, list) and (key := _MERGE_KEYS.get(field)):
        replaced = {entry.get(key) for entry in own}
        return [entry for entry in base if entry.get(key) not in replaced] + own
    return own


def _check_amounts(spec: ProfileSpec) -> None:
    for container in filter(None, (spec.gpu_containers, spec.sidecar)):
        requests, limits = container.resources.requests, container.resources.limits
        for name in requests | limits:
            with within(name):
                amounts = [values.quantity(side[name], 1000) for side in (requests, limits) if name in side]
                if amounts[0] > amounts[-1]:
                    raise InputError("the request is above the limit")
                if ("/" in name or name.startswith("hugepages-")) and (
                    name not in limits or amounts[0] != amounts[-1]
                ):
                    raise InputError("needs a limit, and any request must equal it")
    for volume in spec.volumes:
        if (size := volume.get("emptyDir", {}).get("sizeLimit")) is not None:
            with within(f"volume {volume['name']}"):
                values.quantity(size)
