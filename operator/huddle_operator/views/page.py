"""The cluster as one self-contained HTML page. Every name is escaped, and the page may load nothing."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files
from itertools import groupby
from pathlib import Path

from huddle_operator.errors import InputError
from huddle_operator.report.ranks import runs
from huddle_operator.report.usage import Meter, outage
from huddle_operator.report.wording import holder_name
from huddle_operator.words import counted
from huddle_placement.model.cluster import Level, Node
from huddle_placement.model.ledger import Claim, ClaimKind, LedgerView

_PALETTE = ("#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#b07aa1", "#76b7b2", "#edc948", "#9c755f", "#ff9da7")
_GOLDEN_ANGLE = 137.508
_MOST_IN_LEGEND = 24
_MOST_IN_TIP = 12
_KEPT = {
    ClaimKind.RESERVED: "reserved by",
    ClaimKind.STARVATION: "held for",
    ClaimKind.BACKUP: "backup room of",
}
_STAGES = {ClaimKind.HELD: "planned", ClaimKind.PINNED: "pinned"}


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
    style, script = (files(__package__).joinpath(f"page.{end}").read_text("utf-8") for end in ("css", "js"))
    digest = _base64(hashlib.sha256(script.encode()).digest())
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    size = "large" if len(room.cluster) > 1500 else "medium" if len(room.cluster) > 300 else "small"
    drawing = _Map(room, levels, ranks)
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<title>{escape(title)}</title><style>{style}</style></head><body class="{size}">',
        f"<h1>{escape(title)}</h1><dl>",
        *(f"<div><dt>{escape(k)}</dt><dd>{escape(str(v))}</dd></div>" for k, v in summary.items()),
        "</dl>",
        *(f'<img alt="plot" src="data:image/svg+xml;base64,{_base64(svg.encode())}">' for svg in plots),
        *drawing.legend(),
        *drawing.tree(),
        f'<div id="tip" role="tooltip" hidden></div><script>{script}</script></body></html>\n',
    ]
    try:
        Path(path).write_text("\n".join(parts), encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


class _Map:
    def __init__(self, room: LedgerView, levels: tuple[Level, ...], ranks: Mapping[str, int]) -> None:
        self.room, self.ranks = room, ranks
        self.meter, self.network = Meter(room.cluster), room.cluster.tree(levels)
        self.amounts: Counter[str] = Counter()
        for node in room.cluster.nodes:
            for claim in self._claims(node):
                self.amounts[claim.holder] += self.meter.taken(claim) if claim.is_pod else 0
        planned = {claim.holder for claim in room.special_claims.values() if claim.kind is ClaimKind.HELD}
        in_legend = sorted(self.amounts, key=lambda h: (h not in planned, -self.amounts[h], h))
        self.numbers = {holder: number for number, holder in enumerate(in_legend)}

    def _claims(self, node: Node) -> list[Claim]:
        """Return the claims to draw on a node. Pods that take no GPU are left out, unless they are in a gang."""
        claims = self.room.load(node.name).claims
        return [c for c in claims if not c.is_pod or self.meter.taken(c) or c.id in self.ranks]

    def _colour(self, holder: str) -> str:
        number = self.numbers[holder]
        if number < len(_PALETTE):
            return f"--colour:{_PALETTE[number]}"
        return f"--colour:hsl({number * _GOLDEN_ANGLE % 360:.0f} 55% {(42, 56, 70)[number % 3]}%)"

    def legend(self) -> Iterator[str]:
        yield "<ul>"
        for holder, number in list(self.numbers.items())[:_MOST_IN_LEGEND]:
            amount = self.meter.words(self.amounts[holder]) if self.amounts[holder] else ""
            swatch = '"node"><i style="height:100%"></i>' if amount else '"node kept">'
            yield (
                f'<li data-holder="{number}" style="{self._colour(holder)}"><span class={swatch}</span>'
                f"{escape(holder_name(holder))} <small>{amount}</small></li>"
            )
        if len(self.numbers) > _MOST_IN_LEGEND:
            yield f"<li><small>and {len(self.numbers) - _MOST_IN_LEGEND} more</small></li>"
        yield '</ul><ul><li><span class="node"></span><small>free</small></li>'
        yield '<li style="--colour:#667085"><span class="node kept"></span><small>held or reserved</small></li>'
        yield '<li><span class="node out"></span><small>out of service</small></li></ul>'

    def tree(self) -> Iterator[str]:
        depths = self.network.distinct[:-1]
        yield "<main>" if depths else '<main class="nodes">'
        yield from self._domains(self.network.order.tolist(), depths)
        yield "</main>"

    def _domains(self, rows: list[int], depths: list[int]) -> Iterator[str]:
        nodes = self.room.cluster.nodes
        if not depths:
            yield from (self._node(nodes[row]) for row in rows)
            return
        level, domain = self.network.levels[depths[0]], self.network.domain[depths[0]]
        # Nodes with no label are each a domain, but share one box.
        for _, group in groupby(rows, lambda row: domain[row] if level.label in nodes[row].labels else -1):
            inside = list(group)
            value = nodes[inside[0]].labels.get(level.label)
            below = [] if value is None else depths[1:]
            yield f"<section><h2>{escape(f'no {level.name}' if value is None else f'{level.name} {value}')}</h2>"
            yield "<div>" if below else '<div class="nodes">'
            yield from self._domains(inside, below)
            yield "</div></section>"

    def _node(self, node: Node) -> str:
        capacity = self.meter.capacity(node)
        pods: dict[str, list[Claim]] = {}
        kept: dict[str, ClaimKind] = {}
        for claim in self._claims(node):
            if claim.is_pod:
                pods.setdefault(claim.holder, []).append(claim)
            else:
                kept[claim.holder] = claim.kind
        taken = {holder: self.meter.total(claims) for holder, claims in pods.items()}
        free = max(capacity - sum(taken.values()), 0)
        lines = [f"{node.name}: {outage(node) or f'{self.meter.words(free)} free'}"]
        lines += [f"{_KEPT[kind]} {holder_name(holder)}" for holder, kind in kept.items()]
        lines += [self._holder_line(holder, claims, taken[holder]) for holder, claims in pods.items()]
        if len(lines) > _MOST_IN_TIP:
            lines[_MOST_IN_TIP - 1 :] = [f"and {len(lines) - _MOST_IN_TIP + 1} more"]
        bars = "".join(
            f'<i data-holder="{self.numbers[holder]}" '
            f'style="{self._colour(holder)};height:{100 * amount / max(capacity, amount, 1):.3g}%"></i>'
            for holder, amount in taken.items()
        )
        classes = f"node{' kept' if kept else ''}{' out' if outage(node) else ''}"
        border = f' style="{self._colour(next(iter(kept)))}"' if kept else ""
        label = escape("\n".join(lines))
        return f'<div class="{classes}"{border} role="img" aria-label="{label}">{bars}</div>'

    def _holder_line(self, holder: str, claims: list[Claim], amount: int) -> str:
        ranks = [self.ranks[claim.id] for claim in claims if claim.id in self.ranks]
        who = f"rank{'s' if len(ranks) > 1 else ''} {runs(ranks)}" if ranks else counted(len(claims), "pod")
        stage = "leaving" if claims[0].leaving else _STAGES.get(claims[0].kind, "")
        return f"{holder_name(holder)}: {', '.join(filter(None, (who, self.meter.words(amount), stage)))}"
