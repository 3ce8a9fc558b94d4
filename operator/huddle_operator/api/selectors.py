"""Kubernetes' label selector, as it appears in Huddle's resources."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import Field, model_validator

from huddle_operator.api.base import Model
from huddle_placement.model.selectors import Requirement, Selector, matches


class Expression(Model):
    """A test of one label."""

    key: str
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label is tested."""
    values: list[str] = Field(default_factory=list)
    """The values for In and NotIn."""

    @model_validator(mode="after")
    def _values_suit_the_operator(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError(f"{self.operator} {'takes no' if self.values else 'needs'} values")
        return self


class LabelSelector(Model):
    """Selects by labels. Every part must match; an empty selector matches everything."""

    match_labels: dict[str, str] = Field(default_factory=dict)
    """Labels that must have these values."""
    match_expressions: list[Expression] = Field(default_factory=list)
    """Further tests."""

    def compile(self) -> Selector:
        return (
            *(Requirement(key, "In", (value,)) for key, value in sorted(self.match_labels.items())),
            *(Requirement(test.key, test.operator, tuple(test.values)) for test in self.match_expressions),
        )

    def matches(self, labels: Mapping[str, str]) -> bool:
        return matches(self.compile(), labels)
