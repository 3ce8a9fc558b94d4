"""Where in a YAML text each value is written."""

from dataclasses import dataclass, field
from typing import Any, Literal

import yaml


@dataclass(slots=True)
class Node:
    kind: Literal["scalar", "alias", "mapping", "list"]
    start: int  # offsets in the text; the start takes in any anchor or tag
    end: int
    anchor: str | None  # an alias's is the one that it refers to
    #: The column of a block mapping's keys, or of a block list's dashes.
    column: int = 0
    flow: bool = False
    text: str = ""
    style: str = ""  # a scalar's quote or block sign
    #: A list's items, or a mapping's keys and values in turn.
    children: list["Node"] = field(default_factory=list)

    @property
    def pairs(self) -> list[tuple["Node", "Node"]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True))


def read_trees(text: str) -> list[Node]:
    """Return the root of each document. The text must have passed `parse_documents`, which limits its depth."""
    roots: list[Node] = []
    stack: list[Node] = []
    event: Any
    for event in yaml.parse(text, yaml.CBaseLoader):
        if isinstance(event, yaml.NodeEvent):
            node = _node(event, text)
            (stack[-1].children if stack else roots).append(node)
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append(node)
        elif isinstance(event, yaml.CollectionEndEvent):
            _close(stack.pop(), event)
    return roots


def _close(node: Node, event: Any) -> None:
    node.end = event.end_mark.index if node.flow else node.children[-1].end


def _node(event: Any, text: str) -> Node:
    start, end = event.start_mark.index, event.end_mark.index
    if isinstance(event, yaml.AliasEvent):
        return Node("alias", start, end, event.anchor)
    if isinstance(event, yaml.ScalarEvent):
        return Node("scalar", start, end, event.anchor, text=event.value, style=event.style or "")
    is_list, flow = isinstance(event, yaml.SequenceStartEvent), bool(event.flow_style)
    # The event ends before the first key or dash, but after the dash of a list that is not indented.
    column = end - text.rfind("\n", 0, end) - 1 - (is_list and text[end : end + 1] != "-")
    return Node("list" if is_list else "mapping", start, end, event.anchor, column, flow)
