"""Prints text for people. Markup and control characters in the text are shown, never obeyed.

On a terminal, sentences are folded to its width and some words are coloured, unless NO_COLOR is set.
In a pipe, each fact is one plain line.
"""

import os
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from huddle_operator.errors import printable

#: Plain text, or text with a style.
Cell = str | tuple[str, str]

_STATE_STYLES = {"Placed": "green", "Bound": "green", "Waiting": "yellow", "Degraded": "red"}
_GAP = "  "
_LEAST_WIDTH = 30


class Table(NamedTuple):
    """A table of figures, for a terminal or a page. Its first columns are labels, and the rest are numbers."""

    title: str
    headers: tuple[str, ...]
    rows: list[tuple[str, ...]]
    labels: int = 1  # how many columns come before the numbers


def state(word: str) -> Cell:
    return word, _STATE_STYLES.get(word, "")


class Terminal:
    def __init__(self) -> None:
        self._console = Console(color_system=None if os.environ.get("NO_COLOR") else "auto", soft_wrap=True)

    def line(self, *cells: Cell) -> None:
        text = Text.assemble(*map(self._styled, cells))
        text.rstrip()
        if self._console.color_system:
            self._console.print(text)
        else:
            print(text.plain)

    def heading(self, title: str) -> None:
        self.line()
        self.line((title, "bold"))

    def sentence(self, text: str, indent: str = _GAP) -> None:
        lines = [indent + printable(text)]
        if self._console.is_terminal:
            width = max(self._console.width, _LEAST_WIDTH)
            lines = textwrap.wrap(lines[0], width, subsequent_indent=indent + _GAP, break_on_hyphens=False)
        for line in lines:
            self.line(line)

    def section(self, title: str, sentences: Sequence[str]) -> None:
        """Print a heading and its sentences, or nothing if there are no sentences."""
        if sentences:
            self.heading(title)
        for sentence in sentences:
            self.sentence(sentence)

    def table(
        self,
        headers: Sequence[str],
        rows: Iterable[Sequence[Cell]],
        *,
        right: Collection[int] = (),
        indent: str = "",
    ) -> None:
        """Print a table. `right` holds the indices of the columns that are aligned on the right."""
        cells = [[(header, "bold") for header in headers], *([*map(self._styled, row)] for row in rows)]
        widths = [max(cell_len(text) for text, _ in column) for column in zip(*cells, strict=True)]
        for row in cells:
            parts: list[Cell] = [indent]
            for column, cell in enumerate(row):
                padding = " " * (widths[column] - cell_len(cell[0]))
                parts += (padding, cell, _GAP) if column in right else (cell, padding, _GAP)
            self.line(*parts)

    def figures(self, table: Table) -> None:
        """Print an empty line, the table's title if it has one, and the table."""
        self.line()
        if table.title:
            self.line((table.title, "bold"))
        numbers = range(table.labels, len(table.headers))
        self.table([header.upper() for header in table.headers], table.rows, right=numbers)

    def summary(self, values: Mapping[str, str]) -> None:
        """Print each label with its value, and line the values up."""
        width = max(map(len, values)) + 2
        for label, value in values.items():
            self.line(f"{label}:".ljust(width), value)

    def _styled(self, cell: Cell) -> tuple[str, str]:
        text, style = (cell, "") if isinstance(cell, str) else cell
        encoding = self._console.encoding
        return printable(text).encode(encoding, "backslashreplace").decode(encoding), style
