"""Fills in a profile's placeholders, `{{name}}` and `{{name[0]}}`."""

import re
from collections.abc import Mapping
from typing import Any

from huddle_operator.api.settings import did_you_mean
from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.raw import Json

_PLACEHOLDER = re.compile(r"\{\{ *([A-Za-z]\w*)(?:\[(\d{1,3})\])? *\}\}", re.ASCII)
#: A value may be put inside a JSON annotation or a script, which these characters would break.
_FORBIDDEN = re.compile(r'["\\\x00-\x1f]')


def fill(spec: Json, defaults: Mapping[str, str], given: Mapping[str, str]) -> Json:
    for name in given:
        if name not in defaults:
            hint = did_you_mean(name, list(defaults)) if defaults else "the profile has none"
            raise InputError(f"no parameter is named {shown(name)}; {hint}")
    filler = _Filler({**defaults, **given})
    filled: Json = filler.fill(spec)
    filler.check()
    return filled


class _Filler:
    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        self._needed: dict[str, int] = {}  # of each parameter in use, the length of its list, or 0

    def fill(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.fill(key): self.fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item) for item in value]
        return _PLACEHOLDER.sub(self._value, value) if isinstance(value, str) else value

    def check(self) -> None:
        for name, value in self._values.items():
            if name not in self._needed:
                hint = did_you_mean(name, list(self._needed)) if self._needed else "remove it"
                raise InputError(f"the parameter {name} is not used; {hint}")
            if _FORBIDDEN.search(value):
                raise InputError(f"{name}: {shown(value)} has a quote, a backslash or a control character")
            items, needed = self._items(name), self._needed[name]
            if needed and (len(items) != needed or not all(items)):
                raise InputError(f"{name} takes {needed} values with commas between, not {shown(value)}")

    def _items(self, name: str) -> list[str]:
        return [item.strip() for item in self._values[name].split(",")]

    def _value(self, placeholder: re.Match[str]) -> str:
        name, index = placeholder.groups()
        if name not in self._values:
            raise InputError(f"{placeholder[0]} is not among the parameters")
        position = -1 if index is None else int(index)
        self._needed[name] = max(self._needed.get(name, 0), position + 1)
        return self._values[name] if index is None else "".join(self._items(name)[position : position + 1])
