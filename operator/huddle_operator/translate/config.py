"""Huddle's own resources as the settings of placement."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from huddle_operator.api import names, values
from huddle_operator.api.latency import LatencyMap
from huddle_operator.api.policy import PlacementPolicy, PolicySpec, policy_for
from huddle_operator.api.reservation import Reservation as ReservationModel
from huddle_operator.errors import InputError
from huddle_operator.latency.current import matrix_of
from huddle_operator.raw import Json
from huddle_operator.translate.levels import find_level, levels_of
from huddle_operator.translate.selectors import Namespaces
from huddle_operator.translate.store import CONFIG_MAP, Store
from huddle_operator.translate.workloads.base import mark
from huddle_placement.cluster import Cluster, Level
from huddle_placement.gang import Policy
from huddle_placement.latency import RoundTrips
from huddle_placement.snapshot import Reservation


@dataclass(frozen=True, slots=True)
class Applied:
    """The policy that a gang comes under."""

    spec: PolicySpec
    policy: Policy
    unlabelled: tuple[str, ...]  # a remark for each of its levels that no node has


def chosen_spec(store: Store, namespaces: Namespaces, pods: Sequence[Json]) -> tuple[str, PolicySpec]:
    """The policy that one of a gang's pods names, or else the most selective that covers any of them."""
    policies = store.models(PlacementPolicy)
    if name := next(filter(None, (mark(pod, names.POLICY) for pod in pods)), ""):
        if name not in policies:
            cause = store.refused.get(
                ("PlacementPolicy", name), f"there is no PlacementPolicy {values.shown(name)}"
            )
            raise InputError(f"{names.POLICY}: {cause}")
        return name, policies[name].spec
    namespace = pods[0]["metadata"]["namespace"]
    its_labels = namespaces.get(namespace) or {"kubernetes.io/metadata.name": namespace}
    traits = (
        (p["metadata"].get("labels") or {}, p["spec"].get("schedulerName") or "default-scheduler")
        for p in pods
    )
    covering = (policy_for(policies.values(), its_labels, *each) for each in traits) if policies else ()
    found = min(
        filter(None, covering), key=lambda policy: (-policy.spec.selectivity, policy.name), default=None
    )
    return (found.name, found.spec) if found else ("", _NO_POLICY)


_NO_POLICY = PolicySpec()


def apply_policy(spec: PolicySpec, cluster: Cluster, shadow: bool) -> Applied:
    starvation, cloud = spec.starvation, spec.edge.cloud_node_selector
    policy = Policy(
        levels=levels_of(spec.levels, cluster),
        time_limit=values.duration(spec.solve_time_limit),
        pipeline_weight=round(100 * spec.pipeline_weight),
        preempts=spec.preemption,
        hold_after=values.duration(starvation.after) if starvation else math.inf,
        hold_min_pods=starvation.min_pods if starvation else Policy().hold_min_pods,
        max_holds=starvation.max_holds if starvation else Policy().max_holds,
        shadow=shadow or spec.shadow,
        cloud=cloud.compile() if cloud else None,
        moves_pods=spec.edge.move_pods,
    )
    absent = (level for level in policy.levels[:-1] if not (cluster.partition(level.label) >= 0).any())
    return Applied(spec, policy, tuple(f"level {lv.name}: no node has the label {lv.label}" for lv in absent))


def cluster_levels(store: Store, cluster: Cluster) -> tuple[Level, ...]:
    """The levels for what belongs to no pod: those of the broadest policy that lists any."""
    listing = [policy for policy in store.models(PlacementPolicy).values() if policy.spec.levels]
    broadest = min(listing, key=lambda policy: (policy.spec.selectivity, policy.name), default=None)
    return levels_of(broadest.spec.levels if broadest else (), cluster)


def reservation_of(model: ReservationModel, levels: tuple[Level, ...]) -> Reservation:
    spec, created = model.spec, model.metadata.get("creationTimestamp")
    named = tuple(dict.fromkeys(spec.node_names))
    field = f"Reservation {model.name}: spec.requiredLevel"
    return Reservation(
        model.name,
        frozenset(spec.namespaces),
        spec.node_count or len(named),
        named,
        tuple(model.status.nodes),
        spec.node_selector.compile() if spec.node_selector else None,
        levels,
        find_level(levels, spec.required_level, field) if spec.required_level else None,
        values.timestamp(spec.start) if spec.start else -math.inf,
        values.timestamp(spec.end) if spec.end else math.inf,
        values.timestamp(created) if created else math.inf,
        spec.fill.compile() if spec.fill else None,
    )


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
