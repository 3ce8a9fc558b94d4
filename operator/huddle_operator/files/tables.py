"""Reads CSV. It finds the delimiter and the header, and keeps each row's line number for messages."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.files.text import check_size, normalize, read_text

MAX_TABLE_BYTES = 256 * 2**20
DELIMITERS = "\t;,|"  # the comma comes late, as it also turns up inside numbers
_HEAD_ROWS = 60  # the header is among this many rows that are not blank
_FENCE = re.compile(r"^```\w*$", re.MULTILINE)  # around a table that was copied from Markdown
_SEP_LINE = re.compile(r'\s*"?sep=(.)"?[,;\t ]*$', re.IGNORECASE | re.MULTILINE)


class Row(NamedTuple):
    line: int
    cells: list[str]


#: Given a file's first rows, says which is the header, if any.
HeaderFinder = Callable[[Sequence[Row]], int | None]


@dataclass(frozen=True, slots=True)
class Table:
    source: str
    delimiter: str
    header: Row
    rows: list[Row]  # none is longer than the header, but some may be shorter

    def column(self, name: str) -> int | None:
        found = [i for i, cell in enumerate(self.header.cells) if fold(cell) == fold(name)]
        if len(found) > 1:
            raise InputError(f"{self.source}:{self.header.line}: the column {name} appears twice")
        return found[0] if found else None

    def error(self, row: Row, column: int, cause: object) -> InputError:
        title = self.header.cells[column]
        place = f"column {column + 1}" + (f" ({title})" if title else "")
        return InputError(f"{self.source}:{row.line}: {place}: {cause}")


def fold(title: str) -> str:
    """Return a column's title without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", title.casefold())


def width(cells: Sequence[str]) -> int:
    """Count the cells up to the last one that is filled."""
    count = len(cells)
    while count and not cells[count - 1]:
        count -= 1
    return count


def read_table_text(source: str) -> str:
    """Read a file. If it is not Unicode, assume the Windows code page, in which Excel saves plain CSV."""
    return read_text(source, limit=MAX_TABLE_BYTES, fallback="cp1252")


def first_full_row(head: Sequence[Row]) -> int | None:
    """Find the first row that is as wide as the table. Titles and notes above it are narrower."""
    widths = Counter(width(row.cells) for row in head[len(head) // 2 :])
    usual = max(widths, key=lambda count: (widths[count], count), default=0)
    return next(i for i, row in enumerate(head) if width(row.cells) >= usual) if usual > 1 else None


def parse_table(text: str, source: str, *finders: HeaderFinder) -> Table:
    """Parse a table. Its header is the row that one of `finders` picks, or else the first full row."""
    check_size(len(text), source, MAX_TABLE_BYTES)
    text, delimiters = without_sep_line(_FENCE.sub("", unicodedata.normalize("NFC", normalize(text))))
    heads = {
        delimiter: list(islice(_records(text, source, delimiter), _HEAD_ROWS)) for delimiter in delimiters
    }
    for finder in (*finders, first_full_row):
        for delimiter, head in heads.items():
            if (at := finder(head)) is not None:
                header, *rows = islice(_records(text, source, delimiter, head[at].line), at, None)
                return _trimmed(Table(source, delimiter, header, rows))
    if not any(heads.values()):
        raise InputError(f"{source}: the file is empty")
    line = max(head[0].line for head in heads.values() if head)
    raise InputError(f"{source}:{line}: no columns separated by commas, semicolons or tabs")


def without_sep_line(text: str) -> tuple[str, str]:
    """Return the text with Excel's `sep=;` line left blank, and the delimiters to try."""
    if declared := _SEP_LINE.match(text):
        return "\n" * declared[0].count("\n") + text[declared.end() :], declared[1]
    return text, DELIMITERS


def _records(text: str, source: str, delimiter: str, header_line: int | None = None) -> Iterator[Row]:
    """Yield the rows that are not blank. Without `header_line` the delimiter is a guess, so faults are ignored."""
    reader = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if header_line and line >= header_line and reader.line_num > line:
                _check_quotes(source, Row(line, record), delimiter)
            if any(cells) and not (header_line and line > header_line and cells[0].startswith("#")):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if header_line:
            raise InputError(f"{source}:{line}: {error}; is a quote not closed?") from None


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _check_quotes(source: str, row: Row, delimiter: str) -> None:
    """Refuse a cell that has swallowed whole rows, which is what a stray quote does."""
    if any(delimiter in cell.partition("\n")[2] for cell in row.cells):
        raise InputError(f"{source}:{row.line}: a quote is not closed on this line")


def _trimmed(table: Table) -> Table:
    """Remove empty columns at the edges, and the repeated headers that joining files leaves."""
    header = table.header
    rows = [row for row in table.rows if row.cells != header.cells]
    left = min(next(i for i, cell in enumerate(row.cells) if cell) for row in (header, *rows))
    right = width(header.cells)
    for row in rows:
        if (filled := width(row.cells)) > right:
            raise InputError(
                f"{table.source}:{row.line}: {filled - left} cells, but the header on line {header.line} has "
                f"{right - left}; the last is {shown(row.cells[filled - 1])}"
            )
    header, *rows = (Row(row.line, row.cells[left:right]) for row in (header, *rows))
    return Table(table.source, table.delimiter, header, rows)
