"""What an unquoted YAML scalar means to kubectl, which differs from both YAML 1.1 and 1.2."""

import math
import re

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_WORDS[""] = None
_NUMBER_START = frozenset("+-.0123456789")
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(0[0-7]*)|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")


def resolve(text: str) -> Scalar:
    """Return the scalar's value. Dates and `12:30` stay strings, and `.inf` or `.nan` raises ValueError."""
    if text[:1] not in _NUMBER_START:
        return _WORDS.get(text, text)
    if _NOT_FINITE.fullmatch(text):
        raise ValueError(f"{text} is not a finite number; quote it if it is text")
    digits = text.replace("_", "")
    if len(digits) <= 70 and (match := _INTEGER.fullmatch(digits)):
        whole = int(digits, 8 if match[1] else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def as_key(value: Scalar) -> str:
    """Turn a scalar into a mapping's key, which in JSON must be a string."""
    if value is None:
        raise ValueError("a key is empty or null")
    return str(value).lower() if isinstance(value, bool) else str(value)
