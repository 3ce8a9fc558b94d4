"""Reads the objects of Dynamic Resource Allocation (DRA): slices of devices, classes and device claims."""

from collections.abc import Iterator, Set

from huddle_operator.api import values
from huddle_operator.errors import within
from huddle_operator.raw import Json
from huddle_placement.model.devices import Amounts


def thousandths(quantities: Json | None, field: str) -> Amounts:
    """Return the quantities by name. Each is plain, or is the `value` of a mapping."""
    with within(field):
        plain = {k: v["value"] if isinstance(v, dict) else v for k, v in (quantities or {}).items()}
        return tuple(sorted((name, values.quantity(amount, 1000)) for name, amount in plain.items()))


def unknown_fields(obj: Json, known: Set[str]) -> Iterator[str]:
    return (str(field) for field, value in obj.items() if field not in known and value)
