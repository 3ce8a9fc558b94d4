"""A report as one HTML page, which has no script and loads nothing. All text is escaped."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files

from huddle_operator.errors import printable
from huddle_operator.runs import tables
from huddle_operator.runs.compare import Comparison
from huddle_operator.runs.figures import Figures, Report, Sums
from huddle_operator.runs.load import Record
from huddle_operator.runs.tables import hours
from huddle_operator.simulate import kueue
from huddle_operator.views.document import document
from huddle_operator.views.page import WEB
from huddle_operator.views.terminal import Table

_DAY = 86400
_MOST_BARS = 12
#: The figures that are drawn: each one's field, title and meaning.
_DRAWN = (
    ("gpu_hours", "Held", "GPU-hours that runs held."),
    ("scattered_gpu_hours", "Scattered", "GPU-hours of runs in more domains than they needed."),
    ("lost_gpu_hours", "Lost", "GPU-hours that runs held, less those of their work."),
    ("idle_gpu_hours", "Idle", "GPU-hours that were free while gangs waited for them."),
)


def render(record: Record, report: Report, comparison: Comparison | None) -> bytes:
    style = "".join(sheet.read_text("utf-8") for sheet in (WEB / "base.css", files(__package__) / "page.css"))
    body = [
        *(_comparison(comparison) if comparison else ()),
        *_plots(record, report),
        *(part for table in tables.tables(report) for part in _table(table)),
        *_list("Notes", report.notes),
    ]
    allowed = "style-src 'unsafe-inline'"  # the bars' sizes are in their attributes
    return document(
        "GPU use by team", tables.summary(report), body, style=style, allowed=allowed, kind="report"
    )


def _text(text: str) -> str:
    return escape(printable(text))


def _comparison(comparison: Comparison) -> Iterator[str]:
    yield f'<h2>What Huddle would have saved</h2><p class="verdict">{_text(tables.verdict(comparison))}</p>'
    sides = {"As recorded": comparison.recorded, "Huddle": comparison.huddle, kueue.NAME: comparison.kueue}
    yield '<div class="plots"><figure class="lost"><figcaption><b>Lost to spread</b> GPU-hours.</figcaption>'
    yield from _bars({name: side.lost_gpu_hours for name, side in sides.items()})
    yield "</figure><div>"
    yield from _table(tables.sides(comparison), "h3")
    yield "</div></div>"
    yield from _list("Assumptions", comparison.assumptions, "h3")


def _plots(record: Record, report: Report) -> Iterator[str]:
    days = (record.end - record.earliest) / _DAY
    unit, period = ("h", "hour") if days < 3 else ("D", "day") if days < 100 else ("M", "month")
    sums = Sums(record, unit)
    found = {name: figures for _, name, figures in sums.by(period=True)}
    yield f'<h2>By {period} and by team</h2><div class="plots">'
    for field, title, meaning in _DRAWN:
        if getattr(report.total, field) is None or (field == "lost_gpu_hours" and not report.is_priced):
            continue
        over_time, by_team = _column(found, field), _column(report.teams, field)
        yield f'<figure class="{title.lower()}"><figcaption><b>{title}</b> {meaning}</figcaption>'
        yield from _columns(
            {name: over_time.get(name, 0.0) for name in sums.periods}, f"{title}, by {period}"
        )
        largest = sorted(by_team, key=lambda team: -by_team[team])[:_MOST_BARS]
        yield from _bars({tables.team_name(team): by_team[team] for team in largest})
        yield "</figure>"
    yield "</div>"


def _column(rows: Mapping[str, Figures], field: str) -> dict[str, float]:
    return {name: getattr(figures, field) for name, figures in rows.items()}


def _columns(amounts: Mapping[str, float], label: str) -> Iterator[str]:
    most, names = max(amounts.values()), [name.replace("T", " ") + ":00" * ("T" in name) for name in amounts]
    yield f'<small>{hours(most)}</small><div class="columns" role="img" aria-label="{label}">'
    for name, amount in zip(names, amounts.values(), strict=True):
        yield f'<span title="{name}: {hours(amount)}"><i style="height:{amount / (most or 1):.1%}"></i></span>'
    yield f'</div><div class="axis"><small>{names[0]}</small><small>{names[-1]}</small></div>'


def _bars(amounts: Mapping[str, float]) -> Iterator[str]:
    most = max(amounts.values(), default=0) or 1
    yield '<div class="bars">'
    for name, amount in amounts.items():
        yield f'<span title="{_text(name)}">{_text(name)}</span>'
        yield f'<span><i style="width:{amount / most:.1%}"></i></span><span>{hours(amount)}</span>'
    yield "</div>"


def _table(table: Table, heading: str = "h2") -> Iterator[str]:
    def row(cells: Sequence[str], tag: str) -> str:
        kinds = ("" if column < table.labels else ' class="number"' for column in range(len(cells)))
        return "".join(f"<{tag}{kind}>{_text(cell)}</{tag}>" for kind, cell in zip(kinds, cells, strict=True))

    yield f'<{heading}>{_text(table.title)}</{heading}><div class="scrolls"><table>'
    yield f"<thead><tr>{row(table.headers, 'th')}</tr></thead><tbody>"
    yield from (f"<tr>{row(cells, 'td')}</tr>" for cells in table.rows)
    yield "</tbody></table></div>"


def _list(title: str, sentences: Sequence[str], heading: str = "h2") -> Iterator[str]:
    if sentences:
        yield f"<{heading}>{title}</{heading}><ul>"
        yield from (f"<li>{_text(sentence)}</li>" for sentence in sentences)
        yield "</ul>"
