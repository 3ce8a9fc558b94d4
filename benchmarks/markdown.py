"""The parts of a section's text."""

import textwrap
from collections.abc import Iterable, Sequence


def section(title: str, *parts: str) -> str:
    """Parts that are not tables are wrapped as paragraphs, and empty ones are left out."""
    wrapped = (p if p.startswith("|") else textwrap.fill(p, 110, break_on_hyphens=False) for p in parts if p)
    return "\n\n".join([f"## {title}", *wrapped]) + "\n"


def skipped(title: str, file: str) -> str:
    return section(title, f"Skipped: it needs `--data` with `{file}`.")


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [titles, ["---"] * len(titles), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def ms(seconds: float) -> str:
    return f"{seconds * 1000:,.{1 if seconds < 0.1 else 0}f} ms"


def verdict(met: bool) -> str:
    return "met" if met else "**not met**"
