"""The namespaces, policies and profiles that admission reads. Watches keep them, all on one event loop."""

import logging
from dataclasses import replace

from huddle_operator.api.network import NetworkProfile
from huddle_operator.api.policy import PlacementPolicy
from huddle_operator.errors import InputError
from huddle_operator.inject.profiles import Profile
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import NAMESPACES, POLICIES, ours
from huddle_operator.kube.watch import Watch
from huddle_operator.raw import Json
from huddle_operator.webhook.admission import AdmissionInputs, usable

log = logging.getLogger(__name__)

PROFILES = ours(NetworkProfile.plural, NetworkProfile.__name__)
#: Two reads must fit well inside the five seconds that the API server waits for the webhook.
_READ_SECONDS = 1.5


class Cache:
    def __init__(self, kube: Kube) -> None:
        self._kube = replace(kube, attempts=1, timeout=_READ_SECONDS)
        self._labels: dict[str, dict[str, str]] = {}
        self._policies: dict[str, PlacementPolicy] = {}
        self._profiles: dict[str, Profile | str] = {}
        self.watches = (
            Watch(kube, NAMESPACES, self._on_namespace, self._on_namespace_gone),
            Watch(kube, POLICIES, self._on_policy, self._on_policy_gone),
            Watch(kube, PROFILES, self._on_profile, self._on_profile_gone),
        )

    def inputs_for(self, namespace: str) -> AdmissionInputs:
        return AdmissionInputs(
            namespace, self._labels.get(namespace, {}), list(self._policies.values()), self._profiles
        )

    async def fresh_inputs_for(self, namespace: str, profile: str | None) -> AdmissionInputs:
        """Return the inputs with the namespace and one profile read again, as they may be newer than the cache."""
        inputs = self.inputs_for(namespace)
        try:
            if obj := await self._kube.get(NAMESPACES, None, namespace):
                inputs = replace(inputs, namespace_labels=obj["metadata"].get("labels") or {})
            if profile and profile[0].isalnum() and (obj := await self._kube.get(PROFILES, None, profile)):
                inputs = replace(inputs, profiles={**inputs.profiles, profile: usable(obj)})
        except ApiError as error:
            log.warning("deciding from the cache: %s", error)
        return inputs

    def _on_namespace(self, obj: Json) -> None:
        self._labels[_name(obj)] = obj["metadata"].get("labels") or {}

    def _on_namespace_gone(self, obj: Json) -> None:
        self._labels.pop(_name(obj), None)

    def _on_policy(self, obj: Json) -> None:
        try:
            self._policies[_name(obj)] = PlacementPolicy.parse(obj)
        except InputError as error:
            log.warning("this policy gates nothing: %s", error)
            self._on_policy_gone(obj)

    def _on_policy_gone(self, obj: Json) -> None:
        self._policies.pop(_name(obj), None)

    def _on_profile(self, obj: Json) -> None:
        self._profiles[_name(obj)] = profile = usable(obj)
        if isinstance(profile, str):
            log.warning("this profile cannot be applied: %s", profile)

    def _on_profile_gone(self, obj: Json) -> None:
        self._profiles.pop(_name(obj), None)


def _name(obj: Json) -> str:
    return str(obj["metadata"]["name"])
