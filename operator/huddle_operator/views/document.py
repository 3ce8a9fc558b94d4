"""The frame of every HTML file that a command writes. Such a file loads nothing from outside."""

from collections.abc import Iterable, Mapping
from html import escape


def document(
    title: str, summary: Mapping[str, object], body: Iterable[str], *, style: str, allowed: str, kind: str
) -> bytes:
    """Return a page that has the title, then the summary's labels and values, and then the HTML of `body`.

    `allowed` is what its Content-Security-Policy permits, and `kind` is the class of its body.
    """
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; {allowed}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<title>{escape(title)}</title><style>{style}</style></head><body class="{kind}">',
        f'<h1>{escape(title)}</h1><dl class="figures">',
        *(f"<div><dt>{escape(k)}</dt><dd>{escape(str(v))}</dd></div>" for k, v in summary.items()),
        "</dl>",
        *body,
        "</body></html>\n",
    ]
    return "\n".join(parts).encode(errors="replace")
