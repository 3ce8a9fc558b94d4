"""Finds the policy, levels, reservations and round-trip times that the stored objects give."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from huddle_operator.api import names, values
from huddle_operator.api.latency import LatencyMap
from huddle_operator.api.policy import PlacementPolicy, PolicySpec, policy_for
from huddle_operator.api.reservation import Reservation as ReservationModel
from huddle_operator.cache.objects import Store
from huddle_operator.errors import InputError
from huddle_operator.latency.current import matrix_of
from huddle_operator.raw import Json
from huddle_operator.read.kinds import CONFIG_MAP
from huddle_operator.read.levels import levels_of
from huddle_operator.read.policy import reservation_of
from huddle_operator.read.selectors import Namespaces
from huddle_operator.read.workloads.base import mark
from huddle_placement.model.cluster import Cluster, Level
from huddle_placement.model.round_trips import RoundTrips
from huddle_placement.model.snapshot import Reservation


def chosen_spec(store: Store, namespaces: Namespaces, pods: Sequence[Json]) -> tuple[str, PolicySpec]:
    """Return the policy that one of a gang's pods names, or else the most selective that covers one."""
    policies = store.models(PlacementPolicy)
    if name := next(filter(None, (mark(pod, names.POLICY) for pod in pods)), ""):
        if name not in policies:
            cause = store.refused.get(
                ("PlacementPolicy", name), f"there is no PlacementPolicy {values.shown(name)}"
            )
            raise InputError(f"{names.POLICY}: {cause}")
        return name, policies[name].spec
    namespace = pods[0]["metadata"]["namespace"]
    its_labels = namespaces.get(namespace) or {names.NAMESPACE_NAME: namespace}
    traits = (
        (p["metadata"].get("labels") or {}, p["spec"].get("schedulerName") or names.DEFAULT_SCHEDULER)
        for p in pods
    )
    covering = (policy_for(policies.values(), its_labels, *each) for each in traits) if policies else ()
    found = min(
        filter(None, covering), key=lambda policy: (-policy.spec.selectivity, policy.name), default=None
    )
    return (found.name, found.spec) if found else ("", _NO_POLICY)


_NO_POLICY = PolicySpec()


def cluster_levels(store: Store, cluster: Cluster) -> tuple[Level, ...]:
    """Return the levels for reservations and reports, which are those of the broadest policy that has any."""
    listing = [policy for policy in store.models(PlacementPolicy).values() if policy.spec.levels]
    broadest = min(listing, key=lambda policy: (policy.spec.selectivity, policy.name), default=None)
    return levels_of(broadest.spec.levels if broadest else (), cluster)


def reservations(store: Store, levels: tuple[Level, ...]) -> Iterator[Reservation]:
    for model in store.models(ReservationModel).values():
        with suppress(InputError):  # its status says why
            yield reservation_of(model, levels)


def own_config_maps(store: Store) -> dict[str, Json]:
    found = store.all(CONFIG_MAP)
    return {
        obj["metadata"]["name"]: obj
        for obj in found
        if obj["metadata"].get("namespace") == names.SYSTEM_NAMESPACE
    }


def round_trips(store: Store) -> Iterator[RoundTrips]:
    for model in store.models(LatencyMap).values():
        if matrix := matrix_of(model, own_config_maps(store)):
            yield RoundTrips(matrix.names, matrix.micros, model.spec.site_label or "")
