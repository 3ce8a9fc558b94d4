"""Tells the formats of job history apart by their content, and calls the right reader."""

import re
from collections.abc import Callable, Sequence

from huddle_operator.files import traces
from huddle_operator.files.documents import parse_documents
from huddle_operator.files.histories import public, sacct, swf
from huddle_operator.files.histories.history import History
from huddle_operator.files.manifests import flatten
from huddle_operator.files.tables import Row, Table, fold, read_table_text
from huddle_operator.files.text import name_of
from huddle_operator.offline import past_jobs

_TABLES = (
    (public.is_helios, public.helios),
    (sacct.is_header, sacct.read),
    (public.is_philly_table, public.philly_table),
)


def read_trace(source: str) -> History | Table:
    """Return the history in a file. Any other table, such as ITP's or openb's, is returned as it is."""
    text, name = read_table_text(source), name_of(source)
    if re.match(r"\s*+(\{|//|\[\s*+[{\]])", text) or re.search(r"(?m)^(kind|apiVersion): ", text):
        return _from_documents(text, name)
    if swf.is_swf(text):
        return swf.read(text, name)
    sacct.refuse_aligned(text, name)
    table = traces.parse_trace(text, name, _known_header)
    return reader(table) if (reader := _reader_for(table.header)) else table


def _from_documents(text: str, source: str) -> History:
    documents = parse_documents(text, source)
    entries = [entry for _, data in documents for entry in (data if isinstance(data, list) else [data])]
    if public.is_philly_log(entries):
        return public.philly_log(entries, source)
    objects = [obj for line, data in documents for obj, _ in flatten(data, f"{source}:{line}")]
    return past_jobs.from_objects(objects, source)


def _reader_for(header: Row) -> Callable[[Table], History] | None:
    titles = set(map(fold, header.cells))
    if "submissiontime" in titles:  # ITP's, whatever other columns it has
        return None
    return next((reader for fits, reader in _TABLES if fits(titles)), None)


def _known_header(head: Sequence[Row]) -> int | None:
    return next((at for at, row in enumerate(head) if _reader_for(row)), None)
