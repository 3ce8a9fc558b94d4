"""DeviceProfile: the hard partitions that one chip can be cut into."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from huddle_operator.api.base import ACCEPTED_COLUMN, Column, CustomResource, Model, Status
from huddle_placement.model.cards import WHOLE


class PartitionSpec(Model):
    """One size of partition."""

    name: str = Field(pattern=r"^[A-Za-z0-9_.-]+$", max_length=63)
    """The name by which the device plugin knows it, such as `vir04_3c`."""
    ai_core: int = Field(ge=1, le=4096)
    """The AI cores that it takes."""
    ai_cpu: int = Field(default=0, ge=0, le=4096, alias="aiCPU")
    """The AI CPUs that it takes."""


class ChipSpec(Model):
    """A chip and its partition templates."""

    chip_name: str = Field(min_length=1, max_length=63)
    """The card type without `NPU-ASCEND-`, such as `310P3`. This profile replaces whatever else Huddle knows of that
    chip."""
    ai_core: int = Field(ge=1, le=4096)
    """The AI cores of a whole card."""
    ai_cpu: int = Field(default=0, ge=0, le=4096, alias="aiCPU")
    """The AI CPUs of a whole card."""
    templates: list[PartitionSpec] = Field(default_factory=list, max_length=64)
    """The partitions on offer. With none, only whole cards are placed."""

    @model_validator(mode="after")
    def _templates_fit_the_chip(self) -> Self:
        seen = set()
        for template in self.templates:
            if template.name == WHOLE:
                raise ValueError(f"templates: the name {WHOLE} is kept for a whole card")
            if template.name in seen:
                raise ValueError(f"templates: {template.name} appears twice")
            if template.ai_core > self.ai_core or template.ai_cpu > self.ai_cpu:
                raise ValueError(f"templates: {template.name} is larger than the chip")
            seen.add(template.name)
        return self


class DeviceProfile(CustomResource):
    """The partitions of fixed size into which one kind of Ascend NPU can be cut."""

    plural: ClassVar[str] = "deviceprofiles"
    columns: ClassVar[tuple[Column, ...]] = (
        Column("Chip", ".spec.chipName"),
        Column("AI cores", ".spec.aiCore", "integer"),
        ACCEPTED_COLUMN,
    )

    spec: ChipSpec
    status: Status = Status()
