"""Parses JSON: one document, or several in a row as `jq` and `kubectl get -w` write them.

orjson is fast, but it reads one document only and allows repeated keys and deep nesting. Counting brackets
and colons shows cheaply that a text has none of these. Any other text is walked token by token.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.files.limits import MAX_DEPTH, TOO_DEEP, Document
from huddle_operator.files.text import line_at

_TOKEN = re.compile(r'("(?:[^"\\\n]++|\\.)*+"?)(\s*+:)?|[{}\[\]]')
_OTHER_BYTES = bytes(set(range(256)) - set(b'"{}[]:'))
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"{[")], _DEPTH_CHANGE[list(b"}]")] = 1, -1


class NotJsonError(InputError):
    """The syntax is not JSON's. It may still be YAML's."""


def parse_json(text: str, source: str) -> list[Document]:
    with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
        data = orjson.loads(text)
        marks = _brackets_and_colons(text.encode())
        depth = _DEPTH_CHANGE[np.frombuffer(marks, np.uint8)].cumsum(dtype=np.int16).max(initial=0)
        compact = orjson.dumps(data)
        if depth <= MAX_DEPTH and marks.count(b":") == _brackets_and_colons(compact).count(b":"):
            has_whole_floats = any(end in compact for end in (b".0,", b".0}", b".0]"))
            return [Document(_first_line(text), _whole_floats_to_ints(data) if has_whole_floats else data)]
    documents, line = [], 1
    for part in _split(text, source):
        try:
            documents.append(
                Document(line - 1 + _first_line(part), _whole_floats_to_ints(orjson.loads(part)))
            )
        except orjson.JSONDecodeError as error:
            raise NotJsonError(f"{source}:{line - 1 + error.lineno}: not valid JSON: {error.msg}") from None
        line += part.count("\n")
    return documents


def _whole_floats_to_ints(data: Any) -> Any:
    """Turn each 4.0 into 4, as kubectl does. Mappings and lists are changed in place."""
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            if type(value) is not str:
                data[key] = _whole_floats_to_ints(value)
    return int(data) if isinstance(data, float) and data.is_integer() and abs(data) < 2**63 else data


def _first_line(text: str) -> int:
    first = re.search(r"\S", text)
    return line_at(text, first.start()) if first else 1


def _brackets_and_colons(valid: bytes) -> bytes:
    """Return the brackets and colons that are outside strings."""
    marks = valid.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _OTHER_BYTES).replace(b'""', b"")
    return b"".join(marks.split(b'"')[::2])


def _split(text: str, source: str) -> Iterator[str]:
    """Yield the text of each document. Raise InputError for a repeated key or for deep nesting."""
    keys: list[set[str]] = []  # of each open mapping or list
    start = 0
    for token in _TOKEN.finditer(text):
        if token[2] and keys:
            key = _unquoted(token[1])
            if key in keys[-1]:
                raise InputError(
                    f"{source}:{line_at(text, token.start())}: the key {shown(key)} appears twice"
                )
            keys[-1].add(key)
        elif token[0] in "{[":
            keys.append(set())
            if len(keys) > MAX_DEPTH:
                raise InputError(f"{source}:{line_at(text, token.start())}: {TOO_DEEP}")
        elif token[0] in "}]":
            del keys[-1:]
            if not keys:
                yield text[start : token.end()]
                start = token.end()
    if text[start:].strip():
        yield text[start:]


def _unquoted(string: str) -> str:
    if "\\" in string:
        with suppress(ValueError):  # orjson reports a bad escape
            return str(json.loads(string))
    return string[1:-1]
