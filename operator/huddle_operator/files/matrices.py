"""Reads a matrix of round trips in milliseconds. Its names are in its first row and column, or in an index."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.files.documents import parse_data
from huddle_operator.files.numbers import Numbers, is_number
from huddle_operator.files.tables import (
    MAX_TABLE_BYTES,
    Row,
    Table,
    parse_table,
    read_table_text,
    width,
    without_sep_line,
)
from huddle_operator.files.text import check_size, name_of, normalize, read_text

UNKNOWN = -1
LONGEST_MS = 1_000_000
_NO_VALUE = frozenset(("", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none", "inf"))


@dataclass(frozen=True, slots=True, eq=False)
class Matrix:
    names: tuple[str, ...]
    micros: NDArray[np.int64]  # from the row's name to the column's, or UNKNOWN; not symmetric

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Matrix)
            and self.names == other.names
            and np.array_equal(self.micros, other.micros)
        )


def read_matrix(source: str, index: str | None = None) -> Matrix:
    """Read a matrix from a file. If it holds only numbers, `index` is the file that names its rows."""
    names = None if index is None else parse_index(read_text(index, limit=MAX_TABLE_BYTES), name_of(index))
    return parse_matrix(read_table_text(source), name_of(source), names)


def parse_matrix(text: str, source: str, names: Sequence[str] | None = None) -> Matrix:
    if names is None:
        return _parse_named(text, source)
    micros = parse_grid(text, source)
    if len(names) != len(micros):
        raise InputError(f"{source}: the matrix has {len(micros)} rows, but its index has {len(names)} names")
    return Matrix(tuple(names), micros)


def parse_index(text: str, source: str) -> tuple[str, ...]:
    """Return the names in order of row. The text is a list of names, or `{"name": row}` counted from 0."""
    data = parse_data(text, source)
    if isinstance(data, list) and data and all(isinstance(name, str) and name for name in data):
        if len(set(data)) < len(data):
            raise InputError(f"{source}: {shown(Counter(data).most_common(1)[0][0])} appears twice")
        return tuple(data)
    if not isinstance(data, dict) or not data:
        raise InputError(f'{source}: expected names with their rows, such as {{"edge-1": 0, "edge-2": 1}}')
    rows = {str(row): row for row in range(len(data))}
    names: dict[int, str] = {}
    for name, written in data.items():
        if (row := rows.get(str(written).removesuffix(".0"))) is None:
            raise InputError(
                f"{source}: {shown(name)} has row {shown(written)}; rows run from 0 to {len(data) - 1}"
            )
        if names.setdefault(row, name) != name:
            raise InputError(f"{source}: {shown(names[row])} and {shown(name)} both have row {row}")
    return tuple(names[row] for row in range(len(names)))


def parse_grid(text: str, source: str) -> NDArray[np.int64]:
    """Parse a matrix that has no names, and return microseconds. Titles and `#` comments are skipped."""
    check_size(len(text), source, MAX_TABLE_BYTES)
    uncommented = (line.partition("# ")[0] for line in without_sep_line(normalize(text))[0].split("\n"))
    lines = [
        (at, line) for at, line in enumerate(uncommented, start=1) if line.strip(' \t,;"')[:1] not in "#"
    ]
    start = next((i for i, (_, line) in enumerate(lines) if _starts_with_a_time(line)), None)
    if not lines:
        raise InputError(f"{source}: the file is empty")
    if start is None:
        raise InputError(f"{source}: no rows of numbers; a matrix with names of its own takes no index")
    lines = lines[start:]
    size = len(lines)
    delimiter = min(" \t;,", key=lambda d: sum(abs(len(_cells(line, d)) - size) for _, line in lines[:5]))
    rows = [Row(at, _cells(line, delimiter)) for at, line in lines]
    rows = [Row(at, cells[: max(size, width(cells))]) for at, cells in rows]
    usual = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    expected = size if any(len(row.cells) == size for row in rows) else usual
    for row in rows:
        if len(row.cells) != expected:
            raise InputError(
                f"{source}:{row.line}: ragged: {len(row.cells)} values where others have {expected}"
            )
    if expected != size:
        line = rows[min(expected, size - 1)].line
        raise InputError(f"{source}:{line}: not square: {size} rows of {expected} values")
    return _micros(
        rows, delimiter, lambda row, at, cause: InputError(f"{source}:{row.line}: column {at + 1}: {cause}")
    )


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return [cell.rstrip(",;").strip('"') for cell in line.split()]
    return [cell.strip(' \t"') for cell in line.split(delimiter)]


def _starts_with_a_time(line: str) -> bool:
    first = line.replace(",", " ").replace(";", " ").replace('"', " ").split(maxsplit=3)[:3]
    return all(is_number(cell) or cell.casefold() in _NO_VALUE or cell == "ms" for cell in first)


def _parse_named(text: str, source: str) -> Matrix:
    first = text.lstrip("\ufeff \r\n").partition("\n")[0]
    if first[:1].isdigit() and _starts_with_a_time(first):
        raise InputError(f"{source}: the matrix has no names; give its index of names too")
    table = parse_table(text, source, _find_header)
    if not (names := table.header.cells[1:]):
        raise InputError(f"{source}:{table.header.line}: no names in the first row")
    columns: dict[str, int] = {}
    for at, name in enumerate(names, start=1):
        if not name or columns.setdefault(name, at) != at:
            raise table.error(table.header, at, "the name appears twice" if name else "the name is missing")
    names = _respelt_like_rows(table, names)
    rows = _in_column_order(table, names)
    micros = _micros(rows, table.delimiter, lambda row, at, cause: table.error(row, at + 1, cause))
    return Matrix(tuple(names), micros)


def _find_header(head: Sequence[Row]) -> int | None:
    for at, (row, following) in enumerate(pairwise(head)):
        first = next(i for i, cell in enumerate(following.cells) if cell)
        if following.cells[first].casefold() in map(str.casefold, row.cells[first + 1 :]):
            return at
    return None


def _respelt_like_rows(table: Table, names: list[str]) -> list[str]:
    """Give each column's name the case of its row's name, unless two columns differ only in case."""
    spellings = {row.cells[0].casefold(): row.cells[0] for row in table.rows}
    if len({name.casefold() for name in names}) < len(names):
        return names
    return [spellings.get(name.casefold(), name) for name in names]


def _in_column_order(table: Table, names: Sequence[str]) -> list[Row]:
    """Return the rows in the order of the columns, without their names. Each column must have one row."""
    rows: dict[str, Row] = {}
    known = set(names)
    for line, (name, *cells) in table.rows:
        where = f"{table.source}:{line}"
        if name not in known:
            raise InputError(f"{where}: not square: the row {shown(name)} has no column")
        if name in rows:
            raise InputError(f"{where}: the row {shown(name)} is also on line {rows[name].line}")
        if len(cells) != len(names):
            raise InputError(f"{where}: ragged: {len(cells)} values for {len(names)} columns")
        rows[name] = Row(line, cells)
    if missing := [name for name in names if name not in rows]:
        raise InputError(
            f"{table.source}:{table.header.line}: not square: the column {shown(missing[0])} has no row"
        )
    return [rows[name] for name in names]


def _micros(
    rows: Sequence[Row], delimiter: str, error: Callable[[Row, int, object], InputError]
) -> NDArray[np.int64]:
    numbers = Numbers((_without_unit(cell) for row in rows for cell in row.cells), delimiter)

    @lru_cache(maxsize=2**16)
    def micros_in(cell: str) -> int:
        if cell.casefold() in _NO_VALUE:
            return UNKNOWN
        millis = numbers.parse(_without_unit(cell))
        if not 0 <= millis <= LONGEST_MS:
            raise ValueError(f"{shown(cell)} is {'negative' if millis < 0 else f'over {LONGEST_MS:,} ms'}")
        return max(1, round(millis * 1000)) if millis else 0

    micros = np.empty((len(rows), len(rows)), np.int64)
    for at, row in enumerate(rows):
        values: list[int] = []
        try:
            for cell in row.cells:
                values.append(micros_in(cell))
        except ValueError as cause:
            raise error(row, len(values), cause) from None
        micros[at] = values
    micros[(micros == 0) & ~np.eye(len(rows), dtype=bool)] = UNKNOWN
    return micros


def _without_unit(cell: str) -> str:
    return cell.removesuffix("ms").rstrip()
