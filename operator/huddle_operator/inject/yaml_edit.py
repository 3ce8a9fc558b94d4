"""Changes a YAML text into one that means the given data, by inserting and replacing as little as it can.

A YAML library's round trip indents the whole file anew. Here every other character stays as it was.
Injection only adds keys, appends items and replaces scalars, so those are the changes handled.

An anchor's value is changed where it stands. An alias or a merge key stays if it still gives the right
value, and is written out if not.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from huddle_operator.errors import HuddleError, InputError
from huddle_operator.files.documents import parse_documents
from huddle_operator.files.yaml_scalars import as_key, resolve
from huddle_operator.inject.yaml_tree import Node, read_trees
from huddle_operator.inject.yaml_writer import Layout, inline

_GONE = object()  # what an anchor means once the text that held it is replaced


def edit_yaml(text: str, source: str, before: Sequence[Any], after: Sequence[Any]) -> str:
    """Edit `text`, which parses as `before` and ends with a line break, so that it parses as `after`."""
    roots = [root for root in read_trees(text) if not _is_null(root)]
    layout = Layout(indented_lists=_indents_lists(roots))
    for attempt in (layout, replace(layout, blocks=False)):  # a block can take in a comment below it
        editor = _Editor(text, attempt)
        for root, old, new in zip(roots, before, after, strict=True):
            if old != new:
                editor.change(root, old, new, None)
        edited = editor.result()
        try:
            if [document.data for document in parse_documents(edited, source)] == list(after):
                return edited
        except InputError:
            continue
    raise HuddleError(f"{source}: cannot change this YAML and keep its layout; -o json gives the result")


def _is_null(node: Node) -> bool:
    return node.kind == "scalar" and not node.style and resolve(node.text) is None


def _indents_lists(roots: list[Node]) -> bool:
    """Return whether most of the text's lists are indented under their key."""
    balance, pending = 0, list(roots)
    while pending:
        node = pending.pop()
        pending += node.children
        for child in node.children:
            if node.kind == "mapping" and child.kind == "list" and not child.flow:
                balance += 1 if child.column > node.column else -1
    return balance > 0


class _Editor:
    def __init__(self, text: str, layout: Layout) -> None:
        self._text, self._layout = text, layout
        self._edits: list[tuple[int, int, str]] = []
        self._anchors: dict[str | None, Any] = {}  # what each means in the edited text

    def result(self) -> str:
        parts, done = [], 0
        for start, end, text in sorted(self._edits, key=lambda edit: edit[0]):  # inner insertions stay first
            parts += [self._text[done:start], text]
            done = end
        return "".join([*parts, self._text[done:]])

    def change(self, node: Node, old: Any, new: Any, parent: Node | None) -> None:
        if node.kind == "alias":
            if self._anchors.get(node.anchor, _GONE) != new:
                self._replace(node, new, parent)
            return
        if node.children:
            (self._change_list if node.kind == "list" else self._change_mapping)(node, old, new)
        elif old != new:
            self._replace(node, new, parent)
            new = _GONE
        self._anchors[node.anchor] = new

    def _change_list(self, node: Node, old: list[Any], new: list[Any]) -> None:
        for child, old_item, new_item in zip(node.children, old, new, strict=False):
            self.change(child, old_item, new_item, node)
        self._extend(node, new[len(old) :])

    def _change_mapping(self, node: Node, old: dict[str, Any], new: dict[str, Any]) -> None:
        own: set[str] = set()
        merges: list[tuple[Node, list[Any]]] = []
        for key_node, value in node.pairs:
            if key_node.text == "<<" and not key_node.style:
                sources = value.children if value.kind == "list" else [value]
                merges.append((value, [self._merged(source) for source in sources]))
            elif (key := self._key(key_node)) in old:
                own.add(key)
                self.change(value, old[key], new[key], node)
        inherited: dict[str, Any] = {}
        for value, mappings in merges:
            if all(isinstance(mapping, dict) and mapping.keys() <= new.keys() for mapping in mappings):
                for mapping in mappings:
                    inherited = mapping | inherited
            else:  # it would now bring in keys that do not belong here
                self._edits.append((value.start, value.end, "{}"))
        self._extend(node, {k: v for k, v in new.items() if k not in own and inherited.get(k, _GONE) != v})

    def _merged(self, source: Node) -> Any:
        """Return the value that one mapping after `<<` has in the edited text."""
        if source.kind == "alias":
            return self._anchors.get(source.anchor, _GONE)
        written = self._text[source.start : source.end]
        try:
            (document,) = parse_documents(f"key:\n {written}", "")
        except InputError:  # it has aliases of its own
            return _GONE
        self.change(source, document.data["key"], document.data["key"], None)
        return document.data["key"]

    def _key(self, node: Node) -> str:
        if node.kind == "alias":
            return str(self._anchors.get(node.anchor))
        self._anchors[node.anchor] = value = node.text if node.style else resolve(node.text)
        return as_key(value)

    def _extend(self, node: Node, more: list[Any] | dict[str, Any]) -> None:
        if more and node.flow:
            end = node.children[-1].end
            self._edits.append((end, end, ", " + inline(more)[1:-1]))
        elif more:
            self._add_lines(node.end, self._layout.block(more, node.column))

    def _replace(self, node: Node, new: Any, parent: Node | None) -> None:
        if parent is None or parent.flow:
            space = " " if node.start == node.end and self._text[node.start - 1] == ":" else ""
            self._edits.append((node.start, node.end, space + inline(new)))
            return
        if node.style in ("'", '"') and isinstance(new, str) and re.fullmatch(r"[\w .,:/$(){}@=+-]*", new):
            self._edits.append((node.start, node.end, node.style + new + node.style))
            return
        # Write the value under a dummy key or dash, then strip that. The first line goes where the old value was.
        lead, wrapped = ("-", [new]) if parent.kind == "list" else ("k:", {"k": new})
        first, _, rest = self._layout.block(wrapped, parent.column).partition("\n")
        start = len(self._text[: node.start].rstrip(" \t"))
        if self._text[start - 1] == "\n":  # the value has a line to itself
            start = node.start
        end = node.end - (self._text[node.end - 1] == "\n")
        self._edits.append((start, end, first.lstrip(" ").removeprefix(lead)))
        self._add_lines(end + 1, rest)

    def _add_lines(self, after: int, lines: str) -> None:
        """Insert lines below the one that contains offset `after - 1`, so that a comment stays beside its value."""
        position = self._text.index("\n", after - 1) + 1
        self._edits.append((position, position, lines))
