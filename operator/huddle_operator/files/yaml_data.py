"""Parses YAML into plain data, straight from libyaml's events.

PyYAML's own loaders recurse, keep a node for every value and allow repeated keys. This parser does not.
It adds up each value's size, its "weight", so that it can refuse an alias that is too large before copying it.
"""

import base64
from dataclasses import dataclass, field
from typing import Any

import orjson
import yaml

from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.files.limits import ALIAS_BYTES, ALIAS_FACTOR, MAX_DEPTH, TOO_DEEP, Document
from huddle_operator.files.text import MAX_BYTES
from huddle_operator.files.yaml_scalars import Scalar, as_key, resolve

_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS = frozenset(_TAG + name for name in ("int", "float", "bool", "null"))
_VALUE_BYTES = 16  # what a value weighs beside its text
_MERGE = object()  # the key `<<`


@dataclass(slots=True)
class _OpenCollection:
    """A mapping or a list whose end has not come yet."""

    data: Any
    anchor: str | None = None
    weight_before: int = 0
    height: int = 1
    key: Any = None  # read, and waiting for its value
    key_line: int = 0
    merged: list[dict[str, Any]] = field(default_factory=list)


class _RepeatedKeyError(Exception):
    """A key has two values. Published manifests do repeat a key with the same value, which is harmless."""

    def __init__(self, key: str, line: int) -> None:
        hint = "; is a --- missing between two objects?" if key in ("apiVersion", "kind", "metadata") else ""
        super().__init__(f"the key {shown(key)} appears twice{hint}")
        self.line = line


def parse_yaml(text: str, source: str) -> list[Document]:
    parser = yaml.CBaseLoader(text)
    builder = _Builder(min(max(ALIAS_BYTES, ALIAS_FACTOR * len(text)), MAX_BYTES))
    event: Any = None
    try:
        while (event := parser.get_event()) is not None:
            if handle := _HANDLERS.get(type(event)):
                handle(builder, event)
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_message(error, text, source)) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise InputError(f"{source}:{line}: not valid YAML: {error.reason}") from None
    except _RepeatedKeyError as error:
        raise InputError(f"{source}:{error.line}: {error}") from None
    except ValueError as error:
        raise InputError(f"{source}:{event.start_mark.line + 1}: {error}") from None
    return builder.documents


def _syntax_message(error: yaml.MarkedYAMLError, text: str, source: str) -> str:
    line = error.problem_mark.line if error.problem_mark else 0
    cause = str(error.problem)
    if "nesting depth" in cause:  # libyaml looks ahead, and may meet its own limit first
        return f"{source}:{line + 1}: {TOO_DEEP}"
    near = text.split("\n", line + 1)[max(line - 1, 0) : line + 1]
    content = near[-1] if near else ""
    if "\t" in content[: len(content) - len(content.lstrip())]:
        cause = "indented with a tab; use spaces"
    elif "\u00a0" in "".join(near):
        cause += "; a no-break space here or just above may stand for a space"
    elif error.context and error.context_mark and error.context_mark.line != line:
        cause += f" ({error.context} from line {error.context_mark.line + 1})"
    return f"{source}:{line + 1}: not valid YAML: {cause}"


class _Builder:
    """Builds documents from events. A fault raises ValueError, and the caller adds the event's line."""

    def __init__(self, alias_limit: int) -> None:
        self.documents: list[Document] = []
        self._alias_limit = alias_limit
        self._weight = self._aliased = 0
        self._open: list[_OpenCollection] = []
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # value, weight, height
        self._strings: dict[str, str] = {}  # one copy of each key
        self._line = 0
        self._has_shared_parts = False

    def start_document(self, event: yaml.DocumentStartEvent) -> None:
        self._open, self._anchors, self._line, self._has_shared_parts = [_OpenCollection([])], {}, 0, False

    def end_document(self, event: yaml.DocumentEndEvent) -> None:
        (data,) = self._open[0].data
        if self._has_shared_parts:  # so that changing one object never changes another
            data = orjson.loads(orjson.dumps(data))
        if data is not None:
            self.documents.append(Document(self._line, data))

    def scalar(self, event: Any) -> None:
        text, plain = event.value, event.implicit[0]
        self._line = self._line or event.start_mark.line + 1
        self._weight += _VALUE_BYTES + len(text)
        value = _tagged(event.tag, text) if event.tag else resolve(text) if plain else text
        if event.anchor:
            self._anchors[event.anchor] = value, _VALUE_BYTES + len(text), 0
        self._add(value, event, merge=plain and text == "<<")

    def alias(self, event: Any) -> None:
        if event.anchor not in self._anchors:
            raise ValueError(f"the alias *{event.anchor} has no complete anchor before it in this document")
        value, weight, height = self._anchors[event.anchor]
        self._weight += weight
        self._aliased += weight
        if self._aliased > self._alias_limit:
            raise ValueError(f"aliases expand past the limit of {self._alias_limit / 2**20:,.0f} MiB")
        if len(self._open) - 1 + height > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        self._has_shared_parts = self._has_shared_parts or height > 0
        self._open[-1].height = max(self._open[-1].height, height + 1)
        self._add(value, event)

    def start(self, event: Any) -> None:
        if len(self._open) > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        self._line = self._line or event.start_mark.line + 1
        data: Any = {} if type(event) is yaml.MappingStartEvent else []
        self._open.append(_OpenCollection(data, event.anchor, self._weight))
        self._weight += _VALUE_BYTES

    def end(self, event: Any) -> None:
        done = self._open.pop()
        for inherited in done.merged:
            for key, value in inherited.items():
                done.data.setdefault(key, value)
        if done.anchor:
            self._anchors[done.anchor] = done.data, self._weight - done.weight_before, done.height
        if done.height >= self._open[-1].height:
            self._open[-1].height = done.height + 1
        self._add(done.data, event)

    def _add(self, value: Any, event: Any, merge: bool = False) -> None:
        parent = self._open[-1]
        if type(parent.data) is list:
            parent.data.append(value)
        elif parent.key is None:
            parent.key = _MERGE if merge else self._key(value)
            parent.key_line = event.start_mark.line + 1
        elif parent.key is _MERGE:
            inherited = value if isinstance(value, list) else [value]
            if not all(isinstance(item, dict) for item in inherited):
                raise ValueError("<< takes a mapping or a list of mappings")
            parent.merged += inherited
            parent.key = None
        else:
            first = parent.data.setdefault(parent.key, value)
            if first is not value and (first != value or type(first) is not type(value)):
                raise _RepeatedKeyError(parent.key, parent.key_line)
            parent.key = None

    def _key(self, value: Any) -> str:
        if type(value) is not str:
            if isinstance(value, dict | list):
                raise ValueError("a key is a mapping or a list; is this a {{ template }} not yet filled in?")
            value = as_key(value)
        return self._strings.setdefault(value, value)


def _tagged(tag: str, text: str) -> Scalar:
    if tag == _TAG + "binary":
        return base64.b64decode(text).decode(errors="replace")
    if tag not in _TYPED_TAGS:
        return text
    if isinstance(value := resolve(text), str):
        raise ValueError(f"{shown(text)} is not a !!{tag.removeprefix(_TAG)}")
    return value


_HANDLERS: dict[type, Any] = {
    yaml.DocumentStartEvent: _Builder.start_document,
    yaml.DocumentEndEvent: _Builder.end_document,
    yaml.ScalarEvent: _Builder.scalar,
    yaml.AliasEvent: _Builder.alias,
    yaml.MappingStartEvent: _Builder.start,
    yaml.SequenceStartEvent: _Builder.start,
    yaml.MappingEndEvent: _Builder.end,
    yaml.SequenceEndEvent: _Builder.end,
}
