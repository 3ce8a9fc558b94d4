"""Quantities, durations, counts and timestamps. Each parser raises InputError with the cause."""

import math
import re
from datetime import UTC, datetime
from fractions import Fraction
from functools import lru_cache

from huddle_operator.errors import InputError

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d{1,3})|([KMGTPE]i|[numkMGTPE]))?", re.ASCII)
_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate("num kMGTPE", start=-3)},
    **{f"{suffix}i": Fraction(1024) ** power for power, suffix in enumerate("KMGTPE", start=1)},
}
_DURATION_PART = r"(\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d)"
DURATION_PATTERN = f"^(0|({_DURATION_PART})+)$"
_SECONDS: dict[str, int | Fraction] = {"ms": Fraction(1, 1000), "s": 1, "m": 60, "h": 3600, "d": 86400}

#: Amounts are capped here so that sums of them fit 64 bits. It is 8 PiB, in bytes.
LARGEST_AMOUNT = 2**53
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def shown(value: object) -> str:
    """Quote a user's value for a message, and cut it short if it is long."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def quantity(value: object, scale: int = 1) -> int:
    """Return a Kubernetes quantity times `scale`, rounded up as kube-scheduler does."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"{shown(value)} is not a quantity such as 8, 500m or 16Gi")
    return _quantity(str(value).strip(), scale)


@lru_cache(maxsize=4096)
def _quantity(text: str, scale: int) -> int:
    match = _QUANTITY.fullmatch(text) if len(text) <= 64 else None
    if not match:
        raise InputError(f"{shown(text)} is not a quantity such as 8, 500m or 16Gi")
    number, exponent, suffix = match.groups()
    amount = Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _SUFFIXES[suffix or " "])
    if amount < 0:
        raise InputError(f"{shown(text)} is negative")
    return min(math.ceil(amount * scale), LARGEST_AMOUNT)


def duration(text: object) -> float:
    """Return the seconds in a duration such as `90s`, `10m`, `1h30m`, `500ms` or `2d`."""
    if not isinstance(text, str) or len(text) > 64 or not re.fullmatch(DURATION_PATTERN, text, re.ASCII):
        raise InputError(f"{shown(text)} is not a duration such as 90s, 10m or 2h")
    return float(sum(Fraction(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, text)))


def count(value: object, least: int = 0) -> int:
    """Read a whole number, given as a number or as text."""
    text = str(value)
    if not re.fullmatch(r"\d{1,12}", text, re.ASCII) or int(text) < least:
        raise InputError(f"{shown(value)} is not a whole number of {least} or more")
    return int(text)


def slowdown(text: str) -> dict[str, float]:
    """Read `block=10%,rack=3%` as a share for each level's name."""
    shares: dict[str, float] = {}
    for part in text.split(","):
        level, _, percent = (word.strip() for word in part.partition("="))
        if not level or not re.fullmatch(r"\d{1,3}(\.\d{1,6})?%", percent, re.ASCII):
            raise InputError(f"{shown(part)} is not a level and a percentage below 1000, such as block=10%")
        if level in shares:
            raise InputError(f"{shown(level)} is given twice")
        shares[level] = float(percent[:-1]) / 100
    return shares


def timestamp(text: object) -> float:
    """Convert an RFC 3339 time to Unix time. A time with no zone is in UTC."""
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        raise InputError(f"{shown(text)} is not a time such as 2026-01-31T09:00:00Z") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def timestamp_or(text: object, default: float) -> float:
    """Convert a time that may be absent."""
    return timestamp(text) if text else default


def rfc3339(seconds: float, timespec: str = "seconds") -> str:
    moment = datetime.fromtimestamp(min(seconds, _LATEST), UTC)
    return moment.isoformat(timespec=timespec).replace("+00:00", "Z")
