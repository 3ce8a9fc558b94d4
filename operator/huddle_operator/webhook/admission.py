"""Decides how a new pod is changed. It refuses no pod, and knows the cluster only through AdmissionInputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from huddle_operator.api import names
from huddle_operator.api.network import NetworkProfile
from huddle_operator.api.policy import PlacementPolicy, policy_for
from huddle_operator.errors import InputError
from huddle_operator.inject.fields import annotate, annotations_of, clone, entries, mapping
from huddle_operator.inject.pod import Changed, has_gpus, with_gate, with_profile
from huddle_operator.inject.profiles import Profile, builtin_profiles, resolve, unknown_profile
from huddle_operator.raw import Json

#: Labels of a namespace. The first opts it in; the second lets its pods have profiles with no selector.
OPT_IN_LABEL, OPT_IN = names.PREFIX + "webhook", "enabled"
PROFILES_LABEL, PROFILES_ALLOWED = names.PREFIX + "network-profiles", "allowed"

_MIRROR = "kubernetes.io/config.mirror"
_LONGEST_ERROR = 1024


@dataclass(frozen=True, slots=True)
class AdmissionInputs:
    namespace: str
    namespace_labels: Mapping[str, str]
    policies: Sequence[PlacementPolicy] = ()
    #: The cluster's NetworkProfiles, or what is wrong with each. A bad one still hides the built-in one.
    profiles: Mapping[str, Profile | str] = field(default_factory=dict)


def usable(obj: Json) -> Profile | str:
    """Return the NetworkProfile ready to apply, or else a message that says what is wrong with it."""
    try:
        return resolve(NetworkProfile.parse(obj))
    except InputError as error:
        return str(error)


def admit(pod: Json, inputs: AdmissionInputs) -> Changed:
    """Return a changed copy of the pod, and warnings for whoever created it."""
    pod, warnings = _with_asked_profile(clone(pod), inputs)
    return Changed(_with_policy(pod, inputs), warnings)


def _with_asked_profile(pod: Json, inputs: AdmissionInputs) -> Changed:
    annotations = annotations_of(pod)
    name = annotations.get(names.NETWORK_PROFILE)
    if name is None:
        return Changed(pod, [])
    annotations.pop(names.PROFILE_ERROR, None)  # left from another pod, or from our earlier call on this one
    if annotations.get(names.PROFILE_APPLIED) == name:  # by `huddle inject`, perhaps with other parameters
        return Changed(pod, [])
    try:
        profile = _find(name, inputs)
        if has_gpus(pod, profile):
            _check_allowed(pod, profile, inputs)
        return with_profile(pod, profile)
    except InputError as error:
        cause = "; ".join(str(error).splitlines())
        cause = cause if len(cause) <= _LONGEST_ERROR else cause[: _LONGEST_ERROR - 3] + "..."
        annotate(pod, names.PROFILE_ERROR, cause)
        return Changed(pod, [f"the network profile was not applied: {cause}"])


def _find(name: str, inputs: AdmissionInputs) -> Profile:
    if isinstance(found := inputs.profiles.get(name), str):
        raise InputError(found)
    if found:
        return found
    if name not in builtin_profiles():
        raise InputError(unknown_profile(name, inputs.profiles))
    return _builtin(name)


@cache
def _builtin(name: str) -> Profile:
    return resolve(builtin_profiles()[name])


def _check_allowed(pod: Json, profile: Profile, inputs: AdmissionInputs) -> None:
    if _MIRROR in annotations_of(pod):
        raise InputError("a static pod runs from its node's file; use `huddle inject` on that")
    refusal = f"profile {profile.name} is not allowed in namespace {inputs.namespace}"
    if (selector := profile.spec.namespace_selector) is not None:
        if not selector.matches(inputs.namespace_labels):
            raise InputError(f"{refusal}: the profile's namespaceSelector does not select it")
    elif inputs.namespace_labels.get(PROFILES_LABEL) != PROFILES_ALLOWED:
        raise InputError(f"{refusal}: an administrator must label it {PROFILES_LABEL}={PROFILES_ALLOWED}")


def _with_policy(pod: Json, inputs: AdmissionInputs) -> Json:
    if _has_its_node(pod):
        return pod
    scheduler = mapping(pod, "spec").get("schedulerName") or names.DEFAULT_SCHEDULER
    selecting = (policy for policy in inputs.policies if policy.spec.selectivity > 0)
    policy = policy_for(selecting, inputs.namespace_labels, mapping(pod, "metadata", "labels"), scheduler)
    asked = annotations_of(pod).get(names.POLICY)
    if not policy or next((one for one in inputs.policies if one.name == asked), policy).spec.shadow:
        return pod
    pod = with_gate(pod)
    if policy.spec.scheduler_names:  # after this the policy no longer selects the pod, so the pod names it
        pod["spec"]["schedulerName"] = names.DEFAULT_SCHEDULER
        annotate(pod, names.POLICY, asked or policy.name)
    return pod


def _has_its_node(pod: Json) -> bool:
    owners = entries(mapping(pod, "metadata"), "ownerReferences")
    return (
        bool(mapping(pod, "spec").get("nodeName"))
        or _MIRROR in annotations_of(pod)
        or any(owner.get("kind") == "DaemonSet" for owner in owners)
    )
