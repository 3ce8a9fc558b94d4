"""LatencyMap: where the round-trip times between nodes or sites come from."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from huddle_operator.api import values
from huddle_operator.api.base import Column, CustomResource, Duration, Model, Status, Time

#: With the largest inline matrix and kubectl's copy of it, the object stays under etcd's 1.5 MiB.
MAX_STORED_LENGTH = 700_000


class InlineSource(Model):
    """A matrix of milliseconds, written here."""

    matrix: str = Field(min_length=1, max_length=200_000)
    """CSV with names in its first row and column; or, with `names`, bare rows of numbers."""
    names: list[str] = Field(default_factory=list)
    """The name of each row of a bare matrix."""

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        if len(set(self.names)) < len(self.names):
            raise ValueError("names: a name appears twice")
        return self


class ConfigMapSource(Model):
    """A matrix of milliseconds in a ConfigMap of Huddle's own namespace."""

    name: str = Field(min_length=1)
    """The ConfigMap."""
    key: str = "matrix"
    """The entry with the matrix: CSV with names in its first row and column, or bare rows of numbers."""
    index_key: str | None = None
    """For a bare matrix, the entry with its index: JSON that maps each name to its row, counted from 0."""


class GoldpingerSource(Model):
    """Times that Goldpinger measures, in whole milliseconds."""

    url: str = Field(pattern=r"^https?://[^\s/?#@]+(/[^\s?#]*)?$")
    """Its Service, such as http://goldpinger.monitoring.svc:8080. Huddle reads /check_all below it."""


class ProbeSource(Model):
    """Times that Huddle's probe DaemonSet measures."""

    samples: int = Field(default=5, ge=1, le=20)
    """Round trips to each peer at each refresh. Their median counts."""


class Source(Model):
    """Where the times come from. Give exactly one."""

    inline: InlineSource | None = None
    """A matrix written here."""
    config_map: ConfigMapSource | None = None
    """A matrix in a ConfigMap of Huddle's own namespace."""
    goldpinger: GoldpingerSource | None = None
    """A Goldpinger installation."""
    probe: ProbeSource | None = None
    """Huddle's probe DaemonSet, which is installed apart."""

    @model_validator(mode="after")
    def _is_exactly_one(self) -> Self:
        if sum(part is not None for part in (self.inline, self.config_map, self.goldpinger, self.probe)) != 1:
            raise ValueError("give exactly one of inline, configMap, goldpinger and probe")
        return self


class LatencyMapSpec(Model):
    """What is measured, by whom, and how often."""

    site_label: str | None = Field(default=None, min_length=1)
    """The node label whose values name the rows and columns, such as a region. Without it, they are the names of
    nodes."""
    source: Source
    """Where the times come from. Give exactly one."""
    refresh_interval: Duration = "1m"
    """How often the source is read. At least 1s."""
    stale_after: Duration = "10m"
    """Data that could not be renewed for this long is reported as stale. It stays in use."""

    @property
    def refresh_seconds(self) -> float:
        return values.duration(self.refresh_interval)

    @property
    def stale_seconds(self) -> float:
        return values.duration(self.stale_after)

    @model_validator(mode="after")
    def _intervals_are_consistent(self) -> Self:
        if self.refresh_seconds < 1:
            raise ValueError("refreshInterval is under 1s")
        if self.stale_seconds < self.refresh_seconds:
            raise ValueError(f"staleAfter ({self.stale_after}) is shorter than refreshInterval")
        return self


class LatencyMapStatus(Status):
    """How old and how complete the times are. The conditions are Accepted, Refreshed and Stale."""

    measured_at: Time | None = None
    """When the oldest times in use were measured; for a written matrix, when Huddle first read it."""
    size: int = 0
    """How many nodes or sites the data names."""
    coverage: int = 0
    """The percentage of pairs of the cluster's nodes or sites with a known time, rounded down."""
    missing: list[str] = Field(default_factory=list)
    """The first ten of the cluster's nodes or sites that have no time to any other."""
    last_good: str | None = Field(default=None, max_length=MAX_STORED_LENGTH)
    """The last good data, compressed. Only Huddle reads it."""


class LatencyMap(CustomResource):
    """Where the round-trip times between nodes or sites come from."""

    plural: ClassVar[str] = "latencymaps"
    columns: ClassVar[tuple[Column, ...]] = (
        Column("Size", ".status.size", "integer"),
        Column("Coverage", ".status.coverage", "integer"),
        Column("Measured", ".status.measuredAt", "date"),
        Column("Stale", '.status.conditions[?(@.type=="Stale")].status'),
        Column("Message", '.status.conditions[?(@.type=="Refreshed")].message'),
        Column("Site label", ".spec.siteLabel", wide=True),
    )

    spec: LatencyMapSpec
    status: LatencyMapStatus = LatencyMapStatus()
