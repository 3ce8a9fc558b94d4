"""One file's text to its changed text."""

import json
import re
from dataclasses import dataclass
from typing import Any

from huddle_operator.errors import InputError
from huddle_operator.files.documents import parse_documents
from huddle_operator.files.json_data import parse_json
from huddle_operator.files.manifests import parse_objects
from huddle_operator.inject.fields import within
from huddle_operator.inject.workload import Injection, inject
from huddle_operator.inject.yaml_edit import edit_yaml
from huddle_operator.inject.yaml_writer import Layout
from huddle_operator.raw import Json, describe


@dataclass(frozen=True)
class Manifest:
    """A file and what injection makes of it."""

    name: str
    text: str
    before: list[Any]  # the documents
    after: list[Any]
    objects: list[Json]  # as changed, with lists flattened
    warnings: list[str]

    @property
    def changed(self) -> bool:
        return self.before != self.after

    @property
    def is_json(self) -> bool:
        try:
            return self.text.lstrip().startswith(("{", "[")) and bool(parse_json(self.text, self.name))
        except InputError:
            return False

    def new_text(self) -> str:
        """In the file's own format."""
        if not self.changed:
            return self.text
        if not self.is_json:
            return edit_yaml(self.text, self.name, self.before, self.after)
        indent = match[1] if (match := re.search(r"\n([ \t]+)\S", self.text)) else None
        return "".join(json.dumps(data, indent=indent, ensure_ascii=False) + "\n" for data in self.after)

    def new_yaml(self) -> str:
        return "---\n".join(map(Layout().block, self.after)) if self.is_json else self.new_text()


def inject_manifest(text: str, name: str, injection: Injection) -> Manifest:
    """Raises InputError with a line for each fault in the file."""
    if text and not text.endswith("\n"):
        text += "\n"  # as kubectl does; it ends a last block scalar too
    parse_objects(text, name)  # refuses what is not Kubernetes objects
    documents, walk = parse_documents(text, name), _Walk(injection)
    after = [walk.visit(data, f"{name}:{line}", {}) for line, data in documents]
    if walk.faults:
        raise InputError("\n".join(walk.faults))
    return Manifest(name, text, [data for _, data in documents], after, walk.objects, walk.warnings)


class _Walk:
    """Injects into each object of a document, and keeps the lists around them."""

    def __init__(self, injection: Injection) -> None:
        self._injection = injection
        self.objects: list[Json] = []
        self.warnings: list[str] = []
        self.faults: list[str] = []

    def visit(self, data: Any, where: str, implied: Json) -> Any:
        """`implied` is the kind and the version that a typed list, such as JobList, gives its items."""
        if isinstance(data, list):
            return [self.visit(item, where, implied) for item in data]
        if data is None:
            return None
        missing = {key: value for key, value in implied.items() if value and not data.get(key)}
        obj = missing | data | missing
        if obj["kind"] == "List" or (obj["kind"].endswith("List") and "items" in obj):
            kind = obj["kind"].removesuffix("List")
            implied = {"apiVersion": obj.get("apiVersion"), "kind": kind} if kind else {}
            return data | {"items": self.visit(data["items"], where, implied)} if "items" in data else data
        place = f"{where}: {describe(obj)}"
        try:
            with within(place):
                obj, warnings = inject(obj, self._injection)
        except InputError as error:
            self.faults.append(str(error))
            return data
        self.objects.append(obj)
        self.warnings += [f"{place}: {warning}" for warning in warnings]
        return data | {key: value for key, value in obj.items() if key not in missing}
