"""The types of the fields that Huddle reads. The API server checks these; for files, this does."""

from difflib import get_close_matches
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.raw import Json

#: Real fields that are close to listed ones.
_LOOKALIKES = ("preferredDuringSchedulingIgnoredDuringExecution",)
_Texts = dict[str, str] | None


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, strict=True)

    @model_validator(mode="before")
    @classmethod
    def _has_no_misspelt_field(cls, data: Any) -> Any:
        """Refuse a key that is nearly a listed field. Other keys pass, as most real fields are not listed."""
        for key in data if isinstance(data, dict) else ():
            if meant := _nearly(cls, str(key)[:100]):
                raise ValueError(f"{shown(key)} is not a field; did you mean {meant}?")
        return data


@lru_cache(maxsize=4096)
def _nearly(model: type[BaseModel], key: str) -> str:
    known = {to_camel(name).lower(): to_camel(name) for name in model.model_fields}
    if key in known.values() or key in _LOOKALIKES:
        return ""
    return next((known[word] for word in get_close_matches(key.lower(), known, 1, 0.88)), "")


class _Owner(_Part):
    kind: str
    name: str


class _Metadata(_Part):
    name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    labels: _Texts = None
    annotations: _Texts = None
    owner_references: list[_Owner] | None = None


class _Test(_Part):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: list[str] | None = None


class _Selector(_Part):
    match_labels: _Texts = None
    match_expressions: list[_Test] | None = None
    match_fields: list[_Test] | None = None


class _NodeSelector(_Part):
    node_selector_terms: list[_Selector]


class _NodeAffinity(_Part):
    required_during_scheduling_ignored_during_execution: _NodeSelector | None = None


class _PodTerm(_Part):
    topology_key: str
    label_selector: _Selector | None = None
    namespace_selector: _Selector | None = None
    namespaces: list[str] | None = None


class _Skew(_PodTerm):
    max_skew: int
    min_domains: int | None = None


class _PodAffinity(_Part):
    required_during_scheduling_ignored_during_execution: list[_PodTerm] | None = None


class _Affinity(_Part):
    node_affinity: _NodeAffinity | None = None
    pod_affinity: _PodAffinity | None = None
    pod_anti_affinity: _PodAffinity | None = None


class _Resources(_Part):
    requests: dict[str, Any] | None = None
    limits: dict[str, Any] | None = None


class _Port(_Part):
    container_port: int | None = None
    host_port: int | None = None


class _Container(_Part):
    resources: _Resources | None = None
    ports: list[_Port] | None = None


class _Named(_Part):
    name: Annotated[str, StringConstraints(min_length=1)]


class _Toleration(_Part):
    key: str | None = None
    value: str | None = None
    operator: Literal["Exists", "Equal", "Gt", "Lt", ""] | None = None
    effect: Literal["NoSchedule", "NoExecute", "PreferNoSchedule", ""] | None = None


class _PodSpec(_Part):
    containers: list[_Container]
    init_containers: list[_Container] | None = None
    resources: _Resources | None = None
    node_name: str | None = None
    node_selector: _Texts = None
    affinity: _Affinity | None = None
    tolerations: list[_Toleration] | None = None
    topology_spread_constraints: list[_Skew] | None = None
    scheduling_gates: list[_Named] | None = None
    volumes: list[_Named] | None = None
    priority: int | None = None
    priority_class_name: str | None = None
    active_deadline_seconds: int | None = None


class _Taint(_Part):
    key: str
    value: str | None = None
    effect: Literal["NoSchedule", "NoExecute", "PreferNoSchedule"]


class _Condition(_Part):
    type: str
    status: str


class _Status(_Part):
    conditions: list[_Condition] | None = None
    allocatable: dict[str, Any] | None = None
    capacity: dict[str, Any] | None = None


class _NodeSpec(_Part):
    taints: list[_Taint] | None = None
    unschedulable: bool | None = None


class _JobSpec(_Part):
    parallelism: Any = None
    completions: Any = None
    completion_mode: Literal["Indexed", "NonIndexed"] | None = None
    backoff_limit: int | None = None
    active_deadline_seconds: int | None = None
    suspend: bool | None = None


class _BudgetSpec(_Part):
    selector: _Selector | None = None


class _Object(_Part):
    metadata: _Metadata


class _Pod(_Object):
    spec: _PodSpec
    status: _Status | None = None


class _Node(_Object):
    spec: _NodeSpec | None = None
    status: _Status | None = None


class _Job(_Object):
    spec: _JobSpec


class _BudgetStatus(_Part):
    disruptions_allowed: int | None = None


class _Budget(_Object):
    spec: _BudgetSpec
    status: _BudgetStatus | None = None


class _PriorityClass(_Object):
    value: int


_BY_KIND: dict[str, type[_Object]] = {
    "Pod": _Pod,
    "Node": _Node,
    "Job": _Job,
    "PodDisruptionBudget": _Budget,
    "PriorityClass": _PriorityClass,
}


def check(obj: Json) -> None:
    try:
        _BY_KIND.get(obj["kind"], _Object).model_validate(obj)
    except ValidationError as error:
        first = error.errors()[0]
        cause = {
            "value_error": first["msg"].removeprefix("Value error, "),
            "missing": "is missing",
            "string_type": f"{shown(first['input'])} is not text; put it in quotes",
            "model_type": f"{shown(first['input'])} is not a mapping",
        }.get(first["type"], f"{shown(first['input'])}: {first['msg']}")
        raise InputError(f"{'.'.join(map(str, first['loc']))}: {cause}".removeprefix(": ")) from None
