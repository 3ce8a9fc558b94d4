"""Device selectors, which are written in the Common Expression Language (CEL).

The library is large, so it is imported only when the first selector is read.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from huddle_operator.errors import InputError
from huddle_placement.model.devices import Device, Value

_LONGEST = 10 * 1024  # Kubernetes' own limit
#: The library stops one evaluation after 10,000 steps of loops. This limits all those of one selector. An
#: evaluation costs the selector's length, times 32 for each loop in it.
_BUDGET = 200_000_000
_LOOPS = re.compile(r"\.\s*(?:all|exists|exists_one|map|filter|sortBy)\s*\(")
#: What Kubernetes has and Huddle lacks. The last two patterns are for lists, and for loops with two variables.
_UNSUPPORTED = re.compile(
    r"\b(find|findAll|url|isURL|ip|isIP|cidr|isCIDR|includes|lists\s*\.\s*range|transform\w+)\s*\("
    r"|\b(format)\.\w+\(|\]\.(indexOf|lastIndexOf)\(|\.(all|exists|existsOne)\(\s*\w+\s*,\s*\w+\s*,"
)
_TEXT = r"""["']([\w./-]*)["']"""
_MEMBER = rf"(?:\.\??([A-Za-z_]\w*)\b(?!\s*\()|\[\??{_TEXT}\])"
_ATTRIBUTE = re.compile(rf"\bdevice\.attributes\[{_TEXT}\]{_MEMBER}")
_ALIAS = re.compile(rf"cel\.bind\(\s*(\w+)\s*,\s*device\.attributes\[{_TEXT}\]\s*,")
_NO_ATTRIBUTE = re.compile(r"\bdevice\.(?:driver|capacity|allowMultipleAllocations)\b")
_DOMAIN = re.compile(rf"\[\s*{_TEXT}\s*\]|\.(?:attributes|capacity)\.(\w+)")


class Unsupported(InputError):
    """The selector may be valid, but Huddle cannot evaluate it."""


@lru_cache(maxsize=256)
def selector(text: str) -> "CelSelector":
    """Return the compiled selector. Raises InputError if it is invalid or Unsupported."""
    return CelSelector(text)


class CelSelector:
    """A DeviceSelector. It evaluates once for all the devices that agree in what it reads."""

    def __init__(self, text: str) -> None:
        from huddle_operator.read.dra import cel_library

        if len(text.encode()) > _LONGEST:
            raise InputError(f"is over the limit of {_LONGEST} bytes")
        if found := _UNSUPPORTED.search(re.sub(r""""[^"\\]*"|'[^'\\]*'""", "''", text)):
            raise Unsupported(f"uses {found[found.lastindex or 0]}(), which Huddle cannot evaluate")
        self._evaluate = cel_library.compiled(text)
        self.reads = _attributes_in(text)
        self._domains = {quoted or bare for quoted, bare in _DOMAIN.findall(text)}
        self._cost = len(text) * min(32 ** len(_LOOPS.findall(text)), 10_000)
        self._answers: dict[object, bool | str] = {}

    def __call__(self, driver: str, device: Device, attributes: Mapping[str, Value]) -> bool | str:
        read = tuple(item for item in attributes.items() if self.reads is None or item[0] in self.reads)
        key = hash((driver, device.capacity, device.shareable, repr(read)))  # the hash alone, to save memory
        if key not in self._answers:
            if self._cost * len(self._answers) > _BUDGET:
                return "it costs too much to evaluate on this many different devices"
            self._answers[key] = self._evaluate(self._input(driver, device, dict(read)))
        return self._answers[key]

    def _input(self, driver: str, device: Device, attributes: Mapping[str, Value]) -> dict[str, Any]:
        def by_domain(values: Mapping[str, object]) -> dict[str, dict[str, object]]:
            found: dict[str, dict[str, object]] = {domain: {} for domain in self._domains}
            for qualified, value in values.items():
                domain, _, name = qualified.rpartition("/")
                found.setdefault(domain or driver, {})[name] = value
            return found

        return {
            "driver": driver,
            "allowMultipleAllocations": device.shareable,
            "attributes": by_domain({name: _plain(value) for name, value in attributes.items()}),
            "capacity": by_domain({each.name: {"thousandths": each.amount} for each in device.capacity}),
        }


def _plain(value: Value) -> object:
    if isinstance(value, str):
        return value
    return {"version": str(value[1]).partition("+")[0]} if value[0] == "version" else value[1]


def _attributes_in(text: str) -> frozenset[str] | None:
    """Return the attributes that the expression names, or None if it could also reach others."""
    names = {f"{domain}/{dotted or quoted}" for domain, dotted, quoted in _ATTRIBUTE.findall(text)}
    aliases = _ALIAS.findall(text)
    rest = _NO_ATTRIBUTE.sub("", _ALIAS.sub("", _ATTRIBUTE.sub("", text)))
    for alias, domain in aliases:
        names |= {
            f"{domain}/{dotted or quoted}" for dotted, quoted in re.findall(rf"\b{alias}{_MEMBER}", rest)
        }
    for alias, _ in aliases:
        rest = re.sub(rf"\b{alias}{_MEMBER}", "", rest)
    roots = "|".join(["device", *(alias for alias, _ in aliases)])
    return None if re.search(rf"\b(?:{roots})\b", rest) else frozenset(names)
