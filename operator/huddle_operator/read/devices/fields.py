"""Reads the fields and annotations that the device plugins have in common. A bad value raises InputError."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_placement.model.cards import Card

T = TypeVar("T")
Annotations = Mapping[str, str]

STRATEGIES = ("binpack", "spread")
MOST_CARDS = 256  # on a node
LARGEST = 2**31 - 1  # the plugins hold amounts in 32 bits


def records(text: str) -> list[list[str]]:
    """Split `a,b:c,d:` into `[["a", "b"], ["c", "d"]]`."""
    return [record.split(",") for record in text.strip().split(":") if record]


def expect_fields(record: list[str], *counts: int) -> None:
    if len(record) not in counts:
        raise InputError(f"{len(record)} fields, where {' or '.join(map(str, counts))} are expected")


def number(value: object, what: str, least: int = 0) -> int:
    text = str(value)
    digits = text.removeprefix("-")
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 10 and least <= int(text) <= LARGEST):
        raise InputError(f"{what} is {shown(value)}, not a whole number of {least} or more")
    return int(text)


def flag(value: object, what: str) -> bool:
    """Read a Boolean in any of the spellings that Go accepts."""
    text = str(value).lower()
    if text not in ("true", "t", "1", "false", "f", "0"):
        raise InputError(f"{what} is {shown(value)}, not true or false")
    return text in ("true", "t", "1")


def card_id(value: object) -> str:
    if not isinstance(value, str) or not value or set(value) & set(",:;"):
        raise InputError(f"the id is {shown(value)}")
    return value


def one_of(value: object, what: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise InputError(f"{what} is {shown(value)}; it must be one of {', '.join(choices)}")
    return str(value)


def hint(annotations: Annotations, key: str, choices: tuple[str, ...], default: str = "") -> str:
    return one_of(annotations[key], key, choices) if annotations.get(key) else default


def listed(annotations: Annotations, key: str) -> tuple[str, ...]:
    """Split an annotation at its commas."""
    return tuple(filter(None, (item.strip() for item in str(annotations.get(key) or "").split(","))))


def read_cards(key: str, entries: Iterable[T], read: Callable[[int, T], Card]) -> Iterator[Card | str]:
    """Yield a card for each entry, or a sentence about its fault. A bad entry does not stop the others."""
    for position, entry in enumerate(entries):
        if position == MOST_CARDS:
            yield f"{key}: more than {MOST_CARDS} records"
            return
        try:
            yield read(position, entry)
        except InputError as error:
            yield f"{key}: record {position + 1}: {error}"
