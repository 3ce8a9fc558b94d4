"""Which fill policy serves which partition."""

from importlib import resources

from pydantic import Field, ValidationError

from huddle_operator.api.base import Model, causes_of
from huddle_operator.api.reservation import FillSpec
from huddle_operator.errors import InputError
from huddle_operator.files.documents import parse_data
from huddle_operator.files.text import name_of, read_text
from huddle_placement.model.fill import FillPolicy


class PartitionFill(FillSpec):
    prefix: str
    """The policy applies to partitions that start with this. An empty prefix matches every reservation."""


class Config(Model):
    partitions: list[PartitionFill] = Field(min_length=1)

    def policy_for(self, partition: str) -> FillPolicy | None:
        return next((fill.compile() for fill in self.partitions if partition.startswith(fill.prefix)), None)


def load_config(source: str | None) -> Config:
    """Read the config from a file, or return the built-in one if `source` is None."""
    if source is None:
        name, text = "the built-in config", (resources.files(__package__) / "default.yaml").read_text()
    else:
        name, text = name_of(source), read_text(source, limit=2**20)
    data = parse_data(text, name)
    if not isinstance(data, dict):
        raise InputError(f"{name}: expected a mapping with the key partitions")
    try:
        return Config.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{name}: {causes_of(error)}") from None
