"""Numbers as spreadsheets write them: with a decimal point or comma, and perhaps grouped in thousands."""

import math
import re
from collections.abc import Iterable

from huddle_operator.api.values import shown

_PLAIN = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_SPACERS = " \u00a0\u202f\u2009'\u2019"
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{other}{_SPACERS}]\d{{3}})+(?:[{mark}]\d*)?", re.ASCII)
    for mark, other in (".,", ",.")
}


def _readings(text: str) -> dict[str, float]:
    """Return the text's value for each possible decimal mark. `1,234` gives `{".": 1234, ",": 1.234}`."""
    text = text.replace("\u2212", "-")
    found = {}
    for mark, other in (".,", ",."):
        digits = re.sub(f"[{other}{_SPACERS}]", "", text) if _GROUPED[mark].fullmatch(text) else text
        if other not in digits and _PLAIN.fullmatch(plain := digits.replace(mark, ".")):
            found[mark] = float(plain)
    return found


def is_number(text: str) -> bool:
    return bool(_readings(text))


class Numbers:
    """Reads one file's numbers. `1,234` can be read two ways, so the file's other numbers must settle it."""

    def __init__(self, cells: Iterable[str], delimiter: str) -> None:
        marked = {cell for cell in cells if "," in cell or "." in cell}
        # Semicolons come from the countries that write decimal commas, so there a point is in doubt too.
        self._mark: str | None = "."
        if delimiter == ";" or any("," in cell for cell in marked):
            shown_marks = {mark for cell in marked if len(found := _readings(cell)) == 1 for mark in found}
            self._mark = shown_marks.pop() if len(shown_marks) == 1 else None

    def parse(self, text: str) -> float:
        """Return the number, or raise ValueError with the cause."""
        if (text.isascii() and text.isdigit()) or (self._mark == "." and _PLAIN.fullmatch(text)):
            value = float(text)
        elif not (found := _readings(text)):
            raise ValueError(f"{shown(text)} is not a number" if text else "the cell is empty")
        elif len(set(found.values())) == 1:
            value = next(iter(found.values()))
        elif self._mark:
            value = found[self._mark]
        else:
            small, large = sorted(found.values())
            raise ValueError(
                f"{shown(text)} may be {small:g} or {large:g}; save with commas between the columns, "
                "decimal points and no thousands separators"
            )
        if not math.isfinite(value):
            raise ValueError(f"{shown(text)} is too large")
        return value
