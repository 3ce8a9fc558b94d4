"""Team: some namespaces, with what they are guaranteed and how they share the rest."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, WithJsonSchema, model_validator

from huddle_operator.api import values
from huddle_operator.api.base import Column, CustomResource, Duration, Model, Status, Time
from huddle_operator.api.selectors import LabelSelector


def _is_quantity(value: Any) -> Any:
    values.quantity(value)
    return value


Quantity = Annotated[Any, AfterValidator(_is_quantity), WithJsonSchema({"x-kubernetes-int-or-string": True})]


class QuotaSpec(Model):
    """A guarantee and a limit on one pool of nodes."""

    node_selector: LabelSelector | None = None
    """The nodes that this quota is about. By default, it is about all nodes."""
    guarantee: dict[str, Quantity] = Field(default_factory=dict)
    """What the team can always get, by resource. Other teams borrow it while it is idle."""
    limit: dict[str, Quantity] = Field(default_factory=dict)
    """The most that the team may use, by resource. By default, there is no limit."""
    domains: dict[str, Annotated[int, Field(ge=1, le=1000)]] = Field(default_factory=dict)
    """How much of the guarantee must come as whole racks or blocks. `{rack: 1}` promises the team one rack."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for name in self.guarantee.keys() & self.limit.keys():
            if values.quantity(self.guarantee[name], 1000) > values.quantity(self.limit[name], 1000):
                raise ValueError(f"the guarantee of {values.shown(name)} is above its limit")
        if self.domains and not any(map(values.quantity, self.guarantee.values())):
            raise ValueError("domains are part of a guarantee, so give a guarantee too")
        return self


class TeamSpec(Model):
    """Who belongs to the team, and what it may use."""

    namespaces: list[str] = Field(default_factory=list)
    """The team's namespaces, by name. A parent needs none."""
    namespace_selector: LabelSelector | None = None
    """More of its namespaces, by label."""
    aliases: list[str] = Field(default_factory=list)
    """Other names for the team in a job's queue label, each as `NAMESPACE/NAME`, such as a LocalQueue's."""
    parent: str | None = None
    """The Team above it. Teams with the same parent share that parent's guarantee, limit and fair share."""
    weight: float = Field(default=1, ge=0, le=10**9)
    """Its share of what is not guaranteed, relative to the weights of Teams with the same parent. With 0, it gets only
    what no one else wants."""
    min_run_time: Duration | None = None
    """How long its gangs run before Huddle may stop or move them. A longer time in a parent or a policy wins."""
    quotas: list[QuotaSpec] = Field(default_factory=list, max_length=32)
    """Its guarantees and limits. Guarantees add up, and every limit applies."""


class ResourceUse(Model):
    """One resource on all nodes together. CPU is in cores, memory in bytes, and a share of a card is a fraction."""

    name: str
    """The resource."""
    guarantee: float = 0
    """What the team is guaranteed."""
    limit: float | None = None
    """Its limit on all nodes together, if it has one."""
    used: float = 0
    """What its pods use, and the room that is held for them."""
    borrowed: float = 0
    """The part of `used` that its own guarantee does not cover."""
    fair_share: float = 0
    """What it should have, given what every team runs and has waiting."""
    past_use: float = 0
    """How much it has borrowed on average, less what it left idle of its guarantee. Use from a week ago counts half."""


class PromisedDomain(Model):
    """A domain that the team may take back from anyone."""

    name: str
    """Its level and its name."""
    nodes: list[str] = Field(default_factory=list)
    """Its nodes."""


class TeamStatus(Status):
    """What the team uses. A parent's figures include its children's."""

    message: str = ""
    """Any problem that the conditions `ParentValid`, `GuaranteeFits` and `NamespacesExclusive` report, or else a
    name in `spec.namespaces` that seems to be mistyped."""
    missing_namespaces: list[str] = Field(default_factory=list)
    """The names in `spec.namespaces` that no namespace has. Each is mistyped, or is yet to be created."""
    resources: list[ResourceUse] = Field(default_factory=list)
    """What it has and uses of each resource. Its main accelerator comes first, and then its other accelerators and the
    resources in its quotas."""
    waiting_gangs: int = 0
    """How many of its gangs wait for room."""
    domains: list[PromisedDomain] = Field(default_factory=list)
    """The whole racks or blocks that are promised to it. It may take them back from any other team."""
    gpu_hours: dict[str, float] = Field(default_factory=dict)
    """The accelerator-hours that it has used in each of the last 24 months, by UTC month such as `2026-01`."""
    metered_at: Time | None = None
    """The time up to which `gpuHours` and `pastUse` are counted."""


class Team(CustomResource):
    """Some namespaces, with what they are guaranteed and how they share the rest of the cluster."""

    plural: ClassVar[str] = "teams"
    columns: ClassVar[tuple[Column, ...]] = (
        Column("Parent", ".spec.parent"),
        Column("Resource", ".status.resources[0].name", wide=True),
        Column("Guarantee", ".status.resources[0].guarantee", "number"),
        Column("Limit", ".status.resources[0].limit", "number"),
        Column("Used", ".status.resources[0].used", "number"),
        Column("Borrowed", ".status.resources[0].borrowed", "number"),
        Column("Fair share", ".status.resources[0].fairShare", "number"),
        Column("Waiting", ".status.waitingGangs", "integer"),
        Column("Message", ".status.message"),
    )

    spec: TeamSpec = TeamSpec()
    status: TeamStatus = TeamStatus()
