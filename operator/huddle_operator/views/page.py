"""The map of the cluster as one self-contained HTML file. It has the same code as the map of `huddle ui`."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from huddle_operator.files.output import write_file
from huddle_operator.report.map import cluster_map
from huddle_operator.views.document import document
from huddle_placement.model.cluster import Level
from huddle_placement.model.ledger import LedgerView

#: The styles and scripts that every page of Huddle's shares.
WEB = files(__package__) / "web"
#: A file cannot import others, so the modules are joined, each after those that it imports.
_MODULES = ("dom.js", "marks.js", "legend.js", "map.js", "saved.js")
_IMPORT = re.compile(r"^import .*\n", re.MULTILINE)


def write_page(
    path: str | Path,
    title: str,
    room: LedgerView,
    levels: tuple[Level, ...],
    ranks: Mapping[str, int] = {},
    plots: Sequence[str] = (),
    summary: Mapping[str, object] = {},
) -> None:
    """Write the page. `ranks` is keyed by claim id, `plots` are SVG texts, and `summary` maps labels to values."""
    style, script = _joined("base.css", "map.css"), _IMPORT.sub("", _joined(*_MODULES))
    allowed = f"img-src data:; style-src {_digest(style)}; script-src {_digest(script)}"
    data = json.dumps(cluster_map(room, levels, ranks), separators=(",", ":")).replace("<", r"\u003c")
    body = [
        *(f'<img alt="plot" src="data:image/svg+xml;base64,{_base64(svg.encode())}">' for svg in plots),
        '<noscript>The map needs JavaScript.</noscript><div id="legend"></div><main id="map"></main>',
        f'<script id="data" type="application/json">{data}</script>',
        f'<script type="module">{script}</script>',
    ]
    write_file(path, document(title, summary, body, style=style, allowed=allowed, kind="saved"))


def _joined(*names: str) -> str:
    return "\n".join((WEB / name).read_text("utf-8") for name in names)


def _digest(text: str) -> str:
    return f"'sha256-{_base64(hashlib.sha256(text.encode()).digest())}'"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
