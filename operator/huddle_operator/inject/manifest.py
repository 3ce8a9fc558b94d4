"""Injects into each workload in a file, and produces the file's new text."""

import json
import re
from functools import cached_property
from typing import Any

from huddle_operator.errors import InputError, within
from huddle_operator.files.documents import parse_documents
from huddle_operator.files.json_data import parse_json
from huddle_operator.files.limits import Document
from huddle_operator.files.manifests import flatten
from huddle_operator.inject.fields import clone
from huddle_operator.inject.workload import Injection, inject
from huddle_operator.inject.yaml_edit import edit_yaml
from huddle_operator.inject.yaml_writer import Layout
from huddle_operator.raw import Json, describe


class Manifest:
    """One file, parsed when it is first needed. `inject` changes `after` and leaves `before` as it was."""

    def __init__(self, text: str, name: str) -> None:
        # kubectl adds a missing last line break too, and it becomes part of a closing block scalar.
        self.text = text + "\n" if text and not text.endswith("\n") else text
        self.name = name
        self.warnings: list[str] = []
        self.skipped: list[str] = []  # a line for each workload that should have been changed and was not

    @cached_property
    def _documents(self) -> list[Document]:
        return parse_documents(self.text, self.name)

    @property
    def before(self) -> list[Any]:
        return [document.data for document in self._documents]

    @cached_property
    def after(self) -> list[Any]:
        return clone(self.before)

    @property
    def objects(self) -> list[Json]:
        """The objects in `after`, with lists flattened."""
        return [obj for _, obj, _ in self._located()]

    def _located(self) -> list[tuple[str, Json, Json]]:
        starts = (f"{self.name}:{document.line}" for document in self._documents)
        return [
            (at, *found) for at, data in zip(starts, self.after, strict=True) for found in flatten(data, at)
        ]

    def inject(self, injection: Injection) -> None:
        """Change each workload. Raise InputError with a line for each fault in the file."""
        faults = []
        for where, obj, written in self._located():
            place = f"{where}: {describe(obj)}"
            try:
                with within(place):
                    result = inject(obj, injection)
            except InputError as error:
                faults.append(str(error))
            else:
                written.update({key: value for key, value in result.obj.items() if value != obj.get(key)})
                self.warnings += [f"{place}: {warning}" for warning in result.warnings]
                self.skipped += [f"{place}: {cause}" for cause in result.skipped]
        if faults:
            raise InputError("\n".join(faults))

    @property
    def changed(self) -> bool:
        return self.before != self.after

    @cached_property
    def is_json(self) -> bool:
        try:
            return self.text.lstrip().startswith(("{", "[")) and bool(parse_json(self.text, self.name))
        except InputError:
            return False

    def new_text(self) -> str:
        """Return the changed text in the file's own format and layout."""
        if not self.changed:
            return self.text
        if not self.is_json:
            return edit_yaml(self.text, self.name, self.before, self.after)
        indent = match[1] if (match := re.search(r"\n([ \t]+)\S", self.text)) else None
        return "".join(json.dumps(data, indent=indent, ensure_ascii=False) + "\n" for data in self.after)

    def new_yaml(self) -> str:
        return "---\n".join(map(Layout().block, self.after)) if self.is_json else self.new_text()
