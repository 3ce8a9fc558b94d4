"""Reads the manual's examples, and compares what they print with what the page shows.

"Testing the manual" in docs/development.md says how to write an example.
"""

import os
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFRESH = bool(os.environ.get("REFRESH_MANUAL"))

_BLOCK = re.compile(
    r"^(?: *<!-- (?P<mark>[^\n]*) -->\n+)?(?P<indent> *)```(?P<language>\w*)\n(?P<text>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)
_COMMAND = re.compile(r"^ *\$ ((?:.*\\\n)*.*)\n((?:(?! *\$ ).*\n)*)", re.MULTILINE)
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}Z|\b(?:\d+m)?\d+s\b")


@dataclass(frozen=True)
class Command:
    """One `$ ` line of a console block. `span` is where its shown output stands in the page."""

    line: str
    shown: str
    span: tuple[int, int]
    indent: str

    def shows(self, printed: str, *, any_time: bool = False) -> bool:
        """Whether the page shows this output. Spacing is ignored, and `...` stands for any text."""
        shown, printed = (" ".join(text.split()) for text in (self.shown, printed))
        if any_time:
            shown, printed = _TIME.sub("TIME", shown), _TIME.sub("TIME", printed)
        pattern = ".*?".join(re.escape(part.strip()) for part in shown.split("..."))
        return bool(re.fullmatch(pattern, printed))


@dataclass(frozen=True)
class Block:
    """A fenced block. `mark` is the HTML comment above it, which a reader does not see."""

    language: str
    mark: str
    text: str
    commands: list[Command]

    @property
    def file_name(self) -> str | None:
        """The name in a first line such as `# train.yaml`."""
        found = re.match(r"# ([\w-]+\.\w+)\n", self.text)
        return found[1] if found else None


def blocks_of(page: Path) -> list[Block]:
    text, blocks = page.read_text(), []
    for block in _BLOCK.finditer(text):
        commands = [
            Command(each[1].replace("\\\n", " "), textwrap.dedent(each[2]), each.span(2), block["indent"])
            for each in _COMMAND.finditer(text, *block.span("text"))
            if block["language"] == "console"
        ]
        blocks.append(Block(block["language"], block["mark"] or "", textwrap.dedent(block["text"]), commands))
    return blocks


def commands_of(page: Path, mark: str, folder: Path):
    """Yield the commands of the blocks with this mark. `folder` first gets the files that stand above each."""
    for name in ("examples", "manifests", "charts"):
        (folder / name).symlink_to(ROOT / name)
    for block in blocks_of(page):
        if block.file_name:
            (folder / block.file_name).write_text(block.text)
        for command in block.commands:
            shown_file = re.fullmatch(r"cat ([\w-]+\.\w+)", command.line)
            if shown_file and not (folder / shown_file[1]).exists():
                (folder / shown_file[1]).write_text(command.shown)
            elif block.mark == mark:
                yield command


def settle(page: Path, outdated: list[tuple[Command, str]]) -> None:
    """Fail for the commands that printed something else. With REFRESH_MANUAL, put that in the page instead."""
    if not REFRESH:
        assert not outdated, "\n".join(
            f"{page.name} shows:\n$ {command.line}\n{command.shown}but it prints:\n{printed}"
            for command, printed in outdated
        )
    for command, printed in reversed(outdated):
        text, (start, end) = page.read_text(), command.span
        lines = "".join(f"{command.indent}{line}".rstrip() + "\n" for line in printed.splitlines())
        page.write_text(text[:start] + lines + text[end:])
