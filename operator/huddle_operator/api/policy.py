"""PlacementPolicy: the network's levels, and how the selected pods are placed on them."""

from collections.abc import Iterable, Mapping
from typing import Annotated, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from huddle_operator.api import names, values
from huddle_operator.api.base import ACCEPTED_COLUMN, Column, CustomResource, Duration, Model, Status
from huddle_operator.api.selectors import LabelSelector
from huddle_operator.api.settings import levels_named, parse_setting


class LevelSpec(Model):
    """One tier of the network."""

    name: str = Field(min_length=1, max_length=63)
    """What annotations and messages call it, such as `rack`."""
    node_label: str = Field(min_length=1, max_length=317)
    """The node label that says which rack, block or other domain of this level a node is in."""


class StarvationSpec(Model):
    """Holds room for gangs that have waited too long."""

    after: Duration
    """How long a gang waits before room is held for it."""
    min_pods: int = Field(default=1, ge=1)
    """Only gangs of this many pods or more hold room. They then go ahead of smaller ones of their priority."""
    max_holds: int = Field(default=4, ge=1, le=32)
    """How many waiting gangs may hold room at once. More holds cost planning time and utilisation."""


class AutoscaleSpec(Model):
    """Asks an autoscaler for the nodes that a waiting gang lacks."""

    provisioning_class: str = Field(default="", max_length=253)
    """The class of the ProvisioningRequest, or `buffer.x-k8s.io/active-capacity` to use CapacityBuffers. By default,
    Huddle uses the API that is installed."""
    parameters: dict[str, Annotated[str, Field(max_length=255)]] = Field(default_factory=dict, max_length=100)
    """The parameters of the ProvisioningRequest."""
    after: Duration = "1m"
    """How long a gang waits before nodes are asked for."""
    timeout: Duration = "30m"
    """How long a request stays open, and so how long free nodes are kept for its gang."""

    @field_validator("provisioning_class")
    @classmethod
    def _class_adds_nodes(cls, name: str) -> str:
        if name == "check-capacity.autoscaling.x-k8s.io":
            raise ValueError("that class adds no nodes")
        return name


class EdgeSpec(Model):
    """Settings for pods with latency bounds."""

    cloud_node_selector: LabelSelector | None = None
    """Pods with no latency bound prefer these nodes, which leaves the edge nodes free."""
    move_pods: bool = False
    """Lets Huddle evict a pod that is no longer within its latency bound, and move others to make room for a pod that
    has a bound."""
    move_after: Duration = "5m"
    """How long a pod must stay out of its bound before it is moved. A longer time ignores more brief changes."""


class PolicySpec(Model):
    """Which pods the policy covers, and how they are placed."""

    levels: list[LevelSpec] = Field(default_factory=list, max_length=8)
    """The tiers of the network, coarse to fine, such as block and rack. `node` is always last, and need not be listed.
    By default, Huddle detects the levels from the nodes' labels."""
    namespace_selector: LabelSelector | None = None
    """The policy applies only to pods in namespaces with these labels."""
    pod_selector: LabelSelector | None = None
    """The policy applies only to pods with these labels."""
    scheduler_names: list[str] = Field(default_factory=list)
    """The policy applies only to pods that name one of these schedulers. The webhook hands such pods to the default
    scheduler."""
    node_selector: LabelSelector | None = None
    """Pods under this policy are placed only on nodes with these labels."""
    defaults: dict[str, str] = Field(default_factory=dict)
    """Values for the `huddle.dev/` annotations that a pod leaves out, such as `required-level: block`."""
    solve_time_limit: Duration = "2s"
    """How long Huddle may search for one gang's placement. It can be at most 1m."""
    bind_deadline: Duration = "5m"
    """How long kube-scheduler has to bind a pod to its chosen node. Huddle then replaces the pod or reports it."""
    hold_deadline: Duration = "30m"
    """How long room is held for a gang's pods that do not exist yet. The time starts again whenever more of its pods
    start, up to 48 times this long in all."""
    restart_grace: Duration = "2m"
    """How long a gang keeps its nodes after its pods have all gone, as in a restart or a suspension."""
    pipeline_weight: float = Field(default=0.7, ge=0, le=1)
    """For a gang with `pipeline-size`: how much it matters, from 0 to 1, that each pipeline's pods are close together.
    The rest of the weight goes to its data-parallel groups."""
    preemption: bool = False
    """Lets a waiting gang stop gangs and pods of lower priority, and take their place."""
    max_moves_per_hour: int = Field(default=20, ge=0, le=1000)
    """How many gangs with a `restart-cost` Huddle may move for a better placement in any hour, over the whole cluster.
    0 turns these moves off."""
    min_run_time: Duration | None = None
    """How long a gang under this policy runs before Huddle may preempt or move it."""
    starvation: StarvationSpec | None = None
    """Keeps nodes for gangs that have waited too long. Without this, later gangs may pass a waiting gang for ever."""
    autoscale: AutoscaleSpec | None = None
    """Asks an autoscaler for the nodes that a waiting gang lacks. Only namespaces that `namespaceSelector` selects may
    ask. Without this, no nodes are asked for."""
    shadow: bool = False
    """Huddle only records, on a Gang, where each job would have gone. This covers jobs without the gate too."""
    edge: EdgeSpec = EdgeSpec()
    """Settings for pods with latency bounds."""

    @field_validator("solve_time_limit")
    @classmethod
    def _limit_is_sane(cls, limit: str) -> str:
        if not 0 < values.duration(limit) <= 60:
            raise ValueError("must be above 0 and at most 1m")
        return limit

    @field_validator("levels")
    @classmethod
    def _levels_are_distinct(cls, levels: list[LevelSpec]) -> list[LevelSpec]:
        for seen in ([level.name for level in levels], [level.node_label for level in levels]):
            if repeated := [word for word in seen if seen.count(word) > 1]:
                raise ValueError(f"{repeated[0]!r} is listed twice")
        if any(level.name == "node" or level.node_label == names.HOSTNAME for level in levels[:-1]):
            raise ValueError("the node level must come last")
        if levels and levels[-1].name == "node" and levels[-1].node_label != names.HOSTNAME:
            raise ValueError(f"the name 'node' is kept for {names.HOSTNAME}")
        return levels

    @field_validator("defaults")
    @classmethod
    def _defaults_are_settings(cls, defaults: dict[str, str]) -> dict[str, str]:
        full = {names.PREFIX + key.removeprefix(names.PREFIX): text for key, text in defaults.items()}
        for key, text in full.items():
            parse_setting(key, text, allowed=names.DEFAULTABLE)
        return full

    @model_validator(mode="after")
    def _default_levels_exist(self) -> Self:
        known = {
            "node",
            names.HOSTNAME,
            *(w for level in self.levels for w in (level.name, level.node_label)),
        }
        for key, text in self.defaults.items() if self.levels else ():
            for word in levels_named(key, parse_setting(key, text)):
                if word not in known:
                    raise ValueError(f"defaults: {key}: {word!r} is not one of the levels")
        return self

    @property
    def selectivity(self) -> int:
        """How many ways of selecting pods are set."""
        return sum(
            (self.namespace_selector is not None, self.pod_selector is not None, bool(self.scheduler_names))
        )

    def covers(self, namespace_labels: Mapping[str, str], labels: Mapping[str, str], scheduler: str) -> bool:
        return (
            (self.namespace_selector is None or self.namespace_selector.matches(namespace_labels))
            and (self.pod_selector is None or self.pod_selector.matches(labels))
            and (not self.scheduler_names or scheduler in self.scheduler_names)
        )


class PlacementPolicy(CustomResource):
    """Settings for the pods that it selects: the network's levels, default annotations, and what their gangs may do."""

    plural: ClassVar[str] = "placementpolicies"
    added_defaults: ClassVar[tuple[str, ...]] = ("holdDeadline", "restartGrace", "maxMovesPerHour")
    columns: ClassVar[tuple[Column, ...]] = (
        ACCEPTED_COLUMN,
        Column("Preemption", ".spec.preemption", "boolean"),
        Column("Shadow", ".spec.shadow", "boolean"),
    )

    spec: PolicySpec = PolicySpec()
    status: Status = Status()


def policy_for(
    policies: Iterable[PlacementPolicy],
    namespace_labels: Mapping[str, str],
    labels: Mapping[str, str],
    scheduler: str,
) -> PlacementPolicy | None:
    """Return the policy that covers the pod. If several do, the most selectors win, then the first name."""
    covering = (policy for policy in policies if policy.spec.covers(namespace_labels, labels, scheduler))
    return min(covering, key=lambda policy: (-policy.spec.selectivity, policy.name), default=None)
