"""Parses YAML or JSON into plain data. The content decides the format, not the file's name."""

import re
from typing import Any

from huddle_operator.errors import InputError
from huddle_operator.files.json_data import NotJsonError, parse_json
from huddle_operator.files.limits import Document
from huddle_operator.files.text import check_size, normalize
from huddle_operator.files.yaml_data import parse_yaml

#: YAML is many times slower to read, so a longer text that looks like broken JSON is taken to be just that.
_LONGEST_FLOW_YAML = 4 * 2**20


def parse_documents(text: str, source: str) -> list[Document]:
    """Return every document that is not empty, with the number of its first line."""
    check_size(len(text), source)
    try:
        return _parse(normalize(text), source)
    except MemoryError:
        raise InputError(f"{source}: too large for the memory available") from None


def parse_data(text: str, source: str) -> Any:
    """Return the only document, or None if there is none."""
    documents = parse_documents(text, source)
    if len(documents) > 1:
        raise InputError(f"{source}:{documents[1].line}: a second document, where one is expected")
    return documents[0].data if documents else None


def _parse(text: str, source: str) -> list[Document]:
    if not re.match(r"\s*([{\[]|/[/*])", text):
        return parse_yaml(text, source)
    try:
        return parse_json(text, source)
    except NotJsonError as not_json:
        if "\n---" in text or not re.match(r'[\s{\[]*["/]', text):
            return parse_yaml(text, source)
        if len(text) > _LONGEST_FLOW_YAML or re.search(r"(?m)(^|\s)/[/*]", text):
            raise  # YAML would take a // comment for part of the next key
        try:
            return parse_yaml(text, source)
        except InputError:
            raise not_json from None
