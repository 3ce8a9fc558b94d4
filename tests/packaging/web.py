"""Finds the HTML, scripts and styles that Huddle's pages are made of."""

from pathlib import Path


def web_files(folder: Path) -> dict[Path, bytes]:
    """Return the content of each such file, by its path below the folder that holds the package."""
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("huddle_operator/*/web/*")}
