"""Huddle's own resources as the settings of placement."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from huddle_operator.api import values
from huddle_operator.api.policy import PolicySpec
from huddle_operator.api.reservation import Reservation as ReservationModel
from huddle_operator.api.settings import levels_named, parse_setting
from huddle_operator.errors import within
from huddle_operator.read.levels import find_level, levels_of
from huddle_placement.model.cluster import Cluster, Level
from huddle_placement.model.gang import Policy
from huddle_placement.model.snapshot import Reservation


@dataclass(frozen=True, slots=True)
class ResolvedPolicy:
    """The policy that a gang comes under."""

    name: str
    spec: PolicySpec
    policy: Policy
    unlabelled: tuple[str, ...]  # a remark for each of its levels that no node has

    def check_defaults(self, settings: Mapping[str, Any]) -> None:
        """Raise an InputError that names the policy, if a gang inherits a level that the cluster lacks."""
        with within(f"PlacementPolicy {self.name}: spec.defaults"):
            for key, text in self.spec.defaults.items():
                if (words := levels_named(key, settings[key])) and settings[key] == parse_setting(key, text):
                    for word in words:
                        find_level(self.policy.levels, word, key)


def apply_policy(name: str, spec: PolicySpec, cluster: Cluster, shadow: bool) -> ResolvedPolicy:
    starvation, cloud = spec.starvation, spec.edge.cloud_node_selector
    policy = Policy(
        levels=levels_of(spec.levels, cluster),
        time_limit=values.duration(spec.solve_time_limit),
        pipeline_weight=round(100 * spec.pipeline_weight),
        preempts=spec.preemption,
        min_run_time=values.duration(spec.min_run_time) if spec.min_run_time else 0.0,
        hold_after=values.duration(starvation.after) if starvation else math.inf,
        hold_min_pods=starvation.min_pods if starvation else Policy().hold_min_pods,
        max_holds=starvation.max_holds if starvation else Policy().max_holds,
        max_moves_per_hour=spec.max_moves_per_hour,
        shadow=shadow or spec.shadow,
        cloud=cloud.compile() if cloud else None,
        moves_pods=spec.edge.move_pods,
    )
    absent = (level for level in policy.levels[:-1] if not (cluster.partition(level.label) >= 0).any())
    return ResolvedPolicy(
        name, spec, policy, tuple(f"level {lv.name}: no node has the label {lv.label}" for lv in absent)
    )


def reservation_of(model: ReservationModel, levels: tuple[Level, ...]) -> Reservation:
    spec, created = model.spec, model.metadata.get("creationTimestamp")
    named = tuple(dict.fromkeys(spec.node_names))
    field = f"Reservation {model.name}: spec.requiredLevel"
    return Reservation(
        model.name,
        frozenset(() if spec.maintenance else spec.namespaces),
        spec.node_count or len(named),
        named,
        tuple(model.status.nodes),
        spec.node_selector.compile() if spec.node_selector else None,
        levels,
        find_level(levels, spec.required_level, field) if spec.required_level else None,
        values.timestamp_or(spec.start, -math.inf),
        values.timestamp_or(spec.end, math.inf),
        values.timestamp_or(created, math.inf),
        spec.fill.compile() if spec.fill else None,
        spec.maintenance,
    )
