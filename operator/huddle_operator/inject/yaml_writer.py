"""Writes plain data as YAML that kubectl reads back as the same data."""

import json
import re
from dataclasses import dataclass
from typing import Any, cast

import yaml

from huddle_operator.files.yaml_scalars import resolve

#: JSON leaves these as they are; to YAML they are line breaks, or not allowed.
_NOT_RAW = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class _Dumper(yaml.SafeDumper):
    layout: "Layout"

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = '"' if _needs_quotes(text) else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def choose_scalar_style(self) -> str:
        """Choose a literal block only if it cannot absorb a blank line below it. Keep other text on one line."""
        style: str = super().choose_scalar_style()
        text = cast(yaml.ScalarEvent, self.event).value
        if style == "|" and self.layout.blocks and text.strip("\n") and not text.endswith("\n\n"):
            return style
        return style and '"'

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless and not self.layout.indented_lists)


_Dumper.add_representer(str, _Dumper.represent_text)


def _needs_quotes(text: str) -> bool:
    try:
        return resolve(text) != text or bool(_NOT_RAW.search(text))
    except ValueError:
        return True


@dataclass(frozen=True, slots=True)
class Layout:
    indented_lists: bool = False  # dashes stand to the right of their key
    blocks: bool = True  # text of several lines is written as a literal block

    def block(self, value: Any, column: int = 0) -> str:
        """Write a mapping or a list as whole lines, indented to `column`."""
        dumper = type("Dumper", (_Dumper,), {"layout": self})
        text = yaml.dump(value, Dumper=dumper, sort_keys=False, allow_unicode=True, width=2**30)
        return "".join(" " * column + line + "\n" if line else "\n" for line in text.split("\n")[:-1])


def inline(value: Any) -> str:
    """Write any value on one line."""
    return _NOT_RAW.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value, ensure_ascii=False))
