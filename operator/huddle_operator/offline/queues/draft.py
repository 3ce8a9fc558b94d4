"""A Team in the making, and what the readers of queues share."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from huddle_operator.api import names, values
from huddle_operator.api.base import causes_of
from huddle_operator.errors import InputError
from huddle_operator.raw import Json, describe

#: The labels of a set of nodes. With none, it is every node.
Pool = frozenset[tuple[str, str]]
Amounts = dict[tuple[Pool, str], Fraction]  # by pool and resource
EVERYWHERE: Pool = frozenset()


def _exact(value: Any) -> Fraction:
    whole = values.quantity(value)
    return Fraction(values.quantity(value, 1000), 1000) if whole < 2**40 else Fraction(whole)


Quantity = Annotated[Any, AfterValidator(_exact)]


class Spec(BaseModel):
    """Part of another scheduler's object. The fields that are not declared are kept, so that they can be named."""

    model_config = ConfigDict(alias_generator=to_camel, extra="allow", allow_inf_nan=False)

    @classmethod
    def of(cls, obj: Json) -> Self:
        try:
            return cls.model_validate(obj.get("spec") or {})
        except ValidationError as error:
            raise InputError(f"{describe(obj)}: spec: {causes_of(error)}") from None

    def unread(self, defaults: Mapping[str, Any] = {}, path: str = "") -> list[str]:
        """Return a sentence for each field that is not declared, at any depth, unless it is empty or a default."""
        found = [
            f"{path}{key}: {json.dumps(value)[:200]} is not carried over"
            for key, value in (self.model_extra or {}).items()
            if value not in (None, "", [], {}) and value not in defaults.get(key, ())
        ]
        for name in type(self).model_fields:
            for part in each if isinstance(each := getattr(self, name), list) else [each]:
                found += part.unread(defaults, f"{path}{to_camel(name)}.") if isinstance(part, Spec) else []
        return found


@dataclass(slots=True)
class Draft:
    origin: str  # the object that it is made from
    name: str
    parent: str = ""
    weight: float = 1.0
    min_run_time: str = ""
    namespaces: set[str] = field(default_factory=set)
    selector: Json | None = None
    aliases: set[str] = field(default_factory=set)
    guarantee: Amounts = field(default_factory=dict)
    limit: Amounts = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)  # on what the Team will do differently

    def manifest(self) -> Json:
        quotas: dict[Pool, Json] = defaultdict(dict)
        for key, amounts in (("guarantee", self.guarantee), ("limit", self.limit)):
            for (pool, resource), amount in amounts.items():
                if amount or key == "limit":
                    quotas[pool].setdefault(key, {})[resource] = _written(amount)
        spec = {
            "namespaces": sorted(self.namespaces),
            "namespaceSelector": self.selector,
            "aliases": sorted(self.aliases),
            "parent": self.parent,
            "weight": int(self.weight) if float(self.weight).is_integer() else self.weight,
            "minRunTime": self.min_run_time,
            "quotas": [
                ({"nodeSelector": {"matchLabels": dict(sorted(pool))}} if pool else {}) | quota
                for pool, quota in quotas.items()
            ],
        }
        spec = {key: value for key, value in spec.items() if value not in (None, "", [])}
        return {
            "apiVersion": names.API_VERSION,
            "kind": "Team",
            "metadata": {"name": self.name},
            "spec": spec,
        }


def _written(amount: Fraction) -> int | str:
    if amount.denominator > 1:
        return f"{round(amount * 1000)}m"
    for suffix, unit in (("Ti", 2**40), ("Gi", 2**30), ("G", 10**9), ("Mi", 2**20), ("M", 10**6)):
        if amount and not amount % unit:
            return f"{amount // unit}{suffix}"
    return int(amount)


def name_of(obj: Json) -> str:
    if not isinstance(name := obj["metadata"].get("name"), str) or not name:
        raise InputError(f"{describe(obj)}: metadata.name: is missing, or is not text")
    return name


def ancestors(draft: Draft, by_name: Mapping[str, Draft]) -> list[Draft]:
    """Return the draft's parent, its grandparent and so on."""
    found: dict[str, Draft] = {}
    above = draft
    while above.parent:
        if above.parent not in by_name:
            raise InputError(
                f"{above.origin}: its parent {values.shown(above.parent)} is not in the input; add it"
            )
        if above.parent in found:
            raise InputError(
                f"{draft.origin}: its parents form a loop at {values.shown(above.parent)}; break it"
            )
        above = by_name[above.parent]
        found[above.name] = above
    return list(found.values())
