"""Adds a profile or the gate to one pod or pod template. `huddle inject` and the webhook both use this."""

from typing import Any, NamedTuple

from huddle_operator.api import names
from huddle_operator.api.network import ProfileSpec, Toleration
from huddle_operator.errors import InputError
from huddle_operator.files.documents import parse_data
from huddle_operator.inject.containers import add_gpu_settings, add_sidecar, gpu_containers, gpu_count
from huddle_operator.inject.fields import annotate, annotations_of, append, clone, entries, mapping, named
from huddle_operator.inject.profiles import Profile
from huddle_operator.inject.report import Report
from huddle_operator.inject.volumes import Volumes
from huddle_operator.raw import Json


class Changed(NamedTuple):
    obj: Json
    warnings: list[str]


def has_gpus(pod: Json, profile: Profile) -> bool:
    return bool(gpu_containers(mapping(pod, "spec"), profile.spec))


def with_profile(pod: Json, profile: Profile) -> Changed:
    """Return a copy with the profile applied. Raise InputError with a line for each conflict."""
    pod, report = clone(pod), Report(profile.name)
    if has_gpus(pod, profile):
        _apply(pod, profile, report)
    elif annotations_of(pod).get(names.NETWORK_PROFILE) != profile.name:
        return Changed(pod, [])
    if report.conflicts:
        raise InputError("\n".join(dict.fromkeys(report.conflicts)))
    annotate(pod, names.PROFILE_APPLIED, profile.name)  # also with no GPU: it asked, and lacks nothing
    return Changed(pod, report.warnings)


def is_gated(pod: Json) -> bool:
    gates = (str(gate.get("name")) for gate in entries(mapping(pod, "spec"), "schedulingGates"))
    return any(gate == names.GATE or gate.startswith(names.GKE_GATE_PREFIX) for gate in gates)


def with_gate(pod: Json) -> Json:
    pod = clone(pod)
    if node := mapping(pod, "spec").get("nodeName"):
        raise InputError(f"a pod with nodeName ({node}) cannot have a scheduling gate")
    if not is_gated(pod):
        append(pod["spec"], "schedulingGates", {"name": names.GATE})
    return pod


def _apply(pod: Json, profile: Profile, report: Report) -> None:
    spec, wanted = pod["spec"], profile.spec
    for key in (names.NETWORK_PROFILE, names.PROFILE_APPLIED):
        if (other := annotations_of(pod).get(key)) and other != profile.name:
            report.conflict(f"annotation {key}", other, profile.name)
            return
    _add_annotations(pod, wanted, report)
    volumes, containers = Volumes(spec, wanted, report), gpu_containers(spec, wanted)
    for container in containers:
        add_gpu_settings(container, wanted, volumes, report)
    if wanted.sidecar:
        add_sidecar(spec, profile, wanted.sidecar, volumes, report)
    volumes.add_unmounted()
    for toleration in wanted.tolerations:
        if not any(_covers(own, toleration) for own in entries(spec, "tolerations")):
            append(spec, "tolerations", toleration.dump())
    for claim in wanted.resource_claims:
        if not (own := named(spec, "resourceClaims", claim["name"])):
            append(spec, "resourceClaims", claim)
        elif own != claim:
            report.conflict(f"resource claim {claim['name']}", own, claim)
    _warn_of_gpu_counts(containers, profile, report)


def _add_annotations(pod: Json, wanted: ProfileSpec, report: Report) -> None:
    for key, ours in wanted.annotations.items():
        theirs = annotations_of(pod).get(key)
        if theirs is None:
            annotate(pod, key, ours)
        elif theirs != ours and _parsed(theirs) != _parsed(ours):
            report.conflict(f"annotation {key}", _parsed(theirs), _parsed(ours))


def _parsed(annotation: Any) -> Any:
    """Parse an annotation that holds JSON or YAML, so that two can be compared whatever their layout."""
    text = str(annotation)
    if len(text) > names.MAX_ANNOTATION_LENGTH or "*" in text:  # not worth parsing, or could grow by aliases
        return text
    try:
        data = parse_data(text, "annotation")
    except InputError:
        return text
    return data if isinstance(data, list | dict) else text


def _covers(own: Json, wanted: Toleration) -> bool:
    any_value = own.get("operator") == "Exists"
    same_value = wanted.operator == "Equal" and (own.get("value") or "") == (wanted.value or "")
    return (
        (own.get("key") or None) in (None, wanted.key or None)
        and (own.get("effect") or None) in (None, wanted.effect)
        and (any_value or same_value)
    )


def _warn_of_gpu_counts(containers: list[Json], profile: Profile, report: Report) -> None:
    count, assumed = sum(gpu_count(c, profile.spec) for c in containers), profile.spec.gpus_per_pod
    if count and assumed and count != assumed:
        report.warnings.append(f"profile {profile.name} assumes {assumed} GPUs a pod; this one has {count}")
    if len(containers) > 1 and (limits := profile.spec.gpu_containers.resources.limits):
        report.warnings.append(
            f"each of the {len(containers)} GPU containers asks for its own {', '.join(limits)}; "
            "check that one node has the sum"
        )
