"""Slurm's host lists, such as `gpu[01-04,09],login1`."""

import re
from itertools import product
from math import prod

from huddle_operator.api.values import shown
from huddle_operator.errors import InputError

#: The names that one file's lists may stand for, and of those the different ones. `scontrol` repeats each host.
MOST_NAMES, MOST_HOSTS = 1_000_000, 100_000
_LONGEST_NAME = 253
_ITEM = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*+\])++|[\[\]]")
_RANGE = re.compile(r"\s*(\d{1,18})(?:\s*-\s*(\d{1,18}))?\s*", re.ASCII)

_Span = tuple[range, int]  # numbers, and the width that zeros pad them to


class HostLists:
    """Expands the lists of one file. Each is counted first, so a short file cannot fill the memory."""

    def __init__(self) -> None:
        self._left = MOST_NAMES

    def expand(self, text: str) -> list[str]:
        return [name for item in _ITEM.finditer(text) for name in self._names(item[0], text)]

    def _names(self, item: str, text: str) -> list[str]:
        if item in "[]":
            raise InputError(f"{shown(text)} has a bracket with no partner; write it as n[01-04,09]")
        parts = re.split(r"\[(.*?)\]", item, flags=re.DOTALL)
        words, brackets = parts[::2], [[_span(each) for each in part.split(",")] for part in parts[1::2]]
        digits = sum(max(len(f"{span[-1]:0{width}}") for span, width in spans) for spans in brackets)
        if sum(map(len, words)) + digits > _LONGEST_NAME:
            raise InputError(f"{shown(item)} makes a name of over {_LONGEST_NAME} characters")
        self._left -= prod(sum(len(span) for span, _ in spans) for spans in brackets)
        if self._left < 0:
            raise InputError(
                f"with {shown(item)}, the file lists over {MOST_NAMES:,} names; check its ranges"
            )
        choices = [
            [f"{word}{number:0{width}}" for span, width in spans for number in span]
            for word, spans in zip(words, brackets, strict=False)
        ]
        return ["".join(chosen) + words[-1] for chosen in product(*choices)]


def _span(text: str) -> _Span:
    match = _RANGE.fullmatch(text)
    if not match or int(match[2] or match[1]) < int(match[1]):
        raise InputError(f"{shown(text)} is not a number or a rising range, such as 01-04")
    return range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])
