"""What all custom resources share. `crds` finds each subclass of CustomResource in this package."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from huddle_operator.api import values
from huddle_operator.errors import InputError
from huddle_operator.raw import Json, describe


def _is_duration(text: Any) -> Any:
    values.duration(text)
    return text


def _is_time(text: str) -> str:
    values.timestamp(text)
    return text


Duration = Annotated[
    str, BeforeValidator(_is_duration), Field(json_schema_extra={"pattern": values.DURATION_PATTERN})
]
Time = Annotated[str, AfterValidator(_is_time), Field(json_schema_extra={"format": "date-time"})]


def causes_of(error: ValidationError) -> str:
    """Name the first few fields at fault, each with its cause."""
    causes = []
    for item in error.errors()[:5]:
        field, cause = ".".join(map(str, item["loc"])), item["msg"].removeprefix("Value error, ")
        cause = cause.partition(" or instance of ")[0] if item["type"] == "model_type" else cause
        causes.append(f"{field}: {cause}" if field else cause)
    return "; ".join(causes)


class Model(BaseModel):
    """Part of a resource. Fields are camelCase in JSON, and their docstrings are the `kubectl explain` text."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
    )

    def dump(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Condition(Model):
    """One aspect of a resource's state."""

    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str = ""
    """The cause, in CamelCase."""
    message: str = ""
    """The cause, as a sentence."""
    last_transition_time: Time | None = None
    """When `status` last changed."""
    observed_generation: int | None = None
    """The generation of the resource that was judged."""


class Status(Model):
    """Written by Huddle."""

    model_config = ConfigDict(extra="ignore")

    conditions: list[Condition] = Field(default_factory=list)
    """The resource's conditions. On a resource that users write, `Accepted` says whether its spec is valid."""


class Column(NamedTuple):
    """A column of `kubectl get`."""

    name: str
    path: str
    type: str = "string"
    wide: bool = False


ACCEPTED_COLUMN = Column("Accepted", '.status.conditions[?(@.type=="Accepted")].status')


class CustomResource(Model):
    """A subclass is named as its kind, and declares `spec` and `status`."""

    model_config = ConfigDict(extra="ignore")

    plural: ClassVar[str]
    namespaced: ClassVar[bool] = False
    columns: ClassVar[tuple[Column, ...]] = (ACCEPTED_COLUMN,)
    #: Users write the spec and Huddle the status, so the two are kept apart by a status subresource.
    user_written: ClassVar[bool] = True
    #: Fields of the spec that have a default, and that the first release lacked. The CRD leaves those defaults out.
    #: Otherwise the API server would add the fields to stored objects, which an old replica would then refuse.
    added_defaults: ClassVar[tuple[str, ...]] = ()

    metadata: dict[str, Any] = Field(default_factory=dict)

    @property
    def name(self) -> str:
        return str(self.metadata.get("name", ""))

    @classmethod
    def parse(cls, obj: Json) -> Self:
        try:
            return cls.model_validate(obj)
        except ValidationError as error:
            raise InputError(f"{describe({**obj, 'kind': cls.__name__})}: {causes_of(error)}") from None


def with_condition(
    conditions: list[Condition], kind: str, holds: bool, reason: str, now: str, **more: Any
) -> list[Condition]:
    """Return the conditions with this one set. Its time changes only if its status does."""
    status: Literal["True", "False"] = "True" if holds else "False"
    old = next((each for each in conditions if each.type == kind), None)
    since = old.last_transition_time if old and old.status == status else now
    new = Condition(type=kind, status=status, reason=reason or kind, last_transition_time=since, **more)
    return [new if each is old else each for each in conditions] if old else [*conditions, new]
