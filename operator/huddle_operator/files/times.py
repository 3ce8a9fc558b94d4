"""Dates and times as programs and spreadsheets write them."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

from huddle_operator.api.values import shown

#: What programs write for a time that never came.
_NEVER = frozenset(("", "none", "unknown", "null", "nan", "nat", "n/a", "na", "-"))
_LOCAL = re.compile(
    r"(\d{1,4})([-/.])(\d{1,2})\2(\d{1,4})[,T\s]+(\d{1,2}):(\d\d)(?::(\d\d))?\s*([AP]M)?",
    re.ASCII | re.IGNORECASE,
)
_FIX = "write it as 2026-01-31T09:00:00"


class Times:
    """Reads one file's times. `01/02/2026` can be read two ways, so the file's other dates must settle it."""

    def __init__(self, cells: Iterable[str]) -> None:
        dates = [match for cell in cells if cell[4:5] != "-" and (match := _LOCAL.fullmatch(cell))]
        self._day_first = any(len(d[1]) <= 2 and (int(d[1]) > 12 or d[2] == ".") for d in dates)
        self._month_first = any(len(d[1]) <= 2 and int(d[3]) > 12 for d in dates)
        self._zoned: bool | None = None

    def parse(self, text: str) -> float | None:
        """Return Unix time, or None for a time that never came. A time with no zone is in UTC."""
        if text.lower() in _NEVER:
            return None
        if re.fullmatch(r"\d{9,10}(\.\d+)?", text, re.ASCII):
            return float(text)
        moment = self._moment(text)
        if self._zoned not in (None, zoned := moment.tzinfo is not None):
            raise ValueError(
                f"{shown(text)} has {'a' if zoned else 'no'} zone, unlike earlier times; write all alike"
            )
        self._zoned = zoned
        return (moment if zoned else moment.replace(tzinfo=UTC)).timestamp()

    def _moment(self, text: str) -> datetime:
        local = _LOCAL.fullmatch(text)
        date = self._date(text, local[1], local[3], local[4]) if local else None
        try:
            if local and date:
                hour = int(local[5]) % 12 + 12 * (local[8].upper() == "PM") if local[8] else int(local[5])
                return datetime(*date, hour, int(local[6]), int(local[7] or 0))
            if ":" in text:
                return datetime.fromisoformat(re.sub(r" ?(UTC|GMT)$", "Z", text))
        except ValueError:
            pass
        raise ValueError(f"{shown(text)} is not a date and a time; {_FIX}")

    def _date(self, text: str, first: str, second: str, third: str) -> tuple[int, int, int]:
        if len(first) == 4:
            return int(first), int(second), int(third)
        if len(third) != 4:
            raise ValueError(f"{shown(text)} has no year of four digits; {_FIX}")
        if self._day_first == self._month_first and int(first) != int(second):
            raise ValueError(f"{shown(text)} may have the day or the month first; {_FIX}")
        day, month = (first, second) if self._day_first else (second, first)
        return int(third), int(month), int(day)
