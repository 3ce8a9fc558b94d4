"""A table's rows as records, whose cells are found by their column's title."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from huddle_operator.api.values import LARGEST_AMOUNT, shown
from huddle_operator.errors import InputError
from huddle_operator.files.numbers import Numbers
from huddle_operator.files.tables import Row, Table

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Record:
    table: Table
    columns: dict[str, int]  # the name's comes first
    numbers: Numbers
    row: Row

    def error(self, title: str, cause: object) -> InputError:
        return self.table.error(self.row, self.columns[title], cause)

    def text(self, title: str) -> str:
        column = self.columns.get(title)
        return self.row.cells[column] if column is not None and column < len(self.row.cells) else ""

    def name(self) -> str:
        title = next(iter(self.columns))
        if not self.text(title):
            raise self.error(title, "the cell is empty")
        return self.text(title)

    def parsed(self, title: str, parse: Callable[[str], T]) -> T:
        """Return what `parse` makes of the cell. Its ValueError is given the cell's place."""
        try:
            return parse(self.text(title))
        except ValueError as error:
            raise self.error(title, error) from None

    def number(self, title: str) -> float:
        if not 0 <= (value := self.parsed(title, self.numbers.parse)) <= LARGEST_AMOUNT:
            raise self.error(
                title, f"{shown(self.text(title))} is {'negative' if value < 0 else 'too large'}"
            )
        return value

    def whole(self, title: str) -> int:
        if not (value := self.number(title)).is_integer():
            raise self.error(title, f"{shown(self.text(title))} is not a whole number")
        return int(value)


def records(
    table: Table, form: str, required: Sequence[str], optional: Sequence[str], numeric: Sequence[str]
) -> Iterator[Record]:
    """Yield each row. The first required column names it, and the `numeric` ones settle the decimal mark."""
    columns = {title: at for title in (*required, *optional) if (at := table.column(title)) is not None}
    if missing := [title for title in required if title not in columns]:
        raise InputError(
            f"{table.source}:{table.header.line}: no column {missing[0]}; {form} needs {', '.join(required)}"
        )
    if not table.rows:
        raise InputError(f"{table.source}:{table.header.line}: no rows below the header")
    places = [columns[title] for title in numeric if title in columns]
    cells = (row.cells[at] for row in table.rows for at in places if at < len(row.cells))
    numbers = Numbers(cells, table.delimiter)
    for row in table.rows:
        record = Record(table, columns, numbers, row)
        if record.name().casefold() == "total":
            raise record.error(required[0], "a row of totals; remove it")
        yield record
