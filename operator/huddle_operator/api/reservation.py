"""Reservation: nodes set aside for some namespaces during a window of time."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from huddle_operator.api import values
from huddle_operator.api.base import Column, CustomResource, Model, Status, Time
from huddle_operator.api.selectors import LabelSelector
from huddle_placement.model.fill import FillPolicy, Promotion


class PromotionSpec(Model):
    """Moves a class to second place while its backlog is large."""

    class_: str = Field(alias="class")
    """The class that moves."""
    over: str
    """The class that it is compared with. The rule has no effect while no job of this class waits."""
    ratio: float = Field(ge=0)
    """The class moves while it has more than this many waiting jobs for each waiting job of `over`."""


class FillSpec(Model):
    """Draws waiting jobs into the reservation."""

    order: list[str] = Field(default_factory=list)
    """Classes of job, the most urgent first. A class is a prefix of job names. If this is given, a job that is in no
    class is not taken."""
    extra_nodes: int = Field(default=0, ge=0)
    """How many nodes' worth of jobs may queue for the reservation beyond its size."""
    promote: list[PromotionSpec] = Field(default_factory=list)
    """Rules that move a class to second place in `order` while many of its jobs wait. They apply in turn."""

    @model_validator(mode="after")
    def _promotions_name_classes(self) -> Self:
        for word in (word for rule in self.promote for word in (rule.class_, rule.over)):
            if word not in self.order:
                raise ValueError(f"promote: {word!r} is not a class in order")
        return self

    def compile(self) -> FillPolicy:
        promotions = tuple(Promotion(rule.class_, rule.over, rule.ratio) for rule in self.promote)
        return FillPolicy(tuple(self.order), self.extra_nodes, promotions)


class ReservationSpec(Model):
    """Which nodes, when, and for whom."""

    node_names: list[str] = Field(default_factory=list)
    """The nodes, by name. Give either this or `nodeCount`. For maintenance, give this or `nodeSelector`."""
    node_count: int | None = Field(default=None, ge=1, le=10_000)
    """How many nodes Huddle picks. It takes them from as few blocks and racks as it can."""
    node_selector: LabelSelector | None = None
    """The nodes that Huddle picks must have these labels. By default, it picks nodes with accelerators, if there are
    any."""
    required_level: str | None = None
    """The nodes that Huddle picks must all be in one domain of this level, such as one `rack`."""
    start: Time | None = None
    """When the reservation starts. By default, it starts at once."""
    end: Time | None = None
    """When it ends. By default, it never does. Pods that still run then are left alone."""
    namespaces: list[str] = Field(default_factory=list)
    """The namespaces whose gangs may use the nodes. Required, except for maintenance."""
    maintenance: bool = False
    """Makes this a maintenance window. Every node that is named or selected is to be empty by `start`, and no gang may
    use it."""
    taint: bool = False
    """Taints the nodes during the window, which is the only way to keep off pods that bypass Huddle."""
    fill: FillSpec | None = None
    """Keeps the nodes busy with waiting gangs of `namespaces`, even if they do not name the reservation."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.maintenance:
            self._check_maintenance()
        elif not self.namespaces:
            raise ValueError("namespaces: give at least one, or set maintenance to true")
        elif bool(self.node_names) == (self.node_count is not None):
            raise ValueError("give either nodeNames or nodeCount")
        if self.start and self.end and values.timestamp(self.end) <= values.timestamp(self.start):
            raise ValueError("end is not after start")
        return self

    def _check_maintenance(self) -> None:
        if not (self.node_names or (self.node_selector and self.node_selector.compile())):
            raise ValueError("maintenance needs nodeNames, or a nodeSelector that is not empty")
        unused = {"nodeCount": self.node_count, "requiredLevel": self.required_level, "fill": self.fill}
        if field := next((name for name, value in unused.items() if value is not None), None):
            raise ValueError(
                f"{field} cannot be used with maintenance, which takes every node named or selected"
            )


class Occupant(Model):
    """A gang or pod on a maintenance window's nodes, which will not have ended when the window opens."""

    namespace: str
    """Its namespace."""
    name: str
    """Its name."""
    nodes: list[str] = Field(default_factory=list)
    """The first 8 of its nodes that are in the window."""
    ends_at: Time | None = None
    """When it is expected to end."""
    moves_at: Time | None = None
    """When Huddle will move it."""
    message: str = ""
    """Why it is not moved in time."""


class ReservationStatus(Status):
    """Which nodes are reserved, and how they are used."""

    phase: str = ""
    """Pending (no nodes yet), Scheduled, Active, Expired or Refused. Later releases may add more."""
    message: str = ""
    """Why it is pending, refused or short of nodes, or who is in the way of maintenance."""
    nodes: list[str] = Field(default_factory=list)
    """The reserved nodes."""
    size: int = 0
    """How many nodes are reserved."""
    nodes_in_use: int = 0
    """How many of them run a gang."""
    remaining: list[Occupant] = Field(default_factory=list)
    """For maintenance: who will still be on the nodes at `start`. At most 100 are listed."""
    moving: list[Occupant] = Field(default_factory=list)
    """For maintenance: the gangs that Huddle will move in time, if they have another place then."""


class Reservation(CustomResource):
    """Nodes set aside for some namespaces during a window of time."""

    plural: ClassVar[str] = "reservations"
    added_defaults: ClassVar[tuple[str, ...]] = ("maintenance",)
    columns: ClassVar[tuple[Column, ...]] = (
        Column("Phase", ".status.phase"),
        Column("Namespaces", ".spec.namespaces"),
        Column("Nodes", ".status.size", "integer"),
        Column("In use", ".status.nodesInUse", "integer"),
        Column("Start", ".spec.start"),
        Column("End", ".spec.end"),
        Column("Message", ".status.message"),
    )

    spec: ReservationSpec
    status: ReservationStatus = ReservationStatus()
